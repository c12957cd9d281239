fn main() -> std::process::ExitCode {
    walsim::main()
}
