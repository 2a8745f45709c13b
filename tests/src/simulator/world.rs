//! The scheduler, which also strikes the faults and checks the ending.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult};
use dalsegno_core::{Mail, Rank};
use dalsegno_recovery::link::Letter;
use dalsegno_recovery::{Decision, End, Life, Outcome as JobOutcome, Supervisor};

use super::agent::{Agent, Outcome, Welcome};
use super::network::Network;
use super::oracle::Oracle;
use super::parts::Process;
use super::plan::Plan;
use super::random::Random;
use super::{Mark, Marks, program};

/// A job that takes more steps than this hangs. The longest that end take a small part of it.
const STEP_BOUND: u64 = 5_000_000;
const STACK: usize = 256 << 10;

pub struct World {
    pub plan: Rc<Plan>,
    pub random: Random,
    pub network: Network,
    pub agent: Agent,
    pub oracle: Oracle,
    pub marks: Marks,
    supervisor: Supervisor,
    preemption_odds: usize,
    /// How many faults are still to strike.
    faults: usize,
    fault_odds: usize,
    disk_is_faulty: bool,
}

enum Slot {
    Running(Coroutine<(), (), dalsegno_core::Result<()>>),
    /// Its process is gone, and its agent has yet to notice.
    Ended(End),
    Gone,
}

struct Simulation {
    world: Rc<RefCell<World>>,
    slots: Vec<Slot>,
    /// How often each rank's process, attendant, keeper and network get a turn.
    turns: Vec<(usize, usize)>,
}

pub fn run(seed: u64) -> Result<Marks, String> {
    let mut simulation = Simulation::new(seed);
    let ended = catch_unwind(AssertUnwindSafe(|| simulation.run()));
    simulation.slots.clear();
    let mut world = simulation.world.borrow_mut();
    if world.agent.ranks.iter().any(|rank| rank.disk.platter().reads > 0) {
        world.marks.hit(Mark::SegmentReadFromDisk);
    }
    match ended {
        Ok(Ok(())) => {}
        Ok(Err(why)) if world.disk_is_faulty && why.contains("the simulated disk") => {
            world.marks.hit(Mark::StoppedByDiskFault)
        }
        Ok(Err(why)) => return Err(why),
        Err(panic) => return Err(panic.downcast::<String>().map_or("a check failed".into(), |why| *why)),
    }
    Ok(std::mem::take(&mut world.marks))
}

impl World {
    pub fn preempts(&mut self) -> bool {
        self.random.one_in(self.preemption_odds)
    }

    pub fn maybe_damage(&mut self, payload: &mut [u8]) {
        if self.faults > 0 && !payload.is_empty() && self.random.one_in(300) {
            payload[self.random.below(payload.len())] ^= 1 << self.random.below(8);
            self.marks.hit(Mark::PayloadDamagedInTransit);
        }
    }

    pub fn admit(&mut self, rank: usize) -> Outcome<Welcome> {
        assert_eq!(self.supervisor.handle_attached(Rank(rank as u32)), None);
        self.agent.admit(rank, &mut self.marks)
    }

    fn finalizing(&mut self, rank: usize) {
        if self.supervisor.handle_finalizing(Rank(rank as u32)) == Some(Decision::ReleaseFinalize) {
            self.agent.tell_all(&Letter::Mail(Mail::AllFinalizing));
        }
    }

