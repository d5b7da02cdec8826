//! The command line.

fn main() -> std::process::ExitCode {
    corrald::corral()
}
