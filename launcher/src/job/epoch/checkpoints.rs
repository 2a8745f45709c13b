//! Making checkpoints due, sealing lines of them, and stopping at one.

use std::ops::ControlFlow::Continue;
use std::time::{Duration, Instant};

use dalsegno_agent::{Order, Point};
use dalsegno_core::Rank;
use dalsegno_recovery::image::RankImage;
use dalsegno_recovery::line::{LineOrder, LineReport, Manifest, Sealer, Sealing};
use dalsegno_recovery::{Due, OutputMark, Schedule};

use super::{Epoch, Flow, STOPPED, stop};
use crate::console::say;
use crate::job::Job;

/// How long an order may take to reach every node. A round is aimed so far ahead.
const ORDER_DELAY: Duration = Duration::from_millis(10);

pub(super) struct Rounds {
    pub began: Instant,
    schedule: Schedule,
    sealer: Sealer,
    /// Where each rank's output stood at its checkpoint in the line that is being sealed.
    marks: Vec<[OutputMark; 2]>,
    /// For each rank, one more than its newest checkpoint.
    taken: Vec<u64>,
    pressed: bool,
    /// For each block, its answer to the count of `checkpoint_due` calls.
    due_calls: Vec<Option<u64>>,
    last_count: (u64, Instant),
    /// After the stop signal: what `taken` was, and when a line beyond that is no longer waited for.
    stopping: Option<(Vec<u64>, Instant)>,
}

impl Rounds {
    pub fn new(job: &Job) -> Self {
        let (size, began) = (job.settings.ranks, Instant::now());
        Self {
            began,
            schedule: Schedule::new(job.settings.checkpoint_every),
            sealer: Sealer::new(size, job.folders.as_ref().map_or(0, |folders| folders.next_line)),
            marks: Vec::new(),
            taken: vec![0; size],
            pressed: false,
            due_calls: Vec::new(),
            last_count: (0, began),
            stopping: None,
        }
    }

    pub fn handle_pressure(&mut self, urgent: bool) {
        self.pressed = true;
        self.schedule.handle_pressure(urgent);
    }

    pub fn is_sealing(&self) -> bool {
        self.sealer.current().is_some()
    }

    /// Whether the job's first line is being sealed, or is about to be.
    pub fn awaits_first_line(&self) -> bool {
        self.sealer.current().or(self.sealer.deadline().map(|_| self.sealer.next_number())) == Some(1)
    }

    pub fn deadline(&self, can_seal: bool) -> Option<Instant> {
        let soonest =
            self.schedule.deadline().into_iter().chain(self.sealer.deadline().filter(|_| can_seal)).min();
        soonest
            .and_then(|since| self.began.checked_add(since))
            .into_iter()
            .chain(self.stopping.as_ref().map(|stopping| stopping.1))
            .min()
    }
}

