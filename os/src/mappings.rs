//! This process's memory.
//!
//! A rank calls this between two of its program's calls, so nothing here may make a `HashMap`: each one
//! advances the thread's hash keys, and a Rust program's own maps would have another order in a replay.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::mm::ProtFlags;

#[derive(Debug, PartialEq, Eq)]
pub struct Mapping {
    pub addresses: Range<usize>,
    pub access: ProtFlags,
    pub is_shared: bool,
    pub offset: u64,
    pub inode: u64,
    /// A path, a name such as `[heap]`, or empty.
    pub name: PathBuf,
}

impl Mapping {
    pub fn is_shared_and_writable(&self) -> bool {
        self.is_shared && self.access.contains(ProtFlags::WRITE)
    }
}

/// The library's own are left out. procfs's parser is not used: it makes a `HashMap` for each line, and refuses a name that is not UTF-8.
pub fn all() -> Vec<Mapping> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    maps.split(|&byte| byte == b'\n')
        .filter_map(parse)
        .filter(|mapping| !crate::aside::holds(mapping.addresses.start))
        .collect()
}

/// One line of /proc/self/maps.
pub fn parse(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (addresses, access, offset, _device, inode) = (text()?, text()?, text()?, text()?, text()?);
    let (start, end) = addresses.split_once('-')?;
    Some(Mapping {
        addresses: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
        access: [('r', ProtFlags::READ), ('w', ProtFlags::WRITE), ('x', ProtFlags::EXEC)]
            .into_iter()
            .filter_map(|(letter, flag)| access.contains(letter).then_some(flag))
            .collect(),
        is_shared: access.ends_with('s'),
        offset: u64::from_str_radix(offset, 16).ok()?,
        inode: inode.parse().ok()?,
        name: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_comes_back_byte_for_byte() {
        let mapping = parse(b"7f00-7f80 rw-s 00001000 08:01 42      /data/caf\xe9 au lait ");
        let name = OsStr::from_bytes(b"/data/caf\xe9 au lait ").into();
        assert_eq!(
            mapping,
            Some(Mapping {
                addresses: 0x7f00..0x7f80,
                access: ProtFlags::READ | ProtFlags::WRITE,
                is_shared: true,
                offset: 0x1000,
                inode: 42,
                name
            })
        );
    }

    #[test]
    fn memory_that_is_written_is_listed() {
        let memory = std::hint::black_box(vec![1u8; 8 << 20]);
        let holder = all().into_iter().find(|mapping| mapping.addresses.contains(&memory.as_ptr().addr()));
        assert!(holder.is_some_and(|mapping| !mapping.is_shared && mapping.inode == 0));
    }
}
