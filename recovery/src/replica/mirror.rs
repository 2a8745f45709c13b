//! Which of a rank's events go to the buddy, and when. All that have gathered share one round trip.

use std::sync::atomic::Ordering;

use dalsegno_logging::{EventArchive, EventBatch, LogMemory, Result, SpanIndex};

use crate::image::{Excerpt, Item};
use crate::logs::RankLogs;
use crate::peer::{Receipt, Shipment};

/// Stands for the events up to some moment.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(u64);

pub struct Mirror {
    memory: LogMemory,
    /// Whether anything has to wait for a buddy.
    needed: bool,
    /// Its block, and the replica's generation.
    buddy: Option<(usize, u64)>,
    /// The first event that the buddy's base needs. Nothing is shipped until it has a base.
    floor: Option<u64>,
    shipped: u64,
    last: Receipt,
    /// The newest shipment that a buddy has confirmed.
    confirmed: u64,
    /// The next shipment does not wait for its time.
    urgent: bool,
    whole: bool,
}

impl Mirror {
    pub fn new(memory: LogMemory, needed: bool) -> Self {
        let (buddy, floor, shipped, last, confirmed, urgent, whole) = Default::default();
        Self { memory, needed, buddy, floor, shipped, last, confirmed, urgent, whole }
    }

    /// With `None`, nothing waits for a buddy any more.
    pub fn reset(&mut self, buddy: Option<(usize, u64)>) {
        (self.needed, self.buddy, self.floor, self.shipped) = (buddy.is_some(), buddy, None, 0);
        (self.urgent, self.whole) = (true, false);
        self.memory.secured().store(if self.needed { 0 } else { u64::MAX }, Ordering::Release);
    }

    /// The buddy holds a base that needs the events from `floor` on, or knows that there is none.
    /// Returns whether that makes the replica whole.
    pub fn follow_base(&mut self, generation: u64, floor: Option<u64>) -> bool {
        if !self.is_generation(generation) {
            return false;
        }
        self.floor = floor;
        let was_whole = self.whole;
        if floor.is_none() {
            self.reset(None);
        }
        floor.is_none() && !was_whole
    }

    /// Whether events are being shipped.
    pub fn is_following(&self) -> bool {
        self.floor.is_some()
    }

    /// Has the events so far shipped at once.
    pub fn demand(&mut self) -> Ticket {
        self.urgent = true;
        Ticket(self.last.shipment + 1)
    }

    /// Whether those events would outlive this node, as far as anything can.
    pub fn is_secured(&self, Ticket(shipment): Ticket) -> bool {
        !self.needed || self.confirmed >= shipment
    }

    /// Returns whether this makes the replica whole.
    pub fn take_receipt(&mut self, generation: u64, receipt: Receipt) -> bool {
        if !self.is_generation(generation) {
            return false;
        }
        self.memory.secured().fetch_max(receipt.secured, Ordering::Release);
        self.confirmed = receipt.shipment;
        !std::mem::replace(&mut self.whole, true)
    }

    /// What is to be sent now, and to which block. Events that nobody waits for go only when it `is_time`.
    pub fn ship(
        &mut self,
        logs: &mut RankLogs<impl SpanIndex, impl EventArchive>,
        is_time: bool,
    ) -> Result<Vec<(usize, Shipment)>> {
        let mut shipments = Vec::new();
        let Some(((block, generation), floor)) = self.buddy.zip(self.floor) else { return Ok(shipments) };
        // Read before the events, so that those below it are final.
        let secured = self.memory.to_secure().load(Ordering::Acquire);
        let awaited = std::mem::take(&mut self.urgent) || secured > self.last.secured;
        if !(awaited || (is_time && logs.events.end() > self.shipped)) {
            return Ok(shipments);
        }
        // Read before the events, so that a withdrawn one is among those.
        let notes = self.memory.notes();
        self.last = Receipt { shipment: self.last.shipment + 1, secured };
        // The last one shipped may be a run of misses that has grown since.
        let first = self.shipped.saturating_sub(1).max(floor);
        self.shipped = logs.events.end().max(first);
        let mut excerpt = Excerpt::Events(first..self.shipped);
        while let Some(Item::Events { first, bytes, .. }) = excerpt.take(logs)?.pop() {
            let receipt = excerpt.is_done().then_some(self.last);
            let sealed = EventBatch { first, bytes }.seal();
            shipments.push((block, Shipment { generation, sealed, receipt, notes: notes.clone() }));
            if receipt.is_some() {
                break;
            }
        }
        Ok(shipments)
    }

    fn is_generation(&self, generation: u64) -> bool {
        self.buddy.is_some_and(|(_, current)| current == generation)
    }
}
