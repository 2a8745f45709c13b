//! Doing what a rank asks.

use std::time::Duration;

use dalsegno_recovery::checkpoint::{Record, Summary};
use dalsegno_recovery::link::{Letter, Request, SnapshotPlan};

use super::Attendant;
use super::feed::{EXACT_BYTES, Feed};
use super::life::Running;
use super::relay::secure;
use crate::peers;
use crate::{AgentError, Point, RankReport, Result};

impl Attendant<'_> {
    /// The rank's socket is readable or writable.
    pub(super) fn serve_link(&mut self) -> Result<()> {
        let post = self.node.post(self.rank);
        while let Some(Running { link: Some(link), .. }) = &mut self.running {
            link.flush(post);
            match link.next_request()? {
                Some(request) => self.handle(request)?,
                None if link.is_closed() => return self.hang_up(),
                None => break,
            }
        }
        Ok(())
    }

    /// A request from a rank that has died. It gets no answer, so a checkpoint is not taken either.
    pub(super) fn handle_last_words(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Checkpoint { .. } | Request::Snapshot(_) | Request::Restore | Request::Census(_) => {
                Ok(())
            }
            news => self.handle(news),
        }
    }

    fn handle(&mut self, request: Request) -> Result<()> {
        let (rank, node) = (self.rank, self.node);
        match request {
            Request::Fetch { sender, fetch } => {
                if sender.index() < node.config.blocks.job_size() {
                    peers::send_all(node, self.fetches.start(sender, fetch));
                }
            }
            Request::Started { startup, files } => {
                let awaits_lengths = self.points.is_some() && !files.is_empty();
                self.running.iter_mut().for_each(|running| running.awaits_lengths = awaits_lengths);
                if let Some(points) = &mut self.points {
                    points.end_startup(startup);
                    node.tell(rank, RankReport::Started(files));
                }
                if !awaits_lengths {
                    self.post(&Letter::Done)?;
                }
            }
            Request::Checkpoint { summary, cost } => self.checkpoint(summary, cost)?,
            Request::Restore => self.restore()?,
            Request::Snapshot(plan) => self.allow_snapshot(*plan)?,
            Request::NoJournal(why) => self.note_no_journal(&why),
            Request::NoSnapshot(why) => {
                self.points.iter_mut().for_each(|points| points.snapshots.refuse(&why))
            }
            Request::Census(delivered) => {
                self.points.as_mut().map_or(Ok(()), |points| points.give_up(delivered))?
            }
            Request::CaughtUp => node.tell(
                rank,
                RankReport::CaughtUp { replayed: node.post(rank).control.replayed() - self.replayed_before },
            ),
            Request::PayloadDiffered(what) => node.tell(rank, RankReport::PayloadDiffered(what)),
            Request::Finalizing => {
                secure(node, rank);
                node.tell(rank, RankReport::Finalizing);
            }
            Request::Abort { code } => {
                self.drain_output();
                node.tell(rank, RankReport::Aborted(code));
            }
            Request::Failed { reason, diverged: true } => node.fail(AgentError::Diverged(reason)),
            Request::Failed { reason, diverged: false } => node.fail(AgentError::Rank { rank, reason }),
            Request::Signal(_) | Request::Starved { .. } => {}
        }
        Ok(())
    }

    /// The rank must be waiting for an answer. `None` if output may have been dropped, in which
    /// case it is about to be killed.
    fn record(&self, summary: Summary) -> Result<Option<Record>> {
        self.drain_output();
        let input = self.feed.as_ref().map_or(Ok(0), Feed::position)?;
        Ok((!self.relays[0].has_lost_stub()).then_some(Record { summary, input }))
    }

    fn checkpoint(&mut self, summary: Summary, cost: Duration) -> Result<()> {
        let Some(record) = self.record(summary)? else { return Ok(()) };
        self.points.as_mut().map_or(Ok(()), |points| points.commit(&record))?;
        self.node.post(self.rank).control.clear_due();
        self.post(&Letter::Done)?;
        self.node
            .tell(self.rank, RankReport::Saved { point: Point::Checkpoint(record.summary.number), cost });
        self.points.as_mut().map_or(Ok(()), |points| points.trim())
    }

    fn allow_snapshot(&mut self, plan: SnapshotPlan) -> Result<()> {
        let Some(Record { input, .. }) = self.record(Summary::default())? else { return Ok(()) };
        let lacks_stub = self.running.as_ref().is_some_and(|running| running.process.is_wrapped());
        let number = self.points.as_mut().and_then(|points| points.snapshots.allow(plan, input, lacks_stub));
        self.post(&Letter::Snapshot(number))
    }

    fn restore(&mut self) -> Result<()> {
        if let Some(&Running { from: Some((point, Record { input, .. })), .. }) = self.running.as_ref() {
            if input > EXACT_BYTES.max(self.feed.as_ref().map_or(Ok(0), Feed::position)?) {
                self.node.warn(
                    "standard input goes on after the last line that was read; if the program reads it \
                     other than by whole lines, some is missing",
                );
            }
            self.seek(Some(point), input)?;
        }
        self.post(&Letter::Done)
    }

    fn hang_up(&mut self) -> Result<()> {
        let Some(running) = &mut self.running else { return Ok(()) };
        running.link = None;
        // A wrapper outlives the rank, and would go on to its next command as if all were well.
        let died = running.process.is_wrapped()
            && !running.in_epilogue
            && !self.node.post(self.rank).control.is_exiting();
        if died { self.bury() } else { Ok(()) }
    }
}
