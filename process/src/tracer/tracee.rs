//! A thread that stands still for its tracer.

use std::os::fd::{OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use libc::user_regs_struct as Registers;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::call::Call;
use crate::record::to_path;

/// What these mean depends on who asks. The second of each pair is from the thread's folder in /proc.
const OWN_PATHS: [(&str, &str); 5] = [
    ("/proc/self", ""),
    ("/proc/thread-self", ""),
    ("/dev/fd", "fd"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tracee(pub i32);

impl Tracee {
    /// For a request that takes a number, or none.
    pub fn request(self, request: libc::c_uint, number: i32) -> bool {
        self.ptrace(request).with(3, number as u64).make() == 0
    }

    pub fn registers(self) -> Option<Registers> {
        // SAFETY: it is all integers.
        let mut registers: Registers = unsafe { std::mem::zeroed() };
        (self.ptrace(libc::PTRACE_GETREGS).with_address_of(3, &mut registers).make() == 0)
            .then_some(registers)
    }

    pub fn set_registers(self, mut registers: Registers) {
        self.ptrace(libc::PTRACE_SETREGS).with_address_of(3, &mut registers).make();
    }

    /// After an `exec`, the id that the thread had before.
    pub fn former_self(self) -> Self {
        let mut id = self.0 as u64;
        self.ptrace(libc::PTRACE_GETEVENTMSG).with_address_of(3, &mut id).make();
        Self(id as i32)
    }

    pub fn in_proc(self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/{}", self.0)).join(name)
    }

    /// Fewer bytes if its memory ends first.
    pub fn read(self, address: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let count = if len == 0 {
            0
        } else {
            rustix::io::pread(self.open("mem", OFlags::RDONLY)?, &mut bytes[..], address)?
        };
        bytes.truncate(count);
        Ok(bytes)
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> Result<()> {
        rustix::io::pwrite(self.open("mem", OFlags::WRONLY)?, bytes, address).map(drop)
    }

    /// Empty for null.
    pub fn string(self, address: u64) -> Result<Vec<u8>> {
        let mut bytes = self.read(address, if address == 0 { 0 } else { libc::PATH_MAX as usize })?;
        bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(0));
        Ok(bytes)
    }

    /// What it means by this path from this folder's descriptor, from the root.
    pub fn absolute(self, folder: RawFd, path: &[u8]) -> Result<PathBuf> {
        let path = to_path(path);
        let own = |(start, inside): (&str, &str)| {
            Some(
                self.in_proc(inside)
                    .components()
                    .chain(path.strip_prefix(start).ok()?.components())
                    .collect(),
            )
        };
        if path.is_absolute() {
            return Ok(OWN_PATHS.into_iter().find_map(own).unwrap_or_else(|| path.into()));
        }
        let folder = rustix::fs::readlink(self.in_proc(link_to(folder)), Vec::new())?;
        Ok(to_path(folder.as_bytes()).join(path))
    }

    /// It only names the file, and so needs no permission and ends no lease.
    pub fn file(self, descriptor: RawFd) -> Result<OwnedFd> {
        self.open(&link_to(descriptor), OFlags::PATH)
    }

    /// The offset and the flags of a descriptor.
    pub fn state_of(self, descriptor: RawFd) -> Result<(u64, i32)> {
        let mut text = [0; 128];
        let count = rustix::io::read(self.open(&format!("fdinfo/{descriptor}"), OFlags::RDONLY)?, &mut text)?;
        let text = String::from_utf8_lossy(&text[..count]);
        let field = |name, radix| {
            u64::from_str_radix(text.lines().find_map(|line| line.strip_prefix(name))?.trim(), radix).ok()
        };
        field("pos:", 10)
            .zip(field("flags:", 8))
            .map(|(offset, flags)| (offset, flags as i32))
            .ok_or(Errno::INVAL)
    }

    /// Whether its paths mean other files than the tracer's do.
    pub fn is_in_a_container(self) -> bool {
        let identity =
            |path: PathBuf| rustix::fs::stat(path).ok().map(|status| (status.st_dev, status.st_ino));
        ["ns/mnt", "root"].into_iter().any(|name| {
            identity(self.in_proc(name))
                .is_some_and(|its| Some(its) != identity(Path::new("/proc/self").join(name)))
        })
    }

    fn open(self, name: &str, flags: OFlags) -> Result<OwnedFd> {
        rustix::fs::open(self.in_proc(name), flags | OFlags::CLOEXEC, Mode::empty())
    }

    fn ptrace(self, request: libc::c_uint) -> Call {
        Call::new(libc::SYS_ptrace, [request.into(), self.0 as u64])
    }
}

fn link_to(descriptor: RawFd) -> String {
    if descriptor == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{descriptor}") }
}
