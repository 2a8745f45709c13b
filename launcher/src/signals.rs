//! The signals that this process gets, handed to every job that it is running.

use std::sync::Mutex;

use crossbeam_channel::{Receiver, Sender};
use dalsegno_os::family::is_ignored;
use dalsegno_os::locked;
use dalsegno_recovery::signal::ENDING;
use rustix::process::Signal;
use signal_hook::iterator::Handle;

use crate::failure::{Failure, Result};

/// These are caught, beside those that end a job, only to be passed on to its ranks.
const PASSED_ON: [i32; 2] = [Signal::USR1.as_raw(), Signal::USR2.as_raw()];

struct Subscribers {
    listener: Option<Handle>,
    jobs: Vec<Sender<Signal>>,
    /// An ending signal that came between two jobs must end the next.
    ending: Option<Signal>,
}

static SUBSCRIBERS: Mutex<Subscribers> =
    Mutex::new(Subscribers { listener: None, jobs: Vec::new(), ending: None });

/// The `extra` signal is caught too.
pub fn subscribe(extra: Option<Signal>) -> Result<Receiver<Signal>> {
    let (mut subscribers, failed) =
        (locked(&SUBSCRIBERS), |cause| Failure::own(format!("cannot handle signals: {cause}")));
    let listener = subscribers.listener.take().map_or_else(listen, Ok).map_err(failed)?;
    let listener = subscribers.listener.insert(listener);
    extra.map_or(Ok(()), |signal| listener.add_signal(signal.as_raw())).map_err(failed)?;
    let (sender, receiver) = crossbeam_channel::unbounded();
    subscribers.ending.inspect(|&signal| _ = sender.send(signal));
    subscribers.jobs.push(sender);
    Ok(receiver)
}

/// The signal that has asked this process to end, if any has.
pub fn ending_signal() -> Option<Signal> {
    locked(&SUBSCRIBERS).ending
}

fn listen() -> std::io::Result<Handle> {
    // Under nohup, a hang-up must stay ignored.
    let wanted = ENDING
        .into_iter()
        .chain(PASSED_ON)
        .filter(|&signal| signal != Signal::HUP.as_raw() || !is_ignored(signal));
    let mut signals = signal_hook::iterator::Signals::new(wanted)?;
    let handle = signals.handle();
    let hand_on = move || {
        for signal in signals.forever().filter_map(Signal::from_named_raw) {
            let mut subscribers = locked(&SUBSCRIBERS);
            subscribers.ending = subscribers.ending.or(ENDING.contains(&signal.as_raw()).then_some(signal));
            subscribers.jobs.retain(|job| job.send(signal).is_ok());
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(hand_on).map(|_| handle)
}
