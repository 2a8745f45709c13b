//! What the library tells the journal of: the join, and restart points.

use std::sync::atomic::Ordering::SeqCst;

use dalsegno_recovery::codec;
use dalsegno_recovery::enrolment::{Failure, Question, SHARED_WINDOW};
use dalsegno_recovery::undo::Fit;
use serde_bytes::ByteBuf;

use crate::call::Call;
use crate::files::{Buffered, Carried};
use crate::host::{Host, Notice, Records};
use crate::identity::own_id;
use crate::record::{Detail, Record, to_path};
use crate::signals::{Timers, handlers};
use crate::stack::this_thread;
use crate::tape::{Extras, Result, Stop, unrepeatable};

use super::{Journal, Phase, stopped};

impl Journal {
    pub fn notify(&mut self, notice: Notice, host: &'static Host) -> ByteBuf {
        let mut reply = Vec::new();
        let outcome = match notice {
            Notice::Joining => {
                self.or_fail(Self::advance);
                self.early_clocks.record_unchanged(&mut self.tape);
                self.phase = Phase::Joining(this_thread());
                Ok(())
            }
            Notice::Joined { records, has_early_journal, is_before_checkpoint } => {
                self.join(host, records, !has_early_journal && !is_before_checkpoint, is_before_checkpoint)
            }
            Notice::Saving => self.save().map(|state| reply = state),
            Notice::Saved => {
                self.pass_restart_point();
                Ok(())
            }
            // It concerns the whole process.
            Notice::Snapshot(_) => Ok(()),
            Notice::Replaying { records, has_steps } => self.replay_from_snapshot(records, has_steps),
            Notice::Restored { protected, checkpoint } => self.restore(&protected, checkpoint),
            Notice::Cutting { path, len } => {
                let path = [&path[..], b"\0"].concat();
                // The library tries again, and reports the failure.
                self.tape.undo.make(&Call::new(libc::SYS_truncate, [path.as_ptr() as u64, len]));
                Ok(())
            }
            Notice::Overlap => {
                self.tape.give_up(|| "two of its threads were in MPI calls at once".into());
                Ok(())
            }
            Notice::SharesMemory => {
                self.has_shared_window = true;
                self.tape.give_up(|| SHARED_WINDOW.into());
                self.set_shared_windows(self.shared_windows + 1);
                Ok(())
            }
            Notice::EndsSharing => {
                self.set_shared_windows(self.shared_windows.saturating_sub(1));
                Ok(())
            }
            Notice::IsReadOnly => {
                reply.extend(self.tape.settings.is_read_only.then_some(1));
                Ok(())
            }
        };
        outcome.unwrap_or_else(|stop| stopped(&self.tape, stop));
        host.attention.store(true, SeqCst);
        reply.into()
    }

    fn join(
        &mut self,
        host: &'static Host,
        records: Records,
        hands_over: bool,
        is_before_checkpoint: bool,
    ) -> Result<()> {
        let missed = self.tape.history.take_all();
        self.check_missed(missed)?;
        self.phase = if is_before_checkpoint { Phase::BeforeCheckpoint } else { Phase::Joined };
        if !is_before_checkpoint && !self.tape.settings.is_read_only {
            self.tape.extras = Extras::Diverge;
        }
        self.tape.is_from_checkpoint = is_before_checkpoint;
        self.tape.join(host, hands_over);
        self.children.pass_start_up(&self.files);
        Host::set_joined(Some(host));
        self.note_new_process();
        if self.tape.is_live() {
            self.signals.take_held();
        }
        self.load(records)
    }

    pub(super) fn note_new_process(&mut self) {
        if std::mem::replace(&mut self.identity.real, own_id()) != self.identity.real {
            handlers::forget_all();
            self.signals.timers.lose();
        }
        self.surroundings.notices.set_process(self.identity.shown, self.identity.real);
    }

    pub(super) fn pass_restart_point(&mut self) {
        self.tape.pass_restart_point();
        self.files.pass_restart_point();
        self.tape.undo.close();
        self.tape.undo.save_mappings();
        self.ipc.lasting.into_iter().for_each(|name| self.tape.undo.note_unrecorded(name.as_ref()));
    }

    /// For a restart point. Returns whether the servers have all that the rank has written to its open files.
    pub(super) fn sync_files(&mut self) -> bool {
        self.tape.undo.sync_mapped();
        let warning = self.files.descriptors.sync_all();
        warning.map(|words| self.tape.agent.tell(&Question::JoinsNoLine(words))).is_none()
    }

