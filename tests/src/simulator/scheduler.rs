//! Whose step is next. Each rank is a coroutine.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult};
use dalsegno_core::{Error, Rank};
use dalsegno_recovery::End;
use dalsegno_recovery::coordinator::Stop;
use dalsegno_recovery::divergence::Divergence;
use dalsegno_recovery::link::Request;
use dalsegno_recovery::protocol::Disposal;

use super::agent::Agent;
use super::parts::Process;
use super::world::World;
use super::{Mark, Marks, program};

/// A job that takes more steps than this hangs. The longest that end take a small part of it.
const STEP_BOUND: u64 = 5_000_000;
/// Longer than in a real job, as a step stands for much less work than its time would allow.
const SAMPLE_PERIOD: Duration = Duration::from_secs(5);
const STACK: usize = 256 << 10;

#[derive(Clone, Copy)]
enum Actor {
    Process(Rank),
    Supervisor(Rank),
    LogServer(Rank),
    Frames(Rank),
    /// The rest are for one block.
    Orders(usize),
    Reports(usize),
    LineWriter(usize),
    Replicator(usize),
    Parcels(usize),
}

struct Scheduler {
    world: Rc<RefCell<World>>,
    processes: Vec<Option<Coroutine<(), (), dalsegno_core::Result<()>>>>,
    /// Some actors are here more often than others.
    turns: Vec<Actor>,
    /// What each step adds to the clock.
    pace: Duration,
}

pub fn run(world: World) -> Result<Marks, String> {
    let mut scheduler = Scheduler::new(world);
    let ended = catch_unwind(AssertUnwindSafe(|| scheduler.run()));
    scheduler.processes.clear();
    ended.map_err(|panic| {
        let words = panic.downcast_ref::<&str>().map(ToString::to_string);
        words.or(panic.downcast_ref::<String>().cloned()).unwrap_or_default()
    })??;
    Ok(std::mem::take(&mut scheduler.world.borrow_mut().site.marks))
}

impl Scheduler {
    fn new(mut world: World) -> Self {
        let (plan, random) = (&world.site.plan, &mut world.site.random);
        let of_rank = |rank| {
            [Actor::Process, Actor::Supervisor, Actor::LogServer, Actor::Frames].map(|actor| actor(rank))
        };
        let of_block: &[fn(usize) -> Actor] =
            &[Actor::Orders, Actor::Reports, Actor::LineWriter, Actor::Replicator, Actor::Parcels];
        let of_block = &of_block[..if plan.is_mirrored() { 5 } else { 3 }];
        let of_blocks =
            (0..plan.blocks.count()).flat_map(|block| of_block.iter().map(move |actor| actor(block)));
        let actors = Rank::all(plan.size).flat_map(of_rank).chain(of_blocks);
        Self {
            turns: actors.flat_map(|actor| vec![actor; random.pick(&[1, 3, 3, 10])]).collect(),
            pace: Duration::from_micros(random.pick(&[400, 1500, 5000])),
            processes: Rank::all(plan.size).map(|_| None).collect(),
            world: Rc::new(RefCell::new(world)),
        }
    }

    fn run(&mut self) -> Result<(), String> {
        for _ in 0..STEP_BOUND {
            self.step();
            let mut world = self.world.borrow_mut();
            let Some(exit) = world.launcher.exit.take() else { continue };
            match exit.stop {
                Stop::Interrupted(_) | Stop::InterruptedTwice(_) | Stop::Requested(_)
                    if exit.disposal != Disposal::Remove =>
                {
                    world.resume()
                }
                stop => {
                    (stop == Stop::NoWholeLine).then(|| world.site.marks.hit(Mark::StoppedWithNoLineLeft));
                    let World { agents, site, .. } = &mut *world;
                    for logs in agents.iter().flat_map(|agent| agent.logs.values()) {
                        (logs.disk.platter().reads > 0).then(|| site.marks.hit(Mark::SegmentReadFromDisk));
                        (logs.control.buddy_waits() > 0).then(|| site.marks.hit(Mark::WaitedForBuddy));
                    }
                    return Ok(());
                }
            }
        }
        let mut world = self.world.borrow_mut();
        let waits: Vec<_> =
            Rank::all(self.processes.len()).map(|rank| world.logs(rank).control.awaited()).collect();
        Err(format!("the job hangs, and its ranks wait for {waits:?}"))
    }

    fn step(&mut self) {
        let mut world = self.world.borrow_mut();
        let now = world.site.now + self.pace;
        world.site.now = now;
        world.site.cluster.cuts.retain(|cut| cut.until > now);
        world.maybe_strike();
        let blocks = world.site.plan.blocks.clone();
        let block = |rank| blocks.block_of(rank);
        if now.as_nanos() % SAMPLE_PERIOD.as_nanos() < self.pace.as_nanos() {
            (0..blocks.count()).for_each(|block| world.work(block, |agent, _| agent.sample()));
        }
        match world.site.random.pick(&self.turns) {
            Actor::Process(rank) => {
                drop(world);
                self.step_process(rank);
            }
            Actor::Supervisor(rank) => world.work(block(rank), |agent, site| agent.supervise(rank, site)),
            Actor::LogServer(rank) => world.work(block(rank), |agent, site| agent.serve_logs(rank, site)),
            Actor::Frames(rank) => {
                let site = &mut world.site;
                site.network.advance(rank.index(), &site.cluster, &mut site.random, &mut site.marks);
            }
            Actor::Orders(block) => world.obey(block),
            Actor::Reports(block) => world.coordinate(block),
            Actor::LineWriter(block) => world.work(block, Agent::write_line),
            Actor::Replicator(block) => world.replicate(block),
            Actor::Parcels(block) => (0..2).for_each(|_| world.carry(block)),
        }
    }

    fn step_process(&mut self, rank: Rank) {
        let (mut world, slot) = (self.world.borrow_mut(), &mut self.processes[rank.index()]);
        if !world.site.running[rank.index()] {
            let starts = world.agent(rank).is_up() && std::mem::take(&mut world.rank(rank).process.to_start);
            let plan = Rc::clone(&world.site.plan);
            starts.then(|| world.rank(rank).process.enrol(&plan));
            world.site.running[rank.index()] = starts;
            drop(world);
            *slot = starts.then(|| start(Rc::clone(&self.world), rank));
            return;
        }
        drop(world);
        let Some(CoroutineResult::Return(ended)) = slot.as_mut().map(|process| process.resume(())) else {
            return;
        };
        let mut world = self.world.borrow_mut();
        if let Err(error) = &ended {
            let words = error.to_string();
            world.rank(rank).process.requests.push_back(match error {
                Error::Diverged(_) => Request::Diverged(Divergence { words, ..Divergence::default() }),
                _ => Request::Failed(words),
            });
        }
        world.end_process(rank, End::Exited(ended.is_err().into()));
    }
}

fn start(world: Rc<RefCell<World>>, rank: Rank) -> Coroutine<(), (), dalsegno_core::Result<()>> {
    Coroutine::with_stack(DefaultStack::new(STACK).unwrap(), move |yielder, ()| {
        program::run(&Process { rank: rank.index(), world, yielder })
    })
}
