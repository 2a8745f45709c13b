//! The constants of `mpi.h` that Fortran has too.

use crate::constants::number;

pub struct Defined {
    pub name: &'static str,
    /// The type of a handle.
    pub handle: Option<&'static str>,
    /// In MPICH's Fortran.
    pub value: i32,
}

pub fn fortran_constants() -> impl Iterator<Item = Defined> {
    let lines = include_str!("../../include/mpi_constants.h").lines();
    lines.filter(|line| !line.contains('*') && !line.contains(" MPI_T_")).filter_map(|line| {
        let (name, text) = line.strip_prefix("#define ")?.split_once(' ')?;
        let handle = text.strip_prefix("((").and_then(|cast| cast.split(')').next());
        let value = number(text.trim_end_matches(')').rsplit(['(', ')']).next()?)?;
        let value = match value >> 24 {
            // A string has no final zero.
            _ if name.starts_with("MPI_MAX_") => value - 1,
            // The predefined attribute keys.
            0x64 | 0x66 => value + 1,
            _ => value,
        };
        Some(Defined { name, handle, value })
    })
}
