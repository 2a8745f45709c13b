//! Handing an incarnation its memory, its descriptors and its history.

use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::LazyLock;

use dalsegno_core::{Incarnation, Rank};
use dalsegno_os::{SharedFile, socket};
use dalsegno_recovery::KillPoint;
use dalsegno_recovery::link::{LogPlan, Past, VERSION, Welcome};
use dalsegno_transports::Plan;

use super::journal::Journal;
use super::streams::Streams;
use crate::connection::Connection;
use crate::error::{During, Result};
use crate::node::Node;

pub(super) struct Reception<'a, 'node> {
    pub node: &'node Node,
    pub rank: Rank,
    pub streams: &'a mut Streams,
    pub journal: &'a Journal<'node>,
}

impl Reception<'_, '_> {
    pub fn welcome(
        self,
        link: &mut Connection,
        past: Past,
        incarnations: Vec<Incarnation>,
        kill: Option<KillPoint>,
    ) -> Result<()> {
        let (node, handle) = (self.node, self.node.rank(self.rank));
        if node.config.log.is_some() && !handle.control.takes_input_in_bulk() {
            self.streams.make_input_exact()?;
        }
        let (past, history) = self.copy_history(past)?;
        self.journal.set_joined();
        let mut descriptors: Vec<_> = handle.bell.descriptor().into_iter().chain([history.as_fd()]).collect();
        descriptors.extend(handle.listener.as_ref().map(AsFd::as_fd));
        if node.memory.rings.is_some() && node.config.network.is_some() {
            descriptors.extend(node.ranks.iter().filter_map(|handle| handle.bell.descriptor()));
        }
        greet(node, link, &self.describe(past, incarnations, kill), &descriptors)
    }

    /// Also adds what the logs know to the past.
    fn copy_history(&self, mut past: Past) -> Result<(Past, SharedFile)> {
        let file = SharedFile::create("dalsegno-history", 0).during("make room for a rank's history")?;
        let Some(log) = self.node.log(self.rank) else { return Ok((past, file)) };
        log.read(move |logs| {
            let mut appended = Ok(());
            logs.rank_started(&mut past, |bytes| {
                if appended.is_ok() {
                    appended = file.append(bytes);
                }
            })?;
            appended.during("copy a rank's history").map(|()| (past, file))
        })
    }

    fn describe(&self, past: Past, incarnations: Vec<Incarnation>, kill: Option<KillPoint>) -> Welcome<Plan> {
        static INHERITED: LazyLock<Vec<u64>> = LazyLock::new(dalsegno_os::family::inheritable_inodes);
        let (config, memory) = (&self.node.config, &self.node.memory);
        let place = config.place(self.rank).unwrap_or_default();
        let log = config.log.as_ref().map(|log| LogPlan {
            storage: log.storage,
            geometry: log.geometry,
            ledger: memory.ledger.nth(place),
            pool: memory.pool.nth(place),
            checkpoint_dir: log.job_dir.rank(self.rank),
            mirrored: config.is_mirrored().then_some((memory.publications, memory.ledger)),
            allowance: log
                .snapshot_memory
                .and(log.disk_budget)
                .map_or(u64::MAX, |disk| (disk + log.geometry.pool_size() as u64) / 4),
            snapshot_memory: log.snapshot_memory.unwrap_or(0),
        });
        Welcome {
            rank: self.rank,
            incarnations,
            early_completion: config.early_completion,
            algorithms: config.algorithms,
            ignores_payloads: config.ignores_payloads,
            block: config.range(),
            crowded: config.is_crowded
                || std::thread::available_parallelism()
                    .is_ok_and(|processors| config.size() > processors.get()),
            control: memory.control.nth(place),
            bells: memory.bells,
            transport: Plan {
                memory: memory.rings,
                network: self.node.network.for_ranks(config),
                solo: None,
            },
            log,
            handed_down: self.streams.inodes().chain(INHERITED.iter().copied()).collect(),
            past,
            kill,
        }
    }
}

fn greet(
    node: &Node,
    link: &mut Connection,
    welcome: &Welcome<Plan>,
    descriptors: &[BorrowedFd<'_>],
) -> Result<()> {
    match socket::send_descriptors(&*link, &[&[node.memory.file.as_fd()], descriptors].concat()) {
        // The rank has died already, which is noticed in the usual way.
        Err(cause) if matches!(cause.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {}
        sent => sent.during("hand a rank its memory")?,
    }
    link.queue(&VERSION)?;
    link.queue(welcome)?;
    // Not announced: if this thread were held up, the rank would look for it again much later.
    link.write_some();
    Ok(())
}
