//! A system call that the program is making, and the memory that its arguments point to.
//!
//! The program vouches for its pointers as it would to the kernel, so only null is checked for.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytemuck::Pod;
use rustix::io::Errno;

/// The layout is the one in which `trap` saves the registers.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Call {
    pub number: u64,
    pub args: [u64; 6],
}

/// A call with other paths than the program gave. It owns those.
pub struct Rewritten {
    pub call: Call,
    paths: Vec<CString>,
}

/// What a call returns for this error.
pub fn failure(errno: Errno) -> i64 {
    -i64::from(errno.raw_os_error())
}

/// One of the program's descriptors. A number that is not open only makes calls on it fail.
pub fn borrowed(descriptor: RawFd) -> BorrowedFd<'static> {
    // SAFETY: it is used for single calls on the program's behalf, and is never -1.
    unsafe { BorrowedFd::borrow_raw(if descriptor < 0 { RawFd::MAX } else { descriptor }) }
}

impl Call {
    pub fn new<const N: usize>(number: libc::c_long, given: [u64; N]) -> Self {
        let mut args = [0; 6];
        args[..N].copy_from_slice(&given);
        Self { number: number as u64, args }
    }

    /// Makes it for real. An error is returned as its negated number.
    #[cfg(target_arch = "x86_64")]
    pub fn make(&self) -> i64 {
        let ([a, b, c, d, e, f], result);
        [a, b, c, d, e, f] = self.args;
        // SAFETY: the call is the program's own, or one of this crate's on its own variables.
        unsafe {
            std::arch::asm!(
                "syscall",
                inlateout("rax") self.number => result,
                in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
                out("rcx") _, out("r11") _,
                options(nostack),
            );
        }
        result
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn make(&self) -> i64 {
        failure(Errno::NOSYS)
    }

    pub fn with(mut self, index: usize, value: u64) -> Self {
        self.args[index] = value;
        self
    }

    /// This call must be made while `value` lives.
    pub fn with_address_of<T>(self, index: usize, value: &mut T) -> Self {
        self.with(index, std::ptr::from_mut(value) as u64)
    }

    pub fn int(&self, index: usize) -> i32 {
        self.args[index] as i32
    }

    pub fn path(&self, index: usize) -> Option<&Path> {
        let address = Some(self.args[index]).filter(|&address| address != 0)?;
        // SAFETY: the argument is a C string.
        let text = unsafe { CStr::from_ptr(address as *const _) };
        Some(OsStr::from_bytes(text.to_bytes()).as_ref())
    }

    /// Empty for null.
    pub fn bytes(&self, index: usize, len: usize) -> &[u8] {
        Buffer { address: self.args[index], len: len as u64 }.bytes()
    }

    pub fn fill(&self, index: usize, bytes: &[u8]) {
        Buffer { address: self.args[index], len: bytes.len() as u64 }.fill(bytes);
    }

    pub fn get<T: Pod>(&self, index: usize) -> Option<T> {
        bytemuck::try_pod_read_unaligned(self.bytes(index, size_of::<T>())).ok()
    }

    pub fn set<T: Pod>(&self, index: usize, value: T) {
        self.fill(index, bytemuck::bytes_of(&value));
    }

    /// What a read or a write moves: the second and third arguments, or the `iovec`s that those give.
    pub fn buffers(&self, is_vector: bool) -> Buffers<'_> {
        let count = self.args[2].min(libc::UIO_MAXIOV as u64) as usize;
        let table =
            if is_vector { self.bytes(1, count * 16) } else { bytemuck::cast_slice(&self.args[1..3]) };
        Buffers(table)
    }

    /// The entries of an array of C strings that ends with null, each with its address.
    pub fn strings(&self, index: usize) -> impl Iterator<Item = (u64, &[u8])> {
        let table = self.args[index] as *const *const libc::c_char;
        // SAFETY: the argument is such an array, and is read only up to its end.
        let entries = (0..).map_while(move |at| (!table.is_null()).then(|| unsafe { *table.add(at) }));
        entries
            .take_while(|entry| !entry.is_null())
            // SAFETY: as above.
            .map(|entry| (entry as u64, unsafe { CStr::from_ptr(entry) }.to_bytes()))
    }
}

impl Rewritten {
    pub fn set_path(&mut self, index: usize, path: &Path) {
        if let Ok(path) = CString::new(path.as_os_str().as_bytes()) {
            self.call.args[index] = path.as_ptr() as u64;
            self.paths.push(path);
        }
    }
}

impl From<Call> for Rewritten {
    fn from(call: Call) -> Self {
        Self { call, paths: Vec::new() }
    }
}

/// Pairs of an address and a length.
#[derive(Clone, Copy)]
pub struct Buffers<'call>(&'call [u8]);

#[derive(Clone, Copy)]
struct Buffer {
    address: u64,
    len: u64,
}

impl<'call> Buffers<'call> {
    pub fn len(self) -> usize {
        self.each().fold(0, |len: usize, buffer| len.saturating_add(buffer.len as usize))
    }

    /// Their first `len` bytes.
    pub fn parts(self, mut len: usize) -> impl Iterator<Item = &'call [u8]> {
        self.each().map(move |buffer| {
            let part = len.min(buffer.len as usize);
            len -= part;
            Buffer { len: part as u64, ..buffer }.bytes()
        })
    }

    pub fn to_vec(self, len: usize) -> Vec<u8> {
        self.parts(len).collect::<Vec<_>>().concat()
    }

    pub fn digest(self, len: usize) -> u32 {
        self.parts(len).fold(0, dalsegno_core::checksum)
    }

    pub fn fill(self, mut bytes: &[u8]) {
        for buffer in self.each() {
            let (part, rest) = bytes.split_at(bytes.len().min(buffer.len as usize));
            buffer.fill(part);
            bytes = rest;
        }
    }

    fn each(self) -> impl Iterator<Item = Buffer> {
        self.0
            .chunks_exact(16)
            .map(bytemuck::pod_read_unaligned)
            .map(|[address, len]: [u64; 2]| Buffer { address, len })
    }
}

impl Buffer {
    fn bytes<'call>(self) -> &'call [u8] {
        if self.address == 0 {
            &[]
        } else {
            // SAFETY: the program has lent this memory for the call.
            unsafe { std::slice::from_raw_parts(self.address as _, self.len as usize) }
        }
    }

    fn fill(self, bytes: &[u8]) {
        if self.address != 0 {
            // SAFETY: the program has lent this memory for the call to fill, and no more is written.
            unsafe {
                std::ptr::copy_nonoverlapping(
                    bytes.as_ptr(),
                    self.address as _,
                    bytes.len().min(self.len as usize),
                )
            };
        }
    }
}
