//! A program's memory, seen as the stream of bytes that a datatype packs it into.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use crate::datatype::Layout;
use crate::{Datatype, Loan, LoanMut, Result, checksum};

/// Scattered bytes pass through a buffer of at most this size on their way to a log or transport.
const STAGE: usize = 256 << 10;
/// And through this much of the stack on their way to other memory.
const CHUNK: usize = 8 << 10;

/// Elements of one datatype in a row.
#[derive(Clone, Copy, Debug)]
pub struct Array<'a> {
    base: *mut u8,
    count: usize,
    datatype: &'a Datatype,
}

/// Lent bytes that may be scattered. A contiguous view allocates nothing.
#[derive(Clone, Debug)]
pub struct View {
    base: *mut u8,
    len: usize,
    /// The places of the bytes, and how many of them come before this view.
    scattered: Option<(Arc<Layout>, usize)>,
}

/// Lent bytes in a row. Unlike a view it owns nothing, and so travels in registers.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    base: *mut u8,
    len: usize,
}

/// What a send or receive is given.
pub trait Buffer: Into<View> {
    /// `None` if the bytes are scattered.
    fn run(&self) -> Option<Run>;
}

impl Buffer for Run {
    #[inline(always)]
    fn run(&self) -> Option<Run> {
        Some(*self)
    }
}

impl Buffer for View {
    #[inline(always)]
    fn run(&self) -> Option<Run> {
        self.is_contiguous().then_some(Run { base: self.base, len: self.len })
    }
}

impl Buffer for Array<'_> {
    #[inline(always)]
    fn run(&self) -> Option<Run> {
        let (layout, extent, len) = (&self.datatype.layout, self.datatype.extent(), self.bytes());
        if len == 0 || (layout.is_run() && (extent == layout.size as isize || self.count == 1)) {
            return Some(Run { base: self.base.wrapping_offset(layout.low), len });
        }
        None
    }
}

impl From<Array<'_>> for View {
    #[inline]
    fn from(array: Array<'_>) -> Self {
        array.view()
    }
}

impl From<Run> for View {
    #[inline(always)]
    fn from(Run { base, len }: Run) -> Self {
        Self { base, len, scattered: None }
    }
}

impl Run {
    /// The run is only ever read.
    #[inline(always)]
    pub(crate) fn of(loan: Loan) -> Self {
        Self { base: loan.bytes().as_ptr().cast_mut(), len: loan.bytes().len() }
    }

    #[inline(always)]
    pub(crate) fn of_mut(mut loan: LoanMut) -> Self {
        Self { len: loan.capacity(), base: loan.bytes().as_mut_ptr() }
    }

    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn part(self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.len);
        Self { base: self.base.wrapping_add(bytes.start), len: bytes.len() }
    }

    /// Copies as many bytes as both runs have.
    #[inline(always)]
    pub(crate) fn copy_from(self, source: Self) {
        let len = self.len.min(source.len);
        if len > 0 && self.base != source.base {
            // SAFETY: both were lent, and they may overlap.
            unsafe { copy(source.base, self.base, len) }
        }
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the run's maker lent the bytes.
        if self.len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.base, self.len) } }
    }
}

impl<'a> Array<'a> {
    /// # Safety
    /// The elements must be valid for what the array and its views are used for, be that reading or
    /// writing, and the program must leave them alone until each such call or request has ended.
    #[inline(always)]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &'a Datatype) -> Result<Self> {
        datatype.check_count(count)?;
        Ok(Self { base, count, datatype })
    }

    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn datatype(&self) -> &'a Datatype {
        self.datatype
    }

    /// The packed length.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.count * self.datatype.size()
    }

    #[inline]
    pub fn part(&self, elements: Range<usize>) -> Self {
        assert!(elements.start <= elements.end && elements.end <= self.count);
        let base = self.base.wrapping_offset(elements.start as isize * self.datatype.extent());
        Self { base, count: elements.len(), ..*self }
    }

    /// The same elements elsewhere.
    ///
    /// # Safety
    /// As for [`Array::new`].
    #[inline]
    pub unsafe fn moved_to(&self, base: *mut u8) -> Self {
        Self { base, ..*self }
    }

    #[inline(always)]
    pub fn view(&self) -> View {
        match self.run() {
            Some(run) => run.into(),
            None => View {
                base: self.base,
                len: self.bytes(),
                scattered: Some((scatter(self.datatype, self.count), 0)),
            },
        }
    }
}

impl View {
    pub const EMPTY: Self = Self { base: ptr::dangling_mut(), len: 0, scattered: None };

