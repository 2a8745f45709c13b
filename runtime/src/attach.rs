//! Building a rank's engine from what its agent says, or from nothing.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use dalsegno_core::{
    Engine, Error, Incarnation, Pause, Rank, Reattachment, Replay, Result, Setup, Transport,
};
use dalsegno_logging::{EVENT_SIZE, EventRings, EventWriter, LogMemory, PayloadWriter};
use dalsegno_os::{Doorbell, Extent, Region, SharedFile, process};
use dalsegno_process::Notice;
use dalsegno_recovery::causal::{CarryBook, Courier, Publications};
use dalsegno_recovery::link::{AGENT_VARIABLE, Caller, Past, Welcome};
use dalsegno_recovery::{Control, Counts, Journal};
use dalsegno_transports::shm::{Exposed, Layout, ShmTransport};
use dalsegno_transports::tcp::TcpTransport;
use dalsegno_transports::{AnyTransport, Kind, MixedTransport, Network, SoloTransport, Tuning, verbs};

use crate::events::{RingSink, Sleeper};
use crate::host::RankHost;
use crate::link::Agent;
use crate::parts::{RankEngine, RankParts};
use crate::turns;
use crate::witness::AgentWitness;

/// Also returns what earlier incarnations left.
pub(crate) fn attach() -> Result<(RankEngine, Past)> {
    let Some(name) = std::env::var_os(AGENT_VARIABLE) else {
        crate::launchers::check_alone()?;
        return Ok((alone()?, Past::default()));
    };
    let agent = Agent::named(&name)?;
    let Joined { mut setup, transport, log, mut journal, host, past } = match join(&agent, Caller::Rank) {
        Err(_) if agent.for_questions().is_child_of_the_rank() => return Ok((alone()?, Past::default())),
        joined => joined?,
    };
    past.prepare(&mut setup, &mut journal)?;
    Ok((Engine::new(&setup, transport, log, journal, host), past))
}

/// Makes a restored snapshot the rank's new incarnation. The counters are the host's, from the snapshot.
pub(crate) fn reattach(
    pause: &mut Pause<'_, RankParts>,
    agent: &Agent,
    (counts, due_calls): (Counts, u64),
) -> Result<()> {
    // SAFETY: the snapshot's transport is abandoned below, or the process ends.
    unsafe { verbs::forget_devices() };
    let Joined { mut setup, transport, log, mut journal, mut host, past } = join(agent, Caller::Restored)?;
    let (Some(log), Some(snapshot)) = (log, &past.checkpoint) else {
        return Err(Error::System("the agent does not know it".into()));
    };
    (setup.logged_to, setup.logged_from, setup.logs_have_gaps) =
        (past.logged_to, past.logged_from, past.logs_have_gaps);
    setup.receipts = past.receipts;
    let history = snapshot.startup.events..past.events;
    journal.load(history.clone(), snapshot.events, 0)?;
    journal.inherit_clocks(pause.replay());
    host.restore_counters(counts, due_calls);
    if turns::are_taken() {
        turns::set_bell(&host.bell);
    }
    let records =
        journal.records(history).map(|(calls, record)| (calls.unwrap_or(0), record.into())).collect();
    let fates = journal.fates_below(pause.receives());
    let has_steps = journal.is_replaying();
    pause.reattach(Reattachment { setup, transport, log, replay: journal, host, fates })?.abandon();
    crate::journal::notify(&Notice::Replaying { records, has_steps })
        .map(drop)
        .map_err(|why| Error::System(why.to_string()))
}

/// The parts of an engine.
struct Joined {
    setup: Setup,
    transport: AnyTransport,
    log: Option<PayloadWriter>,
    journal: Journal<RingSink>,
    host: RankHost,
    past: Past,
}

/// A job of one rank. Nobody could restart it, so it has no log.
fn alone() -> Result<RankEngine> {
    let control = Extent::first(Control::SIZE);
    let bells = control.then(Doorbell::SIZE);
    let nothing = Exposed { memory: Extent::first(0), segment_size: 1 };
    let layout = Layout::new(bells, 1, Kind::Shm.limits(Tuning::default(), false), nothing);
    let memory = SharedFile::create("dalsegno", layout.end()).map_err(unmappable)?;
    let (control, bells) = (memory.map(control).map_err(unmappable)?, memory.map(bells).map_err(unmappable)?);
    let host = RankHost::new(None, Control::new(control), Doorbell::new(&bells, 0), false);
    let transport =
        AnyTransport::Shm(ShmTransport::new(Rank(0), memory, layout, vec![Doorbell::new(&bells, 0)])?);
    Ok(Engine::new(&Setup::fresh(Rank(0), 1), transport, None, Journal::new(None, None), host))
}

