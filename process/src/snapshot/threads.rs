//! Stopping the other threads in a signal handler, and making them again.
//!
//! glibc lets no thread block the signal by which it changes their user ids. A thread's registers are then in the
//! kernel's signal frame, on its own stack. A restored thread has a new id in the kernel, and keeps the old one in
//! glibc, whose mutexes name their owners by it.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::time::Duration;

use dalsegno_os::clock;
use rustix::thread::{CpuSet, futex};
use rustix::time::ClockId;

use super::error::Unfit;
use super::restorer::{self, Entrance};
use super::rewind::{BlockedCall, Interruption, Limit};
use super::{context, robust};
use crate::call::Call;
use crate::heap::Heap;
use crate::identity::own_id;
use crate::signals::handlers::Info;
use crate::{loader, state};

const STOP: c_int = 33;
const PATIENCE: Duration = Duration::from_secs(10);
const GET_FS: u64 = 0x1003;
const GET_GS: u64 = 0x1004;
const SET_FS: u64 = 0x1002;
const SET_GS: u64 = 0x1001;
const SA_RESTORER: i32 = 0x0400_0000;
/// Other processes take fewer ids than this while one thread is being made.
const ID_MARGIN: i32 = 256;

/// It is odd while the threads are to stand.
static ROUND: AtomicU32 = AtomicU32::new(0);
/// How many are in the handler, where they may use their entries.
static IN_HANDLER: AtomicU32 = AtomicU32::new(0);
static GLIBCS_HANDLER: AtomicU64 = AtomicU64::new(0);
static HAS_KEPT_IDS: AtomicBool = AtomicBool::new(false);

pub struct Threads {
    #[expect(clippy::vec_box, reason = "a thread holds its entry's address")]
    all: Vec<Box<Thread>>,
    /// The process's id, and the processors that it was started with.
    leader: i32,
    processors: CpuSet,
    patience: Duration,
}

struct Thread {
    /// In the kernel, and what that was when the snapshot was taken.
    id: AtomicI32,
    former_id: i32,
    stands: AtomicBool,
    /// Only the thread itself uses these between its signal and its standing, and after its release.
    call: UnsafeCell<Option<BlockedCall>>,
    state: UnsafeCell<State>,
    limit: UnsafeCell<Limit>,
}

/// What the kernel knows of a thread, beside its signal frame.
#[derive(Default)]
struct State {
    stack: u64,
    pointers: [u64; 2],
    /// The word that is cleared when it ends, and its list of robust mutexes.
    id_address: u64,
    robust: [u64; 2],
    name: [u8; 16],
    signal_stack: [u64; 3],
    processors: CpuSet,
}

impl Threads {
    pub fn new() -> Self {
        robust::prepare();
        Self { all: Vec::new(), leader: 0, processors: own_processors(), patience: PATIENCE }
    }

    /// Returns once all but the caller stand. [`Threads::release`] must follow, also after a failure.
    pub fn stop(&mut self) -> Result<(), Unfit> {
        await_that(|| IN_HANDLER.load(SeqCst) == 0);
        let (round, own, began) =
            (ROUND.fetch_add(1, SeqCst) + 1, own_thread(), clock::read(ClockId::Monotonic));
        self.leader = own_id();
        // The kernel shows no mappings for a first thread that has ended, and that never stops.
        if own != self.leader && std::fs::read_link("/proc/self/exe").is_err() {
            return Err(Unfit::Leader);
        }
        self.all.iter().for_each(|thread| thread.stands.store(thread.id() == own, SeqCst));
        let mut signalled = vec![own];
        loop {
            self.all.retain(|thread| exists(thread.id()));
            // One that stands can make no other, so a listing after that is whole.
            let mut is_settled = self.all.iter().all(|thread| thread.stands.load(SeqCst));
            let listed = dalsegno_os::numbers_in(c"/proc/self/task");
            if !listed.contains(&own) {
                return Err(Unfit::Kernel("threads"));
            } else if listed.len() > 1 && !Heap::is_in_use() {
                return Err(Unfit::NotPreloaded);
            }
            for id in listed {
                let thread = self.entry(id, id == own);
                if !signalled.contains(&id) {
                    signalled.push(id);
                    thread.signal(round);
                    is_settled = false;
                }
            }
            if is_settled {
                break;
            } else if clock::read(ClockId::Monotonic) - began > self.patience.as_nanos() as u64 {
                // It may never stop, and must not cost so much in every round.
                self.patience = PATIENCE / 100;
                return Err(Unfit::Thread);
            }
            pause();
        }
        self.all.iter_mut().for_each(|thread| thread.former_id = thread.id());
        let is_unknown = |thread: &Thread| thread.id() != own && thread.state().id_address == 0;
        if self.all.iter().any(|thread| is_unknown(thread)) {
            Err(Unfit::Kernel("threads' ids"))
        } else {
            Ok(())
        }
    }

    pub fn release() {
        ROUND.fetch_add(1, SeqCst);
        let _ = futex::wake(&ROUND, futex::Flags::PRIVATE, i32::MAX as u32);
    }

