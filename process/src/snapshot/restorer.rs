//! Turning a new process of the same program into a snapshot.
//!
//! All of its memory is replaced, this code too. So the system calls are listed first, in a place that neither
//! process uses, beside a few instructions that make them.

use std::arch::naked_asm;
use std::convert::Infallible;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dalsegno_os::PAGE;
use dalsegno_os::mappings::{self, Mapping};
use dalsegno_recovery::enrolment::Failure;
use rustix::io::Errno;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};
use serde::{Deserialize, Serialize};

use super::error::Misfit;
use super::file::{self, Header};
use super::layout::{self, Backing, Pages, Region};
use super::threads;
use crate::call::Call;
use crate::launch::Launch;
use crate::signals::Blocked;

/// Names the snapshot, for a process that has started again in order to be rid of its threads.
pub const RESTORE_VARIABLE: &str = "_DALSEGNO_SNAPSHOT";
const FAILED: &str = "dalsegno: the kernel refuses the memory or the threads of this rank's snapshot\n";
const OWN_FAILURE: u64 = 125;
/// The search for the restorer's place begins here, far from where the kernel puts anything.
const FIRST_PLACE: usize = 0x2a00_0000_0000;
const END_OF_MEMORY: usize = 0x7fff_ffff_f000;
const STACK: usize = 64 << 10;
/// The result of a step that may fail.
const ANY: u64 = 1 << 63;

/// The function in the image that takes over, with its first argument. The second is a [`Parcel`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Entrance {
    pub function: u64,
    pub argument: u64,
}

/// The restorer's memory, and the new process's environment in there: each an address and a length.
type Parcel = [[usize; 2]; 2];
/// A call's number, its arguments, and the result that it must have. A negative number ends the list.
type Step = [u64; 8];

/// The restorer's memory is its code, room for the kernel's mappings to pass through, its stack, and this.
struct Script {
    place: Range<usize>,
    /// What the steps point to, and where that will be.
    data: Vec<u8>,
    data_at: usize,
    steps: Vec<Step>,
}

/// `is_read_only` if no file may be changed.
pub fn restore(launch: &Launch, path: &Path, is_read_only: bool) -> ! {
    let Err(why) = become_image(launch, path, is_read_only);
    launch.agent.fail(match why {
        Misfit::Gone(_) => Failure::Unrepeatable(format!("its snapshot cannot be restored, as {why}")),
        _ => Failure::Misfit(why.to_string()),
    })
}

/// Frees the restorer's memory.
///
/// # Safety
/// `parcel` is what the restorer has passed, and no thread is on its stack.
pub unsafe fn take_environment(parcel: u64) -> Vec<u8> {
    // SAFETY: the restorer has put it there, with the bytes that it names.
    unsafe {
        let [[place, size], [start, len]] = (parcel as *const Parcel).read_unaligned();
        let environment = std::slice::from_raw_parts(start as *const u8, len).to_vec();
        let _ = rustix::mm::munmap(place as *mut _, size);
        environment
    }
}

/// For the restored code, before it can reach the agent.
pub fn give_up() -> ! {
    loop {
        last_words(FAILED.as_ptr() as u64).iter().for_each(|call| _ = call.make());
    }
}

fn last_words(text: u64) -> [Call; 2] {
    [
        Call::new(libc::SYS_write, [2, text, FAILED.len() as u64]),
        Call::new(libc::SYS_exit_group, [OWN_FAILURE]),
    ]
}

fn become_image(launch: &Launch, path: &Path, is_read_only: bool) -> Result<Infallible, Misfit> {
    let environment = std::fs::read("/proc/self/environ").map_err(|_| Errno::ACCESS)?;
    if dalsegno_os::numbers_in(c"/proc/self/task").len() > 1 {
        return start_again(&environment, path, is_read_only);
    }
    let file = file::open(path)?;
    let (header, first_batch) = Header::read(&file)?;
    header.check(launch.own_folder()).and_then(|()| header.check_data())?;
    let (runs, present) = (file::runs(&file, first_batch)?, mappings::all());
    let paths = header.files.iter().map(|file| file.find(launch.own_folder()).ok_or(Misfit::Format));
    let paths: Vec<_> = paths.collect::<Result<_, _>>()?;

    let text: usize = paths.iter().map(|path| path.as_os_str().len() + 1).sum();
    let most_steps = runs.len() + 12 * header.regions.len() + 32;
    let mut script =
        Script::new(&header.regions, environment.len() + text + most_steps * size_of::<Step>() + PAGE)?;
    let parcel: Parcel =
        [[script.place.start, script.place.len()], [script.put(&environment) as usize, environment.len()]];
    let (parcel, words) = (script.put(bytemuck::bytes_of(&parcel)), script.put(FAILED.as_bytes()));
    let failure = script.put(bytemuck::bytes_of(&last_words(words).map(|call| step(call, ANY))));
    let names: Vec<_> =
        paths.iter().map(|path| script.put(&[path.as_os_str().as_bytes(), b"\0"].concat())).collect();

    // A debugger may have set breakpoints in these.
    let is_there = |region: &&Region| {
        let Backing::File { file, offset, .. } = region.backing else { return false };
        let is_it = |mapping: &&Mapping| {
            (&mapping.addresses, mapping.offset, mapping.access.bits())
                == (&region.addresses, offset, region.access)
        };
        let has_file =
            |mapping: &Mapping| rustix::fs::stat(&paths[file]).is_ok_and(|it| it.st_ino == mapping.inode);
        region.access == (ProtFlags::READ | ProtFlags::EXEC).bits()
            && region.pages == Pages::None
            && present.iter().find(is_it).is_some_and(has_file)
    };
    let (kept, new): (Vec<_>, Vec<_>) = header.regions.iter().partition(is_there);
    script.clear(&present, &header.regions, &kept)?;
    let free = rustix::io::fcntl_dupfd_cloexec(&file, 0)?.as_raw_fd() as u64;
    let new = new.into_iter().filter(|region| region.backing != Backing::Kernel);
    new.clone().for_each(|region| script.map(region, (&names, free), is_read_only));
    script.fill(&file, &runs, new);
    script.run(header.entrance, parcel, failure)
}

