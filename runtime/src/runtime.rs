//! The way into a rank's engine, and what happens around each call.

use std::cell::{Cell, RefCell};

use dalsegno_process::Notice;

use crate::{Error, RankEngine, Result, journal};

/// One thread at a time may use it.
pub struct Runtime {
    engine: RefCell<RankEngine>,
    /// Whether the program's other calls and its clock readings come here.
    has_journal: bool,
    /// Set during work of the library that takes several calls, between which no snapshot may fall.
    at_work: Cell<bool>,
}

impl Runtime {
    pub(crate) fn new(engine: RankEngine, has_journal: bool) -> Self {
        Self { engine: RefCell::new(engine), has_journal, at_work: Cell::new(false) }
    }

    pub(crate) fn connect_journal(&'static self) {
        journal::connect(&self.engine);
    }

    /// Makes one call. A fatal error stops the whole job, whatever the program would make of it.
    #[inline(always)]
    pub fn with<T>(&self, call: impl FnOnce(&mut RankEngine) -> dalsegno_core::Result<T>) -> Result<T> {
        let mut has_called = false;
        let result = self.with_engine(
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
    fn with_engine<T>(&self, call: impl FnOnce(&mut RankEngine) -> dalsegno_core::Result<T>) -> Result<T> {
        let _inside = self.has_journal.then(journal::Inside::enter);
        let Ok(mut engine) = self.engine.try_borrow_mut() else {
            return Err(Error::Misuse("the library cannot be called from inside a reduction"));
        };
        if !self.at_work.get() {
            engine.pause().map_err(|error| fail(&mut engine, error))?;
        }
        match call(&mut engine) {
            Ok(value) => Ok(value),
            Err(error) => Err(fail(&mut engine, error)),
        }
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
        let inside = self.has_journal.then(journal::Inside::enter);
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

#[cold]
fn fail(engine: &mut RankEngine, error: dalsegno_core::Error) -> Error {
    if error.is_fatal() {
        engine.poison();
        engine.host().fail(&error);
    }
    error.into()
}
