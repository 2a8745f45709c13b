//! Lays out the MPI folder of a build tree. `make install` copies it.

use std::error::Error;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

type Result = std::result::Result<(), Box<dyn Error>>;

const SOURCES: &str = "../mpi";

fn main() -> Result {
    // TARGET/PROFILE/build/PACKAGE-HASH/out
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let profile = out.ancestors().nth(3).ok_or("OUT_DIR is not inside a profile's folder")?;
    let folder = out.join("mpi");
    println!("cargo::rustc-env=MPI_FOLDER_IN_BUILD={}", folder.strip_prefix(profile)?.display());
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let lib = folder.join("lib");
    fs::create_dir_all(&lib)?;

    for part in ["include", "python", "fortran"] {
        println!("cargo::rerun-if-changed={SOURCES}/{part}");
        copy_tree(&Path::new(SOURCES).join(part), &folder.join(part))?;
    }
    println!("cargo::rerun-if-changed={SOURCES}/shim");
    // The journal may not be built yet, so an empty library stands in while the shim is linked to it.
    let journal = out.join("journal-stand-in.so");
    link_shared(&journal, &["-Wl,-soname,libdalsegno_journal.so", "-xc", "/dev/null"])?;
    let shim =
        ["loading.c", "sources.c", "stack.c", "streams.c"].map(|name| format!("{SOURCES}/shim/{name}"));
    let needs = ["-ldl", "-pthread", "-Wl,-rpath,$ORIGIN,--no-as-needed", &journal.to_string_lossy()];
    link_shared(
        &lib.join("libdalsegno_shim.so"),
        &[&shim.each_ref().map(String::as_str)[..], &needs].concat(),
    )?;
    symlink("../../../../../deps/libdalsegno_preload.so", lib.join("libdalsegno_journal.so"))?;

    // Likewise for the MPI library and its alias.
    let stand_in = out.join("stand-in.so");
    link_shared(&stand_in, &["-Wl,-soname,libmpi.so.12", "-xc", "/dev/null"])?;
    let needs_library = ["-Wl,-soname,libmpich.so.12,--no-as-needed", &stand_in.to_string_lossy()];
    link_shared(&lib.join("libdalsegno_alias.so"), &needs_library)?;

    // Only the copy in deps is also there, and fresh, after `cargo test`.
    symlink("../../../../../deps/libdalsegno_mpi.so", lib.join("libmpi.so.12"))?;
    for name in ["libmpich.so.12", "libmpi.so"] {
        symlink("libmpi.so.12", lib.join(name))?;
    }
    fs::create_dir(folder.join("bin"))?;
    for name in ["mpiexec", "mpirun", "mpicc", "mpicxx", "mpic++", "mpifort", "mpif90", "mpif77"] {
        symlink("../../../../../dalsegno", folder.join("bin").join(name))?;
    }
    describe_for_pkg_config(&lib.join("pkgconfig"))
}

fn describe_for_pkg_config(folder: &Path) -> Result {
    let template = format!("{SOURCES}/dalsegno.pc.in");
    println!("cargo::rerun-if-changed={template}");
    let description = fs::read_to_string(template)?.replace("@VERSION@", env!("CARGO_PKG_VERSION"));
    fs::create_dir(folder)?;
    for name in ["dalsegno.pc", "mpi.pc", "mpi-c.pc", "mpi-cxx.pc"] {
        fs::write(folder.join(name), &description)?;
    }
    Ok(())
}

fn link_shared(output: &Path, inputs: &[&str]) -> Result {
    let mut compiler = cc::Build::new().opt_level(2).pic(true).try_get_compiler()?.to_command();
    match compiler.arg("-shared").arg("-o").arg(output).args(inputs).status()? {
        status if status.success() => Ok(()),
        status => Err(format!("{compiler:?}: {status}").into()),
    }
}

fn copy_tree(from: &Path, to: &Path) -> Result {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
