//! Claude Code under Corral, for an Agent SDK to start in place of the CLI.

use corral_sandbox::programs;

fn main() -> std::process::ExitCode {
    let error = programs::become_corral(programs::CLAUDE, |corral| corral.args(std::env::args_os().skip(1)));
    eprintln!("corral: {error}");
    125.into()
}
