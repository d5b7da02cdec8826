//! The command line, which is also the daemon and each supervisor.

fn main() -> std::process::ExitCode {
    corrald::corral()
}
