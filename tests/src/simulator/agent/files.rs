//! Folders of lines and replicas, and the threads that copy to and from them a part at a time.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use dalsegno_core::Rank;
use dalsegno_logging::{EVENT_SIZE, EventBatch, FileDigest};
use dalsegno_recovery::agent::{
    Deposit, DepositEnd, DepositPart, LineFile, LineStep, LineTask, ReplicaStore, Replicator,
};
use dalsegno_recovery::causal::Carry;
use dalsegno_recovery::checkpoint::LibraryState;
use dalsegno_recovery::image::{Arrival, Excerpt, Item, RankImage};
use dalsegno_recovery::line::LineReport;
use dalsegno_recovery::protocol::{AgentId, Fault, FaultKind, Report};
use dalsegno_recovery::replica::{Absent, Base, Increments, ShippedEvents};
use dalsegno_recovery::{Parcel, Shipment};

use super::Agent;
use crate::simulator::Mark;
use crate::simulator::Marks;
use crate::simulator::cluster::PATIENCE;
use crate::simulator::oracle::State;
use crate::simulator::site::{File, Folder, Saved, Site};

/// Images, and a folder with their files.
pub type Found = (Vec<RankImage>, Folder);

#[derive(Default)]
pub(super) struct LineWriter {
    pub tasks: VecDeque<LineTask>,
    storing: Option<Storing>,
    /// The last line that was stored.
    earlier: Option<u64>,
}

struct Storing {
    number: u64,
    images: Vec<RankImage>,
    steps: VecDeque<LineStep>,
    items: [Vec<Item>; 2],
    folder: Folder,
}

pub struct Replication {
    pub replicator: Replicator<Saved>,
    sending: Option<Sending>,
    store: ReplicaStore,
    /// By block.
    folders: BTreeMap<usize, Folder>,
}

struct Sending {
    deposit: Deposit<Saved>,
    /// Each with the place of its part in the deposit.
    excerpts: Vec<(usize, Excerpt)>,
    items: Vec<Vec<Item>>,
    has_arrived: bool,
    last_contact: Duration,
}

pub fn find_line(agent: AgentId, number: u64, images: &[RankImage], site: &Site) -> Result<Found, Fault> {
    let folder = site.lines.get(&(site.disk_of(agent), number)).cloned().unwrap_or_default();
    let is_whole = |(name, _): (String, _)| folder.get(&name).is_some_and(|file| !file.is_damaged());
    let fault =
        Fault { kind: FaultKind::Damage, message: format!("a file of line {number} is gone or damaged") };
    images.iter().flat_map(RankImage::all_files).all(is_whole).then(|| (images.to_vec(), folder)).ok_or(fault)
}

impl Agent {
    pub(super) fn import(&mut self, (images, folder): &Found) -> Result<(), Fault> {
        for image in images {
            let logs = &mut self.logs(image.rank).server.logs;
            let (mut arrival, items) =
                (Arrival::new(logs), image.files.iter().flat_map(|(name, _)| folder[name].items()));
            items
                .filter(|item| item.rank() == image.rank)
                .try_for_each(|item| arrival.take(item.clone(), logs))?;
            arrival.finish(image, logs)?;
        }
        Ok(())
    }

    /// A step of the thread that writes lines.
    pub fn write_line(&mut self, site: &mut Site) {
        let (disk, [startup, log]) =
            (site.disk_of(self.id), LineFile::BOTH.map(|file| file.name(self.id.block)));
        let Some(mut storing) = self.lines.storing.take() else {
            return match self.lines.tasks.pop_front() {
                None => {}
                Some(LineTask::Keep { kept, below }) => {
                    site.keep_lines(Some(site.cluster.node(self.id)), &kept, below)
                }
                Some(LineTask::Store(number, shares)) => {
                    let earlier = self
                        .lines
                        .earlier
                        .and_then(|line| site.lines.get(&(disk, line))?.get(&startup).cloned());
                    let (steps, folder) = (
                        LineStep::all(&shares, earlier.is_some()).into(),
                        [startup].into_iter().zip(earlier).collect(),
                    );
                    let images = shares.into_iter().map(|share| share.image).collect();
                    self.lines.storing =
                        Some(Storing { number, images, steps, items: Default::default(), folder });
                }
            };
        };
        let number = storing.number;
        if let Some(step) = storing.steps.pop_front() {
            return match self.take_step(step, &mut storing, site) {
                Ok(()) => self.lines.storing = Some(storing),
                Err(why) => self.reports.push_back(Report::LineFailed(number, why)),
            };
        }
        for (name, items) in [&startup, &log].into_iter().zip(storing.items) {
            storing.folder.entry(name.clone()).or_insert(File::Items(Rc::new(items)));
        }
        site.lines.entry((disk, number)).or_default().extend(storing.folder);
        self.lines.earlier = Some(number);
        for image in storing.images {
            let image = RankImage {
                files: [&startup, &log].map(|name| (name.clone(), FileDigest::default())).into(),
                ..image
            };
            self.reports.push_back(Report::Line(number, image.rank, LineReport::Stored(Box::new(image))));
        }
    }

