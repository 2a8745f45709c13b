//! The signals that this process gets, handed to every job that it is running.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use dalsegno_os::family::is_ignored;
use dalsegno_os::{locked, rare_signals};
use dalsegno_recovery::signal::ENDING;
use rustix::process::Signal;
use signal_hook::iterator::Handle;

use crate::cluster::slurm;
use crate::console::say;
use crate::failure::{Failure, Result};

/// These are caught, beside those that end a job, only to be passed on to its ranks.
const PASSED_ON: [i32; 2] = [Signal::USR1.as_raw(), Signal::USR2.as_raw()];

/// Slurm may send one signal both to this process and to its step, and the two come within this time.
const BY_BOTH_WAYS: Duration = Duration::from_secs(2);

/// Between two looks for SIGCONT, whose handler can only set a flag.
const HELD_NAP: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Kernel,
    /// The one that listens for Slurm's signals.
    Step,
}

/// The signals that were handed on, and may still come the other way. Oldest first.
struct Recent(Vec<(Signal, Source, Instant)>);

impl Recent {
    fn is_repeat(&mut self, signal: Signal, source: Source, now: Instant) -> bool {
        self.0.retain(|&(.., came)| now < came + BY_BOTH_WAYS);
        // At a time limit Slurm sends SIGTERM twice, and a second one would kill the ranks while they save.
        let is_sent_twice = signal == Signal::TERM;
        let first = self.0.iter().position(|&(its, by, _)| {
            its == signal && (by != source || (is_sent_twice && source == Source::Step))
        });
        match first {
            None => self.0.push((signal, source, now)),
            Some(_) if is_sent_twice => {}
            Some(at) => _ = self.0.remove(at),
        }
        first.is_some()
    }
}

struct Subscribers {
    listener: Option<Handle>,
    jobs: Vec<Sender<Signal>>,
    /// An ending signal that came between two jobs must end the next.
    ending: Option<Signal>,
    recent: Recent,
}

static SUBSCRIBERS: Mutex<Subscribers> =
    Mutex::new(Subscribers { listener: None, jobs: Vec::new(), ending: None, recent: Recent(Vec::new()) });

static IS_CONTINUED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Whether the last SIGTSTP came by the step. Its SIGCONT will too, which a stopped process would not hear.
static IS_HELD_BY_STEP: AtomicBool = AtomicBool::new(false);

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

/// What SIGTSTP would have done, unless SIGCONT has come since.
pub(crate) fn stop_until_continued() {
    while IS_HELD_BY_STEP.load(SeqCst) && !IS_CONTINUED.load(SeqCst) {
        std::thread::sleep(HELD_NAP);
    }
    if !IS_CONTINUED.load(SeqCst) {
        let _ = signal_hook::low_level::raise(Signal::STOP.as_raw());
    }
}

/// Ends a suspension that came by the step.
pub(crate) fn release() {
    IS_CONTINUED.fetch_or(IS_HELD_BY_STEP.load(SeqCst), SeqCst);
}

pub(crate) fn hand_on(number: i32, source: Source) {
    let Some(signal) = Signal::from_named_raw(number) else {
        return say(format_args!("signal {number} is a real-time signal, and is not passed on to the ranks"));
    };
    if signal == Signal::CONT {
        return release();
    }
    let mut subscribers = locked(&SUBSCRIBERS);
    if subscribers.recent.is_repeat(signal, source, Instant::now()) {
        return;
    }
    if signal == Signal::TSTP {
        IS_HELD_BY_STEP.store(source == Source::Step, SeqCst);
        IS_CONTINUED.store(false, SeqCst);
    } else if ENDING.contains(&signal.as_raw()) {
        release();
        crate::suspension::end();
    }
    subscribers.ending = subscribers.ending.or(ENDING.contains(&signal.as_raw()).then_some(signal));
    subscribers.jobs.retain(|job| job.send(signal).is_ok());
    if signal == Signal::TSTP && source == Source::Kernel && subscribers.jobs.is_empty() {
        stop_until_continued();
    }
}

fn listen() -> std::io::Result<Handle> {
    // Under nohup, a hang-up must stay ignored.
    let unless_ignored = [Signal::HUP, Signal::TSTP].map(Signal::as_raw);
    let wanted = (ENDING.into_iter().chain(PASSED_ON).chain([Signal::TSTP.as_raw()]))
        .filter(|signal| !unless_ignored.contains(signal) || !is_ignored(*signal))
        .chain(slurm::is_allocated().then(rare_signals::to_catch).into_iter().flatten());
    signal_hook::flag::register(Signal::CONT.as_raw(), Arc::clone(&IS_CONTINUED))?;
    // The write then fails, and names its file.
    signal_hook::flag::register(Signal::XFSZ.as_raw(), Arc::default())?;
    let mut signals = signal_hook::iterator::Signals::new(wanted)?;
    let handle = signals.handle();
    let hear = move || signals.forever().for_each(|signal| hand_on(signal, Source::Kernel));
    std::thread::Builder::new().name("signals".into()).spawn(hear).map(|_| handle)
}

#[cfg(test)]
mod tests {
    use super::Source::{Kernel, Step};
    use super::*;

    /// Each arrival has its second, and whether it is a repeat.
    fn check(signal: Signal, arrivals: &[(u64, Source, bool)]) {
        let (mut recent, start) = (Recent(Vec::new()), Instant::now());
        assert!(!recent.is_repeat(Signal::HUP, Step, start));
        for (index, &(second, source, is_repeat)) in arrivals.iter().enumerate() {
            let now = start + Duration::from_secs(second);
            assert_eq!(recent.is_repeat(signal, source, now), is_repeat, "{index} of {arrivals:?}");
        }
    }

    #[test]
    fn a_signal_that_comes_both_ways_counts_once() {
        check(Signal::USR1, &[(0, Step, false), (1, Kernel, true), (1, Kernel, false), (2, Step, true)]);
        check(Signal::USR1, &[(0, Step, false), (2, Kernel, false)]);
    }

    #[test]
    fn two_signals_in_a_row_count_twice() {
        check(Signal::USR1, &[(0, Step, false), (0, Step, false), (1, Kernel, true), (1, Kernel, true)]);
        check(Signal::USR1, &[(0, Kernel, false), (0, Step, true), (1, Step, false), (1, Kernel, true)]);
        check(Signal::TERM, &[(0, Kernel, false), (1, Kernel, false)]);
    }

    #[test]
    fn slurms_two_sigterms_count_once() {
        check(
            Signal::TERM,
            &[(0, Step, false), (0, Kernel, true), (1, Step, true), (1, Kernel, true), (2, Step, false)],
        );
    }
}
