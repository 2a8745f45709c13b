//! Doing what a rank asks. One thread reads its pipes and its socket, so a checkpoint's request is handled
//! when all output before it has been, and before any after it.

use std::time::Duration;

use super::fetches::Fetches;
use super::incarnation::Incarnation;
use super::interface::Action;
use super::processes::RankState;
use super::refusal::{Refusal, Result};
use crate::Meeting;
use crate::checkpoint::{Record, Summary};
use crate::enrolment::NO_JOURNAL;
use crate::enrolment::SHARED_WINDOW;
use crate::link::{Letter, Request};
use crate::protocol::{RankReport, Report};

/// `running` is `None` if the rank has died. It then gets no answer, so a checkpoint is not taken either.
pub(super) fn serve(
    rank: &mut RankState,
    running: Option<&mut Incarnation>,
    fetches: &mut Fetches,
    request: Request,
) {
    let RankState { out, points, control, .. } = rank;
    match (request, running, points) {
        (Request::Fetch { sender, fetch }, Some(_), _) if sender.index() < out.blocks.job_size() => {
            out.send(fetches.start(sender, fetch))
        }
        (Request::Started { startup, files }, running, points) => {
            let awaits_lengths = points.is_some() && !files.is_empty();
            if let Some(points) = points {
                points.end_startup(out, startup, control.takes_input_in_bulk());
                control.set_takes_snapshots(points.takes_snapshots());
                out.tell(RankReport::Started(files));
            }
            match running {
                Some(running) if awaits_lengths => running.awaits_lengths = true,
                Some(_) => out.push(Action::Letter(Letter::Done)),
                None => {}
            }
        }
        (request @ (Request::Checkpoint { .. } | Request::Restore), Some(_), _) => {
            out.push(Action::Measure(request))
        }
        (Request::Census(delivered), Some(_), Some(points)) => {
            points.give_up(out, delivered);
            control.set_takes_snapshots(false);
        }
        (Request::NoJournal(why), ..) => note_missing_journal(rank, &why),
        (Request::NoSnapshot(why), ..) => {
            // Ranks that are refused for one reason share one message.
            out.warn(format_args!(
                "no snapshot is taken of a rank, as {why}. While that lasts the job gets no new recovery line, \
                 a rank that dies is replayed from its last snapshot or its beginning, and the logs go to disk"
            ));
            out.tell(RankReport::NoSnapshot);
        }
        (Request::CaughtUp, ..) => {
            out.tell(RankReport::CaughtUp { replayed: control.replayed() - rank.replayed_before })
        }
        (Request::Warning(words), ..) => out.warn(words),
        (Request::PayloadDiffered(what), ..) => out.tell(RankReport::PayloadDiffered(what.words)),
        (Request::Finalizing, ..) => {
            out.push(Action::Secure);
            out.tell(RankReport::Finalizing);
        }
        (Request::Abort { code }, ..) => {
            out.push(Action::DrainOutput);
            out.tell(RankReport::Aborted(code));
        }
        (Request::Failed(reason), ..) => out.report(Report::Failed(Refusal::Rank(out.rank, reason).into())),
        (Request::Diverged(how), ..) => out.report(Report::Failed(Refusal::Diverged(how.words).into())),
        _ => {}
    }
}

/// The rank is waiting for the answer, and its output has been drained. It has read so much `input`.
pub(super) fn serve_measured(
    rank: &mut RankState,
    running: &Incarnation,
    request: Request,
    input: u64,
) -> Result {
    match request {
        Request::Restore => {
            if let Some((point, record)) = &running.from {
                rank.seek(*point, record.input);
            }
            rank.out.push(Action::Letter(Letter::Done));
        }
        Request::Checkpoint { summary, cost, unused_input } => {
            rank.control.clear_due();
            commit(rank, (summary, input.saturating_sub(unused_input)), cost, (true, None))?
        }
        Request::Snapshot(snapshot) => {
            // It has consumed nothing while it wrote, so this also answers a round that has begun meanwhile.
            let is_of_a_round = rank.control.is_in_round();
            rank.control.end_round();
            if snapshot.meeting.is_some() {
                let beyond = snapshot.summary.number + 1;
                rank.recording.change_gaps(&mut rank.out, |gaps| gaps.add(SHARED_WINDOW.into(), beyond));
            }
            commit(rank, (snapshot.summary, input), snapshot.cost, (is_of_a_round, snapshot.meeting))?
        }
        _ => {}
    }
    Ok(())
}

fn commit(
    rank: &mut RankState,
    (summary, input): (Summary, u64),
    cost: Duration,
    (begins_line, meeting): (bool, Option<Meeting>),
) -> Result {
    let (RankState { out, points, generations, .. }, point) = (rank, summary.point());
    let is_usable =
        points.as_mut().map_or(Ok(true), |points| points.commit(out, Record { summary, input }))?;
    let generation = generations.pass_checkpoint().filter(|_| is_usable);
    if point.checkpoint().is_some() {
        out.push(Action::Letter(Letter::Done));
    }
    out.tell(RankReport::Saved { point, cost, generation, begins_line, meeting });
    // Only a filling log makes a rank take a snapshot outside a round.
    points.iter_mut().for_each(|points| points.note_pressure(out, !begins_line));
    Ok(())
}

pub(super) fn note_missing_journal(RankState { out, recording, control, .. }: &mut RankState, why: &str) {
    out.warn(format_args!(
        "a rank has no journal, so it cannot be replayed alone, and its files cannot be put back: {why}"
    ));
    recording.change_gaps(out, |gaps| gaps.add(format!("{NO_JOURNAL}: {why}"), u64::MAX));
    control.set_takes_snapshots(false);
}
