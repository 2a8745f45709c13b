use dalsegno_core::SeqSet;

use super::*;
use crate::checkpoint::Tally;
use crate::replica::Pledge;

const NOW: Duration = Duration::ZERO;

fn pair(replicator: &mut Replicator<()>, generation: u64, pledged_from: Option<u64>) {
    let buddy = AgentId { block: 1, instance: 0 };
    replicator.handle(ReplicatorTask::Buddy(Some(Replica { buddy, generation, pledged_from })));
}

/// It has sent so many messages to the peer, and consumed as many.
fn point(number: u64, peer: u32, count: Seq) -> Summary {
    let (peer, mut consumed) = (Rank(peer), SeqSet::default());
    (0..count).for_each(|seq| consumed.insert(seq));
    let tallies = vec![Tally { peer, sent: count, synchronous: 0, seen: count }];
    Summary { number, tallies, consumed: vec![(peer, consumed)], ..Summary::default() }
}

fn offer(replicator: &mut Replicator<()>, rank: u32, summary: Summary) {
    replicator.offer(Rank(rank), Base::Checkpoint((Record { summary, input: 0 }, ())));
}

fn pledge(replicator: &mut Replicator<()>, (sender, receiver): (u32, u32), generation: u64, count: Seq) {
    let pledge = Pledge { receiver: Rank(receiver), generation, point: point(0, sender, count) };
    replicator.handle(ReplicatorTask::Pledge(Rank(sender), Box::new(pledge)));
}

/// For each rank in the deposit, its base's number and how many messages it leaves out.
fn store(replicator: &mut Replicator<()>, now: Duration) -> Vec<(Option<u64>, Seq)> {
    let Some(deposit) = replicator.poll_deposit(now) else { return Vec::new() };
    let spared = |part: &DepositPart<()>| part.spared.values().map(|(_, consumed)| consumed.end()).sum();
    let parts = deposit.parts.iter().map(|part| (number(&part.base), spared(part))).collect();
    replicator.handle_end(deposit, DepositEnd::Stored);
    parts
}

fn with_first_bases(size: u32, pledged_from: Option<u64>) -> Replicator<()> {
    let mut replicator = Replicator::new(0..size);
    pair(&mut replicator, 1, pledged_from);
    (0..size).for_each(|rank| offer(&mut replicator, rank, Summary::default()));
    assert_eq!(store(&mut replicator, NOW).len(), size as usize);
    replicator
}

#[test]
fn the_base_before_a_damaged_one_goes_to_a_new_buddy_unless_a_later_was_pledged() {
    for (has_pledged, expected) in [(false, Some(0)), (true, None)] {
        let mut replicator = with_first_bases(1, Some(0));
        has_pledged.then(|| pledge(&mut replicator, (0, 0), 1, 0));
        offer(&mut replicator, 0, Summary { number: 1, ..Summary::default() });
        let deposit = replicator.poll_deposit(NOW).unwrap();
        replicator.handle_end(deposit, DepositEnd::Damaged(Rank(0)));
        assert_eq!((store(&mut replicator, NOW), replicator.deadline()), (vec![], None));
        pair(&mut replicator, 2, Some(2));
        assert_eq!(store(&mut replicator, NOW), [(expected, 0)]);
    }
}

#[test]
fn a_base_waits_a_while_for_its_receiver_and_is_not_overtaken_meanwhile() {
    let mut replicator = with_first_bases(1, Some(0));
    pledge(&mut replicator, (0, 1), 2, 10);
    for (number, sent) in [(1, 100), (2, 200)] {
        offer(&mut replicator, 0, point(number, 1, sent));
        assert_eq!(store(&mut replicator, NOW), []);
    }
    pledge(&mut replicator, (0, 1), 2, 150);
    assert_eq!(store(&mut replicator, NOW), [(Some(1), 150)]);
    assert_eq!((store(&mut replicator, NOW), replicator.deadline()), (vec![], Some(PATIENCE)));
    assert_eq!(store(&mut replicator, PATIENCE), [(Some(2), 150)]);
}

#[test]
fn a_pledge_counts_neither_from_before_a_loss_nor_on_a_shared_node() {
    for (pledged_from, spared) in [(Some(5), 100), (Some(6), 0), (None, 0)] {
        let mut replicator = with_first_bases(1, pledged_from);
        pledge(&mut replicator, (0, 1), 5, 100);
        pledge(&mut replicator, (0, 1), 4, 120);
        offer(&mut replicator, 0, point(1, 1, 100));
        assert_eq!(store(&mut replicator, NOW), [(Some(1), spared)]);
    }
}

#[test]
fn within_a_block_only_a_base_that_the_buddy_takes_spares_messages() {
    let mut replicator = with_first_bases(2, Some(0));
    [(0, 1), (1, 0)].into_iter().for_each(|channel| pledge(&mut replicator, channel, 1, 500));
    offer(&mut replicator, 0, point(1, 1, 100));
    assert_eq!(store(&mut replicator, NOW), []);
    offer(&mut replicator, 1, point(1, 0, 99));
    assert_eq!(store(&mut replicator, NOW), [(Some(1), 99), (Some(1), 100)]);
    offer(&mut replicator, 0, point(2, 1, 200));
    assert_eq!(store(&mut replicator, NOW), []);
    assert_eq!(store(&mut replicator, PATIENCE), [(Some(2), 99)]);
}
