//! What `dalsegno fc` adds: MPICH's Fortran bindings, which call our library, and our own module.

use std::env::var_os;
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use dalsegno_launcher::failure::{Failure, Result};
use tempfile::TempDir;

use super::command::{flag, run};
use super::folder::MpiFolder;

const MPICH_WRAPPERS: [&str; 2] = ["mpifort.mpich", "mpifort"];
const BINDINGS: [&str; 2] = ["-lmpichfort", "-lmpifort"];
const MODULE_OBJECT: &str = "dalsegno.o";

pub(super) struct Fortran {
    /// What MPICH's own wrapper would run.
    mpich: Vec<String>,
    module: PathBuf,
    /// Holds the module if it could not be kept for the next time.
    _scratch: TempDir,
}

impl Fortran {
    pub fn prepare(compiler: &[OsString], folder: &MpiFolder) -> Result<Self> {
        let mpich = MPICH_WRAPPERS.into_iter().find_map(ask_mpich).ok_or_else(|| {
            Failure::usage(
                "Fortran needs MPICH's bindings, and no mpifort of MPICH's is on the PATH; \
                 on Debian, install mpich, libmpich-dev and gfortran",
            )
        })?;
        let (module, _scratch) = build_module(compiler, &folder.join("fortran/dalsegno.f90"))?;
        Ok(Self { mpich, module, _scratch })
    }

    pub fn compile_flags(&self) -> impl Iterator<Item = OsString> {
        // mpif.h declares no interfaces, so a program passes different types to one procedure.
        self.mpich_flags(&["-I", "-fallow-"]).chain([flag("-I", &self.module)])
    }

    /// Files are named in full, since CMake keeps what follows `-Wl,` but drops `-L`.
    pub fn link_flags(&self, folder: &MpiFolder) -> impl Iterator<Item = OsString> {
        let mut libraries =
            flag("-Wl,--push-state,--no-as-needed,", &folder.lib().join("libdalsegno_alias.so"));
        libraries.extend([flag(",", &folder.library()), ",--pop-state".into()]);
        let ours = [
            flag("-Wl,", &self.module.join(MODULE_OBJECT)),
            // The bindings also wrap MPI 4's calls, which we lack.
            "-Wl,--allow-shlib-undefined".into(),
            // They ask for libmpich.so.12, and only the program's own needs are looked for on its
            // DT_RUNPATH. The alias makes that name one of them.
            libraries,
        ];
        self.mpich_flags(&["-L", BINDINGS[0], BINDINGS[1]]).chain(ours)
    }

    fn mpich_flags(&self, prefixes: &'static [&str]) -> impl Iterator<Item = OsString> {
        self.mpich
            .iter()
            .filter(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)))
            .map(Into::into)
    }
}

fn ask_mpich(wrapper: &str) -> Option<Vec<String>> {
    // A link to this command, or to another installation's, would go on asking for ever.
    let search = var_os("PATH")?;
    let own = std::env::current_exe().ok()?;
    let mut found = std::env::split_paths(&search).map(|folder| folder.join(wrapper));
    let wrapper =
        found.find(|path| path.canonicalize().is_ok_and(|path| path.file_name() != own.file_name()))?;
    let shown = Command::new(wrapper).arg("-show").output().ok()?.stdout;
    let words: Vec<_> = String::from_utf8_lossy(&shown).split_whitespace().map(String::from).collect();
    words.iter().any(|word| BINDINGS.contains(&word.as_str())).then_some(words)
}

/// A compiled module suits only one compiler, so it is made on first use and kept in the user's cache.
fn build_module(compiler: &[OsString], source: &Path) -> Result<(PathBuf, TempDir)> {
    let failed = |cause: io::Error| Failure::own(format!("cannot compile {}: {cause}", source.display()));
    let version = Command::new(&compiler[0]).args(&compiler[1..]).arg("--version").output();
    let identity =
        (compiler, version.ok().map(|output| output.stdout), std::fs::read(source).map_err(failed)?);
    let name = format!("fortran-{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(identity));

    let scratch = user_cache().and_then(|cache| TempDir::new_in(cache).ok());
    let kept = scratch.as_ref().map(|scratch| scratch.path().with_file_name(&name));
    let scratch = scratch.map_or_else(TempDir::new, Ok).map_err(failed)?;
    let made = scratch.path().join(&name);
    let kept = kept.unwrap_or_else(|| made.clone());
    if !kept.exists() {
        std::fs::create_dir(&made).map_err(failed)?;
        let flags = ["-O2".into(), "-fPIC".into(), "-c".into(), source.into(), flag("-J", &made)];
        if run(&[compiler, &flags, &[flag("-o", &made.join(MODULE_OBJECT))]].concat())? != 0 {
            return Err(failed(io::Error::other("the compiler must take gfortran's options and extensions")));
        }
        // In a parallel build another wrapper may have got there first.
        std::fs::rename(&made, &kept)
            .or_else(|cause| kept.exists().then_some(()).ok_or(cause))
            .map_err(failed)?;
    }
    Ok((kept, scratch))
}

fn user_cache() -> Option<PathBuf> {
    let chosen = var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("dalsegno");
    std::fs::create_dir_all(&cache).ok().map(|()| cache)
}