    /// Where the restorer hands over to the restored code.
    pub fn entrance(&self) -> Entrance {
        Entrance { function: arrive as *const () as u64, argument: std::ptr::from_ref(self) as u64 }
    }

    /// `work` may copy the memory. In a process that has become that copy, this returns its environment.
    pub fn suspend_own(&self, mut work: impl FnMut()) -> Option<Vec<u8>> {
        let own = self.all.iter().find(|thread| thread.id() == own_thread())?;
        let parcel = own.suspend(&mut work)?;
        own.stands.store(true, SeqCst);
        // The first thread runs on the restorer's stack until it stands.
        self.await_standing();
        // SAFETY: the value is the restorer's, and no thread is in its memory any more.
        Some(unsafe { restorer::take_environment(parcel) })
    }

    /// In a restored process. Binds them as before, and returns each thread's former id in the kernel, and its present one.
    pub fn take_up(&mut self) -> Vec<(i32, i32)> {
        let (before, now) = (std::mem::replace(&mut self.processors, own_processors()), self.processors);
        for thread in &self.all {
            let own = &thread.state().processors;
            // One that the program has bound stays so, if those processors are still the rank's.
            if *own != before && (0..CpuSet::MAX_CPU).all(|cpu| !own.is_set(cpu) || now.is_set(cpu)) {
                let _ = rustix::thread::sched_setaffinity(rustix::process::Pid::from_raw(thread.id()), own);
            }
        }
        self.all.iter().map(|thread| (thread.former_id, thread.id())).collect()
    }

    fn await_standing(&self) {
        await_that(|| self.all.iter().all(|thread| thread.stands.load(SeqCst)));
    }

    fn entry(&mut self, id: i32, stands: bool) -> &Thread {
        let at = self.all.iter().position(|thread| thread.id() == id).unwrap_or_else(|| {
            let (call, state, limit) = Default::default();
            self.all.push(Box::new(Thread {
                id: id.into(),
                former_id: id,
                stands: stands.into(),
                call,
                state,
                limit,
            }));
            self.all.len() - 1
        });
        &self.all[at]
    }
}

impl Thread {
    fn id(&self) -> i32 {
        self.id.load(SeqCst)
    }

    /// Of one that stands.
    fn state(&self) -> &State {
        // SAFETY: it writes that only before it stands.
        unsafe { &*self.state.get() }
    }

    fn signal(&self, round: u32) {
        install_handler();
        // SAFETY: the thread is not in the handler.
        unsafe { *self.call.get() = BlockedCall::of(self.id()) };
        let mut info = [0u64; 16];
        info[..4].copy_from_slice(&[
            STOP as u64,
            libc::SI_QUEUE as u32 as u64,
            u64::from(round) << 32,
            std::ptr::from_ref(self) as u64,
        ]);
        Call::new(libc::SYS_rt_tgsigqueueinfo, [own_id() as u64, self.id() as u64, STOP as u64])
            .with_address_of(3, &mut info)
            .make();
    }

    /// For the thread itself. In a restored process, returns what the restorer has left.
    fn suspend(&self, work: &mut dyn FnMut()) -> Option<u64> {
        // SAFETY: the entry is this thread's until it stands.
        let parcel = unsafe {
            *self.state.get() = State::note();
            context::suspend(&raw mut (*self.state.get()).stack, work)
        };
        (parcel != 0).then(|| {
            self.state().restore();
            robust::watch_this_thread();
            self.id.store(own_thread(), SeqCst);
            parcel
        })
    }

    fn stand(&self, round: u32) {
        self.stands.store(true, SeqCst);
        while ROUND.load(SeqCst) == round {
            let _ = futex::wait(&ROUND, futex::Flags::PRIVATE, round, None);
        }
    }
}

impl State {
    fn note() -> Self {
        let mut state = Self { processors: own_processors(), ..Self::default() };
        let (control, [robust, robust_len]) =
            (|what: c_int| Call::new(libc::SYS_prctl, [what as u64]), &mut state.robust);
        for (which, pointer) in [GET_FS, GET_GS].into_iter().zip(&mut state.pointers) {
            Call::new(libc::SYS_arch_prctl, [which]).with_address_of(1, pointer).make();
        }
        control(libc::PR_GET_TID_ADDRESS).with_address_of(1, &mut state.id_address).make();
        control(libc::PR_GET_NAME).with_address_of(1, &mut state.name).make();
        Call::new(libc::SYS_get_robust_list, [0])
            .with_address_of(1, robust)
            .with_address_of(2, robust_len)
            .make();
        Call::new(libc::SYS_sigaltstack, [0]).with_address_of(1, &mut state.signal_stack).make();
        state
    }

    fn restore(&self) {
        let (mut name, mut signal_stack) = (self.name, self.signal_stack);
        signal_stack[1] &= !(libc::SS_ONSTACK as u64);
        Call::new(libc::SYS_arch_prctl, [SET_GS, self.pointers[1]]).make();
        Call::new(libc::SYS_set_tid_address, [self.id_address]).make();
        Call::new(libc::SYS_set_robust_list, self.robust).make();
        Call::new(libc::SYS_prctl, [libc::PR_SET_NAME as u64]).with_address_of(1, &mut name).make();
        Call::new(libc::SYS_sigaltstack, []).with_address_of(0, &mut signal_stack).make();
        // Else `sched_getcpu` would stay at the last processor of the first life.
        register_sequences(true);
    }
}

