//! Sealing recovery lines of the ranks' checkpoints or snapshots, and stopping at one.

use std::collections::BTreeMap;
use std::ops::ControlFlow::Continue;
use std::time::Duration;

use dalsegno_core::Rank;
use tracing::debug;

use super::ending::{Flow, Requested, Stop, stop};
use super::interface::{Action, Event};
use super::job::Job;
use super::ranks::Ranks;
use super::sealer::{Sealer, Sealing};
use crate::image::RankImage;
use crate::line::{self, LineOrder, LineReport, Manifest, Share};
use crate::output::{Marked, Marks, OutputMark};
use crate::protocol::Order;
use crate::undo::{Generation, LineGenerations};
use crate::{Meeting, RestartPoint};

/// Of a rank's checkpoints, so many of the newest may yet be chosen for a line.
const CANDIDATES_KEPT: usize = 2;

/// What a line needs of a checkpoint, beside its record.
pub(super) struct Candidate {
    /// The one that begins there.
    pub generation: Generation,
    pub meeting: Option<Meeting>,
    pub at: Duration,
}

pub(super) struct LineMaker {
    sealer: Sealer,
    /// For each rank, where its output stood at its checkpoints.
    marks: Vec<Marks>,
    /// And at the one in the line that is being sealed.
    chosen_marks: Vec<[OutputMark; 2]>,
    /// For each rank, by their numbers.
    candidates: Vec<BTreeMap<u64, Candidate>>,
    /// For each rank, the one at the line that is being sealed.
    chosen_generations: Vec<Generation>,
    /// When the oldest checkpoint of that line was taken.
    chosen_at: Duration,
    /// For each rank, one more than its newest checkpoint.
    taken: Vec<u64>,
    /// For each rank, whether it could not take the last snapshot that was due.
    refused: Vec<bool>,
    /// When the latest line was begun.
    began: Duration,
    /// Its manifest is being written.
    storing: Option<Manifest>,
    /// After the stop signal: what `taken` was, and when a line beyond that is no longer waited for.
    stopping: Option<(Vec<u64>, Duration)>,
}

impl LineMaker {
    pub fn new(job: &Job, now: Duration) -> Self {
        let (size, line) = (job.config.size(), job.lines.kept.last());
        Self {
            sealer: Sealer::new(size, job.lines.next_number, job.config.sends_await_disk, now),
            marks: Rank::all(size)
                .map(|rank| Marks::of(line.map(|line| line.marked(rank)).unwrap_or_default()))
                .collect(),
            chosen_marks: Vec::new(),
            candidates: Rank::all(size).map(|_| BTreeMap::new()).collect(),
            chosen_generations: vec![Generation::default(); size],
            chosen_at: now,
            taken: vec![0; size],
            refused: vec![false; size],
            began: Duration::ZERO,
            storing: None,
            stopping: None,
        }
    }

    pub fn is_sealing(&self) -> bool {
        self.sealer.current().is_some()
    }

    /// Whether the job's first line is being sealed, or is about to be.
    pub fn awaits_first_line(&self) -> bool {
        let next = self.sealer.deadline().map(|_| self.sealer.next_number());
        self.storing.as_ref().map(|line| line.number).or(self.sealer.current()).or(next) == Some(1)
    }

    pub fn deadline(&self, can_seal: bool) -> Option<Duration> {
        let stopping = self.stopping.as_ref().map(|&(_, limit)| limit);
        self.sealer.deadline().filter(|_| can_seal).into_iter().chain(stopping).min()
    }

    pub fn poll(&mut self, job: &mut Job, can_seal: bool, now: Duration) -> Flow {
        if self.stopping.as_ref().is_some_and(|&(_, limit)| now >= limit) {
            return stop(Stop::Requested(Requested::CheckpointsTooLate));
        }
        if let Some(Sealing::Order(number, order)) = can_seal.then(|| self.sealer.poll(now)).flatten() {
            debug!(line = number, "every rank has a new checkpoint, so a line is begun");
            (job.lines.next_number, self.began) = (self.sealer.next_number(), now);
            job.out.send_all(&Order::Line(number, order));
        }
        Continue(())
    }

    pub fn handle_marked(&mut self, rank: Rank, marked: Marked) {
        self.marks[rank.index()].insert(marked);
    }

