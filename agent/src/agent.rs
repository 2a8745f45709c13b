//! Setting a block up, and carrying out the coordinator's orders.

use std::fs::File;
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use dalsegno_core::{Incarnation, Mail, Rank};
use dalsegno_os::Doorbell;
use dalsegno_recovery::link::Letter;
use dalsegno_recovery::{Keeper, PeerMessage};
use dalsegno_transports::{Network, Plan, tcp, verbs};
use rustix::fs::FlockOperation;

use crate::attendant::{Attendant, Command, Mailbox};
use crate::catalog::{Catalog, Closing};
use crate::error::During;
use crate::job_dir::renew;
use crate::journals::SharedBoard;
use crate::keeper::KeeperThread;
use crate::lines::Lines;
use crate::memory::NodeMemory;
use crate::node::{Node, RankPost};
use crate::peers::{self, Peers};
use crate::replica::{self, Holder, ReplicatorHandle};
use crate::uplink::Uplink;
use crate::{
    AgentConfig, AgentError, BlockAddress, Disposal, Farewell, LogConfig, Order, RankTotals, Ready, Report,
    Result, create_private, images, sampler,
};

/// How long an earlier agent of the block, whose coordinator was killed, is given to end.
const SUCCESSION: Duration = Duration::from_secs(5);

pub(crate) struct Agent {
    node: Arc<Node>,
    attendants: Vec<JoinHandle<()>>,
    lines: Lines,
    /// `None` with logging off.
    catalog: Option<Catalog>,
    _lock: Option<File>,
}

impl Agent {
    /// Prepares the block, and reports that it is ready. No rank runs until it is launched.
    pub fn start(config: AgentConfig, uplink: Uplink, address: IpAddr) -> Result<Self> {
        let memory = NodeMemory::create(&config)?;
        let (lock, catalog) =
            config.log.as_ref().map(|log| prepare_storage(&config, log)).transpose()?.unzip();
        let listen =
            |wanted: bool| wanted.then(|| tcp::listen(address)).transpose().during("listen on the network");
        let bells = memory.map(memory.bells)?;
        let (mut ranks, mut inboxes, mut keepers, mut keeper_threads) = (vec![], vec![], vec![], vec![]);
        for (place, rank) in config.ranks().enumerate() {
            let (mailbox, inbox) = Mailbox::new()?;
            let bell = Doorbell::new(&bells, place)
                .with_descriptor(Doorbell::new_descriptor().during("make a doorbell")?);
            let (control, listener) = (memory.control(place)?, listen(config.network.is_some())?);
            ranks.push(RankPost { mailbox, control, bell, listener, gauges: Default::default() });
            inboxes.push(inbox);
            if let (Some(log), Some(catalog)) = (&config.log, &catalog) {
                let (thread, handle) =
                    KeeperThread::new(rank, place, &config, log, &memory, catalog.of_rank(rank))?;
                keepers.push(handle);
                keeper_threads.push(thread);
            }
        }
        let arrivals = images::import(&config, &mut keeper_threads)?;

        let own = listen(config.blocks.count() > 1)?;
        let listeners = ranks.iter().filter_map(|post| post.listener.as_ref());
        let address = BlockAddress {
            block: config.block,
            instance: config.instance,
            agent: own.as_ref().map(TcpListener::local_addr).transpose().during("listen on the network")?,
            ranks: listeners
                .map(TcpListener::local_addr)
                .collect::<std::io::Result<_>>()
                .during("listen on the network")?,
        };
        let (replicator, replications) = ReplicatorHandle::new();
        let node = Arc::new(Node {
            transport: Plan { memory: memory.rings, network: network(&config)?, solo: None },
            peers: Peers::new(&address),
            holder: Holder::default(),
            disk_bytes: Default::default(),
            board: SharedBoard::create(config.size())?,
            config,
            memory,
            ranks,
            keepers,
            uplink,
            replicator,
        });

        keeper_threads
            .into_iter()
            .try_for_each(|thread| node.spawn("keeper", |node| thread.run(node)).map(drop))?;
        let mut attendants = Vec::new();
        for ((rank, inbox), image) in node.config.ranks().zip(inboxes).zip(&arrivals) {
            let (catalog, record) =
                (catalog.as_ref().map(|catalog| catalog.of_rank(rank)), image.record.clone());
            attendants.push(node.spawn("attendant", move |node| {
                match Attendant::new(rank, node, catalog, record) {
                    Ok(attendant) => attendant.run(&inbox),
                    Err(error) => node.fail(error),
                }
            })?);
        }
        if let Some(listener) = own {
            node.spawn("peers", |node| {
                peers::listen(node, listener).unwrap_or_else(|error| node.fail(error))
            })?;
            node.spawn("replicator", move |node| replica::replicate(node, &replications))?;
        }
        node.spawn("sampler", |node| sampler::run(node))?;
        let logged = arrivals
            .iter()
            .flat_map(|image| image.whole.iter().map(|&(receiver, count)| (image.rank, receiver, count)));
        let checkpoints =
            arrivals.iter().map(|image| image.record.as_ref().map(|record| record.summary.number));
        node.report(Report::Ready(Ready {
            address,
            logged: logged.collect(),
            checkpoints: checkpoints.collect(),
        }));
        Ok(Self { lines: Lines::start(&node)?, node, attendants, catalog, _lock: lock })
    }

