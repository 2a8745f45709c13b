//! The frames between ranks. They are delayed at will, and never reordered on one link.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dalsegno_core::{Header, Loan};

use super::plan::Wires;

pub type Packet = (Header, Vec<u8>);

pub struct Network {
    wires: Wires,
    capacity: usize,
    size: usize,
    /// By sender and receiver.
    links: Vec<Link>,
    /// For each rank: the peers whose loss its next poll reports.
    pub losses: Vec<BTreeSet<usize>>,
    /// Losses that have happened and that the first rank of the pair cannot see yet.
    unnoticed: BTreeSet<(usize, usize)>,
    /// By owner and key.
    pub pins: BTreeMap<(usize, u64), Loan>,
    pub pins_made: u64,
}

#[derive(Default)]
struct Link {
    travelling: VecDeque<Packet>,
    arrived: VecDeque<Packet>,
    /// Its sender has yet to act on a break, so what it sends vanishes.
    severed: bool,
    used: bool,
}

impl Network {
    pub fn new(wires: Wires, capacity: usize, size: usize) -> Self {
        Self {
            wires,
            capacity,
            size,
            links: std::iter::repeat_with(Link::default).take(size * size).collect(),
            losses: vec![BTreeSet::new(); size],
            unnoticed: BTreeSet::new(),
            pins: BTreeMap::new(),
            pins_made: 0,
        }
    }

    pub fn has_room(&mut self, from: usize, to: usize) -> bool {
        let capacity = self.capacity;
        let link = self.link(from, to);
        link.travelling.len() + link.arrived.len() < capacity
    }

    pub fn send(&mut self, from: usize, to: usize, packet: Packet) {
        let is_instant = self.wires == Wires::Rings;
        let link = self.link(from, to);
        link.used = true;
        match (link.severed, is_instant) {
            (true, _) => {}
            (false, true) => link.arrived.push_back(packet),
            (false, false) => link.travelling.push_back(packet),
        }
    }

    /// The frame stays until it is popped, as a consumer may die while it handles one.
    pub fn peek(&mut self, from: usize, to: usize) -> Option<Packet> {
        self.link(from, to).arrived.front().cloned()
    }

    pub fn pop(&mut self, from: usize, to: usize) {
        self.link(from, to).arrived.pop_front();
    }

    /// Moves one frame on, and lets one end see a break.
    pub fn advance(&mut self, from: usize, to: usize, reveal: bool) {
        let link = self.link(from, to);
        link.arrived.extend(link.travelling.pop_front());
        if reveal && self.unnoticed.remove(&(from, to)) {
            self.losses[from].insert(to);
        }
    }

    /// Returns whether there was a link to break.
    pub fn break_link(&mut self, a: usize, b: usize) -> bool {
        let exists = self.wires != Wires::Rings && (self.link(a, b).used || self.link(b, a).used);
        for (from, to) in [(a, b), (b, a)].into_iter().filter(|_| exists) {
            let link = self.link(from, to);
            link.travelling.clear();
            (link.severed, link.used) = (true, false);
            self.unnoticed.insert((from, to));
        }
        exists
    }

    /// `from` has heard of a loss or a restart, and its next frame opens a new link.
    pub fn reopen(&mut self, from: usize, to: usize) {
        self.link(from, to).severed = false;
    }

    pub fn is_severed(&mut self, a: usize, b: usize) -> bool {
        self.link(a, b).severed || self.link(b, a).severed
    }

    pub fn rank_died(&mut self, rank: usize) {
        self.pins.retain(|&(owner, _), _| owner != rank);
        for peer in (0..self.size).filter(|_| self.wires != Wires::Rings).collect::<Vec<_>>() {
            self.break_link(rank, peer);
            self.link(peer, rank).arrived.clear();
            self.unnoticed.remove(&(rank, peer));
            self.reopen(rank, peer);
        }
        self.losses[rank].clear();
    }

    fn link(&mut self, from: usize, to: usize) -> &mut Link {
        &mut self.links[from * self.size + to]
    }
}
