//! Works out what shell text would run, without running it. The text comes from an agent and is not trusted.

mod types;

use std::path::Path;

pub use types::*;

/// The longest text that is analysed.
pub const MAX_BYTES: usize = 256 * 1024;

/// How deep substitutions, compound commands and wrappers may nest.
pub const MAX_DEPTH: usize = 24;

/// Finds every command in `text`, which bash would start in `cwd` with `home` as its home directory.
pub fn analyze(_text: &str, _cwd: &Path, _home: &Path) -> Script {
    Script { commands: Vec::new(), gap: Some(Gap::Syntax("there is no parser yet")) }
}

impl Command {
    /// What the command does by itself, given its options.
    pub fn effect(&self) -> Effect {
        Effect::Other
    }

    /// The files that its redirections name and, for a program that we know, those that its arguments name.
    pub fn files(&self) -> Vec<FileUse<'_>> {
        Vec::new()
    }
}

impl Assignment {
    /// Whether the variable cannot change which code a program runs, so that an allow rule may look past it.
    pub fn is_harmless(&self) -> bool {
        false
    }
}
