//! Doing what a rank asks. One thread reads its pipes and its socket, so a checkpoint's request is handled
//! when all output before it has been, and before any after it.

use super::fetches::Fetches;
use super::incarnation::Incarnation;
use super::interface::{Action, Measures};
use super::processes::RankState;
use super::refusal::{Refusal, Result};
use super::restart_points::RestartPoints;
use super::snapshots;
use crate::checkpoint::Record;
use crate::life::RestartPoint;
use crate::link::{Letter, Request};
use crate::protocol::{RankReport, Report};

/// `running` is `None` if the rank has died. It then gets no answer, so a checkpoint is not taken either.
pub(super) fn serve(
    rank: &mut RankState,
    running: Option<&mut Incarnation>,
    fetches: &mut Fetches,
    request: Request,
) {
    let RankState { out, points, recording, control, .. } = rank;
    match (request, running, points) {
        (Request::Fetch { sender, fetch }, Some(_), _) if sender.index() < out.blocks.job_size() => {
            out.send(fetches.start(sender, fetch))
        }
        (Request::Started { startup, files }, running, points) => {
            let awaits_lengths = points.is_some() && !files.is_empty();
            if let Some(points) = points {
                points.end_startup(out, startup);
                control.set_snapshot_due(control.is_snapshot_due() && points.snapshots.are_taken());
                out.tell(RankReport::Started(files));
            }
            match running {
                Some(running) if awaits_lengths => running.awaits_lengths = true,
                Some(_) => out.push(Action::Letter(Letter::Done)),
                None => {}
            }
        }
        (request @ (Request::Checkpoint { .. } | Request::Snapshot(_) | Request::Restore), Some(_), _) => {
            out.push(Action::Measure(request))
        }
        (Request::Census(delivered), Some(_), Some(points)) => points.give_up(out, delivered),
        (Request::NoJournal(why), ..) => {
            out.warn(format_args!(
                "a rank has no journal, so the whole job goes back if it dies, without its files: {why}"
            ));
            recording
                .change_gaps(out, |gaps| gaps.add(format!("it has no journal: {why}"), u64::MAX, u64::MAX));
        }
        (Request::NoSnapshot(why), _, Some(_)) => snapshots::refuse(out, &why),
        (Request::CaughtUp, ..) => {
            out.tell(RankReport::CaughtUp { replayed: control.replayed() - rank.replayed_before })
        }
        (Request::PayloadDiffered(what), ..) => out.tell(RankReport::PayloadDiffered(what)),
        (Request::Finalizing, ..) => {
            out.push(Action::Secure);
            out.tell(RankReport::Finalizing);
        }
        (Request::Abort { code }, ..) => {
            out.push(Action::DrainOutput);
            out.tell(RankReport::Aborted(code));
        }
        (Request::Failed { reason, diverged }, ..) => {
            let refusal = if diverged { Refusal::Diverged(reason) } else { Refusal::Rank(out.rank, reason) };
            out.report(Report::Failed(refusal.into()));
        }
        _ => {}
    }
}

/// The rank is waiting for the answer, and its output has been drained.
pub(super) fn serve_measured(
    rank: &mut RankState,
    running: &Incarnation,
    request: Request,
    measures: Measures,
) -> Result {
    let Measures { input, exact_input, has_lost_stub, spare_memory } = measures;
    match request {
        Request::Restore => {
            if let Some((point, record)) = &running.from {
                if record.input > exact_input.max(input) {
                    rank.out.warn(
                        "standard input goes on after the last line that was read; if the program reads it \
                         other than by whole lines, some is missing",
                    );
                }
                rank.seek(*point, record.input);
            }
            rank.out.push(Action::Letter(Letter::Done));
        }
        _ if has_lost_stub => {}
        Request::Checkpoint { summary, cost } => {
            let (RankState { out, points, control, generations, .. }, point) =
                (rank, RestartPoint::Checkpoint(summary.number));
            points.as_mut().map_or(Ok(()), |points| points.commit(out, Record { summary, input }))?;
            control.clear_due();
            let generation = generations.pass_checkpoint();
            out.push(Action::Letter(Letter::Done));
            out.tell(RankReport::Saved { point, cost, generation });
            points.iter_mut().for_each(|points| points.trim(out));
        }
        Request::Snapshot(plan) => {
            let RankState { out, points, .. } = rank;
            let allow = |points: &mut RestartPoints| {
                points.snapshots.allow(out, *plan, input, spare_memory, running.is_wrapped)
            };
            let number = points.as_mut().and_then(allow);
            out.push(Action::Letter(Letter::Snapshot(number)));
        }
        _ => {}
    }
    Ok(())
}
