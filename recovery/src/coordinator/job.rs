//! What outlives a whole-job rollback, and the verdict on each epoch.

use tracing::debug;

use super::config::{Config, Stored};
use super::ending::{Ending, STOPPED, Stop, signalled};
use super::first_lengths::FirstLengths;
use super::forwarded::Forwarded;
use super::interface::{Action, Event};
use super::outbox::Outbox;
use super::placement::Placement;
use super::protection::Protection;
use super::rollback::{Cause, Rollbacks, Target};
use crate::line::Manifest;
use crate::protocol::Disposal;
use crate::signal;

pub(super) struct Job {
    pub config: Config,
    pub out: Outbox,
    pub placement: Placement,
    pub lines: Lines,
    pub first_lengths: FirstLengths,
    pub forwarded: Forwarded,
    pub is_resumed: bool,
    /// The number of the latest, over all runs of the job.
    pub epoch: u32,
    /// Whether the next start from the beginning is another program's, which may need the files.
    pub keeps_files: bool,
    /// A node that has taken its undo log along.
    pub lost_undo_log: Option<String>,
    /// Whether any epoch has begun.
    pub has_started: bool,
    /// Whether any rank has been launched.
    pub has_launched: bool,
    /// Whether any rank has used the library.
    pub has_joined: bool,
    /// Whether `--stop-signal` has come.
    pub is_told_to_stop: bool,
    /// As it was last told.
    pub protection: Option<Protection>,
    rollbacks: Rollbacks,
    /// Why the job last went back.
    went_back_for: Option<Cause>,
}

pub(super) struct Lines {
    /// Those that the job can go back to, oldest first.
    pub kept: Vec<Manifest>,
    pub next_number: u64,
    /// By this coordinator.
    pub sealed: u64,
}

impl Job {
    pub fn new(mut config: Config, stored: Option<Stored>) -> Self {
        config.drill.kills.resize(config.size(), Default::default());
        let (is_resumed, stored) = (stored.is_some(), stored.unwrap_or_default());
        let nodes = config.nodes.as_ref().map_or(1, |nodes| nodes.hosts.len());
        let of_lines =
            stored.lines.iter().flat_map(|line| line.generations.0.first()).map(|first| first.epoch());
        Self {
            epoch: of_lines.fold(stored.epochs, u32::max),
            keeps_files: stored.keeps_files,
            lost_undo_log: None,
            out: Outbox::new(config.blocks.clone()),
            placement: Placement::new(config.blocks.count(), nodes),
            lines: Lines { kept: stored.lines, next_number: stored.next_line.max(1), sealed: 0 },
            first_lengths: FirstLengths::new(config.size(), stored.first_lengths),
            forwarded: Forwarded::default(),
            is_resumed,
            has_started: false,
            has_launched: false,
            has_joined: false,
            is_told_to_stop: false,
            protection: None,
            rollbacks: Rollbacks::new(config.max_restarts),
            went_back_for: None,
            config,
        }
    }

    pub fn host(&self, block: usize) -> &str {
        self.config.host(self.placement.node(block))
    }

    pub fn has_gone_back(&self) -> bool {
        self.went_back_for.is_some()
    }

    /// `progress` is the number of sends and receives since the beginning. Returns `None` if the job goes back.
    pub fn judge(&mut self, ending: Ending, progress: u64) -> Option<Stop> {
        debug!(?ending, progress, "the epoch ends");
        self.out.note(Event::EpochEnded(ending.clone()));
        ending.words().into_iter().for_each(|words| self.out.say(words));
        let stop = match ending {
            Ending::Stop(stop) => return Some(stop),
            Ending::NotStarted(_) => return None,
            Ending::LineUnusable(_) => self.skip_line()?,
            // The user could mend nothing, so the beginning will do if no line is left.
            Ending::LineTangled(_) => {
                self.skip_line();
                return None;
            }
            Ending::GoBack(cause, why, code) => self.go_back(cause, why, code, progress)?,
        };
        stop.words().into_iter().for_each(|words| self.out.say(words));
        Some(stop)
    }

    /// A failed job's folder is evidence and may be resumed, unless its program never joined.
    pub fn disposal(&self, code: u8) -> Disposal {
        match code {
            _ if self.config.keeps_folder => Disposal::Keep,
            0 => Disposal::Remove,
            _ if self.is_resumed => Disposal::Leave,
            // The signal can overtake the report that a rank has joined.
            STOPPED if self.is_told_to_stop => Disposal::Leave,
            _ if !self.has_joined || code == signalled(signal::PIPE) => Disposal::Remove,
            STOPPED => Disposal::Leave,
            _ if signal::ENDING.map(signalled).contains(&code) => Disposal::Leave,
            _ => Disposal::Keep,
        }
    }

    /// Removes the lines that are no longer kept from the coordinator's folders. Returns the numbers of the rest.
    pub fn prune_lines(&mut self) -> Vec<u64> {
        let kept: Vec<_> = self.lines.kept.iter().map(|line| line.number).collect();
        self.out.push(Action::KeepLines { kept: kept.clone(), below: self.lines.next_number });
        kept
    }

    fn skip_line(&mut self) -> Option<Stop> {
        let had_snapshots = self.lines.kept.pop().is_some_and(|line| line.has_snapshots());
        // A lost node takes its share of the lines along, and the next may be of the old history.
        if let Some(Cause::Divergence | Cause::UnrepeatableLine) = self.went_back_for {
            Cause::Divergence.choose(&mut self.lines.kept);
            self.prune_lines();
            return None;
        }
        let may_start_over =
            had_snapshots && self.went_back_for == Some(Cause::NoRestartPoint) && !self.is_resumed;
        (self.lines.kept.is_empty() && !may_start_over).then_some(Stop::NoWholeLine)
    }

    fn go_back(&mut self, cause: Cause, why: String, code: u8, progress: u64) -> Option<Stop> {
        if cause == Cause::Damage && self.lines.kept.is_empty() {
            return Some(Stop::NowhereToGoBack(code));
        }
        let clean = self.lines.kept.iter().rfind(|line| line.clean);
        if !self.rollbacks.allow(progress, clean.map_or(0, Manifest::progress)) {
            return Some(Stop::TooManyRollbacks { code, most: self.config.max_restarts });
        }
        self.went_back_for = Some(cause);
        let target = cause.choose(&mut self.lines.kept);
        debug!(
            ?cause,
            ?target,
            line = self.lines.kept.last().map(|line| line.number),
            "the whole job goes back"
        );
        // The lines of the history that is given up must go before any of the new one is sealed.
        self.prune_lines();
        if target == Target::Stop {
            return Some(Stop::NowhereToGoBack(code));
        }
        self.out.note(Event::Rollback { cause: why, line: self.lines.kept.last().map(|line| line.number) });
        None
    }
}
