//! The I/O around one agent's state machines. Its threads are steps, and its sockets and channels are queues.

mod files;
mod log_server;
mod supervisor;

use std::collections::{BTreeMap, VecDeque};

use dalsegno_core::Rank;
use dalsegno_logging::EventRings;
use dalsegno_recovery::agent::{Answer, Dispatcher, DueWords, Message, Outbox, Routes, UndoTask};
use dalsegno_recovery::causal::Publications;
use dalsegno_recovery::protocol::{AgentId, Assignment, BlockAddress, Fault, Order, Ready, Report};
use dalsegno_recovery::undo::Target;
use dalsegno_recovery::{Lease, Parcel};

pub use self::files::{Found, find_line};
use self::files::{LineWriter, Replication};
pub use self::log_server::Logs;
use self::log_server::shared_memory;
pub use self::supervisor::Supervision;
use super::Mark;
use super::cluster::TERM;
use super::site::Site;

pub struct Agent {
    pub id: AgentId,
    pub alive: bool,
    pub lease: Lease,
    /// Until its ranks have been imported.
    pub assignment: Option<Assignment>,
    /// The link to the coordinator, in each direction.
    pub orders: VecDeque<Order>,
    pub reports: VecDeque<Report>,
    pub ranks: BTreeMap<Rank, Supervision>,
    pub logs: BTreeMap<Rank, Logs>,
    pub replication: Replication,
    dispatcher: Dispatcher,
    answers: VecDeque<Answer>,
    routes: Routes<()>,
    lines: LineWriter,
    /// Where the user's file goes back to, and whether it has been told to begin.
    files: (Option<Target>, bool),
    is_finishing: bool,
}

impl Agent {
    pub fn new(assignment: Assignment, site: &Site) -> Self {
        let (id, blocks) = (assignment.id, &site.plan.blocks);
        let outbox = || Outbox::new(blocks.clone(), id.block);
        let (range, geometry) = (blocks.range(id.block), site.plan.geometry);
        let (all, stride) = (shared_memory(range.len() * geometry.ledger_size()), geometry.ledger_size());
        let ledgers = (0..range.len()).map(|place| all.part(place * stride, stride));
        let rings = Some(EventRings::new(geometry, all.clone(), stride));
        let publications = Publications::new(shared_memory(Publications::size(range.len())), range, rings);
        publications.start(assignment.generation.0);
        let logs = |(rank, ledger)| {
            (rank, Logs::new(rank, &site.plan, (ledger, &publications), outbox(), assignment.generation))
        };
        let logs: BTreeMap<_, _> = blocks.ranks(id.block).zip(ledgers).map(logs).collect();
        Self {
            id,
            alive: site.cluster.exists(id),
            lease: Lease::held(TERM, site.now),
            files: (assignment.files.clone(), false),
            assignment: Some(assignment),
            orders: VecDeque::new(),
            reports: VecDeque::new(),
            ranks: BTreeMap::new(),
            replication: Replication::new(site.plan.blocks.range(id.block)),
            dispatcher: Dispatcher::new(
                outbox(),
                DueWords::new(logs.values().map(|logs| logs.control.clone())),
                publications,
            ),
            logs,
            answers: VecDeque::new(),
            routes: Routes::default(),
            lines: LineWriter::default(),
            is_finishing: false,
        }
    }

    /// Whether its threads run.
    pub fn is_up(&self) -> bool {
        self.alive && !self.ranks.is_empty()
    }

    pub fn is_putting_back(&self) -> bool {
        self.files.1
    }

    pub fn rank(&mut self, rank: Rank) -> &mut Supervision {
        self.ranks.get_mut(&rank).unwrap()
    }

    pub fn logs(&mut self, rank: Rank) -> &mut Logs {
        self.logs.get_mut(&rank).unwrap()
    }

