//! Files and images on a connection between two agents.

use std::fs::File;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::path::Path;

use dalsegno_core::Rank;
use dalsegno_recovery::causal::Carry;
use dalsegno_recovery::codec::{self, Unframer};
use dalsegno_recovery::image::RankImage;
use dalsegno_recovery::protocol::BlockAddress;
use dalsegno_recovery::replica::{Absent, Base};
use serde::{Deserialize, Serialize};

use crate::dialler::{Dialler, Purpose};
use crate::error::During;
use crate::job_dir::renew;
use crate::{AgentConfig, AgentError, Result, create_private};

const CHUNK: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) enum Transfer {
    /// The chunks that follow make up the file of this name.
    File(String),
    Chunk(#[serde(with = "serde_bytes")] Vec<u8>),
    /// These two come after their files, in a deposit and in a withdrawal.
    Bases(Vec<(Rank, Base<RankImage>)>),
    Image(RankImage),
    Absent(Rank, Absent),
}

/// What is written goes out as one file's chunks.
pub(crate) struct Outgoing<'a>(&'a TcpStream);

impl<'a> Outgoing<'a> {
    pub fn new(stream: &'a TcpStream, name: &str) -> io::Result<Self> {
        codec::write_to(&Transfer::File(name.into()), stream).map(|()| Self(stream))
    }

    pub fn send_file(mut self, file: &File) -> io::Result<u64> {
        let (mut chunk, mut sent) = (vec![0; CHUNK], 0);
        loop {
            match file.read_at(&mut chunk, sent)? {
                0 => return Ok(sent),
                count => (sent, ()) = (sent + count as u64, self.write_all(&chunk[..count])?),
            }
        }
    }
}

impl Write for Outgoing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        codec::write_to(&Transfer::Chunk(bytes.into()), self.0).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Stores files in `dir` until something else comes, and returns that. The outer error is the
/// connection's, and the inner one the disk's.
pub(crate) fn receive(
    incoming: &mut Unframer,
    stream: &TcpStream,
    dir: &Path,
) -> io::Result<Result<Transfer>> {
    let mut open: Option<(File, std::path::PathBuf)> = None;
    loop {
        let stored = match (incoming.read_from(stream)?.ok_or(io::ErrorKind::UnexpectedEof)?, &mut open) {
            (Transfer::File(name), _) if !name.contains('/') => {
                let path = dir.join(name);
                create_private(&path).on_file("create", &path).map(|file| open = Some((file, path)))
            }
            (Transfer::Chunk(bytes), Some((file, path))) => file.write_all(&bytes).on_file("write", path),
            (Transfer::File(_) | Transfer::Chunk(_), _) => return Err(io::ErrorKind::InvalidData.into()),
            (last, _) => return Ok(Ok(last)),
        };
        if let Err(error) = stored {
            return Ok(Err(error));
        }
    }
}

/// Fetches this block's replica into `dir`.
pub(crate) fn withdraw(
    config: &AgentConfig,
    dialler: &Dialler,
    holder: &BlockAddress,
    (generation, carries): (u64, &[Carry]),
    dir: &Path,
) -> Result<Vec<RankImage>> {
    renew(dir)?;
    let stream = dialler.connect(holder, Purpose::Withdrawal).during("reach the buddy")?.stream;
    // A buddy that falls silent now would be waited for for ever, as long as its kernel answers.
    stream.set_read_timeout(Some(3 * config.patience)).during("reach the buddy")?;
    codec::write_to(&((config.id.block, generation), carries), &stream).during("reach the buddy")?;
    let mut incoming = Unframer::default();
    let image = |_| match receive(&mut incoming, &stream, dir).during("hear from the buddy")?? {
        Transfer::Image(image) => Ok(image),
        Transfer::Absent(rank, why) => Err(AgentError::NoReplica(format!("rank {rank} {why}"))),
        Transfer::File(_) | Transfer::Chunk(_) | Transfer::Bases(_) => Err(AgentError::ThreadLost),
    };
    config.ranks().map(image).collect()
}
