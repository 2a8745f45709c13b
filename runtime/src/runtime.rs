//! The way into a rank's engine, and what happens around each call.

use std::cell::{Cell, RefCell};

use dalsegno_core::Collectives;
use dalsegno_process::Notice;

use crate::parts::RankParts;
use crate::{Error, RankEngine, Result, journal, progress_thread, turns};

/// One thread at a time may use it, which several ensure by [turns](crate::Turn).
pub struct Runtime {
    engine: RefCell<RankEngine>,
    /// Whether the program's other calls and its clock readings come here.
    has_journal: bool,
    /// Set during work of the library that takes several calls, between which no snapshot may fall.
    at_work: Cell<bool>,
    has_progress_thread: Cell<bool>,
}

impl Runtime {
    pub(crate) fn new(engine: RankEngine, has_journal: bool) -> Self {
        Self {
            engine: RefCell::new(engine),
            has_journal,
            at_work: Cell::new(false),
            has_progress_thread: Cell::new(false),
        }
    }

    pub(crate) fn connect_journal(&'static self) {
        journal::connect(&self.engine);
    }

    /// Makes one call. A fatal error stops the whole job, whatever the program would make of it.
    #[inline(always)]
    pub fn with<T>(&self, call: impl FnOnce(&mut RankEngine) -> dalsegno_core::Result<T>) -> Result<T> {
        let mut has_called = false;
        let result = self.borrowing(
            #[inline(always)]
            |engine| {
                let before = engine.calls();
                let result = call(engine);
                has_called = engine.calls() != before;
                result
            },
        );
        if journal::wants_attention() && has_called && !self.at_work.get() {
            journal::end_call();
        }
        result
    }

    #[inline(always)]
    fn borrowing<T>(&self, call: impl FnOnce(&mut RankEngine) -> dalsegno_core::Result<T>) -> Result<T> {
        let _inside = self.enter();
        let Ok(mut engine) = self.engine.try_borrow_mut() else {
            return Err(Error::Misuse("the library cannot be called from inside a reduction"));
        };
        if !self.at_work.get() {
            engine.pause().map_err(|error| fail(&mut engine, error))?;
        }
        if turns::overlap() {
            note_overlap(&mut engine);
        }
        match call(&mut engine) {
            Ok(value) => Ok(value),
            Err(error) => Err(fail(&mut engine, error)),
        }
    }

    #[inline(always)]
    fn enter(&self) -> Option<journal::Inside> {
        (self.has_journal | self.has_progress_thread.get()).then(journal::Inside::enter)
    }

    /// As `with`, for a call whose wait gives way to other threads.
    #[inline(never)]
    fn in_turns<T>(&self, call: &mut dyn FnMut(&mut RankEngine) -> dalsegno_core::Result<T>) -> Result<T> {
        let mut left_at = None;
        loop {
            let result = self.with(|engine| {
                if left_at.is_some_and(|calls| calls != engine.calls()) {
                    note_overlap(engine);
                }
                let result = engine.interruptibly(&mut *call);
                left_at = Some(engine.calls());
                result
            });
            match result {
                Err(Error::Messaging(dalsegno_core::Error::Interrupted)) => turns::give_way(),
                result => return result,
            }
        }
    }

    /// Lets a thread that needs a [`Turn`](crate::Turn) wake one that sleeps in a wait.
    pub fn wake_for_turns(&self) -> Result<()> {
        self.with(|engine| {
            turns::set_bell(&engine.host().bell);
            Ok(())
        })
    }

    /// From now on, windows are served while the program computes.
    pub fn start_progress_thread(&'static self) -> Result<()> {
        if self.has_progress_thread.replace(true) {
            return Ok(());
        }
        let started = self.unobserved(|| progress_thread::start(&self.engine));
        self.has_progress_thread.set(started.is_ok());
        Ok(started
            .map_err(|cause| dalsegno_core::Error::system("cannot start the progress thread", cause))?)
    }

    /// The program is not expected to call `restore`.
    pub fn take_input_in_bulk(&self) -> Result<()> {
        self.with(|engine| {
            engine.host().control.set_takes_input_in_bulk(true);
            journal::note_how_input_is_taken(engine);
            Ok(())
        })
    }

    /// Takes the rank's first snapshot, unless it has one. Every rank does so before its first message.
    pub fn take_first_snapshot(&self) -> Result<()> {
        self.with(|engine| {
            engine.host().begin_own_round();
            engine.pause()
        })
    }

    /// Whether the agent, or the amount consumed since the last one, asks for a checkpoint.
    pub fn checkpoint_due(&self) -> Result<bool> {
        self.with(|engine| {
            let consumed = engine.consumed_bytes();
            let now = engine.host().count_due_call(consumed);
            engine.checkpoint_due(now)
        })
    }

    /// Runs library code whose calls and clock readings are not the program's.
    pub(crate) fn unobserved<T>(&self, work: impl FnOnce() -> T) -> T {
        let inside = self.enter();
        let was_at_work = self.at_work.replace(true);
        let result = work();
        self.at_work.set(was_at_work);
        drop(inside);
        if journal::wants_attention() && !was_at_work {
            journal::end_call();
        }
        result
    }

    /// Returns the reply, which is empty without a journal.
    pub(crate) fn tell_journal(&self, notice: &Notice) -> Result<Vec<u8>> {
        let reply = self.has_journal.then(|| journal::notify(notice)).transpose();
        Ok(reply.map_err(|why| dalsegno_core::Error::System(why.to_string()))?.unwrap_or_default())
    }
}

impl Collectives for &Runtime {
    type Parts = RankParts;
    type Error = Error;

    #[inline(always)]
    fn with_engine<T>(
        &mut self,
        mut call: impl FnMut(&mut RankEngine) -> dalsegno_core::Result<T>,
    ) -> Result<T> {
        if turns::are_taken() { self.in_turns(&mut call) } else { self.with(call) }
    }
}

/// The order in which threads go on inside their calls is not recorded. The agent hears of it once between two restart
/// points.
#[cold]
fn note_overlap(engine: &mut RankEngine) {
    let (is_logged, host) = (engine.is_logged(), engine.host());
    if is_logged && host.overlap_noted.replace(host.next_number) != Some(host.next_number) {
        // A rank without a journal is never replayed alone.
        let _ = journal::notify(&Notice::Overlap);
    }
}

#[cold]
pub(crate) fn fail(engine: &mut RankEngine, error: dalsegno_core::Error) -> Error {
    if error.is_fatal() {
        engine.poison();
        engine.host().fail(&error);
    }
    error.into()
}
