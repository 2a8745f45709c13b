//! Answering the journals of a rank's processes.

use super::incarnation::Incarnation;
use super::interface::{Action, LogSettings, Questioner};
use super::processes::{Processes, RankState};
use super::refusal::Refusal;
use crate::enrolment::{Enrolment, Failure, Question};
use crate::link::Request;
use crate::output::OutputReport;
use crate::protocol::{RankReport, Report};

pub(super) fn answer(
    rank: &mut RankState,
    processes: &mut Processes,
    log: LogSettings,
    question: Question,
    from: Questioner,
) {
    let Some(running) = &mut processes.running else { return };
    let is_child = processes.has_command_joined && from.descends_from_rank;
    match question {
        Question::Enrol { program, is_joining, .. } if !processes.has_command_joined => {
            rank.recording.has_early_journal = true;
            let is_wrapped = from.pid != running.process;
            running.suspects.extend(is_wrapped.then_some(from.pid));
            let enrols =
                Some((program, is_joining, Enrolment { is_wrapped, ..enrolment(rank, running, log) }));
            rank.out.push(Action::Introduce { enrols, is_child });
        }
        Question::Enrol { .. } => rank.out.push(Action::Introduce { enrols: None, is_child }),
        Question::Role => {
            rank.recording.has_helpers = true;
            rank.out.push(Action::Introduce { enrols: None, is_child });
        }
        Question::Leaves => running.suspects.retain(|&suspect| suspect != from.pid),
        Question::Unrepeatable { cause, lasts } => note_unrepeatable(rank, cause, lasts),
        Question::NoJournal(why) => super::requests::note_missing_journal(rank, &why),
        Question::JoinsNoLine(words) => rank.out.warn(words),
        Question::ReadsPipe { for_a_child, .. } if from.names_input && (is_child || for_a_child) => {
            note_unrepeatable(rank, "a child read its standard input".into(), false);
        }
        Question::WrapperChanges(path) => {
            rank.recording.change_gaps(&mut rank.out, |gaps| _ = gaps.wrapper_changed.get_or_insert(path))
        }
        Question::ChangesEarly => rank.recording.change_gaps(&mut rank.out, |gaps| gaps.changed_early = true),
        Question::SignalRecorded(signal) => {
            let generation = rank.generations.current();
            // The coordinator will not give it to a rank that has moved, so the buddy must have the record.
            rank.out.push(Action::Secure);
            rank.out.tell(RankReport::SignalRecorded(signal, generation));
        }
        Question::Live { skipped_children } if from.is_last => {
            rank.recording.is_replaying = false;
            rank.out.push(Action::EndRerun);
            rank.out.push(Action::DrainOutput);
            rank.out.tell_of_output(OutputReport::Live { skipped_children });
        }
        Question::Snapshot(snapshot) if running.has_joined() && from.pid == running.joiner => {
            rank.out.push(Action::Measure(Request::Snapshot(snapshot)))
        }
        Question::Restored if !running.has_joined() => rank.out.push(Action::Measure(Request::Restore)),
        Question::ReadsPipe { .. } | Question::Live { .. } | Question::Snapshot(_) | Question::Restored => {}
        Question::JoinsAlone if from.descends_from_rank => rank
            .out
            .warn("a rank's child process has initialized MPI too, and is a job of one rank by itself"),
        // They need no decision, and the agent has answered.
        Question::JoinsAlone | Question::Summons | Question::OpenWindow(..) | Question::CloseWindow(_) => {}
        Question::Failed(failure) => {
            let number = rank.out.rank;
            let refusal = match failure {
                Failure::Diverged(how) => {
                    Refusal::Diverged(format!("rank {number} departed from its history: {}", how.words))
                }
                Failure::Unrepeatable(cause) => Refusal::Unrepeatable(number, cause),
                // Its files are as the line left them, so only the user can help.
                Failure::Misfit(why) if running.launch.incarnation.0 == 0 => Refusal::Misfit(number, why),
                Failure::Misfit(why) => {
                    Refusal::Unrepeatable(number, format!("its snapshot cannot be restored, as {why}"))
                }
                Failure::Damaged(what) => Refusal::DamagedJournal(number, what),
                Failure::NoUndo(why) => Refusal::Rank(number, why),
            };
            rank.out.push(Action::HoldCaller);
            rank.out.report(Report::Failed(refusal.into()));
        }
    }
}

/// The rank is about to do what its journal cannot hold. If that `lasts`, the checkpoint that it is taking
/// does not lie beyond it.
fn note_unrepeatable(rank: &mut RankState, cause: String, lasts: bool) {
    let Some(points) = &rank.points else { return };
    let first = points.next_number() + u64::from(lasts);
    rank.recording.change_gaps(&mut rank.out, |gaps| gaps.add(cause, first));
}

fn enrolment(rank: &RankState, running: &Incarnation, log: LogSettings) -> Enrolment {
    Enrolment {
        from: rank.points.as_ref().map(|points| points.newest()).unwrap_or_default(),
        is_first_incarnation: rank.generations.current().epoch() <= 1
            && running.launch.incarnation.0 == 0
            && !rank.recording.is_replaying,
        is_mirrored: rank.out.is_mirrored(),
        ignores_payloads: log.ignores_payloads,
        code_may_differ: log.code_may_differ,
        ..Enrolment::default()
    }
}
