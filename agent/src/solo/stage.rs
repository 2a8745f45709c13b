//! One process that has joined a replay: its memory, its link and its welcome.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::Path;

use dalsegno_core::Incarnation;
use dalsegno_logging::{EventStore, Storage};
use dalsegno_os::{Doorbell, socket};
use dalsegno_recovery::link::{Letter, LogPlan, VERSION, Welcome};
use dalsegno_recovery::{Control, Counts};
use dalsegno_transports::Plan;
use rustix::process::Pid;

use super::memory::Memory;
use super::script::Script;
use crate::Result;
use crate::connection::Connection;
use crate::error::During;
use crate::mailbox::Mailbox;
use crate::rank_handle::RankHandle;

pub(super) struct Stage {
    pub link: Connection,
    pub pid: Pid,
    pub handle: RankHandle,
    events: EventStore<BTreeMap<u64, Vec<u8>>>,
    events_dropped: u64,
    /// Its counts and its pulse at the last tick, and for how many ticks it has polled in vain.
    polling: (Counts, u64, u32),
    /// Whether its debugger has been made to stop it.
    pub interrupted: bool,
}

impl Stage {
    /// The rank writes its checkpoints to `scratch`.
    pub fn welcome(
        mut link: Connection,
        pid: Pid,
        script: &Script<'_>,
        scratch: &Path,
        input: u64,
    ) -> Result<Self> {
        let (rank, job) = (script.rank.rank, &script.rank.job);
        let Memory { file, bells, control, ledger, pool, log } = Memory::create(job)?;
        let map = |extent| file.map(extent).during("map the rank's shared memory");
        let bell = Doorbell::new(&map(bells)?, (rank.0 - job.reach.block.start) as usize)
            .with_descriptor(Doorbell::new_descriptor().during("make a doorbell")?);
        let handle = RankHandle {
            mailbox: Mailbox::new()?.0,
            control: Control::new(map(control)?),
            bell,
            listener: None,
            gauges: Default::default(),
        };
        let welcome = Welcome {
            rank,
            incarnations: vec![Incarnation::default(); job.size],
            early_completion: job.early_completion,
            algorithms: job.algorithms,
            // Nobody receives them, so bytes that differ are only worth a warning.
            ignores_payloads: true,
            block: job.reach.block.clone(),
            crowded: true,
            control,
            bells,
            transport: Plan { memory: None, network: None, solo: Some(job.reach.clone()) },
            log: Some(LogPlan {
                storage: Storage::Buffered,
                geometry: job.geometry,
                ledger,
                pool,
                checkpoint_dir: scratch.into(),
                mirrored: None,
                allowance: u64::MAX,
                snapshot_memory: 0,
            }),
            handed_down: vec![input],
            past: script.past.clone(),
            kill: None,
        };
        let descriptors = [Some(file.as_fd()), handle.bell.descriptor(), Some(script.history.as_fd())];
        // A process that has died already is noticed by its link.
        let _ = socket::send_descriptors(&link, &descriptors.into_iter().flatten().collect::<Vec<_>>());
        link.queue(&VERSION)?;
        link.queue(&welcome)?;
        link.flush(&handle);
        let events = EventStore::new(log, BTreeMap::new());
        Ok(Self {
            link,
            pid,
            handle,
            events,
            events_dropped: 0,
            polling: Default::default(),
            interrupted: false,
        })
    }

    pub fn send(&mut self, letter: &Letter) -> Result<()> {
        self.link.queue(letter).map(|()| self.link.flush(&self.handle))
    }

    /// Makes room for events. Returns for how many ticks the rank has polled without getting further.
    /// It polls only when its history is used up.
    pub fn tick(&mut self) -> Result<u32> {
        let end = self.events.end();
        if end > std::mem::replace(&mut self.events_dropped, end) {
            self.events.trim(0..end)?;
            self.handle.bell.ring();
        }
        let (counts, pulse) = (self.handle.control.counts(), self.handle.control.pulse());
        let (counts_before, pulse_before, ticks) = self.polling;
        let ticks = if counts == counts_before { ticks + u32::from(pulse != pulse_before) } else { 0 };
        self.polling = (counts, pulse, ticks);
        Ok(ticks)
    }

    pub fn forget_polls(&mut self) {
        self.polling.2 = 0;
    }
}
