//! Which bases go to the buddy next, and which messages they can do without. `F` is an open checkpoint file, which
//! outlives its name. Times are counted from any fixed moment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use dalsegno_core::{Rank, Seq};
use tracing::debug;

use super::message::{Command, LogTask, Message, ReplicatorTask};
use crate::checkpoint::{Record, Summary};
use crate::protocol::{AgentId, Replica, Report};
use crate::replica::{Base, Increments, Pledges, Spared};

/// A base waits so long for its receivers' next restart points, and a nanosecond more for each of its bytes.
const PATIENCE: Duration = Duration::from_secs(1);
/// It does not wait for one part in so many of its messages, as some are always under way.
const UNDER_WAY: Seq = 8;

type Offer<F> = Base<(Record, F)>;

pub struct Replicator<F> {
    block: Range<u32>,
    ranks: BTreeMap<Rank, Bases<F>>,
    /// Those whose newest base has yet to be gathered.
    waiting: BTreeSet<Rank>,
    pledges: Pledges,
    account: Option<Account<F>>,
}

struct Bases<F> {
    newest: Offer<F>,
    /// Whether that stands in for a later one that is damaged.
    is_behind: bool,
    /// The last that a buddy was given. No log is trimmed beyond it.
    deposited: Option<Offer<F>>,
}

/// What one buddy has been sent.
struct Account<F> {
    replica: Replica,
    increments: BTreeMap<Rank, Increments>,
    /// Each rank's newest checkpoint there. A second deposit of it would replace its messages with none.
    held: BTreeMap<Rank, Summary>,
    whole_ranks: usize,
    /// For the next deposit. A newer base does not take one's place, or its receivers might never catch up with it.
    gathered: BTreeMap<Rank, Offer<F>>,
    leaves_at: Option<Duration>,
}

/// Bases on their way, of which the buddy takes all or none. It is given back when that has ended.
pub struct Deposit<F> {
    pub buddy: AgentId,
    pub generation: u64,
    pub parts: Vec<DepositPart<F>>,
}

pub struct DepositPart<F> {
    pub rank: Rank,
    pub base: Offer<F>,
    pub increments: Increments,
    pub spared: Spared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DepositEnd {
    Stored,
    /// This rank's file does not match its checksum, and nothing has been sent.
    Damaged(Rank),
    Unreachable,
}

impl<F: Clone> Replicator<F> {
    /// For a block of these ranks.
    pub fn new(block: Range<u32>) -> Self {
        let (ranks, waiting, pledges, account) = Default::default();
        Self { block, ranks, waiting, pledges, account }
    }

    /// Replaces an earlier offer that is still waiting. No base follows a void one.
    pub fn offer(&mut self, rank: Rank, base: Offer<F>) {
        let first = Bases { newest: Base::Beginning, is_behind: false, deposited: None };
        let bases = self.ranks.entry(rank).or_insert(first);
        if !matches!(bases.newest, Base::Void) {
            (bases.newest, bases.is_behind) = (base, false);
            self.waiting.insert(rank);
        }
    }

    pub fn handle(&mut self, task: ReplicatorTask) -> Option<Message> {
        match task {
            ReplicatorTask::Buddy(replica) => {
                self.account = replica.map(|replica| {
                    let (increments, held, whole_ranks, gathered, leaves_at) = Default::default();
                    Account { replica, increments, held, whole_ranks, gathered, leaves_at }
                });
                self.waiting = self.ranks.keys().copied().collect();
                None
            }
            ReplicatorTask::Pledge(sender, pledge) => {
                self.pledges.note(sender, *pledge);
                None
            }
            ReplicatorTask::Whole(generation) => {
                let account =
                    self.account.as_mut().filter(|account| account.replica.generation == generation)?;
                account.whole_ranks += 1;
                (account.whole_ranks == self.block.len())
                    .then_some(Message::Coordinator(Report::Protected(generation)))
            }
        }
    }

    /// Of the replica that deposits are for. One of another generation may be cut short.
    pub fn generation(&self) -> Option<u64> {
        self.account.as_ref().map(|account| account.replica.generation)
    }

    /// When [`Replicator::poll_deposit`] has one at the latest.
    pub fn deadline(&self) -> Option<Duration> {
        self.account.as_ref()?.leaves_at
    }

    /// One deposit is under way at a time.
    pub fn poll_deposit(&mut self, now: Duration) -> Option<Deposit<F>> {
        self.gather(now);
        let account = self.account.as_ref()?;
        let is_ripe = |(&rank, base): (&Rank, &Offer<F>)| !self.awaits_receivers(account, rank, base);
        // Until the buddy has a rank's first base, or knows that it has none, the rank may be waiting for that.
        let is_urgent =
            |(rank, base): (&Rank, &Offer<F>)| summary(base).is_none() || !account.held.contains_key(rank);
        let mut gathered = account.gathered.iter();
        if now < account.leaves_at? && !gathered.clone().any(is_urgent) && !gathered.all(is_ripe) {
            return None;
        }
        let part = |(&rank, base): (&Rank, &Offer<F>)| {
            let receivers = summary(base).into_iter().flat_map(Summary::sent).map(|(receiver, _)| receiver);
            let spared = receivers.filter_map(|receiver| {
                let (startup_end, consumed) = self.oldest_point(account, rank, receiver)?.spent(rank)?;
                Some((receiver, (startup_end, consumed.clone())))
            });
            let increments = account.increments.get(&rank).cloned().unwrap_or_default();
            DepositPart { rank, base: base.clone(), increments, spared: spared.collect() }
        };
        let (parts, Replica { buddy, generation, .. }) =
            (account.gathered.iter().map(part).collect(), account.replica);
        Some(Deposit { buddy, generation, parts })
    }

