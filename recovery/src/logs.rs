//! One rank's logs at their agent's end: serving them, and telling receivers when to help themselves.

use std::collections::BTreeMap;
use std::ops::Range;

use dalsegno_core::{Fetch, Mail, Rank, Seq};
use dalsegno_logging::{BodyPart, EventArchive, EventStore, PayloadStore, Result, SpanIndex};

use crate::checkpoint::Summary;
use crate::link::Past;
use crate::{Asker, Control, Parcel, PeerMessage};

/// After so many ticks in which the rank was never away, it has to wake its log server itself.
const WATCHFUL_TICKS: u32 = 50;
/// A checkpoint frees what the one before it consumed, so the pool must hold a few intervals.
const PRESSURE_STEP: f64 = 0.25;

pub struct RankLogs<I, A> {
    pub payloads: PayloadStore<I>,
    pub events: EventStore<A>,
    /// The ranks that can read the log's memory without this rank's help.
    pub neighbours: Range<u32>,
    rank: Rank,
    control: Control,
    eager_limit: usize,
    /// The highest count that each receiver has been told.
    told: BTreeMap<Rank, Seq>,
    /// Messages whose receivers wait for them to become whole.
    watches: Vec<(Rank, Seq)>,
    /// Restarted receivers, each with its restart's serial number. Until the rank has heard of that
    /// restart, it may be sending to the dead.
    followed: BTreeMap<Rank, u64>,
    absences: u64,
    watchful_ticks: u32,
    running: bool,
    pressure_at: f64,
    events_spilled: bool,
}