/// Has the kernel keep glibc's `rseq` area of this thread up to date, or no longer. Returns false if it refuses.
pub fn register_sequences(registers: bool) -> bool {
    const SIGNATURE: u64 = 0x5305_3053;
    let mut pointer = 0u64;
    Call::new(libc::SYS_arch_prctl, [GET_FS]).with_address_of(1, &mut pointer).make();
    loader::sequence_area().is_none_or(|(offset, len)| {
        let area = pointer.wrapping_add_signed(offset);
        Call::new(libc::SYS_rseq, [area, len.into(), (!registers).into(), SIGNATURE]).make() == 0
    })
}

/// Whether glibc knows any thread by another id than the kernel does.
pub fn keep_ids(has_any: bool) {
    HAS_KEPT_IDS.store(has_any, SeqCst);
}

/// A thread is about to be made. With an id that another has kept, it could enter that one's recursive mutexes.
pub fn avoid_kept_ids() {
    if HAS_KEPT_IDS.load(SeqCst) {
        state::with_journal(|journal| {
            let comes_soon =
                |last: i32| journal.identity.kept_ids().any(|kept| last < kept && kept - last <= ID_MARGIN);
            while Some(context::spend_id() as i32).filter(|&last| last > 0).is_some_and(comes_soon) {}
        });
    }
}

/// The restorer's last call, on its own stack and without a thread pointer.
extern "C" fn arrive(threads: &Threads, parcel: u64) -> ! {
    let Some(first) = threads.all.iter().find(|thread| thread.former_id == threads.leader) else {
        restorer::give_up()
    };
    Call::new(libc::SYS_arch_prctl, [SET_FS, first.state().pointers[0]]).make();
    threads.all.iter().for_each(|thread| thread.stands.store(false, SeqCst));
    for State { stack, pointers: [pointer, _], .. } in
        threads.all.iter().filter(|thread| thread.former_id != threads.leader).map(|thread| thread.state())
    {
        // SAFETY: the thread was suspended there when this memory was copied.
        if unsafe { context::resume_in_thread(*stack, parcel, *pointer) } < 0 {
            restorer::give_up();
        }
    }
    // SAFETY: as above.
    unsafe { context::resume(first.state().stack, parcel) }
}

/// It stays, as a thread that was slow to stop gets its signal later.
fn install_handler() {
    let flags = (libc::SA_SIGINFO | libc::SA_RESTART | SA_RESTORER) as u64;
    let mut ours =
        [stop_here as *const () as u64, flags, context::return_from_signal as *const () as u64, u64::MAX];
    let (call, mut old) = (Call::new(libc::SYS_rt_sigaction, [STOP as u64, 0, 0, 8]), [0u64; 4]);
    call.with_address_of(2, &mut old).make();
    if old[0] != ours[0] {
        GLIBCS_HANDLER.store(old[0], SeqCst);
        call.with_address_of(1, &mut ours).make();
    }
}

extern "C" fn stop_here(number: c_int, info: &Info, frame: &mut libc::ucontext_t) {
    if info[1] as c_int != libc::SI_QUEUE {
        let glibcs = Some(GLIBCS_HANDLER.load(SeqCst)).filter(|&handler| handler > libc::SIG_IGN as u64);
        // SAFETY: glibc has installed it as such a handler.
        let glibcs = glibcs.map(|handler| unsafe {
            std::mem::transmute::<u64, extern "C" fn(c_int, &Info, &mut libc::ucontext_t)>(handler)
        });
        return glibcs.map_or((), |handler| handler(number, info, frame));
    }
    let round = (info[2] >> 32) as u32;
    IN_HANDLER.fetch_add(1, SeqCst);
    if ROUND.load(SeqCst) == round {
        // SAFETY: the entry lives until a later round finds the thread gone.
        let (thread, interruption) = (unsafe { &*(info[3] as *const Thread) }, Interruption::now());
        if thread.suspend(&mut || thread.stand(round)).is_some() {
            thread.stand(round);
        }
        // SAFETY: the next round waits until this thread has left the handler.
        unsafe { interruption.rewind(frame, *thread.call.get(), &mut *thread.limit.get()) };
    }
    IN_HANDLER.fetch_sub(1, SeqCst);
}

fn own_thread() -> i32 {
    rustix::thread::gettid().as_raw_pid()
}

fn own_processors() -> CpuSet {
    rustix::thread::sched_getaffinity(None).unwrap_or_default()
}

fn exists(thread: i32) -> bool {
    Call::new(libc::SYS_tgkill, [own_id() as u64, thread as u64, 0]).make() == 0
}

fn await_that(condition: impl Fn() -> bool) {
    while !condition() {
        pause();
    }
}

fn pause() {
    let _ = rustix::thread::nanosleep(&dalsegno_os::timespec(Duration::from_micros(20)));
}