    fn take_step(&mut self, step: LineStep, storing: &mut Storing, site: &mut Site) -> Result<(), String> {
        match step {
            LineStep::Checkpoint(rank, number, name) => {
                let file = self.rank(rank).checkpoints.get(&number).ok_or("a checkpoint is gone")?;
                storing.folder.insert(name, File::Checkpoint(file.clone()));
            }
            LineStep::Copy(_, _, excerpt) if excerpt.is_done() => {}
            LineStep::Copy(file, rank, mut excerpt) => {
                let items = excerpt.take(&mut self.settled_logs(rank, site).server.logs);
                storing.items[file as usize].extend(items.map_err(|error| error.to_string())?);
                storing.steps.push_front(LineStep::Copy(file, rank, excerpt));
            }
            LineStep::Write(file, items) => storing.items[file as usize].extend(items),
            LineStep::Copied(rank) => {
                self.reports.push_back(Report::Line(storing.number, rank, LineReport::Copied))
            }
        }
        Ok(())
    }

    /// Whom the deposit under way is for.
    pub fn depositing_with(&self) -> Option<AgentId> {
        self.replication.sending.as_ref().map(|sending| sending.deposit.buddy)
    }

    /// A step of the thread that deposits bases. `buddy` is given if that can be reached.
    pub fn replicate(&mut self, buddy: Option<&mut Replication>, site: &mut Site) {
        let sent = match self.replication.sending.take() {
            None => self.begin_deposit(site),
            Some(sending) => self.go_on_sending(sending, buddy, site),
        };
        sent.unwrap_or_else(|fault| self.reports.push_back(Report::Failed(fault)));
    }

    fn begin_deposit(&mut self, site: &mut Site) -> Result<(), Fault> {
        let Some(mut deposit) = self.replication.replicator.poll_deposit(site.now) else { return Ok(()) };
        let is_damaged =
            |part: &&DepositPart<Saved>| matches!(&part.base, Base::Checkpoint((_, file)) if file.is_damaged);
        if let Some(&DepositPart { rank, .. }) = deposit.parts.iter().find(is_damaged) {
            site.marks.hit(Mark::DamagedBaseHeldBack);
            self.end_deposit(deposit, DepositEnd::Damaged(rank), site);
            return Ok(());
        }
        let mut excerpts = Vec::new();
        for (at, DepositPart { rank, base, increments, spared }) in deposit.parts.iter_mut().enumerate() {
            let Base::Checkpoint((record, _)) = base else { continue };
            let its = increments.begin(record, spared, &mut self.settled_logs(*rank, site).server.logs)?;
            excerpts.extend(its.into_iter().map(|excerpt| (at, excerpt)));
            for (&receiver, _) in
                spared.iter().filter(|(_, (startup_end, consumed))| consumed.end() > *startup_end)
            {
                let is_neighbour = site.plan.blocks.block_of(receiver) == self.id.block;
                site.marks.hit(if is_neighbour {
                    Mark::NeighboursMessagesLeftOut
                } else {
                    Mark::MessagesLeftOutOfReplica
                });
            }
        }
        self.replication.sending = Some(Sending {
            items: vec![Vec::new(); deposit.parts.len()],
            deposit,
            excerpts,
            has_arrived: false,
            last_contact: site.now,
        });
        Ok(())
    }

    fn go_on_sending(
        &mut self,
        mut sending: Sending,
        buddy: Option<&mut Replication>,
        site: &mut Site,
    ) -> Result<(), Fault> {
        let is_wanted = self.replication.replicator.generation() == Some(sending.deposit.generation);
        match (
            buddy.filter(|_| is_wanted),
            sending.excerpts.iter_mut().find(|(_, excerpt)| !excerpt.is_done()),
        ) {
            (None, _) if !is_wanted || site.now - sending.last_contact > PATIENCE => {
                self.end_deposit(sending.deposit, DepositEnd::Unreachable, site);
                return Ok(());
            }
            (None, _) => {
                self.replication.sending = Some(sending);
                return Ok(());
            }
            (Some(_), Some((at, excerpt))) => sending.items[*at].extend(
                excerpt.take(&mut self.settled_logs(sending.deposit.parts[*at].rank, site).server.logs)?,
            ),
            (Some(_), None) if sending.has_arrived => {
                self.end_deposit(sending.deposit, DepositEnd::Stored, site);
                return Ok(());
            }
            (Some(buddy), None) => buddy.take_bases(self.id.block, &mut sending),
        }
        self.replication.sending = Some(Sending { last_contact: site.now, ..sending });
        Ok(())
    }

