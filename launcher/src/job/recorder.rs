//! Turns the coordinator's events into the job's record, its status and its history, and tells the user of
//! deaths and recoveries. It decides nothing.

use std::path::PathBuf;
use std::time::Duration;

use dalsegno_agent::Program;
use dalsegno_core::{Milestone, Rank};
use dalsegno_recovery::coordinator::{Event, Fate, Observed, Stop};
use dalsegno_recovery::protocol::{Farewell, RankSample};
use dalsegno_recovery::{Counts, End, RestartPoint};

use super::banner::Banner;
use super::history::{History, Outage};
use super::protection::Outlook;
use super::record::{CutShort, Death, JobRecord, Recovery, Rollback};
use super::status::{
    JobState, LastCheckpoint, ProtectionStatus, Publisher, RankState, RankStatus, ReplayProgress, Status,
    Waiting,
};
use crate::cluster::Cluster;
use crate::console::{counted, duration, say, shell_line};
use crate::report::{Report, json};
use crate::settings::{Route, Settings};

/// The status is stored with every second round of samples, and less often for each so many ranks.
const RANKS_PER_ROUND: usize = 512;

pub(super) struct Recorder {
    pub record: JobRecord,
    status: Status,
    history: History,
    /// The first death that was not followed by a restart.
    fatal: Option<Outage>,
    /// While an epoch runs.
    publisher: Option<Publisher>,
    epoch_began: Duration,
    rounds: usize,
    cluster: Cluster,
    hang_timeout: Option<Duration>,
    is_logged: bool,
    /// With when it began.
    outlook: Option<(Outlook, Duration)>,
    banner: Banner,
    tells_protection: bool,
    /// The work before this is in a clean recovery line, which serves for every failure.
    line_taken: Duration,
}

impl Recorder {
    pub fn new(settings: &Settings, program: &Program, tells_protection: bool) -> Self {
        let ranks =
            Rank::all(settings.ranks).map(|rank| RankStatus { rank: rank.0, ..RankStatus::default() });
        Self {
            record: JobRecord::new(settings),
            status: Status {
                command: shell_line(&program.argv),
                ranks: ranks.collect(),
                ..Status::default()
            },
            history: History::new(settings.ranks),
            fatal: None,
            publisher: None,
            epoch_began: Duration::ZERO,
            rounds: 0,
            cluster: settings.cluster.clone(),
            hang_timeout: settings.hang_timeout,
            is_logged: settings.log.is_some(),
            outlook: None,
            banner: Banner::new(),
            tells_protection,
            line_taken: Duration::ZERO,
        }
    }

    /// The status is stored at `paths` from here on.
    pub fn begin_epoch(&mut self, paths: Vec<PathBuf>, now: Duration) {
        (self.publisher, self.epoch_began, self.rounds) = (Some(Publisher::start(paths)), now, 0);
        self.line_taken = now;
    }

    pub fn note_program(&mut self, program: &Program) {
        self.status.command = shell_line(&program.argv);
    }

    pub fn note_route(&mut self, route: &Route) {
        self.record.transports = route.names();
    }

    pub fn note_place(&mut self, block: usize, node: usize) {
        for rank in self.cluster.blocks.ranks(block) {
            self.status.ranks[rank.index()].node = self.cluster.name(node).into();
        }
    }

