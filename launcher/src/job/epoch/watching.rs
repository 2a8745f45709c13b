//! Acting on what the agents see their ranks do: stopped ranks, hangs and full logs.

use std::ops::ControlFlow::Continue;

use dalsegno_agent::{Order, RankSample};
use dalsegno_core::Rank;
use dalsegno_recovery::{Alarm, SAMPLE_PERIOD, Sample};

use super::{Epoch, Flow, stop};
use crate::console::{self, say};
use crate::failure::OWN_FAILURE;
use crate::settings::OnLogFull;

/// A program that has not called `restore` after so many samples is taken to have no checkpoints.
const SAMPLES_IN_START_UP: u32 = 20;

impl Epoch<'_> {
    pub(super) fn handle_samples(&mut self, block: usize, mut samples: Vec<RankSample>) -> Flow {
        samples.retain(|sample| self.running[sample.rank.index()]);
        let mut alarms = Vec::new();
        for &RankSample { rank, sample, .. } in &samples {
            self.reached[rank.index()] = self.reached[rank.index()].furthest(sample.counts);
            // Nothing is trimmed while a line is copied, so the log may have room after that.
            let log_full = sample.log_full && !self.rounds.is_sealing();
            alarms.extend(self.watch.handle_sample(rank, Sample { log_full, ..sample }));
            match sample.log_full {
                true if self.unprotected => {
                    self.members.iter().for_each(|member| member.link.send(Order::Census))
                }
                true => self.rounds.handle_pressure(true),
                false => {}
            }
        }
        self.show(block, &samples);
        // Once a period is enough, and no rank is judged while a node is being replaced.
        if block == 0 && self.all_ready() && self.interrupt.is_none() {
            alarms.extend(self.watch.alarms());
            if self.rounds.began.elapsed() > SAMPLE_PERIOD * SAMPLES_IN_START_UP {
                self.job.tell_protection();
            }
        }
        alarms.into_iter().try_for_each(|alarm| self.handle_alarm(alarm))
    }

    fn handle_alarm(&mut self, alarm: Alarm) -> Flow {
        let timeout = self.job.settings.hang_timeout.map(console::duration);
        match alarm {
            Alarm::Stopped(rank) => {
                let outlook = timeout
                    .map_or("the job waits for it, as --hang-timeout is off".into(), |time| {
                        format!("it is killed after {time}")
                    });
                say(format_args!("rank {rank} is stopped by a signal; {outlook}"));
            }
            Alarm::Hung(rank) => {
                say(format_args!(
                    "rank {rank} has held the job up for {}, and is killed",
                    timeout.unwrap_or_default()
                ));
                self.watch.forget(rank);
                self.tell(rank, Order::Kill(rank));
            }
            Alarm::LogFull(rank) => return self.handle_full_log(rank),
            // Without gaps, a replay that waits in vain finds that out itself.
            Alarm::Standstill if self.logs_have_gaps => {
                return self.diverged(
                    "after the loss of a node, every rank waits for a message that none sends again".into(),
                );
            }
            Alarm::Standstill => self.job.warn(
                "every rank has been waiting in a call for 10 s, so the program is probably deadlocked"
                    .into(),
            ),
        }
        Continue(())
    }

    fn handle_full_log(&mut self, rank: Rank) -> Flow {
        let full =
            format!("the log of rank {rank} is full, in memory and on disk, and no checkpoint frees it");
        match self.job.settings.on_log_full {
            OnLogFull::Stop => {
                return stop(
                    OWN_FAILURE,
                    format!("{full}; raise --log-disk, take checkpoints, or set --on-log-full unprotected"),
                );
            }
            // What is left has not been delivered, and is never dropped.
            OnLogFull::Unprotected if self.unprotected => {
                self.job.warn("messages that have not been received take more than --log-disk".into());
                self.tell(rank, Order::ExceedDisk(rank));
            }
            OnLogFull::Unprotected => {
                say(format_args!("{full}; the job goes on unprotected, so no rank can be restarted alone"));
                self.unprotected = true;
                self.tell_all(&Order::Census);
            }
        }
        self.watch.forget(rank);
        Continue(())
    }
}
