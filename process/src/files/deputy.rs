//! Making a call that gives or takes a name, so that its result outlives the rank.
//!
//! Processes claim work by `unlink`, `mkdir` or an exclusive create, and the file does not say who won. So a
//! *deputy* makes the call: a short-lived process in the rank's memory, which the rank's death leaves running.
//! It puts the result on a receipt in the agent's memory.

use std::time::Duration;

use dalsegno_recovery::{Notices, Receipt};
use rustix::process::Pid;

use crate::call::Call;
use crate::identity::own_id;
use crate::record::Label;
use crate::tape::{Result, unrepeatable};
use crate::vfork;

/// How long a successor waits for a deputy that is still in its call.
const PATIENCE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_micros(200);

pub struct Deputy {
    notices: Notices,
}

/// What became of the call in which the last incarnation died.
pub enum Fate {
    NotMade,
    Made(i64),
    /// The node was lost, or the deputy was killed too.
    Unknown,
}

impl Deputy {
    pub fn new(notices: Notices) -> Self {
        Self { notices }
    }

    /// Comes before the intent is recorded, so that a receipt is never taken for a later call's.
    pub fn prepare(&self, label: Label) {
        self.notices.open_receipt(subject(label), own_id());
    }

    pub fn make(&self, call: &Call) -> i64 {
        let (rank, mut result) = (own_id(), None);
        let ended = vfork::run(libc::CLONE_FILES | libc::CLONE_FS, &mut || {
            // The agent kills a dead rank's process group.
            let _ = rustix::process::setpgid(None, None);
            if self.notices.begin_receipt(rank, own_id()) {
                let made = call.make();
                self.notices.finish_receipt(rank, made.min(0) as i32);
                result = Some(made);
            }
        });
        if ended.is_some_and(|status| status.signaled()) {
            // It has the rank's name, so the kill was meant for the rank.
            dalsegno_os::process::kill_self();
        }
        result.unwrap_or_else(|| {
            self.notices.withdraw_receipt();
            call.make()
        })
    }

    pub fn fate(&self, label: Label, name: impl Fn() -> String) -> Result<Fate> {
        for _ in 0..PATIENCE.as_micros() / PAUSE.as_micros() {
            // It is asked first, since the deputy may finish and go between the two questions.
            let is_gone =
                matches!(self.notices.settle_receipt(subject(label)), Receipt::Running(id) if !exists(id));
            match self.notices.settle_receipt(subject(label)) {
                Receipt::Cancelled => return Ok(Fate::NotMade),
                Receipt::Done(result) => return Ok(Fate::Made(result.into())),
                Receipt::Running(_) if !is_gone => {
                    let _ = rustix::thread::nanosleep(&PAUSE.try_into().unwrap_or_default());
                }
                _ => return Ok(Fate::Unknown),
            }
        }
        unrepeatable(format!("it died as it changed {}, and that call has yet to return", name()))
    }
}

fn subject(label: Label) -> u64 {
    (u64::from(label.file) << 32 | u64::from(label.arguments)) ^ u64::from(label.call)
}

fn exists(id: i32) -> bool {
    Pid::from_raw(id).is_some_and(|process| rustix::process::test_kill_process(process).is_ok())
}
