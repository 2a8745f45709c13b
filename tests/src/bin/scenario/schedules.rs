//! Orders of sends, checkpoints and deaths that each break a plausible implementation.

use std::time::Duration;

use dalsegno::{ANY_SOURCE, ANY_TAG, Request, Result, scope};

use crate::Scenario;
use crate::logs::memory;
use crate::stage::{
    A, B, C, LARGE, Stage, append, argument, await_flag, is_raised, life, payload, raise, read_outside,
    unreadable_tail,
};

pub const ALL: &[(&str, Scenario)] = &[
    ("sends-something-else", sends_something_else),
    ("dies-with-message-undelivered", dies_with_message_undelivered),
    ("sender-stays-away", sender_stays_away),
    ("ssend-again-after-match", ssend_again_after_match),
    ("ssend-again-before-match", ssend_again_before_match),
    ("cancelled-receive", cancelled_receive),
    ("wildcard-still-filling", wildcard_still_filling),
    ("consumes-out-of-order", consumes_out_of_order),
    ("segment-recycled", segment_recycled),
    ("dies-mid-payload", dies_mid_payload),
    ("fast-producer", fast_producer),
    ("token-behind-a-slowed-sender", token_behind_a_slowed_sender),
    ("behind-a-flood", behind_a_flood),
    ("takes-another-branch", takes_another_branch),
    ("line-in-a-buffer", line_in_a_buffer),
    ("wildcard-in-start-up", wildcard_in_start_up),
    ("dies-after-finalize", dies_after_finalize),
    ("dies-during-replay", dies_during_replay),
    ("burst-of-acks", burst_of_acks),
    ("protected-file", protected_file),
    ("all-die-at-once", all_die_at_once),
];

fn sends_something_else(stage: &mut Stage) -> Result<()> {
    let phase = stage.phase()?;
    if stage.rank == A {
        stage.reach(1)?;
        // The first payload after each start from the beginning is the same; a replay's is not.
        stage.send(phase, argument(0), B, 0)?;
        stage.expect(0, 0, B, 0)?;
        stage.die_in_life(0);
        return Ok(());
    }
    stage.expect(0, argument(0), A, 0)?;
    stage.reach(1)?;
    stage.send(0, 0, A, 0)
}

fn dies_with_message_undelivered(stage: &mut Stage) -> Result<()> {
    if stage.rank == B {
        await_flag("restarted");
        return (0..6000).try_for_each(|seed| stage.expect(seed, if seed == 0 { LARGE } else { 64 }, A, 0));
    }
    if stage.phase()? == 0 {
        (0..6000).try_for_each(|seed| stage.send(seed, if seed == 0 { LARGE } else { 64 }, B, 0))?;
        stage.reach(1)?;
        stage.die_in_life(0);
    }
    raise("restarted");
    Ok(())
}

/// The sender makes no call until the receiver has everything. The receiver may die meanwhile.
fn sender_stays_away(stage: &mut Stage) -> Result<()> {
    let lengths = [20_000_000].into_iter().chain([2000; 5000]).chain([LARGE]);
    for (seed, len) in (0..).zip(lengths) {
        if stage.rank == A {
            stage.send(seed, len, B, 0)?;
            continue;
        }
        await_flag("sent");
        stage.expect(seed, len, A, 0)?;
        if seed == 100 && argument(0) {
            stage.die_in_life(0);
        }
    }
    raise(["sent", "received"][stage.rank]);
    await_flag("received");
    Ok(())
}

fn ssend_again_after_match(stage: &mut Stage) -> Result<()> {
    if stage.rank == B {
        stage.expect(0, 8, A, 0)?;
        raise("matched");
        return Ok(());
    }
    let bytes = payload(0, 8);
    scope(|scope| {
        stage.world.issend(scope, &bytes, B, 0)?;
        await_flag("matched");
        stage.die_in_life(0);
        Ok(())
    })
}

