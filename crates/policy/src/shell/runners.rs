//! Finds the commands that a program might run, where the tables do not say: `anything run -- git push`.
//!
//! What is found here can only make a deny or ask rule apply, or the judge stop a call. No approval rests on it.

use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use super::options::Names;
use super::programs::{Operands, Program, Runs};
use super::walk::{Place, Walker};
use super::{Command, Gap, IsRestricted, Likelihood, Script, Word, Wrapper};

/// How many of a command's candidates [`possible_commands`] analyses.
const MOST_POSSIBLE_COMMANDS: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Hints {
    /// Words that a command follows, as it does `--`.
    command_markers: Names,
    /// Options whose value is prose or a pattern.
    text_options: Names,
    /// Variables whose value programs run.
    command_variables: Names,
    /// Programs that are in no other table, and that never run their arguments.
    never_run: Names,
    /// Programs after whose name the rest of a line is only text.
    quote_the_rest: Names,
    /// Programs whose arguments are subcommands, packages or targets, which often share a name with a program.
    take_names: Names,
    /// Subcommands that say the same of any program.
    naming_subcommands: Names,
}

static HINTS: LazyLock<Hints> = LazyLock::new(|| {
    toml::from_str(include_str!("runners.toml")).expect("the built-in table is valid, as every test of it shows")
});

/// A part of a command that may be another command.
pub enum Candidate {
    /// The words from this index on.
    Words(usize, Likelihood),
    /// The same, and no other candidate follows it.
    Rest(usize, Likelihood),
    /// Shell text.
    Text(Word, Likelihood),
}

impl Candidate {
    fn likelihood(&self) -> Likelihood {
        let (Self::Words(_, likelihood) | Self::Rest(_, likelihood) | Self::Text(_, likelihood)) = self;
        *likelihood
    }
}

/// How much is known of the program whose arguments are searched.
#[derive(Clone, Copy)]
enum Runner {
    Unknown,
    /// Its arguments are mostly names of its own.
    TakesNames,
    /// It runs only what follows one of these options.
    Launches(&'static Names),
}

/// The parts of `command` that may be commands which a rule restricts.
pub fn candidates(command: &Command, is_restricted: IsRestricted<'_>) -> Vec<Candidate> {
    let mut found = Vec::new();
    for assignment in &command.assignments {
        if HINTS.command_variables.matches(&assignment.name) {
            found.push(Candidate::Text(assignment.value.clone(), Likelihood::High));
        }
    }
    if command.program() == "export" {
        for word in command.arguments() {
            if let Some((name, _)) = word.text.split_once('=')
                && HINTS.command_variables.matches(name)
            {
                found.push(Candidate::Text(word.tail(name.len() + 1), Likelihood::High));
            }
        }
    }
    let Some((runner, end)) = runner_of(command) else { return found };
    search_words(&command.words, end, runner, is_restricted, &mut found);
    if let (Runner::Unknown, Some(input)) = (runner, &command.input) {
        found.push(Candidate::Text(input.clone(), Likelihood::Quoted));
    }
    found
}

/// Analyses each of the first few commands that `command` might run with at least the likelihood `least`.
pub fn possible_commands<'a>(
    command: &'a Command,
    least: Likelihood,
    start: &'a Path,
    home: &'a Path,
    is_restricted: IsRestricted<'_>,
) -> impl Iterator<Item = (Likelihood, Script)> + use<'a> {
    let mut found = candidates(command, is_restricted);
    found.retain(|candidate| candidate.likelihood() <= least);
    found.truncate(MOST_POSSIBLE_COMMANDS);
    found.into_iter().map(move |candidate| {
        let mut walker = Walker::new(start, home);
        walker.place = Place { cwd: command.cwd.clone(), fallback: command.fallback_cwd.clone() };
        walker.follow_candidate(command, &candidate);
        // Those indices are into the script that `command` is in.
        let mut script = walker.finish();
        for word in script.commands.iter_mut().flat_map(|it| it.words.iter_mut().chain(&mut it.input)) {
            word.sources = 0..0;
        }
        (candidate.likelihood(), script)
    })
}

/// How to search the command, and the index of the first word that needs no search. `None` if it runs nothing more.
fn runner_of(command: &Command) -> Option<(Runner, usize)> {
    let all = command.words.len();
    let Some((program, words)) = Program::find(&command.words) else {
        // A program that is named by a path is searched under its bare name.
        if command.wrapper != Wrapper::None || HINTS.never_run.matches(command.program()) {
            return None;
        }
        let subcommand = command.arguments().iter().find(|word| !word.text.starts_with('-'));
        let takes_names = HINTS.take_names.matches(command.program())
            || subcommand.is_some_and(|word| HINTS.naming_subcommands.matches(&word.text));
        return Some((if takes_names { Runner::TakesNames } else { Runner::Unknown }, all));
    };
    if !program.launches.is_empty() {
        return Some((Runner::Launches(&program.launches), all));
    }
    let runs = program.runs.filter(|runs| *runs != Runs::Find)?;
    let arguments = program.scan(words);
    if arguments.has(&program.inert) {
        return None;
    }
    if command.wrapper != Wrapper::None {
        // The wrapper's command has been followed, but the table may have taken its start for an option's value.
        return Some((Runner::TakesNames, all - program.subjects(&arguments).len()));
    }
    // Without a command, `ssh host` and `sudo -s` run their input.
    let reads_commands = matches!(runs, Runs::Command | Runs::Text) && command.input.is_some();
    Some((if reads_commands { Runner::Unknown } else { Runner::TakesNames }, all))
}

