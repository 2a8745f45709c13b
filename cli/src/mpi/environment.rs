//! The variables that give a rank our library and the shim.

use std::env::var_os;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use dalsegno_bindings::Abi;

use super::folder::{MpiFolder, SHIM};

const NO_SINGLETON_MPICH: &str = "dalsegno, which cannot run a program that has its own MPICH linked in; \
    rebuild it with `dalsegno cc`, `c++` or `fc`";
const NO_SINGLETON_OPEN_MPI: &str = "dalsegno-cannot-replace-this-Open-MPI-so-rebuild-with-dalsegno-cc";

/// They build on the `given` ones, and on this process's own.
pub fn environment(given: &[(OsString, OsString)]) -> Vec<(OsString, OsString)> {
    built_on(given, |name| var_os(name))
}

/// For ranks that get `only` these of this process's.
pub fn environment_of_only(only: &[String]) -> Vec<(OsString, OsString)> {
    built_on(&[], |name| var_os(name).filter(|_| only.iter().any(|its| its == name)))
}

fn built_on(
    given: &[(OsString, OsString)],
    inherited: impl Fn(&str) -> Option<OsString>,
) -> Vec<(OsString, OsString)> {
    let theirs = |name: &str| {
        let chosen = given.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.clone());
        // An empty entry in a list would mean the working folder.
        chosen.or_else(|| inherited(name)).filter(|value| !value.is_empty())
    };
    let ours_first = |name, ours: OsString| {
        (name, [ours].into_iter().chain(theirs(name)).collect::<Vec<_>>().join(OsStr::new(":")))
    };
    // The shim cannot see an MPI that is linked in. These settings make no sense to it, so it stops
    // and quotes them. Without a colon, MPICH's is no address to connect to.
    let mut variables = vec![
        ("PMI_PORT", NO_SINGLETON_MPICH.into()),
        ("OMPI_MCA_pml", NO_SINGLETON_OPEN_MPI.into()),
        // Or Open MPI would start a daemon first.
        ("OMPI_MCA_ess_singleton_isolated", "1".into()),
    ];
    // Else a restarted Python would order its sets of strings otherwise.
    if theirs("PYTHONHASHSEED").is_none() {
        variables.push(("PYTHONHASHSEED", "0".into()));
    }
    // Without it only the built-in programs get this far.
    if let Ok(folder) = MpiFolder::find() {
        // LD_PRELOAD is split at spaces too. A bare name is searched for, at least while no wrapper
        // replaces the search path.
        let shim = Some(folder.lib().join(SHIM)).filter(|path| !path.as_os_str().as_bytes().contains(&b' '));
        variables.extend([
            ours_first("LD_PRELOAD", shim.unwrap_or(SHIM.into()).into()),
            ours_first("LD_LIBRARY_PATH", folder.lib().into()),
            ours_first("PYTHONPATH", folder.join("python").into()),
            // AddressSanitizer otherwise refuses to start behind a preloaded library.
            ours_first("ASAN_OPTIONS", "verify_asan_link_order=0".into()),
            ("MPI4PY_LIBMPI", folder.front_end(Abi::Mpich).into()),
        ]);
    }
    variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mpich_does_not_take_the_message_for_an_address() {
        assert!(!NO_SINGLETON_MPICH.contains(':'));
    }
}
