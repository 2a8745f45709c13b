//! librdmacm, of which only these few calls are needed.

use std::ffi::{c_int, c_void};
use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use ibverbs_sys as sys;
use rustix::net::SocketAddrAny;

use super::device::name_of;
use super::{Device, checked, created};

/// For both kinds of retry. A count of 7 would mean for ever when the receiver is not ready.
pub(super) const RETRIES: u8 = 6;
const RELIABLE_CONNECTIONS: c_int = 0x0106;
const RESOLVE_MILLISECONDS: c_int = 10_000;

#[repr(C)]
struct RawChannel {
    fd: c_int,
}

/// The first fields of `rdma_cm_id`. Only librdmacm makes one.
#[repr(C)]
struct RawId {
    verbs: *mut sys::ibv_context,
    channel: *mut RawChannel,
    context: *mut c_void,
    qp: *mut sys::ibv_qp,
    route: RawRoute,
    space: c_int,
    port_num: u8,
}

#[repr(C)]
struct RawRoute {
    /// Two of `sockaddr_storage`.
    addresses: [[u64; 16]; 2],
    gids: [[u64; 2]; 2],
    partition: u16,
    paths: *mut c_void,
    path_count: c_int,
}

#[repr(C)]
struct RawParameters {
    private_data: *const u8,
    private_data_len: u8,
    responder_resources: u8,
    initiator_depth: u8,
    flow_control: u8,
    retry_count: u8,
    rnr_retry_count: u8,
    srq: u8,
    qp_num: u32,
}

/// The first fields of `rdma_cm_event`.
#[repr(C)]
struct RawEvent {
    id: *mut RawId,
    listen_id: *mut RawId,
    kind: u32,
    status: c_int,
    parameters: RawParameters,
}

#[link(name = "rdmacm")]
unsafe extern "C" {
    safe fn rdma_create_event_channel() -> *mut RawChannel;
    fn rdma_destroy_event_channel(channel: *mut RawChannel);
    fn rdma_create_id(
        channel: *mut RawChannel,
        id: *mut *mut RawId,
        context: *mut c_void,
        space: c_int,
    ) -> c_int;
    fn rdma_destroy_id(id: *mut RawId) -> c_int;
    fn rdma_bind_addr(id: *mut RawId, address: *const c_void) -> c_int;
    fn rdma_listen(id: *mut RawId, backlog: c_int) -> c_int;
    fn rdma_get_src_port(id: *mut RawId) -> u16;
    fn rdma_resolve_addr(
        id: *mut RawId,
        from: *const c_void,
        to: *const c_void,
        milliseconds: c_int,
    ) -> c_int;
    fn rdma_resolve_route(id: *mut RawId, milliseconds: c_int) -> c_int;
    fn rdma_create_qp(id: *mut RawId, domain: *mut sys::ibv_pd, wanted: *mut sys::ibv_qp_init_attr) -> c_int;
    fn rdma_destroy_qp(id: *mut RawId);
    fn rdma_connect(id: *mut RawId, parameters: *mut RawParameters) -> c_int;
    fn rdma_accept(id: *mut RawId, parameters: *mut RawParameters) -> c_int;
    fn rdma_get_cm_event(channel: *mut RawChannel, event: *mut *mut RawEvent) -> c_int;
    fn rdma_ack_cm_event(event: *mut RawEvent) -> c_int;
}

pub struct CmChannel(NonNull<RawChannel>);

/// Tells which [`CmId`] an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CmKey(usize);

pub enum CmEvent {
    AddressResolved(CmKey),
    RouteResolved(CmKey),
    /// Dropping the id turns the caller away. `reads` is how many reads at once it will serve.
    Called {
        id: CmId,
        credentials: Vec<u8>,
        reads: u8,
    },
    Established(CmKey),
    /// The peer did not answer in time, as it does only from inside the library.
    Unanswered(CmKey),
    Ended {
        key: CmKey,
        kind: u32,
        status: i32,
    },
}

impl CmChannel {
    pub fn new() -> io::Result<Rc<Self>> {
        let channel = Self(created(rdma_create_event_channel())?);
        rustix::io::ioctl_fionbio(channel.descriptor(), true)?;
        Ok(Rc::new(channel))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps its descriptor open as long as it lives.
        unsafe { BorrowedFd::borrow_raw(self.0.as_ref().fd) }
    }

    pub fn next_event(self: &Rc<Self>) -> Option<CmEvent> {
        let mut raw = ptr::null_mut();
        // SAFETY: an event and its private data are valid until it is acknowledged, which comes last.
        unsafe {
            while rdma_get_cm_event(self.0.as_ptr(), &mut raw) == 0 {
                let RawEvent { id, kind, status, ref parameters, .. } = *raw;
                let key = CmKey(id as usize);
                let event = match (kind, NonNull::new(id)) {
                    (0, _) => Some(CmEvent::AddressResolved(key)),
                    (2, _) => Some(CmEvent::RouteResolved(key)),
                    (4, Some(handle)) => {
                        let data = NonNull::new(parameters.private_data.cast_mut());
                        let bytes = data.map(|data| {
                            NonNull::slice_from_raw_parts(data, parameters.private_data_len.into())
                        });
                        let credentials = bytes.map_or_else(Vec::new, |bytes| bytes.as_ref().to_vec());
                        let reads = parameters.initiator_depth.min(parameters.responder_resources);
                        Some(CmEvent::Called {
                            id: CmId { handle, channel: Rc::clone(self) },
                            credentials,
                            reads,
                        })
                    }
                    (9, _) => Some(CmEvent::Established(key)),
                    (7, _) if status == -rustix::io::Errno::TIMEDOUT.raw_os_error() => {
                        Some(CmEvent::Unanswered(key))
                    }
                    // The errors, a rejection, a disconnection, and the device's removal.
                    (1 | 3 | 6..=8 | 10 | 11, _) => Some(CmEvent::Ended { key, kind, status }),
                    _ => None,
                };
                rdma_ack_cm_event(raw);
                if event.is_some() {
                    return event;
                }
            }
        }
        None
    }
}

