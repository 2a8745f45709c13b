//! The PML's surroundings in a real process.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use dalsegno_core::{
    Awaited, Envelope, Error, Fetch, Host, Incarnation, Mail, Milestone, Patience, Rank, Result, Seq, SeqSet,
    View,
};
use dalsegno_logging::{Geometry, LogMemory};
use dalsegno_os::{Doorbell, Sleep, process};
use dalsegno_recovery::causal::CarryBook;
use dalsegno_recovery::checkpoint::Startup;
use dalsegno_recovery::divergence::{Difference, Divergence};
use dalsegno_recovery::link::{Letter, Request};
use dalsegno_recovery::{Control, Counts, KillPoint, ReceiptBook, RecordKind, RestartPoint};
use dalsegno_transports::AnyTransport;
use dalsegno_transports::tcp::Addresses;

use crate::link::{Link, check_alive};
use crate::patience::{Backoff, Step};
use crate::pauses::Pause;
use crate::snapshots::Snapshots;
use crate::trimming::{Trimming, Volume};
use crate::turns;

/// How often a sleeping rank checks that its agent is still there.
pub(crate) const LIVENESS: Duration = Duration::from_secs(1);
/// And how often it lets threads that have given way look at their requests, whether or not it has seen anything move.
const ROTATION: Duration = Duration::from_millis(100);

pub struct RankHost {
    /// `None` in a job of one rank that no launcher started.
    link: Option<Link>,
    pub(crate) control: Control,
    pub(crate) bell: Doorbell,
    log: Option<LogMemory>,
    backoff: Backoff,
    longest_sleep: Duration,
    /// How long the rank has slept without being woken.
    quiet: Duration,
    /// Letters that came while a call waited for its answer.
    letters: VecDeque<Letter>,
    /// The agent's mail count when the socket was last found empty.
    mail_read: Option<u64>,
    counts: Counts,
    /// How far earlier incarnations got, until this one has caught up.
    behind: Option<Counts>,
    /// The counts of the checkpoint or snapshot that this incarnation goes on from.
    restored: Counts,
    kill: Option<KillPoint>,
    /// If there are any, `kill` is only the point of the first. So they cost a message nothing more.
    pauses: VecDeque<Pause>,
    /// Shared with the network transport, if there is one.
    pub(crate) addresses: Option<Addresses>,
    /// Only the first tolerated difference is reported.
    payload_differed: bool,
    /// Of the send that is about to be reported.
    difference: Option<Difference>,
    /// See [`LogPlan::allowance`](dalsegno_recovery::link::LogPlan::allowance).
    pub(crate) allowance: u64,
    pub(crate) snapshots: Snapshots,
    /// For checkpoints and snapshots, and the number of the next checkpoint.
    pub(crate) checkpoint_dir: PathBuf,
    pub(crate) next_number: u64,
    /// What the rank had consumed at its last snapshot or checkpoint.
    pub(crate) saved_at: u64,
    /// What `next_number` was when threads last made calls at once.
    pub(crate) overlap_noted: Option<u64>,
    /// The number of the first event that this process did not find in its history.
    pub(crate) history_end: u64,
    /// The inodes of the pipes and sockets that came from the agent.
    pub(crate) handed_down: Vec<u64>,
    /// In a job of several blocks, with the ranks of this one's, for which it keeps none.
    pub(crate) books: Option<((ReceiptBook, CarryBook), Range<u32>)>,
    /// For questions that have a connection of their own.
    pub(crate) agent: Option<dalsegno_process::Agent>,
    /// The lowest of the ranks that always share this one's node.
    pub first_of_node: Rank,
    /// The protected files' lengths at the job's very first `restore`.
    pub(crate) first_lengths: Vec<(PathBuf, u64)>,
}