    /// The tasks that have come meanwhile must be handled first: a change of buddy cuts a deposit short.
    pub fn handle_end(
        &mut self,
        Deposit { buddy, generation, parts }: Deposit<F>,
        end: DepositEnd,
    ) -> Vec<Message> {
        let bases = || Vec::from_iter(parts.iter().map(|part| (part.rank, number(&part.base))));
        debug!(generation, bases = ?bases(), ?end, "a deposit has ended");
        let Some(account) = self.account.as_mut().filter(|account| account.replica.generation == generation)
        else {
            return Vec::new();
        };
        match end {
            DepositEnd::Stored => {
                (account.gathered, account.leaves_at) = Default::default();
                let mut messages = Vec::new();
                for DepositPart { rank, base, increments, .. } in parts {
                    let stored = base.map(|(record, _)| record.summary.clone());
                    account.increments.insert(rank, increments);
                    account.held.extend(summary(&base).map(|summary| (rank, summary.clone())));
                    self.ranks.entry(rank).and_modify(|bases| bases.deposited = Some(base));
                    // The log server hears first, since the trimming that follows drops events below the floor.
                    messages.extend([
                        Message::LogServer(rank, LogTask::FollowBase { generation, floor: stored.floor() }),
                        Message::Supervisor(rank, Command::Replicated(generation, stored)),
                    ]);
                }
                messages
            }
            DepositEnd::Damaged(rank) => {
                let Some((damaged, bases)) = account.gathered.remove(&rank).zip(self.ranks.get_mut(&rank))
                else {
                    return Vec::new();
                };
                account.leaves_at.take_if(|_| account.gathered.is_empty());
                let is_it = |other: &Offer<F>| number(other) == number(&damaged);
                bases.deposited.take_if(|deposited| is_it(deposited));
                if is_it(&bases.newest) {
                    (bases.newest, bases.is_behind) = (bases.deposited.clone().unwrap_or(Base::Void), true);
                    self.waiting.insert(rank);
                }
                let words = match bases.newest {
                    Base::Void => "so the loss of its node would take the whole job back",
                    _ => "and is not copied to another node",
                };
                vec![Message::Coordinator(Report::Warning(format!(
                    "a checkpoint of rank {rank} is damaged, {words}"
                )))]
            }
            DepositEnd::Unreachable => {
                self.account = None;
                vec![Message::Coordinator(Report::Unreachable(buddy))]
            }
        }
    }

    fn gather(&mut self, now: Duration) {
        let Self { ranks, waiting, pledges, account: Some(account), .. } = self else { return };
        waiting.retain(|&rank| {
            let Some(bases) = ranks.get_mut(&rank) else { return false };
            let held = account.held.get(&rank).map(|held| held.number);
            // A sender that has moved may lack what the older base needs.
            if bases.is_behind && held.is_none() && pledges.has_made_one(rank) {
                bases.newest = Base::Void;
            }
            let newest = summary(&bases.newest);
            if account.gathered.contains_key(&rank) && newest.is_some() {
                return true;
            }
            if held.is_none() || held != number(&bases.newest) {
                let size = Duration::from_nanos(newest.map_or(0, |newest| newest.digest.len));
                account.leaves_at.get_or_insert(now + PATIENCE + size);
                account.gathered.insert(rank, bases.newest.clone());
            }
            false
        });
    }

    /// The receiver goes back no further than this if the sender's node is lost.
    fn oldest_point<'a>(
        &'a self,
        account: &'a Account<F>,
        sender: Rank,
        receiver: Rank,
    ) -> Option<&'a Summary> {
        let pledge = self.pledges.of(sender, receiver)?;
        if self.block.contains(&receiver.0) {
            // It is lost too, and each of its bases has consumed all that the one before had.
            return account.gathered.get(&receiver).map_or(account.held.get(&receiver), summary);
        }
        (pledge.generation >= account.replica.pledged_from?).then_some(&pledge.point)
    }

    /// Whether a receiver's next restart point is likely to spare it many of its messages.
    fn awaits_receivers(&self, account: &Account<F>, sender: Rank, base: &Offer<F>) -> bool {
        let sent_before: BTreeMap<_, _> =
            account.held.get(&sender).into_iter().flat_map(Summary::sent).collect();
        summary(base).into_iter().flat_map(Summary::sent).any(|(receiver, sent)| {
            let Some(point) = self.oldest_point(account, sender, receiver) else { return false };
            let new = sent.saturating_sub(sent_before.get(&receiver).copied().unwrap_or(0));
            let needed = sent.saturating_sub(point.spent(sender).map_or(0, |(_, consumed)| consumed.end()));
            !account.gathered.contains_key(&receiver) && needed.min(new) > new / UNDER_WAY
        })
    }
}

fn summary<F>(base: &Offer<F>) -> Option<&Summary> {
    if let Base::Checkpoint((record, _)) = base { Some(&record.summary) } else { None }
}

fn number<F>(base: &Offer<F>) -> Option<u64> {
    summary(base).map(|summary| summary.number)
}

#[cfg(test)]
mod tests;
