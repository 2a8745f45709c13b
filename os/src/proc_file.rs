//! Reading a file under /proc.

use procfs::FromRead;

/// `None` if the process is gone. Its name need not be UTF-8, which some of procfs's parsers insist on.
pub(crate) fn read<T: FromRead>(process: impl std::fmt::Display, file: &str) -> Option<T> {
    let bytes = std::fs::read(format!("/proc/{process}/{file}")).ok()?;
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}
