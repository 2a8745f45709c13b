//! Finding glibc's system calls by the instructions around them, and redirecting them.

use std::ffi::c_void;
use std::ops::Range;

use dalsegno_os::PAGE;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};

use super::entry::{DONE, SPAWN, from_clock_gettime, from_stub};
use crate::error::StartError;
use crate::wanted::SPAWNED;
use crate::{glibc, table};

pub const SYSCALL: [u8; 2] = [0x0f, 0x05];
pub const JUMP_LEN: usize = 5;
const STUB_SIZE: usize = 96;
/// How glibc tests a result: against -4096 or -4095, in 64 bits or in 32.
pub const COMPARISONS: [&[u8]; 4] = [
    b"\x48\x3d\x00\xf0\xff\xff",
    b"\x48\x3d\x01\xf0\xff\xff",
    b"\x3d\x00\xf0\xff\xff",
    b"\x3d\x01\xf0\xff\xff",
];
/// `mov %ecx,%eax`.
const NUMBER_FROM_ECX: &[u8] = b"\x89\xc8";
/// `mov 16(%rsp),%r9`. From glibc 2.41 on, every call that can be cancelled has that, `syscall` and `ret`.
const LAST_ARGUMENT: &[u8] = b"\x4c\x8b\x4c\x24\x10";

/// Offsets into the code. Only whole instructions are moved, and none that depends on its address.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Site {
    /// The jump goes to their start, and the stub runs them before the call.
    before: Range<usize>,
    /// Or the jump replaces the `syscall`, and the stub runs these after the call.
    after: Range<usize>,
}

pub fn install() -> Result<(), StartError> {
    install_at(find)
}

/// For a process that asks the agent without catching its calls. glibc 2.28's own `clock_gettime` crashes until
/// glibc's constructor has run.
pub fn install_clock() -> Result<(), StartError> {
    install_at(|_| Vec::new())
}

fn install_at(find: fn(&[u8]) -> Vec<Site>) -> Result<(), StartError> {
    let clock_gettime = glibc::functions("__clock_gettime").pop().ok_or(StartError::Unknown)?;
    glibc::code().into_iter().try_for_each(|code| {
        // SAFETY: the range is mapped code of glibc's, which stays loaded.
        let sites = find(unsafe { std::slice::from_raw_parts(code.start as *const u8, code.len()) });
        // SAFETY: as above. Constructors run before the program has threads.
        unsafe { redirect(code.clone(), &sites, Some(clock_gettime).filter(|at| code.contains(at))) }
    })
}

fn find(code: &[u8]) -> Vec<Site> {
    let site = |at: usize| {
        let (before, end) = (&code[..at], at + SYSCALL.len());
        if let Some(&[0xb8, low, high @ 0..=1, 0, 0]) = before.last_chunk() {
            table::find(u16::from_le_bytes([low, high]).into())?;
            return Some(Site { before: at - JUMP_LEN..at, after: end..end });
        }
        if let Some(comparison) = COMPARISONS.iter().find(|comparison| code[end..].starts_with(comparison)) {
            return Some(Site { before: at..at, after: end..end + comparison.len() });
        }
        // GCC 8 copies the result before it tests it. The copy and the `syscall` just make room for a jump.
        if let [0x48 | 0x49, 0x89, 0xc0..=0xc7, rest @ ..] = &code[end..]
            && (before.ends_with(NUMBER_FROM_ECX) || COMPARISONS.iter().any(|it| rest.starts_with(it)))
        {
            return Some(Site { before: at..at, after: end..at + JUMP_LEN });
        }
        // A move between registers may stand in between.
        let start = [5, 8]
            .into_iter()
            .filter_map(|back| at.checked_sub(back))
            .find(|&start| code[start..].starts_with(LAST_ARGUMENT) && code.get(end) == Some(&0xc3))?;
        Some(Site { before: start..at, after: end..end })
    };
    memchr::memmem::find_iter(code, &SYSCALL).filter_map(site).collect()
}