    fn check_ending(&mut self) {
        self.oracle.check_all_delivered(self.plan.rounds.iter().map(|round| round.messages.len()).sum());
        for rank in &mut self.agent.ranks {
            let output = String::from_utf8_lossy(&rank.output);
            let rounds = output.lines().map(|line| line.split(' ').next().unwrap().parse::<usize>().unwrap());
            assert!(rounds.eq(0..self.plan.rounds.len()), "output is missing or doubled: {output}");
            assert_eq!(rank.filter.take_differing(), b"", "a replayed line differed");
        }
    }
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        let plan = Rc::new(Plan::new(&mut random));
        let actors = (0..plan.size).flat_map(|rank| (0..4).map(move |role| (rank, role)));
        let turns = actors.flat_map(|actor| vec![actor; random.pick(&[1, 3, 3, 10])]).collect();
        let world = World {
            network: Network::new(plan.wires, plan.link_capacity, plan.size),
            agent: Agent::new(&plan),
            oracle: Oracle::default(),
            marks: Marks::default(),
            supervisor: Supervisor::new(plan.size, Some(u32::MAX)),
            preemption_odds: random.pick(&[1, 3, 20]),
            faults: random.pick(&[0, 2, 5, 20]),
            fault_odds: random.pick(&[100, 500, 2000]),
            disk_is_faulty: false,
            random,
            plan,
        };
        let (size, world) = (world.plan.size, Rc::new(RefCell::new(world)));
        Self { slots: (0..size).map(|rank| start(&world, rank)).collect(), world, turns }
    }

    fn run(&mut self) -> Outcome {
        for _ in 0..STEP_BOUND {
            let mut world = self.world.borrow_mut();
            let World { random, agent, network, marks, faults, fault_odds, .. } = &mut *world;
            let ((rank, role), choice) = (random.pick(&self.turns), random.below(1 << 20));
            if *faults > 0 && random.one_in(*fault_odds) {
                *faults -= 1;
                drop(world);
                self.strike(rank);
                continue;
            }
            match role {
                0 => {
                    drop(world);
                    if self.step_process(rank)? {
                        self.world.borrow_mut().check_ending();
                        return Ok(());
                    }
                }
                1 if agent.attend(rank, choice % 2 == 0) => world.finalizing(rank),
                1 => {}
                2 => agent.keep(rank, choice, marks)?,
                _ => network.advance(rank, choice % self.slots.len(), choice % 7 == 0),
            }
        }
        Err("the job hangs".into())
    }

    /// Returns whether the job is over.
    fn step_process(&mut self, rank: usize) -> Outcome<bool> {
        let end = match &mut self.slots[rank] {
            Slot::Gone => return Ok(false),
            Slot::Ended(end) => *end,
            Slot::Running(process) => {
                if let CoroutineResult::Return(ended) = process.resume(()) {
                    ended.map_err(|error| format!("rank {rank}: {error}"))?;
                    self.end(rank, End::Exited(0));
                }
                return Ok(false);
            }
        };
        let world = &mut *self.world.borrow_mut();
        if world.agent.bury(rank, &mut world.marks)? {
            world.finalizing(rank);
        }
        let life = Life { end, reached: world.agent.ranks[rank].control.counts(), drilled: false };
        self.slots[rank] = match world.supervisor.handle_end(Rank(rank as u32), life) {
            None => Slot::Gone,
            Some(Decision::Restart { rank: restarted, incarnation }) if restarted.index() == rank => {
                world.agent.restart(restarted, incarnation);
                start(&self.world, rank)
            }
            Some(Decision::Finish(JobOutcome::Success)) => return Ok(true),
            Some(other) => return Err(format!("the supervisor decided on {other:?}")),
        };
        Ok(false)
    }

    /// The network lets go of the process's memory before its stack is unwound.
    fn end(&mut self, rank: usize, end: End) {
        self.world.borrow_mut().network.rank_died(rank);
        self.slots[rank] = Slot::Ended(end);
    }

    fn strike(&mut self, rank: usize) {
        let mut world = self.world.borrow_mut();
        let World { random, agent, network, marks, disk_is_faulty, supervisor, .. } = &mut *world;
        let (other, agent) = (random.below(self.slots.len()), &mut agent.ranks[rank]);
        let victims = match random.below(40) {
            0 => {
                let mut platter = agent.disk.platter();
                match platter.bytes.len() {
                    0 => platter.is_full = true,
                    len => platter.bytes[random.below(len)] ^= 1 << random.below(8),
                }
                *disk_is_faulty = true;
                vec![other]
            }
            1..=4 => {
                agent.newest_is_damaged = true;
                vec![rank]
            }
            5..=14 if network.break_link(rank, other) => return marks.hit(Mark::LinkBroken),
            15..=19 if other != rank => {
                marks.hit(Mark::KillsAtOnce);
                vec![rank, other]
            }
            _ => vec![rank],
        };
        if victims.contains(&rank) && supervisor.reached(Rank(rank as u32)).is_beyond(&agent.control.counts())
        {
            marks.hit(Mark::KillDuringReplay);
        }
        let any_gone = self.slots.iter().any(|slot| matches!(slot, Slot::Gone));
        drop(world);
        for victim in victims {
            if matches!(self.slots[victim], Slot::Running(_)) {
                self.world.borrow_mut().marks.hit(if any_gone {
                    Mark::KillAfterFinalize
                } else {
                    Mark::Kill
                });
                self.end(victim, End::Killed(9));
            }
        }
    }
}

fn start(world: &Rc<RefCell<World>>, rank: usize) -> Slot {
    let (world, stack) = (Rc::clone(world), DefaultStack::new(STACK).unwrap());
    Slot::Running(Coroutine::with_stack(stack, move |yielder, ()| {
        program::run(&Process { rank, world, yielder })
    }))
}
