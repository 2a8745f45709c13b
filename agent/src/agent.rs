//! Setting a block's threads up, and ending them.

use std::fs::File;
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use crossbeam_channel::Receiver;
use dalsegno_os::{Doorbell, machine};
use dalsegno_recovery::agent::{Answer, Dispatcher, DueWords};
use dalsegno_recovery::protocol::{BlockAddress, Disposal, Farewell, Order, RankTotals, Ready, Report};
use dalsegno_transports::tcp;

use crate::Readers;
use crate::catalog::{Catalog, Closing};
use crate::config::{AgentConfig, LogConfig};
use crate::dialler::Dialler;
use crate::error::{AgentError, During, Result};
use crate::job_dir::{mark_catalog, renew};
use crate::journals::SharedBoard;
use crate::lines::LineWriter;
use crate::log_server::LogThread;
use crate::mailbox::{Mailbox, ReplicatorHandle};
use crate::memory::NodeMemory;
use crate::network::NodeNetwork;
use crate::node::Node;
use crate::peers::Peers;
use crate::rank_handle::RankHandle;
use crate::replica_store::ReplicaFolders;
use crate::supervisor::SupervisorThread;
use crate::undo::UndoLog;
use crate::uplink::Uplink;
use crate::{import, listener, replicator, sampler};

pub(crate) struct Agent {
    node: Arc<Node>,
    dispatcher: Dispatcher,
    pub answers: Receiver<Answer>,
    supervisors: Vec<JoinHandle<()>>,
    line_writer: LineWriter,
    /// `None` with logging off.
    catalog: Option<Catalog>,
    _lock: Option<File>,
}