fn ssend_again_before_match(stage: &mut Stage) -> Result<()> {
    if stage.rank == B {
        stage.world.probe(A, 0)?;
        raise("arrived");
        // Serving this takes B through the repeated send and its request for an acknowledgement.
        stage.expect(0, 0, A, 1)?;
        stage.send(0, 0, A, 1)?;
        await_flag("still-pending");
        return stage.expect(0, 8, A, 0);
    }
    let bytes = payload(0, 8);
    scope(|scope| {
        let send = stage.world.issend(scope, &bytes, B, 0)?;
        await_flag("arrived");
        stage.die_in_life(0);
        stage.send(0, 0, B, 1)?;
        stage.expect(0, 0, B, 1)?;
        assert!(!send.test()?, "a synchronous send completed unmatched");
        raise("still-pending");
        Ok(())
    })
}

fn cancelled_receive(stage: &mut Stage) -> Result<()> {
    if stage.rank == B {
        stage.expect(0, 0, A, 1)?;
        return stage.send(5, 8, A, 0);
    }
    let mut doomed = [0u8; 8];
    scope(|scope| {
        let receive = stage.world.irecv(scope, &mut doomed, B, 0)?;
        for _ in 0..20 {
            // In replay, this gives the logged message time to arrive.
            std::thread::sleep(Duration::from_millis(1));
            assert!(!receive.test()?);
        }
        assert_eq!(receive.cancel()?.1, None);
        Ok(())
    })?;
    stage.send(0, 0, B, 1)?;
    stage.expect(5, 8, B, 0)?;
    stage.die_in_life(0);
    assert_eq!(doomed, [0; 8]);
    Ok(())
}

/// In replay A's message, from the lowest rank, is there first. It must not go to either receive.
fn wildcard_still_filling(stage: &mut Stage) -> Result<()> {
    const HUGE: usize = 24_000_000;
    if stage.rank == A {
        await_flag("second-done");
        return stage.send(3, 8, C, 0).map(|()| raise("third-sent"));
    } else if stage.rank == B {
        return stage.send(1, HUGE, C, 0).and_then(|()| stage.send(2, 8, C, 0)).map(|()| raise("both-sent"));
    }
    let (mut first, mut second) = (vec![0u8; HUGE], [0u8; 8]);
    await_flag("both-sent");
    scope(|scope| {
        let first = stage.world.irecv(scope, &mut first, ANY_SOURCE, 0)?;
        assert_eq!(stage.world.irecv(scope, &mut second, ANY_SOURCE, 0)?.wait()?.1.source, B);
        assert!(!first.test()?, "the first receive was meant to be still filling");
        raise("second-done");
        await_flag("third-sent");
        stage.die_in_life(0);
        Ok(())
    })?;
    assert!(first == payload(1, HUGE) && second[..] == payload(2, 8));
    stage.expect(3, 8, A, 0)
}

/// The message with tag 1 stays unconsumed while everything around it is trimmed.
fn consumes_out_of_order(stage: &mut Stage) -> Result<()> {
    if stage.rank == A {
        stage.send(99, 5000, B, 1)?;
        return (0..20).try_for_each(|seed| stage.send(seed, 200_000, B, 2));
    }
    for seed in stage.phase()?..20 {
        stage.expect(seed, 200_000, A, 2)?;
        stage.reach(seed + 1)?;
    }
    stage.die_in_life(0);
    stage.expect(99, 5000, A, 1)?;
    assert_eq!(stage.world.iprobe(A, ANY_TAG)?, None);
    Ok(())
}

/// Run with a log smaller than the last message.
fn segment_recycled(stage: &mut Stage) -> Result<()> {
    if stage.rank == A {
        return stage.send(0, 200_000, B, 0).and_then(|()| stage.send(1, 6_000_000, B, 1));
    }
    stage.world.probe(A, 0)?;
    stage.expect(1, 6_000_000, A, 1)?;
    stage.expect(0, 200_000, A, 0)
}

/// A's first payload ends in memory that cannot be read, so it dies there. Its second differs.
fn dies_mid_payload(stage: &mut Stage) -> Result<()> {
    let len: usize = argument(0);
    if stage.rank == B {
        let mut buffer = vec![0u8; len];
        scope(|scope| stage.world.irecv(scope, &mut buffer, ANY_SOURCE, 0).map(|_| raise("posted")))?;
        assert!(buffer == payload(1, len), "two payloads were spliced");
        return Ok(());
    }
    let bytes = payload(life() as u64, len);
    if life() == 0 {
        unreadable_tail(&bytes);
    }
    await_flag("posted");
    stage.world.send(&bytes, B, 0)
}