    pub fn obey(&mut self, order: Order) -> Result<()> {
        let node = &self.node;
        let due_calls = || node.ranks.iter().map(|post| post.control.due_calls()).max().unwrap_or(0);
        match order {
            Order::Locate(blocks) => blocks.into_iter().for_each(|block| self.locate(block)),
            Order::Buddy { block, generation } => replica::change_buddy(node, block, generation),
            Order::Restarted { rank, incarnation, serial } => {
                self.announce_restart(rank, incarnation, serial)?
            }
            Order::Logged(entries) => {
                entries.into_iter().for_each(|(sender, receiver, count)| {
                    peers::send(node, receiver, PeerMessage::Logged { sender, count })
                });
            }
            Order::Launch(rank, launch) => node.post(rank).mailbox.send(Command::Launch(launch)),
            Order::Noted(rank, number) => node.post(rank).mailbox.send(Command::Noted(number)),
            Order::LengthsStored(rank) => node.post(rank).mailbox.send(Command::LengthsStored),
            Order::ReleaseFinalize => self.tell_all(|| Command::Letter(Letter::Mail(Mail::AllFinalizing))),
            Order::CountDueCalls => node.report(Report::DueCalls(due_calls())),
            Order::MakeDue { call, pressed } => {
                // The rank in the lead may be making its next call right now.
                let call = call.unwrap_or_else(|| due_calls() + 2);
                for post in &node.ranks {
                    post.control.make_due(call);
                    if post.gauges.takes_snapshots.load(Relaxed) {
                        post.mailbox.send(Command::SnapshotDue { pressed });
                    }
                }
            }
            Order::Hasten => node.ranks.iter().for_each(|post| post.control.hasten_due()),
            Order::Census => self.tell_all(|| Command::Census),
            Order::ExceedDisk(rank) => node.keeper(rank).into_iter().for_each(|keeper| {
                keeper.run(|logs, _| {
                    logs.keeper.payloads.disk_budget = logs.keeper.payloads.held_bytes().saturating_mul(2);
                    Ok(())
                });
            }),
            Order::Line(number, order) => self.lines.obey(node, number, order),
            Order::KeepLines { kept, below } => self.lines.keep(kept, below),
            Order::Input(bytes) => node.post(Rank(0)).mailbox.send(Command::Input(bytes)),
            Order::Signal(signal) => self.tell_all(|| Command::Signal(signal)),
            Order::Kill(rank) => node.post(rank).mailbox.send(Command::Kill),
            Order::Start(_) | Order::Finish(_) => {}
        }
        Ok(())
    }

