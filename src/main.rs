fn main() -> std::process::ExitCode {
    egressd::main()
}
