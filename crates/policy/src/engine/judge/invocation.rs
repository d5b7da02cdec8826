//! A command, with what the rest of its script says about it.

use crate::shell::{Arguments, Command, unversioned};

/// What the assignments anywhere in a script say about where its commands act.
#[derive(Clone, Copy, Default)]
pub struct Setting {
    pub production: bool,
    pub testing: bool,
    pub remote: bool,
}

/// A command, as patterns see it.
pub struct Invocation<'a> {
    pub program: &'a str,
    pub command: &'a Command,
    pub arguments: Arguments<'a>,
    pub setting: Setting,
    /// Whether a pipe, a file or a here-document is its input.
    pub is_fed: bool,
    /// The text on its input, where the script shows it.
    pub input: &'a str,
}

impl<'a> Invocation<'a> {
    pub fn new(command: &'a Command, setting: Setting, is_fed: bool, input: &'a str) -> Self {
        // `npx vercel@latest` runs `vercel`.
        let program = command.program();
        let program = program.rsplit_once('@').map_or(program, |(name, _)| name);
        Self { program: unversioned(program), command, arguments: command.sorted_arguments(), setting, is_fed, input }
    }
}
