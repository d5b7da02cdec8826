//! A command, with what the rest of its script says about it.

use std::cell::OnceCell;

use super::verbs::{self, Verb};
use crate::shell::{Arguments, Command, unversioned};

/// What the assignments anywhere in a script say about where its commands act.
#[derive(Clone, Copy, Default)]
pub struct Setting {
    pub production: bool,
    pub testing: bool,
    pub remote: bool,
    /// The port of a database on this machine.
    pub port: Option<u16>,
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
    /// The options after `sudo` or `ssh host` are not that program's, unlike those after `git -C dir`.
    pub owns_options: bool,
    /// Whether it is run by its path or by an interpreter, and so is likely to be the project's own.
    pub is_own: bool,
    /// Whether a server that it takes for local may be the host's.
    pub reaches_host_service: bool,
    verb: OnceCell<Option<Verb>>,
}

impl<'a> Invocation<'a> {
    pub fn new(command: &'a Command, setting: Setting, is_fed: bool, input: &'a str) -> Self {
        // `npx vercel@latest` runs `vercel`.
        let program = command.program();
        let program = program.rsplit_once('@').map_or(program, |(name, _)| name);
        Self {
            program: unversioned(program),
            command,
            arguments: command.sorted_arguments(),
            setting,
            is_fed,
            input,
            owns_options: true,
            is_own: false,
            reaches_host_service: false,
            verb: OnceCell::new(),
        }
    }

    pub fn verb(&self) -> Option<Verb> {
        *self.verb.get_or_init(|| verbs::of(self.program, self.command, &self.arguments, self.input))
    }
}
