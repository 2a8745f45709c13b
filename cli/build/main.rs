//! Makes the MPI folder. In a checkout it stays in the build tree, from where `make install` copies it.
//! Cargo installs only executables, so a command that is built anywhere else carries the folder.

mod carry;
mod folder;

use std::error::Error;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use dalsegno_bindings::LIBRARY;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const JOURNAL: &str = "libdalsegno_journal.so";
/// The two libraries that are crates: each package, the file that it makes, and that file's name in the folder.
const CRATES: [(&str, &str, &str); 2] = [
    ("dalsegno-preload", "libdalsegno_preload.so", JOURNAL),
    ("dalsegno-mpi", "libdalsegno_mpi.so", LIBRARY),
];
/// The links to the command in the folder's `bin`.
const TOOLS: [&str; 8] = ["mpiexec", "mpirun", "mpicc", "mpicxx", "mpic++", "mpifort", "mpif90", "mpif77"];
/// `.cargo/config.toml` sets it to `no`.
const CARRY: &str = "CARRY_MPI_FOLDER";

fn main() -> Result {
    // TARGET/PROFILE/build/PACKAGE-HASH/out
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let profile = out.ancestors().nth(3).ok_or("OUT_DIR is not inside a profile's folder")?;
    let folder = out.join("mpi");
    println!("cargo::rustc-env=MPI_FOLDER_IN_BUILD={}", folder.strip_prefix(profile)?.display());
    folder::lay_out(&folder, &out)?;

    println!("cargo::rerun-if-env-changed={CARRY}");
    let carried = match env::var(CARRY).as_deref() {
        Ok("no") => link_into_build_tree(&folder).map(|()| "None".into())?,
        Ok("yes") | Err(_) => format!("Some({})", carry::pack(&folder, &out)?),
        Ok(other) => return Err(format!("{CARRY} must be yes or no, not {other}").into()),
    };
    Ok(fs::write(out.join("carried.rs"), carried)?)
}

fn link_into_build_tree(folder: &Path) -> Result {
    let profile = Path::new("../../../../..");
    for (_, made, name) in CRATES {
        // Only the copies in deps are also there, and fresh, after `cargo test`.
        symlink(profile.join("deps").join(made), folder.join("lib").join(name))?;
    }
    fs::create_dir(folder.join("bin"))?;
    for name in TOOLS {
        symlink(profile.join("dalsegno"), folder.join("bin").join(name))?;
    }
    Ok(())
}

fn run(command: &mut Command) -> Result {
    match command.status()? {
        status if status.success() => Ok(()),
        status => Err(format!("{command:?}: {status}").into()),
    }
}
