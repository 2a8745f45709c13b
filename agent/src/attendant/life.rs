//! The start and the end of an incarnation.

use std::os::unix::net::UnixListener;
use std::process::Stdio;

use dalsegno_core::Rank;
use dalsegno_recovery::checkpoint::Record;
use dalsegno_recovery::{End, Life};
use rustix::process::Signal;

use super::connection::{self, Connection};
use super::feed::Feed;
use super::process::Process;
use super::{Attendant, Command};
use crate::error::During;
use crate::keeper::deliver;
use crate::{AgentEvent, Launch, Result};

pub(super) struct Running {
    pub launch: Launch,
    pub process: Process,
    /// Until the rank joins.
    pub listener: Option<UnixListener>,
    /// From when it joins until its end closes.
    pub link: Option<Connection>,
    pub feed: Option<Feed>,
    /// What its `restore` jumps to.
    pub checkpoint: Option<Record>,
}

impl Attendant<'_> {
    pub(super) fn launch(&mut self, launch: Launch) -> Result<()> {
        let post = self.node.post(self.rank);
        post.control.reset();
        post.bell.disarm();
        self.replayed_before = post.control.replayed();

        let (listener, name) = connection::listen().during("listen for a rank")?;
        let (feed, input) = (self.rank == Rank(0)).then(Feed::new).transpose().during("make a pipe")?.unzip();
        let (process, pipes) =
            Process::spawn(&self.node.config, self.rank, &name, input.map_or_else(Stdio::null, Stdio::from))?;
        let running =
            Running { launch, process, listener: Some(listener), link: None, feed, checkpoint: None };
        let mailbox = post.mailbox.clone();
        self.running
            .insert(running)
            .process
            .watch(move || mailbox.send(Command::Exited(launch.incarnation)))?;
        self.relays.iter_mut().zip(pipes).try_for_each(|(relay, pipe)| relay.open(pipe))
    }

    /// Ends the running incarnation, takes all that it left, and reports it.
    pub(super) fn bury(&mut self) -> Result<()> {
        let Some(Running { launch, process, link, listener, .. }) = self.running.take() else {
            return Ok(());
        };
        let control = &self.node.post(self.rank).control;
        let (wrapped, joined) = (process.is_wrapped(), listener.is_none());
        self.was_wrapped |= wrapped;
        let end = match process.end()? {
            // A wrapper turns the rank's death into an exit status of its own.
            End::Exited(code) if wrapped && !control.is_exiting() => {
                End::Killed(if code > 128 { code - 128 } else { Signal::KILL.as_raw() })
            }
            // Before the rank joins, only a shell's convention tells of its death.
            End::Exited(code @ 129..=192)
                if !joined && (self.was_wrapped || code - 128 == Signal::KILL.as_raw()) =>
            {
                End::Killed(code - 128)
            }
            end => end,
        };
        if let Some(mut link) = link {
            while let Some(request) = link.next_request()? {
                self.handle_last_words(request)?;
            }
        }
        self.close_output(end);

        let (rank, life) =
            (self.rank, Life { end, reached: control.counts(), drilled: control.is_drilled() });
        if let Some(checkpoints) = &self.checkpoints {
            checkpoints.catalog.record_life(launch.incarnation, &life)?;
            self.node.keepers[rank.index()].ask(move |keeper, node| {
                deliver(node, rank, keeper.rank_ended()?);
                Ok(())
            })()?;
        }
        self.node.report(AgentEvent::Ended { rank, life });
        Ok(())
    }

    fn close_output(&mut self, end: End) {
        for relay in &mut self.relays {
            relay.close(self.node);
            if matches!(end, End::Exited(_)) {
                relay.finish(self.node);
            }
        }
        let [out, err] = self.relays.each_mut().map(|relay| relay.filter.take_differing());
        let rank = self.rank;
        if !out.is_empty() {
            let note = format!("rank {rank} printed other text when replayed; its first version stands");
            self.node.report(AgentEvent::Warning(note));
        }
        // Dropped as a repeat, this may be the only word on why the rank failed.
        if !err.is_empty() && end != End::Exited(0) {
            let text = String::from_utf8_lossy(&err);
            self.node.report(AgentEvent::Warning(format!(
                "while replaying, rank {rank} wrote:\n{}",
                text.trim_end()
            )));
        }
    }
}