    fn end_deposit(&mut self, deposit: Deposit<Saved>, end: DepositEnd, site: &mut Site) {
        let messages = self.replication.replicator.handle_end(deposit, end);
        self.post_all(messages, site);
    }
}

impl Replication {
    pub(super) fn new(block: Range<u32>) -> Self {
        Self {
            replicator: Replicator::new(block),
            sending: None,
            store: ReplicaStore::default(),
            folders: BTreeMap::new(),
        }
    }

    /// The checkpoints that it holds of this block.
    pub fn bases(&self, block: usize) -> impl Iterator<Item = &(LibraryState, State)> {
        let files = self.folders.get(&block).into_iter().flat_map(BTreeMap::values);
        files
            .filter_map(|file| if let File::Checkpoint(saved) = file { Some(&*saved.contents) } else { None })
    }

    pub fn hand_out(
        &self,
        replica: (usize, u64),
        ranks: impl Iterator<Item = Rank>,
        carries: &[Carry],
        marks: &mut Marks,
    ) -> Result<Found, Absent> {
        let (mut images, mut folder) =
            (Vec::new(), self.folders.get(&replica.0).cloned().unwrap_or_default());
        for rank in ranks {
            let mut handed = self.store.hand_out(replica, rank)?;
            let sealed = handed.events.iter().flat_map(|name| folder[name].batches());
            let batches: Vec<_> = sealed.map(|sealed| EventBatch::open(sealed).unwrap()).collect();
            let (shipped, name) = (batches.iter().map(EventBatch::end).max(), format!("rank-{rank}.events"));
            let events = ShippedEvents::join(&handed.base, batches, &handed.rest, carries)
                .expect("a replica's events are missing");
            let shipped = shipped.unwrap_or(0).max(handed.base.events);
            folder.insert(name.clone(), File::Items(Rc::new(events.extend(&mut handed.base).collect())));
            if handed.base.events > shipped + (handed.rest.notes.len() / EVENT_SIZE) as u64 {
                marks.hit(Mark::HistoryTakenFromCarries);
            } else if handed.base.events < shipped {
                marks.hit(Mark::HistoryCutAtDependency);
            }
            handed.base.files.push((name, FileDigest::default()));
            images.push(handed.base);
        }
        Ok((images, folder))
    }

    /// Returns the receipt, if they have one and are stored.
    pub(super) fn take_events(&mut self, block: usize, rank: Rank, shipment: Shipment) -> Option<Parcel> {
        let stored = self.store.take_events(block, rank, &shipment).unwrap()?;
        let file = self.folders.get_mut(&block)?.entry(stored.file).or_insert(File::Batches(Vec::new()));
        if let File::Batches(batches) = file {
            batches.push(shipment.sealed);
        }
        stored.answer
    }

    fn take_bases(&mut self, block: usize, sending: &mut Sending) {
        let generation = sending.deposit.generation;
        if self.store.open(block, generation).is_some() {
            self.folders.insert(block, Folder::new());
        }
        let (mut files, mut bases) = (Folder::new(), Vec::new());
        for (&mut DepositPart { rank, ref base, ref mut increments, .. }, items) in
            sending.deposit.parts.iter_mut().zip(&mut sending.items)
        {
            let base = base.map(|(record, saved)| {
                let name = Increments::file_name(rank, record);
                let image = increments.finish(rank, record, (name.clone(), FileDigest::default()));
                files.insert(name, File::Items(Rc::new(std::mem::take(items))));
                files.insert(image.checkpoint_file().unwrap().0, File::Checkpoint(saved.clone()));
                image
            });
            bases.push((rank, base));
        }
        if let Some(folder) = self.folders.get_mut(&block).filter(|_| self.store.holds(block, generation)) {
            folder.extend(files);
            self.store.take_bases((block, generation), bases).iter().for_each(|name| _ = folder.remove(name));
        }
        sending.has_arrived = true;
    }
}
