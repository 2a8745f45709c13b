//! An agent's process, from its first order to its end.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, never, select};
use dalsegno_os::{Deadline, family};
use dalsegno_recovery::codec::Unframer;
use dalsegno_recovery::protocol::{Disposal, Order, RankTotals, Report};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::agent::Agent;
use crate::error::During;
use crate::reaper::REAPER;
use crate::uplink::Uplink;
use crate::{AgentConfig, AgentError, JobDir, Result, job_clock, trace_to};

/// The first renewals follow each other at once, so that the job's clock is soon known well.
const QUICK_ROUNDS: u64 = 8;

/// The right to run ranks, which the coordinator renews by answering a byte with its time. It replaces an agent only
/// when that right has surely run out, so two incarnations of a rank never run at once.
pub struct Lease {
    pub link: TcpStream,
    pub term: Duration,
}

/// Obeys the coordinator at the other end of `link`. Other nodes reach this one at `address`. The
/// process must exit when this returns.
pub fn serve(link: OwnedFd, lease: Option<Lease>, address: IpAddr) -> Result<()> {
    family::adopt_orphans();
    handle_signals()?;
    if let Some(mut lease) = lease {
        spawn("lease", move || {
            // The link stays open until the ranks are dead, as its closing tells the coordinator so.
            let _ = lease.hold();
            give_up()
        })?;
    }
    let link = File::from(link);
    let (uplink, writer) = Uplink::start(link.try_clone().during("copy a descriptor")?)?;
    let ((sender, orders), mut incoming) = (crossbeam_channel::unbounded(), Unframer::default());
    let Ok(Some(config)) = incoming.read_from::<AgentConfig>(&link) else { give_up() };
    // Its own thread, so that the coordinator's end is noticed whatever the agent is doing.
    spawn("orders", move || {
        while let Ok(Some(order)) = incoming.read_from::<Order>(&link) {
            let _ = sender.send(order);
        }
        give_up()
    })?;
    let totals = obey(config, &orders, &uplink, address);
    REAPER.end_all();
    uplink.report(Report::Finished(totals.map_err(Into::into)));
    writer.join().map_err(|_| AgentError::ThreadLost)
}

fn obey(
    config: AgentConfig,
    orders: &Receiver<Order>,
    uplink: &Uplink,
    address: IpAddr,
) -> Result<Vec<RankTotals>> {
    let (job_dir, tracer) = (config.log.as_ref().map(|log| log.job_dir.clone()), uplink.clone());
    if let Some(filter) = &config.trace {
        // The coordinator has found the filter sound.
        let _ = trace_to(filter, move |line| tracer.report(Report::Trace(line.into())));
    }
    let started = Agent::start(config, uplink.clone(), address);
    let may_remove = !matches!(started, Err(AgentError::Locked(_)));
    // Other agents of this node may share the folder, and be the first to remove it.
    let claimed = job_dir.as_ref().filter(|_| started.is_ok()).map(JobDir::was_made);
    let mut agent = started.map_err(|error| uplink.fail(error)).ok();
    let answers = agent.as_ref().map_or_else(never, |agent| agent.answers.clone());
    loop {
        select! {
            recv(orders) -> order => match order.map_err(|_| AgentError::ThreadLost)? {
                Order::Finish(disposal) => {
                    let totals = agent.map_or(Ok(Vec::new()), |agent| agent.finish(disposal));
                    if let Some(dir) = job_dir.filter(|_| may_remove && disposal == Disposal::Remove) {
                        claimed.map_or_else(|| dir.remove(), |was_made| dir.remove_claimed(was_made));
                    }
                    return totals;
                }
                order => agent.iter_mut().zip([order]).for_each(|(agent, order)| agent.obey(order)),
            },
            recv(answers) -> answer => agent.iter_mut().zip(answer).for_each(|(agent, answer)| agent.hear(answer)),
        }
    }
}

impl Lease {
    /// Returns when the lease has ended.
    fn hold(&mut self) -> io::Result<()> {
        let (began, deadline) = (Instant::now(), Deadline::new());
        let mut lease = dalsegno_recovery::Lease::held(self.term, Duration::ZERO);
        for round in 0.. {
            let (asked, mut theirs) = (began.elapsed(), [0; 8]);
            // The kernel kills an agent that is stopped, and its ranks with it.
            deadline.iter().for_each(|deadline| deadline.set(lease.left_to_die(asked)));
            self.link.set_read_timeout(Some(lease.left(asked)))?;
            let sent = job_clock::now();
            self.link.write_all(&[0])?;
            self.link.read_exact(&mut theirs)?;
            job_clock::note(sent, u64::from_le_bytes(theirs));
            lease.renew(asked);
            std::thread::sleep(if round < QUICK_ROUNDS { Duration::from_millis(1) } else { self.term / 10 });
        }
        Ok(())
    }
}

/// Signals that are sent to a whole job are the coordinator's to act on.
fn handle_signals() -> Result<()> {
    let caught = [SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2]
        .into_iter()
        .filter(|&signal| signal != SIGHUP || !family::is_ignored(signal));
    let mut signals =
        signal_hook::iterator::Signals::new(caught.chain([SIGCHLD])).during("handle signals")?;
    spawn("reaper", move || signals.forever().for_each(|_| REAPER.reap()))
}

/// The job's files stay, so that it can be resumed.
fn give_up() -> ! {
    REAPER.end_all();
    family::exit_at_once(1)
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).during("start a thread").map(drop)
}
