//! The processes and connections that a rank's supervisor speaks of.

use std::os::fd::{AsFd, BorrowedFd};
use std::process::Stdio;
use std::sync::atomic::Ordering::Relaxed;

use dalsegno_core::Rank;
use dalsegno_os::family;
use dalsegno_recovery::link::{Letter, Request};
use dalsegno_recovery::supervisor::Input;
use rustix::process::{Pid, Signal};

use super::core_dump;
use super::process::Process;
use crate::connection::Connection;
use crate::error::{AgentError, Result};
use crate::node::Node;
use crate::rank_handle::RankHandle;

pub(super) struct Processes<'node> {
    node: &'node Node,
    rank: Rank,
    process: Option<Process>,
    /// With its stub's connection.
    wrapper: Option<(Process, Connection)>,
    /// From when the rank calls until its end closes.
    pub link: Option<Connection>,
    pub caller: Option<(Connection, Pid)>,
    /// These would take a hang-up for a fatal error, and wait to be killed.
    held: Vec<Connection>,
    /// The group of the last that was buried.
    buried: Option<Pid>,
    /// Whether a core dump of the rank has been kept.
    has_dumped: bool,
}

impl<'node> Processes<'node> {
    pub fn new(node: &'node Node, rank: Rank) -> Self {
        let (process, wrapper, link, caller, held, buried, has_dumped) = Default::default();
        Self { node, rank, process, wrapper, link, caller, held, buried, has_dumped }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn stub(&self) -> Option<BorrowedFd<'_>> {
        self.wrapper.as_ref().map(|(_, stub)| stub.as_fd())
    }

    pub fn spawn(&mut self, gate: &str, streams: [Stdio; 3]) -> Result<Input> {
        Process::spawn(self.node, self.rank, gate, streams).map(|process| self.set_process(process))
    }

    pub fn set_process(&mut self, process: Process) -> Input {
        let pid = self.process.insert(process).pid.as_raw_pid();
        // Its predecessor may have died asleep.
        self.handle().bell.disarm();
        self.handle().gauges.process.store(pid, Relaxed);
        Input::Started(pid)
    }

    pub fn join(&mut self) -> Result<()> {
        let Some((link, pid)) = self.caller.take() else { return Ok(()) };
        self.link = Some(link);
        self.process.as_mut().map_or(Ok(()), |process| process.joined_by(pid))
    }

    pub fn note_joiner(&self, pid: i32) {
        self.handle().gauges.process.store(pid, Relaxed);
        Pid::from_raw(pid).filter(|_| self.has_dumped).into_iter().for_each(core_dump::forbid);
    }

    pub fn hold_caller(&mut self) {
        self.held.extend(self.caller.take().map(|(link, _)| link));
    }

    pub fn make_wrapper(&mut self) {
        self.wrapper = self.process.take().zip(self.caller.take().map(|(stub, _)| stub));
    }

    pub fn adopt(&mut self, successor: i32) -> Result<()> {
        let successor =
            Process::watch(self.node, self.rank, || Pid::from_raw(successor).ok_or(AgentError::ThreadLost))?;
        self.make_wrapper();
        self.process = Some(successor);
        Ok(())
    }

    pub fn begin_epilogue(&mut self, code: i32) -> Result<()> {
        let Some((wrapper, mut stub)) = self.wrapper.take() else { return Ok(()) };
        self.handle().gauges.process.store(wrapper.pid.as_raw_pid(), Relaxed);
        self.process.replace(wrapper).map(Process::end);
        stub.queue(&Letter::Exit(code)).map(|()| stub.flush(self.handle()))
    }

    pub fn end_wrapper(&mut self) {
        self.wrapper.take().map(|(wrapper, _)| wrapper.end());
    }

    pub fn ends(&mut self) -> Input {
        let has_wrapper_ended = self.wrapper.as_mut().is_some_and(|(wrapper, _)| wrapper.ended().is_some());
        Input::Ends { process: self.process.as_mut().and_then(Process::ended), has_wrapper_ended }
    }

    pub fn signal(&self, signal: i32, wrapper_too: bool) {
        let wrapper = self.wrapper.iter().filter(|_| wrapper_too).map(|(wrapper, _)| wrapper);
        if let Some(signal) = Signal::from_named_raw(signal) {
            self.process.iter().chain(wrapper).for_each(|process| process.signal(signal));
        }
    }

    pub fn bury(&mut self, suspects: &[i32]) -> Option<Input> {
        let process = self.process.take()?;
        self.handle().gauges.process.store(0, Relaxed);
        let has_vanished = suspects
            .iter()
            .filter_map(|&suspect| Pid::from_raw(suspect))
            .any(|suspect| family::parent(suspect).is_none());
        self.buried = Some(process.pid);
        let end = process.end();
        self.held.clear();
        Some(Input::Dead { end, has_vanished })
    }

    pub fn keep_core_dump(&mut self, signal: i32) {
        let Some(group) = self.buried.filter(|_| core_dump::may_dump(signal) && !self.has_dumped) else {
            return;
        };
        let (rank, config) = (self.rank, &self.node.config);
        let kept = core_dump::keep(rank, group, &config.program.of_rank(rank, &config.working_dir).1);
        self.has_dumped = kept.is_some();
        kept.inspect(|path| {
            self.node.warn(format_args!("the core dump of rank {rank} is {}", path.display()))
        });
    }

    pub fn send(&mut self, letter: &Letter) -> Result<()> {
        let handle = self.handle();
        self.link.as_mut().map_or(Ok(()), |link| link.queue(letter).map(|()| link.flush(handle)))
    }

    /// The rank's socket is readable or writable.
    pub fn next_from_link(&mut self) -> Result<Option<Input>> {
        let handle = self.handle();
        self.link.iter_mut().for_each(|link| link.flush(handle));
        let request = self.next_request()?;
        Ok(request.or(self.link.as_ref().is_some_and(Connection::is_closed).then_some(Input::LinkClosed)))
    }

    pub fn next_request(&mut self) -> Result<Option<Input>> {
        Ok(self.link.as_mut().map(Connection::next_request).transpose()?.flatten().map(Input::Request))
    }

    /// The stub passes on the signals that it gets.
    pub fn next_from_stub(&mut self) -> Result<Option<Input>> {
        let Some((_, stub)) = self.wrapper.as_mut().filter(|_| self.process.is_some()) else {
            return Ok(None);
        };
        Ok(match stub.next_request()? {
            Some(Request::Signal(signal)) => Some(Input::StubSignalled(signal)),
            None if stub.is_closed() => Some(Input::StubClosed),
            _ => None,
        })
    }

    fn handle(&self) -> &'node RankHandle {
        self.node.rank(self.rank)
    }
}