    /// Of each rank.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.status.ranks.iter().map(|rank| &rank.node[..])
    }

    pub fn note_outlook(&mut self, outlook: Outlook, now: Duration) {
        self.outlook = Some((outlook, now));
        self.tell_protection(now);
    }

    pub fn note(&mut self, event: Event, now: Duration) {
        let timeout = self.hang_timeout.map(duration);
        match event {
            Event::Attached(rank, from) => {
                self.record.joined = true;
                self.last_death(rank).into_iter().for_each(|death| death.from = from);
            }
            Event::Saved(rank, point, cost) => self.note_saved(rank, point, cost, now),
            Event::LineSealed { clean, taken } => {
                self.line_taken = if clean { taken } else { self.line_taken };
                self.record.lines += 1;
                self.history.lines.push(now.as_secs_f64());
            }
            Event::Sampled { block, ranks } => {
                ranks.into_iter().for_each(|observed| self.note_sample(observed));
                if block == 0 {
                    self.end_round(now);
                }
            }
            Event::Stopped(rank) => {
                let waits = || "the job waits for it, as --hang-timeout is off".into();
                let outlook = timeout.map_or_else(waits, |time| format!("it is killed after {time}"));
                say(format_args!("rank {rank} is stopped by a signal; {outlook}"));
            }
            Event::Hung(rank) => say(format_args!(
                "rank {rank} has held the job up for {}, and is killed",
                timeout.unwrap_or_default()
            )),
            Event::Ended { rank, end, reached, fate } => {
                self.record.ranks[rank.index()].reached = reached;
                self.note_end(rank, end, fate, now);
            }
            Event::LostWithNode(rank) => {
                self.record.deaths.push(Death::new(rank, Fate::NodeLost, now, false))
            }
            Event::NodeLost(node) => self.record.lost_nodes.push(self.cluster.name(node).into()),
            Event::Restarted(rank) => self.record.ranks[rank.index()].restarts += 1,
            Event::CaughtUp { rank, replayed } => {
                if let Some(death) = self.last_death(rank) {
                    let recovery = Recovery { replayed_messages: replayed, took: now - death.at };
                    death.recovery = Some(recovery);
                    say(death.describe_recovery(recovery));
                }
            }
            Event::Diverged => self.record.divergences += 1,
            Event::EpochEnded(ending) => {
                (self.history.ending, self.record.elapsed) = (ending.words(), now);
                // The agents may be about to remove the folders.
                self.publisher.take().into_iter().for_each(Publisher::stop);
            }
            Event::Rollback { cause, line } => {
                self.record.rollbacks.push(Rollback { cause, line, files_put_back: 0 })
            }
            Event::PutBack { line, files } => {
                self.record.files_put_back += files;
                if let Some(rollback) = self.record.rollbacks.last_mut() {
                    (rollback.line, rollback.files_put_back) = (line, rollback.files_put_back + files);
                }
                (files > 0).then(|| say(format_args!("{} put back", counted(files, "file"))));
            }
            Event::WentBack => {
                self.history.rollbacks.push(now.as_secs_f64());
                for status in &mut self.status.ranks {
                    *status =
                        RankStatus { rank: status.rank, node: status.node.clone(), ..RankStatus::default() };
                }
            }
            Event::Farewell(rank, Farewell { counts, log_bytes, traffic }) => {
                self.note_counts(rank, counts).log_bytes = log_bytes;
                traffic
                    .into_iter()
                    .for_each(|(receiver, sent)| self.history.note_traffic(rank, receiver, sent));
            }
            Event::Totals(rank, totals) => self.record.ranks[rank.index()].totals.add(totals),
            Event::Protection(_) | Event::UsesVerbs(_) => {}
        }
    }

    pub fn note_exit(&mut self, stop: &Stop) {
        self.record.exit_code = stop.exit_code();
        self.record.is_stopped_by_divergence = matches!(stop, Stop::Diverged(_));
        self.record.cut_short = match stop {
            Stop::TimedOut => Some(CutShort::TimedOut),
            Stop::KilledByDrill => Some(CutShort::Killed),
            Stop::Requested(_) => Some(CutShort::Stopped),
            _ => None,
        };
    }

    pub fn fatal_rank(&self) -> Option<Rank> {
        self.fatal.as_ref().map(|death| death.rank)
    }

    /// For a job whose folders stay. A rank keeps its last wait, which may be why the job was ended.
    pub fn summary(&mut self, last_output: String) -> (Status, History) {
        let (exit_code, elapsed) = (Some(self.record.exit_code), self.record.elapsed);
        let mut status = Status { state: JobState::Ended, exit_code, ..self.status(elapsed) };
        status.ranks.iter_mut().for_each(|rank| (rank.state, rank.pid) = (RankState::Ended, None));
        self.note_log_sizes(elapsed);
        let history = History {
            outages: self.record.deaths.iter().map(outage).chain(self.fatal.clone()).collect(),
            last_output,
            json: json(&Report::new(&self.record)).unwrap_or_default(),
            ..std::mem::take(&mut self.history)
        };
        (status, history)
    }

    fn status(&self, now: Duration) -> Status {
        let mut status = Status {
            elapsed_seconds: now.as_secs_f64(),
            recovery_lines: self.record.lines,
            whole_job_rollbacks: self.record.rollbacks.len() as u64,
            files_put_back: self.record.files_put_back,
            protection: self.protection(now),
            ..self.status.clone()
        };
        for (status, record) in status.ranks.iter_mut().zip(&self.record.ranks) {
            (status.restarts, status.checkpoints) = (record.restarts, record.checkpoints);
        }
        status
    }

    fn protection(&self, now: Duration) -> Option<ProtectionStatus> {
        let outlook = self.banner.said()?;
        let saved = |rank: &RankStatus| {
            rank.last_checkpoint.map_or(self.epoch_began.as_secs_f64(), |last| last.at_seconds)
        };
        let oldest = self.status.ranks.iter().map(saved).fold(now.as_secs_f64(), f64::min);
        Some(ProtectionStatus {
            description: outlook.words.clone(),
            rank_at_risk_seconds: outlook.replays_alone.then_some(now.as_secs_f64() - oldest),
            job_at_risk_seconds: now.saturating_sub(self.line_taken).as_secs_f64(),
            saving_seconds: self.record.ranks.iter().map(|rank| rank.saving_time).max()?.as_secs_f64(),
        })
    }

    fn tell_protection(&mut self, now: Duration) {
        let Some((outlook, began)) = &self.outlook else { return };
        let at_risk = if self.is_logged { now.saturating_sub(self.line_taken) } else { Duration::ZERO };
        if self.banner.is_due(outlook, now.saturating_sub(*began), at_risk) && self.tells_protection {
            let is_running = self.is_logged && self.publisher.is_some();
            let figures =
                |status: ProtectionStatus| format!("; {}; {}", status.risk(), status.cost(now.as_secs_f64()));
            let figures = self.protection(now).filter(|_| is_running).map(figures).unwrap_or_default();
            say(format_args!("{}{figures}", outlook.words));
        }
    }

    fn note_counts(&mut self, rank: Rank, counts: Counts) -> &mut RankStatus {
        let status = &mut self.status.ranks[rank.index()];
        (status.sent, status.received) = (counts[Milestone::Send], counts[Milestone::Receive]);
        status
    }

    fn note_log_sizes(&mut self, now: Duration) {
        self.history
            .note_log_sizes(now.as_secs_f64(), self.status.ranks.iter().map(|rank| rank.log_bytes).collect());
    }

    fn note_saved(&mut self, rank: Rank, point: RestartPoint, cost: Duration, now: Duration) {
        let Some(number) = point.ordinal() else { return };
        let (snapshot, at_seconds) = (matches!(point, RestartPoint::Snapshot(_)), now.as_secs_f64());
        let record = &mut self.record.ranks[rank.index()];
        record.checkpoints += 1;
        record.snapshots += u64::from(snapshot);
        record.snapshot_time += cost * u32::from(snapshot);
        record.saving_time += cost;
        self.status.ranks[rank.index()].last_checkpoint =
            Some(LastCheckpoint { number, snapshot, at_seconds });
        self.history.checkpoints[rank.index()].push((at_seconds, snapshot));
    }

    fn note_sample(&mut self, Observed { sample, since, reached }: Observed) {
        let RankSample { rank, sample, process, log_bytes, log_budget, .. } = sample;
        let (total, is_behind) = (reached.messages(), self.is_behind(rank));
        let status = self.note_counts(rank, sample.counts);
        (status.pid, status.log_bytes, status.log_budget_bytes) = (Some(process), log_bytes, log_budget);
        status.waiting = sample.awaited.map(|awaited| Waiting::new(awaited, since));
        status.replay =
            is_behind.then_some(ReplayProgress { done: total.min(sample.counts.messages()), total });
        status.state = match (sample.stopped, is_behind) {
            (true, _) => RankState::Stopped,
            (false, true) => RankState::Replaying,
            (false, false) => RankState::Running,
        };
    }

    fn end_round(&mut self, now: Duration) {
        self.note_log_sizes(now);
        self.tell_protection(now);
        if self.rounds.is_multiple_of(2 + self.status.ranks.len() / RANKS_PER_ROUND) {
            self.publisher.iter().for_each(|publisher| publisher.offer(self.status(now)));
        }
        self.rounds += 1;
    }

    fn note_end(&mut self, rank: Rank, end: End, fate: Option<Fate>, now: Duration) {
        let status = &mut self.status.ranks[rank.index()];
        status.state = if fate.is_some() { RankState::Starting } else { RankState::Ended };
        (status.pid, status.waiting, status.replay) = (None, None, None);
        if let Some(fate) = fate {
            let death = Death::new(rank, fate, now, self.is_behind(rank));
            say(death.describe());
            self.record.deaths.push(death);
        } else if let End::Killed(signal) = end {
            let description = format!("rank {rank} died of signal {signal}, and was not restarted");
            self.fatal.get_or_insert(Outage { rank, at: now.as_secs_f64(), back_at: None, description });
        }
    }

    fn is_behind(&mut self, rank: Rank) -> bool {
        self.last_death(rank).is_some_and(|death| death.recovery.is_none())
    }

    /// Only one in this epoch.
    fn last_death(&mut self, rank: Rank) -> Option<&mut Death> {
        let deaths = self.record.deaths.iter_mut().rev();
        deaths.take_while(|death| death.at >= self.epoch_began).find(|death| death.rank == rank)
    }
}

fn outage(death: &Death) -> Outage {
    Outage {
        rank: death.rank,
        at: death.at.as_secs_f64(),
        back_at: death.recovery.map(|recovery| (death.at + recovery.took).as_secs_f64()),
        description: death.recovery.map_or(death.describe(), |recovery| {
            format!("{}; {}", death.describe(), death.describe_recovery(recovery))
        }),
    }
}
