//! The ranks of an epoch: launching them, and restarting those that die.

use std::ops::ControlFlow::Continue;

use dalsegno_core::{Incarnation, Rank};
use tracing::debug;

use super::agents::Logged;
use super::ending::{Flow, Stop, stop};
use super::interface::{Event, Fate};
use super::job::Job;
use super::lifecycle::{Decision, Lifecycles, Outcome};
use super::restarts::{Relaunch, Restarts};
use super::rollback::Cause;
use crate::enrolment::Gaps;
use crate::line::Manifest;
use crate::protocol::{Launch, Left, Order};
use crate::{Counts, End, KillPoint, Life, RestartPoint};

pub(super) struct Ranks {
    lifecycles: Lifecycles,
    restarts: Restarts,
    states: Vec<State>,
    /// Whether a node has been lost, so that some messages may have to be sent again.
    pub logs_have_gaps: bool,
    /// A signal or a failure is ending the job, so no rank is started again.
    pub are_ending: bool,
}

#[derive(Clone, Default)]
struct State {
    is_running: bool,
    has_moved: bool,
    /// How far it has been seen to get.
    seen: Counts,
    gaps: Gaps,
    /// What it would go on from.
    newest: RestartPoint,
}

impl Ranks {
    pub fn new(job: &Job) -> Self {
        let size = job.config.size();
        Self {
            lifecycles: Lifecycles::new(size, job.config.is_logged.then_some(job.config.max_restarts))
                .waiting_after_bad_exit(job.config.waits_after_bad_exit),
            restarts: Restarts::default(),
            states: vec![State::default(); size],
            logs_have_gaps: job.lines.kept.last().is_some_and(Manifest::starts_with_gaps),
            are_ending: false,
        }
    }

    pub fn is_running(&self, rank: Rank) -> bool {
        self.states[rank.index()].is_running
    }

    pub fn any_running(&self) -> bool {
        self.states.iter().any(|state| state.is_running)
    }

    pub fn all_finalizing(&self) -> bool {
        self.lifecycles.all_finalizing()
    }

    /// The furthest that a dead incarnation got.
    pub fn reached(&self, rank: Rank) -> Counts {
        self.lifecycles.reached(rank)
    }

    /// The sends and receives that the job has made since its beginning.
    pub fn progress(&self) -> u64 {
        self.states.iter().map(|state| state.seen.messages()).sum()
    }

    pub fn cause_of_divergence(&self) -> Cause {
        self.restarts.cause_of_divergence()
    }

    /// With the number of restarts that they reflect.
    pub fn incarnations(&self) -> (Vec<Incarnation>, u64) {
        (self.lifecycles.incarnations(), self.restarts.count())
    }

    pub fn note_counts(&mut self, rank: Rank, counts: Counts) {
        let seen = &mut self.states[rank.index()].seen;
        *seen = seen.furthest(counts);
    }

    pub fn note_progress(&mut self, rank: Rank) {
        self.lifecycles.note_progress(rank);
    }

    pub fn gaps(&self, rank: Rank) -> &Gaps {
        &self.states[rank.index()].gaps
    }

    pub fn note_gaps(&mut self, rank: Rank, gaps: Gaps) {
        self.states[rank.index()].gaps = gaps;
    }

    pub fn note_restart_point(&mut self, rank: Rank, point: RestartPoint) {
        self.states[rank.index()].newest = point;
    }

    /// The first that could not go on alone if it died now, and why.
    pub fn unrepeatable(&self) -> Option<(Rank, String)> {
        let mut ranks = Rank::all(self.states.len()).zip(&self.states);
        ranks.find_map(|(rank, state)| Some((rank, state.gaps.obstacle(state.newest, true)?)))
    }

    pub fn launch_all(&mut self, job: &mut Job, logged: Logged) {
        job.has_launched = true;
        let mut logged_from = vec![Vec::new(); self.states.len()];
        logged
            .into_iter()
            .for_each(|(sender, receiver, count)| logged_from[receiver.index()].push((sender, count)));
        for (rank, counts) in Rank::all(self.states.len()).zip(logged_from) {
            let left = Left { counts, receipts: Vec::new() };
            self.launch(job, Relaunch { rank, incarnation: Incarnation::default(), left });
        }
    }

    pub fn handle_attached(&mut self, job: &mut Job, rank: Rank, from: RestartPoint) -> Flow {
        job.has_joined = true;
        job.out.note(Event::Attached(rank, from));
        let decision = self.lifecycles.handle_attached(rank);
        self.carry_out(job, decision)
    }

    pub fn handle_finalizing(&mut self, job: &mut Job, rank: Rank) -> Flow {
        let decision = self.lifecycles.handle_finalizing(rank);
        self.carry_out(job, decision)
    }

    pub fn handle_abort(&mut self, job: &mut Job, rank: Rank, code: i32) -> Flow {
        self.carry_out(job, Some(Decision::Finish(Outcome::Aborted { rank, code })))
    }

