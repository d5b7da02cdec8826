//! What runs inside a sandbox: its keeper and init, or under another name the stub.

use std::path::PathBuf;

use corral_sandbox::{keeper, stub};

fn main() -> std::process::ExitCode {
    let called = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    match stub::STUB_NAMES.into_iter().chain([stub::FOR_GIT]).find(|name| called.ends_with(name)) {
        Some(name) => stub::main(name),
        None => keeper::main(),
    }
}
