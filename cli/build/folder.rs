//! Lays out the MPI folder, but for the two libraries that are crates and the links to the command.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, thread};

use dalsegno_bindings::{Abi, LIBRARY, fortran_modules, front_end};

use crate::{JOURNAL, Result, run};

const SOURCES: &str = "../mpi";
/// The libraries that follow are needed, and are found in the same folder.
const BESIDE: &str = "-Wl,-rpath,$ORIGIN,--no-as-needed";

/// What is made on the way goes into `out`.
pub fn lay_out(folder: &Path, out: &Path) -> Result {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    let lib = folder.join("lib");
    fs::create_dir_all(&lib)?;

    for part in ["include", "python/dalsegno", "fortran"] {
        println!("cargo::rerun-if-changed={SOURCES}/{part}");
        copy_files(&Path::new(SOURCES).join(part), &folder.join(part))?;
    }
    fs::write(folder.join("include/mpif.h"), fortran_modules::header())?;
    fs::write(folder.join("fortran/mpi.f90"), fortran_modules::modules())?;

    println!("cargo::rerun-if-changed={SOURCES}/shim");
    println!("cargo::rerun-if-changed={SOURCES}/front_ends");
    let library = stand_in(out, LIBRARY)?;
    thread::scope(|scope| {
        let (lib, library) = (&lib, &library);
        let front_ends = Abi::ALL.map(|abi| scope.spawn(move || build_front_end(abi, out, lib, library)));
        build_shim(out, lib)?;
        front_ends.into_iter().try_for_each(|front_end| front_end.join().expect("no panic"))
    })?;
    describe_for_pkg_config(&lib.join("pkgconfig"))
}

/// The journal and the MPI library may not be built yet, so others are linked to an empty library of the same name.
fn stand_in(out: &Path, soname: &str) -> Result<String> {
    let path = out.join(format!("stand-in-{soname}"));
    link_shared(&path, &[format!("-Wl,-soname,{soname}"), "-xc".into(), "/dev/null".into()])?;
    Ok(path.display().to_string())
}

fn build_shim(out: &Path, lib: &Path) -> Result {
    let sources = [
        "shim/loading.c",
        "shim/mutexes.c",
        "shim/sources.c",
        "shim/stack.c",
        "shim/streams.c",
        "front_ends/sentinels.c",
    ];
    let mut inputs = Vec::from(sources.map(|name| format!("{SOURCES}/{name}")));
    inputs.extend([
        format!("-DFAMILY_LIST={}", front_end::families()),
        "-ldl".into(),
        BESIDE.into(),
        // Of the libraries that ask to be started first, the last to be loaded wins. Before glibc 2.34 this one asks too.
        "-lpthread".into(),
    ]);
    inputs.push(stand_in(out, JOURNAL)?);
    link_shared(&lib.join("libdalsegno_shim.so"), &inputs)
}

fn build_front_end(abi: Abi, out: &Path, lib: &Path, library: &str) -> Result {
    let (generated, written) =
        (out.join(format!("{}_calls.c", abi.stem())), |name| format!("{SOURCES}/front_ends/{name}.c"));
    fs::write(&generated, front_end::source(abi))?;
    let [soname, aliases @ ..] = abi.sonames() else { unreachable!("every ABI has a library") };
    let mut inputs = Vec::from([abi.stem(), "mark", "checkpoints", "sentinels"].map(written));
    inputs.extend([generated.display().to_string(), format!("-I{SOURCES}/front_ends")]);
    // An error handler may throw through an entry point. The library keeps pointers into the front end.
    inputs.extend(
        ["-g0", "-fexceptions", "-fno-plt", "-Wno-unused-parameter", "-Wl,-z,nodelete", BESIDE, library]
            .map(String::from),
    );
    inputs.push(format!("-Wl,-soname,{soname}"));
    link_shared(&lib.join(soname), &inputs)?;
    for alias in aliases {
        let needed = lib.join(soname).display().to_string();
        link_shared(
            &lib.join(alias),
            &[written("mark"), format!("-Wl,-soname,{alias}"), BESIDE.into(), needed],
        )?;
    }
    Ok(abi.plain_name().map_or(Ok(()), |name| symlink(soname, lib.join(name)))?)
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

fn link_shared(output: &Path, inputs: &[String]) -> Result {
    let mut compiler = cc::Build::new().opt_level(2).pic(true).try_get_compiler()?.to_command();
    run(compiler.arg("-shared").arg("-o").arg(output).args(inputs))
}

/// A folder among them is only Python's cache.
fn copy_files(from: &Path, to: &Path) -> Result {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if !entry.file_type()?.is_dir() {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
