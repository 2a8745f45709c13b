//! The thread that runs one rank: all its incarnations, one after another.
//!
//! One thread reads the rank's pipes and its socket, so a checkpoint's request is handled when all
//! output before it has been, and before any after it.

mod connection;
mod core_dump;
mod feed;
mod life;
mod mailbox;
mod process;
mod questions;
mod relay;
mod requests;
mod restart_points;
mod snapshots;
mod welcome;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use connection::{Connection, listen};
use dalsegno_core::{Mail, Rank};
use dalsegno_os::Gate;
use dalsegno_recovery::checkpoint::Record;
use dalsegno_recovery::link::Letter;
use dalsegno_recovery::{Briefing, Fetches};
pub(crate) use feed::Feed;
use life::{Running, Wrapper};
pub(crate) use mailbox::{Command, Inbox, Mailbox};
use questions::Recording;
use relay::Relay;
use restart_points::RestartPoints;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;

use crate::catalog::RankCatalog;
use crate::error::During;
use crate::node::Node;
use crate::peers;
use crate::{Report, Result, Stream};

pub(crate) struct Attendant<'node> {
    rank: Rank,
    node: &'node Arc<Node>,
    /// Where the rank's processes call, and its name.
    gate: (Gate, String),
    /// `None` with logging off.
    points: Option<RestartPoints<'node>>,
    /// The pipes outlive incarnations, as a snapshot that is woken still has them.
    relays: [Relay; 2],
    feed: Option<Feed>,
    running: Option<Running>,
    wrapper: Option<Wrapper>,
    recording: Recording,
    fetches: Fetches,
    briefing: Briefing,
    /// Whether any incarnation has joined from behind a wrapper.
    was_wrapped: bool,
    /// The rank's count of replayed messages when this incarnation started.
    replayed_before: u64,
    /// Whether a core dump of the rank has been kept.
    has_dumped: bool,
}

/// Something that `poll` found ready.
#[derive(Clone, Copy)]
enum Ready {
    Commands,
    Output(usize),
    Caller,
    Link,
    Stub,
    Input,
}

impl<'node> Attendant<'node> {
    /// `record` is the checkpoint that the rank has come with.
    pub fn new(
        rank: Rank,
        node: &'node Arc<Node>,
        catalog: Option<RankCatalog>,
        record: Option<Record>,
    ) -> Result<Self> {
        let config = &node.config;
        let points = config
            .log
            .as_ref()
            .zip(catalog)
            .map(|(log, catalog)| RestartPoints::new(rank, node, log, catalog, record));
        Ok(Self {
            rank,
            node,
            gate: connection::listen(config.secret).during("listen for a rank")?,
            points: points.transpose()?,
            relays: [Relay::new(rank, Stream::Out)?, Relay::new(rank, Stream::Err)?],
            feed: (rank == Rank(0)).then(Feed::new).transpose().during("make a pipe")?,
            running: None,
            wrapper: None,
            recording: Recording::default(),
            fetches: Fetches::new(config.blocks.range(config.block)),
            briefing: Briefing::new(config.incarnations.clone(), config.restarts),
            was_wrapped: false,
            replayed_before: 0,
            has_dumped: false,
        })
    }

    pub fn run(mut self, inbox: &Inbox) {
        if let Err(error) = self.serve(inbox) {
            self.node.fail(error);
        }
        // The job is ending, and the first failure has been reported.
        let _ = self.bury();
        self.dismiss_wrapper();
        self.points.iter_mut().for_each(|points| points.snapshots.clear());
    }

    /// Returns when told to stop.
    fn serve(&mut self, inbox: &Inbox) -> Result<()> {
        loop {
            for ready in self.wait(inbox)? {
                match ready {
                    Ready::Commands => {
                        for command in inbox.take() {
                            if matches!(command, Command::Stop) {
                                return Ok(());
                            }
                            self.obey(command)?;
                        }
                    }
                    Ready::Output(stream) => _ = self.relays[stream].pump(self.node),
                    Ready::Caller => self.admit()?,
                    Ready::Link => self.serve_link()?,
                    Ready::Stub => self.serve_stub()?,
                    Ready::Input => {
                        let ask = |position| self.node.report(Report::InputWanted(position));
                        self.feed.as_mut().map_or(Ok(()), |feed| feed.advance(ask))?;
                    }
                }
            }
        }
    }

