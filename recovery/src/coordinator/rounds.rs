//! Requesting checkpoints, at the same `checkpoint_due` call on every rank, and snapshots that make a clean line.

use std::time::Duration;

use tracing::debug;

use super::agents::Agents;
use super::job::Job;
use super::schedule::{Due, Schedule};
use crate::protocol::Order;

/// How long an order may take to reach every node. A round is aimed so far ahead.
const ORDER_DELAY: Duration = Duration::from_millis(10);
/// Taken for the rate at which a node writes snapshots, for memory that none has held yet.
const BYTES_PER_SECOND: f64 = 1e9;

pub(super) struct Rounds {
    schedule: Schedule,
    /// Whether a log has been under pressure.
    is_pressed: bool,
    /// For each block, its answer to the count of `checkpoint_due` calls.
    due_calls: Vec<Option<u64>>,
    last_count: (u64, Duration),
    /// For each block that has moved, until when no checkpoint is requested of it. Its ranks must answer
    /// `checkpoint_due` as they did before, and their last noes may have been lost.
    calm_until: Vec<Option<Duration>>,
    /// For each block, its ranks' memory now and at the last round.
    memory: Vec<(u64, u64)>,
}

impl Rounds {
    pub fn new(job: &Job, now: Duration) -> Self {
        Self {
            schedule: Schedule::new(job.config.checkpoint_every, job.config.takes_snapshots, now),
            memory: vec![(0, 0); job.config.blocks.count()],
            is_pressed: false,
            due_calls: Vec::new(),
            last_count: (0, now),
            calm_until: vec![None; job.config.blocks.count()],
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.schedule.deadline()
    }

    pub fn is_pressed(&self) -> bool {
        self.is_pressed
    }

    pub fn handle_pressure(&mut self, job: &mut Job, urgent: bool) {
        if !std::mem::replace(&mut self.is_pressed, true) {
            job.out.send_all(&Order::BeginPledging);
        }
        self.schedule.handle_pressure(urgent);
    }

    pub fn handle_saved(&mut self, cost: Duration) {
        self.schedule.handle_checkpoint(cost);
    }

    pub fn handle_start(&mut self) {
        self.schedule.handle_start();
    }

    pub fn handle_line(&mut self, sealing: Duration) {
        self.schedule.handle_line(sealing);
    }

    pub fn handle_memory(&mut self, block: usize, bytes: u64) {
        self.memory[block].0 = bytes;
        if block == 0 {
            let growth = self.memory.iter().map(|&(now, then)| now.saturating_sub(then)).max().unwrap_or(0);
            self.schedule.handle_growth(Duration::from_secs_f64(growth as f64 / BYTES_PER_SECOND));
        }
    }

    pub fn handle_move(&mut self, job: &mut Job, block: usize, now: Duration) {
        if self.is_pressed {
            job.out.send(block, Order::BeginPledging);
        }
        self.calm_until[block] = Some(now + job.config.lease());
    }

    pub fn handle_caught_up(&mut self, job: &Job, block: usize, now: Duration) {
        self.calm_until[block] = self.calm_until[block].map(|_| now + job.config.lease());
    }

    /// The next round is at once, and for every rank.
    pub fn demand(&mut self) {
        self.calm_until.fill(None);
        self.schedule.demand();
    }

    pub fn poll(&mut self, job: &mut Job, agents: &Agents, now: Duration) {
        match self.schedule.poll(now) {
            Some(Due::Together) => {
                self.memory.iter_mut().for_each(|(now, then)| *then = *now);
                job.out.send_all(&Order::AnnounceRound);
                match self.calm_until.len() {
                    1 => self.make_due(job, agents, None, now),
                    blocks => self.due_calls = vec![None; blocks],
                }
            }
            Some(Due::AtOnce) => job.out.send_all(&Order::Hasten),
            None => {}
        }
    }

    pub fn handle_due_calls(
        &mut self,
        job: &mut Job,
        agents: &Agents,
        block: usize,
        calls: u64,
        now: Duration,
    ) {
        let Some(count) = self.due_calls.get_mut(block) else { return };
        *count = Some(calls);
        let Some(lead) = self.due_calls.iter().try_fold(0, |lead, count| Some(lead.max((*count)?))) else {
            return;
        };
        let (before, then) = std::mem::replace(&mut self.last_count, (lead, now));
        let margin =
            lead.saturating_sub(before) as f64 * ORDER_DELAY.div_duration_f64((now - then).max(ORDER_DELAY));
        self.due_calls.clear();
        self.make_due(job, agents, Some(lead + 2 + margin as u64), now);
    }

    fn make_due(&mut self, job: &mut Job, agents: &Agents, call: Option<u64>, now: Duration) {
        debug!(call, log_is_filling = self.is_pressed, "checkpoints are requested");
        for (block, calm_until) in self.calm_until.iter_mut().enumerate() {
            calm_until.take_if(|until| now >= *until);
            if calm_until.is_none() && agents.is_ready(block) {
                job.out.send(block, Order::MakeDue { call });
            }
            job.out.send(block, Order::BeginRound { pressed: self.is_pressed });
        }
    }
}
