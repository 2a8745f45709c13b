//! The beginning and end of a call, and what the engine must know between two.

use crate::progress::Progress;
use crate::{Error, Host, Parts, Result, Transport};

#[derive(Default)]
pub(super) struct Calls {
    /// How many the program has made. Clock readings and the journal are keyed by it.
    pub count: u64,
    /// Set during a call, so it stays set if the call panics or fails for good.
    pub unusable: bool,
    /// The last call left messages that are not yet pushed.
    pub away: bool,
}

impl Calls {
    #[inline(always)]
    pub fn begin(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.unusable, true) {
            return Err(Error::Unusable);
        }
        self.count += 1;
        Ok(())
    }

    /// Pushes what it can, and leaves the rest to the agent.
    #[inline(always)]
    pub fn end(&mut self, progress: &mut Progress<impl Parts>) -> Result<()> {
        if !progress.pml.is_idle() {
            return self.leave(progress);
        }
        (self.away, self.unusable) = (false, false);
        Ok(())
    }

    #[cold]
    pub fn fail(&mut self, progress: &mut Progress<impl Parts>, error: Error) -> Error {
        self.poison_if_fatal(progress, &error);
        if error.is_fatal() { error } else { self.leave(progress).err().unwrap_or(error) }
    }

    /// Refuses every later call, so that no lent buffer is touched again.
    pub fn poison(&mut self, progress: &mut Progress<impl Parts>) {
        self.unusable = true;
        progress.transport.shut_down();
    }

    #[inline(never)]
    fn leave(&mut self, progress: &mut Progress<impl Parts>) -> Result<()> {
        let serviced = progress.service();
        self.unusable = false;
        serviced.inspect_err(|error| self.poison_if_fatal(progress, error))?;
        self.away = progress.pml.endpoint.has_backlog(&progress.transport);
        if self.away {
            progress.pml.endpoint.host.set_away(true);
        }
        Ok(())
    }

    fn poison_if_fatal(&mut self, progress: &mut Progress<impl Parts>, error: &Error) {
        if error.is_fatal() {
            self.poison(progress);
        }
    }
}
