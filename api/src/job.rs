//! Joining a job, checkpoints, and leaving.

use std::path::Path;
use std::rc::Rc;

use dalsegno_core::Group;
use dalsegno_runtime::{Checkpoints, Runtime};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Communicator, Result};

/// Joins the job that `dalsegno run` started this process for, or else makes a job of one rank.
pub fn init() -> Result<Job> {
    let (runtime, checkpoints) = dalsegno_runtime::start()?;
    let world = runtime.with(|engine| Ok(Group::world(engine.rank(), engine.size())))?;
    Ok(Job { runtime, world, checkpoints })
}

/// This process's membership of its job. Exiting without [`Job::finalize`] fails the job.
pub struct Job {
    runtime: Rc<Runtime>,
    world: Group,
    checkpoints: Checkpoints,
}

impl Job {
    /// The communicator of all ranks.
    pub fn world(&self) -> Communicator {
        Communicator::new(Rc::clone(&self.runtime), self.world.clone())
    }

    /// Makes a file's length part of this rank's state, so that a restart cuts it back and what is
    /// appended again stands there once.
    ///
    /// Call this before [`Job::restore`], and open the file after it: to append if a state was
    /// restored. Flush your own buffers before each checkpoint.
    pub fn protect_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.checkpoints.protect_file(path.as_ref())
    }

    /// Ends start-up. After a restart, returns the state of this rank's newest checkpoint, if it has
    /// one.
    ///
    /// Every restart runs start-up again, alone, so that is the place to read input and to make
    /// communicators.
    pub fn restore<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.checkpoints.restore(&self.runtime)
    }

    /// Saves the state that [`Job::restore`] will return. No other rank takes part. It is an error
    /// while requests are pending.
    ///
    /// The state is any value that serializes as `restore`'s type does, so a tuple of references
    /// will do. The first checkpoint is read back, so that a mismatch shows before it matters.
    ///
    /// ```
    /// # fn main() -> dalsegno::Result<()> {
    /// let mut job = dalsegno::init()?;
    /// let (first, mut cells): (u32, Vec<f64>) = job.restore()?.unwrap_or((0, vec![1.0; 100]));
    /// for step in first..10 {
    ///     cells.iter_mut().for_each(|cell| *cell *= 2.0);
    ///     job.checkpoint(&(step + 1, &cells))?;
    /// }
    /// assert_eq!(cells[0], 1024.0);
    /// job.finalize()
    /// # }
    /// ```
    pub fn checkpoint<T: Serialize + ?Sized>(&mut self, state: &T) -> Result<()> {
        self.checkpoints.save(&self.runtime, state)
    }

    /// Whether the interval of `--checkpoint-every` has passed, or the logs need a checkpoint in
    /// order to shrink. It takes no system call, so ask in every step.
    pub fn checkpoint_due(&mut self) -> Result<bool> {
        self.runtime.checkpoint_due()
    }

    /// Ends the whole job, whose exit status is then `code`. No rank is restarted.
    pub fn abort(&self, code: i32) -> ! {
        let _ = self.runtime.with::<()>(|engine| engine.host().abort(code));
        std::process::exit(code)
    }

    /// Waits until every rank has called this. The rank stays protected until it exits.
    pub fn finalize(self) -> Result<()> {
        self.runtime.with(|engine| engine.finalize())
    }
}