    pub(super) fn load(&mut self, records: Records) -> Result<()> {
        for (calls, record) in records {
            self.tape.history.push(calls, decode(&record)?);
        }
        let is_checked =
            self.phase == Phase::Joined && !self.tape.is_live() && !self.tape.settings.is_read_only;
        let is_same_code = is_checked && !self.tape.settings.code_may_differ;
        self.files.mappings.check_loaded(&mut self.tape, is_same_code)?;
        self.tape
            .history
            .obstacle(self.children.replayed())
            .filter(|_| is_checked)
            .map_or(Ok(()), unrepeatable)
    }

    fn save(&mut self) -> Result<Vec<u8>> {
        let mapped = self.files.mappings.note_all(&self.files.paths, |_| false);
        let obstacle = self.children.obstacle(&mut self.files, self.tape.is_live());
        let generations = self.surroundings.notices.generations();
        let fit = self.children.fit(generations.helpers_changes());
        let lacks_child = fit == Fit::No;
        if lacks_child {
            self.tape.agent.tell(&Question::JoinsNoLine(
                "a checkpoint does not hold the work of a rank's child, so it joins no recovery line, and a failure \
                 takes the job further back; wait for children before a checkpoint, and start none that outlives start-up"
                    .into(),
            ));
        }
        // A start-up that is answered from the logs would not wait for what other ranks store there.
        if self.has_shared_window {
            let words = format!(
                "a rank's checkpoints join no recovery line, as {SHARED_WINDOW}; a failure takes the job further back"
            );
            self.tape.agent.tell(&Question::JoinsNoLine(words));
        }
        let lasting = obstacle
            .or(self.has_shared_window.then_some(SHARED_WINDOW))
            .or(lacks_child.then_some("its checkpoint does not hold a child from its start-up"))
            .map(String::from)
            .or(mapped);
        lasting
            .into_iter()
            .for_each(|cause| self.tape.agent.tell(&Question::Unrepeatable { cause, lasts: true }));
        self.files.write_buffers(&mut self.tape)?;
        let is_synced = self.sync_files();
        if !is_synced {
            let cause = "its checkpoint does not hold a write that a server has refused".into();
            self.tape.agent.tell(&Question::Unrepeatable { cause, lasts: true });
        }
        let (files, timers) = (self.files.carry(&self.tape)?, self.signals.timers.saved(self.tape.is_live()));
        let is_ahead = |record: &Record| record.is_change() || matches!(record.detail, Detail::Intent(_));
        let is_behind = self.tape.history.records().any(is_ahead)
            || self.tape.doubt().is_some()
            || self.files.has_writes_to_repeat();
        generations.set_fit(if is_behind || !is_synced || self.has_shared_window { Fit::No } else { fit });
        let state = (files, timers, self.files.copy_buffers());
        codec::encode(&state).map_err(damaged)
    }

    fn restore(&mut self, protected: &[ByteBuf], checkpoint: Option<(ByteBuf, Records)>) -> Result<()> {
        let mut carried = None;
        if let Some((state, records)) = checkpoint {
            // A checkpoint from before the journal has no such state.
            let (files, timers, buffered): (Vec<Carried>, Timers, Vec<Buffered>) =
                if state.is_empty() { Default::default() } else { codec::decode(&state).map_err(damaged)? };
            self.tape.history.take_all();
            self.tape.history.advance(self.tape.host().map_or(0, |host| (host.place)().calls));
            (self.phase, self.tape.extras, carried) = (Phase::Joined, Extras::SpareExisting, Some(files));
            self.children.restore(&mut self.files);
            self.files.mappings.share_again(&mut self.tape)?;
            self.files.restore_buffers(&mut self.tape, buffered);
            self.signals.timers.restore(timers);
            self.load(records)?;
        }
        self.children.pass_start_up(&self.files);
        self.files.restore(
            &mut self.tape,
            protected.iter().map(|path| to_path(path).into()).collect(),
            carried,
        )
    }
}

pub(super) fn decode(record: &[u8]) -> Result<Record> {
    codec::decode(record).map_err(damaged)
}

fn damaged(cause: codec::CodecError) -> Stop {
    Stop::Fail(Failure::Damaged(format!("the journal is damaged: {cause}")))
}