impl Epoch<'_> {
    pub(super) fn tend_rounds(&mut self) -> Flow {
        let now = self.rounds.began.elapsed();
        match self.rounds.schedule.poll(now) {
            Some(Due::Together) if self.members.len() == 1 => self.make_due(None),
            Some(Due::Together) => {
                self.rounds.due_calls = vec![None; self.members.len()];
                self.tell_all(&Order::CountDueCalls);
            }
            Some(Due::AtOnce) => self.tell_all(&Order::Hasten),
            None => {}
        }
        if self.rounds.stopping.as_ref().is_some_and(|(_, limit)| Instant::now() >= *limit) {
            return stop(
                STOPPED,
                "the job is stopped; not every rank took a checkpoint within --stop-timeout",
            );
        }
        let sealing = self.all_ready().then(|| self.rounds.sealer.poll(now)).flatten();
        self.go_on_sealing(sealing)
    }

    pub(super) fn handle_due_calls(&mut self, block: usize, calls: u64) {
        let Rounds { due_calls, last_count, .. } = &mut self.rounds;
        due_calls.get_mut(block).into_iter().for_each(|count| *count = Some(calls));
        let Some(lead) =
            due_calls.iter().try_fold(None, |lead, count| count.map(|count| lead.max(Some(count)))).flatten()
        else {
            return;
        };
        let (before, then) = std::mem::replace(last_count, (lead, Instant::now()));
        let margin = lead.saturating_sub(before) as f64
            * ORDER_DELAY.div_duration_f64(then.elapsed().max(ORDER_DELAY));
        due_calls.clear();
        self.make_due(Some(lead + 2 + margin as u64));
    }

    pub(super) fn handle_saved(&mut self, rank: Rank, point: Point, cost: Duration) {
        self.rounds.schedule.handle_checkpoint(cost);
        if let Point::Checkpoint(number) = point {
            self.rounds.taken[rank.index()] = number + 1;
            self.rounds.sealer.handle_checkpoint(rank, number);
            if self.members.len() > 1 {
                self.tell(rank, Order::Noted(rank, number));
            }
        }
    }

    /// The rank's agent is new, and has only this checkpoint.
    pub(super) fn forget_checkpoints(&mut self, rank: Rank, checkpoint: Option<u64>) {
        let next = checkpoint.map_or(0, |number| number + 1);
        self.rounds.taken[rank.index()] = next;
        self.rounds.stopping.iter_mut().for_each(|(taken, _)| taken[rank.index()] = next);
        self.rounds.sealer.handle_move(rank, next);
    }

    pub(super) fn handle_line(&mut self, number: u64, rank: Rank, report: LineReport) -> Flow {
        let sealing = self.rounds.sealer.handle(number, rank, report, self.rounds.began.elapsed());
        self.go_on_sealing(sealing)
    }

    pub(super) fn handle_line_failure(&mut self, number: u64, why: &str) {
        if self.rounds.sealer.current() == Some(number) {
            self.warn_of_line(why);
            self.abandon_line();
            self.prune_lines();
        }
    }

    pub(super) fn abandon_line(&mut self) {
        if let Some(Sealing::Order(number, order)) = self.rounds.sealer.give_up(self.rounds.began.elapsed()) {
            self.tell_all(&Order::Line(number, order));
        }
    }

    pub(super) fn begin_stopping(&mut self) -> Flow {
        if !self.job.first_lengths.all_use_checkpoints() && self.rounds.taken.contains(&0) {
            return stop(
                STOPPED,
                "the job is stopped with no new recovery line; its program takes no checkpoints, or is still starting",
            );
        }
        if self.rounds.stopping.is_none() {
            say("stopping at the next recovery line");
            self.rounds.stopping =
                Some((self.rounds.taken.clone(), Instant::now() + self.job.settings.stop_timeout));
            self.members.iter_mut().for_each(|member| member.calm_until = None);
            self.rounds.schedule.demand();
        }
        Continue(())
    }

    /// A moved rank must answer `checkpoint_due` as it did before, and its last noes may have been lost.
    fn make_due(&mut self, call: Option<u64>) {
        let order = Order::MakeDue { call, pressed: self.rounds.pressed };
        for member in &mut self.members {
            member.calm_until.take_if(|until| Instant::now() >= *until);
            if member.calm_until.is_none() && member.address.is_some() {
                member.link.send(order.clone());
            }
        }
    }

    fn go_on_sealing(&mut self, sealing: Option<Sealing>) -> Flow {
        self.job.folders.iter_mut().for_each(|folders| folders.next_line = self.rounds.sealer.next_number());
        match sealing {
            None => {}
            Some(Sealing::Order(number, LineOrder::Copy { shares, clean })) => {
                let marks = shares.iter().map(|share| {
                    self.job.outputs.marks(share.rank, Point::Checkpoint(share.record.summary.number))
                });
                self.rounds.marks = marks.map(Option::unwrap_or_default).collect();
                let mut shares = shares.into_iter();
                for (block, member) in self.members.iter().enumerate() {
                    let shares =
                        shares.by_ref().take(self.job.settings.cluster.blocks.range(block).len()).collect();
                    member.link.send(Order::Line(number, LineOrder::Copy { shares, clean }));
                }
            }
            Some(Sealing::Order(number, order)) => self.tell_all(&Order::Line(number, order)),
            Some(Sealing::Done { number, clean, ranks }) => return self.seal(number, clean, ranks),
        }
        Continue(())
    }

    fn seal(&mut self, number: u64, clean: bool, ranks: Vec<RankImage>) -> Flow {
        let numbers =
            ranks.iter().map(|image| image.record.as_ref().map_or(0, |record| record.summary.number));
        let is_last = self
            .rounds
            .stopping
            .as_ref()
            .is_some_and(|(taken, _)| numbers.zip(taken).all(|(number, &taken)| number >= taken));
        let (output, first_lengths) =
            (std::mem::take(&mut self.rounds.marks), self.job.first_lengths.entries());
        // What was printed before the line is not printed again after it.
        self.job.outputs.sync();
        let line = Manifest {
            number,
            clean,
            logs_have_gaps: self.logs_have_gaps,
            ranks,
            output,
            first_lengths,
            ..Manifest::default()
        };
        let sealed = self
            .job
            .folders
            .as_mut()
            .map_or(Ok(()), |folders| folders.seal(line, &self.job.input, &self.early_clocks));
        self.prune_lines();
        match sealed {
            Ok(()) => {
                self.job.record.lines += 1;
                self.job.chronicle.history.lines.push(self.job.seconds());
            }
            Err(why) => {
                self.warn_of_line(&why.to_string());
                return Continue(());
            }
        }
        if is_last {
            stop(STOPPED, format_args!("the job is stopped at recovery line {number}"))
        } else {
            Continue(())
        }
    }

    fn prune_lines(&self) {
        if let Some(folders) = self.job.folders.as_ref() {
            let kept = folders.prune();
            if self.board.reception.is_some() {
                self.tell_all(&Order::KeepLines { kept, below: folders.next_line });
            }
        }
    }

    /// Once for each cause, whichever line's file it names.
    fn warn_of_line(&mut self, why: &str) {
        if self.job.warned.insert(why.replace(|letter: char| letter.is_ascii_digit(), "")) {
            say(format_args!("a recovery line is given up, and the ones before it stand: {why}"));
        }
    }
}
