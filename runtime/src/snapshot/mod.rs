//! Snapshots: the rank is forked between two calls. The copy lies dormant, and forks the rank's next
//! incarnation each time that it is woken.

mod fitness;
mod offsets;

use std::time::Instant;

use dalsegno_core::{Error, Result};
use dalsegno_os::family::exit_at_once;
use dalsegno_os::fork::{Bearing, Hush, Solitary};
use dalsegno_process::Notice;
use dalsegno_recovery::checkpoint::Summary;
use dalsegno_recovery::link::{Caller, Letter, Request, SnapshotPlan, SnapshotWord};
use fitness::Unfit;
use offsets::Offsets;

use crate::link::Link;
use crate::{RankEngine, attach, journal};

/// A rank that takes snapshots unasked first consumes so many times its own memory. Copying all its pages
/// then costs far less than writing those messages to disk would.
const CONSUMED_PER_COPIED: u64 = 8;

/// Returns once in the rank, and again in each incarnation that is woken from this snapshot.
#[cold]
pub(crate) fn take(engine: &mut RankEngine) -> Result<()> {
    if !engine.can_be_copied() {
        return Ok(());
    }
    engine.host().clear_snapshot_due();
    engine.host().saved_at = engine.consumed_bytes();
    engine.host().pace_snapshots(u64::MAX);
    let (hush, began) = (Hush::begin(), Instant::now());
    let (solitary, bytes) = match fitness::check(&engine.host().handed_down) {
        Ok(fit) => fit,
        Err(why) => return engine.host().send(&Request::NoSnapshot(why.to_string())),
    };
    let offsets = Offsets::note(&solitary);
    let summary =
        Summary { events: engine.replay().position(), consumed: engine.delivered(), ..Summary::default() };
    let plan = SnapshotPlan { summary, bytes };
    let Some(number) = engine.host().ask_for_snapshot(plan)? else { return Ok(()) };
    let (counters, bearing) = (engine.host().counters(), Bearing::note());
    engine.host().pace_snapshots(bytes.saturating_mul(CONSUMED_PER_COPIED));
    // A rank without a journal is never woken.
    let _ = journal::notify(&Notice::Saving { is_checkpoint: false })
        .and_then(|_| journal::notify(&Notice::Saved));
    match solitary.fork_sibling() {
        Ok(Some(_)) => return Ok(()),
        Ok(None) => {}
        Err(cause) => {
            return engine.host().send(&Request::NoSnapshot(Unfit::Fork(cause).to_string()));
        }
    }

    let pause = began.elapsed();
    let _ = journal::notify(&Notice::Dormant);
    bearing.step_back(c"dalsegno-snap");
    let link = engine.host().take_link().unwrap_or_else(|| exit_at_once(0));
    link.disconnect();
    if engine.transport_mut().disown() {
        fitness::let_go_of_devices(&solitary);
    }
    let mut tether = link.call_again(Caller::Snapshot(number)).unwrap_or_else(|_| exit_at_once(0));
    match fitness::check_sockets(&solitary, &engine.host().handed_down, &tether) {
        Ok(()) => tell(&mut tether, &SnapshotWord::Dormant { pause }),
        Err(why) => give_up(tether, why),
    }
    lie_dormant(tether, &solitary, &offsets);

    bearing.resume();
    let woken = attach::reattach(engine, &link, counters);
    drop(hush);
    woken.map_err(|error| Error::system("cannot wake a snapshot", error))
}

/// Returns only in a new incarnation.
fn lie_dormant(mut tether: Link, solitary: &Solitary, offsets: &Offsets) {
    while let Ok(Letter::Wake) = tether.wait_for() {
        offsets.restore(solitary);
        match solitary.fork_sibling() {
            Ok(None) => return,
            Ok(Some(rank)) => tell(&mut tether, &SnapshotWord::Woken(rank.as_raw_pid())),
            Err(cause) => give_up(tether, Unfit::Fork(cause)),
        }
    }
    exit_at_once(0)
}

fn tell(tether: &mut Link, word: &SnapshotWord) {
    tether.send(word).unwrap_or_else(|_| exit_at_once(0));
}

fn give_up(mut tether: Link, why: Unfit) -> ! {
    tell(&mut tether, &SnapshotWord::Unfit(why.to_string()));
    exit_at_once(0)
}
