//! Looking at what each rank is doing, at a steady pace.

use std::sync::atomic::Ordering::Relaxed;

use dalsegno_core::Milestone;
use dalsegno_os::family;
use dalsegno_recovery::{SAMPLE_PERIOD, Sample};
use rustix::process::Pid;

use crate::node::Node;
use crate::{RankSample, Report};

/// A rank counts as polling for so many samples after a poll that found nothing.
const POLL_MEMORY: u32 = 4;

pub(crate) fn run(node: &Node) {
    let mut pulses = vec![(0, POLL_MEMORY, 0); node.ranks.len()];
    loop {
        std::thread::sleep(SAMPLE_PERIOD);
        let mut samples = Vec::new();
        for ((rank, post), (pulse, since, sends)) in node.config.ranks().zip(&node.ranks).zip(&mut pulses) {
            let polled = std::mem::replace(pulse, post.control.pulse()) != *pulse;
            *since = if polled { 0 } else { since.saturating_add(1) };
            let process = post.gauges.process.load(Relaxed);
            let Some(pid) = Pid::from_raw(process) else { continue };
            let sample = Sample {
                counts: post.control.counts(),
                awaited: post.control.awaited().filter(|wait| !wait.polling || *since < POLL_MEMORY),
                stopped: family::is_stopped(pid),
                log_full: post.gauges.log_full.load(Relaxed),
            };
            // A keeper sleeps through a trickle of sends, and its gauges would be stale at the next sample.
            if std::mem::replace(sends, sample.counts[Milestone::Send]) != *sends {
                node.keeper(rank).inspect(|keeper| keeper.memory.agent_bell().ring());
            }
            samples.push(RankSample {
                rank,
                sample,
                process,
                log_bytes: post.gauges.log_bytes.load(Relaxed),
                log_budget: post.gauges.log_budget.load(Relaxed),
            });
        }
        node.report(Report::Samples(samples));
    }
}
