//! Puts the MPI folder into the command, as the `Carried` of `src/mpi/carried/mod.rs`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use std::{env, fs, io};

use crate::{CRATES, Result, TOOLS, run};

/// Completes the folder, and returns the expression that holds it.
pub fn pack(folder: &Path, out: &Path) -> Result<String> {
    let built = build_libraries(&out.join("libraries"))?;
    for (_, made, name) in CRATES {
        fs::copy(built.join(made), folder.join("lib").join(name))?;
    }
    let time = match env::var("SOURCE_DATE_EPOCH") {
        Ok(seconds) => seconds.parse()?,
        Err(_) => SystemTime::UNIX_EPOCH.elapsed()?.as_secs(),
    };
    let mut digest = DefaultHasher::new();
    time.hash(&mut digest);
    let mut entries = TOOLS.map(|name| format!("(\"bin/{name}\", Entry::Command)")).to_vec();
    for path in files_under(folder)? {
        let name = path.strip_prefix(folder)?;
        let entry = if path.is_symlink() {
            format!("Entry::Link({:?})", path.read_link()?)
        } else {
            format!("Entry::File(include_bytes!({path:?}))")
        };
        (name, fs::read(&path)?).hash(&mut digest);
        entries.push(format!("({name:?}, {entry})"));
    }
    Ok(format!(
        "Carried {{ digest: {}, time: {time}, entries: &[{}] }}",
        digest.finish(),
        entries.join(",\n")
    ))
}

/// Stable Cargo does not tell a package where a dependency's shared library is, and a search of `deps` could
/// find that of another commit. So a second Cargo builds them, into a folder that nothing else writes.
fn build_libraries(into: &Path) -> Result<PathBuf> {
    // Only that Cargo knows whether they are fresh. A file that does not exist has it asked each time.
    println!("cargo::rerun-if-changed={}", into.join("never-made").display());
    let (target, profile) = (env::var("TARGET")?, env::var("PROFILE")?);
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .args(["build", "--locked", "--target", &target])
        .args((profile == "release").then_some("--release"));
    cargo.args(CRATES.iter().flat_map(|(package, ..)| ["--package", package]));
    // The first Cargo holds the lock of any folder that the user has chosen.
    cargo.env("CARGO_TARGET_DIR", into).env("CARGO_BUILD_BUILD_DIR", into);
    run(cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").stdout(io::stderr()))?;
    Ok(into.join(target).join(profile))
}

fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        files.extend(if path.is_dir() { files_under(&path)? } else { vec![path] });
    }
    files.sort();
    Ok(files)
}
