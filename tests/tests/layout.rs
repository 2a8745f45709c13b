//! The layout that docs/architecture.md describes. The crates that decide do no I/O, so the simulator can run
//! them as they are.

use std::path::{Path, PathBuf};

use dalsegno_tests::mpi::project;

/// All that they may name in a crate which also offers I/O. `std::io` has only traits and errors here.
const PURE: [(&str, &str); 3] = [
    (
        "std",
        "alloc array borrow cell cmp collections convert error fmt hash hint iter marker mem num ops ptr rc result \
         slice str sync::Arc sync::atomic time::Duration io net::SocketAddr path::Path path::PathBuf ffi::OsString",
    ),
    ("dalsegno_os", "Extent Region"),
    ("libc", "SIGHUP SIGINT SIGKILL SIGPIPE SIGTERM SIGUSR1 SIGUSR2"),
];
/// What those paths, and the logs' crate, would still let through.
const IMPURE: &str = "stdin( stdout( stderr( pipe( print! println! dbg! asm! extern\" checkpoint_file:: DiskFile .exists( \
                      .metadata( .canonicalize( .read_dir( .read_link( .is_file( .is_dir(";
const DEPENDENCIES: &str = "bincode bytemuck dalsegno-checksum dalsegno-core dalsegno-logging dalsegno-os libc rustc-hash \
                            serde serde_bytes slab thiserror tracing";

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let of_entry = |path: PathBuf| if path.is_dir() { sources(&path) } else { vec![path] };
    entries
        .filter(|path| !path.ends_with("tests") && !path.ends_with("tests.rs"))
        .flat_map(of_entry)
        .collect()
}

/// The paths that begin `text`, with a group in braces spelled out.
fn paths(text: &str) -> Vec<String> {
    let end =
        text.find(|letter: char| !letter.is_alphanumeric() && !"_:*".contains(letter)).unwrap_or(text.len());
    let (stem, rest) = text.split_at(end);
    match rest.strip_prefix('{').and_then(|group| group.split_once('}')) {
        Some((group, _)) => group.split(',').map(|item| format!("{stem}{}", item.trim())).collect(),
        None => vec![stem.into()],
    }
}

fn impurities(source: &str) -> Vec<String> {
    let lines = source.lines().take_while(|line| *line != "mod tests {");
    let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
    let code = code.replace("extern \"", "extern\"");
    let mut found: Vec<_> =
        IMPURE.split_whitespace().filter(|word| code.contains(word)).map(Into::into).collect();
    for (name, pure) in PURE {
        let is_pure = |path: &String| {
            pure.split_whitespace().any(|its| path == its || path.starts_with(&format!("{its}::")))
        };
        let uses =
            code.match_indices(&format!("{name}::")).map(|(at, _)| at + name.len() + 2).collect::<Vec<_>>();
        found.extend(uses.into_iter().flat_map(|at| paths(&code[at..])).filter(|path| !is_pure(path)));
    }
    found
}

#[test]
fn the_state_machines_and_the_messaging_layer_have_no_file_socket_thread_or_clock() {
    for folder in ["recovery", "core"] {
        let files = sources(&project(folder).join("src"));
        assert!(files.len() > 20);
        for file in files {
            assert_eq!(impurities(&std::fs::read_to_string(&file).unwrap()), [""; 0], "{}", file.display());
        }
        let manifest = std::fs::read_to_string(project(folder).join("Cargo.toml")).unwrap();
        for line in
            manifest.split_once("[dependencies]\n").unwrap().1.lines().take_while(|line| !line.is_empty())
        {
            let name = line.split(['.', ' ']).next().unwrap();
            assert!(DEPENDENCIES.split_whitespace().any(|pure| pure == name), "{folder} depends on {name}");
        }
    }
}

#[test]
fn each_way_to_them_is_noticed() {
    let ways = [
        "use std::fs::File;",
        "use std::time::{Duration, Instant};",
        "use std::time::*;",
        "use std::{fmt, thread};",
        "use std::net::TcpStream;",
        "std::process::exit(1)",
        "dalsegno_os::clock::wall_time()",
        "libc::getpid()",
        "io::stderr().flush()",
        "eprintln!()",
        "path.exists()",
        "unsafe extern \"C\" {}",
    ];
    ways.into_iter().for_each(|way| assert_eq!(impurities(way).len(), 1, "{way}"));
}

#[test]
fn the_files_that_the_architecture_leads_through_exist() {
    let text = std::fs::read_to_string(project("docs/architecture.md")).unwrap();
    let named: Vec<_> = text.split('`').skip(1).step_by(2).filter(|word| word.ends_with(".rs")).collect();
    assert!(named.len() > 40);
    for path in named {
        assert!(project(path).exists() || project("recovery/src").join(path).exists(), "{path}");
    }
}
