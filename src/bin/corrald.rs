//! The launcher, and the way into the daemon.

fn main() -> std::process::ExitCode {
    corral_sandbox::launcher::main()
}
