//! Where a value's bytes lie in memory, in the order that they are packed.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A tree of runs of bytes. Any part of the packed stream is found without passing over what is
/// before it. The progress thread may drop one while the program uses it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// The packed length.
    pub size: usize,
    /// The offset of the lowest byte. The offsets in `runs` count from there.
    pub low: isize,
    /// From the lowest byte to just past the highest.
    pub span: usize,
    /// `None` for a single run.
    runs: Option<Arc<Runs>>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Runs {
    /// Bytes that mean nothing. They are packed as zeros, so that every run sends the same.
    Padding,
    /// `block` is never empty.
    Strided { block: Layout, stride: isize },
    /// Each block, never empty, and the packed length of those before it.
    Listed(Vec<(Layout, usize)>),
}

impl Layout {
    #[inline]
    pub const fn run(size: usize) -> Self {
        Self { size, low: 0, span: size, runs: None }
    }

    pub fn padding(size: usize) -> Self {
        Self { runs: Some(Arc::new(Runs::Padding)), ..Self::run(size) }
    }

    #[inline(always)]
    pub fn is_run(&self) -> bool {
        self.runs.is_none()
    }

    pub fn shifted(self, by: isize) -> Self {
        if self.size == 0 { self } else { Self { low: self.low + by, ..self } }
    }

    /// The caller has checked that the result's size and span fit.
    pub fn repeated(&self, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        if size == 0 {
            return Self::default();
        }
        if count == 1 {
            return self.clone();
        }
        if self.is_run() && stride == self.size as isize {
            return Self::run(size).shifted(self.low);
        }
        let last = (count - 1) as isize * stride;
        let block = Self { low: -last.min(0), ..self.clone() };
        Self {
            size,
            low: self.low + last.min(0),
            span: self.span + last.unsigned_abs(),
            runs: Some(Arc::new(Runs::Strided { block, stride })),
        }
    }

    pub fn joined(blocks: impl IntoIterator<Item = Self>) -> Self {
        let (mut list, mut size) = (Vec::<(Self, usize)>::new(), 0);
        for block in blocks.into_iter().filter(|block| block.size > 0) {
            let added = block.size;
            match list.last_mut() {
                Some((last, _)) if last.is_run() && block.is_run() && last.high() == block.low => {
                    *last = Self::run(last.size + added).shifted(last.low);
                }
                _ => list.push((block, size)),
            }
            size += added;
        }
        if list.len() <= 1 {
            return list.pop().unwrap_or_default().0;
        }
        let low = list.iter().map(|(block, _)| block.low).min().unwrap_or(0);
        let high = list.iter().map(|(block, _)| block.high()).max().unwrap_or(0);
        list.iter_mut().for_each(|(block, _)| block.low -= low);
        Self { size, low, span: high.abs_diff(low), runs: Some(Arc::new(Runs::Listed(list))) }
    }

    /// The places of a part of the packed stream.
    pub fn part(&self, part: Range<usize>) -> Self {
        let start = self.low + part.start as isize;
        match self.runs.as_deref() {
            _ if part.is_empty() => Self::default(),
            _ if part.len() == self.size => self.clone(),
            None => Self::run(part.len()).shifted(start),
            Some(Runs::Padding) => Self::padding(part.len()).shifted(start),
            Some(Runs::Strided { block, stride }) => {
                let (first, last) = (part.start / block.size, (part.end - 1) / block.size);
                let at = |index: usize| self.low + index as isize * stride;
                let piece = |index: usize| {
                    block.part(overlap(&part, index * block.size, block.size)).shifted(at(index))
                };
                let middle = block.repeated((last - first).saturating_sub(1), *stride).shifted(at(first + 1));
                Self::joined([piece(first), middle].into_iter().chain((last > first).then(|| piece(last))))
            }
            Some(Runs::Listed(list)) => {
                Self::joined(touched(list, &part).map(|(block, within)| block.part(within))).shifted(self.low)
            }
        }
    }

    /// Whether each run lies beyond the one before.
    pub fn is_ascending(&self) -> bool {
        match self.runs.as_deref() {
            None | Some(Runs::Padding) => true,
            Some(Runs::Strided { block, stride }) => *stride >= block.span as isize && block.is_ascending(),
            Some(Runs::Listed(list)) => {
                list.is_sorted_by(|(one, _), (next, _)| one.high() <= next.low)
                    && list.iter().all(|(block, _)| block.is_ascending())
            }
        }
    }

    /// How much of the packed stream of an ascending layout lies below an offset.
    pub fn size_below(&self, offset: isize) -> usize {
        let within = offset.saturating_sub(self.low);
        match self.runs.as_deref() {
            _ if within <= 0 => 0,
            _ if within >= self.span as isize => self.size,
            None | Some(Runs::Padding) => within as usize,
            Some(Runs::Strided { block, stride }) => {
                (within / stride) as usize * block.size + block.size_below(within % stride)
            }
            Some(Runs::Listed(list)) => {
                let (block, before) = &list[list.partition_point(|(block, _)| block.high() <= within)];
                before + block.size_below(within)
            }
        }
    }

    /// Runs that touch may count apart.
    pub fn count_runs(&self) -> usize {
        match self.runs.as_deref() {
            None | Some(Runs::Padding) => 1,
            Some(Runs::Strided { block, .. }) => self.size / block.size * block.count_runs(),
            Some(Runs::Listed(list)) => list.iter().map(|(block, _)| block.count_runs()).sum(),
        }
    }

    pub fn high(&self) -> isize {
        self.low + self.span as isize
    }

    /// Visits the offset and length of each run in a part of the packed stream, which is not empty, and whether
    /// the run is padding.
    #[inline]
    pub fn walk(&self, origin: isize, part: Range<usize>, visit: &mut impl FnMut(isize, usize, bool)) {
        match &self.runs {
            None => visit(origin + self.low + part.start as isize, part.len(), false),
            Some(runs) => runs.walk(origin + self.low, part, visit),
        }
    }
}

impl Runs {
    fn walk(&self, origin: isize, part: Range<usize>, visit: &mut impl FnMut(isize, usize, bool)) {
        match self {
            Self::Padding => visit(origin + part.start as isize, part.len(), true),
            Self::Strided { block, stride } => {
                let mut origin = origin + (part.start / block.size) as isize * stride;
                let (mut skip, mut left) = (part.start % block.size, part.len());
                while left > 0 {
                    let len = left.min(block.size - skip);
                    block.walk(origin, skip..skip + len, visit);
                    (origin, skip, left) = (origin + stride, 0, left - len);
                }
            }
            Self::Listed(list) => {
                touched(list, &part).for_each(|(block, within)| block.walk(origin, within, visit))
            }
        }
    }
}

/// The blocks that hold a part of the packed stream, each with its share of that.
#[inline]
fn touched<'a>(
    list: &'a [(Layout, usize)],
    part: &Range<usize>,
) -> impl Iterator<Item = (&'a Layout, Range<usize>)> {
    let first = list.partition_point(|&(_, before)| before <= part.start) - 1;
    let blocks = list[first..].iter().take_while(|&&(_, before)| before < part.end);
    blocks.map(|(block, before)| (block, overlap(part, *before, block.size)))
}

#[inline]
fn overlap(part: &Range<usize>, before: usize, size: usize) -> Range<usize> {
    part.start.saturating_sub(before)..size.min(part.end - before)
}
