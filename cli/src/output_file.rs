//! A file that an option names, which is written at the end and checked at the start.

use std::fs::OpenOptions;
use std::path::{Path, PathBuf};

use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::report::json;
use serde::Serialize;

pub struct OutputFile(Option<PathBuf>);

impl OutputFile {
    /// Fails now, before hours of work, if the file cannot be written. It is not changed yet.
    pub fn new(path: Option<PathBuf>) -> Result<Self> {
        if let Some(path) = &path {
            let existed = path.symlink_metadata().is_ok();
            OpenOptions::new()
                .append(true)
                .create(true)
                .open(path)
                .map_err(|cause| Failure::usage(unwritable(path, cause)))?;
            if !existed {
                let _ = std::fs::remove_file(path);
            }
        }
        Ok(Self(path))
    }

    /// The text is made only if the option was given.
    pub fn write(&self, text: impl FnOnce() -> Result<String>) -> Result<()> {
        let Some(path) = &self.0 else { return Ok(()) };
        std::fs::write(path, text()?).map_err(|cause| Failure::own(unwritable(path, cause)))
    }
}

pub struct JsonFile(OutputFile);

impl JsonFile {
    pub fn new(path: Option<PathBuf>) -> Result<Self> {
        OutputFile::new(path).map(Self)
    }

    pub fn write(&self, contents: &impl Serialize) -> Result<()> {
        self.0.write(|| json(contents))
    }
}

fn unwritable(path: &Path, cause: std::io::Error) -> String {
    format!("cannot write {}: {cause}", path.display())
}