impl Drop for CmChannel {
    fn drop(&mut self) {
        // SAFETY: every id has held the channel alive, and is gone.
        unsafe { rdma_destroy_event_channel(self.0.as_ptr()) };
    }
}

pub struct CmId {
    handle: NonNull<RawId>,
    channel: Rc<CmChannel>,
}

// In every call here the id is alive, and pointers are to values that outlive the call.
impl CmId {
    /// Listens at `address` if that belongs to this port of the device `name`. Returns the address's
    /// port, and the device.
    pub fn listen(
        channel: &Rc<CmChannel>,
        address: SocketAddr,
        name: &str,
        device_port: u8,
    ) -> io::Result<(Self, u16, Rc<Device>)> {
        let (id, address) = (Self::new(channel)?, SocketAddrAny::from(address));
        // SAFETY: see above. librdmacm keeps a context open while an id is bound to it, and the
        // transport drops this id last.
        unsafe {
            checked(rdma_bind_addr(id.handle.as_ptr(), address.as_ptr().cast()))?;
            let context = NonNull::new(id.handle.as_ref().verbs).filter(|context| {
                name_of(context.as_ref().device) == name && id.handle.as_ref().port_num == device_port
            });
            let device = Device::on(context.ok_or(io::ErrorKind::AddrNotAvailable)?, false)?;
            checked(rdma_listen(id.handle.as_ptr(), 1024))?;
            let port = u16::from_be(rdma_get_src_port(id.handle.as_ptr()));
            Ok((id, port, device))
        }
    }

    /// Starts to find the way to `to`, from the address of this listener.
    pub fn resolve(&self, mut from: SocketAddr, to: SocketAddr) -> io::Result<Self> {
        from.set_port(0);
        let (id, [from, to]) = (Self::new(&self.channel)?, [from, to].map(SocketAddrAny::from));
        // SAFETY: see above.
        checked(unsafe {
            rdma_resolve_addr(
                id.handle.as_ptr(),
                from.as_ptr().cast(),
                to.as_ptr().cast(),
                RESOLVE_MILLISECONDS,
            )
        })?;
        Ok(id)
    }

    pub fn resolve_route(&self) -> io::Result<()> {
        // SAFETY: see above.
        checked(unsafe { rdma_resolve_route(self.handle.as_ptr(), RESOLVE_MILLISECONDS) })
    }

    pub fn key(&self) -> CmKey {
        CmKey(self.handle.as_ptr() as usize)
    }

    fn new(channel: &Rc<CmChannel>) -> io::Result<Self> {
        let mut id = ptr::null_mut();
        // SAFETY: the channel is alive, and the id holds it so.
        checked(unsafe {
            rdma_create_id(channel.0.as_ptr(), &mut id, ptr::null_mut(), RELIABLE_CONNECTIONS)
        })?;
        Ok(Self { handle: created(id)?, channel: Rc::clone(channel) })
    }

    /// # Safety
    /// The domain and the completion queues must outlive the queue pair.
    pub(super) unsafe fn create_queue_pair(
        &self,
        domain: *mut sys::ibv_pd,
        wanted: &mut sys::ibv_qp_init_attr,
    ) -> io::Result<NonNull<sys::ibv_qp>> {
        // SAFETY: see above.
        unsafe {
            checked(rdma_create_qp(self.handle.as_ptr(), domain, wanted))
                .and_then(|()| created(self.handle.as_ref().qp))
        }
    }

    pub(super) fn call(&self, credentials: &[u8], reads: u8) -> io::Result<()> {
        self.shake_hands(rdma_connect, credentials, reads)
    }

    pub(super) fn answer(&self, reads: u8) -> io::Result<()> {
        self.shake_hands(rdma_accept, &[], reads)
    }

    fn shake_hands(
        &self,
        call: unsafe extern "C" fn(*mut RawId, *mut RawParameters) -> c_int,
        credentials: &[u8],
        reads: u8,
    ) -> io::Result<()> {
        let mut parameters = RawParameters {
            private_data: if credentials.is_empty() { ptr::null() } else { credentials.as_ptr() },
            private_data_len: u8::try_from(credentials.len()).map_err(io::Error::other)?,
            responder_resources: reads,
            initiator_depth: reads,
            flow_control: 0,
            retry_count: RETRIES,
            rnr_retry_count: RETRIES,
            srq: 0,
            qp_num: 0,
        };
        // SAFETY: the id is alive, and the parameters are copied during the call.
        checked(unsafe { call(self.handle.as_ptr(), &mut parameters) })
    }

    /// Only for the queue pair that owns this id, as it is dropped.
    pub(super) fn destroy_queue_pair(&self) {
        // SAFETY: see above.
        unsafe { rdma_destroy_qp(self.handle.as_ptr()) };
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        // SAFETY: its queue pair is gone, and every event has been acknowledged.
        unsafe { rdma_destroy_id(self.handle.as_ptr()) };
    }
}
