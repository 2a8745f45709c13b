//! What a seed chooses before the job starts: the settings and the program.

use std::time::Duration;

use dalsegno_core::{Limits, Rank};
use dalsegno_logging::{Geometry, Storage};
use dalsegno_recovery::coordinator::Interval;
use dalsegno_recovery::protocol::Blocks;

use super::random::Random;

/// Which real transport the fake network behaves like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wires {
    /// Frames outlive both ends, and the log can be read.
    Rings,
    /// Frames are lost with their link, and payloads are streamed.
    Sockets,
    /// Frames are lost with their link, and reads take time.
    Rdma,
}

#[derive(Debug)]
pub struct Plan {
    pub size: usize,
    pub blocks: Blocks,
    /// Those beyond the blocks are spares.
    pub nodes: usize,
    pub shared_dir: bool,
    /// Within a block, and between two.
    near: Wires,
    far: Wires,
    pub preemption_odds: usize,
    pub link_capacity: usize,
    /// Of a link that can do everything.
    pub limits: Limits,
    pub storage: Storage,
    pub geometry: Geometry,
    pub early_completion: bool,
    pub undelivered_limit: u64,
    pub hold_limit: usize,
    /// Of the books that keep carries.
    pub page_size: usize,
    /// A log server's clock runs so much slower, or its periods would be over between any two steps.
    pub log_clock_divisor: u32,
    pub checkpoint_every: Interval,
    pub stop_timeout: Duration,
    /// Set if the ranks run behind a wrapper: what that exits with when its rank is killed.
    pub wrapper_status: Option<i32>,
    /// Whether a signal that ends the job ends its ranks.
    pub obeys_signals: bool,
    pub protects_files: bool,
    /// Whether some sends are.
    synchronous: bool,
    /// What the program's lesser choices are made from.
    pub choices: u64,
    pub rounds: Vec<Round>,
    /// So many rounds come before `restore`.
    pub startup: usize,
}

#[derive(Debug, Default)]
pub struct Round {
    /// Their tag is the round's number.
    pub messages: Vec<Message>,
    /// For each rank.
    pub styles: Vec<Style>,
    pub checkpoints: Vec<bool>,
    /// This rank makes no call until its messages of this round have been received.
    pub stays_away: Option<usize>,
    pub collective: Option<Collective>,
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub from: usize,
    pub to: usize,
    pub len: usize,
    pub synchronous: bool,
    /// It is received in this later round, so that others are consumed before it.
    pub deferred_to: Option<usize>,
}

/// How a rank takes a round's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Style {
    pub any_source: bool,
    pub method: Method,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Receive,
    TooSmallFirst,
    Probe,
    PollByProbe,
    PollByTest,
    WaitAny,
    CancelFirst,
}

#[derive(Clone, Copy, Debug)]
pub enum Collective {
    Barrier,
    Allreduce,
    Broadcast { root: usize, len: usize },
    SplitAndGather,
}

impl Plan {
    pub fn new(random: &mut Random) -> Self {
        let mut plan = Self::without_rounds(random);
        plan.add_rounds(random);
        plan
    }

    /// Three ranks on a node each, with spares. No rank needs another to be in the library.
    pub fn for_script(size: usize, random: &mut Random) -> Self {
        let mut plan = Self {
            size,
            blocks: Blocks::of_sizes(vec![1; size]),
            nodes: 6,
            early_completion: true,
            synchronous: false,
            undelivered_limit: u64::MAX,
            startup: 1,
            ..Self::without_rounds(random)
        };
        plan.limits.reads_program = false;
        plan.add_rounds(random);
        plan
    }

    pub fn is_mirrored(&self) -> bool {
        self.blocks.count() > 1
    }

    pub fn block_of(&self, rank: usize) -> usize {
        self.blocks.block_of(Rank(rank as u32))
    }

    pub fn wires(&self, a: usize, b: usize) -> Wires {
        if self.block_of(a) == self.block_of(b) { self.near } else { self.far }
    }

    pub fn limits_between(&self, a: usize, b: usize) -> Limits {
        let wires = self.wires(a, b);
        let reads_program = self.limits.reads_program && wires == Wires::Rdma;
        Limits { reads_log: wires != Wires::Sockets, reads_program, ..self.limits }
    }

