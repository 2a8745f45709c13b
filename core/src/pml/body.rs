//! A large payload on its way into a buffer.

use std::collections::VecDeque;
use std::ops::Range;

use crate::{Envelope, Incarnation, Piece, RequestId, View, checksum};

#[derive(Debug)]
pub(super) struct Body {
    pub envelope: Envelope,
    /// Whose copy of the payload the received bytes are from. Another's may differ.
    pub origin: Incarnation,
    /// So many bytes are in the buffer and checked.
    pub received: u64,
    pub crc: u32,
    /// Of a frame that is arriving: how many of its bytes have been summed, and the checksum after those.
    pub summed: Option<(usize, u32)>,
    /// Not yet read, in order. The next must begin at `offered`.
    pub offers: VecDeque<Piece>,
    offered: u64,
    /// Reads in the transport. While there are any, nothing else writes to the buffer.
    pub reading: usize,
    pub target: Option<(RequestId, View)>,
    /// Where a piece lands first if the buffer is scattered or too short.
    pub stage: Vec<u8>,
}

impl Body {
    pub fn new(envelope: Envelope, origin: Incarnation) -> Self {
        let (summed, offers, stage) = Default::default();
        Self {
            envelope,
            origin,
            received: 0,
            crc: 0,
            summed,
            offers,
            offered: 0,
            reading: 0,
            target: None,
            stage,
        }
    }

    /// What it has may be torn, and its reads are gone with their transport.
    pub fn start_again(&mut self) {
        *self = Self { target: self.target.take(), ..Self::new(self.envelope, self.origin) };
    }

    /// Takes only the piece that comes next.
    pub fn offer(&mut self, piece: Piece) {
        if piece.offset == self.offered && piece.len > 0 && piece.end() <= self.envelope.len {
            self.offered = piece.end();
            self.offers.push_back(piece);
        }
    }

    pub fn is_all_offered(&self) -> bool {
        self.offered == self.envelope.len
    }

    /// Whether no more can be had from the offers that came.
    pub fn is_starved(&self) -> bool {
        self.offers.is_empty() && self.reading == 0
    }

    /// Sums a part of the next `len` bytes while the rest is still on its way.
    pub fn sum_ahead(&mut self, len: usize, part: Range<usize>) {
        let before = if part.start == 0 { Some((0, self.crc)) } else { self.summed };
        let crc = before.filter(|&(done, _)| done == part.start).map(|(_, crc)| crc);
        let sum = |(crc, bytes): (u32, &mut [u8])| Some((part.end, checksum(crc, bytes.get(part)?)));
        self.summed = crc.zip(self.place(self.received, len)).and_then(sum);
    }

    /// Where the next bytes go, if these are the next.
    pub fn place(&mut self, offset: u64, len: usize) -> Option<&mut [u8]> {
        let fits = offset == self.received && len as u64 <= self.envelope.len - offset;
        let (_, buffer) = self.target.as_mut().filter(|_| fits)?;
        if takes_directly(buffer, &self.envelope) {
            return Some(buffer.place(span(offset, len)));
        }
        self.stage.resize(len, 0);
        Some(&mut self.stage)
    }
}

pub(super) fn takes_directly(buffer: &View, envelope: &Envelope) -> bool {
    buffer.is_contiguous() && buffer.len() as u64 >= envelope.len
}

pub(super) fn span(offset: u64, len: usize) -> Range<usize> {
    offset as usize..offset as usize + len
}
