//! `dalsegno cc`, `c++` and `fc`.

use std::ffi::OsString;

use dalsegno_launcher::console;
use dalsegno_launcher::failure::{Failure, Result};

use super::command::{flag, run};
use super::folder::MpiFolder;
use super::fortran::Fortran;

const SHOW: [&str; 3] = ["-show", "-compile-info", "-link-info"];
const STOPS_BEFORE_LINKING: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    Cxx,
    Fortran,
}

impl Language {
    pub const ALL: [Self; 3] = [Self::C, Self::Cxx, Self::Fortran];

    pub fn subcommand(self) -> &'static str {
        ["cc", "c++", "fc"][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["C", "C++", "Fortran"][self as usize]
    }

    /// Build systems want a compiler of one word, so a link with one of these names is a wrapper too.
    pub fn link_names(self) -> &'static [&'static str] {
        [&["mpicc"][..], &["mpicxx", "mpic++"], &["mpifort", "mpif90", "mpif77"]][self as usize]
    }

    /// Not `CC` and its like, which are often set to this very wrapper.
    fn compiler(self) -> Vec<OsString> {
        let (variable, usual) =
            [("MPICH_CC", "cc"), ("MPICH_CXX", "c++"), ("MPICH_FC", "gfortran")][self as usize];
        let chosen = std::env::var(variable).ok().filter(|words| !words.trim().is_empty());
        chosen.as_deref().unwrap_or(usual).split_whitespace().map(OsString::from).collect()
    }
}

pub fn compile(language: Language, mut arguments: Vec<OsString>) -> Result<u8> {
    let has = |flags: &[&str]| arguments.iter().any(|argument| flags.iter().any(|flag| argument == flag));
    let only_shown = has(&SHOW);
    let links = !has(&STOPS_BEFORE_LINKING) && !has(&["-compile-info"]) && arguments != ["-v"];
    if arguments.is_empty() {
        let name = language.subcommand();
        return Err(Failure::usage(format!("say what to compile, as in: dalsegno {name} -o PROGRAM SOURCE")));
    }
    arguments.retain(|argument| !SHOW.iter().any(|flag| argument == flag));

    let folder = MpiFolder::find()?;
    let mut words = language.compiler();
    let fortran = (language == Language::Fortran).then(|| Fortran::prepare(&words, &folder)).transpose()?;
    words.extend(fortran.iter().flat_map(Fortran::compile_flags));
    words.push(flag("-I", &folder.join("include")));
    words.extend(links.then(|| flag("-L", &folder.lib())));
    words.extend(arguments);
    if links {
        words.extend(fortran.iter().map(Fortran::archive));
        // As DT_RUNPATH, which gives way to the library of whichever `dalsegno run` starts the program.
        words.extend([flag("-Wl,--enable-new-dtags,-rpath,", &folder.lib()), "-lmpi".into()]);
    }
    if only_shown { console::print(console::shell_line(&words) + "\n") } else { run(&words) }
}
