//! The processes and connections that a rank's supervisor speaks of.

use std::process::Stdio;
use std::sync::atomic::Ordering::Relaxed;

use dalsegno_core::Rank;
use dalsegno_os::family;
use dalsegno_recovery::link::Letter;
use dalsegno_recovery::supervisor::Input;
use rustix::process::{Pid, Signal};

use super::core_dump;
use super::process::Process;
use crate::connection::Connection;
use crate::error::Result;
use crate::node::Node;
use crate::rank_handle::RankHandle;

pub(super) struct Processes<'node> {
    node: &'node Node,
    rank: Rank,
    process: Option<Process>,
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
        let (process, link, caller, held, buried, has_dumped) = Default::default();
        Self { node, rank, process, link, caller, held, buried, has_dumped }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn spawn(&mut self, gate: &str, streams: [Stdio; 3]) -> Result<Input> {
        let pid = self.process.insert(Process::spawn(self.node, self.rank, gate, streams)?).pid.as_raw_pid();
        // Its predecessor may have died asleep.
        self.handle().bell.disarm();
        self.handle().gauges.process.store(pid, Relaxed);
        Ok(Input::Started(pid))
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

    pub fn has_exited(&mut self) -> bool {
        self.process.as_mut().and_then(Process::ended).is_some()
    }

    pub fn signal(&self, signal: i32) {
        self.process
            .iter()
            .zip(Signal::from_named_raw(signal))
            .for_each(|(process, signal)| process.signal(signal));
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

    fn handle(&self) -> &'node RankHandle {
        self.node.rank(self.rank)
    }
}