impl Agent {
    /// Prepares the block, and reports that it is ready. No rank runs until it is launched.
    pub fn start(config: AgentConfig, uplink: Uplink, address: IpAddr) -> Result<Self> {
        check_descriptors(&config)?;
        let network = NodeNetwork::survey(&config)?;
        let fast_interfaces = network.fast_interfaces(&config);
        let dialler =
            Dialler::new(&config, fast_interfaces.iter().map(|(fabric, _)| fabric.clone()).collect());
        let memory = NodeMemory::create(&config)?;
        let (lock, catalog) =
            config.log.as_ref().map(|log| prepare_storage(&config, log)).transpose()?.unzip();
        if let Some(log) = config.log.as_ref().filter(|log| machine::is_in_memory(&log.job_dir.path)) {
            uplink.report(Report::Warning(format!(
                "{} is in memory, so the job's snapshots and spilled logs take memory too; --job-dir can name a disk",
                log.job_dir.path.display()
            )));
        }
        let listen =
            |wanted: bool| wanted.then(|| tcp::listen(address)).transpose().during("listen on the network");
        let (bells, mut ranks, mut inboxes) = (memory.map(memory.bells)?, Vec::new(), Vec::new());
        for place in 0..config.size() {
            let (mailbox, inbox) = Mailbox::new()?;
            let mut bell = Doorbell::new(&bells, place);
            if config.network.is_some() {
                bell = bell.with_descriptor(Doorbell::new_descriptor().during("make a doorbell")?);
            }
            let (control, listener) = (memory.control(place)?, listen(config.network.is_some())?);
            ranks.push(RankHandle { mailbox, control, bell, listener, gauges: Default::default() });
            inboxes.push(inbox);
        }
        let due = DueWords::new(ranks.iter().map(|rank| rank.control.clone()));
        let board = SharedBoard::create(config.size())?;
        let publications = memory.publications(&config)?;
        publications.start(config.generation.0);
        let log_thread = |rank| {
            let (log, catalog) = config.log.as_ref().zip(catalog.as_ref())?;
            Some(LogThread::new(
                rank,
                (&config, log),
                (&memory, &board.board, &publications),
                catalog.of_rank(rank),
                &due,
            ))
        };
        let (mut log_threads, logs): (Vec<_>, _) =
            config.ranks().filter_map(log_thread).collect::<Result<_>>()?;
        let images = import::fill(
            &config,
            &dialler,
            &mut log_threads.iter_mut().map(LogThread::logs).collect::<Vec<_>>(),
        )?;
        let disk_budget = log_threads.first_mut().map_or(0, |thread| thread.logs().payloads.disk_budget);
        let undo = config
            .log
            .as_ref()
            .map(|log| UndoLog::open(&config, log, &board.board, disk_budget))
            .transpose()?;
        let plans = undo
            .as_ref()
            .zip(config.files.as_ref())
            .map(|(undo, target)| undo.plan(&config, target))
            .transpose()?;
        let (undo_tasks, queued) = crossbeam_channel::unbounded();
        let own = listen(config.blocks.count() > 1)?;
        // Others fall back on the first address, so the job does not depend on these.
        let fast: Vec<_> = fast_interfaces
            .into_iter()
            .filter_map(|(fabric, address)| Some((fabric, tcp::listen(address).ok()?)))
            .collect();
        let address = address_of(&config, (own.as_ref(), &fast), &ranks).during("listen on the network")?;
        let ((dispatcher, answers), (line_writer, line_tasks)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
        let (replicator, replications) = ReplicatorHandle::new();
        let node = Arc::new(Node {
            network,
            callers: Default::default(),
            peers: Peers::new(dialler, &address, uplink.clone()),
            replicas: ReplicaFolders::new(config.log.as_ref().map(|log| log.job_dir.clone())),
            board,
            input: Default::default(),
            windows: Default::default(),
            undo,
            undo_tasks,
            config,
            memory,
            ranks,
            logs,
            uplink,
            dispatcher,
            line_writer,
            replicator,
        });

        log_threads
            .into_iter()
            .try_for_each(|thread| node.spawn("log-server", |node| thread.run(node)).map(drop))?;
        let mut supervisors = Vec::new();
        for (inbox, image) in inboxes.into_iter().zip(&images) {
            let (rank, record) = (image.rank, image.record.clone());
            let catalog = catalog.as_ref().map(|catalog| catalog.of_rank(rank));
            let run = move |node: &Arc<Node>| SupervisorThread::run(node, rank, catalog, record, &inbox);
            supervisors.push(node.spawn("supervisor", run)?);
        }
        if let Some(own) = own {
            for socket in [own].into_iter().chain(fast.into_iter().map(|(_, socket)| socket)) {
                node.spawn("peers", |node| {
                    listener::run(node, socket).unwrap_or_else(|error| node.fail(error))
                })?;
            }
            node.spawn("replicator", move |node| replicator::run(node, &replications))?;
        }
        node.spawn("sampler", |node| sampler::run(node))?;
        node.spawn("undo", move |node| {
            node.undo
                .iter()
                .zip([plans])
                .for_each(|(undo, plans)| undo.run(node, plans.unwrap_or_default(), &queued))
        })?;
        let (line_writer, dispatcher) =
            (LineWriter::start(&node, line_tasks)?, Dispatcher::new(node.config.outbox(), due, publications));
        dispatcher.note_arrivals(&images);
        let has_own_undo_log = node.undo.as_ref().is_some_and(|undo| undo.is_own);
        let rdma = node.network.offer(&node.config);
        node.report(Report::Ready(Ready { has_own_undo_log, rdma, ..Ready::new(address, &images) }));
        Ok(Self { node, dispatcher, answers, supervisors, line_writer, catalog, _lock: lock })
    }

    pub fn obey(&mut self, order: Order) {
        if let Order::UseFabric(fabric) = &order {
            self.use_fabric(fabric).unwrap_or_else(|error| self.node.fail(error));
        }
        self.node.post_all(self.dispatcher.handle_order(order));
    }

    pub fn hear(&mut self, answer: Answer) {
        self.node.post_all(self.dispatcher.handle_answer(answer));
    }

    /// Kills what still runs, once its output has been passed on.
    pub fn finish(mut self, disposal: Disposal) -> Result<Vec<RankTotals>> {
        self.obey(Order::Finish(disposal));
        self.supervisors.drain(..).for_each(|thread| _ = thread.join());
        self.line_writer.stop(&self.node);
        self.node.replicas.close();
        self.node.undo.iter().for_each(|undo| undo.finish(&self.node.config, disposal));
        let mut totals: Vec<_> = self.node.ranks.iter().map(totals_of).collect();
        for (log, totals) in self.node.logs.iter().zip(&mut totals) {
            let (node, catalog) =
                (Arc::clone(&self.node), self.catalog.clone().filter(|_| disposal == Disposal::Keep));
            totals.log = log.read(move |logs| {
                let (rank, payloads, events) = (logs.rank(), &mut logs.payloads, &mut logs.events);
                if disposal != Disposal::Remove {
                    let (counts, traffic) = (node.rank(rank).control.counts(), payloads.traffic()?);
                    node.report(Report::Farewell(
                        rank,
                        Farewell { counts, log_bytes: payloads.held_bytes(), traffic },
                    ));
                }
                if let Some(catalog) = catalog {
                    payloads.flush()?;
                    events.close()?;
                    let whole = payloads.whole_messages()?.iter().map(|(&to, &count)| (to, count)).collect();
                    catalog.of_rank(rank).close(&Closing { whole, events: events.end() })?;
                }
                Ok(payloads.usage()?)
            })?;
        }
        Ok(totals)
    }

    fn use_fabric(&self, fabric: &str) -> Result<()> {
        let config = &self.node.config;
        self.node.network.use_fabric(config, fabric)?;
        self.catalog
            .iter()
            .zip(&config.log)
            .try_for_each(|(catalog, log)| catalog.describe(config, log.geometry, true))
    }
}

fn check_descriptors(config: &AgentConfig) -> Result<()> {
    const OWN: usize = 48;
    let (for_the_log, for_the_network) =
        (4 * usize::from(config.log.is_some()), 2 * usize::from(config.network.is_some()));
    let for_input = 2 * usize::from(config.readers == Readers::All);
    let needed = (OWN + config.size() * (6 + for_the_log + for_the_network + for_input)) as u64;
    match dalsegno_os::limits::descriptors() {
        Some(limit) if limit < needed => Err(AgentError::TooFewDescriptors { ranks: config.size(), needed }),
        _ => Ok(()),
    }
}

fn totals_of(RankHandle { control, gauges, .. }: &RankHandle) -> RankTotals {
    RankTotals {
        replayed_messages: control.replayed(),
        buddy_waits: control.buddy_waits(),
        journal_bytes: control.journal_bytes(),
        replicated_bytes: gauges.replicated_bytes.load(Relaxed),
        peak_snapshot_bytes: gauges.peak_snapshot_bytes.load(Relaxed),
        verbs: control.verbs(),
        log: Default::default(),
    }
}

fn address_of(
    config: &AgentConfig,
    (own, fast): (Option<&TcpListener>, &[(String, TcpListener)]),
    ranks: &[RankHandle],
) -> std::io::Result<BlockAddress> {
    let listeners = ranks.iter().filter_map(|rank| rank.listener.as_ref());
    Ok(BlockAddress {
        id: config.id,
        agent: own.map(TcpListener::local_addr).transpose()?,
        on_fabrics: fast
            .iter()
            .map(|(fabric, socket)| socket.local_addr().map(|its| (fabric.clone(), its)))
            .collect::<std::io::Result<_>>()?,
        ranks: listeners.map(TcpListener::local_addr).collect::<std::io::Result<_>>()?,
    })
}

/// Clears what an earlier agent of the block left, lines apart.
fn prepare_storage(config: &AgentConfig, log: &LogConfig) -> Result<(File, Catalog)> {
    log.job_dir.claim()?;
    let (lock, catalog) = (log.job_dir.lock_block(config.id.block)?, log.job_dir.catalog(config.id.block));
    config.ranks().try_for_each(|rank| log.job_dir.renew_rank(rank))?;
    renew(&catalog)?;
    mark_catalog(&catalog)?;
    Ok((lock, Catalog::create(&catalog, config, log.geometry)?))
}
