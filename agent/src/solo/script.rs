//! What one rank's replay is made of: where it can start, its events, and the messages that it was sent.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use dalsegno_core::{Fetch, Mail, Rank, Seq, SeqSet};
use dalsegno_logging::{BodyPart, Cursor, DiskSpan, EVENT_SIZE, LogMemory, PayloadStore, Storage};
use dalsegno_os::SharedFile;
use dalsegno_recovery::Counts;
use dalsegno_recovery::checkpoint::{Record, Summary};
use dalsegno_recovery::link::Past;

use super::memory::Memory;
use crate::error::During;
use crate::{KeptLogs, KeptRank, Result};

/// Something that a replay needs, and the logs no longer hold.
#[derive(Clone, Debug)]
pub enum Trimmed {
    Events(Range<u64>),
    Messages(Rank, Range<Seq>),
}

impl KeptLogs {
    /// The first thing that `rank` lacks in order to start from a checkpoint, or from its beginning.
    pub fn trimmed(&self, rank: &KeptRank, from: Option<&Summary>) -> Result<Option<Trimmed>> {
        let gaps_in_events = gaps(&rank.held_events()?, event_count(rank));
        let is_needed = |gap: &Range<u64>| {
            from.is_none_or(|from| gap.start < from.startup.events || gap.end > from.events.event)
        };
        let lacking_messages = self.ranks.values().find_map(|sender| {
            let nothing = SeqSet::default();
            let (startup_end, consumed) =
                from.and_then(|from| from.spent(sender.rank)).unwrap_or((0, &nothing));
            let mut gaps = gaps(&sender.held(rank.rank), sent(sender, rank.rank)).into_iter();
            let gap = gaps.find(|gap| gap.start < startup_end || !consumed.covers(gap.clone()))?;
            Some(Trimmed::Messages(sender.rank, gap))
        });
        Ok(lacking_messages.or(gaps_in_events.into_iter().find(is_needed).map(Trimmed::Events)))
    }
}

type SendersLog = PayloadStore<BTreeMap<(Rank, Cursor), DiskSpan>>;

pub(super) struct Script<'logs> {
    logs: &'logs KeptLogs,
    pub rank: &'logs KeptRank,
    pub past: Past,
    pub history: SharedFile,
    /// Those that have been read, by sender and receiver.
    channels: BTreeMap<(Rank, Rank), SendersLog>,
    /// The senders' logs have nothing in memory.
    no_memory: LogMemory,
}

impl<'logs> Script<'logs> {
    pub fn new(logs: &'logs KeptLogs, rank: &'logs KeptRank, from: Option<&Record>) -> Result<Self> {
        let from = from.map(|record| &record.summary);
        let history = SharedFile::create("dalsegno-history", 0).during("make room for a rank's history")?;
        let (startup, resumed) = from.map_or((0, 0), |from| (from.startup.events, from.events.event));
        let mut events = 0;
        for batch in rank.batches() {
            let batch = batch?;
            let offset =
                |event: u64| (event.clamp(batch.first, batch.end()) - batch.first) as usize * EVENT_SIZE;
            for part in [&batch.bytes[..offset(startup)], &batch.bytes[offset(resumed)..]] {
                history.append(part).during("copy a rank's history")?;
                events += (part.len() / EVENT_SIZE) as u64;
            }
        }
        let logged_from = logs.ranks.values().map(|sender| (sender.rank, sent(sender, rank.rank)));
        let past = Past {
            logged_to: rank.sent().to_vec(),
            logged_from: logged_from.filter(|&(_, count)| count > 0).collect(),
            events,
            checkpoint: from.cloned(),
            next_checkpoint: from.map_or(0, |from| from.number + 1),
            reached: rank.lives.iter().fold(Counts::ZERO, |reached, life| reached.furthest(life.reached)),
            ..Past::default()
        };
        let no_memory = Memory::create(&rank.job)?.log;
        Ok(Self { logs, rank, past, history, channels: BTreeMap::new(), no_memory })
    }

    /// The rank has been told of all that is logged, and nothing more will be. So some fetches get no answer.
    pub fn serve(&mut self, sender: Rank, fetch: Fetch) -> Result<Option<Mail>> {
        let (Some(kept), receiver) = (self.logs.ranks.get(&sender), self.rank.rank) else { return Ok(None) };
        let (count, eager_limit) = (sent(kept, receiver), self.rank.job.reach.eager_limit());
        let store = self.log(kept, receiver)?;
        Ok(match fetch {
            Fetch::Messages { from } if from < count => {
                Some(Mail::Messages { sender, messages: store.read_messages(receiver, from, eager_limit)? })
            }
            Fetch::Body { seq, origin, offset } if seq < count => {
                let BodyPart { origin, offset, crc, bytes } =
                    store.read_body(receiver, seq, origin, offset)?;
                Some(Mail::Body { sender, seq, origin, offset, crc, bytes })
            }
            _ => None,
        })
    }

    pub fn log(&mut self, sender: &KeptRank, receiver: Rank) -> Result<&mut SendersLog> {
        Ok(match self.channels.entry((sender.rank, receiver)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let (memory, file) = (self.no_memory.clone(), sender.payloads()?);
                let mut store =
                    PayloadStore::new(sender.rank, memory, Storage::Buffered, file, BTreeMap::new());
                store.take_up(sender.spans_to(receiver), sender.sent())?;
                place.insert(store)
            }
        })
    }
}

fn sent(sender: &KeptRank, receiver: Rank) -> Seq {
    sender.sent().iter().find(|&&(to, _)| to == receiver).map_or(0, |&(_, count)| count)
}

fn event_count(rank: &KeptRank) -> u64 {
    rank.closing.as_ref().map_or(0, |closing| closing.events)
}

/// What the `held` runs leave out of the numbers below `end`.
fn gaps(held: &[Range<u64>], end: u64) -> Vec<Range<u64>> {
    let starts = [0].into_iter().chain(held.iter().map(|run| run.end));
    let ends = held.iter().map(|run| run.start).chain([end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty()).collect()
}
