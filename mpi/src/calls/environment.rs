//! Starting and ending, and questions about the library and the machine.

use std::sync::OnceLock;

use dalsegno_core::Group;
use dalsegno_runtime::{Turn, this_thread};

use super::prelude::*;
use crate::objects::{Handler, INFOS};
use crate::process::{self, Phase};

/// The thread that initialized, and the level that it was given.
static THREADS: OnceLock<(usize, ThreadLevel)> = OnceLock::new();

pub fn init(_argc: Out<i32>, _argv: Opaque) -> Result<()> {
    begin(MPI_THREAD_SINGLE)
}

pub fn init_thread(
    _argc: Out<i32>,
    _argv: Opaque,
    required: ThreadLevel,
    provided: Out<ThreadLevel>,
) -> Result<()> {
    let level = if let ThreadLevel::Number(..0) = required {
        MPI_THREAD_SINGLE
    } else {
        required.min(MPI_THREAD_MULTIPLE)
    };
    // MPICH lets this one be null.
    let _ = provided.set(level);
    begin(level)
}

fn begin(level: ThreadLevel) -> Result<()> {
    ensure!(!process::has_reached(Phase::Running), MPI_ERR_OTHER, "MPI can be initialized only once");
    let _turn = (level == MPI_THREAD_MULTIPLE).then(Turn::require);
    let member = process::join()?;
    if level == MPI_THREAD_MULTIPLE {
        member.runtime.wake_for_turns()?;
    }
    let groups = [
        (MPI_COMM_WORLD, "MPI_COMM_WORLD", Group::world(member.rank, member.size)),
        (MPI_COMM_SELF, "MPI_COMM_SELF", Group::alone(member.rank)),
    ];
    for (handle, name, group) in groups {
        let comm = Comm::new(group, None, Handler::new(MPI_ERRORS_ARE_FATAL)?)?;
        COMMS.predefine(handle, Comm { name: Vec::from(name).into(), ..comm });
    }
    INFOS.get(MPI_INFO_ENV)?.borrow_mut().push(("maxprocs".into(), member.size.to_string().into()));
    THREADS.get_or_init(|| (this_thread(), level));
    super::attributes::predefine_keys(member.size);
    process::reach(Phase::Running);
    Ok(())
}

pub fn finalize() -> Result<()> {
    let comms = [COMMS.get(MPI_COMM_SELF)?, COMMS.get(MPI_COMM_WORLD)?];
    // The other ranks wait for this one, whatever its own callbacks return.
    let cleared = comms.each_ref().map(|comm| comm.attributes.clear(comm.handle));
    if !super::sessions::have_been_used() {
        process::leave()?;
    }
    process::reach(Phase::Finalized);
    comms.iter().for_each(|comm| _ = COMMS.release(comm));
    let failed = cleared.into_iter().zip(comms).find_map(|(result, comm)| Some(result.err()?.on(Some(comm))));
    failed.map_or(Ok(()), Err)
}

pub fn abort(_comm: CommHandle, errorcode: i32) -> Result<()> {
    process::die(errorcode, format_args!("MPI_Abort was called with code {errorcode}"))
}

pub fn initialized(flag: Out<i32>) -> Result<()> {
    flag.set(process::has_reached(Phase::Running).into())
}

pub fn finalized(flag: Out<i32>) -> Result<()> {
    flag.set(process::has_reached(Phase::Finalized).into())
}

pub fn query_thread(provided: Out<ThreadLevel>) -> Result<()> {
    provided.set(threads()?.1)
}

pub fn is_thread_main(flag: Out<i32>) -> Result<()> {
    flag.set((threads()?.0 == this_thread()).into())
}

fn threads() -> Result<(usize, ThreadLevel)> {
    THREADS.get().copied().ok_or_else(|| failure!(MPI_ERR_OTHER, "MPI_Init has not been called"))
}

pub fn get_version(version: Out<i32>, subversion: Out<i32>) -> Result<()> {
    version.set(4).and(subversion.set(0))
}

pub fn get_library_version(version: TextOut, resultlen: Out<i32>) -> Result<()> {
    let (own, abi) = (env!("CARGO_PKG_VERSION"), Abi::current().owner().trim_start_matches("the "));
    let text = format!("Dalsegno {own}: MPI 4.0 with the {abi} binary interface");
    resultlen.set(version.set(MPI_MAX_LIBRARY_VERSION_STRING.get(), text.as_bytes())?)
}

pub fn abi_get_version(major: Out<i32>, minor: Out<i32>) -> Result<()> {
    let version = if Abi::current() == Abi::Standard { [1, 0] } else { [-1, -1] };
    major.set(version[0]).and(minor.set(version[1]))
}

pub fn abi_get_info(info: Out<InfoHandle>) -> Result<()> {
    if Abi::current() != Abi::Standard {
        return info.set(MPI_INFO_NULL);
    }
    let sizes = ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"].map(|key| (key.into(), "8".into()));
    info.set(INFOS.insert(Vec::from(sizes).into())?.handle)
}

pub fn get_processor_name(name: TextOut, resultlen: Out<i32>) -> Result<()> {
    // SAFETY: all zeros is a valid value, and the call fills it with C strings. The journal sees only glibc's calls.
    let mut system: libc::utsname = unsafe { std::mem::zeroed() };
    // SAFETY: as above.
    let node = unsafe {
        {
            libc::uname(&mut system);
            std::ffi::CStr::from_ptr(system.nodename.as_ptr())
        }
    };
    // A program that sends the whole array must send the same bytes in every run.
    resultlen.set(name.set_whole(MPI_MAX_PROCESSOR_NAME.get(), node.to_bytes())?)
}

/// Nothing is known of the hardware.
pub fn get_hw_resource_info(hw_info: Out<InfoHandle>) -> Result<()> {
    super::info_create(hw_info)
}

pub fn wtime() -> f64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the place is valid, and this clock always exists.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    (now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64) as f64 * 1e-9
}

pub fn wtick() -> f64 {
    1e-9
}

pub fn alloc_mem(size: i64, info: InfoHandle, baseptr: Opaque) -> Result<()> {
    ensure!(size >= 0, MPI_ERR_ARG, "the size {size} is negative");
    super::info::check_hints(info)?;
    baseptr.set(0, Width::Pointer)?;
    // Zeroed, so that bytes which are sent before they are set are the same in every run.
    // SAFETY: it has no precondition.
    let memory = unsafe { libc::calloc(size.max(1) as usize, 1) };
    ensure!(!memory.is_null(), MPI_ERR_NO_MEM, "{size} bytes are not to be had");
    baseptr.set(Address::of(memory).value(), Width::Pointer)
}

pub fn free_mem(base: Address) -> Result<()> {
    // SAFETY: the program promises that it came from `alloc_mem`.
    unsafe { libc::free(base.pointer().cast()) };
    Ok(())
}

/// It is there for profiling libraries to replace.
pub fn pcontrol(_level: i32) -> Result<()> {
    Ok(())
}