fn search_words(
    words: &[Word],
    end: usize,
    runner: Runner,
    is_restricted: IsRestricted<'_>,
    found: &mut Vec<Candidate>,
) {
    let markers = match runner {
        Runner::Launches(options) => options,
        Runner::Unknown | Runner::TakesNames => &HINTS.command_markers,
    };
    let last_dashes = words.iter().rposition(|word| word.text == "--").unwrap_or(0);
    for index in 1..end {
        let previous = words[index - 1].text.as_str();
        let word = &words[index];
        if let Some((option, _)) = word.text.split_once('=')
            && option.starts_with('-')
        {
            found.extend(as_text(word.tail(option.len() + 1), option, markers.matches(option), runner));
            continue;
        }
        let is_marked = markers.matches(previous);
        let follows_dashes = previous == "--";
        if is_marked || word.values().iter().chain([&word.text]).any(|text| is_shell_text(text)) {
            found.extend(as_text(word.clone(), previous, is_marked || follows_dashes, runner));
        }
        let likelihood = match runner {
            Runner::Unknown if is_marked || follows_dashes => Likelihood::High,
            Runner::Unknown => Likelihood::Argument,
            Runner::TakesNames if follows_dashes => Likelihood::Argument,
            Runner::TakesNames => Likelihood::Name,
            Runner::Launches(_) if is_marked => Likelihood::High,
            Runner::Launches(_) => continue,
        };
        let known = Program::find(&words[index..]).map(|(program, _)| program);
        let quotes_the_rest =
            HINTS.quote_the_rest.matches(&word.text) && (follows_dashes || !previous.starts_with('-'));
        if index > last_dashes && (quotes_the_rest || (follows_dashes && known.is_some())) {
            found.push(Candidate::Rest(index, likelihood));
            return;
        }
        if known.is_some_and(matters_to_rules) || names_program(word, is_restricted) {
            found.push(Candidate::Words(index, likelihood));
        }
    }
}

/// `word` as shell text, unless the `option` before it, or the kind of program, says that it is something else.
fn as_text(word: Word, option: &str, is_marked: bool, runner: Runner) -> Option<Candidate> {
    // A setting such as git's `alias.p=!git push`.
    let word = match word.text.split_once('=') {
        Some((key, value)) if key.contains('.') && !is_shell_text(key) => {
            word.tail(key.len() + 1 + usize::from(value.starts_with('!')))
        }
        _ => word,
    };
    let has_several_words = word.values().iter().chain([&word.text]).any(|text| is_shell_text(text));
    let likelihood = match runner {
        Runner::TakesNames if !has_several_words => return None,
        _ if is_marked => Likelihood::High,
        Runner::Unknown if has_several_words && !HINTS.text_options.matches(option) => Likelihood::Quoted,
        _ => return None,
    };
    Some(Candidate::Text(word, likelihood))
}

fn is_shell_text(text: &str) -> bool {
    text.contains([' ', '\t', '\n', ';', '|', '&'])
}

/// Whether the program runs others or names files.
fn matters_to_rules(program: &Program) -> bool {
    program.runs.is_some()
        || !program.reads.is_empty()
        || !matches!(program.operands, Operands::Text | Operands::Variables | Operands::InputVariables)
}

/// Whether `word` could name a restricted program, or is the absolute path of one that matters to rules.
fn names_program(word: &Word, is_restricted: IsRestricted<'_>) -> bool {
    word.values().iter().filter(|value| !is_shell_text(value)).any(|value| {
        match value.rsplit_once('/') {
            // `src/format` is a file, where `./format` and `/usr/bin/format` are programs.
            Some((directory, name)) if directory == "." || directory.ends_with("bin") => {
                let is_known = Program::find(&[Word::literal(name)]).is_some_and(|(row, _)| matters_to_rules(row));
                is_known || is_restricted(value) || is_restricted(name)
            }
            _ => is_restricted(value),
        }
    })
}

impl Walker<'_> {
    fn follow_candidate(&mut self, command: &Command, candidate: &Candidate) {
        match candidate {
            Candidate::Words(start, _) | Candidate::Rest(start, _) => {
                self.child(command, Vec::new(), command.words[*start..].to_vec());
            }
            Candidate::Text(text, _) => self.code(text),
        }
    }

    /// Follows what `command` might run, if this walk looks for that.
    pub fn follow_candidates(&mut self, command: &Command) {
        let Some(is_restricted) = self.is_restricted else { return };
        if self.are_words_searched {
            return;
        }
        let outer = self.likelihood;
        for candidate in candidates(command, is_restricted) {
            let likelihood = candidate.likelihood();
            // Any sentence looks like an unknown program with arguments.
            if outer == Likelihood::Quoted && likelihood != Likelihood::High {
                continue;
            }
            self.likelihood = outer.max(likelihood);
            self.are_words_searched = matches!(candidate, Candidate::Words(..));
            // Prose need not parse, and its errors must not change how the text after it is read.
            let gap = self.script.gap.take();
            self.subshell(|walker| walker.follow_candidate(command, &candidate));
            self.script.gap = self.script.gap.take().filter(Gap::is_limit).or(gap);
            if self.script.gap.as_ref().is_some_and(Gap::is_limit) {
                break;
            }
        }
        self.likelihood = outer;
        self.are_words_searched = false;
    }
}
