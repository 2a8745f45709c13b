//! What goes wrong: at random, or as a schedule says.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use dalsegno_core::Rank;
use dalsegno_recovery::agent::LineFile;
use dalsegno_recovery::{End, signal};

use super::cluster::{Cut, TERM};
use super::oracle::MessageId;
use super::plan::Plan;
use super::random::Random;
use super::world::World;
use super::{Mark, STOP_SIGNAL};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill(Rank),
    KillBoth(Rank, Rank),
    /// Its next incarnation changes a payload.
    KillAndChange(Rank),
    KillAndDamageCheckpoint(Rank),
    DamageDiskAndKill(Rank, Rank),
    /// The rank's share of the newest line.
    DamageLine(Rank),
    BreakLink(Rank, Rank),
    /// These three strike the block or node of the rank.
    KillAgent(Rank),
    Vanish(Rank),
    Cut {
        rank: Rank,
        from: Option<Rank>,
        lasts: Duration,
    },
    Heal,
    /// The job is resumed after each of these two, if that ends it.
    Signal(i32),
    KillCoordinator,
}

/// Each fault strikes as soon as its condition holds, and those before it have struck.
pub type Script = VecDeque<(Condition, Fault)>;
pub type Condition = fn(&World) -> bool;

#[derive(Default)]
pub struct Faults {
    pub script: Script,
    /// How many are still to strike at random.
    pub left: usize,
    odds: usize,
    /// None strikes until rank 0 has ended this round, or most would before any checkpoint.
    calm_round: Option<usize>,
    /// So many of them may each cost a node.
    nodes_left: usize,
    changes_payloads: bool,
    /// It changes one of the payloads that it repeats.
    pub fickle: Option<Rank>,
    /// What has been added to payloads.
    pub salts: BTreeMap<MessageId, u8>,
    pub damaged_a_disk: bool,
    pub damaged_a_line: bool,
    pub damaged_checkpoints: usize,
    pub killed_an_agent: bool,
    pub nodes_struck: usize,
    kills_before_joining: usize,
    /// Whether the job may be stopped, and resumed.
    stops: bool,
    /// Whether checkpoints may be damaged as they are written.
    writes_badly: bool,
    /// Whether one strikes while the job starts.
    strikes_at_start: bool,
}

impl Faults {
    pub fn scripted(script: Script) -> Self {
        Self { script, ..Self::default() }
    }

    pub fn at_random(plan: &Plan, random: &mut Random) -> Self {
        let changes_payloads = random.one_in(if plan.nodes == 1 { 3 } else { 8 });
        Self {
            left: random.pick(&[0, 2, 5, 5, 20]),
            odds: random.pick(&[100, 500, 500, 2000]),
            calm_round: (!random.one_in(4)).then(|| random.below(plan.rounds.len())),
            nodes_left: plan.nodes - 1,
            changes_payloads,
            stops: random.one_in(3),
            writes_badly: random.one_in(10),
            strikes_at_start: random.one_in(6),
            ..Self::default()
        }
    }
}

impl World {
    pub fn maybe_strike(&mut self) {
        if let Some(&(is_time, fault)) = self.faults.script.front() {
            if is_time(self) {
                self.faults.script.pop_front();
                self.strike(fault);
            }
        } else if self.faults.left > 0 && self.is_time_to_strike() {
            self.faults.left -= 1;
            let fault = self.choose_fault();
            self.strike(fault);
        }
    }

    pub fn maybe_damage(&mut self, payload: &mut [u8]) {
        let random = &mut self.site.random;
        if self.faults.left > 0 && !payload.is_empty() && random.one_in(300) {
            payload[random.below(payload.len())] ^= 1 << random.below(8);
            self.site.marks.hit(Mark::PayloadDamagedInTransit);
        }
    }

    pub fn damages_checkpoint(&mut self) -> bool {
        let damages = self.faults.writes_badly && self.site.random.one_in(10);
        self.faults.damaged_checkpoints += usize::from(damages);
        damages
    }

    fn is_time_to_strike(&mut self) -> bool {
        let (random, faults) = (&mut self.site.random, &mut self.faults);
        if faults.strikes_at_start {
            faults.strikes_at_start = !random.one_in(100);
            return !faults.strikes_at_start;
        }
        let is_time = random.one_in(faults.odds)
            && faults.calm_round.is_none_or(|round| self.oracle.has_ended_round(0, round));
        faults.calm_round.take_if(|_| is_time);
        is_time
    }