    /// Kills what still runs, once its output has been passed on.
    pub fn finish(mut self, disposal: Disposal) -> Result<Vec<RankTotals>> {
        // The last output must not wait for a buddy, which is ending too.
        replica::change_buddy(&self.node, None, u64::MAX);
        self.tell_all(|| Command::Stop);
        self.attendants.drain(..).for_each(|thread| _ = thread.join());
        self.lines.stop();
        self.node.holder.close();
        let totals = |post: &RankPost| RankTotals {
            replayed_messages: post.control.replayed(),
            buddy_waits: post.control.buddy_waits(),
            journal_bytes: post.control.journal_bytes(),
            replicated_bytes: post.gauges.replicated_bytes.load(Relaxed),
            peak_snapshot_bytes: post.gauges.peak_snapshot_bytes.load(Relaxed),
            log: Default::default(),
        };
        let mut totals: Vec<_> = self.node.ranks.iter().map(totals).collect();
        for (handle, totals) in self.node.keepers.iter().zip(&mut totals) {
            let catalog = self.catalog.clone().filter(|_| disposal == Disposal::Keep);
            totals.log = handle.ask(move |logs, node| {
                let (rank, Keeper { payloads, events, .. }) = (logs.keeper.rank(), &mut logs.keeper);
                if disposal != Disposal::Remove {
                    let (counts, traffic) = (node.post(rank).control.counts(), payloads.traffic()?);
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
            })()?;
        }
        Ok(totals)
    }

    fn locate(&self, address: BlockAddress) {
        let (node, first) = (&self.node, Rank(self.node.config.blocks.range(address.block).start));
        node.peers.locate(&address);
        node.transport
            .network
            .iter()
            .for_each(|network| network.directory().addresses.set(first, &address.ranks));
        if address.instance > 0 {
            self.tell_all(|| Command::Moved(address.clone()));
        }
    }

    fn announce_restart(&self, receiver: Rank, incarnation: Incarnation, serial: u64) -> Result<()> {
        self.tell_all(|| Command::Letter(Letter::Restart { rank: receiver, incarnation, serial }));
        // What the dead incarnations were sent. The keepers tell of what is sent to the dead from here on.
        let ask = |handle: &crate::keeper::KeeperHandle| {
            handle.ask(move |logs, _| Ok(logs.keeper.receiver_restarted(receiver, serial)?))
        };
        let (asked, mut counts): (Vec<_>, _) = (self.node.keepers.iter().map(ask).collect(), Vec::new());
        for (sender, answer) in self.node.config.ranks().zip(asked) {
            counts.extend(Some((sender, answer()?)).filter(|&(_, count)| count > 0));
        }
        self.node.report(Report::Logged { receiver, incarnation, counts });
        Ok(())
    }

    fn tell_all(&self, command: impl Fn() -> Command) {
        self.node.ranks.iter().for_each(|post| post.mailbox.send(command()));
    }
}

/// Clears what an earlier agent of the block left, lines apart.
fn prepare_storage(config: &AgentConfig, log: &LogConfig) -> Result<(File, Catalog)> {
    log.job_dir.claim()?;
    let (path, began) = (log.job_dir.agent_lock(config.block), Instant::now());
    let lock = create_private(&path).on_file("create", &path)?;
    while rustix::fs::flock(&lock, FlockOperation::NonBlockingLockExclusive)
        == Err(rustix::io::Errno::WOULDBLOCK)
        && began.elapsed() < SUCCESSION
    {
        std::thread::sleep(Duration::from_millis(10));
    }
    let catalog = log.job_dir.catalog(config.block);
    config
        .ranks()
        .map(|rank| log.job_dir.rank(rank))
        .chain([catalog.clone()])
        .try_for_each(|dir| renew(&dir))?;
    Ok((lock, Catalog::create(&catalog, config, log.geometry)?))
}

fn network(config: &AgentConfig) -> Result<Option<Network>> {
    let Some(network) = &config.network else { return Ok(None) };
    let directory =
        tcp::Directory { secret: config.secret, addresses: Default::default(), limits: network.limits };
    Ok(Some(match &network.rdma {
        Some(wishes) => {
            Network::Verbs(verbs::probe(wishes).map_err(|why| AgentError::Verbs(why.reason))?, directory)
        }
        None => Network::Tcp(directory),
    }))
}