impl RankHost {
    pub(crate) fn new(link: Option<Link>, control: Control, bell: Doorbell, crowded: bool) -> Self {
        bell.set_lingering(!crowded);
        Self {
            link,
            control,
            bell,
            log: None,
            backoff: Backoff::new(crowded),
            longest_sleep: LIVENESS,
            quiet: Duration::ZERO,
            letters: VecDeque::new(),
            mail_read: None,
            counts: Counts::default(),
            behind: None,
            restored: Counts::ZERO,
            kill: None,
            pauses: VecDeque::new(),
            addresses: None,
            payload_differed: false,
            difference: None,
            allowance: u64::MAX,
            snapshots: Snapshots::default(),
            checkpoint_dir: PathBuf::new(),
            next_number: 0,
            saved_at: 0,
            overlap_noted: None,
            history_end: 0,
            handed_down: Vec::new(),
            books: None,
            agent: None,
            first_of_node: Rank(0),
            first_lengths: Vec::new(),
        }
    }

    /// For a rank with a log. `behind` is how far its earlier incarnations got, if it had any.
    pub(crate) fn protect(
        &mut self,
        rank: Rank,
        log: LogMemory,
        behind: Option<Counts>,
        kill: Option<KillPoint>,
    ) {
        self.pauses = if kill.is_none() { Pause::of_rank(rank) } else { VecDeque::new() };
        let kill = kill.or(self.pauses.front().map(Pause::point));
        (self.log, self.behind, self.kill) = (Some(log), behind, kill);
        self.note_if_caught_up();
    }

    /// The milestone counts, and how often the program has asked whether a checkpoint is due.
    pub fn counters(&self) -> (Counts, u64) {
        (self.counts, self.control.due_calls())
    }

    pub fn restore_counters(&mut self, counts: Counts, due_calls: u64) {
        (self.counts, self.restored) = (counts, counts);
        Milestone::ALL.into_iter().for_each(|milestone| self.control.set_count(milestone, counts[milestone]));
        self.control.set_due_calls(due_calls);
        self.note_if_caught_up();
    }

    /// Returns whether a checkpoint is due at this call.
    pub fn count_due_call(&mut self, consumed: u64) -> bool {
        let calls = self.control.due_calls() + 1;
        self.control.set_due_calls(calls);
        self.control.due_at().is_some_and(|due_at| calls >= due_at)
            || consumed - self.saved_at > self.allowance
    }

    /// Sends a request, and waits until the agent has carried it out.
    pub fn call(&mut self, request: &Request) -> Result<()> {
        self.ask(request).map(drop)
    }

    pub(crate) fn ask(&mut self, request: &Request) -> Result<Letter> {
        let Some(link) = &mut self.link else { return Ok(Letter::Done) };
        link.send(request)?;
        // Letters after the answer may be left in the link's buffer.
        self.mail_read = None;
        loop {
            match link.wait_for()? {
                answer @ (Letter::Done | Letter::Sent(_)) => return Ok(answer),
                letter => self.letters.push_back(letter),
            }
        }
    }

    pub(crate) fn set_allowance(&mut self, allowance: u64, geometry: &Geometry) {
        (self.allowance, self.snapshots.trimming) = (allowance, Trimming::new(geometry, allowance));
    }

    #[inline(always)]
    pub(crate) fn volume(&self, consumed: u64) -> Volume {
        Volume { bytes: consumed, messages: self.counts[Milestone::Send] + self.counts[Milestone::Receive] }
    }

    pub(crate) fn begin_own_round(&self) {
        if self.next_number == 0 && !self.control.is_in_round() {
            self.control.announce_round();
            self.control.begin_round();
        }
    }

    pub(crate) fn count_record(&self, bytes: u64, kind: RecordKind) {
        self.control.count_journal_bytes(bytes);
        if kind == RecordKind::Change {
            self.control.count_change();
        }
    }

    /// Has the agent stop the job. Returns only if there is no agent, or the fault is the program's.
    #[cold]
    pub fn fail(&mut self, error: &Error) {
        match error {
            Error::Unusable => return,
            // If the peer has died, the job should end for that reason rather than for this one.
            Error::LinkLost(_) => std::thread::sleep(LIVENESS),
            _ => {}
        }
        let request = match error {
            Error::Diverged(_) => Request::Diverged(self.divergence(error)),
            _ => Request::Failed(error.to_string()),
        };
        let _ = self.call(&request);
    }

    fn divergence(&mut self, error: &Error) -> Divergence {
        let (words, difference) = (error.to_string(), self.difference.take());
        Divergence { words, difference, stack: dalsegno_process::backtrace() }
    }