/// `exec` ends the other threads. It returns only if it fails.
fn start_again(environment: &[u8], path: &Path, is_read_only: bool) -> Result<Infallible, Misfit> {
    let arguments = std::fs::read("/proc/self/cmdline").map_err(|_| Errno::ACCESS)?;
    let setting =
        [RESTORE_VARIABLE.as_bytes(), b"=", &[b'0' + u8::from(is_read_only)], path.as_os_str().as_bytes()];
    let environment = [&setting.concat(), &b"\0"[..], environment].concat();
    let [arguments, environment] = [&arguments, &environment].map(|text| crate::launch::string_table(text));
    let tables = [c"/proc/self/exe".as_ptr() as u64, arguments.as_ptr() as u64, environment.as_ptr() as u64];
    Err(Errno::from_raw_os_error(-Call::new(libc::SYS_execve, tables).make() as i32).into())
}

impl Script {
    /// With room for so much data, the steps included.
    fn new(regions: &[Region], room: usize) -> Result<Self, Misfit> {
        let kernels = regions.iter().filter(|region| region.backing == Backing::Kernel);
        let data_at = PAGE + kernels.map(|region| region.addresses.len()).sum::<usize>() + STACK;
        let size = (data_at + room).next_multiple_of(PAGE);
        let after = |start: usize, Region { addresses, .. }: &Region| {
            if addresses.start < start + size && start < addresses.end { addresses.end } else { start }
        };
        let start = regions.iter().fold(FIRST_PLACE, after);
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        // SAFETY: the address is only a hint, so no existing memory is replaced.
        if unsafe { rustix::mm::mmap_anonymous(start as *mut _, size, access, flags) }? as usize != start {
            return Err(Errno::EXIST.into());
        }
        Ok(Self { place: start..start + size, data: Vec::new(), data_at: start + data_at, steps: Vec::new() })
    }

    /// Returns the address that these bytes will have.
    fn put(&mut self, bytes: &[u8]) -> u64 {
        self.data.extend(bytes);
        (self.data_at + self.data.len() - bytes.len()) as u64
    }

    fn add<const N: usize>(&mut self, number: libc::c_long, arguments: [u64; N], result: u64) {
        self.steps.push(step(Call::new(number, arguments), result));
    }

    /// Unmaps all but what is `kept`, and moves the kernel's mappings to where glibc knows them.
    fn clear(&mut self, present: &[Mapping], regions: &[Region], kept: &[&Region]) -> Result<(), Misfit> {
        let from: Vec<_> =
            present.iter().filter(|it| layout::is_kernels(it)).map(|it| it.addresses.clone()).collect();
        let to: Vec<_> = regions
            .iter()
            .filter(|it| it.backing == Backing::Kernel)
            .map(|it| it.addresses.clone())
            .collect();
        if !from.iter().map(Range::len).eq(to.iter().map(Range::len)) {
            return Err(Misfit::Kernel);
        }
        let next = |end: &mut usize, part: &Range<usize>| {
            *end += part.len();
            Some(*end - part.len()..*end)
        };
        let between: Vec<_> = from.iter().scan(self.place.start + PAGE, next).collect();
        let mut staying: Vec<_> =
            kept.iter().map(|region| region.addresses.clone()).chain([self.place.clone()]).collect();
        if from == to {
            staying.extend(to.clone());
        } else {
            self.move_all(&from, &between);
        }
        staying.sort_by_key(|addresses| addresses.start);
        let starts = [0].into_iter().chain(staying.iter().map(|addresses| addresses.end));
        let ends = staying.iter().map(|addresses| addresses.start).chain([END_OF_MEMORY]);
        for (start, end) in starts.zip(ends).filter(|(start, end)| start < end) {
            self.add(libc::SYS_munmap, [start as u64, (end - start) as u64], 0);
        }
        if from != to {
            self.move_all(&between, &to);
        }
        Ok(())
    }

