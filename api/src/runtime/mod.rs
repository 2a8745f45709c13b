//! The inside of a rank: the PML, wired to real transports, logs and an agent.

mod attach;
mod checkpoints;
mod events;
mod host;
pub mod journal;
mod link;
mod patience;
mod snapshot;
mod stub;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

pub(crate) use checkpoints::Checkpoints;
use dalsegno_core::{Engine, Parts};
use dalsegno_logging::PayloadWriter;
use dalsegno_process::Notice;
use dalsegno_recovery::Journal;
use dalsegno_recovery::link::Request;
use dalsegno_transports::AnyTransport;

use crate::{Error, Result};

pub type RankEngine = Engine<RankParts>;

pub struct RankParts;

impl Parts for RankParts {
    type Transport = AnyTransport;
    type Log = PayloadWriter;
    type Replay = Journal<events::RingSink>;
    type Host = host::RankHost;
}

pub struct Runtime {
    engine: RefCell<RankEngine>,
    /// Whether the program's other calls and its clock readings come here.
    has_journal: bool,
    /// Set during work of the library that takes several calls, between which no snapshot may fall.
    at_work: Cell<bool>,
}

thread_local! {
    static CURRENT: RefCell<Weak<Runtime>> = const { RefCell::new(Weak::new()) };
}

impl Runtime {
    pub(crate) fn start() -> Result<(Rc<Self>, Checkpoints)> {
        let joining = journal::notify(&Notice::Joining);
        let (mut engine, checkpoints) = attach::attach()?;
        if let Some(why) = joining.as_ref().err().filter(|_| engine.is_logged()) {
            engine.host().send(&Request::NoJournal(why.clone()))?;
        }
        let has_journal = engine.is_logged() && joining.is_ok();
        let joined = has_journal.then(|| checkpoints.joined(&mut engine));
        let runtime = Rc::new(Self { has_journal, engine: RefCell::new(engine), at_work: Cell::new(false) });
        if let Some(joined) = joined {
            // The program goes on writing files after it has dropped its job.
            journal::connect(Box::leak(Box::new(Rc::clone(&runtime))));
            runtime.unobserved(|| runtime.tell_journal(&joined))?;
        }
        CURRENT.set(Rc::downgrade(&runtime));
        Ok((runtime, checkpoints))
    }

    /// The newest that this thread has started.
    pub(crate) fn current() -> Option<Rc<Self>> {
        CURRENT.with_borrow(Weak::upgrade)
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
        let consumed = engine.consumed_bytes();
        if engine.host().is_snapshot_due(consumed) && !self.at_work.get() {
            snapshot::take(&mut engine).map_err(|error| fail(&mut engine, error))?;
        }
        match call(&mut engine) {
            Ok(value) => Ok(value),
            Err(error) => Err(fail(&mut engine, error)),
        }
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
    fn tell_journal(&self, notice: &Notice) -> Result<Vec<u8>> {
        let reply = self.has_journal.then(|| journal::notify(notice)).transpose();
        Ok(reply.map_err(dalsegno_core::Error::System)?.unwrap_or_default())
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
