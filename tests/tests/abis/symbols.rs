//! A front end's symbols against those of the libraries that it stands for.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use dalsegno_tests::dalsegno;
use dalsegno_tests::mpi::{Builder, output_of};

/// How the names for programs begin, in lower case.
const PUBLIC: [&str; 16] = [
    "mpi_",
    "pmpi_",
    "mpix_",
    "pmpix_",
    "pmpir_",
    "pmpixr_",
    "__mpi_",
    "mpir_f08_",
    "mpir_dup_fn",
    "mpipriv",
    "mpifcmb",
    "ompi_c_mpi_",
    "ompi_f08_mpi_",
    "ompi_request_null",
    "ompi_message_n",
    "ompi_mpi_",
];
/// Among those, the parts of names that only the MPI's own libraries use.
const PRIVATE: [&str; 9] = [
    // A misspelt name of no call.
    "ineighbor_alltoallv_init",
    "__mpi_c_interface",
    "___iso_c_binding",
    "_MOD_mpi_status_c_assign",
    "_MOD_mpi_status_f08_assign",
    "MPI_F_ARGV",
    "MPI_F_ERRCODES",
    "_null_addr",
    "_fn_null_f",
];

/// With the size of each that is data.
fn exports(library: &Path) -> BTreeMap<String, Option<u64>> {
    let listed = output_of(Command::new("nm").args(["-DS", "--defined-only"]).arg(library));
    let symbol = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, size, kind, name] => {
            Some((name.into(), "BDRV".contains(kind).then(|| u64::from_str_radix(size, 16).unwrap())))
        }
        _ => None,
    };
    listed.lines().filter_map(symbol).collect()
}

pub fn exist(mpi: Builder) {
    let (abi, folder) = (mpi.abi(), dalsegno("mpi-folder").succeeded().stdout);
    let ours = exports(&Path::new(folder.trim()).join("lib").join(abi.sonames()[0]));
    let header =
        output_of(mpi.compiler("a.c".as_ref()).args(["-E", "-include", "mpi.h", "-xc", "/dev/null"]));
    let is_public = |name: &str| {
        let lower = name.to_lowercase();
        let ends_with = |endings: [&str; 2]| endings.iter().any(|end| name.ends_with(end));
        let private = [
            PRIVATE.iter().any(|part| name.contains(part)),
            // Conversions inside MPICH's module, and the C names of Open MPI's Fortran procedures.
            name.contains("_MOD_") && ends_with(["_c2f", "_f2c"]),
            name != lower && ends_with(["_f", "_f08"]),
            name.starts_with("ompi_m") && !header.contains(&format!(" {name};")),
        ];
        PUBLIC.iter().any(|start| lower.starts_with(start)) && !private.contains(&true)
    };
    let libraries = abi.sonames().iter().filter_map(|soname| mpi.library(soname));
    let theirs: BTreeMap<_, _> =
        libraries.flat_map(|path| exports(&path)).filter(|(name, _)| is_public(name)).collect();
    assert!(theirs.len() > 1000, "{}", theirs.len());
    // A program's copy of a variable is as large as theirs.
    let differs = |(name, size): &(&String, &Option<u64>)| ours.get(*name).is_none_or(|ours| ours != *size);
    let lacking: Vec<_> = theirs.iter().filter(differs).map(|(name, _)| name.as_str()).collect();
    assert!(lacking.is_empty(), "{} lacking or of another size: {}", lacking.len(), lacking.join(" "));
}
