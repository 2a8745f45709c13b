//! An open device with its protection domain.

use std::cell::Cell;
use std::ffi::CStr;
use std::io;
use std::ptr::NonNull;
use std::rc::Rc;

use ibverbs_sys as sys;

use super::{checked, created};

/// What has been asked of a device. Counts stand in for speed where there is no real hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// On send queues.
    pub work_requests: u64,
    /// Of the library's own memory: the log, and each link's buffers.
    pub own_registrations: u64,
    /// Of pieces of the program's buffers.
    pub pins: u64,
    pub pinned_bytes: usize,
    pub peak_pinned_bytes: usize,
    /// Payload bytes that the processor has copied into or out of a link's buffers.
    pub copied_bytes: u64,
    pub completions: u64,
    /// Polls of the completion queue that found any.
    pub fruitful_polls: u64,
}

pub struct Device {
    pub(super) context: NonNull<sys::ibv_context>,
    pub(super) domain: NonNull<sys::ibv_pd>,
    pub(super) attributes: sys::ibv_device_attr,
    /// False if the context is librdmacm's.
    owns_context: bool,
    counts: Cell<Counts>,
}

#[derive(Clone, Copy, Debug)]
pub struct Port {
    pub number: u8,
    pub active: bool,
    pub ethernet: bool,
    pub max_message: usize,
    pub gids: usize,
    pub(super) lid: u16,
    pub(super) mtu: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Gid {
    pub bytes: [u8; 16],
    pub roce_v2: bool,
}

impl Device {
    pub fn open(name: &str) -> io::Result<Rc<Self>> {
        let mut count = 0;
        // SAFETY: the list holds `count` devices, and is freed only after one has been opened.
        let context = unsafe {
            let list = created(sys::ibv_get_device_list(&mut count))?;
            let devices = std::slice::from_raw_parts(list.as_ptr(), count as usize);
            let device = devices.iter().find(|&&device| name_of(device) == name);
            let context = device
                .map_or(Err(io::ErrorKind::NotFound.into()), |&device| created(sys::ibv_open_device(device)));
            sys::ibv_free_device_list(list.as_ptr());
            context?
        };
        // SAFETY: the context is open, and is closed here only if nothing has been made from it.
        unsafe { Self::on(context, true).inspect_err(|_| _ = sys::ibv_close_device(context.as_ptr())) }
    }

    /// # Safety
    /// `context` must stay open as long as the device lives.
    pub(super) unsafe fn on(context: NonNull<sys::ibv_context>, owns_context: bool) -> io::Result<Rc<Self>> {
        let mut attributes = sys::ibv_device_attr::default();
        // SAFETY: the context is open.
        let domain = unsafe {
            // An older kernel lets a fork take pinned pages from the parent, unless told otherwise.
            if sys::ibv_is_fork_initialized() == sys::IBV_FORK_DISABLED {
                checked(sys::ibv_fork_init())?;
            }
            checked(sys::ibv_query_device(context.as_ptr(), &mut attributes))?;
            created(sys::ibv_alloc_pd(context.as_ptr()))?
        };
        Ok(Rc::new(Self { context, domain, attributes, owns_context, counts: Cell::default() }))
    }

    pub fn is_iwarp(&self) -> bool {
        // SAFETY: an open context's device stays valid.
        unsafe { (*self.context.as_ref().device).transport_type == sys::IBV_TRANSPORT_IWARP }
    }

    pub fn ports(&self) -> u8 {
        self.attributes.phys_port_cnt
    }

    pub fn max_work_requests(&self) -> usize {
        self.attributes.max_qp_wr as usize
    }

    pub fn port(&self, number: u8) -> io::Result<Port> {
        let mut port = sys::ibv_port_attr::default();
        // SAFETY: the exported call fills the older, shorter layout, which `ibv_port_attr` begins with.
        checked(unsafe { sys::ibv_query_port(self.context.as_ptr(), number, (&raw mut port).cast()) })?;
        Ok(Port {
            number,
            active: port.state == sys::ibv_port_state::IBV_PORT_ACTIVE,
            ethernet: u32::from(port.link_layer) == sys::IBV_LINK_LAYER_ETHERNET,
            max_message: port.max_msg_sz as usize,
            gids: port.gid_tbl_len as usize,
            lid: port.lid,
            mtu: port.active_mtu,
        })
    }

    /// `None` if that place in the port's table is empty.
    pub fn gid(&self, port: u8, index: u8) -> Option<Gid> {
        let mut entry = sys::ibv_gid_entry::default();
        // SAFETY: the entry is as large as the call is told, and any bytes are a GID.
        unsafe {
            let size = size_of_val(&entry);
            checked(sys::_ibv_query_gid_ex(
                self.context.as_ptr(),
                port.into(),
                index.into(),
                &mut entry,
                0,
                size,
            ))
            .ok()?;
            Some(Gid { bytes: entry.gid.raw, roce_v2: entry.gid_type == sys::IBV_GID_TYPE_ROCE_V2 })
        }
    }

    pub fn counts(&self) -> Counts {
        self.counts.get()
    }

    #[inline]
    pub fn count(&self, change: impl FnOnce(&mut Counts)) {
        let mut counts = self.counts.get();
        change(&mut counts);
        self.counts.set(counts);
    }

    /// The calls that the header inlines, and so the library does not export.
    #[inline]
    pub(super) fn operations(&self) -> &sys::ibv_context_ops {
        // SAFETY: the context is open, and its table never changes.
        unsafe { &(*self.context.as_ptr()).ops }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: all that was made from this device has held it alive, and is gone.
        unsafe {
            sys::ibv_dealloc_pd(self.domain.as_ptr());
            if self.owns_context {
                sys::ibv_close_device(self.context.as_ptr());
            }
        }
    }
}

/// # Safety
/// `device` must be valid.
pub(super) unsafe fn name_of(device: *mut sys::ibv_device) -> String {
    // SAFETY: a device's name is a C string inside it.
    unsafe { CStr::from_ptr(sys::ibv_get_device_name(device)) }.to_string_lossy().into()
}
