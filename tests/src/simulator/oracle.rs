//! What really happened, against which each rank's view is checked.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::Plan;

/// A message of the plan: its round, and its index there.
pub type MessageId = (usize, usize);

/// One rank's own account of its history. It is in its checkpoints, so it goes back with them.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// Each with its payload's digest.
    pub sent: Vec<(MessageId, u64)>,
    pub received: Vec<(MessageId, u64)>,
    /// For each reduction: what the rank gave, and what it got.
    pub reductions: Vec<(u64, u64)>,
    /// As it ended each round.
    pub views: Vec<u64>,
}

/// The program's own state.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub ledger: Ledger,
    pub round: usize,
    pub view: u64,
    /// The last reading of the clock.
    pub time: u64,
}

/// The first four hold what has happened since the whole job last started.
#[derive(Default)]
pub struct Oracle {
    /// The digest of each payload whose send has returned in some incarnation.
    sent: BTreeMap<MessageId, u64>,
    /// The digest of each payload that has been received in some incarnation.
    received: BTreeMap<MessageId, u64>,
    /// Those, and the ones that were received within a lost block.
    ever_received: BTreeSet<MessageId>,
    /// Each rank's digest of all that it saw, as it ended each round.
    views: BTreeMap<(usize, usize), u64>,
    /// The rounds whose receives each rank has begun to post.
    receiving: BTreeSet<(usize, usize)>,
    /// Of the last incarnation of each rank that got to its end.
    ledgers: BTreeMap<usize, Ledger>,
}

impl Oracle {
    /// The whole job goes on from checkpoints with these ledgers.
    pub fn go_back<'a>(&mut self, ledgers: impl Iterator<Item = &'a Ledger>) {
        *self = Self { receiving: std::mem::take(&mut self.receiving), ..Self::default() };
        for ledger in ledgers {
            ledger.sent.iter().for_each(|&(message, digest)| self.note_sent(message, digest));
            ledger.received.iter().for_each(|&(message, digest)| self.note_received(message, digest));
        }
    }

    /// The block's node is lost. What its ranks saw and sent may differ now, as far as no other block has received it.
    pub fn forget_block(&mut self, plan: &Plan, block: usize) {
        let is_lost = |rank| plan.block_of(rank) == block;
        let message = |&(round, index): &MessageId| plan.rounds[round].messages[index];
        self.views.retain(|&(rank, _), _| !is_lost(rank));
        self.sent.retain(|id, _| !is_lost(message(id).from));
        self.received.retain(|id, _| !(is_lost(message(id).from) && is_lost(message(id).to)));
    }

    pub fn has_ended_round(&self, rank: usize, round: usize) -> bool {
        self.views.contains_key(&(rank, round))
    }

    pub fn note_end(&mut self, rank: usize, ledger: Ledger) {
        self.ledgers.insert(rank, ledger);
    }

    pub fn note_sent(&mut self, message: MessageId, digest: u64) {
        assert_eq!(
            *self.sent.entry(message).or_insert(digest),
            digest,
            "{message:?} was sent again with other bytes"
        );
        self.check(message);
    }

    pub fn note_received(&mut self, message: MessageId, digest: u64) {
        assert_eq!(
            *self.received.entry(message).or_insert(digest),
            digest,
            "{message:?} was replayed with other bytes"
        );
        self.ever_received.insert(message);
        self.check(message);
    }

    pub fn is_sent(&self, message: MessageId) -> bool {
        self.sent.contains_key(&message)
    }

    pub fn is_received(&self, message: MessageId) -> bool {
        self.ever_received.contains(&message)
    }

    pub fn note_receiving(&mut self, rank: usize, round: usize) {
        self.receiving.insert((rank, round));
    }

    pub fn note_synchronous_completion(&self, receiver: usize, round: usize) {
        assert!(
            self.receiving.contains(&(receiver, round)),
            "a synchronous send of round {round} completed unmatched"
        );
    }

    pub fn note_view(&mut self, rank: usize, round: usize, view: u64) {
        assert_eq!(
            *self.views.entry((rank, round)).or_insert(view),
            view,
            "rank {rank} saw another round {round} in replay"
        );
    }

    /// The ranks' last ledgers must tell one story. Returns them.
    pub fn check_ending(&self, plan: &Plan) -> Vec<&Ledger> {
        let ledgers: Vec<_> = self.ledgers.values().collect();
        let sorted = |entries: fn(&Ledger) -> &[(MessageId, u64)]| {
            let mut all: Vec<_> = ledgers.iter().flat_map(|ledger| entries(ledger)).collect();
            all.sort_unstable();
            all
        };
        let (sent, received) = (sorted(|ledger| &ledger.sent), sorted(|ledger| &ledger.received));
        let messages = plan.rounds.iter().map(|round| round.messages.len()).sum();
        assert_eq!(
            (ledgers.len(), sent.len(), sent),
            (plan.size, messages, received),
            "what was sent is not what was received"
        );
        for at in 0..ledgers[0].reductions.len() {
            let given = ledgers.iter().fold(0, |all, ledger| all ^ ledger.reductions[at].0);
            assert!(
                ledgers.iter().all(|ledger| ledger.reductions[at].1 == given),
                "a reduction took a value that its rank denies"
            );
        }
        ledgers
    }

    fn check(&self, message: MessageId) {
        if let (Some(sent), Some(received)) = (self.sent.get(&message), self.received.get(&message)) {
            assert_eq!(sent, received, "the receiver of {message:?} saw bytes that its sender denies");
        }
    }
}