    fn move_all(&mut self, from: &[Range<usize>], to: &[Range<usize>]) {
        for (from, to) in from.iter().zip(to) {
            let (len, flags, to) =
                (from.len() as u64, (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64, to.start as u64);
            self.add(libc::SYS_mremap, [from.start as u64, len, len, flags, to], to);
        }
    }

    /// `names` are those of the files, and `free` is the descriptor that an `open` gets.
    fn map(&mut self, region: &Region, (names, free): (&[u64], u64), is_read_only: bool) {
        let (start, len) = (region.addresses.start as u64, region.addresses.len() as u64);
        let access = if region.pages == Pages::None {
            region.access
        } else {
            (ProtFlags::READ | ProtFlags::WRITE).bits()
        };
        let mut flags = region.flags | libc::MAP_FIXED;
        if let Backing::File { file, offset, is_writable } = region.backing {
            if is_writable && is_read_only {
                flags = flags & !libc::MAP_SHARED | libc::MAP_PRIVATE;
            }
            let mode = if is_writable && !is_read_only { libc::O_RDWR } else { libc::O_RDONLY };
            self.add(libc::SYS_open, [names[file], mode as u64], free);
            self.add(libc::SYS_mmap, [start, len, access.into(), flags as u64, free, offset], start);
            self.add(libc::SYS_close, [free], 0);
        } else {
            self.add(
                libc::SYS_mmap,
                [start, len, access.into(), (flags | libc::MAP_ANONYMOUS) as u64, u64::MAX],
                start,
            );
        }
        region
            .advice
            .iter()
            .for_each(|&advice| self.add(libc::SYS_madvise, [start, len, advice as u64], ANY));
    }

    fn fill<'a>(
        &mut self,
        file: &File,
        runs: &[(Range<u64>, u64)],
        regions: impl Iterator<Item = &'a Region>,
    ) {
        let file = file.as_raw_fd() as u64;
        for (Range { start, end }, at) in runs {
            self.add(libc::SYS_pread64, [file, *start, end - start, *at], end - start);
        }
        for Region { addresses, access, .. } in regions.filter(|region| region.pages != Pages::None) {
            self.add(
                libc::SYS_mprotect,
                [addresses.start as u64, addresses.len() as u64, (*access).into()],
                0,
            );
        }
        self.add(libc::SYS_close, [file], 0);
    }

    /// `failure` is the address of the steps that follow a wrong result.
    fn run(
        mut self,
        Entrance { function, argument }: Entrance,
        parcel: u64,
        failure: u64,
    ) -> Result<Infallible, Misfit> {
        /// More than [`interpret`] takes.
        const CODE: usize = 256;
        self.add(-1, [], 0);
        let steps = std::mem::take(&mut self.steps);
        let (steps, code) = (self.put(bytemuck::cast_slice(&steps)), self.place.start as *mut u8);
        let _blocked = Blocked::all();
        // The kernel would go on writing to this thread's variables.
        if self.data_at + self.data.len() > self.place.end || !threads::register_sequences(false) {
            return Err(Errno::INVAL.into());
        }
        // SAFETY: the place is the restorer's, and all this fits. No other thread runs and no signal comes, so nothing
        // uses the memory that the steps replace.
        unsafe {
            code.copy_from(interpret as *const u8, CODE);
            (self.data_at as *mut u8).copy_from(self.data.as_ptr(), self.data.len());
            rustix::mm::mprotect(code.cast(), PAGE, MprotectFlags::READ | MprotectFlags::EXEC)?;
            let copy =
                std::mem::transmute::<*mut u8, extern "C" fn(u64, u64, u64, u64, u64, usize) -> !>(code);
            copy(steps, failure, function, argument, parcel, self.data_at)
        }
    }
}

fn step(Call { number, args: [a, b, c, d, e, f] }: Call, result: u64) -> Step {
    [number, a, b, c, d, e, f, result]
}

/// It runs at any address, and uses no memory but the steps.
#[unsafe(naked)]
unsafe extern "C" fn interpret(
    steps: u64,
    failure: u64,
    function: u64,
    argument: u64,
    parcel: u64,
    stack: usize,
) -> ! {
    naked_asm!(
        "mov rbx, rdi
        mov r15, rsi
        mov r12, rdx
        mov r13, rcx
        mov r14, r8
        mov rsp, r9
        2:
        mov rax, [rbx]
        test rax, rax
        js 3f
        mov rdi, [rbx + 8]
        mov rsi, [rbx + 16]
        mov rdx, [rbx + 24]
        mov r10, [rbx + 32]
        mov r8, [rbx + 40]
        mov r9, [rbx + 48]
        syscall
        mov rcx, [rbx + 56]
        add rbx, 64
        test rcx, rcx
        js 2b
        cmp rax, rcx
        cmovne rbx, r15
        jmp 2b
        3:
        mov rdi, r13
        mov rsi, r14
        xor ebp, ebp
        call r12"
    )
}
