//! The start and the end of an incarnation.

use std::os::fd::AsFd;
use std::process::Stdio;
use std::sync::atomic::Ordering::Relaxed;

use dalsegno_recovery::checkpoint::Record;
use dalsegno_recovery::link::{Letter, Request};
use dalsegno_recovery::{End, Life};
use rustix::process::{Pid, Signal};

use super::connection::Connection;
use super::process::Process;
use super::{Attendant, core_dump};
use crate::error::During;
use crate::peers;
use crate::{Launch, Point, RankReport, Result};

const KILL: i32 = Signal::KILL.as_raw();

pub(super) struct Running {
    pub launch: Launch,
    /// The incarnation ends when this does.
    pub process: Process,
    /// From when the rank calls until its end closes.
    pub link: Option<Connection>,
    pub joined: bool,
    /// Where it goes on from, once that is settled. The beginning has no record.
    pub from: Option<(Point, Record)>,
    /// The rank has exited, and `process` is its wrapper, which goes on.
    pub in_epilogue: bool,
    /// The rank waits for its protected files' first lengths to be stored.
    pub awaits_lengths: bool,
}

/// The command that was started, while the program that it waits for is only a *stub*. The rank itself
/// is then the agent's child, and can die and be woken from a snapshot without the wrapper's knowing.
pub(super) struct Wrapper {
    pub process: Process,
    pub stub: Connection,
}

