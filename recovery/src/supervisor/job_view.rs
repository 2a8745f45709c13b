//! What a rank's next incarnation must be told, as it may have missed the letters.

use std::collections::BTreeMap;

use dalsegno_core::{Incarnation, Mail, Rank, Seq};

use crate::link::Letter;

#[derive(Debug)]
pub struct JobView {
    incarnations: Vec<Incarnation>,
    restarts_seen: u64,
    logged_from: BTreeMap<Rank, Seq>,
    all_finalizing: bool,
}

impl JobView {
    pub fn new(incarnations: Vec<Incarnation>, restarts_seen: u64) -> Self {
        Self { incarnations, restarts_seen, logged_from: BTreeMap::new(), all_finalizing: false }
    }

    /// Every letter for the rank passes here, whether or not an incarnation gets it.
    pub fn remember(&mut self, letter: &Letter) {
        match *letter {
            Letter::Mail(Mail::Logged { sender, count }) => self.note_logged(sender, count),
            Letter::Mail(Mail::AllFinalizing) => self.all_finalizing = true,
            Letter::Restart { rank, incarnation, serial } => {
                self.incarnations[rank.index()] = incarnation;
                self.restarts_seen = serial;
            }
            _ => {}
        }
    }

    pub fn note_logged(&mut self, sender: Rank, count: Seq) {
        if count > 0 {
            let known = self.logged_from.entry(sender).or_default();
            *known = count.max(*known);
        }
    }

    pub fn incarnations(&self) -> &[Incarnation] {
        &self.incarnations
    }

    /// The serial number of the last restart that [`JobView::incarnations`] reflects.
    pub fn restarts_seen(&self) -> u64 {
        self.restarts_seen
    }

    pub fn logged_from(&self) -> Vec<(Rank, Seq)> {
        self.logged_from.iter().map(|(&sender, &count)| (sender, count)).collect()
    }

    /// What follows the welcome.
    pub fn first_letter(&self) -> Option<Letter> {
        self.all_finalizing.then_some(Letter::Mail(Mail::AllFinalizing))
    }
}