    /// Commands come last: they may replace the incarnation that the rest was found ready for.
    fn wait(&self, inbox: &Inbox) -> Result<Vec<Ready>> {
        let mut wanted: Vec<(Ready, BorrowedFd<'_>, PollFlags)> =
            vec![(Ready::Caller, self.gate.0.as_fd(), PollFlags::IN)];
        wanted
            .extend((0..2).map(|stream| (Ready::Output(stream), self.relays[stream].as_fd(), PollFlags::IN)));
        if let Some(running) = &self.running {
            wanted.extend(running.link.as_ref().map(|link| (Ready::Link, link.as_fd(), link.interest())));
            wanted.extend(
                self.wrapper.as_ref().map(|wrapper| (Ready::Stub, wrapper.stub.as_fd(), PollFlags::IN)),
            );
            wanted.extend(
                self.feed.as_ref().and_then(Feed::pipe).map(|pipe| (Ready::Input, pipe, PollFlags::OUT)),
            );
        }
        wanted.push((Ready::Commands, inbox.as_fd(), PollFlags::IN));
        let mut polled: Vec<_> =
            wanted.iter().map(|&(_, fd, flags)| PollFd::from_borrowed_fd(fd, flags)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None)).during("wait for a rank")?;
        Ok(wanted
            .iter()
            .zip(polled)
            .filter(|(_, fd)| !fd.revents().is_empty())
            .map(|(want, _)| want.0)
            .collect())
    }

    fn obey(&mut self, command: Command) -> Result<()> {
        match (command, &mut self.points) {
            (Command::Launch(launch), _) => self.launch(*launch)?,
            (Command::Letter(letter), _) => {
                self.briefing.remember(&letter);
                self.post(&letter)?;
            }
            (Command::Answer(incarnation, mail), _) => {
                if self.fetches.accept(incarnation, &mail) {
                    self.post(&Letter::Mail(mail))?;
                }
            }
            (Command::Moved(address), _) => {
                let moved = self.node.config.blocks.range(address.block);
                let first = Rank(moved.start);
                peers::send_all(self.node, self.fetches.open_with(moved));
                self.post(&Letter::Moved { first, addresses: address.ranks })?;
            }
            (Command::Exited, _) => self.notice_exits()?,
            (Command::Input(bytes), _) => self.feed.as_mut().map_or(Ok(()), |feed| feed.record(&bytes))?,
            (Command::Signal(signal), _) => {
                let Some(signal) = Signal::from_named_raw(signal).filter(|&signal| !self.holds_back(signal))
                else {
                    return Ok(());
                };
                let processes = self
                    .running
                    .iter()
                    .map(|running| &running.process)
                    .chain(self.wrapper.iter().map(|wrapper| &wrapper.process));
                processes.for_each(|process| process.signal(signal));
            }
            (Command::LengthsStored, _) => {
                if self.running.as_mut().is_some_and(|running| std::mem::take(&mut running.awaits_lengths)) {
                    self.post(&Letter::Done)?;
                }
            }
            (Command::Kill, _) => self.bury()?,
            (Command::Census, _) => self.post(&Letter::Mail(Mail::Census))?,
            (Command::SnapshotDue { pressed }, Some(points)) => {
                points.rely_on_snapshots(pressed)?;
                let post = self.node.post(self.rank);
                post.control.set_snapshot_due(post.gauges.takes_snapshots.load(Relaxed));
            }
            (Command::Pin(line), Some(points)) => points.pin(line)?,
            (Command::Unpin, Some(points)) => points.unpin()?,
            (Command::Buddy(generation), Some(points)) => points.change_buddy(generation)?,
            (Command::Noted(number), Some(points)) => points.offer(number)?,
            (Command::Replicated(generation, base), Some(points)) => {
                points.note_replicated(generation, base)?
            }
            (Command::Stop, _) | (_, None) => {}
        }
        Ok(())
    }

    /// Sends a letter to the rank, if it has been welcomed.
    fn post(&mut self, letter: &Letter) -> Result<()> {
        if let Some(Running { link: Some(link), joined: true, .. }) = &mut self.running {
            link.queue(letter)?;
            link.flush(self.node.post(self.rank));
        }
        Ok(())
    }
}
