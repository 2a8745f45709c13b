//! Completion queues and reliable queue pairs.

use std::ffi::CStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use ibverbs_sys::{
    self as sys, ibv_qp_attr_mask as Mask, ibv_qp_state, ibv_send_flags as Flags, ibv_wr_opcode,
};

use super::cm::RETRIES;
use super::memory::Local;
use super::{Buffer, CmId, Device, Port, Remote, checked, created};

/// 4.096 µs × 2¹⁸, about a second, before a packet is sent again.
const ACK_TIMEOUT: u8 = 18;
/// 0.64 ms. Credits keep a receiver from ever being not ready.
const NOT_READY_TIMER: u8 = 12;
const MOST_READS: i32 = 16;
/// Tried in turn, since a device does not say how much it can inline.
const INLINE_SIZES: [u32; 3] = [188, 64, 0];
const BATCH: usize = 32;

pub struct Completions {
    queue: NonNull<sys::ibv_cq>,
    channel: NonNull<sys::ibv_comp_channel>,
    pub device: Rc<Device>,
}

pub struct Completion {
    pub id: u64,
    /// The bytes that a receive got by a send.
    pub outcome: Result<Option<usize>, WorkFailed>,
}

/// A work request's status, in libibverbs's words.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.to_string_lossy())]
pub struct WorkFailed(&'static CStr);

impl Completions {
    /// It starts small if the device can grow a queue, and else with room for `most`.
    pub fn new(device: &Rc<Device>, most: usize) -> io::Result<Rc<Self>> {
        let small = Self::with_capacity(device, 1)?;
        if small.make_room(small.capacity() + 1) { Ok(small) } else { Self::with_capacity(device, most) }
    }

    /// Returns false if the device allows no more.
    pub fn make_room(&self, wanted: usize) -> bool {
        if wanted > self.capacity() {
            let capacity = wanted.next_power_of_two().min(self.device.attributes.max_cqe as usize);
            // SAFETY: the queue is alive, and keeps its entries. A failure leaves it as it was.
            unsafe { sys::ibv_resize_cq(self.queue.as_ptr(), capacity as i32) };
        }
        wanted <= self.capacity()
    }

    /// The queue is smaller than `capacity` if the device allows no more.
    fn with_capacity(device: &Rc<Device>, capacity: usize) -> io::Result<Rc<Self>> {
        let (context, capacity) = (device.context.as_ptr(), capacity.min(device.attributes.max_cqe as usize));
        // SAFETY: the context is open, and the channel is destroyed here only if nothing uses it.
        let (channel, queue) = unsafe {
            let channel = created(sys::ibv_create_comp_channel(context))?;
            let queue =
                created(sys::ibv_create_cq(context, capacity as i32, ptr::null_mut(), channel.as_ptr(), 0));
            (channel, queue.inspect_err(|_| _ = sys::ibv_destroy_comp_channel(channel.as_ptr()))?)
        };
        let completions = Self { queue, channel, device: Rc::clone(device) };
        rustix::io::ioctl_fionbio(completions.descriptor(), true)?;
        Ok(Rc::new(completions))
    }

    fn capacity(&self) -> usize {
        // SAFETY: the queue is alive, and only this thread resizes it.
        unsafe { (*self.queue.as_ptr()).cqe as usize }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps its descriptor open as long as it lives.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_ref().fd) }
    }

    /// Makes the descriptor readable at the next completion, and not before.
    pub fn notify(&self) -> io::Result<()> {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        let request = self.device.operations().req_notify_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: both handles are alive. Each event is acknowledged, or destroying the queue would hang.
        unsafe {
            while sys::ibv_get_cq_event(self.channel.as_ptr(), &mut queue, &mut context) == 0 {
                sys::ibv_ack_cq_events(queue, 1);
            }
            checked(request(self.queue.as_ptr(), 0))
        }
    }

    /// Appends every completion that is there.
    #[inline]
    pub fn drain(&self, into: &mut Vec<Completion>) -> io::Result<()> {
        let poll = self.device.operations().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        let mut batch = [const { std::mem::MaybeUninit::<sys::ibv_wc>::uninit() }; BATCH];
        loop {
            // SAFETY: the queue is alive, and the batch has room for so many.
            let found = unsafe { poll(self.queue.as_ptr(), BATCH as i32, batch.as_mut_ptr().cast()) };
            let found =
                usize::try_from(found).map_err(|_| io::Error::other("the completion queue has failed"))?;
            // SAFETY: the call has filled the first `found` entries.
            into.extend(
                batch[..found].iter().map(|entry| Completion::new(unsafe { entry.assume_init_ref() })),
            );
            if found > 0 {
                self.device.count(|counts| {
                    counts.completions += found as u64;
                    counts.fruitful_polls += 1;
                });
            }
            if found < BATCH {
                return Ok(());
            }
        }
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        // SAFETY: every queue pair has held this alive, and is gone.
        unsafe {
            sys::ibv_destroy_cq(self.queue.as_ptr());
            sys::ibv_destroy_comp_channel(self.channel.as_ptr());
        }
    }
}

