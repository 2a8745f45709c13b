//! Building a rank's engine from what its agent says, or from nothing.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use dalsegno_core::{Engine, Error, Incarnation, Rank, Reattachment, Result, Setup, Transport};
use dalsegno_logging::{EVENT_SIZE, EventWriter, LogMemory, PayloadWriter};
use dalsegno_os::fork::{Hush, Solitary};
use dalsegno_os::{Doorbell, Extent, Region, SharedFile, process};
use dalsegno_process::Notice;
use dalsegno_recovery::link::{AGENT_VARIABLE, Caller, Greeting, Past, Welcome};
use dalsegno_recovery::{Control, Counts, Journal};
use dalsegno_transports::shm::{Exposed, Layout, ShmTransport};
use dalsegno_transports::tcp::TcpTransport;
use dalsegno_transports::{AnyTransport, Kind, MixedTransport, Network, Plan, SoloTransport, Tuning, verbs};

use crate::events::{RingSink, Sleeper};
use crate::host::RankHost;
use crate::link::{Agent, Link};
use crate::{RankEngine, stub};

/// With a log, also returns the folder for checkpoints and what earlier incarnations left.
pub(crate) fn attach() -> Result<(RankEngine, Option<(PathBuf, Past)>)> {
    let Some(name) = std::env::var_os(AGENT_VARIABLE) else { return Ok((alone()?, None)) };
    let solitary = Solitary::check().ok();
    let link = Agent::named(&name)?.call(Caller::Rank { can_step_aside: solitary.is_some() })?;
    let Joined { mut setup, transport, log, mut journal, host, past } = join(link, solitary.as_ref())?;
    let (payloads, checkpoint_dir) = log.unzip();
    past.prepare(&mut setup, &mut journal)?;
    Ok((Engine::new(&setup, transport, payloads, journal, host), checkpoint_dir.map(|dir| (dir, past))))
}

/// Makes a woken snapshot the rank's new incarnation. `counters` are the host's, from the snapshot.
pub(crate) fn reattach(
    engine: &mut RankEngine,
    old: &Link,
    (counts, due_calls): (Counts, u64),
) -> Result<()> {
    let Joined { mut setup, transport, log, mut journal, mut host, past } =
        join(old.call_again(Caller::Rank { can_step_aside: false })?, None)?;
    let (Some((log, _)), Some(snapshot)) = (log, &past.checkpoint) else {
        return Err(Error::System("the agent does not know it".into()));
    };
    (setup.logged_to, setup.logged_from, setup.logs_have_gaps) =
        (past.logged_to, past.logged_from, past.logs_have_gaps);
    journal.load(0..past.events, snapshot.events, 0)?;
    host.restore_counters(counts, due_calls);
    host.saved_at = engine.consumed_bytes();
    // The journal has kept the records that it was given before the snapshot and has yet to meet.
    let known = engine.host().history_end.saturating_sub(snapshot.events.event);
    host.history_end = snapshot.events.event + past.events;
    journal.inherit_clocks(engine.replay());
    let fates = journal.fates_below(engine.receives());
    let mut old = engine.reattach(Reattachment { setup, transport, log, replay: journal, host, fates });
    // Dropping it would give orders to a device that is no longer there.
    if old.disown() {
        std::mem::forget(old);
    }
    // Without a journal, the agent wakes no snapshot.
    let _ = crate::journal::notify(&Notice::Woken {
        records: crate::journal::records(engine, known..past.events),
    });
    Ok(())
}

