//! The files of a rank's image: writing and reading its items, and finding a copy that is whole.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use dalsegno_logging::{DigestWriter, FileDigest};
use dalsegno_recovery::codec::{self, Unframer};
use dalsegno_recovery::image::{Excerpt, IMAGE_FORMAT, IMAGE_FORMATS, Item};

use crate::error::{AgentError, During, Result};
use crate::mailbox::LogHandle;

/// The first message of every file of items.
const HEAD: ([u8; 8], u32) = (*b"dalsitem", IMAGE_FORMAT);

pub(crate) struct ItemWriter<W: Write> {
    out: BufWriter<DigestWriter<W>>,
    /// Only for errors.
    path: PathBuf,
}

impl<W: Write> ItemWriter<W> {
    pub fn new(out: W, path: &Path) -> Result<Self> {
        let mut out = BufWriter::with_capacity(256 << 10, DigestWriter::new(out));
        codec::write_to(&HEAD, &mut out).on_file("write", path)?;
        Ok(Self { out, path: path.into() })
    }

    pub fn write(&mut self, items: &[Item]) -> Result<()> {
        items.iter().try_for_each(|item| codec::write_to(item, &mut self.out)).on_file("write", &self.path)
    }

    /// The log server is asked for one bounded part at a time, for as long as this may `go_on`.
    pub fn copy(&mut self, log: &LogHandle, mut excerpt: Excerpt, go_on: impl Fn() -> bool) -> Result<()> {
        while !excerpt.is_done() {
            go_on().then_some(()).ok_or(io::ErrorKind::Interrupted).on_file("write", &self.path)?;
            let items;
            (items, excerpt) = log.read(move |logs| Ok((excerpt.take(logs)?, excerpt)))?;
            self.write(&items)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<FileDigest> {
        let written = self.out.into_inner().map_err(io::IntoInnerError::into_error);
        written.map(|out| out.digest).on_file("write", &self.path)
    }
}

pub(crate) fn read(path: &Path, mut take: impl FnMut(Item) -> Result<()>) -> Result<()> {
    let (file, mut incoming) = (File::open(path).on_file("read", path)?, Unframer::default());
    let head: Option<([u8; 8], u32)> = incoming.read_from(&file).on_file("read", path)?;
    if !head.is_some_and(|(magic, format)| magic == HEAD.0 && IMAGE_FORMATS.contains(&format)) {
        return Err(AgentError::Damaged {
            path: path.into(),
            what: "its format is another version's".into(),
        });
    }
    while let Some(item) = incoming.read_from(&file).on_file("read", path)? {
        take(item)?;
    }
    Ok(())
}

/// The first copy of a file that matches its digest.
pub fn find_whole(dirs: &[PathBuf], name: &str, digest: FileDigest) -> Result<PathBuf> {
    let mut complaint = None;
    for path in dirs.iter().map(|dir| dir.join(name)) {
        let mut digesting = DigestWriter::new(io::sink());
        match File::open(&path).and_then(|mut file| io::copy(&mut file, &mut digesting)) {
            Ok(_) if digesting.digest == digest => return Ok(path),
            Ok(_) => {
                complaint = Some(AgentError::Damaged { path, what: "it does not match its checksum".into() })
            }
            Err(cause) => _ = complaint.get_or_insert(AgentError::Damaged { path, what: cause.to_string() }),
        }
    }
    Err(complaint.unwrap_or(AgentError::ThreadLost))
}

/// For files that never change.
pub fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    let _ = std::fs::remove_file(to);
    std::fs::hard_link(from, to).or_else(|_| std::fs::copy(from, to).map(drop)).on_file("create", to)
}