impl Completion {
    /// Of a failed entry, only the id and the status mean anything.
    fn new(entry: &sys::ibv_wc) -> Self {
        let outcome = match entry.error() {
            None => Ok((entry.opcode() == sys::ibv_wc_opcode::IBV_WC_RECV).then(|| entry.len())),
            Some((status, _)) => {
                // SAFETY: the call returns a static string for any status.
                Err(WorkFailed(unsafe { CStr::from_ptr(sys::ibv_wc_status_str(status)) }))
            }
        };
        Self { id: entry.wr_id(), outcome }
    }
}

/// What a peer must know to connect to a queue pair without librdmacm.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Endpoint {
    gid: [u8; 16],
    number: u32,
    first_packet: u32,
    mtu: u32,
    lid: u16,
    reads: u16,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Send,
    /// With `announced`, it also takes one of the peer's receives, which can wake it.
    Write {
        to: Remote,
        announced: bool,
    },
    Read {
        from: Remote,
    },
    /// A read that starts only when all before it have ended.
    ReadAfterwards {
        from: Remote,
    },
}

pub struct QueuePair {
    pub(super) handle: NonNull<sys::ibv_qp>,
    inline: u32,
    completions: Rc<Completions>,
    /// What the queue pair was made on, if librdmacm connects it.
    pub cm: Option<CmId>,
}

impl QueuePair {
    /// Calls the listener that this queue pair's id has been resolved to.
    pub fn call(&self, credentials: &[u8]) -> io::Result<()> {
        self.cm.as_ref().ok_or(io::ErrorKind::NotConnected)?.call(credentials, self.reads_at_once())
    }

    pub fn answer(&self, reads: u8) -> io::Result<()> {
        self.cm.as_ref().ok_or(io::ErrorKind::NotConnected)?.answer(self.reads_at_once().min(reads))
    }

    pub fn new(
        completions: &Rc<Completions>,
        sends: usize,
        receives: usize,
        cm: Option<CmId>,
    ) -> io::Result<Self> {
        let (domain, queue) = (completions.device.domain.as_ptr(), completions.queue.as_ptr());
        let create = |max_inline_data| {
            let (max_send_wr, max_recv_wr) = (sends as u32, receives as u32);
            let cap = sys::ibv_qp_cap {
                max_send_wr,
                max_recv_wr,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data,
            };
            let qp_type = sys::ibv_qp_type::IBV_QPT_RC;
            let mut wanted =
                sys::ibv_qp_init_attr { send_cq: queue, recv_cq: queue, cap, qp_type, ..Default::default() };
            // SAFETY: the domain and the completion queue outlive the queue pair, which holds them.
            let handle = unsafe {
                match &cm {
                    Some(id) => id.create_queue_pair(domain, &mut wanted),
                    None => created(sys::ibv_create_qp(domain, &mut wanted)),
                }
            };
            handle.map(|handle| (handle, wanted.cap.max_inline_data))
        };
        let (handle, inline) = INLINE_SIZES[1..]
            .iter()
            .fold(create(INLINE_SIZES[0]), |made, &size| made.or_else(|_| create(size)))?;
        Ok(Self { handle, inline, completions: Rc::clone(completions), cm })
    }

    /// Whether the device promises that a write's bytes land here in order.
    pub fn writes_in_order(&self) -> bool {
        // SAFETY: the queue pair is alive.
        unsafe {
            sys::ibv_query_qp_data_in_order(self.handle.as_ptr(), ibv_wr_opcode::IBV_WR_RDMA_WRITE, 0) == 1
        }
    }

    /// Readies a queue pair that librdmacm does not connect, so that receives can be posted.
    pub fn initialise(&self, port: &Port, gid: [u8; 16], first_packet: u32) -> io::Result<Endpoint> {
        let access =
            sys::ibv_access_flags::IBV_ACCESS_REMOTE_READ | sys::ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
        let attributes =
            sys::ibv_qp_attr { port_num: port.number, qp_access_flags: access.0, ..Default::default() };
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        self.modify(ibv_qp_state::IBV_QPS_INIT, attributes, mask)?;
        // SAFETY: the queue pair is alive, and its number never changes.
        let number = unsafe { (*self.handle.as_ptr()).qp_num };
        let reads = self.reads_at_once().into();
        Ok(Endpoint {
            gid,
            number,
            first_packet: first_packet & 0xff_ffff,
            mtu: port.mtu,
            lid: port.lid,
            reads,
        })
    }

