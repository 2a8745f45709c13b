//! The files of `--output` and `--error`.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dalsegno_core::Rank;
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::job::OutputSink;
use dalsegno_launcher::settings::Settings;
use dalsegno_launcher::streams::Console;
use dalsegno_recovery::output::Stream;

use super::pattern;
use crate::options::slurm;

pub(super) struct Files {
    files: Vec<Arc<File>>,
    /// For each stream, each rank's file. Empty if it goes to this process's own stream.
    indices: [Vec<usize>; 2],
    appends: bool,
}

impl Files {
    pub fn open(settings: &Settings) -> Result<Self> {
        let (mut files, mut known, mut indices) = (Vec::new(), BTreeMap::new(), [Vec::new(), Vec::new()]);
        dalsegno_os::limits::make_room();
        for (paths, indices) in pattern::expand_all(settings, 0)?.into_iter().zip(&mut indices) {
            for path in paths {
                let index = *known.entry(path.clone()).or_insert(files.len());
                files.extend((index == files.len()).then(|| open(path)).transpose()?.map(Arc::new));
                indices.push(index);
            }
        }
        Ok(Self { files, indices, appends: settings.redirection.appends })
    }

    pub fn index(&self, rank: Rank, stream: Stream) -> Option<usize> {
        self.indices[stream as usize].get(rank.index()).copied()
    }
}

impl OutputSink for Files {
    fn write(&self, rank: Rank, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        match self.index(rank, stream) {
            Some(index) => (&*self.files[index]).write_all(bytes),
            None => Console.write(rank, stream, bytes),
        }
    }

    fn file(&self, rank: Rank, stream: Stream) -> Option<Arc<File>> {
        self.index(rank, stream)
            .map(|index| Arc::clone(&self.files[index]))
            .or_else(|| Console.file(rank, stream))
    }

    fn start_afresh(&self) -> io::Result<()> {
        let is_emptied = |file: &&Arc<File>| !self.appends && file.metadata().is_ok_and(|its| its.is_file());
        self.files.iter().filter(is_emptied).try_for_each(|file| file.set_len(0))
    }

    fn sync(&self) {
        Console.sync();
        // A device refuses.
        self.files.iter().for_each(|file| _ = file.sync_data());
    }

    fn patience(&self, stream: Stream) -> Option<Duration> {
        Console.patience(stream).filter(|_| self.indices[stream as usize].is_empty())
    }
}

/// A new file has no permission that `SLURM_UMASK` takes away.
pub(super) fn for_output() -> Result<OpenOptions> {
    let parse = |text: String| {
        u32::from_str_radix(&text, 8)
            .map_err(|_| Failure::usage(format!("SLURM_UMASK: {text} is no octal number")))
    };
    let mask = slurm::variable("SLURM_UMASK").map_or(Ok(0), parse)?;
    let mut options = File::options();
    options.append(true).mode(0o666 & !mask);
    Ok(options)
}

/// Makes the folders that a new file lacks.
pub(super) fn create(options: &OpenOptions, path: &Path) -> io::Result<File> {
    match (options.open(path), path.parent()) {
        (Err(why), Some(folder)) if why.kind() == io::ErrorKind::NotFound => {
            DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
            options.open(path)
        }
        (opened, _) => opened,
    }
}

fn open(path: PathBuf) -> Result<File> {
    let opened = create(for_output()?.create(true), &path);
    opened.map_err(|cause| Failure::usage(format!("cannot write {}: {cause}", path.display())))
}