/// Run with a log of 4 MiB. The producer must not get further ahead than that, also while the receiver
/// fetches its messages again. The argument is the one after which that dies.
fn fast_producer(stage: &mut Stage) -> Result<()> {
    let fatal: u64 = argument(0);
    for seed in 0..300 {
        if stage.rank == A {
            stage.send(seed, 100_000, B, 0)?;
            raise(&format!("sent-{seed}"));
        } else {
            // So the receiver is never found waiting, which would lift the bound.
            await_flag(&format!("sent-{seed}"));
            std::thread::sleep(Duration::from_micros(500));
            let taken = if life() == 0 { seed } else { seed.max(fatal + 1) };
            assert!(!is_raised(&format!("sent-{}", taken + 42)), "the producer was not slowed");
            stage.expect(seed, 100_000, A, 0)?;
            if seed == fatal {
                stage.die_in_life(0);
            }
        }
    }
    Ok(())
}

/// Run with a log of 4 MiB. B has A's messages only in A's log, and wants none until C has passed A's token on.
fn token_behind_a_slowed_sender(stage: &mut Stage) -> Result<()> {
    match stage.rank {
        A => {
            for seed in 0..60 {
                stage.send(seed, 100_000, B, 0)?;
                raise(&format!("sent-{seed}"));
            }
            stage.send(0, 8, C, 1)
        }
        B => {
            await_flag("sent-15");
            stage.die_in_life(0);
            stage.expect(0, 8, C, 1)?;
            (0..60).try_for_each(|seed| stage.expect(seed, 100_000, A, 0))
        }
        _ => stage.expect(0, 8, A, 1).and_then(|()| stage.send(0, 8, B, 1)),
    }
}

/// The wanted messages are behind a million others, of more bytes than a receiver may hold.
fn behind_a_flood(stage: &mut Stage) -> Result<()> {
    const COUNT: u64 = 1_000_000;
    let world = &stage.world;
    let mut words = [0u64; 24];
    if stage.rank == A {
        (0..COUNT).try_for_each(|count| world.send(&[count; 24], B, 1))?;
        return stage.send(3, LARGE, B, 3).and_then(|()| stage.send(2, 8, B, 2));
    }
    stage.expect(2, 8, A, 2)?;
    assert_eq!(world.iprobe(ANY_SOURCE, 3)?.map(|status| status.bytes), Some(LARGE));
    assert!(memory("RssAnon") < 128 << 20, "the receiver holds {} bytes", memory("RssAnon"));
    stage.expect(3, LARGE, A, 3)?;
    for count in 0..COUNT {
        world.recv(&mut words, A, ANY_TAG)?;
        assert_eq!(words, [count; 24]);
    }
    Ok(())
}

/// Restarted, A waits for what nobody sends, or sends something new to C.
fn takes_another_branch(stage: &mut Stage) -> Result<()> {
    match (stage.rank, life(), argument::<String>(0).as_str()) {
        (A, 1, "waits") => stage.expect(0, 8, C, 7),
        (A, 1, _) => stage.send(0, 8, C, 7),
        (A, life, _) => {
            stage.send(0, 8, B, 0)?;
            stage.die_in_life(0);
            (life > 0).then(|| stage.send(0, 0, C, 0)).transpose().map(drop)
        }
        (B, ..) => stage.expect(0, 8, A, 0),
        _ => stage.world.recv(&mut [0u8; 8], A, ANY_TAG).map(|status| println!("C got tag {}", status.tag)),
    }
}

fn line_in_a_buffer(stage: &mut Stage) -> Result<()> {
    println!("start-up took {}", "9".repeat(1 + 5 * life()));
    if stage.phase()? == 0 {
        // SAFETY: the format is a string without conversions.
        unsafe { libc::printf(c"from C\n".as_ptr()) };
        stage.reach(1)?;
        print!("half a line");
        stage.reach(2)?;
    }
    println!(", and the rest");
    stage.die_in_life(0);
    println!("the end");
    Ok(())
}