    pub fn connect(&self, port: &Port, gid_index: u8, ours: &Endpoint, theirs: &Endpoint) -> io::Result<()> {
        let mut path = sys::ibv_ah_attr { dlid: theirs.lid, port_num: port.number, ..Default::default() };
        // Only InfiniBand within one subnet can do without the global route header.
        if port.ethernet || theirs.lid == 0 || theirs.gid[..8] != ours.gid[..8] {
            (path.is_global, path.grh.dgid.raw, path.grh.sgid_index, path.grh.hop_limit) =
                (1, theirs.gid, gid_index, 64);
        }
        let reads = ours.reads.min(theirs.reads) as u8;
        let attributes = sys::ibv_qp_attr {
            ah_attr: path,
            path_mtu: ours.mtu.min(theirs.mtu),
            dest_qp_num: theirs.number,
            rq_psn: theirs.first_packet,
            max_dest_rd_atomic: reads,
            min_rnr_timer: NOT_READY_TIMER,
            sq_psn: ours.first_packet,
            max_rd_atomic: reads,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RETRIES,
            ..Default::default()
        };
        let receiving = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
        let receiving = receiving | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        self.modify(ibv_qp_state::IBV_QPS_RTR, attributes, receiving)?;
        let sending = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC | Mask::IBV_QP_TIMEOUT;
        self.modify(
            ibv_qp_state::IBV_QPS_RTS,
            attributes,
            sending | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY,
        )
    }

    /// Sends or writes a part of `buffer`, inline if it is small enough.
    #[inline]
    pub fn post_from(
        &self,
        id: u64,
        operation: Operation,
        buffer: &Buffer,
        offset: usize,
        len: usize,
    ) -> io::Result<()> {
        // The processor reads inline bytes at once, unchecked, which the borrow makes safe.
        let inline =
            len <= self.inline as usize && matches!(operation, Operation::Send | Operation::Write { .. });
        self.post_with(
            Some(id),
            operation,
            buffer.local(offset, len),
            if inline { Flags::IBV_SEND_INLINE } else { Flags(0) },
        )
    }

    /// Without an id, only a failure is reported.
    pub fn post(&self, id: Option<u64>, operation: Operation, bytes: Local) -> io::Result<()> {
        self.post_with(id, operation, bytes, Flags(0))
    }

    #[inline]
    pub fn post_receive(&self, id: u64, Local(mut bytes): Local) -> io::Result<()> {
        let post = self.completions.device.operations().post_recv.ok_or(io::ErrorKind::Unsupported)?;
        let mut request =
            sys::ibv_recv_wr { wr_id: id, next: ptr::null_mut(), sg_list: &mut bytes, num_sge: 1 };
        // SAFETY: the request is copied during the call, and the device checks the memory's key.
        checked(unsafe { post(self.handle.as_ptr(), &mut request, &mut ptr::null_mut()) })
    }

    pub(super) fn reads_at_once(&self) -> u8 {
        let device = &self.completions.device.attributes;
        MOST_READS.min(device.max_qp_rd_atom).min(device.max_qp_init_rd_atom).max(1) as u8
    }

    #[inline]
    fn post_with(
        &self,
        id: Option<u64>,
        operation: Operation,
        Local(mut bytes): Local,
        mut flags: Flags,
    ) -> io::Result<()> {
        let (opcode, remote) = match operation {
            Operation::Send => (ibv_wr_opcode::IBV_WR_SEND, Remote::default()),
            Operation::Write { to, announced: true } => (ibv_wr_opcode::IBV_WR_RDMA_WRITE_WITH_IMM, to),
            Operation::Write { to, announced: false } => (ibv_wr_opcode::IBV_WR_RDMA_WRITE, to),
            Operation::Read { from } | Operation::ReadAfterwards { from } => {
                (ibv_wr_opcode::IBV_WR_RDMA_READ, from)
            }
        };
        if matches!(operation, Operation::ReadAfterwards { .. }) {
            flags |= Flags::IBV_SEND_FENCE;
        }
        if id.is_some() {
            flags |= Flags::IBV_SEND_SIGNALED;
        }
        let (wr_id, send_flags) = (id.unwrap_or(u64::MAX), flags.0);
        let mut request = sys::ibv_send_wr {
            wr_id,
            sg_list: &mut bytes,
            num_sge: 1,
            opcode,
            send_flags,
            ..Default::default()
        };
        request.wr.rdma.remote_addr = remote.address;
        request.wr.rdma.rkey = remote.key as u32;
        let post = self.completions.device.operations().post_send.ok_or(io::ErrorKind::Unsupported)?;
        self.completions.device.count(|counts| counts.work_requests += 1);
        // SAFETY: as in `post_receive`. Inline bytes come only from a buffer that is borrowed.
        checked(unsafe { post(self.handle.as_ptr(), &mut request, &mut ptr::null_mut()) })
    }

    fn modify(
        &self,
        state: ibv_qp_state::Type,
        mut attributes: sys::ibv_qp_attr,
        mask: Mask,
    ) -> io::Result<()> {
        attributes.qp_state = state;
        // SAFETY: the queue pair is alive.
        checked(unsafe {
            sys::ibv_modify_qp(self.handle.as_ptr(), &mut attributes, (mask | Mask::IBV_QP_STATE).0 as i32)
        })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        match &self.cm {
            Some(id) => id.destroy_queue_pair(),
            // SAFETY: the queue pair is ours, and is not used again.
            None => _ = unsafe { sys::ibv_destroy_qp(self.handle.as_ptr()) },
        }
    }
}
