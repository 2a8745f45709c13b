//! The signals that this process gets, handed to every job that it is running.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crossbeam_channel::{Receiver, Sender};
use rustix::process::Signal;

use crate::failure::{Failure, Result};

/// These end a job. The others here are only passed on to its ranks.
pub const ENDING: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::HUP];
const PASSED_ON: [Signal; 2] = [Signal::USR1, Signal::USR2];

struct Subscribers {
    listening: bool,
    jobs: Vec<Sender<Signal>>,
    /// An ending signal that came between two jobs must end the next.
    ending: Option<Signal>,
}

static SUBSCRIBERS: Mutex<Subscribers> =
    Mutex::new(Subscribers { listening: false, jobs: Vec::new(), ending: None });

pub fn subscribe() -> Result<Receiver<Signal>> {
    let mut subscribers = lock();
    if !subscribers.listening {
        listen().map_err(|cause| Failure::own(format!("cannot handle signals: {cause}")))?;
        subscribers.listening = true;
    }
    let (sender, receiver) = crossbeam_channel::unbounded();
    subscribers.ending.inspect(|&signal| _ = sender.send(signal));
    subscribers.jobs.push(sender);
    Ok(receiver)
}

fn listen() -> std::io::Result<()> {
    // Under nohup, a hang-up must stay ignored.
    let wanted =
        ENDING.into_iter().chain(PASSED_ON).filter(|&signal| signal != Signal::HUP || !is_ignored(signal));
    let mut signals = signal_hook::iterator::Signals::new(wanted.map(Signal::as_raw))?;
    let hand_on = move || {
        for signal in signals.forever().filter_map(Signal::from_named_raw) {
            let mut subscribers = lock();
            subscribers.ending = subscribers.ending.or(ENDING.contains(&signal).then_some(signal));
            subscribers.jobs.retain(|job| job.send(signal).is_ok());
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(hand_on).map(drop)
}

fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
}

fn lock() -> MutexGuard<'static, Subscribers> {
    SUBSCRIBERS.lock().unwrap_or_else(PoisonError::into_inner)
}
