//! One payload that goes to several receivers, one send after the other, and is logged once.
//!
//! A record can share only the bytes of one in its own segment. So the first send enters each piece for the later
//! receivers too, all but the last: a message must not be whole in the log before its own send is in the history.

use std::collections::VecDeque;

use crate::{Piece, Rank};

#[derive(Default)]
pub(crate) struct Fanout {
    /// Those whose sends are yet to begin, each with the pieces that the log has for it.
    followers: Vec<(Rank, VecDeque<Piece>)>,
    /// The newest copy of the payload's last piece.
    last: Option<Piece>,
}

impl Fanout {
    /// A shorter payload takes about as much room as a record that shares one.
    pub const SHORTEST: usize = 128;

    /// Nothing else may be sent to them until each has had its turn.
    pub fn to(receivers: &[Rank]) -> Self {
        Self { followers: receivers.iter().map(|&to| (to, VecDeque::new())).collect(), last: None }
    }

    /// It is this receiver's turn. Returns the first pieces of its message, as far as they are logged.
    #[inline]
    pub(super) fn take(&mut self, to: Rank) -> VecDeque<Piece> {
        let at = self.followers.iter().position(|&(follower, _)| follower == to);
        at.map(|at| self.followers.remove(at).1).unwrap_or_default()
    }

    /// How many have yet to have their turn.
    #[inline]
    pub(super) fn waiting(&self) -> usize {
        self.followers.len()
    }

    /// Those for which nothing is logged yet.
    pub(super) fn unserved(&self) -> impl Iterator<Item = Rank> {
        self.followers.iter().filter(|(_, pieces)| pieces.is_empty()).map(|&(to, _)| to)
    }

    pub(super) fn add(&mut self, to: Rank, piece: Piece) {
        self.followers
            .iter_mut()
            .filter(|(follower, _)| *follower == to)
            .for_each(|(_, pieces)| pieces.push_back(piece));
    }

    #[inline]
    pub(super) fn note_last(&mut self, piece: Piece) {
        self.last = (!self.followers.is_empty()).then_some(piece);
    }

    /// The last piece, if it is just these bytes.
    #[inline]
    pub(super) fn last(&self, offset: u64, len: usize) -> Option<Piece> {
        self.last.filter(|last| last.offset == offset && last.len as usize == len)
    }
}
