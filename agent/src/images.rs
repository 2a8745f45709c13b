//! Ranks' images as files: writing their items, and reading them into a new agent's logs.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use dalsegno_core::Rank;
use dalsegno_recovery::codec::{self, Unframer};
use dalsegno_recovery::image::{Arrival, Excerpt, IMAGE_FORMAT, IMAGE_FORMATS, Item, RankImage};
use dalsegno_recovery::{Seal, Sealing, checkpoint};

use crate::error::During;
use crate::keeper::KeeperThread;
use crate::node::Node;
use crate::{AgentConfig, AgentError, LogConfig, Origin, Result, replica};

/// The first message of every file of items.
const HEAD: ([u8; 8], u32) = (*b"dalsitem", IMAGE_FORMAT);

pub(crate) struct ItemWriter<W: Write> {
    out: BufWriter<Sealing<W>>,
    /// Only for errors.
    path: PathBuf,
}

impl<W: Write> ItemWriter<W> {
    pub fn new(out: W, path: &Path) -> Result<Self> {
        let mut out = BufWriter::with_capacity(256 << 10, Sealing::new(out));
        codec::write_to(&HEAD, &mut out).on_file("write", path)?;
        Ok(Self { out, path: path.into() })
    }

    pub fn write(&mut self, items: &[Item]) -> Result<()> {
        items.iter().try_for_each(|item| codec::write_to(item, &mut self.out)).on_file("write", &self.path)
    }

    /// The rank's keeper is asked for one bounded part at a time, for as long as this may `go_on`.
    pub fn copy(
        &mut self,
        node: &Node,
        rank: Rank,
        excerpts: Vec<Excerpt>,
        go_on: impl Fn() -> bool,
    ) -> Result<()> {
        for mut excerpt in excerpts {
            while let Some(keeper) = node.keeper(rank).filter(|_| !excerpt.is_done()) {
                go_on().then_some(()).ok_or(io::ErrorKind::Interrupted).on_file("write", &self.path)?;
                let items;
                (items, excerpt) =
                    keeper.ask(move |logs, _| Ok((excerpt.take(&mut logs.keeper)?, excerpt)))()?;
                self.write(&items)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(W, Seal)> {
        let Sealing { out, seal } =
            self.out.into_inner().map_err(io::IntoInnerError::into_error).on_file("write", &self.path)?;
        Ok((out, seal))
    }
}

/// Fills the keepers, which do not run yet, from the block's origin. Returns an image for each rank.
pub(crate) fn import(config: &AgentConfig, keepers: &mut [KeeperThread]) -> Result<Vec<RankImage>> {
    match (&config.origin, &config.log) {
        (Origin::Line { number, ranks }, Some(log)) => {
            let dirs: Vec<_> =
                [&log.job_dir].into_iter().chain(&log.shared_dir).map(|dir| dir.line(*number)).collect();
            load(config, log, &dirs, ranks, keepers).map(|()| ranks.clone())
        }
        (&Origin::Replica { holder, generation }, Some(log)) => {
            let dir = log.job_dir.rank(Rank(config.blocks.range(config.block).start)).join("arriving");
            let loaded = replica::withdraw(config, holder, generation, &dir).and_then(|ranks| {
                load(config, log, std::slice::from_ref(&dir), &ranks, keepers).map(|()| ranks)
            });
            let _ = std::fs::remove_dir_all(dir);
            loaded.map_err(|error| {
                if let AgentError::NoReplica(_) = error {
                    error
                } else {
                    AgentError::NoReplica(error.to_string())
                }
            })
        }
        _ => Ok(config.ranks().map(RankImage::beginning).collect()),
    }
}

fn load(
    config: &AgentConfig,
    log: &LogConfig,
    dirs: &[PathBuf],
    ranks: &[RankImage],
    keepers: &mut [KeeperThread],
) -> Result<()> {
    let mut importers: Vec<_> = keepers.iter().map(|thread| Arrival::new(&thread.logs.keeper)).collect();
    let mut read = HashSet::new();
    for (name, seal) in ranks.iter().flat_map(|image| &image.files).filter(|(name, _)| read.insert(name)) {
        let path = find_whole(dirs, name, *seal)?;
        let (file, mut incoming) = (File::open(&path).on_file("read", &path)?, Unframer::default());
        let head: Option<([u8; 8], u32)> = incoming.read_from(&file).on_file("read", &path)?;
        if !head.is_some_and(|(magic, format)| magic == HEAD.0 && IMAGE_FORMATS.contains(&format)) {
            return Err(AgentError::Damaged { path, what: "its format is another version's".into() });
        }
        while let Some(item) = incoming.read_from::<Item>(&file).on_file("read", &path)? {
            let Some(place) = config.place(item.rank()) else { continue };
            importers[place].take(item, &mut keepers[place].logs.keeper)?;
        }
    }
    for ((image, thread), importer) in ranks.iter().zip(keepers).zip(importers) {
        importer.finish(image, &mut thread.logs.keeper)?;
        if let Some(((name, seal), record)) = image.checkpoint_file().zip(image.record.as_ref()) {
            let to = checkpoint::path(&log.job_dir.rank(image.rank), record.summary.number);
            link_or_copy(&find_whole(dirs, &name, seal)?, &to)?;
        }
    }
    Ok(())
}

/// The first copy of a file that matches its seal.
pub fn find_whole(dirs: &[PathBuf], name: &str, seal: Seal) -> Result<PathBuf> {
    let mut complaint = None;
    for path in dirs.iter().map(|dir| dir.join(name)) {
        let mut sealing = Sealing::new(io::sink());
        match File::open(&path).and_then(|mut file| io::copy(&mut file, &mut sealing)) {
            Ok(_) if sealing.seal == seal => return Ok(path),
            Ok(_) => {
                complaint = Some(AgentError::Damaged { path, what: "it does not match its checksum".into() })
            }
            Err(cause) => _ = complaint.get_or_insert(AgentError::Damaged { path, what: cause.to_string() }),
        }
    }
    Err(complaint.unwrap_or(AgentError::ThreadLost))
}

/// For files that never change.
pub(crate) fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    let _ = std::fs::remove_file(to);
    std::fs::hard_link(from, to).or_else(|_| std::fs::copy(from, to).map(drop)).on_file("create", to)
}
