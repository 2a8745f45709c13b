//! The thread that runs one rank: all its incarnations, one after another.
//!
//! One thread reads the rank's pipes and its socket, so a checkpoint's request is handled when all
//! output before it has been, and before any after it.

mod checkpoints;
mod connection;
mod feed;
mod life;
mod mailbox;
mod process;
mod relay;
mod requests;
mod welcome;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use checkpoints::Checkpoints;
use dalsegno_core::Rank;
use dalsegno_recovery::Briefing;
use dalsegno_recovery::link::Letter;
use life::Running;
pub(crate) use mailbox::{Command, Inbox, Mailbox};
use relay::Relay;
use rustix::event::{PollFd, PollFlags};

use crate::catalog::RankCatalog;
use crate::error::During;
use crate::node::Node;
use crate::{Result, Stream};

/// How long an unfinished line waits before a person at a terminal is shown it.
const PROMPT_DELAY: Duration = Duration::from_millis(100);

pub(crate) struct Attendant<'node> {
    rank: Rank,
    node: &'node Arc<Node>,
    /// `None` with logging off.
    checkpoints: Option<Checkpoints>,
    relays: [Relay; 2],
    running: Option<Running>,
    briefing: Briefing,
    /// Whether any incarnation has joined from behind a wrapper.
    was_wrapped: bool,
    /// The rank's count of replayed messages when this incarnation started.
    replayed_before: u64,
}

/// Something that `poll` found ready.
#[derive(Clone, Copy)]
enum Ready {
    Commands,
    Output(usize),
    Caller,
    Link,
    InputPipe,
    InputSource,
}

impl<'node> Attendant<'node> {
    pub fn new(rank: Rank, node: &'node Arc<Node>, catalog: Option<RankCatalog>) -> Self {
        Self {
            rank,
            node,
            checkpoints: node
                .config
                .log
                .as_ref()
                .zip(catalog)
                .map(|(log, catalog)| Checkpoints::new(rank, log, catalog)),
            relays: [Stream::Out, Stream::Err].map(|stream| Relay::new(rank, stream)),
            running: None,
            briefing: Briefing::new(node.config.size),
            was_wrapped: false,
            replayed_before: 0,
        }
    }

    pub fn run(mut self, inbox: &Inbox) {
        if let Err(error) = self.serve(inbox) {
            self.node.fail(error);
        }
        // The job is ending, and the first failure has been reported.
        let _ = self.bury();
        self.relays.iter_mut().for_each(|relay| relay.finish(self.node));
    }

    /// Returns when told to stop.
    fn serve(&mut self, inbox: &Inbox) -> Result<()> {
        loop {
            let ready = self.wait(inbox)?;
            if ready.is_empty() {
                self.relays.iter_mut().for_each(|relay| relay.show_prompt(self.node));
            }
            for ready in ready {
                match (ready, &mut self.running) {
                    (Ready::Commands, _) => {
                        for command in inbox.take() {
                            if matches!(command, Command::Stop) {
                                return Ok(());
                            }
                            self.obey(command)?;
                        }
                    }
                    (Ready::Output(stream), _) => _ = self.relays[stream].pump(self.node),
                    (Ready::Caller, _) => self.admit()?,
                    (Ready::Link, _) => self.serve_link()?,
                    (Ready::InputPipe, Some(Running { feed: Some(feed), .. })) => {
                        feed.advance(&self.node.config.input)?
                    }
                    (Ready::InputSource, Some(Running { feed: Some(feed), .. })) => {
                        feed.refill(&self.node.config.input)?
                    }
                    (Ready::InputPipe | Ready::InputSource, _) => {}
                }
            }
        }
    }

    /// Commands come last: they may replace the incarnation that the rest was found ready for.
    fn wait(&self, inbox: &Inbox) -> Result<Vec<Ready>> {
        let mut wanted: Vec<(Ready, BorrowedFd<'_>, PollFlags)> = Vec::new();
        for (stream, relay) in self.relays.iter().enumerate() {
            wanted.extend(relay.pipe().map(|pipe| (Ready::Output(stream), pipe, PollFlags::IN)));
        }
        if let Some(running) = &self.running {
            wanted.extend(
                running.listener.as_ref().map(|listener| (Ready::Caller, listener.as_fd(), PollFlags::IN)),
            );
            wanted.extend(running.link.as_ref().map(|link| (Ready::Link, link.as_fd(), link.interest())));
            if let Some(feed) = &running.feed {
                wanted.extend(feed.pipe().map(|pipe| (Ready::InputPipe, pipe, PollFlags::OUT)));
                let source = self.node.config.input.source().filter(|_| feed.is_starved());
                wanted.extend(source.map(|source| (Ready::InputSource, source, PollFlags::IN)));
            }
        }
        wanted.push((Ready::Commands, inbox.as_fd(), PollFlags::IN));

        let mut polled: Vec<_> =
            wanted.iter().map(|&(_, fd, flags)| PollFd::from_borrowed_fd(fd, flags)).collect();
        let prompt = self.relays.iter().any(|relay| relay.has_prompt(self.node));
        let limit = prompt.then(|| dalsegno_os::timespec(PROMPT_DELAY));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, limit.as_ref()))
            .during("wait for a rank")?;
        Ok(wanted
            .iter()
            .zip(polled)
            .filter(|(_, fd)| !fd.revents().is_empty())
            .map(|(want, _)| want.0)
            .collect())
    }

    fn obey(&mut self, command: Command) -> Result<()> {
        let current = self.running.as_ref().map(|running| running.launch.incarnation);
        match command {
            Command::Launch(launch) => self.launch(launch),
            Command::Letter(letter) => {
                self.briefing.remember(&letter);
                self.post(&letter)
            }
            Command::Answer(incarnation, mail) if Some(incarnation) == current => {
                self.post(&Letter::Mail(mail))
            }
            Command::Exited(incarnation) if Some(incarnation) == current => self.bury(),
            Command::Signal(signal) => {
                self.running.iter().for_each(|running| running.process.signal(signal));
                Ok(())
            }
            Command::Answer(..) | Command::Exited(_) | Command::Stop => Ok(()),
        }
    }

    /// Sends a letter to the rank, if it has joined.
    fn post(&mut self, letter: &Letter) -> Result<()> {
        if let Some(Running { link: Some(link), .. }) = &mut self.running {
            link.queue(letter)?;
            link.flush(self.node.post(self.rank));
        }
        Ok(())
    }
}
