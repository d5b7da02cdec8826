//! Finds the verb among a command's subcommands, wherever it stands and however it is joined to its object.

use super::tables::TABLES;
use super::terms::{spaced, terms};
use crate::shell::{Arguments, Command};

/// A verb that comes after more words than this is an operand.
const MOST_WORDS: usize = 16;

/// What a verb does to its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    Reads,
    /// It makes or checks something in the project.
    Builds,
    Changes,
    /// It takes something away, which is as often a cache or a setting as it is data.
    Removes,
    Destroys,
}

/// A word that may be a subcommand.
struct Subcommand<'a> {
    text: &'a str,
    /// It may then be that option's value.
    follows_option: bool,
}

/// The verb of a command, or else that of the first line on its input.
pub fn of<'a>(program: &str, command: &'a Command, arguments: &Arguments<'a>, input: &str) -> Option<Verb> {
    let verbs = &TABLES.verbs;
    let mut likely = None;
    for (index, Subcommand { text, follows_option }) in subcommands(program, command, arguments).into_iter().enumerate()
    {
        let Some(verb) = of_word(text) else { continue };
        if follows_option && (likely.is_some() || (index > 0 && verb < Verb::Removes)) {
            continue;
        }
        // `logs` and `record-set` name things, of which a later word says what to do.
        let may_be_noun = verbs.nouns.matches(text) || (verb > Verb::Builds && text.contains(['-', '_']));
        if may_be_noun || (follows_option && verb <= Verb::Builds) {
            likely = likely.max(Some(verb));
        } else if verbs.listing.matches(text) {
            return Some(verb);
        } else {
            return likely.max(Some(verb));
        }
    }
    let first_input = input.split_whitespace().next().filter(|text| is_name(text));
    likely.or_else(|| first_input.and_then(of_word).filter(|verb| *verb == Verb::Destroys))
}

fn subcommands<'a>(program: &str, command: &'a Command, arguments: &Arguments<'a>) -> Vec<Subcommand<'a>> {
    let verbs = &TABLES.verbs;
    let operands = &arguments.operands;
    let mut found = Vec::new();
    let mut previous = "";
    for word in command.arguments().iter().take(MOST_WORDS) {
        if word.text == "--" {
            break;
        }
        let text = word.values().first().unwrap_or(&word.text);
        let is_operand = operands.iter().take(MOST_WORDS).any(|operand| std::ptr::eq(*operand, word));
        // Before any subcommand, one letter is more often a switch.
        let is_named = verbs.naming_options.matches(previous) && (previous.len() > 2 || !found.is_empty());
        if is_operand && is_name(text) && !is_named {
            found.push(Subcommand { text, follows_option: previous.starts_with('-') && !previous.contains('=') });
        }
        previous = &word.text;
    }
    if verbs.service_first.matches(program) && found.len() > 1 && !matches!(found[0].text, "help" | "find") {
        found.remove(0);
    }
    found
}

fn is_name(text: &str) -> bool {
    text.len() <= 80
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_:".contains(&byte))
}

/// The verb in a word such as `delete-job`, `admin-get-user`, `ps:scale` or `dropIndex`.
fn of_word(text: &str) -> Option<Verb> {
    // The last part is the most specific: `backup:list` only reads.
    text.rsplit(':').find_map(of_part)
}

fn of_part(text: &str) -> Option<Verb> {
    let verbs = &TABLES.verbs;
    if verbs.reads.matches(text) {
        return Some(Verb::Reads);
    }
    let mut found = None;
    let mut may_read = true;
    for term in terms(&spaced(text)) {
        if verbs.destroys.matches(&term) {
            return Some(Verb::Destroys);
        } else if verbs.removes.matches(&term) {
            return Some(Verb::Removes);
        } else if verbs.changes.matches(&term) {
            found = Some(Verb::Changes);
        } else if may_read && verbs.reads.matches(&term) && !verbs.nouns.matches(&term) {
            return Some(Verb::Reads);
        } else if may_read && verbs.builds.matches(&term) {
            return Some(Verb::Builds);
        }
        may_read &= verbs.qualifiers.matches(&term);
    }
    found
}
