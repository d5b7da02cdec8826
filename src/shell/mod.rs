//! Works out what shell text would run, without running it. The text comes from an agent and is not trusted.
//!
//! `lexer` and `quoting` read the text, brush-parser's grammar arranges it, and `walk` lists the commands, with
//! `expand` for their words and `run` for what they run in turn. What we know of each program is in the TOML
//! tables that `programs` loads.

#[cfg(test)]
mod against_bash;
mod effects;
mod expand;
mod filters;
mod find;
mod lexer;
mod options;
mod programs;
mod quoting;
mod run;
#[cfg(test)]
mod tests;
mod types;
mod walk;

use std::path::Path;

pub use options::{Arguments, Flag, Names, Value, wildcard};
pub use programs::unversioned;
pub use types::*;

/// The longest text that is analysed.
pub const MAX_BYTES: usize = 256 * 1024;

/// How deep substitutions, compound commands and wrappers may nest.
pub const MAX_DEPTH: usize = 24;

/// How many simple commands a text may hold.
const MAX_COMMANDS: usize = 2000;

/// Finds every command in `text`, which bash would start in `cwd` with `home` as its home directory.
pub fn analyze(text: &str, cwd: &Path, home: &Path) -> Script {
    if text.len() > MAX_BYTES {
        return Script { commands: Vec::new(), gap: Some(Gap::TooLong) };
    }
    let mut walker = walk::Walker::new(cwd, home);
    if text.contains('\0') {
        walker.note(Gap::Syntax("it holds a null character"));
    }
    walker.text(text);
    walker.finish()
}
