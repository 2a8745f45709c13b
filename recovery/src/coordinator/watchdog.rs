//! Acting on what the agents see their ranks do: stopped ranks, hangs and full logs.

use std::ops::ControlFlow::{self, Continue};

use dalsegno_core::Rank;
use tracing::debug;

use super::ending::{Ending, Flow, Stop, log_is_full, stop};
use super::interface::{Event, Observed};
use super::job::Job;
use super::ranks::Ranks;
use super::rounds::Rounds;
use super::watch::{Alarm, Watch};
use crate::protocol::{Order, RankSample, Sample};

pub(super) struct Watchdog {
    watch: Watch,
    /// Whether the job has given up its restart points, as a log was full.
    pub is_unprotected: bool,
}

impl Watchdog {
    pub fn new(job: &Job) -> Self {
        Self { watch: Watch::new(job.config.size(), job.config.hang_timeout), is_unprotected: false }
    }

    pub fn forget(&mut self, rank: Rank) {
        self.watch.forget(rank);
    }

    pub fn handle_pressure(&self, job: &mut Job, rounds: &mut Rounds, urgent: bool) {
        if self.is_unprotected {
            job.out.send_all(&Order::Census)
        } else {
            rounds.handle_pressure(job, urgent)
        }
    }

    /// Nothing is trimmed while a line `is_sealing`, so a full log may have room after that.
    pub fn observe(
        &mut self,
        job: &mut Job,
        ranks: &Ranks,
        sample: RankSample,
        is_sealing: bool,
    ) -> Observed {
        let (rank, log_full) = (sample.rank, sample.sample.log_full && !is_sealing);
        if self.watch.handle_sample(rank, Sample { log_full, ..sample.sample }) {
            job.out.note(Event::Stopped(rank));
        }
        Observed { sample, since: self.watch.age(rank), reached: ranks.reached(rank) }
    }

    /// Returns whether every rank has long been waiting for another.
    pub fn check(&mut self, job: &mut Job) -> ControlFlow<Ending, bool> {
        let alarms = self.watch.alarms();
        for &alarm in &alarms {
            debug!(?alarm, "the ranks' samples have not changed");
            match alarm {
                Alarm::Hung(rank) => {
                    self.watch.forget(rank);
                    job.out.note(Event::Hung(rank));
                    job.out.send_for(rank, Order::Kill(rank));
                }
                Alarm::LogFull(rank) => self.handle_full_log(job, rank)?,
                Alarm::Standstill => {}
            }
        }
        Continue(alarms.contains(&Alarm::Standstill))
    }

    fn handle_full_log(&mut self, job: &mut Job, rank: Rank) -> Flow {
        if !job.config.may_go_unprotected {
            return stop(Stop::LogFull(rank));
        }
        if std::mem::replace(&mut self.is_unprotected, true) {
            // What is left has not been delivered, and is never dropped.
            job.out.warn("messages that have not been received take more than --log-disk");
            job.out.send_for(rank, Order::ExceedDisk(rank));
        } else {
            let full = log_is_full(rank);
            job.out
                .say(format_args!("{full}; the job goes on unprotected, so no rank can be restarted alone"));
            job.out.send_all(&Order::Census);
        }
        self.watch.forget(rank);
        Continue(())
    }
}
