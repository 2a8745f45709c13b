//! A rank's standard streams. The pipes outlive incarnations.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Stdio;

use dalsegno_core::Rank;
use dalsegno_recovery::output::Stream;
use rustix::fs::OFlags;
use rustix::pipe::PipeFlags;

use crate::error::{During, Result};
use crate::feed::{Feed, reopen};
use crate::node::Node;

pub(super) struct Streams {
    /// Each is open for writing too, so the pipe does not end with an incarnation.
    outputs: [OwnedFd; 2],
    /// `None` for a rank that gets no input.
    input: Option<Feed>,
}

impl Streams {
    pub fn new(node: &Node, rank: Rank) -> Result<Self> {
        let pipe = || reopen(rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?.0, OFlags::RDWR | OFlags::NONBLOCK);
        let input = node.config.readers.include(rank).then(|| Feed::new(node.input.clone()));
        let input = input.transpose().during("make a pipe")?;
        Ok(Self { outputs: [pipe().during("make a pipe")?, pipe().during("make a pipe")?], input })
    }

    pub fn for_command(&self) -> Result<[Stdio; 3]> {
        let input = self.input.as_ref().map_or(Ok(Stdio::null()), |feed| feed.ranks_end().map(Stdio::from));
        let [out, err] = self.outputs.each_ref().map(|pipe| Ok(reopen(pipe, OFlags::WRONLY)?.into()));
        let [input, out, err] = [input, out, err].map(|stream| stream.during("copy a descriptor"));
        Ok([input?, out?, err?])
    }

    pub fn output(&self, stream: Stream) -> BorrowedFd<'_> {
        self.outputs[stream as usize].as_fd()
    }

    pub fn unread(&self, stream: Stream) -> usize {
        rustix::io::ioctl_fionread(self.output(stream)).unwrap_or(0) as usize
    }

    /// What one read finds.
    pub fn read(&self, stream: Stream) -> Vec<u8> {
        let mut bytes = [0; 64 << 10];
        let count =
            rustix::io::retry_on_intr(|| rustix::io::read(self.output(stream), &mut bytes)).unwrap_or(0);
        bytes[..count].to_vec()
    }

    /// How much the rank has read.
    pub fn input_position(&self) -> Result<u64> {
        self.input.as_ref().map_or(Ok(0), Feed::position)
    }

    /// While there is something to write to it.
    pub fn input(&self) -> Option<BorrowedFd<'_>> {
        self.input.as_ref().and_then(Feed::pipe)
    }

    pub fn advance_input(&mut self, in_bulk: bool, ask: impl FnOnce(u64)) -> Result<()> {
        self.input.as_mut().map_or(Ok(()), |feed| feed.advance(in_bulk, ask))
    }

    pub fn is_input_taken_at_once(&self) -> Result<bool> {
        self.input.as_ref().map_or(Ok(false), Feed::is_taken_at_once)
    }

    pub fn seek_input(&mut self, position: u64) -> Result<()> {
        self.input.as_mut().map_or(Ok(()), |feed| feed.seek(position))
    }

    pub fn make_input_exact(&mut self) -> Result<()> {
        self.input.as_mut().map_or(Ok(()), Feed::make_exact)
    }

    pub fn keep_input_bytewise(&mut self) {
        self.input.iter_mut().for_each(Feed::stay_bytewise);
    }

    pub fn input_inode(&self) -> Option<u64> {
        inode(self.input.as_ref()?.ranks_end().ok()?)
    }

    pub fn inodes(&self) -> impl Iterator<Item = u64> {
        self.outputs.iter().filter_map(inode).chain(self.input_inode())
    }
}

fn inode(pipe: impl AsFd) -> Option<u64> {
    rustix::fs::fstat(pipe).ok().map(|status| status.st_ino)
}
