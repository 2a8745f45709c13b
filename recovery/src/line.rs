//! Recovery lines: one checkpoint or snapshot for each rank, and what it takes to go on from them together.
//!
//! A line is *clean* if no checkpoint in it knows of anything that a peer did after its own. Then the
//! messages in flight across it are enough, and the job may take another course from there. Any other
//! line also holds the logs up to a consistent *cut*, and its ranks replay as far as that.

use std::path::PathBuf;

use dalsegno_core::{Rank, Seq, SeqSet};
use dalsegno_logging::{EventArchive, FileDigest, Result, SpanIndex};
use serde::{Deserialize, Serialize};

use crate::checkpoint::Record;
use crate::image::{Excerpt, Item, RankImage};
use crate::logs::RankLogs;
use crate::output::{Marked, OutputMark};
use crate::undo::{Generation, LineGenerations};

/// What makes a line exist. It is written last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub number: u64,
    pub clean: bool,
    /// Whether a node had been lost, so that some messages may have to be sent again.
    pub logs_have_gaps: bool,
    pub ranks: Vec<RankImage>,
    /// For each rank: standard output, then standard error.
    pub output: Vec<[OutputMark; 2]>,
    /// Of the recorded standard input, and whether that is all of it.
    pub input: FileDigest,
    pub input_ended: bool,
    /// Each protected file, and its length at the first `restore`.
    pub first_lengths: Vec<(Rank, PathBuf, u64)>,
    /// Format 1 ends before this.
    pub generations: LineGenerations,
}

/// One rank's share of a line that is being sealed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub rank: Rank,
    pub record: Record,
    /// For each receiver: where its start-up ended in this rank's messages, and which it has consumed.
    pub receivers: Vec<(Rank, Seq, SeqSet)>,
}

/// Each is for every agent, which answers for each of its ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LineOrder {
    Pin,
    Hold,
    /// Each agent needs only its own ranks' shares. The hold ends with the cut.
    Copy {
        shares: Vec<Share>,
        clean: bool,
    },
    /// Ends pins and holds.
    Release,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LineReport {
    /// The checkpoints that the rank could restart from, oldest first.
    Pinned(Vec<Record>),
    /// The changes to files that lie beyond the cut are of this generation on.
    Held(Generation),
    Copied,
    Stored(Box<RankImage>),
}

/// How to copy a share out of its rank's logs.
#[derive(Debug)]
pub struct Copying {
    /// It has no files yet.
    pub image: RankImage,
    /// The same in every line.
    pub startup: Vec<Excerpt>,
    pub rest: Vec<Excerpt>,
    /// Comes after the rest. It is taken at the cut, since a run of misses grows in place.
    pub last_event: Vec<Item>,
}

impl Manifest {
    /// The formats that have added a last field.
    pub const EXTENDED_IN: [u32; 1] = [2];

    /// Where the rank's output stood.
    pub fn marked(&self, rank: Rank) -> Marked {
        let point =
            self.ranks[rank.index()].record.as_ref().map(|record| record.summary.point()).unwrap_or_default();
        Marked { point, oldest: 0, marks: self.output[rank.index()].clone() }
    }

    /// Such a line holds the program's code too, and so fits no other program or arguments.
    pub fn has_snapshots(&self) -> bool {
        self.ranks.iter().flat_map(|image| &image.record).any(|record| record.summary.is_snapshot())
    }

    /// The sends and receives that lie before it.
    pub fn progress(&self) -> u64 {
        let tallies =
            self.ranks.iter().flat_map(|image| &image.record).flat_map(|record| &record.summary.tallies);
        tallies.map(|tally| tally.sent + tally.seen).sum()
    }

    /// Whether a job that starts from here may have to wait for messages to be sent again.
    pub fn starts_with_gaps(&self) -> bool {
        self.logs_have_gaps && !self.clean
    }
}

/// Whether a rank's state holds a message that its sender's share lacks. A line has no receipts to hold that send to.
pub(crate) fn awaits_repeated_sends(ranks: &[RankImage]) -> bool {
    let logged = |sender: Rank, receiver| {
        let counts = ranks.get(sender.index()).into_iter().flat_map(|image| &image.whole);
        counts.filter(|(to, _)| *to == receiver).map(|&(_, count)| count).sum()
    };
    ranks.iter().any(|image| {
        let mut consumed = image.record.iter().flat_map(|record| &record.summary.consumed);
        consumed.any(|(sender, messages)| messages.end() > logged(*sender, image.rank))
    })
}

impl Share {
    /// For a line that is not clean, every rank's events must be on hold since before the first
    /// rank's cut, and this rank's until this returns.
    pub fn cut(
        mut self,
        clean: bool,
        logs: &mut RankLogs<impl SpanIndex, impl EventArchive>,
    ) -> Result<Copying> {
        let summary = &mut self.record.summary;
        let first = summary.events.event;
        let (whole, events): (Vec<_>, _) = if clean {
            summary.events.misses = 0;
            (summary.sent().collect(), first)
        } else {
            // Messages first: each is committed after its event.
            let whole = logs.payloads.whole_messages()?.iter().map(|(&to, &count)| (to, count)).collect();
            (whole, logs.events.end().max(first))
        };
        let last = events.saturating_sub(1).max(first);
        let last_event = if last < events { Excerpt::Events(last..events).take(logs)? } else { Vec::new() };
        let (mut startup, mut rest) =
            (vec![Excerpt::Events(0..summary.startup.events)], vec![Excerpt::Events(first..last)]);
        for &(receiver, end) in &whole {
            let known = self.receivers.binary_search_by_key(&receiver, |entry| entry.0);
            let (startup_end, consumed) =
                known.map(|at| (self.receivers[at].1, self.receivers[at].2.clone())).unwrap_or_default();
            startup.push(Excerpt::messages(receiver, 0..startup_end.min(end), SeqSet::default()));
            rest.push(Excerpt::messages(receiver, startup_end..end, consumed));
        }
        let image =
            RankImage { rank: self.rank, record: Some(self.record), whole, events, files: Vec::new() };
        Ok(Copying { image, startup, rest, last_event })
    }
}

/// Of lines in the order of sealing, drops all but the newest two and the newest clean one.
pub fn retain(lines: &mut Vec<Manifest>) {
    let (clean, count, mut at) = (lines.iter().rposition(|line| line.clean), lines.len(), 0..);
    lines.retain(|_| at.next().is_some_and(|at| at + 2 >= count || Some(at) == clean));
}
