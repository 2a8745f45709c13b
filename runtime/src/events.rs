//! Waiting for the agent to make room for events, or to secure them.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use dalsegno_core::Result;
use dalsegno_os::{Doorbell, Sleep};
use dalsegno_recovery::AgentWait;

use crate::host::LIVENESS;
use crate::link::check_alive;

pub type RingSink = dalsegno_recovery::RingSink<Sleeper>;

pub struct Sleeper {
    pub(crate) bell: Doorbell,
    pub(crate) link: Arc<UnixStream>,
}

impl AgentWait for Sleeper {
    #[cold]
    fn until(&mut self, mut succeeds: impl FnMut() -> bool) -> Result<()> {
        loop {
            self.bell.arm(Sleep::Futex);
            if succeeds() {
                self.bell.disarm();
                return Ok(());
            }
            if !self.bell.sleep(Some(LIVENESS)) {
                check_alive(&self.link)?;
            }
        }
    }
}
