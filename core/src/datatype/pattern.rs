//! Where the elements of an array lie, for memory or a file that is not at hand.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Datatype, Layout, bounded};
use crate::{Result, View};

/// Offsets from some origin, in packed order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern(Layout);

impl Pattern {
    /// The first element is `offset` bytes from the origin.
    #[inline]
    pub fn new(offset: i64, count: usize, datatype: &Datatype) -> Result<Self> {
        datatype.check_count(count)?;
        Ok(Self(datatype.layout.repeated(count, datatype.extent()).shifted(bounded(offset.into())?)))
    }

    /// The packed length.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// From the lowest byte to just past the highest.
    #[inline]
    pub fn bounds(&self) -> Range<i64> {
        self.0.low as i64..self.0.high() as i64
    }

    /// The places of a part of the packed stream.
    #[inline]
    pub fn part(&self, part: Range<usize>) -> Self {
        assert!(part.end <= self.size());
        Self(self.0.part(part))
    }

    /// Whether each run lies beyond the one before.
    pub fn is_ascending(&self) -> bool {
        self.0.is_ascending()
    }

    /// The part of an ascending pattern's packed stream that lies at these offsets.
    pub fn packed_at(&self, offsets: Range<i64>) -> Range<usize> {
        self.0.size_below(offsets.start as isize)..self.0.size_below(offsets.end as isize)
    }

    /// About how long its runs are.
    pub fn mean_run(&self) -> usize {
        self.size() / self.0.count_runs()
    }

    /// Visits the longest runs of bytes that make it up.
    pub fn visit_runs(&self, mut visit: impl FnMut(Range<i64>)) {
        if self.size() == 0 {
            return;
        }
        let mut open = 0..0;
        self.0.walk(0, 0..self.size(), &mut |at, len, _| {
            let run = at as i64..at as i64 + len as i64;
            match run.start == open.end {
                true => open.end = run.end,
                false if open.is_empty() => open = run,
                false => visit(std::mem::replace(&mut open, run)),
            }
        });
        visit(open);
    }

    /// One value of kind 0, with these places for its bytes.
    pub fn into_datatype(self) -> Datatype {
        Datatype { upper: self.0.high(), layout: self.0.clone(), ..Datatype::basic(0, self.size(), 1) }
    }

    /// # Safety
    /// As for [`Array::new`](crate::Array::new).
    #[inline]
    pub unsafe fn view(self, origin: *mut u8) -> View {
        // SAFETY: the caller's promise.
        unsafe { View::laid_out(origin, self.0) }
    }
}
