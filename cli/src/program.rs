//! Finding the user's program once, before anything is started.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dalsegno_agent::Program;
use dalsegno_launcher::failure::{Failure, Result};
use rustix::fs::Access;

use crate::mpi;

#[derive(Debug, thiserror::Error)]
enum Unrunnable {
    #[error("no such program was found")]
    Absent,
    #[error("it is a folder")]
    Folder,
    #[error("it is not executable")]
    NotExecutable,
    #[error("the working folder is gone")]
    NoWorkingFolder,
}

pub fn find_program(argv: Vec<OsString>) -> Result<Program> {
    Ok(Program {
        path: locate(&argv, Path::new(""))?,
        argv,
        environment: mpi::environment(&[]),
        parts: Vec::new(),
    })
}

/// Our variables extend the command's, and must not bring back those that the ranks are not to get.
pub fn with_only(variables: Option<&[String]>, program: Program) -> Program {
    match variables {
        Some(only) => Program { environment: mpi::environment_of_only(only), ..program },
        None => program,
    }
}

/// Finds a program that can be run under Dalsegno.
pub fn locate(argv: &[OsString], working_dir: &Path) -> Result<PathBuf> {
    let path = search(argv, working_dir)?;
    mpi::check_linkage(&path)?;
    Ok(path)
}

/// A bare name is looked for on `PATH` and then, as `mpiexec` does, in the folder that it is to run in.
pub fn search(argv: &[OsString], working_dir: &Path) -> Result<PathBuf> {
    let name = Path::new(argv.first().ok_or_else(|| Failure::usage("say which program to run"))?);
    let search = std::env::var_os("PATH").filter(|_| !name.as_os_str().as_bytes().contains(&b'/'));
    let on_path =
        search.iter().flat_map(std::env::split_paths).find_map(|folder| check(&folder.join(name)).ok());
    let found = on_path.map_or_else(|| check(&working_dir.join(name)).or_else(|_| check(name)), Ok);
    found.map_err(|why| Failure::usage(format!("cannot run {}: {why}", name.display())))
}

fn check(path: &Path) -> std::result::Result<PathBuf, Unrunnable> {
    match path.metadata() {
        Err(_) => Err(Unrunnable::Absent),
        Ok(found) if found.is_dir() => Err(Unrunnable::Folder),
        Ok(_) if rustix::fs::access(path, Access::EXEC_OK).is_err() => Err(Unrunnable::NotExecutable),
        Ok(_) => std::path::absolute(path).map_err(|_| Unrunnable::NoWorkingFolder),
    }
}