/// The parts of an engine.
struct Joined {
    setup: Setup,
    transport: AnyTransport,
    /// With the folder for checkpoints.
    log: Option<(PayloadWriter, PathBuf)>,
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

fn join(mut link: Link, solitary: Option<&Solitary>) -> Result<Joined> {
    loop {
        match (link.hear_greeting()?, solitary) {
            ((Greeting::Welcome(welcome), descriptors), _) => return assemble(link, *welcome, descriptors),
            ((Greeting::StepAside, _), Some(solitary)) => stub::step_aside(&link, solitary)?,
            ((Greeting::WaitAsStub, _), Some(solitary)) => stub::wait(link, solitary, &Hush::begin()),
            _ => {
                return Err(Error::System(
                    "this process has threads, and so cannot stand in for its rank".into(),
                ));
            }
        }
    }
}

fn assemble(link: Link, welcome: Welcome<Plan>, descriptors: Vec<OwnedFd>) -> Result<Joined> {
    let Welcome { rank, incarnations, past, block, .. } = welcome;
    let mut descriptors = descriptors.into_iter();
    let mut descriptor = || descriptors.next().ok_or_else(|| Error::System("too many files are open".into()));
    let memory = SharedFile::adopt(descriptor()?).map_err(unmappable)?;
    let map = |extent| memory.map(extent).map_err(unmappable);
    let (control, bells) = (Control::new(map(welcome.control)?), map(welcome.bells)?);
    let bell = Doorbell::new(&bells, (rank.0 - block.start) as usize).with_descriptor(descriptor()?);
    let history = map_history(descriptor()?, past.events).map_err(unmappable)?;
    let addresses = welcome.transport.network.as_ref().map(|network| network.directory().addresses.clone());
    let far = match welcome.transport.network {
        None => {
            welcome.transport.solo.map(|reach| AnyTransport::Solo(Box::new(SoloTransport::new(rank, reach))))
        }
        Some(Network::Tcp(directory)) => {
            Some(AnyTransport::Tcp(TcpTransport::new(rank, &incarnations, directory, descriptor()?.into())?))
        }
        Some(Network::Verbs(choice, directory)) => {
            let exposed = welcome
                .log
                .as_ref()
                .map(|log| Ok((map(log.pool)?, log.geometry.segment_size)))
                .transpose()?;
            Some(verbs::open(rank, &incarnations, &choice, directory, descriptor()?.into(), exposed)?)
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
    host.history_end = past.events;
    (host.addresses, host.first_lengths) = (addresses, past.first_lengths.clone());
    (host.handed_down, host.first_of_node) = (welcome.handed_down, Rank(block.start));
    let mut setup = Setup {
        early_completion: welcome.early_completion,
        ignores_payloads: welcome.ignores_payloads,
        ..Setup::fresh(rank, incarnations.len())
    };
    let Some(log) = welcome.log else {
        return Ok(Joined { setup, transport, log: None, journal: Journal::new(None, None), host, past });
    };

    let incarnation = incarnations[rank.index()];
    let log_memory = LogMemory::new(log.geometry, map(log.ledger)?, map(log.pool)?);
    let behind = (incarnation > Incarnation::default()).then_some(past.reached);
    host.set_allowance(log.allowance, log.geometry.pool_size() as u64);
    host.protect(log_memory.clone(), behind, welcome.kill);
    let sink = RingSink::new(
        EventWriter::new(log_memory.clone()),
        Sleeper { bell, link: link_copy },
        log.mirrored.then_some(control),
    );
    let journal = Journal::new(Some(sink), history);
    // What one receiver has yet to take should still be in memory when it does.
    setup.undelivered_limit = setup.undelivered_limit.min(log.geometry.pool_size() as u64 / 2);
    setup.incarnations = incarnations;
    let mut payloads = PayloadWriter::new(log_memory, log.storage, rank, incarnation);
    if Rank::all(setup.incarnations.len()).any(|peer| transport.limits(peer).reads_log) {
        payloads = payloads.read_by_peers();
    }
    if let Some(tcp) = transport.tcp().filter(|_| payloads.lend_pages()) {
        tcp.lend_pages_of(memory, log.pool);
    }
    Ok(Joined { setup, transport, log: Some((payloads, log.checkpoint_dir)), journal, host, past })
}

fn map_history(descriptor: OwnedFd, events: u64) -> io::Result<Option<Region>> {
    let extent = Extent::first(events as usize * EVENT_SIZE);
    (events > 0).then(|| SharedFile::adopt(descriptor)?.map_read_only(extent)).transpose()
}

fn unmappable(cause: io::Error) -> Error {
    Error::system("cannot map the job's shared memory", cause)
}