impl Attendant<'_> {
    pub(super) fn launch(&mut self, launch: Launch) -> Result<()> {
        let post = self.node.post(self.rank);
        self.prepare_journal(&launch)?;
        post.control.reset();
        post.bell.disarm();
        self.replayed_before = post.control.replayed();
        launch.logged_from.iter().for_each(|&(sender, count)| self.briefing.note_logged(sender, count));
        let wrapper_waits = self.wrapper.as_mut().is_some_and(|wrapper| wrapper.process.ended().is_none());
        // A snapshot from behind a wrapper that is gone is woken once a new wrapper has its stub.
        if (wrapper_waits || !self.was_wrapped) && self.wake(&launch)? {
            return Ok(());
        }
        self.spawn(launch)
    }

    /// Starts the command from its beginning.
    pub(super) fn spawn(&mut self, launch: Launch) -> Result<()> {
        self.dismiss_wrapper();
        self.begin_command()?;
        self.seek(None, 0)?;
        self.relays.iter_mut().for_each(|relay| relay.stub = None);
        let input = self.feed.as_ref().map_or(Ok(Stdio::null()), |feed| feed.ranks_end().map(Stdio::from));
        let [out, err] = self.relays.each_ref().map(|relay| relay.ranks_end.try_clone().map(Stdio::from));
        let [input, out, err] = [input, out, err].map(|stream| stream.during("copy a descriptor"));
        let process = Process::spawn(self.node, self.rank, &self.gate.1, [input?, out?, err?])?;
        self.set_running(launch, process, None);
        Ok(())
    }

    /// Returns whether a snapshot has become the rank.
    pub(super) fn wake(&mut self, launch: &Launch) -> Result<bool> {
        let Some((process, record)) = self.points.as_mut().and_then(|points| points.snapshots.wake()) else {
            return Ok(false);
        };
        let point = Point::Snapshot(record.summary.number);
        self.check_repeatable(Some(point), false)?;
        // It neither reads nor writes until it has been welcomed.
        self.seek(Some(point), record.input)?;
        self.set_running(launch.clone(), process, Some((point, record)));
        Ok(true)
    }

    /// Input and output go on from `point`. The rank must not be reading or writing.
    pub(super) fn seek(&mut self, point: Option<Point>, input: u64) -> Result<()> {
        self.drain_output();
        self.node.tell(self.rank, RankReport::Seek(point));
        self.feed.as_mut().map_or(Ok(()), |feed| feed.seek(input))
    }

    pub(super) fn drain_output(&self) {
        self.relays.iter().for_each(|relay| relay.drain(self.node));
    }

    fn set_running(&mut self, launch: Launch, process: Process, from: Option<(Point, Record)>) {
        self.node.post(self.rank).gauges.process.store(process.pid.as_raw_pid(), Relaxed);
        self.fetches.set_asker(Some((self.rank, launch.incarnation)));
        self.running = Some(Running {
            launch,
            process,
            link: None,
            joined: false,
            from,
            in_epilogue: false,
            awaits_lengths: false,
        });
    }

    pub(super) fn notice_exits(&mut self) -> Result<()> {
        let Some(running) = &mut self.running else { return Ok(()) };
        match (running.process.ended(), self.wrapper.take()) {
            (Some(End::Exited(code)), Some(Wrapper { process, mut stub })) => {
                self.node.post(self.rank).gauges.process.store(process.pid.as_raw_pid(), Relaxed);
                std::mem::replace(&mut running.process, process).end();
                running.in_epilogue = true;
                self.relays.iter_mut().for_each(|relay| relay.stub = None);
                stub.queue(&Letter::Exit(code))?;
                stub.flush(self.node.post(self.rank));
                self.notice_exits()
            }
            (end, mut wrapper) => {
                let wrapper_ended = wrapper.as_mut().is_some_and(|wrapper| wrapper.process.ended().is_some());
                self.wrapper = wrapper;
                if end.is_some() || wrapper_ended { self.bury() } else { Ok(()) }
            }
        }
    }

    /// The stub passes on the signals that it gets. If it dies, the wrapper must not go on.
    pub(super) fn serve_stub(&mut self) -> Result<()> {
        while let Some((Wrapper { stub, .. }, running)) = self.wrapper.as_mut().zip(self.running.as_ref()) {
            match stub.next_request()? {
                Some(Request::Signal(signal)) => Signal::from_named_raw(signal)
                    .into_iter()
                    .for_each(|signal| running.process.signal(signal)),
                None if stub.is_closed() => {
                    self.dismiss_wrapper();
                    return self.bury();
                }
                _ => break,
            }
        }
        Ok(())
    }

    pub(super) fn keep_wrapper(&mut self, wrapper: Wrapper) -> Result<()> {
        for relay in &mut self.relays {
            relay.stub = Some(wrapper.stub.as_fd().try_clone_to_owned().during("copy a descriptor")?);
        }
        self.wrapper = Some(wrapper);
        Ok(())
    }

    pub(super) fn dismiss_wrapper(&mut self) {
        self.wrapper.take().map(|wrapper| wrapper.process.end());
    }

    /// Ends the running incarnation, takes all that it left, and reports it.
    pub(super) fn bury(&mut self) -> Result<()> {
        let Some(Running { launch, process, link, joined, in_epilogue, .. }) = self.running.take() else {
            return Ok(());
        };
        self.fetches.set_asker(None);
        let (rank, post, wrapped) = (self.rank, self.node.post(self.rank), process.is_wrapped());
        post.gauges.process.store(0, Relaxed);
        let group = process.pid;
        let end = match process.end() {
            // A wrapper turns the rank's death into an exit status of its own.
            End::Exited(code) if wrapped && !in_epilogue && !post.control.is_exiting() => {
                End::Killed(signal_behind(code).unwrap_or(KILL))
            }
            // Before the rank joins, only a wrapper's convention tells of its death.
            End::Exited(code) if !joined => signal_behind(code)
                .filter(|&signal| self.was_wrapped || signal == KILL)
                .map_or(End::Exited(code), End::Killed),
            end => end,
        };
        self.note_death();
        if let Some(mut link) = link.filter(|_| joined) {
            while let Some(request) = link.next_request()? {
                self.handle_last_words(request)?;
            }
        }
        self.drain_output();
        self.keep_core_dump(end, group);
        let life = Life { end, reached: post.control.counts(), drilled: post.control.is_drilled() };
        if let Some((points, keeper)) = self.points.as_mut().zip(self.node.keeper(rank)) {
            if matches!(end, End::Exited(_)) {
                points.snapshots.clear();
            }
            points.catalog.record_life(launch.incarnation, &life)?;
            keeper.ask(move |logs, node| {
                peers::send_all(node, logs.keeper.rank_ended()?);
                Ok(())
            })()?;
        }
        self.node.tell(rank, RankReport::Ended(life));
        Ok(())
    }

    fn keep_core_dump(&mut self, end: End, group: Pid) {
        if matches!(end, End::Killed(signal) if core_dump::may_dump(signal)) && !self.has_dumped {
            let (rank, config) = (self.rank, &self.node.config);
            let kept = core_dump::keep(rank, group, &config.program.of_rank(rank, &config.working_dir).1);
            self.has_dumped = kept.is_some();
            kept.inspect(|path| {
                self.node.warn(format_args!("the core dump of rank {rank} is {}", path.display()))
            });
        }
    }
}

/// A shell exits with 128 plus the signal that killed its command, and Python with 256 minus it. 255 and
/// 254 are more often a program's own -1 and -2.
fn signal_behind(code: i32) -> Option<i32> {
    match code {
        129..=192 => Some(code - 128),
        225..=252 => Some(256 - code),
        _ => None,
    }
}