fn join(agent: &Agent, caller: Caller) -> Result<Joined> {
    let mut link = agent.call(caller)?;
    let (welcome, descriptors) = link.hear_welcome()?;
    let Welcome { rank, incarnations, past, block, .. } = welcome;
    let mut descriptors = descriptors.into_iter();
    let mut descriptor = || descriptors.next().ok_or_else(|| Error::System("too many files are open".into()));
    let memory = SharedFile::adopt(descriptor()?).map_err(unmappable)?;
    let map = |extent| memory.map(extent).map_err(unmappable);
    let (control, bells) = (Control::new(map(welcome.control)?), map(welcome.bells)?);
    let mut bell = Doorbell::new(&bells, (rank.0 - block.start) as usize);
    if welcome.transport.network.is_some() || welcome.transport.solo.is_some() {
        bell = bell.with_descriptor(descriptor()?);
    }
    let history = map_history(descriptor()?, past.events).map_err(unmappable)?;
    let addresses = welcome.transport.network.as_ref().map(|network| network.directory().addresses.clone());
    let far = match welcome.transport.network {
        None => {
            welcome.transport.solo.map(|reach| AnyTransport::Solo(Box::new(SoloTransport::new(rank, reach))))
        }
        Some(Network::Tcp(directory)) => {
            Some(AnyTransport::Tcp(TcpTransport::new(rank, &incarnations, directory, descriptor()?.into())?))
        }
        Some(Network::Verbs(setup, directory)) => {
            let exposed = welcome
                .log
                .as_ref()
                .map(|log| Ok((map(log.pool)?, log.geometry.segment_size)))
                .transpose()?;
            let witness = Box::new(AgentWitness::new(Arc::clone(&link.stream), control.clone()));
            Some(verbs::open(
                (rank, &incarnations),
                &setup,
                (directory, descriptor()?.into()),
                exposed,
                witness,
            )?)
        }
    };
    let bells = (0..block.len()).map(|place| Doorbell::new(&bells, place));
    let mut transport = match (welcome.transport.memory, far) {
        (None, far) => far.ok_or_else(|| Error::System("the job has no transport".into()))?,
        (Some(layout), None) => {
            AnyTransport::Shm(ShmTransport::new(rank, memory.clone(), layout, bells.collect())?)
        }
        (Some(layout), Some(far)) => {
            let bells = bells.map(|bell| Ok(bell.with_descriptor(descriptor()?))).collect::<Result<_>>()?;
            AnyTransport::Mixed(Box::new(MixedTransport {
                near: ShmTransport::new(rank, memory.clone(), layout, bells)?,
                far,
            }))
        }
    };
    let (exit_flag, lifeline, link_copy) =
        (control.clone(), Arc::clone(&link.stream), Arc::clone(&link.stream));
    process::on_exit(move || {
        // The agent takes the socket's closing for the process's end, so it stays open until then.
        let _ = &lifeline;
        exit_flag.set_exiting();
    });
    let mut host = RankHost::new(Some(link), control.clone(), bell.clone(), welcome.crowded);
    (host.history_end, host.agent) = (past.events, Some(agent.for_questions()));
    host.books = control.books(incarnations.len()).map(|books| (books, block.clone()));
    (host.addresses, host.first_lengths) = (addresses, past.first_lengths.clone());
    (host.handed_down, host.first_of_node) = (welcome.handed_down, Rank(block.start));
    let mut setup = Setup {
        early_completion: welcome.early_completion,
        algorithms: welcome.algorithms,
        ignores_payloads: welcome.ignores_payloads,
        ..Setup::fresh(rank, incarnations.len())
    };
    let Some(log) = welcome.log else {
        return Ok(Joined { setup, transport, log: None, journal: Journal::new(None, None), host, past });
    };

    let incarnation = incarnations[rank.index()];
    let log_memory = LogMemory::new(log.geometry, map(log.ledger)?, map(log.pool)?);
    let behind = (incarnation > Incarnation::default()).then_some(past.reached);
    host.set_allowance(log.allowance, &log.geometry);
    (host.checkpoint_dir, host.next_number) = (log.checkpoint_dir, past.next_checkpoint);
    host.snapshots.memory = log.snapshot_memory;
    host.protect(rank, log_memory.clone(), behind, welcome.kill);
    let mut sink = RingSink::new(EventWriter::new(log_memory.clone()), Sleeper { bell, link: link_copy });
    if let Some((words, first)) = log.mirrored {
        let rings = EventRings::map(&memory, log.geometry, first, block.len()).map_err(unmappable)?;
        let (publications, size) = (Publications::new(map(words)?, block, Some(rings)), incarnations.len());
        sink = sink.mirrored(Courier::new(publications, rank, CarryBook::page_size(size)), control, size);
    }
    let journal = Journal::new(Some(sink), history);
    // What one receiver has yet to take should still be in memory when it does.
    setup.undelivered_limit = setup.undelivered_limit.min(log.geometry.pool_size() as u64 / 2);
    setup.incarnations = incarnations;
    let mut payloads = PayloadWriter::new(log_memory, log.storage, rank, incarnation);
    // A rank that shares its processor only seems to send slowly.
    if !welcome.crowded {
        payloads = payloads.paced();
    }
    if Rank::all(setup.incarnations.len()).any(|peer| transport.limits(peer).reads_log) {
        payloads = payloads.read_by_peers();
    }
    if let Some(tcp) = transport.tcp().filter(|_| payloads.lend_pages()) {
        tcp.lend_pages_of(memory, log.pool);
    }
    Ok(Joined { setup, transport, log: Some(payloads), journal, host, past })
}

fn map_history(descriptor: OwnedFd, events: u64) -> io::Result<Option<Region>> {
    let extent = Extent::first(events as usize * EVENT_SIZE);
    (events > 0).then(|| SharedFile::adopt(descriptor)?.map_read_only(extent)).transpose()
}

fn unmappable(cause: io::Error) -> Error {
    Error::system("cannot map the job's shared memory", cause)
}
