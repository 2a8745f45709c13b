//! From a stub to Rust and back. Like the kernel, this keeps every register but `rax`, `rcx` and `r11`.

use std::arch::naked_asm;

use crate::call::Call;
use crate::stack::{STACK, enter_stack, keeping_errno, leave_stack};
use crate::step::Verdict;
use crate::wanted::{SPAWNED, WANTED};

/// A stub begins with the address in glibc that it returns to, and that of the `syscall` there, or zero if
/// that was overwritten. Its code for a finished call and for a spawn follows, at these offsets.
pub const DONE: usize = 16;
pub const SPAWN: usize = 32;

/// `r11` points to the stub. The unwinder is told that glibc called this.
#[unsafe(naked)]
pub unsafe extern "C" fn from_stub() {
    naked_asm!(
        ".cfi_startproc
        .cfi_def_cfa rsp, 0
        .cfi_undefined rip
        lea rsp, [rsp - 128]
        push qword ptr [r11]
        push r11
        .cfi_def_cfa_offset 144
        .cfi_offset rip, -136
        cmp eax, {highest}
        ja 3f
        mov ecx, eax
        lea r11, [rip + {wanted}]
        cmp byte ptr [r11 + rcx], 0
        je 3f
        push rbp
        mov rbp, rsp
        .cfi_def_cfa rbp, 152
        .cfi_offset rbp, -152
        lea rcx, [rip + {stack}]",
        enter_stack!(),
        r"and rsp, -16
        sub rsp, 264
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
        movups [rsp + 16 * \n], xmm\n
        .endr
        .irp r, r9,r8,r10,rdx,rsi,rdi,rax
        push \r
        .endr
        mov rdi, rsp
        call {decide}
        mov [rbp - 24], rax
        .irp r, rax,rdi,rsi,rdx,r10,r8,r9
        pop \r
        .endr
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
        movups xmm\n, [rsp + 16 * \n]
        .endr",
        leave_stack!(),
        "mov rcx, [rbp - 24]
        mov qword ptr [rbp - 24], 0
        leave
        .cfi_def_cfa rsp, 144
        .cfi_restore rbp
        test ecx, ecx
        jnz 5f
        3:
        mov r11, [rsp]
        mov r11, [r11 + 8]
        test r11, r11
        jnz 6f
        syscall
        mov ecx, {done}
        5:
        mov r11, [rsp]
        add r11, rcx
        6:
        lea rsp, [rsp + 144]
        jmp r11
        .cfi_endproc",
        highest = const SPAWNED,
        done = const DONE,
        wanted = sym WANTED,
        stack = sym STACK,
        decide = sym decide,
    )
}

/// Takes the place of glibc's `clock_gettime`, and passes on who called that.
#[unsafe(naked)]
pub unsafe extern "C" fn from_clock_gettime() {
    naked_asm!("mov rdx, [rsp]", "jmp {}", sym crate::clocks::clock_gettime)
}

/// Returns where in the stub to go on, or zero for a call that passes.
extern "C" fn decide(call: &mut Call) -> usize {
    match keeping_errno(|| crate::dispatch::handle(call)) {
        Verdict::Pass => 0,
        Verdict::Spawn => SPAWN,
        Verdict::Done(result) => {
            call.number = result as u64;
            DONE
        }
    }
}