    /// Whether the two are the very same bytes.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        let places =
            |view: &Self| view.scattered.as_ref().map(|(layout, before)| (Arc::as_ptr(layout), *before));
        (self.base, self.len, places(self)) == (other.base, other.len, places(other))
    }

    /// # Safety
    /// As for [`Array::new`].
    #[inline]
    pub unsafe fn contiguous(base: *mut u8, len: usize) -> Self {
        Self { base, len, scattered: None }
    }

    /// # Safety
    /// As for [`Array::new`].
    #[inline]
    pub(crate) unsafe fn laid_out(base: *mut u8, layout: Layout) -> Self {
        match layout.is_run() {
            true => Self { base: base.wrapping_offset(layout.low), len: layout.size, scattered: None },
            false => Self { base, len: layout.size, scattered: Some((Arc::new(layout), 0)) },
        }
    }

    /// The view is only ever read.
    ///
    /// # Safety
    /// The bytes must stay as they are for as long as it is used.
    #[inline]
    pub unsafe fn of(bytes: &[u8]) -> Self {
        Self { base: bytes.as_ptr().cast_mut(), len: bytes.len(), scattered: None }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.scattered.is_none()
    }

    /// Whether both are bytes in a row, and begin with the same one.
    #[inline]
    pub fn begins_as(&self, other: &Self) -> bool {
        self.base == other.base && [self, other].iter().all(|view| view.is_contiguous() && !view.is_empty())
    }

    #[inline(always)]
    pub(crate) fn holds_in_a_row(&self, len: usize) -> bool {
        self.is_contiguous() && len <= self.len
    }

    #[inline]
    pub fn part(&self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.len);
        let len = bytes.len();
        match &self.scattered {
            None => Self { base: self.base.wrapping_add(bytes.start), len, scattered: None },
            Some((layout, skip)) => {
                Self { base: self.base, len, scattered: Some((Arc::clone(layout), skip + bytes.start)) }
            }
        }
    }

    /// Packs the bytes from `offset` on.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        let mut next = into.as_mut_ptr();
        // SAFETY: the view's maker lent each run, and the runs' lengths add up to that of `into`.
        self.walk(offset, into.len(), |run, len| unsafe {
            match run {
                Some(run) => copy(run, next, len),
                None => next.write_bytes(0, len),
            }
            next = next.add(len);
        });
    }

    /// Unpacks into the bytes from `offset` on.
    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let mut next = bytes.as_ptr();
        // SAFETY: as in `read`.
        self.walk(offset, bytes.len(), |run, len| unsafe {
            if let Some(run) = run {
                copy(next, run, len);
            }
            next = next.add(len);
        });
    }

    /// As `write`, but drops what is beyond the view's end.
    #[inline]
    pub(crate) fn write_what_fits(&self, offset: usize, bytes: &[u8]) {
        let offset = offset.min(self.len);
        self.write(offset, &bytes[..bytes.len().min(self.len - offset)]);
    }

    /// Copies as many bytes as both views have.
    pub fn copy_from(&self, source: &Self) {
        let len = self.len.min(source.len);
        match (self.run(), source.run()) {
            (Some(run), Some(source)) => run.copy_from(source),
            _ => source.part(0..len).for_each_chunk(|offset, chunk| self.write(offset, chunk)),
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut packed = vec![0; self.len];
        self.read(0, &mut packed);
        packed
    }

    /// These bytes in a row: in place if they lie so, or else packed into `stage`.
    #[inline]
    pub fn gather<'a>(&'a self, bytes: Range<usize>, stage: &'a mut Vec<u8>) -> &'a [u8] {
        if self.is_contiguous() && !bytes.is_empty() {
            // SAFETY: `part` checks the range, and the view's maker lent the bytes.
            return unsafe { std::slice::from_raw_parts(self.part(bytes.clone()).base, bytes.len()) };
        }
        stage.resize(bytes.len(), 0);
        self.read(bytes.start, stage);
        stage
    }

    /// How far it is worth gathering at once, from `start`.
    #[inline]
    pub(crate) fn piece_limit(&self, start: usize) -> usize {
        if self.is_contiguous() { self.len } else { self.len.min(start + STAGE) }
    }

    /// A part of a contiguous view that is being written, and no byte beside it.
    pub fn place(&mut self, bytes: Range<usize>) -> &mut [u8] {
        assert!(self.is_contiguous());
        let part = self.part(bytes);
        // SAFETY: the view's maker lent the bytes; whoever lent a part onward does not ask for it here.
        unsafe { std::slice::from_raw_parts_mut(part.base, part.len) }
    }

    pub(crate) fn checksum(&self) -> u32 {
        if self.is_contiguous() {
            return checksum(0, self.gather(0..self.len, &mut Vec::new()));
        }
        let mut crc = 0;
        self.for_each_chunk(|_, chunk| crc = checksum(crc, chunk));
        crc
    }

    fn for_each_chunk(&self, mut take: impl FnMut(usize, &[u8])) {
        let mut chunk = [0; CHUNK];
        for offset in (0..self.len).step_by(CHUNK) {
            let chunk = &mut chunk[..CHUNK.min(self.len - offset)];
            self.read(offset, chunk);
            take(offset, chunk);
        }
    }

    #[inline(always)]
    fn walk(&self, offset: usize, len: usize, mut visit: impl FnMut(Option<*mut u8>, usize)) {
        assert!(offset <= self.len && len <= self.len - offset);
        match &self.scattered {
            _ if len == 0 => {}
            None => visit(Some(self.base.wrapping_add(offset)), len),
            Some((layout, skip)) => {
                let start = skip + offset;
                layout.walk(0, start..start + len, &mut |at, len, is_padding| {
                    visit((!is_padding).then(|| self.base.wrapping_offset(at)), len)
                });
            }
        }
    }
}

#[inline(never)]
fn scatter(datatype: &Datatype, count: usize) -> Arc<Layout> {
    Arc::new(datatype.layout.repeated(count, datatype.extent()))
}

/// Runs of a single number are common, and too short to be worth a call.
///
/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            4 => ptr::copy(from, to, 4),
            8 => ptr::copy(from, to, 8),
            16 => ptr::copy(from, to, 16),
            _ => ptr::copy(from, to, len),
        }
    }
}