    /// The program uses checkpoints. `files` are the protected ones, with their first lengths.
    pub fn end_startup(&mut self, startup: Startup, files: Vec<(PathBuf, u64)>) -> Result<()> {
        self.call(&Request::Started { startup, files })
    }

    /// Ends the whole job with this status.
    pub fn abort(&mut self, code: i32) -> ! {
        let _ = dalsegno_os::buffers::flush_output();
        // An agent kills this process instead of answering.
        let _ = self.call(&Request::Abort { code });
        std::process::exit(code)
    }

    /// Has the job say this once. Returns false if there is no job to say it.
    pub fn warn(&mut self, words: &str) -> bool {
        self.link.is_some() && self.send(&Request::Warning(words.into())).is_ok()
    }

    pub(crate) fn send(&mut self, request: &Request) -> Result<()> {
        self.link.as_mut().map_or(Ok(()), |link| link.send(request))
    }

    /// The checkpoint with this number is written, and the agent is about to be told.
    pub(crate) fn note_written(&self, number: u64) {
        if matches!(self.kill, Some(KillPoint::Checkpoint(fatal)) if RestartPoint::numbered(number).ordinal() >= Some(fatal))
        {
            self.die_for_the_drill();
        }
    }

    fn note_if_caught_up(&mut self) {
        let is_halfway =
            |reached: Counts| 2 * self.counts.messages() >= self.restored.messages() + reached.messages();
        if self.kill == Some(KillPoint::Replay) && self.behind.is_some_and(is_halfway) {
            self.die_for_the_drill();
        }
        if self.behind.take_if(|reached| !reached.is_beyond(&self.counts)).is_some() {
            // Only a report depends on this. A lost agent shows at the next wait.
            let _ = self.send(&Request::CaughtUp);
        }
    }

    /// In a replay or a drill.
    #[inline(never)]
    fn pass(&mut self, milestone: Milestone) {
        let count = self.counts[milestone];
        if let Some(reached) = self.behind {
            if milestone == Milestone::Receive && count <= reached[milestone] {
                self.control.count_replayed();
            }
            self.note_if_caught_up();
        }
        if matches!(self.kill, Some(KillPoint::At(kind, fatal)) if kind == milestone && count >= fatal) {
            let Some(pause) = self.pauses.pop_front() else { self.die_for_the_drill() };
            // A snapshot keeps its process's environment, and so the pauses that lie behind it.
            if self.restored[milestone] < pause.count {
                pause.take();
            }
            self.kill = self.pauses.front().map(Pause::point);
        }
    }

    fn die_for_the_drill(&self) -> ! {
        self.control.set_drilled();
        process::kill_self()
    }
}

impl Host<AnyTransport> for RankHost {
    #[inline(always)]
    fn sign_for(&self, sender: Rank, known: Incarnation, envelope: &Envelope, crc: Option<u32>) -> bool {
        let Some(((receipts, _), block)) = &self.books else { return true };
        block.contains(&sender.0) || receipts.sign(sender, known, envelope, crc)
    }

    fn keep(&self, sender: (Rank, Incarnation), page: u32, bytes: &[u8], crc: u32) -> bool {
        self.books.as_ref().is_some_and(|((_, carries), _)| carries.keep(sender, page, bytes, crc))
    }

    fn fetch(&mut self, sender: Rank, fetch: Fetch) -> Result<()> {
        self.send(&Request::Fetch { sender, fetch })
    }

    #[inline(always)]
    fn has_mail(&self) -> bool {
        self.mail_read != Some(self.control.mail()) || !self.letters.is_empty()
    }

    fn next_mail(&mut self) -> Result<Option<Mail>> {
        let announced = self.control.mail();
        let letter = match (self.letters.pop_front(), &mut self.link) {
            (None, Some(link)) => link.receive()?,
            (letter, _) => letter,
        };
        if letter.is_none() {
            self.mail_read = Some(announced);
        }
        if let (Some(Letter::Moved { first, addresses }), Some(known)) = (&letter, &self.addresses) {
            known.set(*first, addresses);
            return self.next_mail();
        }
        if let Some(Letter::Exit(code)) = letter {
            let _ = dalsegno_os::buffers::flush_output();
            dalsegno_os::family::exit_at_once(code);
        }
        Ok(letter.and_then(|letter| letter.open(&self.control)))
    }