impl<I: SpanIndex, A: EventArchive> RankLogs<I, A> {
    pub fn new(
        rank: Rank,
        payloads: PayloadStore<I>,
        events: EventStore<A>,
        control: Control,
        eager_limit: usize,
    ) -> Self {
        Self {
            payloads,
            events,
            neighbours: 0..0,
            rank,
            control,
            eager_limit,
            told: BTreeMap::new(),
            watches: Vec::new(),
            followed: BTreeMap::new(),
            absences: 0,
            watchful_ticks: 0,
            running: false,
            pressure_at: PRESSURE_STEP,
            events_spilled: false,
        }
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// One step of storage work. Returns whether there was any, which the rank may be waiting for.
    pub fn tend(&mut self) -> Result<bool> {
        let spilled = self.events.tend()?;
        self.events_spilled |= spilled;
        Ok(self.payloads.tend()? | spilled)
    }

    /// Whether checkpoints should fall due, to keep the logs in memory. True once for each step.
    pub fn take_pressure(&mut self) -> bool {
        let filling = self.payloads.turnover() >= self.pressure_at && self.payloads.fill() >= PRESSURE_STEP;
        if filling {
            self.pressure_at = self.payloads.turnover() + PRESSURE_STEP;
        }
        std::mem::take(&mut self.events_spilled) | filling
    }

    /// The answer to a fetch. A watch is answered later, by [`RankLogs::tick`].
    pub fn serve(&mut self, asker: Asker, fetch: Fetch) -> Result<Option<Parcel>> {
        let (sender, receiver) = (self.rank, asker.0);
        let mail = match fetch {
            Fetch::Messages { from: seq } | Fetch::Body { seq, .. }
                if seq >= self.payloads.whole_to(receiver)? =>
            {
                Some(Mail::Lost { sender, fetch })
            }
            Fetch::Messages { from } => {
                let mut messages = self.payloads.read_messages(receiver, from, self.eager_limit)?;
                if self.neighbours.contains(&receiver.0) {
                    self.payloads.locate(receiver, &mut messages)?;
                }
                Some(Mail::Messages { sender, messages })
            }
            Fetch::Body { seq, origin, offset } => {
                let BodyPart { origin, offset, crc, bytes } =
                    self.payloads.read_body(receiver, seq, origin, offset)?;
                Some(Mail::Body { sender, seq, origin, offset, crc, bytes })
            }
            Fetch::Check { seq } => {
                let count = self.payloads.whole_to(receiver)?;
                (count > seq).then_some(Mail::Logged { sender, count })
            }
            Fetch::Watch { seq } => {
                self.watches.push((receiver, seq));
                None
            }
        };
        Ok(mail.map(|mail| (receiver, PeerMessage::Answer(asker.1, mail))))
    }

    /// Drops what `receiver` cannot ask for again, now that this is its oldest kept checkpoint.
    pub fn trim(&mut self, receiver: Rank, oldest: &Summary) -> Result<()> {
        if receiver == self.rank {
            self.events.trim(oldest.startup.events..oldest.events.event)?;
        }
        match oldest.spent(self.rank) {
            Some((startup_end, consumed)) if consumed.end() > startup_end => {
                self.payloads.trim(receiver, startup_end, consumed.clone())
            }
            _ => Ok(()),
        }
    }

    /// Hands `take` the encoded events that a rank restarting from `checkpoint` repeats, and returns
    /// their number.
    pub fn read_history(&self, checkpoint: Option<&Summary>, mut take: impl FnMut(&[u8])) -> Result<u64> {
        let (startup, resumed) =
            checkpoint.map_or((0, 0), |summary| (summary.startup.events, summary.events.event));
        let later = resumed..self.events.end().max(resumed);
        self.events.read(0..startup, &mut take)?;
        self.events.read(later.clone(), &mut take)?;
        Ok(startup + (later.end - later.start))
    }

    /// An incarnation joins. Adds what the logs know to its past, and hands `take` the events of its history.
    pub fn rank_started(&mut self, past: &mut Past, take: impl FnMut(&[u8])) -> Result<()> {
        self.running = true;
        past.logged_to = self.payloads.whole_messages()?.iter().map(|(&to, &count)| (to, count)).collect();
        past.events = self.read_history(past.checkpoint.as_ref(), take)?;
        Ok(())
    }

    /// Whatever the rank had not pushed, nobody will now.
    pub fn rank_ended(&mut self) -> Result<Vec<Parcel>> {
        self.running = false;
        self.followed.clear();
        self.payloads.close_incarnation()?;
        self.notices(|_, _| true)
    }

    /// Returns how many messages are whole for the restarted receiver. Ticks tell it of later ones.
    pub fn receiver_restarted(&mut self, receiver: Rank, serial: u64) -> Result<Seq> {
        self.watches.retain(|watch| watch.0 != receiver);
        if self.running {
            self.followed.insert(receiver, serial);
        }
        let count = self.payloads.whole_to(receiver)?;
        self.told.insert(receiver, count);
        Ok(count)
    }

    /// Whether [`RankLogs::tick`] must be called, about once a millisecond.
    pub fn wants_ticks(&self) -> bool {
        let watchful = self.watchful_ticks > 0 || self.control.absences() != self.absences;
        watchful || !self.watches.is_empty() || !self.followed.is_empty()
    }

    pub fn tick(&mut self) -> Result<Vec<Parcel>> {
        let absences = self.control.absences();
        let unchanged = std::mem::replace(&mut self.absences, absences) == absences;
        // Away with a backlog for a whole tick. Later ticks of the same absence add nothing.
        let absent = unchanged && absences % 2 == 1 && self.watchful_ticks == WATCHFUL_TICKS;
        self.watchful_ticks = if unchanged { self.watchful_ticks.saturating_sub(1) } else { WATCHFUL_TICKS };
        self.control.set_watched(self.watchful_ticks > 0);

        let seen = self.control.restarts_seen();
        self.followed.retain(|_, serial| *serial > seen);
        if !absent && self.watches.is_empty() && self.followed.is_empty() {
            return Ok(Vec::new());
        }
        let (watches, followed) = (self.watches.clone(), self.followed.clone());
        let notices = self.notices(|receiver, count| {
            let awaited = watches.iter().any(|&(watcher, seq)| watcher == receiver && seq < count);
            absent || awaited || followed.contains_key(&receiver)
        })?;
        self.watches.retain(|(receiver, seq)| self.told.get(receiver).is_none_or(|told| told <= seq));
        Ok(notices)
    }

    fn notices(&mut self, wanted: impl Fn(Rank, Seq) -> bool) -> Result<Vec<Parcel>> {
        let mut notices = Vec::new();
        for (&receiver, &count) in self.payloads.whole_messages()? {
            let told = self.told.entry(receiver).or_default();
            if count > *told && wanted(receiver, count) {
                *told = count;
                notices.push((receiver, PeerMessage::Logged { sender: self.rank, count }));
            }
        }
        Ok(notices)
    }
}
