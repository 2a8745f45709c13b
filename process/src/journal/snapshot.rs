//! The journal's share in a snapshot, and its going on in a process that has been restored from one.

use std::ffi::CStr;
use std::os::fd::{OwnedFd, RawFd};

use dalsegno_recovery::Meetings;
use dalsegno_recovery::enrolment::{Enrolment, Failure, Question, SHARED_WINDOW};
use dalsegno_recovery::undo::Fit;

use super::{Journal, Phase, stopped};
use crate::agent::{Agent, Surroundings};
use crate::call::Call;
use crate::files::{Descriptors, Nameless};
use crate::host::Records;
use crate::record::{Detail, Record};
use crate::signals::handlers::number_of;
use crate::snapshot::{Pending, is_semaphore};
use crate::state;
use crate::tape::{Result, Stop};

pub enum Readiness {
    Ready,
    Replaying,
    Unfit(&'static str),
}

/// What a snapshot holds of the rank's files.
#[derive(Default)]
pub struct Copies {
    nameless: Vec<Nameless>,
    /// Each protected file's path, with a zero after it, and its length.
    protected: Vec<(Vec<u8>, u64)>,
    /// Whether the whole job has gone back, and its files have been put back.
    is_of_a_line: bool,
    pending: Pending,
}

impl Journal {
    pub fn descriptors(&self) -> &Descriptors {
        &self.files.descriptors
    }

    /// The block's meetings and the rank's place at them, while it shares the memory of a window.
    pub fn seat(&self) -> Option<(Meetings, usize)> {
        (self.shared_windows > 0).then(|| (self.surroundings.board.meetings(), self.surroundings.place))
    }

    pub(super) fn set_shared_windows(&mut self, count: u64) {
        self.shared_windows = count;
        self.surroundings.board.meetings().set_windows(self.surroundings.place, count);
    }

    /// The library has no step left to repeat. It may be in a wait that has outlasted the replay.
    pub fn ready_for_snapshot(&mut self) -> Readiness {
        if self.phase == Phase::Joined {
            self.tape.has_more = false;
            self.end_replay().unwrap_or_else(|stop| stopped(&self.tape, stop));
        }
        if self.phase != Phase::Joined || !self.tape.is_live() || self.files.has_writes_to_repeat() {
            return Readiness::Replaying;
        }
        if self.ipc.semaphore_or_queue {
            return Readiness::Unfit("it has used a System V semaphore or a message queue");
        }
        self.children
            .obstacle(&mut self.files, true)
            .map_or(Readiness::Ready, |_| Readiness::Unfit("it has child processes"))
    }

    /// No other thread runs until the snapshot is taken.
    pub fn begin_snapshot(&mut self) -> Copies {
        let is_synced = self.sync_files();
        self.files.descriptors.measure();
        self.files.descriptors.note_names();
        self.files.mappings.note_all(&self.files.paths, is_semaphore);
        self.signals.timers.saved(true);
        let nameless =
            Nameless::all(&self.files.descriptors, |inode| self.tape.undo.own_links(inode).unwrap_or(0));
        self.surroundings.notices.generations().set_fit(if is_synced && nameless.is_ok() {
            Fit::Yes
        } else {
            Fit::No
        });
        if let Err(what) = &nameless {
            self.tape.agent.tell(&Question::JoinsNoLine(format!(
                "a rank has {what}, so its snapshots join no recovery line for now; \
                 it survives its own death, and any other failure takes the job further back"
            )));
        }
        Copies {
            nameless: nameless.unwrap_or_default(),
            protected: self.files.protected_lengths(),
            ..Copies::default()
        }
    }

    /// The snapshot exists.
    pub fn end_snapshot(&mut self) {
        self.pass_restart_point();
        self.note_shared_memory();
    }

    fn note_shared_memory(&mut self) {
        if let Some(cause) = self.files.mappings.note_all(&self.files.paths, is_semaphore) {
            self.tape.give_up(|| cause);
        }
        if self.shared_windows > 0 {
            self.tape.give_up(|| SHARED_WINDOW.into());
        }
    }

    pub fn keep_pending(&mut self, pending: Pending) {
        self.copies.pending = pending;
    }

    /// In a restored process, until its history is known.
    pub fn keep_copies(&mut self, copies: Copies) {
        self.copies = copies;
    }

    /// This process has been restored, and has an agent again. Of its files only the `inherited` ones are open.
    pub fn move_in(
        &mut self,
        agent: Agent,
        surroundings: Surroundings,
        settings: Enrolment,
        locker: OwnedFd,
        inherited: &[RawFd],
    ) {
        self.copies.is_of_a_line = self.epoch != surroundings.notices.generations().current().epoch();
        self.epoch = surroundings.notices.generations().current().epoch();
        self.files.move_in(&surroundings, locker, inherited, self.copies.is_of_a_line);
        self.tape.replay_again(agent, surroundings.clone(), settings);
        self.signals.notices = surroundings.notices.clone();
        self.identity.move_in(surroundings.board.clone());
        (self.surroundings, self.has_replayed, self.children.has_skipped) = (surroundings, true, false);
        // On another node it may have its old id again.
        self.identity.real = 0;
        self.note_new_process();
        for (path, len) in
            std::mem::take(&mut self.copies.protected).iter().filter(|_| !self.tape.settings.is_read_only)
        {
            let name = CStr::from_bytes_with_nul(path).unwrap_or_default();
            if *len > 0 && !rustix::fs::stat(name).is_ok_and(|now| now.st_size as u64 >= *len) {
                let words = format!("{} has lost some of its {len} bytes", name.to_string_lossy());
                stopped(&self.tape, Stop::Fail(Failure::Unrepeatable(words)));
            }
            self.tape.undo.make(&Call::new(libc::SYS_truncate, [path.as_ptr() as u64, *len]));
        }
        if self.seat().is_some_and(|(meetings, place)| meetings.is_back(place)) {
            // The others may have gone on since an earlier incarnation came back.
            stopped(&self.tape, Stop::Fail(Failure::Unrepeatable(SHARED_WINDOW.into())));
        }
        self.set_shared_windows(self.shared_windows);
        if !self.copies.is_of_a_line {
            self.files.mappings.check().unwrap_or_else(|stop| stopped(&self.tape, stop));
        }
        self.pass_restart_point();
    }

    /// The library has joined again, and has found this history after the snapshot.
    pub(super) fn replay_from_snapshot(&mut self, records: Records, has_steps: bool) -> Result<()> {
        state::let_others_in();
        self.load(records)?;
        self.signals.skip_handled(&mut self.tape);
        let Copies { nameless, is_of_a_line, pending, .. } = std::mem::take(&mut self.copies);
        let is_of = |record: &Record, signal| matches!(&record.detail, Detail::Signal(its) if number_of(&its.info) == signal);
        // One that is owed comes at the end of the replay.
        pending.raise(|signal| {
            !self.tape.history.records().any(|record| is_of(record, signal))
                && self.signals.owed().all(|owed| owed != signal)
        });
        // A replay writes nothing, so it would leave them as they were at the snapshot.
        if is_of_a_line && !self.tape.history.records().any(|record| record.is_change()) {
            nameless.into_iter().for_each(|copy| copy.put_back(&mut self.files.descriptors));
        }
        self.tape.has_more = has_steps;
        self.end_replay().map(|()| self.note_shared_memory())
    }

    fn end_replay(&mut self) -> Result<()> {
        if self.tape.is_used_up() { self.go_live() } else { Ok(()) }
    }
}
