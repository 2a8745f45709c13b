//! Makes the entry points and the constants from their tables.

use std::path::PathBuf;
use std::{env, fs};

use dalsegno_bindings::{LIBRARY, rust};

fn main() {
    println!("cargo::rerun-if-changed=src/wide.c");
    // Exit and fork handlers point into the library, so it must never be unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{LIBRARY},-z,nodelete");
    cc::Build::new().file("src/wide.c").compile("wide");

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("a folder for the output"));
    let write = |name, code: String| fs::write(out.join(name), code).expect("a writable folder");
    write("constants.rs", rust::constants());
    write("entry_points.rs", rust::entry_points());
}
