//! What a job was started with, kept in its folders for `resume`.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use dalsegno_agent::{JobDir, Part, Program};
use dalsegno_core::Algorithms;
use dalsegno_logging::{DigestWriter, FileDigest};
use serde::{Deserialize, Serialize};

use super::stored;
use crate::failure::{Failure, Result};

/// A larger file is judged by its length and by so much of its start.
const FINGERPRINTED: u64 = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    pub path: OsString,
    pub argv: Vec<OsString>,
    pub parts: Vec<Part>,
    pub working_dir: OsString,
    /// As the user gave them.
    pub options: Vec<(String, OsString)>,
    pub job_dir: OsString,
    pub shared_dir: Option<OsString>,
    /// Of the program, and of the scripts and programs among its arguments. Taken with the first line.
    pub fingerprints: Vec<(OsString, FileDigest)>,
    pub finished: bool,
    /// Format 2 ends before this.
    pub algorithms: Algorithms,
}

impl Description {
    pub fn read(dir: &JobDir) -> Result<Self> {
        stored::read_extended(&dir.description(), &[3]).map_err(Failure::own)
    }

    /// The job is to go on in these folders. One that is new must lead to the job as it was, even if it does not go on.
    pub fn move_to(&mut self, local: &JobDir, shared: Option<&JobDir>) -> Result<()> {
        (self.job_dir, self.shared_dir) =
            (local.path.clone().into(), shared.map(|dir| dir.path.clone().into()));
        let mut missing =
            [local].into_iter().chain(shared).map(JobDir::description).filter(|path| !path.exists());
        missing.try_for_each(|path| stored::write(&path, self, true)).map_err(Failure::own)
    }

    /// The first file that is not what it was.
    pub fn changed_file(&self, program: &Program, working_dir: &Path) -> Option<PathBuf> {
        let now = fingerprints(program, working_dir);
        let mut pairs = self.fingerprints.iter().enumerate().map(|(at, before)| (before, now.get(at)));
        pairs
            .find(|(before, now)| now.is_none_or(|now| now.1 != before.1))
            .map(|(before, now)| now.unwrap_or(before).0.clone().into())
    }
}

pub(super) fn fingerprints(program: &Program, working_dir: &Path) -> Vec<(OsString, FileDigest)> {
    let is_code = |path: &PathBuf| {
        let is_script = path.extension().is_some_and(|ending| ending == "py" || ending == "sh");
        path.is_file() && (is_script || rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok())
    };
    let arguments = program.argv.iter().skip(1).map(|word| working_dir.join(word)).filter(is_code);
    let fingerprint = |path: PathBuf| {
        let (file, mut digesting) = (File::open(&path).ok()?, DigestWriter::new(io::sink()));
        io::copy(&mut io::Read::take(&file, FINGERPRINTED), &mut digesting).ok()?;
        Some((path.into(), FileDigest { len: file.metadata().ok()?.len(), ..digesting.digest }))
    };
    let others = program.parts.iter().skip(1).map(|part| part.path.clone());
    std::iter::once(program.path.clone()).chain(arguments).chain(others).filter_map(fingerprint).collect()
}
