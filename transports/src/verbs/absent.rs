//! What a build without the `verbs` feature answers.

use std::net::TcpListener;

use dalsegno_core::{Error, Incarnation, Rank, Result};
use dalsegno_os::Region;

use super::{Choice, Unavailable, Wishes};
use crate::AnyTransport;
use crate::tcp::Directory;

pub fn probe(_: &Wishes) -> std::result::Result<Choice, Unavailable> {
    let has_device =
        std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some());
    let reason = "this dalsegno was built without RDMA; build it with make, or with --features verbs".into();
    Err(Unavailable { has_device, reason })
}

pub fn open(
    _: Rank,
    _: &[Incarnation],
    _: &Choice,
    _: Directory,
    _: TcpListener,
    _: Option<(Region, usize)>,
) -> Result<AnyTransport> {
    Err(Error::System(
        "this program was built without RDMA; turn on the dalsegno crate's feature \"verbs\"".into(),
    ))
}
