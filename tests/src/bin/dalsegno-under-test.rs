//! The `dalsegno` command. Cargo keeps only a package's own binaries fresh for its tests.

fn main() -> std::process::ExitCode {
    dalsegno_cli::main()
}
