//! What two ranks say over TCP to open or close a link.

use bytemuck::{Pod, Zeroable};

use super::ffi::Endpoint;
use super::link::Windows;

pub(super) const CALL: u16 = 1;
pub(super) const OFFER: u16 = 2;
pub(super) const ACCEPT: u16 = 3;
pub(super) const DROP: u16 = 4;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Note {
    /// Numbers the link. A later one of a pair's has a higher number.
    pub serial: u64,
    pub windows: Windows,
    pub endpoint: Endpoint,
    /// Where librdmacm listens.
    pub address: [u8; 16],
    pub port: u16,
    pub kind: u16,
    pub unused: u32,
}
