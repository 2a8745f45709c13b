//! Deaths and breaks in the moments when a rank's history is least settled.

use std::io::Read;
use std::os::fd::BorrowedFd;

use dalsegno::{Error, Result, scope};

use crate::Scenario;
use crate::stage::{A, B, C, Stage, await_flag, life, payload, raise, unreadable_tail};

pub const ALL: &[(&str, Scenario)] = &[
    ("cancels-after-ack", cancels_after_ack),
    ("too-small-for-a-partial-message", too_small_for_a_partial_message),
    ("link-breaks", link_breaks),
    ("reads-records", reads_records),
    ("runs-until-told", runs_until_told),
];

/// C's message proves that B's synchronous send was matched, so A's cancel must fail, also when
/// the cancel is the first new call after a restart.
fn cancels_after_ack(stage: &mut Stage) -> Result<()> {
    if stage.rank == B {
        return stage.world.ssend(&[7u8], A, 0).and_then(|()| stage.send(0, 0, C, 0));
    } else if stage.rank == C {
        return stage.expect(0, 0, B, 0).and_then(|()| stage.send(0, 0, A, 0));
    }
    let mut value = [0u8];
    scope(|scope| {
        if life() > 0 {
            stage.expect(0, 0, C, 0)?;
        }
        let receive = stage.world.irecv(scope, &mut value, B, 0)?;
        if life() == 0 {
            stage.expect(0, 0, C, 0)?;
        }
        stage.die_in_life(0);
        assert!(receive.cancel()?.1.is_some(), "an acknowledged match was cancelled");
        Ok(())
    })?;
    assert_eq!(value, [7]);
    Ok(())
}

/// B has acted on an envelope whose sender died mid-payload, and replays before that is sent again.
fn too_small_for_a_partial_message(stage: &mut Stage) -> Result<()> {
    const LEN: usize = 4 << 20;
    if stage.rank == A {
        stage.expect(0, 0, B, 1)?;
        let bytes = payload(0, LEN);
        if life() == 0 {
            unreadable_tail(&bytes);
        } else {
            await_flag("replaying");
            // This only gives B the time to conclude wrongly that the message will never come.
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        stage.world.send(&bytes, B, 0)?;
        return stage.expect(0, 0, B, 2);
    }
    stage.send(0, 0, A, 1)?;
    if life() > 0 {
        raise("replaying");
    }
    assert!(matches!(stage.world.recv(&mut [0u8], A, 0), Err(Error::Messaging(_))));
    stage.send(0, 0, A, 2)?;
    stage.die_in_life(0);
    stage.expect(0, LEN, A, 0)
}

/// B breaks its connections again and again. Each time A then sends, unaware, and stays away.
fn link_breaks(stage: &mut Stage) -> Result<()> {
    for round in 0..10 {
        stage.world.barrier()?;
        if stage.rank == A {
            raise(&format!("ready-{round}"));
            await_flag(&format!("broken-{round}"));
            stage.send(round, 8, B, 0)?;
            await_flag(&format!("received-{round}"));
            continue;
        }
        await_flag(&format!("ready-{round}"));
        println!("{}", break_connections());
        stage.world.iprobe(A, 0)?;
        raise(&format!("broken-{round}"));
        stage.expect(round, 8, A, 0)?;
        raise(&format!("received-{round}"));
    }
    Ok(())
}

/// Shuts down this process's own TCP connections, and returns how many there were.
fn break_connections() -> usize {
    let names = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().file_name());
    let numbers: Vec<i32> = names.map(|name| name.to_str().unwrap().parse().unwrap()).collect();
    // SAFETY: nothing closes a socket meanwhile, and on any other number the calls only fail.
    let descriptors = numbers.into_iter().map(|number| unsafe { BorrowedFd::borrow_raw(number) });
    let is_tcp = |fd: &BorrowedFd<'_>| {
        let peer = rustix::net::getpeername(fd).ok().flatten();
        peer.is_some_and(|peer| peer.address_family() == rustix::net::AddressFamily::INET)
    };
    descriptors
        .filter(is_tcp)
        .filter(|fd| rustix::net::shutdown(fd, rustix::net::Shutdown::Both).is_ok())
        .count()
}

/// Reads input that has no lines, through the standard library's buffer.
fn reads_records(stage: &mut Stage) -> Result<()> {
    let mut record = [0; 4];
    std::io::stdin().read_exact(&mut record)?;
    let mut count = stage.phase()?;
    assert!(matches!(stage.job().protect_file("late"), Err(Error::Misuse(_))));
    while std::io::stdin().read_exact(&mut record).is_ok() {
        count += 1;
        println!("{}", String::from_utf8_lossy(&record));
        match count {
            2 => stage.reach(count)?,
            3 => stage.die_in_life(0),
            _ => {}
        }
    }
    Ok(())
}

/// Checked traffic of all sizes with checkpoints, for kills from outside. The last rank, which must
/// not be killed, only ends the job when told.
fn runs_until_told(stage: &mut Stage) -> Result<()> {
    let (everyone, size) = (stage.world.clone(), stage.world.size() - 1);
    let Some(world) = everyone.split((stage.rank < size).then_some(0), 0)? else {
        await_flag("stop");
        return stage.send(0, 0, 0, 1);
    };
    let (right, left) = ((stage.rank + 1) % size, (stage.rank + size - 1) % size);
    for round in stage.phase()?.. {
        let len = [8, 5000, 100, 300_000][round as usize % 4];
        let (outgoing, mut incoming) = (payload(round, len), vec![0u8; len]);
        scope(|scope| {
            world.irecv(scope, &mut incoming, dalsegno::ANY_SOURCE, 0)?;
            if round % 3 == 0 {
                world.issend(scope, &outgoing, right, 0)
            } else {
                world.isend(scope, &outgoing, right, 0)
            }
            .map(drop)
        })?;
        assert!(incoming == outgoing, "round {round} from rank {left}");
        // A flag is not replayed, but the probe for a message that it causes is.
        let mut stop = [u8::from(stage.rank == 0 && everyone.iprobe(size, 1)?.is_some())];
        world.broadcast(&mut stop, 0)?;
        if stop == [1] {
            break;
        }
        if round % 16 == 15 {
            stage.reach(round + 1)?;
        }
    }
    Ok(())
}
