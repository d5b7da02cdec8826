//! Works out what shell text would run, without running it. The text comes from an agent and is not trusted.
//!
//! `lexer` and `quoting` cut the text into tokens, `parser` arranges those, and `walk` lists the commands, with
//! `expand` for their words and `run` for what they run in turn. What we know of each program is in the TOML
//! tables that `programs` loads, and `runners` guesses at what the other programs might run.

#[cfg(test)]
mod against_bash;
mod branches;
mod cursor;
mod effects;
mod expand;
mod filters;
mod find;
mod functions;
mod lexer;
mod options;
mod parser;
mod programs;
mod quoting;
mod run;
mod runners;
#[cfg(test)]
mod tests;
mod tokens;
mod types;
mod variables;
mod walk;

use std::path::Path;

pub use options::{Arguments, Flag, Names, Value, wildcard};
pub use programs::unversioned;
pub use runners::possible_commands;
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
        return Script { gap: Some(Gap::TooLong), ..Script::default() };
    }
    let mut walker = walk::Walker::new(cwd, home);
    if text.contains('\0') {
        walker.note(Gap::Syntax("it holds a null character"));
    }
    walker.text(text);
    walker.finish()
}

/// Finds the commands that a file with this text runs when it is called as `words`. It may miss some, so no approval
/// can rest on it.
pub fn analyze_file(text: &str, words: &[Word], cwd: &Path, home: &Path) -> Script {
    let mut walker = walk::Walker::new(cwd, home);
    walker.is_selective = true;
    // The commands that the words came from are in another script.
    let words: Vec<_> = words.iter().map(|word| Word { sources: 0..0, ..word.clone() }).collect();
    walker.set_arguments(&words);
    walker.text(text);
    walker.finish()
}

/// Like [`analyze`], which gave `script`, but adds the commands that unknown programs might run, and follows each call
/// of a function into its body. `None` if that would add nothing.
///
/// `is_restricted` tells whether a rule restricts commands that start with a word.
pub fn analyze_runners(
    script: &Script,
    text: &str,
    cwd: &Path,
    home: &Path,
    is_restricted: &dyn Fn(&str) -> bool,
) -> Option<Script> {
    let may_run_more = |command| !runners::candidates(command, is_restricted).is_empty();
    if !script.defines_functions && !script.commands.iter().any(may_run_more) {
        return None;
    }
    let mut walker = walk::Walker::new(cwd, home);
    walker.is_restricted = Some(is_restricted);
    walker.text(text);
    Some(walker.finish())
}
