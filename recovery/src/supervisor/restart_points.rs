//! Where one rank can start again, here and with its buddy, and the trimming which that allows.

use std::collections::BTreeMap;

use dalsegno_core::{Rank, SeqSet};
use dalsegno_logging::numbering;
use tracing::debug;

use super::buddy_copy::BuddyCopy;
use super::interface::{Action, LogSettings};
use super::outbox::Outbox;
use super::refusal::{Refusal, Result};
use super::retention::Retention;
use crate::checkpoint::{Record, Startup, Summary};
use crate::journal::EventPosition;
use crate::life::RestartPoint;
use crate::line::LineReport;
use crate::output::OutputReport;
use crate::peer::PeerMessage;
use crate::protocol::Report;
use crate::replica::Base;

pub(super) struct RestartPoints {
    takes_snapshots: bool,
    retention: Retention,
    /// Of the checkpoints and snapshots that still have their files.
    records: BTreeMap<u64, Record>,
    buddy: BuddyCopy,
    keeps_all: bool,
    /// While a line is being copied, nothing is trimmed.
    is_pinned: bool,
    /// Whether a log has been under pressure.
    is_pressed: bool,
    /// Whether the coordinator knows of that, and so ends the pledges after a loss.
    may_pledge: bool,
    /// Known once the rank has called `restore`.
    startup: Option<Startup>,
    /// Its messages were trimmed before the rank called `restore`, so no checkpoint can be restored.
    is_startup_lost: bool,
    /// What has been delivered, once the job has given up its protection.
    census: Option<Summary>,
}

impl RestartPoints {
    /// `checkpoint` is the one that the rank has come with, or its snapshot.
    pub fn new(out: &mut Outbox, settings: LogSettings, checkpoint: Option<Record>) -> Self {
        let summary = checkpoint.as_ref().map(|record| &record.summary);
        let number = summary.map(|summary| summary.number);
        let startup = summary.filter(|summary| !summary.is_snapshot()).map(|summary| summary.startup.clone());
        checkpoint.iter().for_each(|record| out.push(Action::CommitCheckpoint(record.clone())));
        let mut points = Self {
            takes_snapshots: settings.takes_snapshots && startup.is_none(),
            retention: summary
                .map(|summary| Retention::starting_at(summary.number, summary.is_at_the_beginning()))
                .unwrap_or_default(),
            startup,
            records: number.into_iter().zip(checkpoint).collect(),
            buddy: BuddyCopy::new(out.is_mirrored()),
            keeps_all: settings.keeps_all,
            is_pinned: false,
            is_pressed: false,
            may_pledge: false,
            is_startup_lost: false,
            census: None,
        };
        match number {
            Some(number) => {
                points.next_base(number).into_iter().for_each(|base| out.push(Action::Offer(base)))
            }
            None if points.buddy.wants_bases() => out.push(Action::Offer(Base::Beginning)),
            None => {}
        }
        points
    }

    pub fn next_number(&self) -> u64 {
        self.retention.next_number()
    }

    /// Where the rank will go on from, unless that turns out to be damaged.
    pub fn newest(&self) -> RestartPoint {
        self.retention.newest().unwrap_or_default()
    }

    pub fn takes_snapshots(&self) -> bool {
        self.takes_snapshots
    }

    /// Of the newest, or `None` for the beginning.
    pub fn newest_record(&self, rank: Rank) -> Result<Option<&Record>> {
        match self.retention.newest() {
            Some(point) => Ok(point.number().and_then(|number| self.records.get(&number))),
            None if self.census.is_some() => Err(Refusal::Unprotected(rank)),
            None if self.startup.is_none() || self.is_startup_lost => Err(Refusal::NoSnapshot(rank)),
            None => Err(Refusal::NoCheckpoint(rank)),
        }
    }

    pub fn discard_damaged(&mut self, out: &mut Outbox, damage: &str) {
        out.warn(format!("rank {} goes further back, as {damage}", out.rank));
        self.retention.discard_newest();
    }

