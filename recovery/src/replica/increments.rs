//! Which messages go to the buddy with a base. Each is sent once, however many bases need it.

use std::collections::BTreeMap;
use std::ops::Range;

use dalsegno_core::{Rank, Seq, SeqSet};
use dalsegno_logging::{Cursor, EventArchive, FileDigest, Result, SpanIndex};

use crate::checkpoint::Record;
use crate::image::{Excerpt, RankImage};
use crate::logs::RankLogs;

type Ranges = Vec<(Rank, Range<Seq>)>;

/// For each receiver, where its start-up ended and which later messages it will not need.
pub type Spared = BTreeMap<Rank, (Seq, SeqSet)>;

/// What one buddy has been sent of one rank.
#[derive(Clone, Default)]
pub struct Increments {
    /// How many messages to each receiver.
    sent: BTreeMap<Rank, Seq>,
    /// The first has start-up's events, and is kept. The others go once their messages are trimmed.
    files: Vec<((String, FileDigest), Ranges)>,
    /// How many those are. A rank that calls `restore` has more than its snapshots had.
    startup_events: u64,
    /// Of the file that is being sent.
    adding: Ranges,
}

impl Increments {
    pub fn file_name(rank: Rank, record: &Record) -> String {
        format!("rank-{rank}.log-{}", record.summary.number)
    }

    /// What the file that goes with this checkpoint must hold.
    pub fn begin(
        &mut self,
        record: &Record,
        spared: &Spared,
        logs: &mut RankLogs<impl SpanIndex, impl EventArchive>,
    ) -> Result<Vec<Excerpt>> {
        if self.startup_events != record.summary.startup.events {
            *self = Self { startup_events: record.summary.startup.events, ..Self::default() };
        }
        for (file, ranges) in self.files.split_off(self.files.len().min(1)) {
            let mut needed = false;
            for (receiver, range) in &ranges {
                let first = logs.payloads.first_kept(*receiver, Cursor::start_of(range.start))?;
                needed |= first.is_some_and(|first| first.seq < range.end);
            }
            self.files.extend(needed.then_some((file, ranges)));
        }
        let added = |(receiver, count): (Rank, Seq)| {
            let sent = self.sent.entry(receiver).or_default();
            (count > *sent).then(|| (receiver, std::mem::replace(sent, count)..count))
        };
        self.adding = record.summary.sent().filter_map(added).collect();
        let startup = self.files.is_empty().then_some(Excerpt::Events(0..record.summary.startup.events));
        let messages = |(receiver, range): &(Rank, Range<Seq>)| {
            let (startup_end, consumed) = spared.get(receiver).cloned().unwrap_or_default();
            let middle = startup_end.clamp(range.start, range.end);
            [(range.start..middle, SeqSet::default()), (middle..range.end, consumed)]
                .map(|(range, except)| Excerpt::messages(*receiver, range, except))
        };
        Ok(startup.into_iter().chain(self.adding.iter().flat_map(messages)).collect())
    }

    /// That file has been sent. Returns the base's image.
    pub fn finish(&mut self, rank: Rank, record: &Record, file: (String, FileDigest)) -> RankImage {
        self.files.push((file, std::mem::take(&mut self.adding)));
        RankImage {
            rank,
            record: Some(record.clone()),
            whole: record.summary.sent().collect(),
            events: record.summary.events.event,
            files: self.files.iter().map(|(file, _)| file.clone()).collect(),
        }
    }
}
