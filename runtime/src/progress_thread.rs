//! Serving a rank's windows while its program computes.
//!
//! The thread has the engine only while no other thread is in the library or its journal, and for one pass at a time. It
//! looks only if the program itself has not, and less often the longer it finds nothing.

use std::cell::RefCell;
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use dalsegno_process::this_thread;
use rustix::thread::{Timespec, nanosleep, sched_yield};

use crate::{RankEngine, journal};

/// After something has moved, more is expected for so long.
const EAGER: Duration = Duration::from_micros(300);
const SHORTEST_NAP: Duration = Duration::from_micros(250);
const LONGEST_NAP: Duration = Duration::from_millis(16);
/// So long the program is given to take the snapshot of a round. Messages that are consumed before make its line unclean.
const ROUND_PATIENCE: Duration = Duration::from_millis(250);

/// Zero until it runs. The journal lets its calls pass.
pub(crate) static THREAD: AtomicUsize = AtomicUsize::new(0);

struct Shared(&'static RefCell<RankEngine>);

// SAFETY: the thread uses it only through `journal::between_calls`, and then touches nothing that counts references
// without atomics.
unsafe impl Send for Shared {}

#[derive(Default)]
struct Watch {
    passes: u64,
    round_began: Option<Instant>,
}

/// Returns once the thread has set itself up, so that the program's addresses are the same in every run.
pub(crate) fn start(engine: &'static RefCell<RankEngine>) -> io::Result<()> {
    let shared = Shared(engine);
    let spawn = || std::thread::Builder::new().name("dalsegno".into()).spawn(move || serve(shared));
    dalsegno_os::process::with_signals_blocked(spawn)?;
    while THREAD.load(Acquire) == 0 {
        sched_yield();
    }
    Ok(())
}

/// It never ends, as that would free memory at a moment of chance.
fn serve(Shared(engine): Shared) -> ! {
    THREAD.store(this_thread(), Release);
    let (mut watch, mut nap, mut moved_at) = (Watch::default(), SHORTEST_NAP, None::<Instant>);
    loop {
        if journal::between_calls(|| watch.pass(&mut engine.borrow_mut())) == Some(true) {
            (nap, moved_at) = (SHORTEST_NAP, Some(Instant::now()));
        } else if moved_at.is_some_and(|at| at.elapsed() < EAGER) {
            sched_yield();
        } else {
            let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: nap.subsec_nanos().into() });
            (nap, moved_at) = (LONGEST_NAP.min(2 * nap), None);
        }
    }
}

impl Watch {
    /// Returns whether anything moved.
    fn pass(&mut self, engine: &mut RankEngine) -> bool {
        let is_attended = std::mem::replace(&mut self.passes, engine.passes()) != self.passes;
        let is_in_round = engine.host().control.is_in_round();
        self.round_began = is_in_round.then(|| self.round_began.unwrap_or_else(Instant::now));
        if is_attended || self.round_began.is_some_and(|began| began.elapsed() < ROUND_PATIENCE) {
            return false;
        }
        let moved = engine.serve_between_calls().map_err(|error| crate::runtime::fail(engine, error));
        self.passes = engine.passes();
        moved.unwrap_or(false)
    }
}
