//! Keeping a rank's files open beyond its death, with their offsets and locks, also those that have no name.
//!
//! The descriptors lie in an unread message on a socket that the agent holds. So the kernel keeps them, and
//! no other process has to run when the rank opens or closes a file.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};

use crate::call::borrowed;

/// The kernel's limit for one message. Further files are opened again by their paths.
const CAPACITY: usize = 253;
/// A message is a count, and then the serial of each descriptor.
type Serials = [u32; CAPACITY + 1];

pub struct Locker {
    sender: OwnedFd,
    receiver: OwnedFd,
    /// `None` until this process has replaced its predecessor's.
    stored: Option<Vec<(u32, RawFd)>>,
}

impl Locker {
    pub fn new([sender, receiver]: [OwnedFd; 2]) -> Self {
        Self { sender, receiver, stored: None }
    }

    pub fn descriptors(&self) -> [RawFd; 2] {
        [self.sender.as_raw_fd(), self.receiver.as_raw_fd()]
    }

    /// The new message is there before the old one goes, so a death in between loses nothing.
    pub fn store(&mut self, files: &[(u32, RawFd)]) {
        let files = &files[..files.len().min(CAPACITY)];
        if self.stored.as_deref() == Some(files) {
            return;
        }
        let serials: Vec<_> =
            [files.len() as u32].into_iter().chain(files.iter().map(|file| file.0)).collect();
        let descriptors: Vec<_> = files.iter().map(|file| borrowed(file.1)).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(CAPACITY))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let had_one = self.stored.is_some() || self.keep_newest();
        let message = [IoSlice::new(bytemuck::cast_slice(&serials))];
        let is_sent = rustix::net::sendmsg(
            &self.sender,
            &message,
            &mut control,
            SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
        )
        .is_ok();
        if had_one {
            self.drop_oldest();
        }
        self.stored = is_sent.then(|| files.into());
    }

    /// Copies of what was stored last, by this process or a dead one.
    pub fn contents(&mut self) -> Vec<(u32, OwnedFd)> {
        self.stored = None;
        self.keep_newest();
        let mut serials: Serials = [0; _];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(CAPACITY))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let _ = rustix::net::recvmsg(
            &self.receiver,
            &mut [IoSliceMut::new(bytemuck::bytes_of_mut(&mut serials))],
            &mut control,
            flags,
        );
        let rights = control.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(rights) => Some(rights),
            _ => None,
        });
        serials.into_iter().skip(1).zip(rights.flatten()).collect()
    }

    /// Returns whether there is a message.
    fn keep_newest(&self) -> bool {
        loop {
            let oldest = rustix::net::recv(
                &self.receiver,
                &mut [0; 0],
                RecvFlags::PEEK | RecvFlags::TRUNC | RecvFlags::DONTWAIT,
            );
            match (oldest, rustix::io::ioctl_fionread(&self.receiver)) {
                (Ok((_, len @ 1..)), Ok(all)) if all > len as u64 => self.drop_oldest(),
                (oldest, _) => return oldest.is_ok_and(|(_, len)| len > 0),
            }
        }
    }

    /// With no room for them, its descriptors are closed.
    fn drop_oldest(&self) {
        let _ = rustix::net::recv(&self.receiver, &mut [0; 4], RecvFlags::DONTWAIT);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use rustix::net::{AddressFamily, SocketFlags, SocketType};

    use super::*;

    #[test]
    fn a_successor_gets_the_newest_files_at_their_offsets() {
        let ends =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .unwrap();
        let locker = || Locker::new([&ends.0, &ends.1].map(|end| end.try_clone().unwrap()));
        let mut file = std::fs::File::from(
            rustix::fs::memfd_create("nameless", rustix::fs::MemfdFlags::CLOEXEC).unwrap(),
        );
        let mut first = locker();
        first.store(&[]);
        // As a death between sending a message and dropping the one before leaves it.
        rustix::net::send(&ends.0, &[0; 4], SendFlags::empty()).unwrap();
        first.store(&[(7, file.as_raw_fd())]);
        file.write_all(b"five.").unwrap();
        drop((first, file));
        for _ in 0..2 {
            let held = locker().contents();
            assert_eq!(
                held.iter()
                    .map(|(serial, file)| (*serial, rustix::fs::tell(file).unwrap()))
                    .collect::<Vec<_>>(),
                [(7, 5)]
            );
        }
        locker().store(&[]);
        assert!(locker().contents().is_empty());
    }
}
