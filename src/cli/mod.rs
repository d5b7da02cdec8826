//! The command line: parses arguments, reads the environment, and prints.

use std::process::ExitCode;

/// Runs the `corral` program.
pub fn corral() -> ExitCode {
    ExitCode::FAILURE
}