    /// The rank has called `restore`, so checkpoints take the place of snapshots if they still can.
    pub fn end_startup(&mut self, out: &mut Outbox, startup: Startup, has_read_ahead: bool) {
        if self.startup.replace(startup).is_some() {
            return;
        }
        self.is_startup_lost = has_read_ahead || !self.retention.reaches_the_beginning();
        if has_read_ahead {
            out.warn(format!(
                "rank {} may have read ahead in its standard input before it called restore, so its checkpoints cannot be \
                 used; call restore from the executable, or in Python import dalsegno before mpi4py.MPI",
                out.rank
            ));
        } else if self.is_startup_lost {
            out.warn(format!(
                "rank {} received so much before it called restore that its start-up has been trimmed, so its checkpoints \
                 cannot be used; raise --log-memory, or set --snapshots off",
                out.rank
            ));
        } else {
            self.takes_snapshots = false;
            self.retention.discard_snapshots();
            self.trim(out);
        }
    }

    /// Makes the checkpoint or the snapshot exist. Returns whether the rank could go on from it.
    pub fn commit(&mut self, out: &mut Outbox, record: Record) -> Result<bool> {
        let (number, is_snapshot, next) =
            (record.summary.number, record.summary.is_snapshot(), self.next_number());
        if number != if is_snapshot { numbering::of_snapshot(next) } else { next } {
            return Err(Refusal::Rank(out.rank, "its checkpoints are out of order".into()));
        }
        if if is_snapshot { !self.takes_snapshots } else { self.is_startup_lost } {
            self.retention.skip(number);
            out.push(Action::RemoveCheckpoint(number));
            return Ok(false);
        }
        out.push(Action::CommitCheckpoint(record.clone()));
        self.records.insert(number, record);
        self.retention.add(number);
        // No restart or line, here or on another node, goes on from a checkpoint below this.
        let oldest = self.records.keys().copied().take(1).chain(self.buddy.oldest()).min().unwrap_or(number);
        out.tell_of_output(OutputReport::Mark { point: RestartPoint::numbered(number), oldest });
        Ok(true)
    }

    pub fn begin_pledging(&mut self) {
        self.may_pledge = true;
    }

    pub fn begin_round(&mut self, out: &mut Outbox, is_pressed: bool) {
        if self.takes_snapshots {
            self.note_pressure(out, is_pressed);
            out.push(Action::Ring);
        }
    }

    /// Until a log is under pressure, the beginning is kept beside the snapshots. A later `restore` needs it.
    pub fn note_pressure(&mut self, out: &mut Outbox, is_pressed: bool) {
        self.is_pressed |= is_pressed;
        if self.is_pressed && !self.keeps_all {
            self.retention.leave_the_beginning();
        }
        self.trim(out);
    }

    /// The job goes on unprotected: nothing that this rank has been delivered is kept for it.
    pub fn give_up(&mut self, out: &mut Outbox, consumed: Vec<(Rank, SeqSet)>) {
        while self.retention.newest().is_some() {
            self.retention.discard_newest();
        }
        self.takes_snapshots = false;
        let (startup, events) =
            (self.startup.clone().unwrap_or_default(), EventPosition { event: u64::MAX, misses: 0 });
        self.census = Some(Summary { startup, events, consumed, ..Summary::default() });
        self.declare_void(out);
        self.trim(out);
    }

    pub fn pin(&mut self, out: &mut Outbox, line: u64) {
        self.is_pinned = true;
        let records = self.retention.numbers().filter_map(|number| self.records.get(&number).cloned());
        out.report(Report::Line(line, out.rank, LineReport::Pinned(records.collect())));
    }

    pub fn unpin(&mut self, out: &mut Outbox) {
        self.is_pinned = false;
        self.trim(out);
    }

