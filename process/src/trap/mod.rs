//! Catching the system calls that glibc makes, also those inside stdio, which no preloaded symbol sees.
//!
//! An instruction beside each `syscall` is replaced by a jump to a stub. A call that the journal lets pass
//! goes back to that `syscall`, so threads, cancellation and debuggers find glibc's own frame there.

#[cfg(target_arch = "x86_64")]
mod entry;
#[cfg(target_arch = "x86_64")]
mod inline;
#[cfg(target_arch = "x86_64")]
mod patch;

#[cfg(target_arch = "x86_64")]
pub use {inline::install as install_inline, patch::install, patch::install_clock};

#[cfg(not(target_arch = "x86_64"))]
pub fn install() -> Result<(), crate::StartError> {
    Err(crate::StartError::Processor)
}

#[cfg(not(target_arch = "x86_64"))]
pub use install as install_clock;

#[cfg(not(target_arch = "x86_64"))]
pub fn install_inline(_: &crate::loader::Object) -> Result<(), crate::StartError> {
    Ok(())
}
