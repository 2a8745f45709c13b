//! The buffers for buffered sends. Only their sizes are used, as such a send goes into the log.

use std::cell::Cell;

use crate::abi::*;
use crate::failure::{Result, ensure, length};
use crate::serialized::Serialized;

/// That of the whole process.
pub static ATTACHED: Serialized<SendBuffer> = Serialized(SendBuffer(Cell::new(None)));

/// The address and the size.
#[derive(Default)]
pub struct SendBuffer(Cell<Option<(i64, usize)>>);

impl SendBuffer {
    pub fn attach(&self, buffer: Address, size: i64) -> Result<()> {
        let size = if is_automatic(buffer.value()) { 0 } else { buffer.bytes(length(size)?)?.len() };
        ensure!(self.0.get().is_none(), MPI_ERR_BUFFER, "a buffer is attached already");
        self.0.set(Some((buffer.value(), size)));
        Ok(())
    }

    pub fn detach(&self, buffer_addr: Opaque, size: Out<i64>) -> Result<()> {
        let (size, (buffer, len)) = (size.cell()?, self.0.get().unwrap_or_default());
        buffer_addr.set(buffer, Width::Pointer)?;
        size.set(len as i64);
        self.0.take();
        Ok(())
    }

    /// `None` if none is attached.
    pub fn room(&self) -> Option<usize> {
        self.0.get().map(|(buffer, size)| if is_automatic(buffer) { usize::MAX } else { size })
    }
}

/// `MPI_BUFFER_AUTOMATIC`, in MPICH's ABI and in the standard's.
fn is_automatic(address: i64) -> bool {
    address.unsigned_abs() == 2
}
