//! Which base goes to the buddy next. `F` is an open checkpoint file, which outlives its name.

use std::collections::{BTreeMap, VecDeque};

use dalsegno_core::Rank;
use tracing::debug;

use super::message::{Command, LogTask, Message, ReplicatorTask};
use crate::checkpoint::Record;
use crate::protocol::{AgentId, Report};
use crate::replica::{Base, Increments};

pub struct Replicator<F> {
    size: usize,
    ranks: BTreeMap<Rank, Bases<F>>,
    waiting: VecDeque<Rank>,
    account: Option<Account>,
}

struct Bases<F> {
    newest: Base<(Record, F)>,
    /// The last that a buddy was given. No log is trimmed beyond it.
    deposited: Option<Base<(Record, F)>>,
}

/// What one buddy has been sent.
struct Account {
    buddy: AgentId,
    generation: u64,
    increments: BTreeMap<Rank, Increments>,
    /// Each rank's newest checkpoint there. A second deposit of it would replace its messages with none.
    held: BTreeMap<Rank, u64>,
    whole_ranks: usize,
}

/// One base on its way. It is given back when that has ended.
pub struct Deposit<F> {
    pub buddy: AgentId,
    pub generation: u64,
    pub rank: Rank,
    pub base: Base<(Record, F)>,
    pub increments: Increments,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DepositEnd {
    Stored,
    /// The checkpoint's file does not match its checksum, and nothing has been sent.
    Damaged,
    Unreachable,
}

impl<F: Clone> Replicator<F> {
    /// For a block of so many ranks.
    pub fn new(size: usize) -> Self {
        Self { size, ranks: BTreeMap::new(), waiting: VecDeque::new(), account: None }
    }

    /// Replaces an earlier offer that is still waiting. No base follows a void one.
    pub fn offer(&mut self, rank: Rank, base: Base<(Record, F)>) {
        let bases = self.ranks.entry(rank).or_insert(Bases { newest: Base::Beginning, deposited: None });
        if !matches!(bases.newest, Base::Void) {
            bases.newest = base;
            self.queue(rank);
        }
    }

    pub fn handle(&mut self, task: ReplicatorTask) -> Option<Message> {
        match task {
            ReplicatorTask::Buddy(buddy) => {
                self.account = buddy.map(|(buddy, generation)| Account {
                    buddy,
                    generation,
                    increments: BTreeMap::new(),
                    held: BTreeMap::new(),
                    whole_ranks: 0,
                });
                self.waiting = self.ranks.keys().copied().collect();
                None
            }
            ReplicatorTask::Whole(generation) => {
                let account = self.account.as_mut().filter(|account| account.generation == generation)?;
                account.whole_ranks += 1;
                (account.whole_ranks == self.size)
                    .then_some(Message::Coordinator(Report::Protected(generation)))
            }
        }
    }

    /// Of the replica that deposits are for. One of another generation may be cut short.
    pub fn generation(&self) -> Option<u64> {
        self.account.as_ref().map(|account| account.generation)
    }

    /// One deposit is under way at a time.
    pub fn poll_deposit(&mut self) -> Option<Deposit<F>> {
        let Account { buddy, generation, increments, held, .. } = self.account.as_mut()?;
        let is_new =
            |rank: &Rank| held.get(rank).is_none_or(|&held| Some(held) != number(&self.ranks[rank].newest));
        let rank = std::iter::from_fn(|| self.waiting.pop_front()).find(is_new)?;
        let (base, increments) =
            (self.ranks[&rank].newest.clone(), increments.remove(&rank).unwrap_or_default());
        Some(Deposit { buddy: *buddy, generation: *generation, rank, base, increments })
    }

    /// The tasks that have come meanwhile must be handled first: a change of buddy cuts a deposit short.
    pub fn handle_end(&mut self, deposit: Deposit<F>, end: DepositEnd) -> Vec<Message> {
        let Deposit { buddy, generation, rank, base, increments } = deposit;
        debug!(%rank, generation, base = ?base.map(|(record, _)| record.summary.number), ?end, "a deposit has ended");
        let account = self.account.as_mut().filter(|account| account.generation == generation);
        let Some((account, bases)) = account.zip(self.ranks.get_mut(&rank)) else { return Vec::new() };
        account.increments.insert(rank, increments);
        match end {
            DepositEnd::Stored => {
                let summary = base.map(|(record, _)| record.summary.clone());
                account.held.extend(number(&base).map(|number| (rank, number)));
                bases.deposited = Some(base);
                // The log server hears first, since the trimming that follows drops events below the floor.
                vec![
                    Message::LogServer(rank, LogTask::FollowBase { generation, floor: summary.floor() }),
                    Message::Supervisor(rank, Command::Replicated(generation, summary)),
                ]
            }
            DepositEnd::Damaged => {
                let is_it = |other: &Base<(Record, F)>| number(other) == number(&base);
                bases.deposited.take_if(|deposited| is_it(deposited));
                if is_it(&bases.newest) {
                    bases.newest = bases.deposited.clone().unwrap_or(Base::Void);
                    self.queue(rank);
                }
                let words = match self.ranks[&rank].newest {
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

    fn queue(&mut self, rank: Rank) {
        self.waiting.extend((!self.waiting.contains(&rank)).then_some(rank));
    }
}

fn number<F>(base: &Base<(Record, F)>) -> Option<u64> {
    if let Base::Checkpoint((record, _)) = base { Some(record.summary.number) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::Summary;

    #[test]
    fn the_base_before_a_damaged_one_goes_to_a_new_buddy_and_not_again_to_the_old() {
        let (mut replicator, buddy) = (Replicator::new(1), AgentId { block: 1, instance: 0 });
        replicator.handle(ReplicatorTask::Buddy(Some((buddy, 1))));
        for (number, end) in [(0, DepositEnd::Stored), (1, DepositEnd::Damaged)] {
            let record = Record { summary: Summary { number, ..Summary::default() }, input: 0 };
            replicator.offer(Rank(0), Base::Checkpoint((record, ())));
            let deposit = replicator.poll_deposit().unwrap();
            replicator.handle_end(deposit, end);
        }
        assert!(replicator.poll_deposit().is_none());
        replicator.handle(ReplicatorTask::Buddy(Some((buddy, 2))));
        assert_eq!(number(&replicator.poll_deposit().unwrap().base), Some(0));
    }
}
