//! What the coordinator has been seen to hear and to do.

use dalsegno_recovery::coordinator::{Action, Event, Input};
use dalsegno_recovery::line::LineOrder;
use dalsegno_recovery::protocol::Order;
use dalsegno_recovery::{Counts, signal};

use super::{Mark, Marks, STOP_SIGNAL};

#[derive(Default)]
pub struct Witness {
    /// Over all runs of the job.
    pub epochs: usize,
    /// The signals that this run's coordinator has heard, of those that end or stop a job.
    pub signals: Vec<i32>,
    /// The rest is of this epoch.
    pub has_launched: bool,
    pub has_released_finalize: bool,
    /// For each rank, the furthest that a dead incarnation got.
    pub reached: [Counts; 4],
}

impl Witness {
    pub fn hear(&mut self, input: &Input) {
        if let &Input::Signal(signal) = input {
            self.signals
                .extend((signal == STOP_SIGNAL || signal::ENDING.contains(&signal)).then_some(signal));
        }
    }

    /// These are all that one input has led to.
    pub fn watch(&mut self, actions: &[Action], marks: &mut Marks) {
        let is_move = actions.iter().any(|action| matches!(action, Action::Note(Event::LostWithNode(_))));
        for action in actions {
            match action {
                Action::BeginEpoch { .. } => {
                    assert!(self.signals.is_empty(), "the job starts again after a signal");
                    *self = Self { epochs: self.epochs + 1, ..Self::default() };
                }
                Action::RewindOutput { line: None, .. } => marks.hit(Mark::BackToBeginning),
                Action::RewindOutput { line: Some(line), .. } => {
                    marks.hit(if line.clean { Mark::BackToCleanLine } else { Mark::BackToUncleanLine })
                }
                Action::StartAgent { assignment, .. } if assignment.id.instance > 0 => {
                    assignment.is_crowded.then(|| marks.hit(Mark::MovedToSurvivor));
                    self.has_released_finalize.then(|| marks.hit(Mark::MovedAfterFinalize));
                }
                Action::Send(_, Order::ReleaseFinalize) => self.has_released_finalize = true,
                Action::Send(0, Order::Line(_, LineOrder::Release)) if is_move => {
                    marks.hit(Mark::LineAbandoned)
                }
                Action::Send(0, Order::MakeDue { .. }) => marks.hit(Mark::CheckpointsRequested),
                Action::Say(words) if words.ends_with("which is given up") => marks.hit(Mark::NodeGivenUp),
                Action::Say(words) if words.contains("for the leases") => marks.hit(Mark::LeasesOutwaited),
                &Action::Note(Event::LineSealed { clean, .. }) => {
                    marks.hit(if clean { Mark::CleanLineSealed } else { Mark::UncleanLineSealed })
                }
                Action::Note(Event::Ended { rank, reached, .. }) => self.reached[rank.index()] = *reached,
                _ => {}
            }
        }
    }
}
