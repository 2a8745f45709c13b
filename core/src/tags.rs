//! The tags of a communicator's collective context. A blocking collective has that of its kind, which is below these.

use crate::{Context, Tag};

/// The world's. Only there are the next three used.
pub(crate) const ORDERS: Context = Context(1);
/// What a rank asks another's [server](crate::server::Server) to do.
pub(crate) const ORDER: Tag = 12;
/// The payload of an order that is too long to travel in it.
pub(crate) const PAYLOAD: Tag = 13;
/// Whether a message has been taken back.
pub(crate) const RETRACTED: Tag = 14;
/// Non-blocking and persistent collectives count up from here, and begin again after so many.
pub(crate) const FIRST_COUNTED: Tag = 16;
pub(crate) const COUNTED: u32 = 1 << 30;

/// For traffic that the program names itself. Labels below 2³⁰ − 16 have different tags.
pub fn labelled(label: u32) -> Tag {
    let first = FIRST_COUNTED as u32 + COUNTED;
    (first + label % (Tag::MAX as u32 - first + 1)) as Tag
}