/// C's message came first, and A's is first in the logs' order. Both outlive much trimming.
fn wildcard_in_start_up(stage: &mut Stage) -> Result<()> {
    let world = stage.world.clone();
    if stage.rank == B {
        let first = world.recv(&mut [0u8; 8], ANY_SOURCE, 0)?.source;
        raise("first-taken");
        assert_eq!((first, world.recv(&mut [0u8; 8], ANY_SOURCE, 0)?.source), (C, A));
    } else {
        if stage.rank == A {
            await_flag("first-taken");
        }
        stage.send(0, 8, B, 0)?;
    }
    for round in stage.phase()?..30 {
        world.allgather(&payload(round, 100_000))?;
        stage.reach(round + 1)?;
    }
    if stage.rank == B {
        stage.die_in_life(0);
    }
    Ok(())
}

/// B dies when A has exited, and needs both A's message and its acknowledgement again.
fn dies_after_finalize(stage: &mut Stage) -> Result<()> {
    if stage.rank == A {
        stage.send(0, LARGE, B, 0)?;
        return stage.expect(1, 8, B, 0);
    }
    stage.expect(0, LARGE, A, 0)?;
    stage.world.ssend(&payload(1, 8), A, 0)?;
    stage.finish()?;
    let peer = format!("/proc/{}", read_outside("starts-0").trim());
    dalsegno_tests::await_that("A has exited", || !is_raised(&peer));
    stage.die_in_life(0);
    println!("results written");
    Ok(())
}

/// B dies, and again half way through its replay. During its next replay, A dies.
fn dies_during_replay(stage: &mut Stage) -> Result<()> {
    for seed in 0..20 {
        if stage.rank == A {
            stage.send(seed, 300_000, B, 0)?;
            stage.expect(seed, 8, B, 0)?;
            continue;
        }
        stage.expect(seed, 300_000, A, 0)?;
        stage.send(seed, 8, A, 0)?;
        match (seed, life()) {
            (19, 0) | (10, 1) => stage.die_in_life(life()),
            (5, 2) => {
                raise("replaying");
                await_flag("dying");
            }
            _ => {}
        }
    }
    if stage.rank == A {
        await_flag("replaying");
        raise("dying");
        stage.die_in_life(0);
    }
    Ok(())
}

/// More acknowledgements fall due than a ring holds, while their senders are away. Then silence.
fn burst_of_acks(stage: &mut Stage) -> Result<()> {
    const EACH: usize = 6000;
    let world = &stage.world;
    if stage.rank == A {
        (1..world.size()).try_for_each(|sender| stage.expect(0, 0, sender, 1))?;
        (0..EACH * (world.size() - 1)).try_for_each(|_| world.recv(&mut [0u8], ANY_SOURCE, 0).map(drop))?;
        raise("matched");
        return Ok(());
    }
    scope(|scope| {
        (0..EACH).try_for_each(|_| world.issend(scope, &[1u8], A, 0).map(drop))?;
        world.ssend::<u8>(&[], A, 1)?;
        await_flag("matched");
        Ok(())
    })
}

/// Dies once before its first checkpoint and once after. With an argument, it empties the file first.
fn protected_file(stage: &mut Stage) -> Result<()> {
    stage.job().protect_file("results")?;
    for step in stage.phase()?..6 {
        append("results", &format!("step {step}\n"));
        match (step, life()) {
            (2, _) => stage.reach(step + 1)?,
            (4, 1) if argument(0) => std::fs::write("results", "")?,
            _ => {}
        }
        if (step, life()) == (1, 0) || (step, life()) == (4, 1) {
            stage.die_in_life(life());
        }
    }
    Ok(())
}

/// Every rank dies with a large message on its way to the next.
fn all_die_at_once(stage: &mut Stage) -> Result<()> {
    let size = stage.world.size();
    for round in stage.phase()?..6 {
        stage.send(round, LARGE, (stage.rank + 1) % size, 0)?;
        if round == 4 {
            raise(&format!("ready-{}", stage.rank));
            (0..size).for_each(|rank| await_flag(&format!("ready-{rank}")));
            stage.die_in_life(0);
        }
        stage.expect(round, LARGE, (stage.rank + size - 1) % size, 0)?;
        if round == stage.rank as u64 {
            stage.reach(round + 1)?;
        }
    }
    Ok(())
}