    fn choose_fault(&mut self) -> Fault {
        let (random, faults) = (&mut self.site.random, &mut self.faults);
        let [rank, other] = [(); 2].map(|()| Rank(random.below(self.site.plan.size) as u32));
        if faults.nodes_left > 0 && random.one_in(3) {
            faults.nodes_left -= 1;
            let lasts = TERM * random.pick(&[5, 12, 18, 25, 60]) / 10;
            let cut = |from| Fault::Cut { rank, from, lasts };
            return random.pick(&[Fault::KillAgent(rank), Fault::Vanish(rank), cut(None), cut(Some(other))]);
        }
        if faults.stops && random.one_in(3) {
            let signals = [STOP_SIGNAL, STOP_SIGNAL, signal::ENDING[0], signal::PASSED_ON[1]];
            return if random.one_in(3) {
                Fault::KillCoordinator
            } else {
                Fault::Signal(random.pick(&signals))
            };
        }
        match random.below(40) {
            0 => Fault::DamageDiskAndKill(rank, other),
            1 => Fault::DamageLine(rank),
            2..=5 => Fault::KillAndDamageCheckpoint(rank),
            6..=14 => Fault::BreakLink(rank, other),
            15..=19 => Fault::KillBoth(rank, other),
            20..=24 if self.site.plan.nodes == 1 => Fault::KillAgent(rank),
            25..=32 if faults.changes_payloads => Fault::KillAndChange(rank),
            _ => Fault::Kill(rank),
        }
    }

    fn strike(&mut self, fault: Fault) {
        let nodes: Vec<_> = self.agents.iter().map(|agent| self.site.cluster.node(agent.id)).collect();
        let blocks = self.site.plan.blocks.clone();
        let node = |rank| nodes[blocks.block_of(rank)];
        self.faults.killed_an_agent |= matches!(fault, Fault::KillAgent(_));
        self.faults.nodes_struck += usize::from(
            self.site.plan.nodes > 1
                && matches!(fault, Fault::KillAgent(_) | Fault::Vanish(_) | Fault::Cut { .. }),
        );
        match fault {
            Fault::Kill(rank) => _ = self.kill(rank),
            Fault::KillBoth(rank, other) => {
                if self.kill(rank) & self.kill(other) {
                    self.site.marks.hit(Mark::KillsAtOnce);
                }
            }
            Fault::KillAndChange(rank) => self.faults.fickle = self.kill(rank).then_some(rank),
            Fault::KillAndDamageCheckpoint(rank) => {
                if let Some(mut newest) =
                    self.kill(rank).then(|| self.rank(rank).checkpoints.last_entry()).flatten()
                {
                    newest.get_mut().is_damaged = true;
                    self.faults.damaged_checkpoints += 1;
                }
            }
            Fault::DamageDiskAndKill(rank, other) => {
                self.agents[blocks.block_of(rank)].logs[&rank].disk.damage(&mut self.site.random);
                self.faults.damaged_a_disk = true;
                self.kill(other);
            }
            Fault::DamageLine(rank) => {
                let (block, number) =
                    (blocks.block_of(rank), self.folder.lines.last().map_or(0, |line| line.number));
                let folder = self.site.lines.get_mut(&(self.site.disk_of(self.agents[block].id), number));
                let share = folder.and_then(|folder| folder.remove(&LineFile::Log.name(block)));
                self.faults.damaged_a_line |= share.is_some();
            }
            Fault::BreakLink(rank, other) if self.site.network.break_link(rank.index(), other.index()) => {
                self.site.marks.hit(Mark::LinkBroken);
            }
            Fault::BreakLink(rank, _) => _ = self.kill(rank),
            Fault::KillAgent(rank) => self.end_agent(blocks.block_of(rank)),
            Fault::Vanish(rank) => {
                self.site.cluster.vanished.insert(node(rank));
                self.site.marks.hit(Mark::NodeVanished);
                (0..blocks.count())
                    .filter(|&block| nodes[block] == node(rank))
                    .for_each(|block| self.end_agent(block));
            }
            Fault::Cut { rank, from, lasts } => {
                let until = self.site.now.saturating_add(lasts);
                self.site.cluster.cuts.push(Cut { node: node(rank), from: from.map(node), until });
            }
            Fault::Heal => self.site.cluster.cuts.clear(),
            Fault::Signal(signal) => self.launcher.signals.push_back(signal),
            // It may have printed all, and be about to remove its folder.
            Fault::KillCoordinator if self.witness.has_released_finalize => {}
            Fault::KillCoordinator => {
                self.site.marks.hit(Mark::CoordinatorKilled);
                self.resume();
            }
        }
    }

    /// Returns whether the rank was running.
    fn kill(&mut self, rank: Rank) -> bool {
        if !self.site.running[rank.index()] {
            return false;
        }
        // Behind a wrapper, a third such death in a row counts as the wrapper's doing.
        if self.site.plan.wrapper_status.is_some() && self.rank(rank).process.incarnation.is_none() {
            self.faults.kills_before_joining += 1;
            if self.faults.kills_before_joining > 2 {
                return false;
            }
        }
        let counts = self.logs(rank).control.counts();
        if self.witness.reached[rank.index()].is_beyond(&counts) {
            self.site.marks.hit(Mark::KillDuringReplay);
        }
        self.site.marks.hit(if self.witness.has_released_finalize {
            Mark::KillAfterFinalize
        } else {
            Mark::Kill
        });
        self.end_process(rank, End::Killed(9));
        true
    }
}