    pub fn handle_end(&mut self, job: &mut Job, rank: Rank, life: Life) -> Flow {
        self.states[rank.index()].is_running = false;
        self.note_counts(rank, life.reached);
        if self.are_ending {
            return Continue(());
        }
        let decision = self.lifecycles.handle_end(rank, life);
        debug!(%rank, end = ?life.end, ?decision, "a rank has ended");
        let fate = match (life.end, decision) {
            (End::Killed(signal), Some(Decision::Restart { .. })) => Some(fate(job, rank, life, signal)),
            _ => None,
        };
        job.out.note(Event::Ended { rank, end: life.end, reached: self.reached(rank), fate });
        self.carry_out(job, decision)
    }

    /// An agent has said what its logs hold for a restarted rank.
    pub fn handle_logged(
        &mut self,
        job: &mut Job,
        block: usize,
        (rank, of): (Rank, Incarnation),
        left: Left,
    ) {
        self.restarts.handle_logged(block, rank, of, left);
        self.launch_restarted(job);
    }

    /// Whether a restarted rank, whose history may lack its last sends, has yet to get the block's receipts.
    pub fn await_receipts(&self, job: &Job, block: usize) -> bool {
        let mut waiting = self.restarts.awaiting(block);
        waiting.any(|rank| self.states[rank.index()].has_moved && job.config.blocks.block_of(rank) != block)
    }

    /// The block's agent is gone, and its ranks with it.
    pub fn abandon_block(&mut self, job: &mut Job, block: usize) {
        self.logs_have_gaps = true;
        job.config.blocks.ranks(block).for_each(|rank| self.states[rank.index()].is_running = false);
        self.restarts.handle_loss(block, job.config.blocks.ranks(block));
        self.launch_restarted(job);
    }

    /// A block that has moved is ready.
    pub fn restart_block(&mut self, job: &mut Job, block: usize) {
        if self.all_finalizing() {
            job.out.send(block, Order::ReleaseFinalize);
        }
        for rank in job.config.blocks.ranks(block) {
            self.states[rank.index()].has_moved = true;
            let incarnation = self.lifecycles.handle_loss(rank, self.states[rank.index()].seen);
            self.restart(job, rank, incarnation);
        }
    }

    fn carry_out(&mut self, job: &mut Job, decision: Option<Decision>) -> Flow {
        match decision {
            None => {}
            Some(Decision::Restart { rank, incarnation }) => self.restart(job, rank, incarnation),
            // The job is killed before any rank can exit.
            Some(Decision::ReleaseFinalize) if job.config.drill.kill_after_lines.is_some() => {}
            Some(Decision::ReleaseFinalize) => {
                debug!("every rank has called finalize, so all may return from it");
                job.out.send_all(&Order::ReleaseFinalize);
            }
            Some(Decision::Finish(outcome)) => return stop(Stop::Ranks(outcome)),
        }
        Continue(())
    }

    fn restart(&mut self, job: &mut Job, rank: Rank, incarnation: Incarnation) {
        job.out.note(Event::Restarted(rank));
        let serial = self.restarts.begin(rank, incarnation, job.config.blocks.count());
        job.out.send_all(&Order::Restarted {
            rank,
            incarnation,
            serial,
            needs_receipts: self.logs_have_gaps,
        });
    }

    fn launch_restarted(&mut self, job: &mut Job) {
        while let Some(relaunch) = self.restarts.poll() {
            if !self.are_ending {
                self.launch(job, relaunch);
            }
        }
    }

    fn launch(&mut self, job: &mut Job, Relaunch { rank, incarnation, left }: Relaunch) {
        debug!(%rank, incarnation = incarnation.0, "every agent has said what is logged for a rank, so it is launched");
        let launch = Launch {
            incarnation,
            reached: self.reached(rank),
            kill: job.config.drill.kills[rank.index()].front().copied(),
            left,
            logs_have_gaps: self.logs_have_gaps,
            gaps: self.states[rank.index()].gaps.clone(),
            first_lengths: job.first_lengths.of(rank),
            owed_signals: job.forwarded.owed_to(rank),
        };
        self.states[rank.index()].is_running = true;
        job.out.send_for(rank, Order::Launch(rank, Box::new(launch)));
    }
}

/// A drill's kill that has landed is taken off its plan.
fn fate(job: &mut Job, rank: Rank, life: Life, signal: i32) -> Fate {
    match life.drilled.then(|| job.config.drill.kills[rank.index()].pop_front()).flatten() {
        Some(KillPoint::At(milestone, count)) => Fate::Drilled(match life.reached[milestone] {
            reached if reached >= count => KillPoint::At(milestone, reached),
            _ => KillPoint::Finalize,
        }),
        planned => planned.map_or(Fate::Signal(signal), Fate::Drilled),
    }
}