    /// Fills the logs, starts the supervisors, and reports that the block is ready.
    pub fn start(&mut self, found: Result<Found, Fault>, site: &mut Site) {
        let assignment = self.assignment.take().unwrap();
        let (images, files) = match found.and_then(|found| self.import(&found).map(|()| found)) {
            Ok(found) => found,
            Err(fault) => return self.reports.push_back(Report::Failed(fault)),
        };
        for image in &images {
            let logs = &self.logs[&image.rank];
            self.ranks.insert(image.rank, Supervision::new(image, &files, &assignment, logs, &site.plan));
        }
        if assignment.id.instance > 0 {
            site.marks.hit(if images[0].record.is_some() {
                Mark::MovedFromCheckpoint
            } else {
                Mark::MovedFromBeginning
            });
        }
        self.dispatcher.note_arrivals(&images);
        let address = BlockAddress { id: self.id, agent: None, on_fabrics: Vec::new(), ranks: Vec::new() };
        self.reports.push_back(Report::Ready(Ready::new(address, &images)));
    }

    /// A step of the main thread. Orders come only while it `is_in_touch`.
    pub fn dispatch(&mut self, is_in_touch: bool, site: &mut Site) {
        if self.is_finishing {
            if self.ranks.values().all(Supervision::has_stopped) {
                self.reports.push_back(Report::Finished(Ok(Vec::new())));
                self.alive = false;
            }
        } else if self.is_putting_back() {
            // The first block's agent looks after the file.
            if self
                .files
                .0
                .as_ref()
                .is_some_and(|target| self.id.block == 0 && site.user_file.undo_one(target))
            {
                return site.marks.hit(Mark::AppendUndone);
            }
            self.files = (None, false);
            self.reports.push_back(Report::PutBack(0));
        } else if !self.answers.is_empty() && site.random.one_in(2) {
            let answer = self.answers.pop_front().unwrap();
            let messages = self.dispatcher.handle_answer(answer);
            self.post_all(messages, site);
        } else if is_in_touch && let Some(order) = self.orders.pop_front() {
            self.is_finishing = matches!(order, Order::Finish(_));
            let messages = if self.is_up() { self.dispatcher.handle_order(order) } else { Vec::new() };
            self.post_all(messages, site);
        }
    }

    pub fn receive(&mut self, caller: AgentId, parcel: Parcel, site: &mut Site) {
        self.routes.learn(caller, ());
        if self.routes.is_replaced(caller) {
            return site.marks.hit(Mark::ParcelFromReplacedAgent);
        }
        self.post(Message::arriving(parcel), site);
    }

    fn post_all(&mut self, messages: impl IntoIterator<Item = Message>, site: &mut Site) {
        messages.into_iter().for_each(|message| self.post(message, site));
    }

    fn post(&mut self, message: Message, site: &mut Site) {
        match message {
            Message::Coordinator(report) => {
                site.whole_replicas.extend(if let Report::Protected(generation) = report {
                    Some(generation)
                } else {
                    None
                });
                self.reports.push_back(report);
            }
            Message::Peer(block, parcel) => self
                .routes
                .find(block)
                .into_iter()
                .zip([parcel])
                .for_each(|((to, ()), parcel)| site.cluster.send(self.id, to, parcel)),
            Message::Located(address) => self.routes.learn(address.id, ()),
            Message::Dispatcher(answer) => self.answers.push_back(answer),
            Message::Supervisor(rank, command) => self.rank(rank).commands.push_back(command),
            Message::LogServer(rank, task) => self.logs(rank).tasks.push_back(task),
            Message::Replicator(task) => {
                let report = self.replication.replicator.handle(task);
                self.post_all(report, site);
            }
            Message::ReplicaStore(rank, shipment) => {
                let receipt = self.replication.take_events(site.plan.blocks.block_of(rank), rank, shipment);
                self.post_all(
                    receipt.map(|parcel| Message::leaving(&site.plan.blocks, self.id.block, parcel)),
                    site,
                );
            }
            Message::LineWriter(task) => self.lines.tasks.push_back(task),
            Message::UndoLog(task) => self.files.1 |= matches!(task, UndoTask::PutBack),
        }
    }
}
