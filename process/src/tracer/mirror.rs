//! A tracee's call as the tracer would make it, with copies of what its arguments stand for. It is never made.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use dalsegno_undo::MOST_DIGESTED;
use rustix::fs::FileType;
use rustix::io::Result;

use super::tracee::Tracee;
use crate::call::Call;
use crate::files::{open_flags, would_change};
use crate::table::{Kind, Object, Row};
use crate::undo::appends;

pub struct Mirror {
    pub call: Call,
    /// The tracee's descriptor, if its offset will tell where a write has ended.
    pub moves: Option<RawFd>,
    tracee: Tracee,
    memory: Vec<Vec<u8>>,
    files: Vec<OwnedFd>,
}

impl Mirror {
    /// `None` if the call changes no file.
    pub fn of(tracee: Tracee, call: &Call, row: &Row) -> Result<Option<Self>> {
        let mut mirror = Self::new(tracee, call);
        match row.kind {
            Kind::Open(object, fixed) if would_change(open_flags(call, object, fixed).0) => {
                mirror.name(object)?
            }
            Kind::Change(objects, _) => {
                objects.iter().try_for_each(|&object| mirror.name(object))?;
                mirror.copy_details(row)?;
            }
            Kind::Write(transfer) => {
                let Some((file, offset, flags)) = mirror.writable(call.int(0))? else { return Ok(None) };
                let appends = flags & libc::O_APPEND != 0 || appends(call);
                mirror.moves = transfer.offset(call).is_none().then_some(call.int(0));
                let vector = mirror.gather(transfer.is_vector)?.map(u64::to_ne_bytes).concat();
                let (offset, how) =
                    (transfer.offset(call).unwrap_or(offset), if appends { libc::RWF_APPEND } else { 0 });
                mirror.call =
                    Call::new(libc::SYS_pwritev2, [file, mirror.keep(vector), 1, offset, 0, how as u64]);
            }
            Kind::Copy { to: (to, offset_at), len, .. } => {
                let Some((file, offset, _)) = mirror.writable(call.int(to))? else { return Ok(None) };
                let offset = match offset_at.map(|at| call.args[at]) {
                    None | Some(0) => offset.to_ne_bytes().into(),
                    Some(address) => mirror.exactly(address, 8)?,
                };
                mirror.call = Call::new(
                    libc::SYS_copy_file_range,
                    [u64::MAX, 0, file, mirror.keep(offset), call.args[len]],
                );
            }
            Kind::Map if call.int(3) & libc::MAP_SHARED != 0 && call.int(3) & libc::MAP_ANONYMOUS == 0 => {
                let Some((file, ..)) = mirror.writable(call.int(4))? else { return Ok(None) };
                // It may be made writable later.
                mirror.call = call.with(4, file).with(2, libc::PROT_WRITE as u64);
            }
            _ => return Ok(None),
        }
        Ok(Some(mirror))
    }

    /// Of a call of which only this object will be looked at.
    pub fn naming(tracee: Tracee, call: &Call, object: Object) -> Result<Self> {
        let mut mirror = Self::new(tracee, call);
        mirror.name(object).map(|()| mirror)
    }

    fn new(tracee: Tracee, call: &Call) -> Self {
        Self { call: *call, moves: None, tracee, memory: Vec::new(), files: Vec::new() }
    }

    fn name(&mut self, object: Object) -> Result<()> {
        let (folder, at) = match object {
            Object::Descriptor(at) => return self.borrow(at),
            Object::Path(at) => (libc::AT_FDCWD, at),
            Object::At(at) => (self.call.int(at), at + 1),
        };
        let mut path = self.tracee.string(self.call.args[at])?;
        if !path.is_empty() {
            path = self.tracee.absolute(folder, &path)?.into_os_string().into_encoded_bytes();
        } else if let Object::At(at) = object {
            self.borrow(at)?;
        } else {
            return Err(rustix::io::Errno::NOENT);
        }
        path.push(0);
        self.call.args[at] = self.keep(path);
        Ok(())
    }

    /// What else the undo log reads of a call that changes attributes.
    fn copy_details(&mut self, row: &Row) -> Result<()> {
        let (at, len) = match (row.name, self.call.number as i64) {
            ("setxattr" | "removexattr", _) => {
                self.call.args[1] = self.keep([self.tracee.string(self.call.args[1])?, vec![0]].concat());
                return Ok(());
            }
            (_, libc::SYS_utime) => (1, 16),
            (_, libc::SYS_utimes) => (1, 32),
            (_, libc::SYS_futimesat | libc::SYS_utimensat) => (2, 32),
            _ => return Ok(()),
        };
        if self.call.args[at] != 0 {
            self.call.args[at] = self.keep(self.exactly(self.call.args[at], len)?);
        }
        Ok(())
    }

    fn borrow(&mut self, at: usize) -> Result<()> {
        let file = self.tracee.file(self.call.int(at))?;
        self.call.args[at] = file.as_raw_fd() as u64;
        self.files.push(file);
        Ok(())
    }

    /// The tracer's number for a regular file that is open for writing, with the tracee's offset and flags.
    fn writable(&mut self, descriptor: RawFd) -> Result<Option<(u64, u64, i32)>> {
        let file = self.tracee.file(descriptor)?;
        if !FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_file() {
            return Ok(None);
        }
        let ((offset, flags), number) = (self.tracee.state_of(descriptor)?, file.as_raw_fd() as u64);
        self.files.push(file);
        Ok((flags & libc::O_ACCMODE != libc::O_RDONLY).then_some((number, offset, flags)))
    }

    /// The address and the length of the bytes of a write. The address is null if no checksum will be taken of them.
    fn gather(&mut self, is_vector: bool) -> Result<[u64; 2]> {
        let [_, address, count, ..] = self.call.args;
        let buffers: Vec<[u64; 2]> = match is_vector {
            true => bytemuck::pod_collect_to_vec(
                &self.exactly(address, 16 * count.min(libc::UIO_MAXIOV as u64) as usize)?,
            ),
            false => vec![[address, count]],
        };
        let len = buffers.iter().fold(0, |all: u64, &[_, len]| all.saturating_add(len));
        if len > MOST_DIGESTED {
            return Ok([0, len]);
        }
        let parts = buffers.into_iter().map(|[address, len]| self.tracee.read(address, len as usize));
        let bytes = parts.collect::<Result<Vec<_>>>()?.concat();
        let len = bytes.len() as u64;
        Ok([self.keep(bytes), len])
    }

    fn exactly(&self, address: u64, len: usize) -> Result<Vec<u8>> {
        Some(self.tracee.read(address, len)?).filter(|bytes| bytes.len() == len).ok_or(rustix::io::Errno::IO)
    }

    /// Returns their address.
    fn keep(&mut self, bytes: Vec<u8>) -> u64 {
        let address = bytes.as_ptr() as u64;
        self.memory.push(bytes);
        address
    }
}
