fn main() -> dalsegno::Result<()> {
    dalsegno_examples::heat::main(std::env::args_os())
}
