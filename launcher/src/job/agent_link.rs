//! The coordinator's end of one agent: its start, its orders, its reports and its lease.

use std::fs::File;
use std::io::{BufWriter, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use dalsegno_agent::AgentConfig;
use dalsegno_os::{ProcessHandle, Secret, family};
use dalsegno_recovery::Lease;
use dalsegno_recovery::codec::{self, Unframer};
use dalsegno_recovery::coordinator::Input;
use dalsegno_recovery::link::SECRET_VARIABLE;
use dalsegno_recovery::protocol::{AgentId, Order, RankReport, Report};
use rustix::net::{Shutdown, shutdown};
use rustix::process::Pid;

use super::outputs::{Outputs, output_failure};
use crate::cluster::{self, Reception, Started};
use crate::console::say;
use crate::suspension::{self, Stopwatch};

/// What every agent's thread in one start of a job needs.
#[derive(Clone)]
pub(super) struct Switchboard {
    pub inputs: Sender<Input>,
    pub outputs: Arc<Outputs>,
    pub disk_meter: Arc<AtomicU64>,
    pub reception: Option<Reception>,
    pub secret: Secret,
}

/// Dropping it ends the agent.
pub(super) struct AgentLink {
    orders: Sender<Option<Order>>,
    flags: Arc<Flags>,
    /// The agent, or the command that started it on another node.
    process: Arc<OnceLock<ProcessHandle>>,
}

#[derive(Default)]
struct Flags {
    is_severed: AtomicBool,
    is_suspended: AtomicBool,
}

impl AgentLink {
    /// Never waits. Orders can be given at once.
    pub fn start(board: &Switchboard, config: AgentConfig, host: &str) -> Self {
        let ((orders, queued), flags) = (crossbeam_channel::unbounded(), Arc::new(Flags::default()));
        let (board, host, shared) = (board.clone(), host.to_owned(), Arc::clone(&flags));
        let process = Arc::new(OnceLock::new());
        let handle = Arc::clone(&process);
        std::thread::spawn(move || {
            let started = match &board.reception {
                Some(reception) => {
                    cluster::start_on(&host, reception, || shared.is_severed.load(Ordering::Relaxed))
                }
                None => cluster::start_here(),
            };
            let opened =
                started.iter().filter_map(|started| ProcessHandle::of(Pid::from_child(&started.child)));
            opened.for_each(|process| _ = handle.set(process));
            let (agent, had_started) = (config.id, started.is_ok());
            let why = started.map_or_else(
                |why| why.to_string(),
                |started| attend(&board, started, (config, queued), &shared, &host),
            );
            let _ = board.inputs.send(Input::Gone { agent, why, had_started });
        });
        Self { orders, flags, process }
    }

    pub fn send(&self, order: Order) {
        // An agent that is gone is reported as such.
        let _ = self.orders.send(Some(order));
    }

    pub fn suspend(&self) {
        self.flags.is_suspended.store(false, Ordering::Relaxed);
        self.send(Order::Suspend);
    }

    pub fn is_suspended(&self) -> bool {
        self.flags.is_suspended.load(Ordering::Relaxed)
    }

    /// For another thread.
    pub fn sender(&self) -> impl FnOnce(Order) + Send + use<> {
        let orders = self.orders.clone();
        move |order| _ = orders.send(Some(order))
    }

    /// For a drill. An agent on another node only loses its coordinator, and kills its ranks itself.
    pub fn kill(&self) {
        self.process.get().inspect(|process| process.kill());
        self.sever();
    }

    /// Ends the agent. It is reported as gone once that is sure.
    pub fn sever(&self) {
        self.flags.is_severed.store(true, Ordering::Relaxed);
        let _ = self.orders.send(None);
    }
}

impl Drop for AgentLink {
    fn drop(&mut self) {
        self.sever();
    }
}

/// Returns why the agent is gone.
fn attend(
    board: &Switchboard,
    started: Started,
    (config, orders): (AgentConfig, Receiver<Option<Order>>),
    flags: &Flags,
    host: &str,
) -> String {
    let Started { link, lease, mut child } = started;
    let link = Arc::new(File::from(link));
    let (writing, agent) = (Arc::clone(&link), config.id);
    std::thread::spawn(move || write_orders(&writing, &config, &orders));
    let (mut finished, link_ended) = (false, AtomicBool::new(false));
    let answered = std::thread::scope(|scope| {
        let renewer = lease.as_ref().map(|(stream, term)| {
            scope.spawn(|| {
                let closed = renew(stream, *term, || {
                    !flags.is_severed.load(Ordering::Relaxed) && !link_ended.load(Ordering::Relaxed)
                });
                if !closed {
                    let _ = shutdown(&link, Shutdown::Both);
                }
                closed
            })
        });
        let (mut incoming, mut disk_bytes) = (Unframer::default(), 0);
        while let Ok(Some(report)) = incoming.read_from(&*link) {
            finished |= matches!(report, Report::Finished(_));
            match report {
                Report::DiskBytes(total) if total > disk_bytes => {
                    _ = board
                        .disk_meter
                        .fetch_add(total - std::mem::replace(&mut disk_bytes, total), Ordering::Relaxed)
                }
                Report::DiskBytes(_) => {}
                Report::Suspended => flags.is_suspended.store(true, Ordering::Relaxed),
                Report::Trace(line) => say(format_args!("{host}: {line}")),
                report => board.pass_on(agent, report),
            }
        }
        link_ended.store(true, Ordering::Relaxed);
        let _ = shutdown(&link, Shutdown::Both);
        renewer.is_none_or(|renewer| renewer.join().unwrap_or(false))
    });
    if lease.is_some() {
        // srun tells Slurm that its step is over, if it is given the time.
        let began = Instant::now();
        while finished && began.elapsed() < Duration::from_secs(2) && matches!(child.try_wait(), Ok(None)) {
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = child.kill();
    }
    let status = child.wait().map_or_else(|cause| cause.to_string(), |status| status.to_string());
    if !finished {
        // What a killed agent leaves behind on this machine has been adopted by this process.
        let mark = format!("{SECRET_VARIABLE}={}", board.secret.to_text());
        family::kill_children(|pid| lease.is_none() && family::has_variable(pid, &mark));
    }
    match (lease, answered) {
        (None, _) => format!("the agent has ended ({status})"),
        (_, true) => format!("the agent on {host} has ended"),
        (_, false) => format!("the node {host} has fallen silent"),
    }
}

impl Switchboard {
    /// Output is filtered and written on the agent's own thread, so a slow reader holds only that agent up.
    fn pass_on(&self, agent: AgentId, report: Report) {
        let tell = |input| _ = self.inputs.send(input);
        // It must come before the mark or the end that would make the output final.
        let audit = |rank| {
            let fault = self.outputs.take_divergence(rank);
            fault.into_iter().for_each(|fault| tell(Input::Report(agent, Report::Failed(fault))))
        };
        let written = match report {
            Report::Rank(rank, RankReport::Output(report)) => {
                let (marked, written) = self.outputs.handle(rank, report);
                audit(rank);
                marked.into_iter().for_each(|marked| tell(Input::Marked(agent, rank, marked)));
                written
            }
            Report::Rank(rank, RankReport::Ended(life)) => {
                let written = self.outputs.handle_end(rank, life.end);
                audit(rank);
                written.map(|()| tell(Input::Report(agent, report)))
            }
            Report::Rank(rank, mut report) => {
                // Or else the next would be due only after many times the pause.
                if let RankReport::Saved { cost, .. } = &mut report {
                    *cost = suspension::without_pause(*cost);
                }
                return tell(Input::Report(agent, Report::Rank(rank, report)));
            }
            report => return tell(Input::Report(agent, report)),
        };
        written.unwrap_or_else(|cause| tell(Input::StreamFailed(output_failure(cause))));
    }
}

fn write_orders(link: &File, config: &AgentConfig, orders: &Receiver<Option<Order>>) {
    let mut out = BufWriter::new(link);
    // An agent that is gone is reported as such.
    let _ = codec::write_to(config, &mut out).and_then(|()| out.flush());
    for order in orders.iter().map_while(|order| order) {
        if codec::write_to(&order, &mut out)
            .and_then(|()| if orders.is_empty() { out.flush() } else { Ok(()) })
            .is_err()
        {
            break;
        }
    }
    let _ = out.flush();
    let _ = shutdown(link, Shutdown::Write);
}

/// Returns once the agent's lease has ended: true if by the agent's own end, and false if by its term.
fn renew(mut stream: &TcpStream, term: Duration, is_wanted: impl Fn() -> bool) -> bool {
    let (began, mut lease) = (Stopwatch::start(), Lease::granted(term, Duration::ZERO));
    let (mut heard, mut word, mut is_suspended) = (Duration::ZERO, [0], false);
    while let Some(left) = Some(lease.left(began.elapsed())).filter(|left| !left.is_zero()) {
        let read = stream.set_read_timeout(Some(left)).and_then(|()| stream.read(&mut word));
        // Whatever a suspended agent does next, the job's time runs again.
        if !read.as_ref().is_err_and(is_transient) && std::mem::take(&mut is_suspended) {
            suspension::end();
        }
        match read {
            Ok(0) => return began.elapsed() < heard + term,
            Ok(_) if word == [Lease::SUSPENDED] => (is_suspended, ()) = (true, suspension::begin()),
            Ok(_) if is_wanted() => {
                heard = began.elapsed();
                lease.renew(heard);
                let _ = stream.write_all(&dalsegno_agent::job_time().to_le_bytes());
            }
            Ok(_) => {}
            Err(cause) if is_transient(&cause) => {}
            // Something between may have reset the connection, without the agent's knowing.
            Err(_) => std::thread::sleep(lease.left(began.elapsed())),
        }
    }
    false
}

fn is_transient(cause: &std::io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
}
