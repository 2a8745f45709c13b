//! The thread around one rank's [`Supervisor`]. It turns what `poll` finds into inputs, and carries the actions out.

mod core_dump;
mod ignored;
mod journal;
mod process;
mod processes;
mod slurm_binding;
mod streams;
mod variables;
mod welcome;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use dalsegno_core::Rank;
use dalsegno_logging::checkpoint_file;
use dalsegno_os::Gate;
use dalsegno_recovery::agent::Command;
use dalsegno_recovery::checkpoint::Record;
use dalsegno_recovery::enrolment::Question;
use dalsegno_recovery::link::{Caller, Letter, Request};
use dalsegno_recovery::output::Stream;
use dalsegno_recovery::protocol::Report;
use dalsegno_recovery::replica::Base;
use dalsegno_recovery::supervisor::{Action, Arrived, Input, Settings, Supervisor};
use journal::Journal;
use processes::Processes;
use rustix::event::{PollFd, PollFlags};
use streams::Streams;
use welcome::Reception;

use crate::catalog::RankCatalog;
use crate::connection::{self, Connection};
use crate::divergence;
use crate::error::{AgentError, During, Result};
use crate::feed::EXACT_BYTES;
use crate::mailbox::{Inbox, LogHandle, Logs, Mail};
use crate::node::Node;

pub(crate) struct SupervisorThread<'node> {
    supervisor: Supervisor,
    rank: Rank,
    node: &'node Node,
    /// Where the rank's processes call, and its name.
    gate: (Gate, String),
    processes: Processes<'node>,
    streams: Streams,
    /// The sizes of the snapshots that the page cache may hold, by number.
    cached: BTreeMap<u64, u64>,
    journal: Journal<'node>,
    /// `None` with logging off.
    catalog: Option<RankCatalog>,
}

/// Something that `poll` found ready.
#[derive(Clone, Copy)]
enum Ready {
    Mail,
    Output(Stream),
    Caller,
    Link,
    Input,
}

impl<'node> SupervisorThread<'node> {
    /// `checkpoint` is the one that the rank has come with. Returns when told to stop.
    pub fn run(
        node: &'node Node,
        rank: Rank,
        catalog: Option<RankCatalog>,
        checkpoint: Option<Record>,
        inbox: &Inbox,
    ) {
        let (mut thread, actions) = match Self::new(node, rank, catalog, checkpoint) {
            Ok(started) => started,
            Err(error) => return node.fail(error),
        };
        thread
            .perform_all(actions)
            .and_then(|()| thread.serve(inbox))
            .unwrap_or_else(|error| node.fail(error));
        // The job is ending, and the first failure has been reported.
        let _ = thread.feed(Input::Command(Command::Stop));
    }

    fn new(
        node: &'node Node,
        rank: Rank,
        catalog: Option<RankCatalog>,
        checkpoint: Option<Record>,
    ) -> Result<(Self, Vec<Action>)> {
        let (config, journal) = (&node.config, Journal::import(node, rank, checkpoint.as_ref())?);
        let settings = Settings { rank, blocks: config.blocks.clone(), log: config.log_settings() };
        let (has_events, has_early_journal) = journal.found();
        let (incarnations, restarts) = (config.incarnations.clone(), config.restarts);
        let arrived = Arrived { checkpoint, has_events, has_early_journal, incarnations, restarts };
        let (supervisor, actions) =
            Supervisor::start(settings, node.rank(rank).control.clone(), journal.generations(), arrived);
        let gate = connection::listen(config.secret).during("listen for a rank")?;
        let (processes, cached) = (Processes::new(node, rank), BTreeMap::new());
        Ok((
            Self {
                supervisor,
                rank,
                node,
                gate,
                processes,
                streams: Streams::new(node, rank)?,
                cached,
                journal,
                catalog,
            },
            actions,
        ))
    }

    fn serve(&mut self, inbox: &Inbox) -> Result<()> {
        loop {
            for ready in self.wait(inbox)? {
                match ready {
                    Ready::Mail => {
                        for mail in inbox.take() {
                            match mail {
                                Mail::Command(Command::Stop) => return Ok(()),
                                Mail::Command(command) => self.feed(Input::Command(command))?,
                                Mail::Exited if self.processes.has_exited() => self.feed(Input::Exited)?,
                                Mail::Exited | Mail::MoreInput => {}
                            }
                        }
                    }
                    Ready::Output(stream) => _ = self.pump(stream)?,
                    Ready::Caller => self.admit()?,
                    Ready::Link => self.feed_each(|thread| thread.processes.next_from_link())?,
                    Ready::Input => self.advance_input()?,
                }
            }
        }
    }

