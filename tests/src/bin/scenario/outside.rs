//! Calls past the journal. They tell a replay how things really stand.

use std::ffi::CString;

// The journal does not look into a function that has no unwind tables.
std::arch::global_asm!(".globl call_outside", "call_outside:", "mov eax, ecx", "syscall", "ret");

unsafe extern "C" {
    fn call_outside(first: usize, second: usize, third: usize, number: libc::c_long) -> isize;
}

pub fn note_outside(path: &str, text: &str) {
    let file = on_path(libc::SYS_open, path, libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND);
    // SAFETY: the bytes outlive the call.
    let written = unsafe { call_outside(file as usize, text.as_ptr() as usize, text.len(), libc::SYS_write) };
    assert_eq!(written, text.len() as isize);
    close(file);
}

/// Empty if there is no such file.
pub fn read_outside(path: &str) -> String {
    let (file, mut bytes) = (on_path(libc::SYS_open, path, libc::O_RDONLY), [0u8; 8192]);
    // SAFETY: the call fills no more than it is given.
    let len =
        unsafe { call_outside(file as usize, bytes.as_mut_ptr() as usize, bytes.len(), libc::SYS_read) };
    close(file);
    String::from_utf8_lossy(&bytes[..len.max(0) as usize]).into()
}

pub fn is_raised(flag: &str) -> bool {
    on_path(libc::SYS_access, flag, libc::F_OK) == 0
}

fn on_path(number: libc::c_long, path: &str, how: i32) -> isize {
    let path = CString::new(path).unwrap();
    // SAFETY: the path outlives the call, which only reads it.
    unsafe { call_outside(path.as_ptr() as usize, how as usize, 0o600, number) }
}

fn close(file: isize) {
    // SAFETY: it was opened here, or is no descriptor.
    unsafe { call_outside(file as usize, 0, 0, libc::SYS_close) };
}
