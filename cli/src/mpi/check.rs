//! `dalsegno check`, and advice after a program has failed to load.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use dalsegno_bindings::{Abi, calls};
use dalsegno_launcher::console;
use dalsegno_launcher::failure::{Failure, Result};

use super::folder::MpiFolder;
use super::linkage::{Linkage, linkage};
use super::loader::{Loading, Object};

const WILL_NOT_LOAD: u8 = 1;
/// The loader's status when a library or a symbol is missing, and a shell's when a command is.
const LOAD_FAILED: u8 = 127;

/// What a binary and its libraries ask of MPI.
struct Findings {
    /// One object that needs each.
    abis: BTreeMap<Abi, PathBuf>,
    /// Why it will not load.
    obstacles: Vec<String>,
    unsupported: BTreeSet<String>,
}

pub fn check(argv: &[OsString]) -> Result<u8> {
    // A library need not be executable.
    let given = argv.first().map(Path::new).filter(|path| path.components().count() > 1 && path.is_file());
    let path =
        given.map_or_else(|| crate::program::search(argv, Path::new("")), |path| Ok(path.to_owned()))?;
    let Findings { abis, obstacles, unsupported } = Findings::of(&path)?;
    let mut lines = vec![format!("program: {}", path.display())];
    lines.push(if obstacles.is_empty() { "loads: yes" } else { "loads: no" }.into());
    lines.extend(obstacles.iter().map(|obstacle| format!("  {obstacle}")));
    let names: Vec<_> = abis.keys().map(|abi| format!("{} ({})", abi.owner(), abi.sonames()[0])).collect();
    lines.push(match names.join(" and ") {
        none if none.is_empty() => "ABI: none; if it loads MPI later, check the library that it loads".into(),
        names => format!("ABI: {names}"),
    });
    lines.push(match unsupported.len() {
        0 => "unsupported calls: none".into(),
        count => format!("unsupported calls: {count}, which fail only if the program makes them"),
    });
    lines.extend(unsupported.iter().map(|call| format!("  {call}")));
    console::print(lines.join("\n") + "\n")?;
    Ok(if obstacles.is_empty() { 0 } else { WILL_NOT_LOAD })
}

/// For a job that has ended with this status.
pub fn advise_on_loading(status: u8, programs: &[PathBuf]) {
    if status != LOAD_FAILED {
        return;
    }
    let mut has_cause = false;
    for program in programs {
        for obstacle in Findings::of(program).into_iter().flat_map(|findings| findings.obstacles) {
            console::say(format_args!("{} does not load: {obstacle}", program.display()));
            has_cause = true;
        }
    }
    if !has_cause {
        console::say(
            "status 127 often means that a program was not found or did not load; `dalsegno check -- PROGRAM` says what a binary lacks",
        );
    }
}

impl Findings {
    fn of(program: &Path) -> Result<Self> {
        let folder = MpiFolder::find()?;
        let first = Object::read(program).ok_or_else(|| {
            Failure::usage(format!(
                "{} is no ELF binary; for a script, check the program that it runs",
                program.display()
            ))
        })?;
        let Loading { libraries, missing_libraries, missing_symbols } = Loading::of(&first, &folder)?;
        let objects: Vec<_> =
            [first].into_iter().chain(libraries.iter().filter_map(|path| Object::read(path))).collect();
        let needs = |object: &'_ Object| {
            object
                .needed
                .iter()
                .filter_map(|soname| Some((Abi::of_soname(soname)?, object.path.clone())))
                .collect::<Vec<_>>()
        };
        let abis: BTreeMap<_, _> = objects.iter().flat_map(needs).collect();

        let mut obstacles: Vec<_> = missing_libraries
            .iter()
            .map(|name| format!("{name} is not found; install it, or add its folder to LD_LIBRARY_PATH"))
            .collect();
        // Without a library, all its symbols are missing too.
        obstacles.extend(missing_symbols.iter().filter(|_| missing_libraries.is_empty()).map(
            |(symbol, user)| {
                let is_mpis =
                    ["mpi", "pmpi", "ompi", "opal"].iter().any(|its| symbol.to_lowercase().starts_with(its));
                let advice = if is_mpis {
                    "is private to its MPI; rebuild it with `dalsegno cc`, `c++` or `fc`"
                } else {
                    "no library has"
                };
                format!("{user} needs {symbol}, which {advice}")
            },
        ));
        let is_foreign =
            |object: &&Object| object.defines_mpi || linkage(&object.path) == Some(Linkage::LinkedIn);
        obstacles.extend(objects.iter().filter(is_foreign).map(|object| {
            format!(
                "{} has an MPI that cannot be replaced; rebuild with `dalsegno cc`, `c++` or `fc`",
                object.path.display()
            )
        }));
        if abis.len() > 1 {
            let users: Vec<_> =
                abis.iter().map(|(abi, user)| format!("{} for {}", user.display(), abi.owner())).collect();
            obstacles.push(format!("it mixes builds for different MPIs: {}", users.join(", and ")));
        }

        let absent = unsupported_calls();
        // An MPI's C++ library imports every call, whatever the program uses.
        let users = objects.iter().filter(|object| !object.is_cxx_bindings());
        let imports = users.flat_map(|object| &object.imports);
        let unsupported = imports.filter_map(|symbol| absent.get(&call_of(symbol)).cloned()).collect();
        Ok(Self { abis, obstacles, unsupported })
    }
}

/// By their names in lower case.
fn unsupported_calls() -> BTreeMap<String, String> {
    let standard =
        calls().into_iter().filter(|call| !call.is_supported()).map(|call| format!("MPI_{}", call.name));
    let extensions = Abi::ALL.into_iter().flat_map(Abi::extensions).map(String::from);
    standard.chain(extensions).map(|name| (name.to_lowercase(), name)).collect()
}

/// The call that a symbol of any language stands for, in lower case.
fn call_of(symbol: &str) -> String {
    let name = symbol.to_lowercase().replacen("pmpir_", "mpi_", 1).replacen("pmpi", "mpi", 1);
    let endings = ["_large", "_f08ts", "_f08", "_cptr"];
    endings.into_iter().fold(name.trim_end_matches('_'), |name, ending| name.trim_end_matches(ending)).into()
}