    /// Mail comes last: it may replace the incarnation that the rest was found ready for.
    fn wait(&self, inbox: &Inbox) -> Result<Vec<Ready>> {
        let mut wanted: Vec<(Ready, BorrowedFd<'_>, PollFlags)> =
            vec![(Ready::Caller, self.gate.0.as_fd(), PollFlags::IN)];
        wanted.extend(
            Stream::BOTH.map(|stream| (Ready::Output(stream), self.streams.output(stream), PollFlags::IN)),
        );
        if self.processes.is_running() {
            wanted.extend(
                self.processes.link.as_ref().map(|link| (Ready::Link, link.as_fd(), link.interest())),
            );
            wanted.extend(self.streams.input().map(|pipe| (Ready::Input, pipe, PollFlags::OUT)));
        }
        wanted.push((Ready::Mail, inbox.as_fd(), PollFlags::IN));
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

    /// Someone is at the rank's gate. A caller that no action takes is hung up on.
    fn admit(&mut self) -> Result<()> {
        for (socket, claim) in self.gate.0.admit().during("listen for a rank")? {
            let Some((mut link, caller)) = Connection::new(socket) else { continue };
            let pid = caller.as_raw_pid();
            let input = match Caller::from_claim(claim) {
                Caller::Rank => Some(Input::RankCalls { pid, is_restored: false }),
                Caller::Restored => Some(Input::RankCalls { pid, is_restored: true }),
                Caller::Journal => self.journal.hear(&mut link, caller, self.streams.input_inode()),
            };
            self.processes.caller = Some((link, caller));
            input.map_or(Ok(()), |input| self.feed(input))?;
            self.processes.caller = None;
        }
        Ok(())
    }

    fn advance_input(&mut self) -> Result<()> {
        const PIECES_IN_A_ROW: usize = 64;
        for _ in 0..PIECES_IN_A_ROW {
            let in_bulk =
                self.node.rank(self.rank).control.takes_input_in_bulk() || !self.journal.may_restore;
            self.streams
                .advance_input(in_bulk, |position| self.node.report(Report::InputWanted(position)))?;
            if !self.streams.is_input_taken_at_once()? {
                break;
            }
        }
        Ok(())
    }

    fn feed(&mut self, mut input: Input) -> Result<()> {
        match &mut input {
            Input::Request(Request::Diverged(how) | Request::PayloadDiffered(how)) => {
                divergence::explain(how)
            }
            &mut Input::Request(Request::Sent { to, seq, origin, offset }) => {
                let read = move |logs: &mut Logs| Ok(logs.payloads.read_body(to, seq, origin, offset)?);
                let part = self.node.log(self.rank).and_then(|log| log.read(read).ok());
                return self.processes.send(&Letter::Sent(part.map(|part| (part.origin, part.bytes))));
            }
            Input::Request(Request::NoJournal(_)) | Input::Question(Question::NoJournal(_), _) => {
                self.streams.keep_input_bytewise();
                self.node.undo.iter().try_for_each(|undo| undo.note_missing_journal(&self.node.config))?
            }
            _ => {}
        }
        // It has called `restore` after all. That is in time if it has read nothing.
        if matches!(input, Input::Request(Request::Started { .. })) && self.streams.input_position()? == 0 {
            self.node.rank(self.rank).control.set_takes_input_in_bulk(false);
            self.streams.make_input_exact()?;
        }
        let actions = self.supervisor.handle(input);
        self.perform_all(actions)
    }

    fn feed_each(&mut self, next: impl Fn(&mut Self) -> Result<Option<Input>>) -> Result<()> {
        while let Some(input) = next(self)? {
            self.feed(input)?;
        }
        Ok(())
    }

    fn perform_all(&mut self, actions: Vec<Action>) -> Result<()> {
        actions
            .into_iter()
            .try_for_each(|action| self.perform(action)?.map_or(Ok(()), |answer| self.feed(answer)))
    }

    /// Returns its answer, if it has one.
    fn perform(&mut self, action: Action) -> Result<Option<Input>> {
        let Self { rank, node, processes, streams, cached, journal, catalog, .. } = self;
        let (rank, node) = (*rank, *node);
        match action {
            Action::Post(message) => node.post(message),
            Action::Fail(fault) => return Err(AgentError::Refused(fault)),
            Action::Secure => {
                node.log(rank).filter(|_| node.config.is_mirrored()).into_iter().for_each(|log| log.secure())
            }
            Action::SecureAll(ranks) => {
                LogHandle::secure_all(ranks.into_iter().filter_map(|rank| node.log(rank)))
            }
            Action::Letter(letter) => processes.send(&letter)?,

            Action::DrainOutput => self.drain_output()?,
            Action::Measure(request) => {
                self.drain_output()?;
                return Ok(Some(Input::Measured(request, self.streams.input_position()?)));
            }
            Action::RecordInput(bytes) => node.record_input(&bytes)?,
            Action::SeekInput(position) => streams.seek_input(position)?,

            Action::BeginCommand { is_rerun, had_helpers } => journal.begin_command(is_rerun, had_helpers),
            Action::Spawn => {
                // A start takes several descriptors for a moment.
                static TURN: Mutex<()> = Mutex::new(());
                let _turn = dalsegno_os::locked(&TURN);
                return processes.spawn(&self.gate.1, streams.for_command()?).map(Some);
            }
            Action::Signal(signal) => {
                let is_ignored = ignored::is_ignored(node.rank(rank).gauges.process.load(Relaxed), signal);
                processes.signal(signal);
                return Ok(is_ignored.then_some(Input::SignalIgnored(signal)));
            }
            Action::Ring => node.rank(rank).bell.ring(),
            Action::OweSignal(signal) => journal.owe_signal(signal),
            Action::Bury(suspects) => return Ok(processes.bury(&suspects)),
            Action::NoteDeath { was_live } => journal.note_death(was_live),
            Action::ReadLastWords => {
                self.feed_each(|thread| thread.processes.next_request())?;
                self.processes.link = None;
            }
            Action::KeepCoreDump(signal) => processes.keep_core_dump(signal),

            Action::Join { pid, starts_over } => {
                starts_over.then(|| journal.join(pid));
                processes.join()?;
            }
            Action::Welcome { pid, past, incarnations, kill } => {
                processes.note_joiner(pid);
                node.undo.iter().try_for_each(|undo| undo.note_joining(rank))?;
                if !std::mem::replace(&mut journal.may_restore, node.config.log.is_some()) {
                    node.rank(rank).control.set_takes_input_in_bulk(streams.input_position()? > EXACT_BYTES);
                }
                let reception = Reception { node, rank, streams, journal };
                processes
                    .link
                    .as_mut()
                    .map_or(Ok(()), |link| reception.welcome(link, *past, incarnations, kill))?;
            }
            Action::CloseLink => processes.link = None,
            Action::Introduce { enrols, is_child } => processes
                .caller
                .take()
                .map_or(Ok(()), |(link, pid)| journal.introduce(link, pid, enrols, is_child))?,
            Action::HoldCaller => processes.hold_caller(),
            Action::EndRerun => journal.end_rerun(),

            Action::CommitCheckpoint(record) => {
                catalog.iter().try_for_each(|catalog| catalog.commit_checkpoint(&record))?;
                let (summary, limit) =
                    (&record.summary, node.config.log.as_ref().and_then(|log| log.snapshot_memory));
                if summary.is_snapshot() && Some(summary.digest.len) <= limit {
                    cached.insert(summary.number, summary.digest.len);
                    node.rank(rank).gauges.peak_snapshot_bytes.fetch_max(cached.values().sum(), Relaxed);
                }
            }
            Action::CheckCheckpoint(number, digest) => {
                let checked = checkpoint_file::check(&node.config.checkpoint(rank, number), digest);
                return Ok(Some(Input::Checked(checked.err().map(|damage| damage.to_string()))));
            }
            Action::RemoveCheckpoint(number) => {
                cached.remove(&number);
                catalog.iter().try_for_each(|catalog| catalog.forget_checkpoint(number))?;
                // A file that stays behind only takes space, and goes with the job's folder.
                let _ = std::fs::remove_file(node.config.checkpoint(rank, number));
            }
            Action::RecordLife(incarnation, life) => {
                catalog.iter().try_for_each(|catalog| catalog.record_life(incarnation, &life))?
            }
            Action::Offer(base) => node.replicator.offer(rank, open(node, rank, base)?),
        }
        Ok(None)
    }

    /// Reads the pipe once, and returns how much there was.
    fn pump(&mut self, stream: Stream) -> Result<usize> {
        let bytes = self.streams.read(stream);
        match bytes.len() {
            0 => Ok(0),
            count => self.feed(Input::Output(stream, bytes)).map(|()| count),
        }
    }

    /// Reads all that has been written so far. Another thread that keeps writing cannot prolong it.
    fn drain_output(&mut self) -> Result<()> {
        for stream in Stream::BOTH {
            let mut waiting = self.streams.unread(stream);
            while waiting > 0 {
                waiting = match self.pump(stream)? {
                    0 => 0,
                    count => waiting.saturating_sub(count),
                };
            }
        }
        Ok(())
    }
}

fn open(node: &Node, rank: Rank, base: Base<Record>) -> Result<Base<(Record, Arc<File>)>> {
    Ok(match base {
        Base::Checkpoint(record) => {
            let path = node.config.checkpoint(rank, record.summary.number);
            Base::Checkpoint((record, Arc::new(File::open(&path).on_file("read", &path)?)))
        }
        Base::Beginning => Base::Beginning,
        Base::Void => Base::Void,
    })
}
