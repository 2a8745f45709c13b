//! Running one rank alone, from the logs that its job has left.
//!
//! This stands in for the rank's agent and for all its peers. Unlike an agent, it leaves the command its
//! terminal and lets it start the program any number of times, so the command can be a debugger.

mod journal;
mod memory;
mod scratch;
mod script;
mod stage;

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use dalsegno_core::{Awaited, Mail};
use dalsegno_logging::checkpoint_file;
use dalsegno_os::{Gate, Secret, family};
use dalsegno_recovery::checkpoint::Record;
use dalsegno_recovery::enrolment::JOURNAL_VARIABLE;
use dalsegno_recovery::link::{AGENT_VARIABLE, Caller, Letter, Request, SECRET_VARIABLE};
use dalsegno_recovery::{Counts, End};
use journal::KeptJournal;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, kill_process};
use script::Script;
pub use script::Trimmed;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use stage::Stage;

use crate::connection::{self, Connection};
use crate::divergence;
use crate::error::During;
use crate::feed::Feed;
use crate::input::RecordedInput;
use crate::{KeptLogs, KeptRank, Result};

/// Names the recorded standard input, for a debugger to give to the program.
pub const INPUT_VARIABLE: &str = "_DALSEGNO_INPUT";
const TICK: Duration = Duration::from_millis(50);
/// A rank that has polled in vain in so many ticks is taken to wait.
const MOST_POLLING_TICKS: u32 = 40;

pub struct Solo<'logs> {
    pub logs: &'logs KeptLogs,
    pub rank: &'logs KeptRank,
    /// `None` is the beginning.
    pub from: Option<&'logs Record>,
    /// The program, or a wrapper that starts it.
    pub command: Command,
    /// What the rank was given as standard input.
    pub input: Vec<u8>,
    /// The folders in which it may change files.
    pub unrecorded: Vec<std::path::PathBuf>,
    /// The command keeps this process's standard input, and takes an interrupt as meant for the program.
    pub is_debugger: bool,
    /// The status with which a rank is ended that cannot go on.
    pub failure: i32,
}

/// What the user should hear of at once.
pub enum SoloNews {
    /// The rank has done all that it did in the job, and waits for something that the logs do not hold.
    LogsEnded(Option<Awaited>),
    PayloadDiffered(String),
    Failed(String),
}

pub struct SoloEnd {
    /// The command's.
    pub end: End,
    /// How far the last process that joined got, if any did.
    pub reached: Option<Counts>,
    /// Whether that one could not go on, for a reason that has been told.
    pub cut_short: bool,
}

struct Session<'logs, Tell> {
    script: Script<'logs>,
    from: Option<&'logs Record>,
    scratch: tempfile::TempDir,
    journal: KeptJournal,
    gate: Gate,
    feed: Feed,
    stage: Option<Stage>,
    reached: Option<Counts>,
    cut_short: bool,
    failure: i32,
    tell: Tell,
}

