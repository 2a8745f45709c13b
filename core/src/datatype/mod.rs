//! Datatypes as MPI defines them: basic values at offsets, between a lower and an upper bound.
//!
//! One rule is MPICH's rather than the standard's, since programs built for it rely on that: a
//! bound that was set on purpose does not override those of its neighbours in a larger type.

mod grid;
mod layout;
mod pattern;
mod signature;
#[cfg(test)]
mod tests;

pub use grid::Axis;
pub(crate) use layout::Layout;
pub use pattern::Pattern;
use signature::Signature;

use crate::{Error, Result};

/// No size or offset is beyond this, so a sum of a few cannot overflow.
const LARGEST: u128 = 1 << 60;

/// Cheap to clone, and independent of the types that it was made from.
#[derive(Clone, Debug)]
pub struct Datatype {
    pub(crate) layout: Layout,
    lower: isize,
    upper: isize,
    /// It has no data, and only places this bound of a structure.
    marks: Option<Bound>,
    /// Its bounds come from a resized type in it.
    is_resized: bool,
    alignment: usize,
    signature: Signature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Lower,
    Upper,
}

/// So many values of a type in a row, from an offset in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    pub offset: isize,
    pub count: usize,
    pub datatype: &'a Datatype,
}

impl Block<'_> {
    fn is_resized(&self) -> bool {
        self.count > 0 && self.datatype.is_resized
    }
}

impl Datatype {
    /// One value. `kind` is the caller's own name for it.
    #[inline]
    pub const fn basic(kind: u32, size: usize, alignment: usize) -> Self {
        Self {
            layout: Layout::run(size),
            lower: 0,
            upper: size as isize,
            marks: None,
            is_resized: false,
            alignment,
            signature: Signature::basic(kind, size),
        }
    }

    /// One value made of `numbers`, of whose `size` bytes each only the first `used` mean anything.
    pub fn padded(kind: u32, numbers: usize, size: usize, used: usize) -> Self {
        let number = Layout::joined([Layout::run(used), Layout::padding(size - used).shifted(used as isize)]);
        Self { layout: number.repeated(numbers, size as isize), ..Self::basic(kind, numbers * size, size) }
    }

    pub fn marker(bound: Bound) -> Self {
        Self { marks: Some(bound), ..Self::empty() }
    }

    pub fn contiguous(&self, count: usize) -> Result<Self> {
        self.strided(count, self.extent())
    }

    /// `count` copies, `stride` bytes apart.
    pub fn strided(&self, count: usize, stride: isize) -> Result<Self> {
        if count == 0 {
            return Ok(Self::empty());
        }
        bounded(self.size() as i128 * count as i128)?;
        let last = bounded((count - 1) as i128 * stride as i128)?;
        Self {
            layout: self.layout.repeated(count, stride),
            lower: self.lower + last.min(0),
            upper: self.upper + last.max(0),
            marks: None,
            is_resized: self.is_resized,
            alignment: self.alignment,
            signature: Signature::sequence([(&self.signature, count)]),
        }
        .checked()
    }