    #[inline]
    fn set_away(&mut self, away: bool) {
        if self.control.set_away(away) {
            self.log.iter().for_each(|log| log.agent_bell().ring());
        }
    }

    #[inline]
    fn idle(&mut self, transport: &mut AnyTransport, patience: Patience) -> Result<()> {
        let step = self.backoff.next(patience, || self.log.as_ref().map_or(0, LogMemory::on_disk));
        self.snapshots.trimming.note_wait(step);
        match step {
            Step::Spin | Step::Linger => std::hint::spin_loop(),
            Step::Yield => std::thread::yield_now(),
            Step::Arm => {
                self.longest_sleep = transport.prepare_to_sleep()?.unwrap_or(LIVENESS);
                if turns::overlap() {
                    self.longest_sleep = self.longest_sleep.min(ROTATION);
                }
                self.bell.arm(match patience {
                    _ if transport.descriptor().is_some() => Sleep::Poll,
                    Patience::Disk => Sleep::Deep,
                    Patience::Peer | Patience::Agent => Sleep::Futex,
                });
            }
            Step::Sleep => {
                let woken = match transport.descriptor() {
                    Some(descriptor) => self.bell.sleep_with(descriptor, self.longest_sleep),
                    None => self.bell.sleep(Some(self.longest_sleep)),
                };
                turns::wake_all();
                self.quiet = if woken { Duration::ZERO } else { self.quiet + self.longest_sleep };
                if self.quiet >= LIVENESS {
                    self.quiet = Duration::ZERO;
                    self.letters.push_back(Letter::Mail(Mail::Quiet));
                    if matches!(transport, AnyTransport::Solo(_)) {
                        self.send(&Request::Starved { mail_read: self.mail_read })?;
                    }
                    return self.link.as_ref().map_or(Ok(()), check_alive);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn quick_polls(&self) -> u32 {
        if turns::overlap() { 0 } else { self.backoff.quick_polls() }
    }

    #[inline]
    fn must_give_way(&mut self, moved: bool) -> bool {
        turns::is_wanted(moved)
    }

    #[inline]
    fn awaits(&mut self, awaited: Awaited) {
        self.control.set_awaited(awaited);
    }

    fn hears_piece(&mut self) {
        self.control.count_piece();
    }

    #[inline(always)]
    fn wants_snapshot(&self, consumed: u64) -> bool {
        self.control.is_in_round() || self.snapshots.trimming.is_to_review(self.volume(consumed))
    }

    #[inline(always)]
    fn is_in_round(&self) -> bool {
        self.control.is_in_round() && self.snapshots.put_off.is_none()
    }

    fn census(&mut self, delivered: Vec<(Rank, SeqSet)>) -> Result<()> {
        self.send(&Request::Census(delivered))
    }

    fn compare_payload(&mut self, to: Rank, seq: Seq, payload: &View) {
        if !self.payload_differed {
            self.difference = crate::difference::find(self, to, seq, payload);
        }
    }

    fn payload_differed(&mut self, what: &Error) {
        if !std::mem::replace(&mut self.payload_differed, true) {
            let divergence = self.divergence(what);
            // Only a warning depends on this. A lost agent shows at the next wait.
            let _ = self.send(&Request::PayloadDiffered(divergence));
        }
    }

    #[inline]
    fn busy(&mut self) {
        self.control.clear_awaited();
        self.snapshots.trimming.note_wait(Step::Spin);
        if self.backoff.reset() {
            self.bell.disarm();
        }
    }

    #[inline(always)]
    fn milestone(&mut self, milestone: Milestone) {
        self.counts[milestone] += 1;
        self.control.set_count(milestone, self.counts[milestone]);
        if self.behind.is_some() || self.kill.is_some() {
            self.pass(milestone);
        }
    }

    fn finalizing(&mut self) -> Result<()> {
        if matches!(self.kill, Some(KillPoint::At(..) | KillPoint::Finalize)) && self.pauses.is_empty() {
            self.die_for_the_drill();
        }
        if self.link.is_none() {
            self.letters.push_back(Letter::Mail(Mail::AllFinalizing));
        }
        self.send(&Request::Finalizing)
    }
}