impl Solo<'_> {
    /// Returns when the command has ended, and all that it started.
    pub fn run(self, tell: impl FnMut(SoloNews)) -> Result<SoloEnd> {
        let Self { logs, rank, from, mut command, input, unrecorded, is_debugger, failure } = self;
        let secret = Secret::generate().during("make a secret")?;
        let (gate, name) = connection::listen(secret).during("listen for the rank")?;
        let scratch = scratch::create(&logs.dir, rank.rank, from.map(|record| record.summary.number))?;
        let recorded = RecordedInput::default();
        [&input[..], &[]].into_iter().try_for_each(|bytes| recorded.record(bytes))?;
        let feed = Feed::new(recorded.into()).during("make a pipe")?;
        let ranks_end = feed.ranks_end().during("copy a descriptor")?;
        command.env(AGENT_VARIABLE, name).env(SECRET_VARIABLE, secret.to_text());
        dalsegno_os::process::without_random_addresses(command.env(JOURNAL_VARIABLE, "1"));
        command.env(INPUT_VARIABLE, format!("/proc/{}/fd/{}", std::process::id(), ranks_end.as_raw_fd()));
        if !is_debugger && !input.is_empty() {
            command.stdin(Stdio::from(ranks_end.try_clone().during("copy a descriptor")?));
        }
        let script = Script::new(logs, rank, from)?;
        let mut session = Session {
            script,
            from,
            scratch,
            journal: KeptJournal::new(
                logs,
                rank,
                from.map(|record| record.summary.point()).unwrap_or_default(),
                unrecorded,
            )?,
            gate,
            feed,
            stage: None,
            reached: None,
            cut_short: false,
            failure,
            tell,
        };

        let caught =
            [SIGINT, SIGQUIT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !family::is_ignored(signal));
        let mut signals = Signals::new(caught).during("handle signals")?;
        family::adopt_orphans();
        dalsegno_os::process::end_with_this_thread(&mut command);
        let mut child = command.spawn().on_file("start", command.get_program().as_ref())?;
        let end = session.attend(&mut child, || {
            // A debugger has had its own from the terminal.
            signals.pending().find(|&signal| !(is_debugger && matches!(signal, SIGINT | SIGQUIT)))
        });
        family::kill_children(|_| true);
        let reached = session.stage.map(|stage| stage.handle.control.counts()).or(session.reached);
        Ok(SoloEnd { end: end?, reached, cut_short: session.cut_short })
    }
}

