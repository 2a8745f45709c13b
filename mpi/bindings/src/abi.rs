//! The binary interfaces, and the names under which programs ask for them.

/// The library behind every front end.
pub const LIBRARY: &str = "libdalsegno_mpi.so";

/// In the order of the columns of `constants.txt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Abi {
    Mpich,
    OpenMpi,
    Standard,
}

impl Abi {
    pub const ALL: [Self; 3] = [Self::Mpich, Self::OpenMpi, Self::Standard];

    /// Whose it is.
    pub fn owner(self) -> &'static str {
        ["MPICH", "Open MPI", "the MPI 5 standard"][self as usize]
    }

    /// Names its source files.
    pub fn stem(self) -> &'static str {
        ["mpich", "open_mpi", "standard"][self as usize]
    }

    /// The first is the front end. The others are empty, and need it.
    pub fn sonames(self) -> &'static [&'static str] {
        match self {
            Self::Mpich => &["libmpi.so.12", "libmpich.so.12", "libmpifort.so.12", "libmpichfort.so.12"],
            Self::OpenMpi => &[
                "libmpi.so.40",
                "libmpi_mpifh.so.40",
                "libmpi_usempi_ignore_tkr.so.40",
                "libmpi_usempif08.so.40",
            ],
            Self::Standard => &["libmpi_abi.so.1"],
        }
    }

    /// The name that linkers and `dlopen` use for the front end.
    pub fn plain_name(self) -> Option<&'static str> {
        [Some("libmpi.so"), None, Some("libmpi_abi.so")][self as usize]
    }

    pub fn of_soname(soname: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|abi| abi.sonames().contains(&soname))
    }

    /// The calls of its own that it has beside the standard's, and that are not supported.
    pub fn extensions(self) -> impl Iterator<Item = &'static str> {
        let lists = include_str!("../extensions.txt").split("\n\n");
        let mine = lists.filter_map(move |list| list.strip_prefix(self.stem())?.strip_prefix(":\n"));
        mine.flat_map(str::split_whitespace)
    }
}
