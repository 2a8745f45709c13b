//! The *stub*: what a wrapper waits for, while the rank is the agent's child and may die and be woken.

use dalsegno_core::Result;
use dalsegno_os::family::{exit_at_once, parent};
use dalsegno_os::fork::{self, Hush, Solitary};
use dalsegno_recovery::link::{Caller, Letter, Request};
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;

use crate::link::Link;

/// Returns in the process that is to be the rank: a copy, or this one if no copy can be had.
pub(crate) fn step_aside(link: &Link, solitary: &Solitary) -> Result<()> {
    let hush = Hush::begin();
    let copy = match solitary.fork_orphan() {
        Ok(None) => return Ok(()),
        forked => forked.ok().flatten(),
    };
    // A container between the two may have adopted it instead.
    let rank = copy.filter(|&copy| parent(copy).is_some_and(|parent| Some(parent) == link.agent()));
    let Some(rank) = rank else {
        copy.inspect(|&copy| _ = rustix::process::kill_process(copy, Signal::KILL));
        return link.call_again(Caller::Stub { rank: None }).map(drop);
    };
    let own = link
        .call_again(Caller::Stub { rank: Some(rank.as_raw_pid() as u32) })
        .unwrap_or_else(|_| exit_at_once(1));
    wait(own, solitary, &hush)
}

/// Passes signals on, and ends as the rank does.
pub(crate) fn wait(mut link: Link, solitary: &Solitary, hush: &Hush) -> ! {
    use std::os::fd::{AsFd, AsRawFd};
    let _ = rustix::thread::set_name(c"dalsegno-stub");
    fork::each_descriptor(solitary, |descriptor| {
        if descriptor.as_raw_fd() > 2 && descriptor.as_raw_fd() != link.as_fd().as_raw_fd() {
            fork::disconnect(descriptor);
        }
    });
    let (signals, agent) = (hush.signals().unwrap_or_else(|_| exit_at_once(1)), link.agent());
    loop {
        match link.receive() {
            Ok(Some(Letter::Exit(code))) => exit_at_once(code),
            Err(_) => exit_at_once(128 + Signal::KILL.as_raw()),
            Ok(_) => {}
        }
        let _ = rustix::event::poll(
            &mut [PollFd::new(&link, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)],
            None,
        );
        // The agent sends its own to the rank too.
        if let Some((signal, _)) = fork::next_signal(&signals)
            .filter(|&(_, from)| agent.is_none_or(|agent| agent.as_raw_pid() != from))
        {
            let _ = link.send(&Request::Signal(signal.as_raw()));
        }
    }
}