    fn without_rounds(random: &mut Random) -> Self {
        let far = random.pick(&[Wires::Sockets, Wires::Rdma]);
        let sizes: &[&[usize]] = if random.one_in(2) {
            &[&[1], &[2], &[2], &[2], &[3], &[3], &[4]]
        } else {
            &[&[1, 1], &[1, 1], &[2, 1], &[1, 1, 1], &[1, 1, 1], &[2, 2], &[1, 2, 1], &[3, 1], &[1; 4]]
        };
        let blocks = Blocks::of_sizes(random.pick(sizes).iter().copied());
        let (eager_limit, fragment_size) = (random.pick(&[0, 16, 200]), random.pick(&[64, 300, 1500]));
        let limits = Limits {
            eager_limit,
            fragment_size,
            smallest_fragment: fragment_size,
            pipelined: !random.one_in(4),
            depth: random.pick(&[1, 2, 5]),
            max_payload: random.pick(&[fragment_size, fragment_size, 200]).max(eager_limit),
            reads_log: true,
            reads_program: far == Wires::Rdma && random.one_in(2),
        };
        Self {
            size: blocks.job_size(),
            nodes: blocks.count() + if blocks.count() > 1 { random.below(3) } else { 0 },
            blocks,
            shared_dir: !random.one_in(4),
            near: random.pick(&[Wires::Rings, far, far]),
            far,
            preemption_odds: random.pick(&[1, 3, 20]),
            synchronous: random.one_in(2),
            link_capacity: random.pick(&[1, 3, 50]),
            limits,
            storage: random.pick(&[Storage::Buffered, Storage::Buffered, Storage::Direct]),
            geometry: Geometry {
                segment_size: 4096,
                segments: random.pick(&[4, 6, 16]),
                events: random.pick(&[16, 200]),
            },
            early_completion: !random.one_in(4),
            undelivered_limit: random.pick(&[1000, 10_000, u64::MAX, u64::MAX]),
            hold_limit: random.pick(&[0, 1500, usize::MAX]),
            page_size: random.pick(&[200, 600, 2048]),
            log_clock_divisor: random.pick(&[10, 200]),
            checkpoint_every: random.pick(&[
                Interval::Never,
                Interval::Never,
                Interval::Every(Duration::from_secs(2)),
            ]),
            stop_timeout: Duration::from_secs(random.pick(&[1, 1000, 1000])),
            wrapper_status: random.pick(&[None, None, None, Some(0), Some(137)]),
            obeys_signals: !random.one_in(4),
            protects_files: random.one_in(3),
            choices: random.below(usize::MAX) as u64,
            rounds: Vec::new(),
            startup: random.below(3),
        }
    }

    fn add_rounds(&mut self, random: &mut Random) {
        let rounds = self.startup + 2 + random.below(8);
        self.rounds = (0..rounds).map(|number| self.round(random, number, rounds)).collect();
    }

    fn round(&self, random: &mut Random, number: usize, rounds: usize) -> Round {
        let Self { size, synchronous, .. } = *self;
        let message = |random: &mut Random| {
            let deferred = self.early_completion && number + 1 < rounds && random.one_in(6);
            Message {
                from: random.below(size),
                to: random.below(size),
                len: self.length(random),
                synchronous: synchronous && !deferred && random.one_in(3),
                deferred_to: deferred.then(|| number + 1 + random.below(rounds - number - 1)),
            }
        };
        let methods = [Method::Receive, Method::TooSmallFirst, Method::Probe, Method::PollByProbe];
        let methods = [&methods[..], &[Method::PollByTest, Method::WaitAny, Method::CancelFirst]].concat();
        // Acknowledgements need the receiver's library, so a rank can stay away only where none is due.
        let needs_no_acks = !synchronous && self.early_completion && self.undelivered_limit == u64::MAX;
        let collectives = [
            Collective::Barrier,
            Collective::Allreduce,
            Collective::Broadcast { root: random.below(size), len: self.length(random) },
            Collective::SplitAndGather,
        ];
        Round {
            messages: (0..random.below(3 * size + 1)).map(|_| message(random)).collect(),
            styles: (0..size)
                .map(|_| Style { any_source: random.one_in(2), method: random.pick(&methods) })
                .collect(),
            checkpoints: (0..size).map(|_| random.one_in(2)).collect(),
            stays_away: (needs_no_acks && !self.limits.reads_program).then(|| random.below(size)),
            collective: random.one_in(4).then(|| random.pick(&collectives)),
        }
    }

    /// Just below, at or just above a threshold.
    pub fn length(&self, random: &mut Random) -> usize {
        let Limits { eager_limit, fragment_size, .. } = self.limits;
        let beyond_the_pool = if fragment_size > 64 && random.one_in(3) { 20_000 } else { 40 };
        let thresholds =
            [1, 8, eager_limit, eager_limit, fragment_size, 3 * fragment_size, 4096 - 120, beyond_the_pool];
        (random.pick(&thresholds) + random.below(3)).saturating_sub(1)
    }
}