impl<Tell: FnMut(SoloNews)> Session<'_, Tell> {
    /// The first signal is passed on to the child, and a second kills it.
    fn attend(&mut self, child: &mut Child, mut signal: impl FnMut() -> Option<i32>) -> Result<End> {
        let (mut next_tick, mut signalled) = (Instant::now(), false);
        loop {
            let status = child.try_wait().during("wait for the rank")?;
            self.serve_link()?;
            if let Some(status) = status {
                return Ok(status
                    .code()
                    .map_or(End::Killed(status.signal().unwrap_or_default()), End::Exited));
            }
            if let Some(signal) = signal().and_then(Signal::from_named_raw) {
                let again = std::mem::replace(&mut signalled, true);
                let _ = kill_process(Pid::from_child(child), if again { Signal::KILL } else { signal });
            }
            self.admit()?;
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                if self.stage.as_mut().map_or(Ok(0), Stage::tick)? >= MOST_POLLING_TICKS {
                    self.end_of_logs()?;
                }
            }
            self.wait()?;
        }
    }

    fn wait(&mut self) -> Result<()> {
        let mut watched: Vec<_> =
            self.feed.pipe().map(|pipe| PollFd::from_borrowed_fd(pipe, PollFlags::OUT)).into_iter().collect();
        let feeds = !watched.is_empty();
        watched.push(PollFd::from_borrowed_fd(self.gate.as_fd(), PollFlags::IN));
        watched.extend(self.stage.iter().map(|stage| PollFd::new(&stage.link, stage.link.interest())));
        let limit = Timespec { tv_sec: 0, tv_nsec: TICK.subsec_nanos().into() };
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, Some(&limit)))
            .during("wait for the rank")?;
        // All of the input is recorded, so none is asked for.
        if feeds && !watched[0].revents().is_empty() { self.feed.advance(false, drop) } else { Ok(()) }
    }

    /// A caller that comes while another process is the rank is hung up on.
    fn admit(&mut self) -> Result<()> {
        for (socket, claim) in self.gate.admit().during("listen for the rank")? {
            let Some((link, pid)) = Connection::new(socket) else { continue };
            if Caller::from_claim(claim) == Caller::Journal {
                // The process ends when it is hung up on.
                if let Some((why, _link)) = self.journal.answer(link, pid)? {
                    self.give_up(why);
                }
                continue;
            } else if self.stage.is_some() {
                continue;
            }
            if self.from.is_some() {
                self.feed.make_exact()?;
            }
            if Caller::from_claim(claim) == Caller::Restored {
                self.feed.seek(self.from.map_or(0, |record| record.input))?;
            }
            self.stage =
                Some(Stage::welcome(link, pid, &self.script, self.scratch.path(), self.feed.inode()?)?);
            self.cut_short = false;
        }
        Ok(())
    }

    fn give_up(&mut self, why: String) {
        self.cut_short = true;
        (self.tell)(SoloNews::Failed(why));
        self.stop_in_debugger();
    }

    fn serve_link(&mut self) -> Result<()> {
        while let Some(stage) = &mut self.stage {
            stage.link.flush(&stage.handle);
            match stage.link.next_request()? {
                Some(request) => {
                    let answer = self.answer(request)?;
                    answer.zip(self.stage.as_mut()).map_or(Ok(()), |(letter, stage)| stage.send(&letter))?;
                }
                None if stage.link.is_closed() => {
                    (self.reached, self.stage) = (Some(stage.handle.control.counts()), None);
                    // A debugger may run the program again.
                    self.feed.seek(0)?;
                }
                None => break,
            }
        }
        Ok(())
    }

    fn answer(&mut self, request: Request) -> Result<Option<Letter>> {
        match request {
            Request::Fetch { sender, fetch } => {
                return Ok(self.script.serve(sender, fetch)?.map(Letter::Mail));
            }
            Request::Finalizing => return Ok(Some(Letter::Mail(Mail::AllFinalizing))),
            Request::Started { .. } => {}
            Request::NoJournal(why) => {
                (self.cut_short, ()) =
                    (true, (self.tell)(SoloNews::Failed(format!("it would change files, as {why}"))));
                return Ok(Some(Letter::Exit(self.failure)));
            }
            Request::Restore => self.feed.seek(self.from.map_or(0, |record| record.input))?,
            Request::Checkpoint { summary, .. } => {
                _ = std::fs::remove_file(checkpoint_file::path(self.scratch.path(), summary.number));
            }
            Request::Abort { .. } => _ = self.stop_in_debugger(),
            Request::Failed(reason) => self.give_up(reason),
            Request::Diverged(mut how) => {
                divergence::explain(&mut how);
                self.give_up(how.words);
            }
            Request::Sent { to, seq, origin, offset } => {
                let part = self
                    .script
                    .log(self.script.rank, to)
                    .and_then(|log| Ok(log.read_body(to, seq, origin, offset)?));
                return Ok(Some(Letter::Sent(part.ok().map(|part| (part.origin, part.bytes)))));
            }
            Request::PayloadDiffered(mut how) => {
                divergence::explain(&mut how);
                (self.tell)(SoloNews::PayloadDiffered(how.words));
                return Ok(None);
            }
            // Mail that it had not read by then may yet end its wait.
            Request::Starved { mail_read }
                if self
                    .stage
                    .as_ref()
                    .is_some_and(|stage| Some(stage.handle.control.mail()) == mail_read) =>
            {
                return self.end_of_logs().map(|()| None);
            }
            _ => return Ok(None),
        }
        Ok(Some(Letter::Done))
    }

    fn end_of_logs(&mut self) -> Result<()> {
        let Some(stage) = &mut self.stage else { return Ok(()) };
        stage.forget_polls();
        if !std::mem::replace(&mut self.cut_short, true) {
            (self.tell)(SoloNews::LogsEnded(stage.handle.control.awaited()));
        }
        if self.stop_in_debugger() {
            return Ok(());
        }
        self.stage.as_mut().map_or(Ok(()), |stage| stage.send(&Letter::Exit(self.failure)))
    }

    /// Has a debugger show the call that the rank is in, once. Returns whether one will.
    fn stop_in_debugger(&mut self) -> bool {
        self.stage.as_mut().is_some_and(|stage| {
            family::is_traced(stage.pid)
                && !std::mem::replace(&mut stage.interrupted, true)
                && kill_process(stage.pid, Signal::INT).is_ok()
        })
    }
}
