fn main() -> dalsegno::Result<()> {
    dalsegno_examples::farm::main(std::env::args_os())
}
