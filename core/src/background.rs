//! What goes on while the program waits or polls: its collectives, and other ranks' orders.

use crate::collective::Runner;
use crate::pml::Pml;
use crate::progress::{Progress, Wait};
use crate::server::Server;
use crate::{Error, Host, Parts, Result};

#[derive(Default)]
pub(crate) struct Background {
    pub collectives: Runner,
    pub server: Server,
    /// Whether a wait may end with [`Error::Interrupted`].
    pub is_interruptible: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waited {
    Ended,
    /// This process comes from a snapshot that was taken in the wait. Its history may say how that ended.
    Restored,
}

/// Why a wait is left early.
enum Stop {
    Restored,
    GivesWay,
}

impl Background {
    /// As [`Progress::turn`], and the background goes on too.
    #[inline]
    pub fn serve(&mut self, progress: &mut Progress<impl Parts>) -> Result<bool> {
        Ok(progress.turn()? | self.collectives.advance(progress)? | self.server.serve(progress)?)
    }

    /// In a replay, does what history has next for the background.
    #[inline(always)]
    pub fn repeat(&mut self, progress: &mut Progress<impl Parts>) -> Result<()> {
        while progress.history().is_replaying() {
            self.collectives.repeat_advances(progress)?;
            if !self.server.repeat(progress)? {
                break;
            }
        }
        Ok(())
    }

    /// Serves until `pending` finds nothing to wait for. A snapshot may be taken meanwhile.
    #[inline]
    pub fn serve_while<P: Parts>(
        &mut self,
        progress: &mut Progress<P>,
        mut pending: impl FnMut(&mut Pml<P>, &Server) -> Result<Option<Wait>>,
    ) -> Result<Waited> {
        let mut state = (self, None);
        progress.repeat_while(
            &mut state,
            |progress, (background, stop)| {
                if progress.pause()? {
                    *stop = Some(Stop::Restored);
                    return background.repeat(progress).map(|()| true);
                }
                let moved = background.serve(progress)?;
                // No wait gave way in the history, or the rank would not be replayed.
                let gives_way = background.is_interruptible
                    && progress.pml.endpoint.host.must_give_way(moved)
                    && !progress.history().is_replaying();
                *stop = gives_way.then_some(Stop::GivesWay);
                Ok(moved)
            },
            |pml, (background, stop)| match stop {
                Some(Stop::Restored) => Ok(None),
                Some(Stop::GivesWay) => {
                    *stop = pending(pml, &background.server)?.map(|_| Stop::GivesWay);
                    Ok(None)
                }
                None => pending(pml, &background.server),
            },
        )?;
        match state.1 {
            None => Ok(Waited::Ended),
            Some(Stop::Restored) => Ok(Waited::Restored),
            Some(Stop::GivesWay) => Err(Error::Interrupted),
        }
    }
}
