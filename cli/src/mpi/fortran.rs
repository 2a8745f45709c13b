//! What `dalsegno fc` adds: the modules `mpi`, `mpi_f08` and `dalsegno`.

use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::PathBuf;
use std::process::Command;

use dalsegno_launcher::failure::{Failure, Result};
use tempfile::TempDir;

use super::cache;
use super::command::{flag, run};
use super::folder::MpiFolder;

const SOURCES: [&str; 2] = ["mpi", "dalsegno"];
/// A program takes from it only the modules that it uses.
const ARCHIVE: &str = "libdalsegno_modules.a";

pub(super) struct Fortran {
    modules: PathBuf,
    /// Holds the modules if they could not be kept for the next time.
    _scratch: TempDir,
}

impl Fortran {
    pub fn prepare(compiler: &[OsString], folder: &MpiFolder) -> Result<Self> {
        let (modules, _scratch) = build_modules(compiler, folder)?;
        Ok(Self { modules, _scratch })
    }

    pub fn compile_flags(&self) -> [OsString; 2] {
        // mpif.h declares no interfaces, so a program passes different types to one procedure.
        ["-fallow-argument-mismatch".into(), flag("-I", &self.modules)]
    }

    pub fn archive(&self) -> OsString {
        self.modules.join(ARCHIVE).into()
    }
}

/// A compiled module suits only one compiler, so they are made on first use and kept in the user's cache.
fn build_modules(compiler: &[OsString], folder: &MpiFolder) -> Result<(PathBuf, TempDir)> {
    let failed = |cause: io::Error| Failure::own(format!("cannot compile the Fortran modules: {cause}"));
    let sources = SOURCES.map(|name| folder.join(format!("fortran/{name}.f90")));
    let texts: io::Result<Vec<_>> =
        sources.iter().chain([&folder.join("include/mpif.h")]).map(std::fs::read).collect();
    let version = Command::new(&compiler[0]).args(&compiler[1..]).arg("--version").output();
    let identity = (compiler, version.ok().map(|output| output.stdout), texts.map_err(failed)?);
    let name = format!("fortran-{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(identity));

    let scratch = cache::create().and_then(|cache| TempDir::new_in(cache).ok());
    let kept = scratch.as_ref().map(|scratch| scratch.path().with_file_name(&name));
    let scratch = scratch.map_or_else(TempDir::new, Ok).map_err(failed)?;
    let made = scratch.path().join(&name);
    let kept = kept.unwrap_or_else(|| made.clone());
    if !kept.exists() {
        std::fs::create_dir(&made).map_err(failed)?;
        let objects = SOURCES.map(|name| OsString::from(made.join(name).with_extension("o")));
        let flags = [
            "-O2".into(),
            "-fPIC".into(),
            "-c".into(),
            flag("-J", &made),
            flag("-I", &folder.join("include")),
        ];
        for (source, object) in sources.iter().zip(&objects) {
            if run(&[compiler, &flags, &[source.into(), "-o".into(), object.clone()]].concat())? != 0 {
                return Err(failed(io::Error::other(
                    "the compiler must take gfortran's options and extensions",
                )));
            }
        }
        if run(&[&["ar".into(), "rcs".into(), made.join(ARCHIVE).into()], &objects[..]].concat())? != 0 {
            return Err(failed(io::Error::other("ar failed")));
        }
        // In a parallel build another wrapper may have got there first.
        std::fs::rename(&made, &kept)
            .or_else(|cause| kept.exists().then_some(()).ok_or(cause))
            .map_err(failed)?;
    }
    Ok((kept, scratch))
}
