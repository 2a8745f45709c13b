//! Standard input of a rank that may take checkpoints. Its place there is what it has read from the agent's pipe,
//! so no buffer of the program's may read ahead.

use std::os::fd::RawFd;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::FileType;

use crate::call::{Call, borrowed};
use crate::host::Host;
use crate::loader;
use crate::table::Transfer;

/// The same read for one byte, if it must not take more.
pub fn one_byte(host: Option<&Host>, call: &Call, transfer: Transfer) -> Option<Call> {
    static WILL_RESTORE: LazyLock<bool> = LazyLock::new(|| loader::program_imports(c"dalsegno_restore"));
    let buffers = call.buffers(transfer.is_vector);
    let is_exact = || host.map_or_else(|| *WILL_RESTORE, |host| host.is_input_exact.load(Relaxed));
    if buffers.len() <= 1 || transfer.offset(call).is_some() || !is_exact() || !is_input(call.int(0)) {
        return None;
    }
    let first = buffers.parts(1).find(|part| !part.is_empty())?;
    Some(Call::new(libc::SYS_read, [call.args[0], first.as_ptr() as u64, 1]))
}

fn is_input(descriptor: RawFd) -> bool {
    let pipe = |descriptor| {
        let status = rustix::fs::fstat(borrowed(descriptor)).ok()?;
        FileType::from_raw_mode(status.st_mode).is_fifo().then_some(status.st_ino)
    };
    pipe(descriptor).is_some_and(|inode| descriptor == 0 || pipe(0) == Some(inode))
}
