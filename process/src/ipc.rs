//! System V shared memory, semaphores and message queues, and POSIX message queues. The kernel keeps their contents
//! through a rank's death, and no record holds them.

use crate::call::Call;
use crate::table::Ipc;

/// Whether the call gives the process a way to change an object that a later run would find again by its key or name.
pub fn opens_a_lasting_object(call: &Call, ipc: Ipc) -> bool {
    match ipc {
        Ipc::Find => call.int(0) != libc::IPC_PRIVATE,
        Ipc::OpenQueue => true,
        Ipc::Attach => {
            call.int(2) & libc::SHM_RDONLY == 0 && key_of_segment(call.int(0)) != libc::IPC_PRIVATE
        }
        Ipc::Use => false,
    }
}

/// shmctl(2): one that is marked for removal has lost its key.
fn key_of_segment(id: i32) -> libc::key_t {
    // The key comes first.
    let mut status = [libc::IPC_PRIVATE; size_of::<libc::shmid_ds>() / size_of::<libc::key_t>()];
    Call::new(libc::SYS_shmctl, [id as u64, libc::IPC_STAT as u64]).with_address_of(2, &mut status).make();
    status[0]
}
