//! The files and connections around the [`ReplicaStore`].

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use dalsegno_core::Rank;
use dalsegno_logging::EventBatch;
use dalsegno_os::locked;
use dalsegno_recovery::agent::{HandedOut, ReplicaStore, Stored};
use dalsegno_recovery::causal::Carry;
use dalsegno_recovery::codec::{self, Unframer};
use dalsegno_recovery::image::RankImage;
use dalsegno_recovery::protocol::Blocks;
use dalsegno_recovery::replica::{Absent, ShippedEvents};
use dalsegno_recovery::{Parcel, Shipment};

use crate::error::{AgentError, During, Result};
use crate::items::ItemWriter;
use crate::job_dir::{JobDir, create_private, renew};
use crate::transfer::{Outgoing, Transfer, receive};

/// `None` with logging off, and once the agent is ending.
pub(crate) struct ReplicaFolders(Mutex<Option<Folders>>);

struct Folders {
    store: ReplicaStore,
    job_dir: JobDir,
    /// For each rank, the file that its events are being added to.
    open: HashMap<Rank, (PathBuf, File)>,
}

impl ReplicaFolders {
    pub fn new(job_dir: Option<JobDir>) -> Self {
        Self(Mutex::new(job_dir.map(|job_dir| Folders {
            store: ReplicaStore::default(),
            job_dir,
            open: HashMap::new(),
        })))
    }

    /// Replicas are of no use to a job that starts again.
    pub fn close(&self) {
        let Some(Folders { store, job_dir, .. }) = locked(&self.0).take() else { return };
        store
            .replicas()
            .for_each(|(block, generation)| _ = std::fs::remove_dir_all(job_dir.replica(block, generation)));
    }

    /// The outer error is the connection's, and the inner one the disk's.
    pub fn take_deposits(
        &self,
        replica: (usize, u64),
        stream: &TcpStream,
        stored: &mut u64,
    ) -> io::Result<Result<()>> {
        let (mut incoming, (block, generation)) = (Unframer::default(), replica);
        let dir = match self.with(|folders| folders.open(block, generation)).flatten() {
            Some(Ok(dir)) => dir,
            refused => return Ok(refused.transpose().map(drop)),
        };
        loop {
            match receive(&mut incoming, stream, &dir)? {
                Ok(Transfer::Bases(bases)) => {
                    let spent = self.with(|folders| folders.store.take_bases(replica, bases));
                    spent.into_iter().flatten().for_each(|name| _ = std::fs::remove_file(dir.join(name)));
                    *stored += 1;
                    codec::write_to(&(), stream)?;
                }
                Ok(_) => return Err(io::ErrorKind::InvalidData.into()),
                Err(error) if self.with(|folders| folders.store.holds(block, generation)) == Some(true) => {
                    return Ok(Err(error));
                }
                // Its folder has gone with it.
                Err(_) => return Ok(Ok(())),
            }
        }
    }

    /// Returns the receipt, if they have one and are stored.
    pub fn take_events(&self, block: usize, rank: Rank, shipment: &Shipment) -> Result<Option<Parcel>> {
        self.with(|folders| folders.take_events(block, rank, shipment)).unwrap_or(Ok(None))
    }

    pub fn hand_out(&self, blocks: &Blocks, stream: &TcpStream) -> io::Result<()> {
        let request: Option<((usize, u64), Vec<Carry>)> = Unframer::default().read_from(stream)?;
        let Some((replica, carries)) = request else { return Ok(()) };
        self.with(|folders| folders.store.freeze(replica));
        for rank in blocks.ranks(replica.0) {
            let (mut image, files, events) =
                match self.with(|folders| folders.gather(replica, rank, &carries)) {
                    Some(Ok(gathered)) => gathered,
                    absent => {
                        let why = absent.and_then(std::result::Result::err).unwrap_or(Absent::NotYetCopied);
                        return codec::write_to(&Transfer::Absent(rank, why), stream);
                    }
                };
            for ((name, _), file) in image.all_files().zip(files) {
                Outgoing::new(stream, &name)?.send_file(&file)?;
            }
            let name = format!("rank-{rank}.events");
            let mut writer =
                ItemWriter::new(Outgoing::new(stream, &name)?, name.as_ref()).map_err(io::Error::other)?;
            events.extend(&mut image).try_for_each(|item| writer.write(&[item])).map_err(io::Error::other)?;
            image.files.push((name, writer.finish().map_err(io::Error::other)?));
            codec::write_to(&Transfer::Image(image), stream)?;
        }
        Ok(())
    }

    fn with<T>(&self, work: impl FnOnce(&mut Folders) -> T) -> Option<T> {
        locked(&self.0).as_mut().map(work)
    }
}

impl Folders {
    /// `None` if the replica is outdated. One that is open already goes on, over a new connection.
    fn open(&mut self, block: usize, generation: u64) -> Option<Result<PathBuf>> {
        if self.store.holds(block, generation) {
            return Some(Ok(self.job_dir.replica(block, generation)));
        }
        let (earlier, dir) = (self.store.open(block, generation)?, self.job_dir.replica(block, generation));
        earlier.inspect(|&earlier| _ = std::fs::remove_dir_all(self.job_dir.replica(block, earlier)));
        Some(renew(&dir).map(|()| dir))
    }

    fn take_events(&mut self, block: usize, rank: Rank, shipment: &Shipment) -> Result<Option<Parcel>> {
        let Some(Stored { file, answer }) = self.store.take_events(block, rank, shipment)? else {
            return Ok(None);
        };
        let path = self.job_dir.replica(block, shipment.generation).join(file);
        let open = self.open.remove(&rank).filter(|(open, _)| *open == path).map(|(_, file)| file);
        let file = open.map_or_else(|| create_private(&path), Ok).on_file("create", &path)?;
        codec::write_to(&serde_bytes::Bytes::new(&shipment.sealed), &file).on_file("write", &path)?;
        self.open.insert(rank, (path, file));
        Ok(answer)
    }

    /// A rank's base, its files, and the events since.
    fn gather(
        &self,
        replica: (usize, u64),
        rank: Rank,
        carries: &[Carry],
    ) -> std::result::Result<(RankImage, Vec<File>, ShippedEvents), Absent> {
        let (handed, dir) = (self.store.hand_out(replica, rank)?, self.job_dir.replica(replica.0, replica.1));
        let open = |(name, _): (String, _)| File::open(dir.join(&name)).on_file("read", &dir.join(name));
        let read = handed
            .base
            .all_files()
            .map(open)
            .collect::<Result<_>>()
            .and_then(|files| Ok((files, read_events(&dir, &handed, carries)?)));
        let (files, events) = read.map_err(|error| Absent::Unreadable(error.to_string()))?;
        Ok((handed.base, files, events))
    }
}

fn read_events(dir: &Path, handed: &HandedOut, carries: &[Carry]) -> Result<ShippedEvents> {
    let mut batches = Vec::new();
    for path in handed.events.iter().map(|name| dir.join(name)) {
        let (file, mut incoming) = (File::open(&path).on_file("read", &path)?, Unframer::default());
        while let Some(sealed) = incoming.read_from::<serde_bytes::ByteBuf>(&file).on_file("read", &path)? {
            batches.push(EventBatch::open(&sealed)?);
        }
    }
    ShippedEvents::join(&handed.base, batches, &handed.rest, carries)
        .ok_or_else(|| AgentError::Damaged { path: dir.into(), what: "events are missing".into() })
}
