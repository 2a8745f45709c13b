//! Joining a job.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use dalsegno_process::Notice;
use dalsegno_recovery::EventSink;
use dalsegno_recovery::link::Request;

use crate::{Checkpoints, Result, Runtime, attach, journal};

thread_local! {
    static CURRENT: RefCell<Weak<Runtime>> = const { RefCell::new(Weak::new()) };
}

/// Joins the job that this process was started for, or else makes a job of one rank.
pub fn start() -> Result<(Rc<Runtime>, Checkpoints)> {
    let joining = journal::notify(&Notice::Joining);
    let (mut engine, past) = attach::attach()?;
    let checkpoints = Checkpoints::after(&past);
    journal::note_how_input_is_taken(&mut engine);
    if let Some(why) = joining.as_ref().err().filter(|_| engine.is_logged()) {
        engine.host().send(&Request::NoJournal(why.to_string()))?;
    }
    let has_journal = engine.is_logged() && joining.is_ok();
    let joined = has_journal.then(|| checkpoints.joined(&mut engine));
    let runtime = Rc::new(Runtime::new(engine, has_journal));
    if let Some(joined) = joined {
        // The program goes on writing files after it has dropped its job.
        Box::leak(Box::new(Rc::clone(&runtime))).connect_journal();
        runtime.unobserved(|| {
            runtime.tell_journal(&joined)?;
            runtime.with(|engine| {
                let replay = engine.replay();
                let early_events =
                    replay.end_of_first_record().or_else(|| replay.sink().map(EventSink::mark));
                engine.host().snapshots.early_events = early_events;
                Ok(())
            })
        })?;
    }
    CURRENT.set(Rc::downgrade(&runtime));
    Ok((runtime, checkpoints))
}

/// The newest runtime that this thread has started.
pub fn current() -> Option<Rc<Runtime>> {
    CURRENT.with_borrow(Weak::upgrade)
}
