//! Pairing receives with messages, in order, at a cost that does not grow with the queues.

mod chains;
mod posted;
mod spilled;
mod unexpected;

pub(crate) use posted::Posted;
pub(crate) use spilled::Spilled;
pub(crate) use unexpected::Unexpected;

use crate::{Filter, Status};

/// A filter has one of four shapes, by which of its source and tag are wildcards.
const SHAPES: usize = 4;

#[inline]
fn shape_of(filter: &Filter) -> usize {
    usize::from(filter.source.is_none()) | usize::from(filter.tag.is_none()) << 1
}

/// The only filter of this shape that accepts the message.
#[inline]
fn accepting(shape: usize, message: &Status) -> Filter {
    Filter {
        context: message.envelope.context,
        source: (shape & 1 == 0).then_some(message.source),
        tag: (shape & 2 == 0).then_some(message.envelope.tag),
    }
}