    pub fn handle_saved(
        &mut self,
        job: &mut Job,
        (rank, point): (Rank, RestartPoint),
        (candidate, begins_line): (Option<Candidate>, bool),
        now: Duration,
    ) {
        let Some(number) = point.number() else { return };
        // The program's own restart files take the place of such lines.
        let is_wanted = point.checkpoint().is_some() || !job.config.has_resume_command;
        if is_wanted {
            (self.taken[rank.index()], self.refused[rank.index()]) = (number + 1, false);
        }
        if let Some(candidate) = candidate.filter(|_| is_wanted) {
            let candidates = &mut self.candidates[rank.index()];
            candidates.insert(number, candidate);
            while candidates.len() > CANDIDATES_KEPT && self.sealer.current().is_none() {
                candidates.pop_first();
            }
            if begins_line {
                self.sealer.handle_checkpoint(rank, number);
            }
            // A job that is over in a moment does not wait for the disk.
            if point.snapshot().and(point.ordinal()) == Some(1) && job.config.drill.kill_after_lines.is_none()
            {
                self.sealer.rest(now);
            }
        }
        if job.config.blocks.count() > 1 {
            job.out.send_for(rank, Order::Noted(rank, number));
        }
    }

    /// A job that is to stop at a line cannot wait for this rank.
    pub fn handle_refusal(&mut self, rank: Rank) -> Flow {
        self.refused[rank.index()] = true;
        if self.stopping.is_some() {
            stop(Stop::Requested(Requested::WithoutCheckpoints))
        } else {
            Continue(())
        }
    }

    /// How long the latest line has taken.
    pub fn sealing_time(&self, now: Duration) -> Duration {
        now - self.began
    }

    /// The rank's agent is new, and has only this checkpoint.
    pub fn handle_arrival(&mut self, rank: Rank, checkpoint: Option<u64>) {
        let next = checkpoint.map_or(0, |number| number + 1);
        self.taken[rank.index()] = next;
        self.stopping.iter_mut().for_each(|(taken, _)| taken[rank.index()] = next);
        self.candidates[rank.index()].clear();
        self.sealer.handle_move(rank, next);
    }

    pub fn handle_report(
        &mut self,
        job: &mut Job,
        (number, rank): (u64, Rank),
        mut report: LineReport,
        running: &Ranks,
        now: Duration,
    ) {
        match &mut report {
            LineReport::Pinned(records) => {
                records.retain(|record| self.candidates[rank.index()].contains_key(&record.summary.number))
            }
            LineReport::Held(generation) if self.sealer.current() == Some(number) => {
                self.chosen_generations[rank.index()] = *generation
            }
            _ => {}
        }
        match self.sealer.handle(number, rank, report, now) {
            None => {}
            Some(Sealing::Order(_, LineOrder::Copy { shares, .. }))
                if self.splits_a_meeting(job, &shares) =>
            {
                self.abandon(job, now)
            }
            Some(Sealing::Order(number, LineOrder::Copy { shares, clean })) => {
                self.copy(job, number, shares, clean)
            }
            Some(Sealing::Order(number, order)) => job.out.send_all(&Order::Line(number, order)),
            Some(Sealing::Done { number, clean, ranks }) => {
                let gap = |image: &RankImage| {
                    let cause = running.gaps(image.rank).beyond(image.record.as_ref()?.summary.number)?;
                    Some(format!("rank {} could not be replayed up to its cut: {cause}", image.rank))
                };
                if let Some(why) = ranks.iter().filter(|_| !clean).find_map(gap) {
                    return give_up(job, &why);
                }
                if running.logs_have_gaps && !clean && line::awaits_repeated_sends(&ranks) {
                    debug!(
                        line = number,
                        "a moved rank has yet to send again what another holds, so the line is given up"
                    );
                    return prune(job);
                }
                let (output, first_lengths) =
                    (std::mem::take(&mut self.chosen_marks), job.first_lengths.entries());
                let line = Manifest {
                    number,
                    clean,
                    logs_have_gaps: running.logs_have_gaps,
                    generations: LineGenerations(self.chosen_generations.clone()),
                    ranks,
                    output,
                    first_lengths,
                    ..Manifest::default()
                };
                job.out.push(Action::StoreLine(Box::new(line.clone())));
                self.storing = Some(line);
            }
        }
    }

