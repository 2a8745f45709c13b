//! System V shared memory, semaphores and message queues, and POSIX message queues. The kernel keeps their contents
//! through a rank's death, and no record holds them.

use crate::call::Call;
use crate::table::Ipc;

/// What a rank has used of them.
#[derive(Default)]
pub struct Used {
    /// A snapshot would know it by its id, and find there what an abandoned run has left.
    pub semaphore_or_queue: bool,
    /// So would a start-up, by its key or name.
    pub lasting: Option<&'static str>,
}

/// Whether the call gives the process a way to change an object that a later run would find again by its key or name.
pub fn opens_a_lasting_object(call: &Call, ipc: Ipc) -> bool {
    match ipc {
        Ipc::Find => call.int(0) != libc::IPC_PRIVATE,
        Ipc::OpenQueue => true,
        Ipc::Attach => call.int(2) & libc::SHM_RDONLY == 0 && is_lasting_segment(call.int(0)),
        Ipc::Use => false,
    }
}

/// shmctl(2): one that is marked for removal has lost its key. One that has been let go may have been so at a snapshot.
fn is_lasting_segment(id: i32) -> bool {
    // SAFETY: it is all integers.
    let mut status: libc::shmid_ds = unsafe { std::mem::zeroed() };
    Call::new(libc::SYS_shmctl, [id as u64, libc::IPC_STAT as u64]).with_address_of(2, &mut status).make();
    status.shm_perm.__key != libc::IPC_PRIVATE || status.shm_nattch == 0 && status.shm_dtime != 0
}
