//! Where the MPI library, its headers and the shim are.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dalsegno_bindings::{Abi, LIBRARY};
use dalsegno_launcher::failure::{Failure, Result};
use dalsegno_launcher::job::Release;

use super::carried;

const IN_INSTALLATION: &str = "lib/dalsegno";
pub(super) const SHIM: &str = "libdalsegno_shim.so";
/// Each is built by itself, so a build tree may lack one.
const LIBRARIES: [&str; 3] = [SHIM, "libdalsegno_journal.so", LIBRARY];
const HOW_TO_GET_IT: &str = "this dalsegno was built in its source folder, and its libraries are not beside it; \
    run `make build` or `make install` there, or `CARRY_MPI_FOLDER=yes cargo install --locked --path cli`";

/// It is found from the executable alone, so an installation can be moved or shared between nodes.
pub struct MpiFolder(PathBuf);

/// All of this Dalsegno that a job needs in order to run.
pub fn release() -> Release {
    let front_ends = Abi::ALL.into_iter().flat_map(|abi| abi.sonames().iter().copied());
    let parts = LIBRARIES
        .into_iter()
        .chain(front_ends)
        .map(|name| Path::new("lib").join(name))
        .chain(["python/dalsegno/__init__.py".into()]);
    // A command that carries its folder is the whole release, and its copy unpacks the same files again.
    let folder = MpiFolder::beside_command().filter(|_| carried::CARRIED.is_none());
    // A tarball's own libraries, without which its command does not start.
    let bundled = ["bundled", "fallback"].into_iter().flat_map(|name| {
        let entries = folder.iter().flat_map(move |folder| folder.join(name).read_dir()).flatten().flatten();
        entries.map(move |entry| Path::new(name).join(entry.file_name()))
    });
    let parts = parts.chain(bundled).filter_map(|part: PathBuf| {
        Some((Path::new(IN_INSTALLATION).join(&part), folder.as_ref()?.join(part)))
    });
    let command = std::env::current_exe().map(|own| (Release::COMMAND.into(), own));
    Release(command.into_iter().chain(parts).filter(|(_, path)| path.exists()).collect())
}

/// Whether the loader's lists of folders can hold this one.
pub(super) fn is_searchable(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b":;".contains(byte))
}

impl MpiFolder {
    /// A command that carries its folder takes no other, as one beside it may be of another version.
    pub fn find() -> Result<Self> {
        if let Some(unpacked) = carried::unpacked() {
            return unpacked.as_ref().map(|path| Self(path.clone())).map_err(Failure::usage);
        }
        match Self::beside_command().ok_or_else(|| Failure::usage(HOW_TO_GET_IT))? {
            Self(path) if is_searchable(&path) => Ok(Self(path)),
            Self(path) => Err(Failure::usage(format!(
                "the loader cannot search {}, since the path has a colon or semicolon; move Dalsegno",
                path.display()
            ))),
        }
    }

    /// `dalsegno mpi-folder`.
    pub fn print() -> Result<u8> {
        dalsegno_launcher::console::print([Self::find()?.path().as_os_str().as_bytes(), b"\n"].concat())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn lib(&self) -> PathBuf {
        self.0.join("lib")
    }

    pub(super) fn front_end(&self, abi: Abi) -> PathBuf {
        self.lib().join(abi.sonames()[0])
    }

    pub(super) fn join(&self, part: impl AsRef<Path>) -> PathBuf {
        self.0.join(part)
    }

    fn beside_command() -> Option<Self> {
        let executable = std::env::current_exe().ok()?;
        let beside = executable.parent()?;
        [beside.join(env!("MPI_FOLDER_IN_BUILD")), beside.parent()?.join(IN_INSTALLATION)]
            .map(Self)
            .into_iter()
            .find(|folder| LIBRARIES.iter().all(|name| folder.lib().join(name).exists()))
    }
}
