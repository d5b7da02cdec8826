//! The daemon.

fn main() -> std::process::ExitCode {
    corrald::corrald()
}
