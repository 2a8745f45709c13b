//! The buddy's side: what is kept of other blocks' ranks, and handed to the agent that replaces theirs.
//! Each replica has a folder, whose files are named here.

use std::collections::{BTreeMap, BTreeSet};

use dalsegno_core::Rank;
use dalsegno_logging::{EventBatch, Result};

use crate::causal::Serial;
use crate::image::RankImage;
use crate::peer::{Parcel, PeerMessage, Shipment};
use crate::replica::{Absent, Base, Rest};

#[derive(Default)]
pub struct ReplicaStore {
    /// By block, each with its generation.
    replicas: BTreeMap<usize, (u64, BTreeMap<Rank, Held>)>,
    /// The blocks and generations that take nothing more.
    frozen: BTreeSet<(usize, u64)>,
}

#[derive(Default)]
struct Held {
    base: Option<RankImage>,
    /// Of the last whole shipment.
    notes: Vec<u8>,
    /// `None` until the events have caught up since the first base.
    through: Option<Serial>,
    /// Files of sealed batches, each with the end of its events.
    events: Vec<(String, u64)>,
    /// A new file begins with each base, so that earlier ones can go.
    bases_taken: u64,
}

/// Where a shipment is to be appended, and what is to be sent once it is there.
pub struct Stored {
    pub file: String,
    pub answer: Option<Parcel>,
}

pub struct HandedOut {
    pub base: RankImage,
    /// The files of the batches since, in order.
    pub events: Vec<String>,
    pub rest: Rest,
}

impl ReplicaStore {
    /// `None` if a later generation is here. Otherwise the one that this replaces, if any.
    pub fn open(&mut self, block: usize, generation: u64) -> Option<Option<u64>> {
        let is_newer = self.replicas.get(&block).is_none_or(|&(held, _)| held < generation);
        tracing::debug!(block, generation, is_newer, "a replica is offered");
        is_newer
            .then(|| self.replicas.insert(block, (generation, BTreeMap::new())).map(|(earlier, _)| earlier))
    }

    pub fn holds(&self, block: usize, generation: u64) -> bool {
        self.replicas.get(&block).is_some_and(|&(held, _)| held == generation)
    }

    /// Each block and generation.
    pub fn replicas(&self) -> impl Iterator<Item = (usize, u64)> {
        self.replicas.iter().map(|(&block, &(generation, _))| (block, generation))
    }

    /// The files of a deposit's bases have come. Returns the names of those that are no longer needed.
    pub fn take_bases(&mut self, replica: (usize, u64), bases: Vec<(Rank, Base<RankImage>)>) -> Vec<String> {
        bases.into_iter().flat_map(|(rank, base)| self.take_base(replica, rank, base)).collect()
    }

    fn take_base(
        &mut self,
        (block, generation): (usize, u64),
        rank: Rank,
        base: Base<RankImage>,
    ) -> Vec<String> {
        let Some(ranks) = self.ranks(block, generation) else { return Vec::new() };
        let base = match base {
            Base::Beginning => Some(RankImage::beginning(rank)),
            Base::Checkpoint(image) => Some(image),
            Base::Void => None,
        };
        let held = ranks.entry(rank).or_default();
        let kept: Vec<_> = base.iter().flat_map(RankImage::all_files).map(|(name, _)| name).collect();
        let floor = base.as_ref().map_or(u64::MAX, |image| image.events);
        let earlier = std::mem::replace(&mut held.base, base);
        held.bases_taken += 1;
        let files = earlier
            .iter()
            .flat_map(RankImage::all_files)
            .map(|(name, _)| name)
            .filter(|name| !kept.contains(name));
        files.chain(held.events.extract_if(.., |(_, end)| *end <= floor).map(|(name, _)| name)).collect()
    }

    /// `None` if they belong to no replica that is held.
    pub fn take_events(&mut self, block: usize, rank: Rank, shipment: &Shipment) -> Result<Option<Stored>> {
        let &Shipment { generation, receipt, ref sealed, ref notes } = shipment;
        let Some(held) = self.ranks(block, generation).and_then(|ranks| ranks.get_mut(&rank)) else {
            return Ok(None);
        };
        let (file, end) =
            (format!("rank-{rank}.batches-{}", held.bases_taken), EventBatch::open(sealed)?.end());
        let earlier = held.events.pop_if(|(last, _)| *last == file).map_or(0, |(_, end)| end);
        held.events.push((file.clone(), end.max(earlier)));
        if let Some(receipt) = receipt {
            (held.notes, held.through) = (notes.clone(), held.through.max(receipt.through));
        }
        Ok(Some(Stored {
            file,
            answer: receipt.map(|receipt| (rank, PeerMessage::Secured { generation, receipt })),
        }))
    }

    /// Its ranks are about to be handed out one by one, and must fit together. What the lost node had sent may still be coming.
    pub fn freeze(&mut self, replica: (usize, u64)) {
        self.frozen.insert(replica);
    }

    pub fn hand_out(
        &self,
        (block, generation): (usize, u64),
        rank: Rank,
    ) -> std::result::Result<HandedOut, Absent> {
        let ranks = self.replicas.get(&block).filter(|(held, _)| *held == generation);
        let held = ranks.and_then(|(_, ranks)| ranks.get(&rank)).ok_or(Absent::NotYetCopied)?;
        let through =
            ranks.iter().flat_map(|(_, ranks)| ranks.values()).filter_map(|held| held.through).max();
        Ok(HandedOut {
            base: held.base.clone().ok_or(Absent::Void)?,
            events: held.events.iter().map(|(name, _)| name.clone()).collect(),
            rest: Rest {
                notes: held.notes.clone(),
                through: held.through.and(through).ok_or(Absent::NotYetCopied)?,
            },
        })
    }

    fn ranks(&mut self, block: usize, generation: u64) -> Option<&mut BTreeMap<Rank, Held>> {
        let is_open = !self.frozen.contains(&(block, generation));
        self.replicas
            .get_mut(&block)
            .filter(|(held, _)| *held == generation && is_open)
            .map(|(_, ranks)| ranks)
    }
}