/// # Safety
/// `code` is mapped, `sites` were found in it, and no other thread is running it.
unsafe fn redirect(
    code: Range<usize>,
    sites: &[Site],
    clock_gettime: Option<usize>,
) -> Result<(), StartError> {
    let len = (sites.len() + 1) * STUB_SIZE;
    let (first_page, access) = (code.start / PAGE * PAGE, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the address is only a hint, so no existing memory is replaced.
    let area =
        unsafe { rustix::mm::mmap_anonymous(first_page as *mut c_void, len, access, MapFlags::PRIVATE) }?;
    // SAFETY: as the caller promises.
    let original = unsafe { std::slice::from_raw_parts(code.start as *const u8, code.len()) };
    let (mut stubs, mut jumps) =
        (Assembly { origin: area as usize, bytes: Vec::with_capacity(len) }, Vec::new());
    for site in sites {
        let from = code.start + site.before.start;
        jumps.push((from, jump(from, stubs.stub(site, original, code.start)?)?.into()));
    }
    if let Some(from) = clock_gettime {
        jumps.push((from, jump(from, stubs.here())?.into()));
        stubs.jump_far(from_clock_gettime as *const () as usize);
    }
    // SAFETY: the stubs fit their area, and each jump replaces whole instructions that its stub has taken over.
    unsafe { stubs.install(code, &jumps) }
}

pub fn jump(from: usize, to: usize) -> Result<[u8; JUMP_LEN], StartError> {
    let distance =
        i32::try_from(to.wrapping_sub(from + JUMP_LEN) as isize).map_err(|_| StartError::OutOfReach)?;
    let [a, b, c, d] = distance.to_le_bytes();
    Ok([0xe9, a, b, c, d])
}

pub struct Assembly {
    pub origin: usize,
    pub bytes: Vec<u8>,
}

impl Assembly {
    /// Puts the stubs in their place, and the jumps into the code.
    ///
    /// # Safety
    /// The origin is that of a writable mapping with room for them, the jumps lie in `code`, and no other thread runs that.
    pub unsafe fn install(self, code: Range<usize>, jumps: &[(usize, Vec<u8>)]) -> Result<(), StartError> {
        let (first_page, runnable) = (code.start / PAGE * PAGE, MprotectFlags::READ | MprotectFlags::EXEC);
        // SAFETY: as the caller promises. The code stays runnable throughout, as copying may use it.
        unsafe {
            (self.origin as *mut u8).copy_from(self.bytes.as_ptr(), self.bytes.len());
            rustix::mm::mprotect(self.origin as _, self.bytes.len(), runnable)?;
            rustix::mm::mprotect(first_page as _, code.end - first_page, runnable | MprotectFlags::WRITE)?;
            jumps.iter().for_each(|(at, jump)| (*at as *mut u8).copy_from(jump.as_ptr(), jump.len()));
            Ok(rustix::mm::mprotect(first_page as _, code.end - first_page, runnable)?)
        }
    }

    /// Goes to `entry`, with `r11` pointing to the stub that begins at the offset `start`.
    pub fn enter(&mut self, start: usize, entry: usize) {
        // lea r11, [start]
        let back = (start as i32) - (self.bytes.len() as i32 + 7);
        self.bytes.extend([&[0x4c, 0x8d, 0x1d], &back.to_le_bytes()[..]].concat());
        self.jump_far(entry);
    }

    /// Returns where the site is to jump.
    fn stub(&mut self, site: &Site, code: &[u8], base: usize) -> Result<usize, StartError> {
        let start = self.bytes.len();
        let syscall = if site.before.is_empty() { 0 } else { base + site.before.end };
        self.bytes.extend([base + site.after.end, syscall].map(usize::to_le_bytes).as_flattened());
        self.bytes.extend(&code[site.after.clone()]);
        self.bytes.extend(jump(self.here(), base + site.after.end)?);
        self.bytes.resize(start + SPAWN, 0xcc);
        // syscall; test rax, rax; jz DONE
        self.bytes.extend([0x0f, 0x05, 0x48, 0x85, 0xc0, 0x74, DONE.wrapping_sub(SPAWN + 7) as u8]);
        // shl rax, 32; or rax, SPAWNED; jmp over the moved instructions
        self.bytes.extend([&[0x48, 0xc1, 0xe0, 32, 0x48, 0x0d], &SPAWNED.to_le_bytes()[..]].concat());
        self.bytes.extend([0xeb, site.before.len() as u8]);
        let entrance = self.here();
        self.bytes.extend(&code[site.before.clone()]);
        self.enter(start, from_stub as *const () as usize);
        self.bytes.resize(start + STUB_SIZE, 0xcc);
        Ok(entrance)
    }

    fn jump_far(&mut self, to: usize) {
        self.bytes.extend([&[0xff, 0x25, 0, 0, 0, 0], &to.to_le_bytes()[..]].concat());
    }

    pub fn here(&self) -> usize {
        self.origin + self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_make_a_call_is_found_and_nothing_else() {
        let found =
            |code: &[u8]| find(code).into_iter().map(|site| (site.before, site.after)).collect::<Vec<_>>();
        assert_eq!(found(b"\xb8\x01\0\0\0\x0f\x05\xc3"), [(0..5, 7..7)]);
        assert_eq!(found(b"\x31\xc0\x0f\x05\x48\x3d\x00\xf0\xff\xff"), [(2..2, 4..10)]);
        assert_eq!(found(b"\x4c\x8b\x4c\x24\x10\x4c\x89\xd9\x0f\x05\xc3"), [(0..8, 10..10)]);
        assert_eq!(found(b"\x53\x0f\x05\x48\x89\xc2\x48\x3d\x00\xf0\xff\xff"), [(1..1, 3..6)]);
        assert_eq!(found(b"\x89\xc8\x0f\x05\x48\x89\xc7\xc3"), [(2..2, 4..7)]);
        assert_eq!(found(b"\xe8\x01\x00\x0f\x05\x48\x89\xc7\xc3"), []);
        // brk is not in the table, and the last is part of an address.
        assert_eq!(found(b"\xb8\x0c\0\0\0\x0f\x05\x48\x3d\x00\xf0\xff\xff\xe8\x0f\x05\0\0"), []);
    }
}
