//! The binary interface: our headers against MPICH's, and the library and the docs against the table.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use dalsegno_bindings::{Abi, Call, Support, calls};
use dalsegno_tests::mpi::project;
use dalsegno_tests::{Sandbox, dalsegno};

const TYPES: &str = "Aint Count Offset Fint Comm Datatype Errhandler File Group Info Message Op Request Win Status \
                     F08_status T_enum T_cvar_handle T_pvar_handle T_pvar_session";
/// MPICH has these as macros or not at all, or declares them as MPI-1 did, without `const`.
const DECLARED_OTHERWISE: [&str; 9] =
    ["Pready_list", "_c2f", "_f2c", "_f082", "2f08", "Type_hindexed", "Type_struct", "Address", "Pcontrol"];

fn read(path: &str) -> String {
    fs::read_to_string(project(path)).unwrap()
}

/// Runs a shell command beside `check.c`, with our headers' folder as `$0`, and returns its output.
fn shell(source: &str, command: &str) -> String {
    let arguments = [Path::new("-c"), Path::new(command), &project("mpi/include")];
    Sandbox::new().with_file("check.c", source).start_program("sh", arguments).finish().succeeded().stdout
}

fn symbols(library: &Path, option: &str) -> BTreeSet<String> {
    let listed = shell("", &format!("nm -D -j {option} '{}'", library.display()));
    listed.lines().map(String::from).collect()
}

fn front_end(abi: Abi) -> PathBuf {
    Path::new(dalsegno("mpi-folder").succeeded().stdout.trim()).join("lib").join(abi.sonames()[0])
}

#[test]
fn every_constant_and_layout_is_mpichs() {
    let header = read("mpi/include/mpi_constants.h");
    let names = header.lines().filter_map(|line| line.strip_prefix("#define ")?.split(' ').next());
    let constants = names
        .filter(|name| !name.ends_with("DUP_FN"))
        .map(|name| format!("SHOW({name}); SHOW(sizeof({name}));"));
    let layouts =
        TYPES.split(' ').map(|name| format!("SHOW(sizeof(MPI_{name})); SHOW(_Alignof(MPI_{name}));"));
    let fields = ["count_lo", "count_hi_and_cancelled", "MPI_SOURCE", "MPI_TAG", "MPI_ERROR"].map(|field| {
        format!("SHOW(offsetof(MPI_Status, {field})); SHOW(offsetof(MPI_F08_status, {field}));")
    });
    let lines: Vec<_> = constants.chain(layouts).chain(fields).collect();
    let source = format!(
        "#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>\n\
         #define SHOW(what) printf(\"%s %ld\\n\", #what, (long)(what))\nint main(void) {{\n{}\n}}\n",
        lines.join("\n")
    );
    let ours = shell(&source, "cc -I \"$0\" check.c && ./a.out");
    let mpichs = shell(&source, "mpicc.mpich check.c && ./a.out");
    assert_eq!([ours.lines().count(), mpichs.lines().count()], [2 * lines.len(); 2]);
    ours.lines().zip(mpichs.lines()).for_each(|(ours, mpichs)| assert_eq!(ours, mpichs));
}

/// A declaration that conflicts with an earlier one does not compile.
#[test]
fn every_prototype_is_mpichs() {
    let theirs = shell("", "mpicc.mpich -E -include mpi.h check.c");
    let mut calls = calls();
    calls.retain(|call| !DECLARED_OTHERWISE.iter().any(|part| call.name.contains(part)));
    // It is older than some of them.
    calls.retain(|call| theirs.contains(&format!(" MPI_{}(", call.name)));
    let declare = |Call { returns, name, parameters, .. }: &Call| {
        let parameters: Vec<_> = parameters.iter().map(|its| its.declaration).collect();
        format!("{returns} MPI_{name}({});\n", parameters.join(", "))
    };
    assert!(calls.len() > 580, "{}", calls.len());
    let source: String = calls.iter().map(declare).collect();
    shell(&source, "mpicc.mpich -include mpi.h -fsyntax-only check.c");
}

#[test]
fn the_headers_compile_as_old_and_new_c_and_cxx() {
    let source = "#include <mpi.h>\n#include <dalsegno.h>\n\
                  int main(void) { int key; return MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_NULL_DELETE_FN, &key, 0); }\n";
    for compiler in ["cc -std=c89", "cc -std=c17", "c++ -x c++ -std=c++98", "c++ -x c++ -std=c++20"] {
        shell(source, &format!("{compiler} -Wall -Wextra -pedantic -Werror -fsyntax-only -I \"$0\" check.c"));
    }
}

#[test]
fn each_front_end_has_both_names_of_every_call_and_uses_neither() {
    for abi in Abi::ALL {
        let defined = symbols(&front_end(abi), "--defined-only");
        for call in calls() {
            assert!(
                ["MPI", "PMPI"].iter().all(|prefix| defined.contains(&format!("{prefix}_{}", call.name))),
                "{}",
                call.name
            );
        }
        let dynamic = shell("", &format!("readelf -W --dynamic --relocs '{}'", front_end(abi).display()));
        assert!(dynamic.contains(&format!("[{}]", abi.sonames()[0])), "{dynamic}");
        assert!(!dynamic.contains(" MPI_") && !dynamic.contains(" PMPI_"), "{dynamic}");
    }
}

#[test]
fn every_call_that_has_a_large_count_form_supports_it_too() {
    let calls = calls();
    let is_supported =
        |name| calls.iter().any(|call| call.name == name && call.support == Support::Supported);
    let large: Vec<_> = calls.iter().filter_map(|call| Some((call.name, call.small_form()?))).collect();
    assert!(large.len() > 150);
    large
        .into_iter()
        .for_each(|(large, small)| assert_eq!(is_supported(large), is_supported(small), "{large}"));
}

#[test]
fn the_library_has_all_that_mpichs_cxx_library_needs() {
    let cxx = shell("", "cc -print-file-name=libmpichcxx.so.12");
    let mut needed = symbols(Path::new(cxx.trim()), "--undefined-only");
    needed.retain(|name| name.starts_with("MPI") || name.starts_with("PMPI"));
    assert!(needed.len() > 200);
    assert_eq!(&needed - &symbols(&front_end(Abi::Mpich), "--defined-only"), BTreeSet::new());
}

/// `UPDATE_DOCS=1` writes the list instead.
#[test]
fn the_docs_list_the_tables_calls() {
    const HEADING: &str = "## The calls\n";
    let page = read("docs/mpi-calls.md");
    let mut expected = format!("{}{HEADING}", page.split(HEADING).next().unwrap());
    let calls = calls();
    for (supported, title) in [(true, "Supported"), (false, "Not supported")] {
        expected += &format!("\n### {title}\n\n| part | calls, each after `MPI_` and `PMPI_` |\n|---|---|\n");
        let chosen: Vec<_> = calls
            .iter()
            .filter(|call| call.is_supported() == supported && call.small_form().is_none())
            .collect();
        for section in chosen.chunk_by(|one, next| one.section == next.section) {
            let names: BTreeSet<_> = section.iter().map(|call| format!("`{}`", call.name)).collect();
            expected += &format!("| {} | {} |\n", section[0].section, Vec::from_iter(names).join(", "));
        }
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(project("docs/mpi-calls.md"), &expected).unwrap();
    }
    assert!(read("docs/mpi-calls.md") == expected, "run this test with UPDATE_DOCS=1");
}
