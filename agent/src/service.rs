//! An agent's process, from its first order to its end.

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use crossbeam_channel::{Receiver, Sender, never, select};
use dalsegno_os::{family, rare_signals};
use dalsegno_recovery::codec::Unframer;
use dalsegno_recovery::protocol::{Disposal, Order, RankTotals, Report};
use signal_hook::consts::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGXFSZ};

use crate::agent::Agent;
use crate::error::During;
use crate::lease::{self, Lease, Wish};
use crate::reaper::REAPER;
use crate::uplink::Uplink;
use crate::{AgentConfig, AgentError, JobDir, Result, trace_to};

/// Obeys the coordinator at the other end of `link`. Other nodes reach this one at `address`. The
/// process must exit when this returns.
pub fn serve(link: OwnedFd, lease: Option<Lease>, address: IpAddr) -> Result<()> {
    family::adopt_orphans();
    let (wish, wishes) = crossbeam_channel::unbounded();
    handle_signals(wish.clone())?;
    let link = File::from(link);
    let (uplink, writer) = Uplink::start(link.try_clone().during("copy a descriptor")?)?;
    let (reporter, has_lease) = (uplink.clone(), lease.is_some());
    spawn("lease", move || {
        // The link stays open until the ranks are dead, as its closing tells the coordinator so.
        let _ = lease::hold(lease.as_ref(), &wishes, &reporter);
        give_up()
    })?;
    let ((sender, orders), mut incoming) = (crossbeam_channel::unbounded(), Unframer::default());
    let Ok(Some(config)) = incoming.read_from::<AgentConfig>(&link) else { give_up() };
    let dies_abruptly = config.dies_abruptly;
    // Its own thread, so that the coordinator's end is noticed whatever the agent is doing.
    spawn("orders", move || {
        while let Ok(Some(order)) = incoming.read_from::<Order>(&link) {
            match order {
                // The coordinator hangs up on an agent that is still starting. That one must remove its files all the
                // same, and has the rest of its lease for that.
                Order::Finish(Disposal::Remove) if has_lease => return drop(sender.send(order)),
                Order::Suspend => _ = wish.send(Wish::Suspend),
                Order::Resume => _ = wish.send(Wish::Resume),
                order => _ = sender.send(order),
            }
        }
        if dies_abruptly {
            dalsegno_os::process::kill_self();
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

/// Signals that are sent to a whole job are the coordinator's to act on. Only a suspension may not reach it.
fn handle_signals(wish: Sender<Wish>) -> Result<()> {
    let caught = [SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ, SIGTSTP, SIGCONT]
        .into_iter()
        .filter(|&signal| signal != SIGHUP || !family::is_ignored(signal))
        .chain(rare_signals::to_catch());
    let mut signals =
        signal_hook::iterator::Signals::new(caught.chain([SIGCHLD])).during("handle signals")?;
    spawn("reaper", move || {
        signals.forever().for_each(|signal| match signal {
            SIGTSTP => _ = wish.send(Wish::Suspend),
            SIGCONT => _ = wish.send(Wish::Resume),
            _ => REAPER.reap(),
        })
    })
}

/// The job's files stay, so that it can be resumed.
fn give_up() -> ! {
    REAPER.end_all();
    family::exit_at_once(1)
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).during("start a thread").map(drop)
}
