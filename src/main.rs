//! The `relane` command.

fn main() -> std::process::ExitCode {
    relane::cli::main()
}
