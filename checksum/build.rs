//! With a lasting target folder, `cargo install --git` keeps the crates of an earlier commit, unless they or one of
//! their dependencies have a build script that names no inputs. So each crate that imports no other of ours has one.

fn main() {}