    pub fn handle_stored(&mut self, job: &mut Job, failure: Option<String>) -> Flow {
        let Some(line) = self.storing.take() else { return Continue(()) };
        if let Some(why) = failure {
            give_up(job, &why);
            return Continue(());
        }
        let (number, clean) = (line.number, line.clean);
        debug!(line = number, clean, "every share is on disk, so the line is sealed");
        let numbers =
            line.ranks.iter().map(|image| image.record.as_ref().map_or(0, |record| record.summary.number));
        let is_last = self
            .stopping
            .as_ref()
            .is_some_and(|(taken, _)| numbers.zip(taken).all(|(number, &taken)| number >= taken));
        job.lines.kept.push(line);
        job.lines.sealed += 1;
        line::retain(&mut job.lines.kept);
        prune(job);
        job.out.send_all(&Order::ForgetChanges(oldest_generations(&job.lines.kept)));
        job.out.note(Event::LineSealed { clean, taken: self.chosen_at });
        if is_last { stop(Stop::Requested(Requested::AtLine(number))) } else { Continue(()) }
    }

    pub fn handle_failure(&mut self, job: &mut Job, number: u64, why: &str, now: Duration) {
        if self.sealer.current() == Some(number) {
            self.abandon(job, now);
            give_up(job, why);
        }
    }

    pub fn abandon(&mut self, job: &mut Job, now: Duration) {
        if let Some(Sealing::Order(number, order)) = self.sealer.give_up(now) {
            debug!(line = number, "a share cannot be had, so the line is given up");
            job.out.send_all(&Order::Line(number, order));
        }
    }

    /// Whether the ranks take checkpoints or snapshots, as far as is known yet.
    pub fn can_stop_at_a_line(&self, job: &Job) -> bool {
        job.first_lengths.all_use_checkpoints() || !(self.taken.contains(&0) || self.is_refused())
    }

    /// Whether a rank could not take the last snapshot that was due.
    pub fn is_refused(&self) -> bool {
        self.refused.contains(&true)
    }

    /// Returns whether this is the first request to stop.
    pub fn begin_stopping(&mut self, job: &Job, now: Duration) -> bool {
        let is_first = self.stopping.is_none();
        self.sealer.hasten(now);
        self.stopping
            .get_or_insert_with(|| (self.taken.clone(), now.saturating_add(job.config.stop_timeout)));
        is_first
    }

    fn splits_a_meeting(&self, job: &Job, shares: &[Share]) -> bool {
        let mut counts = BTreeMap::<_, u16>::new();
        for Share { rank, record, .. } in shares {
            if let Some(meeting) = self.candidates[rank.index()][&record.summary.number].meeting {
                *counts.entry((job.config.blocks.block_of(*rank), meeting)).or_default() += 1;
            }
        }
        counts.into_iter().any(|((_, meeting), count)| count != meeting.size)
    }

    fn copy(&mut self, job: &mut Job, number: u64, shares: Vec<Share>, clean: bool) {
        let marks = |share: &Share| self.marks[share.rank.index()].get(share.record.summary.point());
        self.chosen_marks = shares.iter().map(marks).collect();
        let taken = |share: &Share| self.candidates[share.rank.index()][&share.record.summary.number].at;
        self.chosen_at = shares.iter().map(taken).min().unwrap_or(self.began);
        for Share { rank, record, .. } in shares.iter().filter(|_| clean) {
            self.chosen_generations[rank.index()] =
                self.candidates[rank.index()][&record.summary.number].generation;
        }
        let mut shares = shares.into_iter();
        for block in 0..job.config.blocks.count() {
            let shares = shares.by_ref().take(job.config.blocks.range(block).len()).collect();
            job.out.send(block, Order::Line(number, LineOrder::Copy { shares, clean }));
        }
    }
}

/// The cut of an earlier line may lie beyond the checkpoints of a later one.
fn oldest_generations(lines: &[Manifest]) -> LineGenerations {
    let all = lines.iter().map(|line| line.generations.0.clone());
    let least = |one: Vec<Generation>, other: Vec<Generation>| {
        one.into_iter().zip(other).map(|(one, other)| one.min(other)).collect()
    };
    LineGenerations(all.reduce(least).unwrap_or_default())
}

fn give_up(job: &mut Job, why: &str) {
    // Once for each cause, whichever line's file it names.
    let subject = why.replace(|letter: char| letter.is_ascii_digit(), "");
    job.out
        .warn_of(subject, format_args!("a recovery line is given up, and the ones before it stand: {why}"));
    prune(job);
}

fn prune(job: &mut Job) {
    let kept = job.prune_lines();
    if job.config.nodes.is_some() {
        job.out.send_all(&Order::KeepLines { kept, below: job.lines.next_number });
    }
}
