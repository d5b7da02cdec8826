//! Tells whether a command only describes itself, or what it would do.

use super::invocation::Invocation;
use super::tables::TABLES;
use crate::shell::{Flag, Word};

fn is_option(word: &Word) -> bool {
    word.text.starts_with('-')
}

impl Invocation<'_> {
    /// Whether it prints its usage or its version, and does nothing else.
    pub fn asks_for_help(&self) -> bool {
        let preview = &TABLES.preview;
        let words = self.command.arguments();
        let Some((last, before)) = words.split_last() else { return false };
        if before.is_empty() && preview.version.matches(&last.text) {
            return true;
        }
        // `-h` also means "host" and "human", so it counts only right after the subcommands.
        if preview.short_help.matches(&last.text) && !before.iter().any(is_option) {
            return true;
        }
        // Between an option and another word, it may be the option's value.
        let is_given = self.arguments.options.iter().any(|(flag, _)| *flag == Flag::Long("--help"));
        let stands_alone = |index: usize| index == 0 || index == before.len() || !is_option(&words[index - 1]);
        is_given && words.iter().position(|word| word.text == "--help").is_some_and(stands_alone)
    }

    /// Whether the last option that says so turns a dry run on.
    pub fn is_dry_run(&self) -> bool {
        let preview = &TABLES.preview;
        let mut is_dry = false;
        let mut words = self.command.arguments().iter().take_while(|word| word.text != "--").peekable();
        while let Some(word) = words.next() {
            let (name, value) = word.text.split_once('=').unwrap_or((&word.text, ""));
            if preview.dry_run.matches(name) {
                let is_turned_off = words.peek().is_some_and(|next| preview.off.matches(&next.text));
                is_dry = (value.is_empty() && !is_turned_off) || preview.on.matches(value);
            } else if preview.real_run.matches(name) {
                is_dry = false;
            }
        }
        is_dry
    }
}
