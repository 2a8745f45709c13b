//! What the agents and the ranks share: the clock, the network, and the disks that hold lines.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use dalsegno_core::Rank;
use dalsegno_recovery::checkpoint::LibraryState;
use dalsegno_recovery::image::Item;
use dalsegno_recovery::protocol::AgentId;

use super::Marks;
use super::cluster::Cluster;
use super::network::Network;
use super::oracle::State;
use super::plan::Plan;
use super::random::Random;
use super::user_file::UserFile;

pub struct Site {
    pub plan: Rc<Plan>,
    pub random: Random,
    pub now: Duration,
    pub marks: Marks,
    pub network: Network,
    pub cluster: Cluster,
    /// For each rank: whether it has a process.
    pub running: Vec<bool>,
    /// By disk and number.
    pub lines: BTreeMap<(Disk, u64), Folder>,
    pub user_file: UserFile,
    /// The generations that their agents have called whole.
    pub whole_replicas: BTreeSet<u64>,
}

/// A node's, or with `None` the one that the coordinator writes to.
pub type Disk = Option<usize>;
pub type Folder = BTreeMap<String, File>;

#[derive(Clone)]
pub enum File {
    Checkpoint(Saved),
    Items(Rc<Vec<Item>>),
    /// Sealed batches of events.
    Batches(Vec<Vec<u8>>),
}

/// A checkpoint's file.
#[derive(Clone)]
pub struct Saved {
    pub contents: Rc<(LibraryState, State)>,
    pub is_damaged: bool,
}

impl Site {
    pub fn new(plan: Rc<Plan>, random: Random) -> Self {
        Self {
            network: Network::new(Rc::clone(&plan)),
            running: vec![false; plan.size],
            plan,
            random,
            now: Duration::ZERO,
            marks: Marks::default(),
            cluster: Cluster::default(),
            lines: BTreeMap::new(),
            user_file: UserFile::default(),
            whole_replicas: BTreeSet::new(),
        }
    }

    /// Where this agent's share of a line goes.
    pub fn disk_of(&self, agent: AgentId) -> Disk {
        (!self.plan.shared_dir && self.plan.nodes > 1).then(|| self.cluster.node(agent))
    }

    /// Removes all other lines below that number.
    pub fn keep_lines(&mut self, disk: Disk, kept: &[u64], below: u64) {
        self.lines.retain(|&(its, number), _| its != disk || number >= below || kept.contains(&number));
    }

    /// The network lets go of the process's memory before its stack is unwound. Returns whether it was running.
    pub fn end_process(&mut self, rank: Rank) -> bool {
        let was_running = std::mem::take(&mut self.running[rank.index()]);
        was_running.then(|| self.network.rank_died(rank.index())).is_some()
    }
}

impl File {
    pub fn is_damaged(&self) -> bool {
        matches!(self, Self::Checkpoint(Saved { is_damaged: true, .. }))
    }

    pub fn checkpoint(&self) -> &Saved {
        let Self::Checkpoint(saved) = self else { panic!("a file is not a checkpoint") };
        saved
    }

    pub fn items(&self) -> &[Item] {
        let Self::Items(items) = self else { panic!("a file is not of items") };
        items
    }

    pub fn batches(&self) -> &[Vec<u8>] {
        let Self::Batches(batches) = self else { panic!("a file is not of batches") };
        batches
    }
}
