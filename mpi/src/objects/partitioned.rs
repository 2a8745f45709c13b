//! Partitioned sends and receives. The whole buffer travels as one message, once every partition is ready.
//!
//! They match in the order of their making, whatever order they are started in. So each pair has a tag of its own in the
//! communicator's collective context, made from the program's tag and from how many have had that before.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use dalsegno_core::{Context, Rank, View, labelled};

use crate::abi::*;
use crate::failure::{Result, ensure, failure};
use crate::serialized::Serialized;

/// The golden section of 2³⁰, whose multiples keep furthest apart.
const SPACING: u64 = 663_608_943;

/// The context, the peer, whether this rank sends, and a tag.
type Channel = (Context, Rank, bool, i32);
pub type Counts = BTreeMap<Channel, u64>;

/// How many have been made, by the program's tag. A checkpoint keeps that.
pub static MADE: Serialized<RefCell<Counts>> = Serialized(RefCell::new(BTreeMap::new()));
static IN_USE: Serialized<RefCell<BTreeSet<Channel>>> = Serialized(RefCell::new(BTreeSet::new()));

pub struct Partitioned {
    pub buffer: View,
    /// `None` for `MPI_PROC_NULL`.
    pub channel: Option<Channel>,
    pub is_send: bool,
    /// The program's.
    pub tag: i32,
    is_ready: RefCell<Vec<bool>>,
    unready: Cell<usize>,
}

impl Partitioned {
    pub fn new(
        buffer: View,
        partitions: usize,
        (context, peer, is_send, tag): (Context, Option<Rank>, bool, i32),
    ) -> Result<Self> {
        let channel = peer.map(|peer| {
            let count = *MADE
                .0
                .borrow_mut()
                .entry((context, peer, is_send, tag))
                .and_modify(|its| *its += 1)
                .or_insert(1);
            (
                context,
                peer,
                is_send,
                labelled((count.wrapping_mul(SPACING).wrapping_add(tag as u64) % (1 << 30)) as u32),
            )
        });
        let is_free = channel.is_none_or(|channel| IN_USE.0.borrow_mut().insert(channel));
        ensure!(
            is_free,
            MPI_ERR_TAG,
            "the tag {tag} cannot be told from that of another partitioned request; use a lower one"
        );
        Ok(Self {
            buffer,
            channel,
            is_send,
            tag,
            is_ready: vec![false; partitions].into(),
            unready: 0.into(),
        })
    }

    pub fn begin(&self) {
        self.is_ready.borrow_mut().fill(false);
        self.unready.set(self.is_ready.borrow().len());
    }

    pub fn is_whole(&self) -> bool {
        self.unready.get() == 0
    }

    pub fn index(&self, partition: i32) -> Result<usize> {
        let index = usize::try_from(partition).ok().filter(|&index| index < self.is_ready.borrow().len());
        index.ok_or_else(|| failure!(MPI_ERR_ARG, "there is no partition {partition}"))
    }

    pub fn mark_ready(&self, partition: i32) -> Result<()> {
        let index = self.index(partition)?;
        let was_ready = std::mem::replace(&mut self.is_ready.borrow_mut()[index], true);
        ensure!(!was_ready, MPI_ERR_ARG, "partition {partition} is ready already");
        self.unready.update(|unready| unready - 1);
        Ok(())
    }
}

impl Drop for Partitioned {
    fn drop(&mut self) {
        self.channel.inspect(|channel| _ = IN_USE.0.borrow_mut().remove(channel));
    }
}

/// Its communicator has been freed.
pub fn forget(context: Context) {
    MADE.0.borrow_mut().retain(|channel, _| channel.0 != context);
}
