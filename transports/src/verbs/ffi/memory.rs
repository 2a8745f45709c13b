//! Registered memory. Dropping a registration revokes its keys, and ends the device's access.

use std::io;
use std::ptr::NonNull;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use dalsegno_core::{Loan, LoanMut};
use dalsegno_os::{Extent, Region, SharedFile};
use ibverbs_sys::{self as sys, ibv_access_flags as Access};

use super::{Device, created};

/// Memory in another process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Remote {
    pub address: u64,
    pub key: u64,
}

impl Remote {
    pub fn plus(self, offset: u64) -> Self {
        Self { address: self.address.wrapping_add(offset), ..self }
    }
}

/// Bytes inside a registration. The device checks the key, so a stale one fails and does no harm.
#[derive(Clone, Copy)]
pub struct Local(pub(super) sys::ibv_sge);

struct Registration {
    region: NonNull<sys::ibv_mr>,
    device: Rc<Device>,
}

impl Registration {
    /// # Safety
    /// The memory must stay valid for this access as long as the registration lives.
    unsafe fn new(device: &Rc<Device>, start: *const u8, len: usize, access: Access) -> io::Result<Self> {
        // SAFETY: the caller vouches for the memory.
        let region =
            unsafe { sys::ibv_reg_mr(device.domain.as_ptr(), start.cast_mut().cast(), len, access.0 as i32) };
        Ok(Self { region: created(region)?, device: Rc::clone(device) })
    }

    #[inline]
    fn fields(&self) -> &sys::ibv_mr {
        // SAFETY: the library keeps these fields constant until the region is deregistered.
        unsafe { self.region.as_ref() }
    }

    #[inline]
    fn local(&self, offset: usize, len: usize) -> Local {
        let region = self.fields();
        assert!(offset + len <= region.length);
        Local(sys::ibv_sge {
            addr: region.addr as u64 + offset as u64,
            length: len as u32,
            lkey: region.lkey,
        })
    }

    fn remote(&self) -> Remote {
        Remote { address: self.fields().addr as u64, key: self.fields().rkey.into() }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the region is ours, and is not used again.
        unsafe { sys::ibv_dereg_mr(self.region.as_ptr()) };
    }
}

/// Registered memory that the library owns.
pub struct Buffer {
    // Dropped before the memory is unmapped.
    registration: Registration,
    pub memory: Region,
}

impl Buffer {
    /// New memory that the device, and the peer that is given its key, may write.
    pub fn new(device: &Rc<Device>, len: usize) -> io::Result<Self> {
        let memory = SharedFile::create("dalsegno-link", len as u64)?.map(Extent::first(len))?;
        Self::register(device, memory, Access::IBV_ACCESS_LOCAL_WRITE | Access::IBV_ACCESS_REMOTE_WRITE)
    }

    pub fn readable_by_peers(device: &Rc<Device>, memory: Region) -> io::Result<Self> {
        Self::register(device, memory, Access::IBV_ACCESS_REMOTE_READ)
    }

    #[inline]
    pub fn local(&self, offset: usize, len: usize) -> Local {
        self.registration.local(offset, len)
    }

    pub fn remote(&self) -> Remote {
        self.registration.remote()
    }

    #[inline]
    pub fn count_copy(&self, bytes: usize) {
        self.registration.device.count(|counts| counts.copied_bytes += bytes as u64);
    }

    fn register(device: &Rc<Device>, memory: Region, access: Access) -> io::Result<Self> {
        // SAFETY: the buffer keeps the region mapped, and a region tolerates other writers.
        let registration = unsafe { Registration::new(device, memory.as_ptr(), memory.size(), access) }?;
        device.count(|counts| counts.own_registrations += 1);
        Ok(Self { registration, memory })
    }
}

/// A piece of the program's buffer, pinned for one transfer. It is never cached: the program may
/// unmap that memory the moment its request completes.
pub struct Pin(Registration);

impl Pin {
    /// The pin is the loan's holder now, and must be dropped before its request completes.
    pub fn source(device: &Rc<Device>, bytes: Loan) -> io::Result<Self> {
        let bytes = bytes.bytes();
        // SAFETY: a loan's bytes stay valid while it is held.
        unsafe { Registration::new(device, bytes.as_ptr(), bytes.len(), Access::IBV_ACCESS_REMOTE_READ) }
            .map(Self::counted)
    }

    /// As [`Pin::source`], for a read to fill.
    pub fn sink(device: &Rc<Device>, mut bytes: LoanMut) -> io::Result<Self> {
        // On iWARP, the answer to a read arrives as a remote write.
        let remote = if device.is_iwarp() { Access::IBV_ACCESS_REMOTE_WRITE } else { Access(0) };
        let (bytes, access) = (bytes.bytes(), Access::IBV_ACCESS_LOCAL_WRITE | remote);
        // SAFETY: a loan's bytes stay valid, and are left alone, while it is held.
        unsafe { Registration::new(device, bytes.as_mut_ptr(), bytes.len(), access) }.map(Self::counted)
    }

    pub fn local(&self) -> Local {
        self.0.local(0, self.0.fields().length)
    }

    pub fn remote(&self) -> Remote {
        self.0.remote()
    }

    fn counted(registration: Registration) -> Self {
        registration.device.count(|counts| {
            counts.pins += 1;
            counts.pinned_bytes += registration.fields().length;
            counts.peak_pinned_bytes = counts.peak_pinned_bytes.max(counts.pinned_bytes);
        });
        Self(registration)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.device.count(|counts| counts.pinned_bytes -= self.0.fields().length);
    }
}
