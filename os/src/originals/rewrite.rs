//! Giving a file its former contents.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

/// A file that is still there is rewritten in place, which keeps its owner and its hard links. Once this has
/// succeeded, `original` is no longer needed. The caller sets the file's mode and time.
pub fn rewrite(path: &Path, mut original: File) -> io::Result<()> {
    if File::open(path).is_ok_and(|file| are_equal(&file, &original).unwrap_or(false)) {
        return Ok(());
    }
    original.rewind()?;
    let is_new = path.symlink_metadata().is_err();
    let open = || File::options().write(true).create(true).truncate(false).open(path);
    let file = open().or_else(|cause| match cause.kind() {
        io::ErrorKind::PermissionDenied if path.is_file() => {
            fs::set_permissions(path, Permissions::from_mode(0o600)).and_then(|()| open())
        }
        _ => Err(cause),
    })?;
    let written = overwrite(file, original);
    if written.is_err() && is_new {
        // A part of the file could be taken for the whole.
        let _ = fs::remove_file(path);
    }
    written
}

fn overwrite(mut file: File, mut original: File) -> io::Result<()> {
    // A lack of room shows before any byte has changed, where the file system can reserve it.
    if let Err(cause @ (Errno::NOSPC | Errno::DQUOT)) =
        fallocate(&file, FallocateFlags::KEEP_SIZE, 0, original.metadata()?.len())
    {
        return Err(cause.into());
    }
    let size = io::copy(&mut original, &mut file)?;
    file.set_len(size)?;
    // A network file system may report a failed write only now.
    file.sync_data()
}

fn are_equal(one: &File, other: &File) -> io::Result<bool> {
    let [mut one, mut other] = [one, other].map(|file| BufReader::with_capacity(1 << 16, file));
    loop {
        let (ones, others) = (one.fill_buf()?, other.fill_buf()?);
        let count = ones.len().min(others.len());
        if count == 0 || ones[..count] != others[..count] {
            return Ok(ones.is_empty() && others.is_empty());
        }
        one.consume(count);
        other.consume(count);
    }
}