    /// Has a checkpoint or a snapshot replicated, unless it is gone already.
    pub fn offer(&mut self, out: &mut Outbox, number: u64) {
        if let Some(base) = self.next_base(number) {
            // It holds messages from this node, whose determinants and digests the buddy may lack.
            let block = out.blocks.range(out.blocks.block_of(out.rank));
            let consumed = self.records.get(&number).into_iter().flat_map(|record| &record.summary.consumed);
            let senders = consumed.map(|(sender, _)| *sender).filter(|sender| block.contains(&sender.0));
            out.push(Action::SecureAll(senders.chain([out.rank]).collect()));
            // Without pressure there is too little to spare. A later `restore` may need the logs from the beginning.
            if self.may_pledge && !self.keeps_all && !self.retention.reaches_the_beginning() {
                let pledges = self.buddy.pledge(out.rank);
                out.send(pledges);
            }
            out.push(Action::Offer(base));
        }
    }

    /// That block's replica may lack what the rank had consumed when it last made a pledge.
    pub fn keep_pledge(&mut self, out: &mut Outbox, lost: usize) -> Result {
        let Some(pledged) = self.buddy.pledged_to(out.blocks.range(lost)).filter(|_| self.census.is_none())
        else {
            return Ok(());
        };
        let is_usable = |number| {
            self.records.get(&number).is_some_and(|record| record.summary.has_consumed_all_of(pledged))
        };
        self.retention.keep_only(is_usable);
        self.newest_record(out.rank)?;
        self.trim(out);
        Ok(())
    }

    fn next_base(&mut self, number: u64) -> Option<Base<Record>> {
        let is_wanted = self.buddy.wants_bases() && self.retention.numbers().any(|kept| kept == number);
        let record =
            self.records.get(&number).filter(|record| is_wanted && self.buddy.admit(&record.summary));
        record.cloned().map(Base::Checkpoint)
    }

    pub fn change_buddy(&mut self, out: &mut Outbox, generation: Option<u64>) {
        self.buddy.change_buddy(generation);
        self.trim(out);
    }

    pub fn note_replicated(&mut self, out: &mut Outbox, generation: u64, base: Base<Summary>) {
        self.buddy.note_replicated(generation, base);
        self.trim(out);
    }

    /// Frees what no restart point here or with the buddy can ask for: files, this rank's events, and
    /// its senders' messages.
    pub fn trim(&mut self, out: &mut Outbox) {
        if self.keeps_all || self.is_pinned {
            return;
        }
        let first_kept = self.retention.numbers().next().unwrap_or(self.next_number());
        let kept = self.records.split_off(&first_kept);
        std::mem::replace(&mut self.records, kept)
            .into_keys()
            .for_each(|spent| out.push(Action::RemoveCheckpoint(spent)));
        let checkpoint = self.retention.trim_point().and_then(|number| self.records.get(&number));
        let here = checkpoint.map(|record| &record.summary).or(self.census.as_ref());
        if let Some(oldest) = here.and_then(|here| self.buddy.bound(here)) {
            let rank = out.rank;
            debug!(%rank, event = oldest.events.event, "no restart point needs what came before, so the logs are trimmed");
            out.send(
                oldest.trims(rank).map(|(sender, part)| (sender, PeerMessage::Trim(rank, Box::new(part)))),
            );
        }
    }

    fn declare_void(&mut self, out: &mut Outbox) {
        if self.buddy.declare_void() {
            out.push(Action::Offer(Base::Void));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Blocks;

    #[test]
    fn a_base_waits_until_the_buddy_has_the_digests_of_the_neighbours_messages_in_it() {
        let out = &mut Outbox::new(Rank(1), Blocks::of_sizes([3, 1]));
        let mut points = RestartPoints::new(out, LogSettings::default(), None);
        let consumed = [0, 3].map(|sender| (Rank(sender), SeqSet::default())).into();
        points.commit(out, Record { summary: Summary { consumed, ..Summary::default() }, input: 0 }).unwrap();
        out.take();
        points.offer(out, 0);
        let actions = out.take();
        assert!(
            matches!(&actions[..], [Action::SecureAll(ranks), Action::Offer(_)] if ranks == &[Rank(0), Rank(1)])
        );
    }
}
