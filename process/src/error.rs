//! Why a process can have no journal.

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the journal needs an x86-64 processor")]
    Processor,
    #[error("the C library's code cannot be changed: {0}")]
    Protected(#[from] rustix::io::Errno),
    #[error("there is no free memory near the C library")]
    OutOfReach,
    #[error("this C library makes its calls in a way that the journal does not know")]
    Unknown,
    #[error("{} makes system calls that bypass the C library, in a way that cannot be caught", .0.display())]
    Inline(std::path::PathBuf),
    #[error("the journal cannot reach the agent: {0}")]
    Agent(#[from] std::io::Error),
}
