//! Communicators, and their blocking point-to-point calls.

use std::rc::Rc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use dalsegno_core::{Communicators, Group, SendMode};
use dalsegno_runtime::Runtime;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Result, Tag};

/// In place of a source: a message from any rank.
pub const ANY_SOURCE: Option<usize> = None;
/// In place of a tag: a message with any tag.
pub const ANY_TAG: Option<Tag> = None;

/// A group of ranks whose messages meet no other communicator's. Messages from one rank to another
/// are matched in the order they were sent.
///
/// Payloads are slices of [`Pod`] types, for which every bit pattern is valid. A communicator made
/// after `restore` can be part of a checkpoint's state.
#[derive(Clone)]
pub struct Communicator {
    pub(crate) runtime: Rc<Runtime>,
    pub(crate) group: Group,
}

/// The message that a receive or probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender's rank in the communicator.
    pub source: usize,
    pub tag: Tag,
    pub bytes: usize,
}

impl Status {
    pub(crate) fn new(group: &Group, message: dalsegno_core::Status) -> Self {
        Self {
            source: group.index_of(message.source),
            tag: message.envelope.tag,
            bytes: message.envelope.len as usize,
        }
    }

    /// How many values of `T` the message holds.
    pub fn count<T: Pod>(&self) -> Result<usize> {
        let (bytes, size) = (self.bytes, size_of::<T>());
        if bytes.is_multiple_of(size) {
            Ok(bytes / size.max(1))
        } else {
            Err(Error::PartialValue { bytes, size })
        }
    }
}

impl Communicator {
    pub(crate) fn new(runtime: Rc<Runtime>, group: Group) -> Self {
        Self { runtime, group }
    }

    /// This process's rank here, from zero.
    pub fn rank(&self) -> usize {
        self.group.me()
    }

    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// Returns once `data` is logged, unless early completion is off or the receiver is far behind.
    #[inline]
    pub fn send<T: Pod>(&self, data: &[T], to: usize, tag: Tag) -> Result<()> {
        self.send_bytes(cast_slice(data), to, tag, SendMode::Standard)
    }

    /// Returns once a receive has matched the message.
    pub fn ssend<T: Pod>(&self, data: &[T], to: usize, tag: Tag) -> Result<()> {
        self.send_bytes(cast_slice(data), to, tag, SendMode::Synchronous)
    }

    /// Receives into the start of `buffer`. If that is too small the call fails, and the message
    /// stays for another receive.
    #[inline]
    pub fn recv<T: Pod>(
        &self,
        buffer: &mut [T],
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<Status> {
        self.receive_bytes(cast_slice_mut(buffer), from.into(), tag.into())
    }

    /// Receives a message of any length.
    ///
    /// ```
    /// # fn main() -> dalsegno::Result<()> {
    /// # let job = dalsegno::init()?;
    /// # let world = job.world();
    /// use dalsegno::ANY_SOURCE;
    ///
    /// world.send(&[1.5, 2.5], 0, 7)?;
    /// if world.rank() == 0 {
    ///     for _ in 0..world.size() {
    ///         let (values, status) = world.recv_vec::<f64>(ANY_SOURCE, 7)?;
    ///         assert_eq!((values, status.tag), (vec![1.5, 2.5], 7));
    ///     }
    /// }
    /// # job.finalize()
    /// # }
    /// ```
    pub fn recv_vec<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<(Vec<T>, Status)> {
        let status = self.probe(from, tag)?;
        let mut values = vec![T::zeroed(); status.count::<T>()?];
        let status = self.recv(&mut values, status.source, status.tag)?;
        Ok((values, status))
    }

    /// Sends and receives at once, with one tag, so that a ring of ranks cannot deadlock.
    ///
    /// ```
    /// # fn main() -> dalsegno::Result<()> {
    /// # let job = dalsegno::init()?;
    /// # let world = job.world();
    /// let (rank, size) = (world.rank(), world.size());
    /// let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
    /// let mut heard = [usize::MAX];
    /// world.sendrecv(&[rank], right, &mut heard, left, 0)?;
    /// assert_eq!(heard, [left]);
    /// # job.finalize()
    /// # }
    /// ```
    pub fn sendrecv<S: Pod, R: Pod>(
        &self,
        data: &[S],
        to: usize,
        buffer: &mut [R],
        from: impl Into<Option<usize>>,
        tag: Tag,
    ) -> Result<Status> {
        let (to, filter) = (self.group.member(to)?, self.group.filter(from.into(), Some(tag))?);
        let message = self
            .runtime
            .with(|engine| engine.exchange(cast_slice(data), to, tag, cast_slice_mut(buffer), filter))?;
        Ok(Status::new(&self.group, message))
    }

    /// Waits for a message, and leaves it for a receive.
    pub fn probe(&self, from: impl Into<Option<usize>>, tag: impl Into<Option<Tag>>) -> Result<Status> {
        let filter = self.group.filter(from.into(), tag.into())?;
        Ok(Status::new(&self.group, self.runtime.with(|engine| engine.probe(filter))?))
    }

    /// The message that a receive would take now, if one has arrived.
    pub fn iprobe(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<Option<Status>> {
        let filter = self.group.filter(from.into(), tag.into())?;
        Ok(self
            .runtime
            .with(|engine| engine.iprobe(filter))?
            .map(|message| Status::new(&self.group, message)))
    }

    /// The same ranks, with messages of their own. Every member must call it.
    pub fn dup(&self) -> Result<Self> {
        let group = self.runtime.with(|engine| engine.duplicate(&self.group))?;
        Ok(Self::new(Rc::clone(&self.runtime), group))
    }

    /// A communicator of the ranks that give the same colour, ordered by `key` and then by their
    /// ranks here. Every member must call it; one that gives no colour gets none.
    ///
    /// ```
    /// # fn main() -> dalsegno::Result<()> {
    /// # let job = dalsegno::init()?;
    /// # let world = job.world();
    /// let colour = world.rank().is_multiple_of(2).then_some(0);
    /// if let Some(evens) = world.split(colour, 0)? {
    ///     assert_eq!(evens.rank(), world.rank() / 2);
    /// }
    /// # job.finalize()
    /// # }
    /// ```
    pub fn split(&self, colour: impl Into<Option<u32>>, key: i64) -> Result<Option<Self>> {
        let colour = colour.into();
        let group = self.runtime.with(|engine| engine.split(&self.group, colour, key))?;
        Ok(group.map(|group| Self::new(Rc::clone(&self.runtime), group)))
    }

    fn send_bytes(&self, bytes: &[u8], to: usize, tag: Tag, mode: SendMode) -> Result<()> {
        let to = self.group.member(to)?;
        self.runtime.with(|engine| engine.send(bytes, to, self.group.context(), tag, mode))
    }

    fn receive_bytes(&self, buffer: &mut [u8], from: Option<usize>, tag: Option<Tag>) -> Result<Status> {
        let filter = self.group.filter(from, tag)?;
        Ok(Status::new(&self.group, self.runtime.with(|engine| engine.recv(buffer, filter))?))
    }
}

impl Serialize for Communicator {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.group.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Communicator {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let runtime =
            dalsegno_runtime::current().ok_or_else(|| serde::de::Error::custom("this thread has no job"))?;
        Ok(Self::new(runtime, Group::deserialize(deserializer)?))
    }
}
