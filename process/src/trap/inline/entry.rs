//! From an inline call's stub to Rust and back. The compiler may keep anything but `rax`, `rcx` and `r11` across such a
//! call, so the flags and the whole vector registers are saved too.

use std::arch::naked_asm;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::call::Call;
use crate::stack::STACK;
use crate::step::Verdict;
use crate::table::NUMBERS;

/// A stub begins with the address after its `syscall`. Its code for a call that passes and for a finished one follows,
/// at these offsets.
pub const PASS: usize = 8;
pub const DONE: usize = 13;
/// For `xsave`: the registers up to those of AVX-512, and the room that they take.
const COMPONENTS: u32 = 0xe7;
const ROOM: usize = 2688;

static WANTED: [AtomicBool; NUMBERS] = [const { AtomicBool::new(false) }; NUMBERS];
static HAS_XSAVE: AtomicBool = AtomicBool::new(false);

/// Must come before any stub runs.
pub fn prepare() {
    HAS_XSAVE.store(is_x86_feature_detected!("xsave"), Relaxed);
    (0..).zip(&WANTED).for_each(|(number, wanted)| wanted.store(super::is_wanted(number), Relaxed));
}

/// `r11` points to the stub. The unwinder is told that the program called this.
#[unsafe(naked)]
pub unsafe extern "C" fn from_stub() {
    naked_asm!(
        r".cfi_startproc
        .cfi_def_cfa rsp, 0
        .cfi_undefined rip
        lea rsp, [rsp - 128]
        push qword ptr [r11]
        push r11
        pushfq
        .cfi_def_cfa_offset 152
        .cfi_offset rip, -136
        cmp eax, {numbers}
        jae 5f
        mov ecx, eax
        lea r11, [rip + {wanted}]
        cmp byte ptr [r11 + rcx], 0
        je 5f
        push rbp
        mov rbp, rsp
        .cfi_def_cfa rbp, 160
        .cfi_offset rbp, -160
        .irp r, r9,r8,r10,rdx,rsi,rdi,rcx
        push \r
        .endr
        mov rdi, rsp
        sub rsp, {room}
        and rsp, -64
        cmp byte ptr [rip + {has_xsave}], 0
        je 2f
        xor edx, edx
        .irp n, 0,1,2,3,4,5,6,7
        mov [rsp + 512 + 8 * \n], rdx
        .endr
        mov eax, {components}
        xsave64 [rsp]
        call {decide}
        mov ecx, eax
        xor edx, edx
        mov eax, {components}
        xrstor64 [rsp]
        jmp 3f
        2:
        fxsave64 [rsp]
        call {decide}
        mov ecx, eax
        fxrstor64 [rsp]
        3:
        lea rsp, [rbp - 56]
        .irp r, rax,rdi,rsi,rdx,r10,r8,r9,rbp
        pop \r
        .endr
        .cfi_def_cfa rsp, 152
        .cfi_restore rbp
        jmp 6f
        5:
        mov ecx, {pass}
        6:
        mov r11, [rsp + 8]
        add r11, rcx
        popfq
        .cfi_def_cfa_offset 144
        lea rsp, [rsp + 144]
        .cfi_def_cfa_offset 0
        .cfi_undefined rip
        jmp r11
        .cfi_endproc",
        numbers = const NUMBERS,
        pass = const PASS,
        room = const ROOM,
        components = const COMPONENTS,
        wanted = sym WANTED,
        has_xsave = sym HAS_XSAVE,
        decide = sym decide,
    )
}

/// Returns where in the stub to go on.
extern "C" fn decide(call: &mut Call) -> usize {
    match STACK.run(|| crate::dispatch::handle(call)) {
        Verdict::Pass | Verdict::Spawn => PASS,
        Verdict::Done(result) => {
            call.number = result as u64;
            DONE
        }
    }
}
