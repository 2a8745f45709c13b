//! One line of output, and the digests by which it is recognised.

use std::hash::{DefaultHasher, Hasher};

use dalsegno_core::checksum;

/// So much of an unfinished line is kept. It is held back for so long, so that ranks do not interleave
/// inside lines.
pub const LONGEST_HELD: usize = 1 << 20;

/// A line without its newline, as far as it has been written.
#[derive(Clone, Debug, Default)]
pub struct Line {
    /// How many bytes come before `text`. They have been shown, and are not known any more.
    pub forgotten: u64,
    /// Their checksum. What an earlier run of the job has shown counts as nothing.
    pub forgotten_sum: u32,
    pub text: Vec<u8>,
}

/// A search of 2^18 lines finds a false match once in 2^46.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digests {
    pub exact: u64,
    /// The same for lines that are equal apart from their numbers.
    pub shape: u64,
}

impl Line {
    pub fn len(&self) -> u64 {
        self.forgotten + self.text.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What is known from this column on.
    pub fn rest(&self, column: u64) -> &[u8] {
        &self.text[self.offset(column)..]
    }

    /// Whether the two are the same before `column`, wherever both are known.
    pub fn agrees(&self, other: &Self, column: u64) -> bool {
        let start = self.forgotten.max(other.forgotten);
        let pairs = self.rest(start).iter().zip(other.rest(start));
        pairs.take(column.saturating_sub(start) as usize).all(|(one, other)| one == other)
    }

    /// Whether this is the beginning of `other`, apart from numbers.
    pub fn is_shaped_like_start_of(&self, other: &Self) -> bool {
        let start = self.forgotten.max(other.forgotten);
        shape(other.rest(start)).starts_with(&shape(self.rest(start)))
    }

    pub fn forget_before(&mut self, column: u64) {
        let count = self.offset(column);
        self.forgotten_sum = checksum(self.forgotten_sum, &self.text[..count]);
        self.text.drain(..count);
        self.forgotten += count as u64;
    }

    /// The checksum of all before this column, as far as the line has got.
    pub fn sum_before(&self, column: u64) -> u32 {
        checksum(self.forgotten_sum, &self.text[..self.offset(column)])
    }

    pub fn truncate(&mut self, column: u64) {
        self.text.truncate(self.offset(column));
    }

    pub fn digests(&self) -> Digests {
        let digest = |bytes: &[u8]| {
            let mut hasher = DefaultHasher::new();
            hasher.write_u64(self.forgotten);
            hasher.write(bytes);
            hasher.finish()
        };
        let exact = digest(&self.text);
        let has_number = self.text.iter().any(u8::is_ascii_digit);
        Digests { exact, shape: if has_number { digest(&shape(&self.text)) } else { exact } }
    }

    fn offset(&self, column: u64) -> usize {
        column.saturating_sub(self.forgotten).min(self.text.len() as u64) as usize
    }
}

/// The text with `0` for each number, decimal or hexadecimal, and without the signs and blanks that pad one.
fn shape(text: &[u8]) -> Vec<u8> {
    let (mut shape, mut in_number) = (Vec::with_capacity(text.len()), false);
    for &byte in text {
        if in_number && (byte.is_ascii_hexdigit() || matches!(byte, b'.' | b'x' | b'+' | b'-')) {
            continue;
        }
        in_number = byte.is_ascii_digit();
        if !matches!(byte, b' ' | b'\t' | b'+' | b'-') {
            shape.push(if in_number { b'0' } else { byte });
        }
    }
    shape
}
