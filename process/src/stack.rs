//! A stack of the library's own. What its code leaves on one depends on timing, and a program that sends
//! padding would find that in its own.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use dalsegno_os::PAGE;

/// The program's callbacks and signal handlers may run on it too.
const SIZE: usize = 16 << 20;

/// It serves one thread. The others stay on their own stacks.
#[derive(Default)]
#[repr(C)]
pub struct Stack {
    /// Zero while that thread is on it, so that nothing starts at the top again.
    thread: AtomicUsize,
    top: AtomicUsize,
    /// Whether the processor has the vector registers from 16 on.
    has_avx512: AtomicBool,
}

pub static STACK: Stack = Stack::new();

impl Stack {
    pub const fn new() -> Self {
        Self { thread: AtomicUsize::new(0), top: AtomicUsize::new(0), has_avx512: AtomicBool::new(false) }
    }

    /// Gives it to the calling thread, unless it is taken or there is no memory for it.
    pub(crate) fn claim(&self) {
        let Some(bottom) = (self.top.load(Relaxed) == 0).then(|| crate::heap::map(SIZE)).flatten() else {
            return;
        };
        // SAFETY: the page is the new mapping's first, and is never used.
        let _ = unsafe { rustix::mm::mprotect(bottom.cast(), PAGE, rustix::mm::MprotectFlags::empty()) };
        #[cfg(target_arch = "x86_64")]
        self.has_avx512
            .store(is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("avx512bw"), Relaxed);
        if self.top.compare_exchange(0, bottom as usize + SIZE, Relaxed, Relaxed).is_ok() {
            self.thread.store(this_thread(), Relaxed);
        }
    }

    /// Afterwards the scratch registers have fixed values too, as the program's code may spill them. A panic aborts.
    #[inline(always)]
    pub fn run<F: FnOnce() -> T, T>(&self, work: F) -> T {
        extern "C" fn begin<F: FnOnce() -> T, T>(work: *mut u8, result: *mut u8) {
            // SAFETY: `run` passes its own two variables, once.
            unsafe { result.cast::<T>().write(keeping_errno(work.cast::<F>().read())) }
        }
        let (mut work, mut result) = (ManuallyDrop::new(work), MaybeUninit::<T>::uninit());
        // SAFETY: `begin` takes the closure and fills the result. Only one thread is ever on the stack, and
        // it starts at the top only if it is not there already.
        unsafe {
            switch((&raw mut work).cast(), result.as_mut_ptr().cast(), begin::<F, T>, self);
            result.assume_init()
        }
    }
}

/// Which of the library's own calls failed last differs in a replay.
#[inline(always)]
pub(crate) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: each thread has this variable.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: as above.
    let before = unsafe { *errno };
    let result = work();
    // SAFETY: as above.
    unsafe { *errno = before };
    result
}

/// Never zero.
#[inline(always)]
pub fn this_thread() -> usize {
    let thread: usize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI keeps the thread's own address there, which is what `pthread_self` returns.
    unsafe {
        std::arch::asm!("mov {}, qword ptr fs:[0]", out(reg) thread, options(nostack, readonly, preserves_flags))
    };
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: it has no precondition.
    unsafe {
        thread = libc::pthread_self() as usize
    };
    thread
}

/// Follows `mov rbp, rsp`. Takes three words of the frame, and moves `rsp` to the [`Stack`] that `rcx` points
/// to if this thread may use that. It changes `r11`.
#[cfg(target_arch = "x86_64")]
macro_rules! enter_stack {
    () => {
        "push rcx
        push 0
        sub rsp, 16
        mov r11, qword ptr fs:[0]
        cmp r11, [rcx]
        jne 7f
        mov [rbp - 16], r11
        mov qword ptr [rcx], 0
        mov rsp, [rcx + 8]
        7:"
    };
}

/// Leaves that stack, and zeroes the registers that only AVX-512 has. It changes `rcx` and `r11`.
#[cfg(target_arch = "x86_64")]
macro_rules! leave_stack {
    () => {
        r"lea rsp, [rbp - 32]
        mov rcx, [rbp - 8]
        mov r11, [rbp - 16]
        test r11, r11
        jz 8f
        mov [rcx], r11
        cmp byte ptr [rcx + 16], 0
        je 8f
        .irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        vpxord xmm\n, xmm\n, xmm\n
        .endr
        .irp n, 0,1,2,3,4,5,6,7
        kxorw k\n, k\n, k\n
        .endr
        8:"
    };
}

#[cfg(target_arch = "x86_64")]
pub(crate) use {enter_stack, leave_stack};

/// One vector register is left with ones. If all were zero, AMD's processors would count them as unused until the next interrupt,
/// and what the loader's `xsavec` leaves on the stack would depend on that.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn switch(
    work: *mut u8,
    result: *mut u8,
    begin: extern "C" fn(*mut u8, *mut u8),
    stack: &Stack,
) {
    std::arch::naked_asm!(
        ".cfi_startproc
        push rbp
        .cfi_def_cfa_offset 16
        .cfi_offset rbp, -16
        mov rbp, rsp
        .cfi_def_cfa_register rbp",
        enter_stack!(),
        "call rdx",
        leave_stack!(),
        r"leave
        .cfi_def_cfa rsp, 8
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14
        xorps xmm\n, xmm\n
        .endr
        pcmpeqd xmm15, xmm15
        .irp r, eax,ecx,edx,esi,edi,r8d,r9d,r10d,r11d
        xor \r, \r
        .endr
        ret
        .cfi_endproc",
    )
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn switch(work: *mut u8, result: *mut u8, begin: extern "C" fn(*mut u8, *mut u8), _: &Stack) {
    begin(work, result);
}
