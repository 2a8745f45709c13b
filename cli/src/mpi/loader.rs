//! What the dynamic loader would do with a binary, found out without running it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use dalsegno_bindings::Abi;
use dalsegno_launcher::failure::{Failure, Result};
use elf::ElfStream;
use elf::abi::{DT_NEEDED, STB_WEAK};
use elf::endian::AnyEndian;

use super::folder::MpiFolder;

/// A program or a shared library.
#[derive(Default)]
pub(super) struct Object {
    pub path: PathBuf,
    pub needed: Vec<String>,
    pub imports: Vec<String>,
    pub defines_mpi: bool,
}

#[derive(Default)]
pub(super) struct Loading {
    /// But for Dalsegno's own.
    pub libraries: Vec<PathBuf>,
    pub missing_libraries: Vec<String>,
    /// With an object that needs each.
    pub missing_symbols: BTreeMap<String, String>,
}

impl Object {
    /// `None` unless it is an ELF file.
    pub fn read(path: &Path) -> Option<Self> {
        let mut file = ElfStream::<AnyEndian, _>::open_stream(File::open(path).ok()?).ok()?;
        let entries = file.dynamic().ok()?.into_iter().flatten();
        let needed: Vec<_> =
            entries.filter(|entry| entry.d_tag == DT_NEEDED).map(|entry| entry.d_val()).collect();
        let mut object = Self { path: path.into(), ..Self::default() };
        let Some((symbols, names)) = file.dynamic_symbol_table().ok()? else { return Some(object) };
        object.needed =
            needed.into_iter().filter_map(|at| Some(names.get(at as usize).ok()?.into())).collect();
        for symbol in symbols {
            let name = names.get(symbol.st_name as usize).unwrap_or_default();
            object.defines_mpi |= !symbol.is_undefined() && name == "PMPI_Init";
            object
                .imports
                .extend((symbol.is_undefined() && symbol.st_bind() != STB_WEAK).then(|| name.into()));
        }
        Some(object)
    }

    pub fn is_cxx_bindings(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        ["libmpicxx.", "libmpichcxx.", "libmpi_cxx."].iter().any(|start| name.starts_with(start))
    }
}

impl Loading {
    /// With our libraries in place of those of the same names, as in a job.
    pub fn of(object: &Object, folder: &MpiFolder) -> Result<Self> {
        if object.needed.is_empty() {
            return Ok(Self::default());
        }
        let theirs = std::env::var_os("LD_LIBRARY_PATH").filter(|paths| !paths.is_empty());
        let search = [folder.lib()].into_iter().chain(theirs.iter().flat_map(std::env::split_paths));
        // LD_PRELOAD is split at spaces, so the loader finds these from their folder.
        let preloaded: Vec<_> =
            Abi::ALL.into_iter().flat_map(Abi::sonames).map(|name| format!("./{name}")).collect();
        let failed = |cause: &dyn std::fmt::Display| Failure::own(format!("cannot run ldd: {cause}"));
        let search = search.map(|path| std::path::absolute(&path).unwrap_or(path));
        let output = Command::new("ldd")
            .arg("-r")
            .arg(object.path.canonicalize().map_err(|cause| failed(&cause))?)
            .current_dir(folder.lib())
            .env("LD_LIBRARY_PATH", std::env::join_paths(search).map_err(|cause| failed(&cause))?)
            .env("LD_PRELOAD", preloaded.join(":"))
            .env("LC_ALL", "C")
            .output()
            .map_err(|cause| failed(&cause))?;
        let is_library = object.path.to_string_lossy().contains(".so");
        let mut loading = Self::default();
        for line in String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).lines().map(str::trim) {
            if let Some((symbol, user)) =
                line.strip_prefix("undefined symbol: ").and_then(|rest| rest.split_once('\t'))
            {
                // A plug-in takes the rest from the program that loads it.
                if !is_library || symbol.to_lowercase().contains("mpi") {
                    loading.missing_symbols.insert(symbol.into(), user.trim_matches(['(', ')']).into());
                }
            } else if let Some(name) = line.strip_suffix(" => not found") {
                loading.missing_libraries.push(name.into());
            } else if let Some((path, _)) =
                line.split(" => ").last().and_then(|found| found.rsplit_once(" ("))
            {
                // Ours are preloaded by relative paths.
                loading.libraries.extend(Some(PathBuf::from(path)).filter(|path| path.is_absolute()));
            }
        }
        loading.missing_libraries.dedup();
        Ok(loading)
    }
}
