//! One of a rank's output streams: from its pipe, through the filter, to the job's output.

use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use dalsegno_core::Rank;
use dalsegno_recovery::{OutputFilter, OutputPlace};
use rustix::io::Errno;

use crate::error::During;
use crate::node::Node;
use crate::{AgentError, AgentEvent, Result, Stream};

pub(super) struct Relay {
    rank: Rank,
    stream: Stream,
    pipe: Option<OwnedFd>,
    pub filter: OutputFilter,
    fresh: Vec<u8>,
}

impl Relay {
    pub fn new(rank: Rank, stream: Stream) -> Self {
        Self { rank, stream, pipe: None, filter: OutputFilter::default(), fresh: Vec::new() }
    }

    /// A new incarnation writes to `pipe`, from the stream's beginning.
    pub fn open(&mut self, pipe: Option<OwnedFd>) -> Result<()> {
        pipe.iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true)).during("set up a pipe")?;
        self.pipe = pipe;
        self.filter.seek(OutputPlace::default());
        Ok(())
    }

    pub fn close(&mut self, node: &Node) {
        self.drain(node);
        self.pipe = None;
    }

    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Reads the pipe once, and returns how much there was.
    pub fn pump(&mut self, node: &Node) -> usize {
        let mut bytes = [0; 32 << 10];
        let Some(pipe) = &self.pipe else { return 0 };
        match rustix::io::retry_on_intr(|| rustix::io::read(pipe, &mut bytes)) {
            Err(Errno::AGAIN) => {}
            Ok(0) | Err(_) => self.pipe = None,
            Ok(count) => {
                self.filter.accept(&bytes[..count], &mut self.fresh);
                self.pass_on(node);
                return count;
            }
        }
        0
    }

    /// Reads all that has been written so far. Another thread that keeps writing cannot prolong it.
    pub fn drain(&mut self, node: &Node) {
        let mut waiting = self.pipe().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0);
        while waiting > 0 {
            waiting = match self.pump(node) {
                0 => 0,
                count => waiting.saturating_sub(count as u64),
            };
        }
    }

    pub fn has_prompt(&self, node: &Node) -> bool {
        self.filter.has_unfinished() && node.config.output.is_watched(self.stream)
    }

    pub fn show_prompt(&mut self, node: &Node) {
        if self.has_prompt(node) {
            self.filter.show_unfinished(&mut self.fresh);
            self.pass_on(node);
        }
    }

    /// The rank will not run again.
    pub fn finish(&mut self, node: &Node) {
        self.filter.finish(&mut self.fresh);
        self.pass_on(node);
    }

    fn pass_on(&mut self, node: &Node) {
        if self.fresh.is_empty() {
            return;
        }
        match node.config.output.write(self.rank, self.stream, &self.fresh) {
            Ok(()) => {}
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => node.report(AgentEvent::OutputClosed),
            Err(cause) => node.fail(AgentError::System { action: "write the job's output", cause }),
        }
        self.fresh.clear();
    }
}
