fn main() -> std::process::ExitCode {
    dalsegno_cli::main()
}