    pub fn indexed(blocks: &[Block<'_>]) -> Result<Self> {
        let (mut layouts, mut size) = (Vec::with_capacity(blocks.len()), 0);
        let (mut bounds, mut alignment) = (None, 1);
        for &Block { offset, count, datatype } in blocks.iter().filter(|block| block.count > 0) {
            size = bounded(size as i128 + datatype.size() as i128 * count as i128)?;
            let offset = bounded(offset as i128)?;
            let last = bounded((count - 1) as i128 * datatype.extent() as i128)?;
            layouts.push(datatype.layout.repeated(count, datatype.extent()).shifted(offset));
            let (low, high) = (datatype.lower + offset + last.min(0), datatype.upper + offset + last.max(0));
            bounds = Some(bounds.map_or((low, high), |(lower, upper)| (low.min(lower), high.max(upper))));
            alignment = datatype.alignment.max(alignment);
        }
        let (lower, upper) = bounds.unwrap_or_default();
        let signature = Signature::sequence(blocks.iter().map(|its| (&its.datatype.signature, its.count)));
        let is_resized = blocks.iter().any(Block::is_resized);
        Self { layout: Layout::joined(layouts), lower, upper, marks: None, is_resized, alignment, signature }
            .checked()
    }

    /// As [`Datatype::indexed`], with the bounds of its markers, or else padded at its end as a C
    /// structure is.
    pub fn structure(blocks: &[Block<'_>]) -> Result<Self> {
        let marks = |bound| {
            blocks
                .iter()
                .filter(move |its| its.count > 0 && its.datatype.marks == Some(bound))
                .map(|its| its.offset)
        };
        let made = Self::indexed(blocks)?;
        let (lower, upper) = match (marks(Bound::Lower).min(), marks(Bound::Upper).max()) {
            (lower, None) if blocks.len() > 1 => {
                let lower = lower.unwrap_or(made.lower);
                (lower, made.upper + (lower - made.upper).rem_euclid(made.alignment as isize))
            }
            (lower, upper) => (lower.unwrap_or(made.lower), upper.unwrap_or(made.upper)),
        };
        Ok(Self { lower, upper, ..made })
    }

    /// As [`Datatype::structure`], but if any members are resized, they alone give the bounds.
    pub fn structure_keeping_bounds(blocks: &[Block<'_>]) -> Result<Self> {
        let (made, resized) =
            (Self::structure(blocks)?, Vec::from_iter(blocks.iter().copied().filter(Block::is_resized)));
        let Self { lower, upper, .. } =
            if resized.is_empty() { return Ok(made) } else { Self::indexed(&resized)? };
        Ok(Self { lower, upper, ..made })
    }

    pub fn resized(&self, lower: isize, extent: isize) -> Result<Self> {
        let upper = bounded(lower as i128 + extent as i128)?;
        Self { lower, upper, marks: None, is_resized: true, ..self.clone() }.checked()
    }

    /// The packed length.
    #[inline]
    pub fn size(&self) -> usize {
        self.layout.size
    }

    pub fn lower_bound(&self) -> isize {
        self.lower
    }

    /// The distance between neighbours in an array.
    #[inline]
    pub fn extent(&self) -> isize {
        self.upper - self.lower
    }

    /// The offset of the lowest byte of data, and the distance from there to just past the highest.
    pub fn true_bounds(&self) -> (isize, usize) {
        (self.layout.low, self.layout.span)
    }

    /// How many basic values a message of this type holds. `None` if it ends inside one.
    pub fn values_in(&self, bytes: usize) -> Option<usize> {
        self.signature.values_in(bytes)
    }

    /// The length of a message of so many basic values, unless that overflows.
    pub fn bytes_of(&self, values: usize) -> Option<usize> {
        self.signature.bytes_of(values)
    }

    /// Visits the basic values of `count` elements in packed order: a kind, and how many in a row.
    pub fn visit_values(&self, count: usize, mut visit: impl FnMut(u32, usize)) {
        self.signature.visit(count, &mut visit);
    }

    /// Fails if an array of `count` would not fit in any memory.
    #[inline(always)]
    pub(crate) fn check_count(&self, count: usize) -> Result<()> {
        let each = self.size().max(self.extent().unsigned_abs());
        if each as u128 * count as u128 > LARGEST { Err(Error::TooLarge) } else { Ok(()) }
    }

    fn empty() -> Self {
        Self::basic(0, 0, 1)
    }

    fn checked(self) -> Result<Self> {
        for offset in [self.lower, self.upper, self.layout.low, self.layout.high()] {
            bounded(offset as i128)?;
        }
        Ok(self)
    }
}

fn bounded(value: i128) -> Result<isize> {
    if value.unsigned_abs() > LARGEST { Err(Error::TooLarge) } else { Ok(value as isize) }
}
