//! Claude Code under Corral, for an Agent SDK to start in place of the CLI.

fn main() -> std::process::ExitCode {
    corrald::corral_claude()
}
