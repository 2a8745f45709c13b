//! The ranks' lives: launching them, and restarting those that die.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Instant;

use dalsegno_agent::{Launch, Order, Point, RankReport};
use dalsegno_core::{Incarnation, Rank, Seq};
use dalsegno_recovery::{Decision, End, KillPoint, Life, Outcome, Relaunch};

use super::{Ending, Epoch, Flow, stop};
use crate::console::say;
use crate::job::Job;
use crate::job::record::{Death, Fate, Recovery};

impl Epoch<'_> {
    pub(super) fn handle_rank(&mut self, rank: Rank, report: RankReport) -> Flow {
        let decision = match report {
            RankReport::Attached(from) => {
                self.job.record.joined = true;
                self.last_death(rank).into_iter().for_each(|death| death.from = from);
                self.supervisor.handle_attached(rank)
            }
            RankReport::Finalizing => self.supervisor.handle_finalizing(rank),
            RankReport::Aborted(code) => Some(Decision::Finish(Outcome::Aborted { rank, code })),
            RankReport::Ended(life) => return self.handle_end(rank, life),
            news => {
                self.take_note(rank, news);
                None
            }
        };
        self.carry_out(decision)
    }

    pub(super) fn launch(&mut self, rank: Rank, incarnation: Incarnation, logged_from: Vec<(Rank, Seq)>) {
        let launch = Launch {
            incarnation,
            reached: self.supervisor.reached(rank),
            kill: self.job.kills[rank.index()].front().copied(),
            logged_from,
            logs_have_gaps: self.logs_have_gaps,
            gaps: self.gaps[rank.index()].clone(),
            early_clocks: self.early_clocks[rank.index()].clone(),
            first_lengths: self.job.first_lengths.of(rank),
        };
        self.running[rank.index()] = true;
        self.tell(rank, Order::Launch(rank, Box::new(launch)));
    }

    pub(super) fn handle_logged(
        &mut self,
        block: usize,
        rank: Rank,
        incarnation: Incarnation,
        counts: Vec<(Rank, Seq)>,
    ) {
        self.restarts.handle_logged(block, rank, incarnation, counts);
        self.launch_restarted();
    }

    /// The block's agent is gone, and its ranks with it.
    pub(super) fn abandon_ranks(&mut self, block: usize) {
        let at = self.job.started.elapsed();
        for rank in self.job.settings.cluster.blocks.ranks(block) {
            self.watch.forget(rank);
            self.running[rank.index()] = false;
            if self.members[block].address.is_some() {
                self.job.record.deaths.push(Death {
                    rank,
                    fate: Fate::NodeLost,
                    at,
                    during_replay: false,
                    from: None,
                    recovery: None,
                });
            }
        }
        self.restarts.handle_loss(block, self.job.settings.cluster.blocks.ranks(block));
        self.launch_restarted();
    }

    pub(super) fn restart_block(&mut self, block: usize) {
        for rank in self.job.settings.cluster.blocks.ranks(block) {
            let incarnation = self.supervisor.handle_loss(rank, self.reached[rank.index()]);
            self.restart(rank, incarnation);
        }
    }

    pub(super) fn store_first_lengths(&mut self) {
        let Job { first_lengths, folders, .. } = &mut *self.job;
        let store = |entries: &[_]| {
            if let Some(Err(why)) = folders.as_ref().map(|folders| folders.store_first_lengths(entries)) {
                say(format_args!(
                    "until there is a recovery line, resume cannot cut protected files back: {why}"
                ));
            }
        };
        first_lengths.release(store).into_iter().for_each(|rank| self.tell(rank, Order::LengthsStored(rank)));
    }

    fn take_note(&mut self, rank: Rank, news: RankReport) {
        match news {
            RankReport::Started(files) => {
                self.job.first_lengths.handle_start(rank, files);
                if self.job.first_lengths.all_use_checkpoints() {
                    self.job.tell_protection();
                }
            }
            RankReport::Gaps(gaps) => self.gaps[rank.index()] = gaps,
            RankReport::Appends(path) => self.job.appended.note(path),
            RankReport::CaughtUp { replayed } => {
                let (now, calm_until) = (self.job.started.elapsed(), Instant::now() + self.lease());
                let member = &mut self.members[self.job.settings.cluster.blocks.block_of(rank)];
                member.calm_until = member.calm_until.map(|_| calm_until);
                if let Some(death) = self.last_death(rank) {
                    let recovery = *death
                        .recovery
                        .insert(Recovery { replayed_messages: replayed, took: now - death.at });
                    say(death.describe_recovery(recovery));
                }
            }
            RankReport::Saved { point, cost } => {
                let record = &mut self.job.record.ranks[rank.index()];
                record.checkpoints += 1;
                record.snapshots += u64::from(matches!(point, Point::Snapshot(_)));
                self.job.chronicle.note_saved(rank, point, self.job.seconds());
                self.handle_saved(rank, point, cost);
            }
            RankReport::PayloadDiffered(what) => {
                self.job.record.divergences += 1;
                say(format_args!("{what}; going on, as --on-divergence is ignore"));
            }
            _ => {}
        }
    }

    fn handle_end(&mut self, rank: Rank, life: Life) -> Flow {
        self.running[rank.index()] = false;
        self.watch.forget(rank);
        self.reached[rank.index()] = self.reached[rank.index()].furthest(life.reached);
        if self.interrupt.is_some() {
            return if self.running.contains(&true) { Continue(()) } else { self.interrupted() };
        }
        let decision = self.supervisor.handle_end(rank, life);
        self.job.record.ranks[rank.index()].reached = self.supervisor.reached(rank);
        let restarts = matches!(decision, Some(Decision::Restart { .. }));
        self.job.chronicle.note_end(rank, life.end, restarts, self.job.seconds());
        if let (End::Killed(signal), true) = (life.end, restarts) {
            let planned = life.drilled.then(|| self.job.kills[rank.index()].pop_front()).flatten();
            let fate = match planned {
                Some(KillPoint::At(milestone, count)) => Fate::Drilled(match life.reached[milestone] {
                    reached if reached >= count => KillPoint::At(milestone, reached),
                    _ => KillPoint::Finalize,
                }),
                other => other.map_or(Fate::Signal(signal), Fate::Drilled),
            };
            let during_replay = self.last_death(rank).is_some_and(|death| death.recovery.is_none());
            let death = Death {
                rank,
                fate,
                at: self.job.started.elapsed(),
                during_replay,
                from: None,
                recovery: None,
            };
            say(death.describe());
            self.job.record.deaths.push(death);
        }
        self.carry_out(decision)
    }

    fn carry_out(&mut self, decision: Option<Decision>) -> Flow {
        match decision {
            None => {}
            Some(Decision::Restart { rank, incarnation }) => self.restart(rank, incarnation),
            // The job is killed before any rank can exit.
            Some(Decision::ReleaseFinalize) if self.job.trial.kill_after_lines.is_some() => {}
            Some(Decision::ReleaseFinalize) => self.tell_all(&Order::ReleaseFinalize),
            Some(Decision::Finish(Outcome::Success)) => return Break(Ending::Exit(0, None)),
            Some(Decision::Finish(outcome)) => return stop(outcome.exit_code() as u8, outcome),
        }
        Continue(())
    }

    fn restart(&mut self, rank: Rank, incarnation: Incarnation) {
        self.job.record.ranks[rank.index()].restarts += 1;
        let serial = self.restarts.begin(rank, incarnation, self.members.len());
        self.tell_all(&Order::Restarted { rank, incarnation, serial });
    }

    fn launch_restarted(&mut self) {
        while let Some(Relaunch { rank, incarnation, logged_from }) = self.restarts.poll() {
            if self.interrupt.is_none() {
                self.launch(rank, incarnation, logged_from);
            }
        }
    }

    /// Only one since the whole job last started.
    pub(super) fn last_death(&mut self, rank: Rank) -> Option<&mut Death> {
        let since = self.rounds.began.saturating_duration_since(self.job.started);
        self.job
            .record
            .deaths
            .iter_mut()
            .rev()
            .take_while(|death| death.at >= since)
            .find(|death| death.rank == rank)
    }
}
