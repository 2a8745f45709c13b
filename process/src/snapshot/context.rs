//! Leaving a thread's registers on its stack, and taking them from there in another process.

use std::arch::{asm, naked_asm};

use crate::signals::Blocked;

const THREAD: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM;

/// Stores the stack pointer, runs `work` and returns zero. In an image of the memory that was made meanwhile,
/// [`resume`] has it return another value, and `work` is abandoned where it stands.
///
/// # Safety
/// `stack` can be written.
pub unsafe fn suspend(stack: *mut u64, mut work: &mut dyn FnMut()) -> u64 {
    extern "C" fn begin(work: &mut &mut dyn FnMut()) {
        work();
    }
    #[unsafe(naked)]
    unsafe extern "C" fn enter(
        stack: *mut u64,
        begin: extern "C" fn(&mut &mut dyn FnMut()),
        work: &mut &mut dyn FnMut(),
    ) -> u64 {
        naked_asm!(
            r".irp r, rbp,rbx,r12,r13,r14,r15,rax
            push \r
            .endr
            stmxcsr [rsp]
            fnstcw [rsp + 4]
            mov [rdi], rsp
            mov rdi, rdx
            call rsi
            mov rdi, rsp
            xor esi, esi
            jmp {resume}",
            resume = sym resume,
        )
    }
    // SAFETY: it keeps what a called function must, and returns once in each process.
    unsafe { enter(stack, begin, &mut work) }
}

/// # Safety
/// `stack` is from a [`suspend`] that has not returned in this memory, and the thread pointer is that thread's.
#[unsafe(naked)]
pub unsafe extern "C" fn resume(stack: u64, value: u64) -> ! {
    naked_asm!(
        r"mov rsp, rdi
        ldmxcsr [rsp]
        fldcw [rsp + 4]
        .irp r, rax,r15,r14,r13,r12,rbx,rbp
        pop \r
        .endr
        mov rax, rsi
        ret"
    )
}

/// As [`resume`], in a new thread with this thread pointer. Returns what `clone` does.
///
/// # Safety
/// As for [`resume`].
pub unsafe fn resume_in_thread(stack: u64, value: u64, pointer: u64) -> i64 {
    let result;
    // SAFETY: the new thread leaves at once for its own stack.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, rsp",
            "mov rsi, r9",
            "jmp {resume}",
            "2:",
            resume = sym resume,
            inlateout("rax") libc::SYS_clone => result,
            in("rdi") i64::from(THREAD | libc::CLONE_SETTLS), in("rsi") stack, in("r8") pointer, in("r9") value,
            out("rcx") _, out("r11") _,
        );
    }
    result
}

/// Makes a thread that ends at once, and returns its id.
pub fn spend_id() -> i64 {
    let _blocked = Blocked::all();
    let result;
    // SAFETY: the new thread touches no memory, and can get no signal.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov eax, 60",
            "xor edi, edi",
            "syscall",
            "2:",
            inlateout("rax") libc::SYS_clone => result,
            in("rdi") i64::from(THREAD | libc::CLONE_UNTRACED), in("rsi") 0u64,
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    result
}

/// Where a handler returns to.
#[unsafe(naked)]
pub unsafe extern "C" fn return_from_signal() -> ! {
    naked_asm!("mov rax, 15", "syscall")
}
