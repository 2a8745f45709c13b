//! Shared memory for one rank that is replayed alone.

use dalsegno_logging::LogMemory;
use dalsegno_os::{Doorbell, Extent, SharedFile};
use dalsegno_recovery::Control;

use crate::catalog::JobRecord;
use crate::error::{During, Result};

/// What the rank logs there is beyond its history, and is never read.
pub(super) struct Memory {
    pub file: SharedFile,
    pub bells: Extent,
    pub control: Extent,
    pub ledger: Extent,
    pub pool: Extent,
    pub log: LogMemory,
}

impl Memory {
    pub fn create(job: &JobRecord) -> Result<Self> {
        let bells = Extent::first(job.reach.block.len() * Doorbell::SIZE);
        let control = bells.then(Control::SIZE);
        let ledger = control.then(job.geometry.ledger_size());
        let pool = ledger.then(job.geometry.pool_size());
        let file = SharedFile::create("dalsegno", pool.end()).during("create the rank's shared memory")?;
        let map = |extent| file.map(extent).during("map the rank's shared memory");
        Ok(Self {
            log: LogMemory::new(job.geometry, map(ledger)?, map(pool)?),
            file,
            bells,
            control,
            ledger,
            pool,
        })
    }
}
