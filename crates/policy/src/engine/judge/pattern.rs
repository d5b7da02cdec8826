//! The patterns in which the tables describe commands. `tables/roles.toml` gives their syntax.

use std::collections::HashMap;

use super::invocation::Invocation;
use super::tables::TABLES;
use super::terms::terms;
use super::verbs::Verb;
use super::web::{self, Reach};
use crate::shell::{Flag, Names, Word, wildcard};

#[derive(Debug)]
pub struct Pattern {
    operands: Vec<Step>,
    /// Each with whether it must hold or must not.
    tests: Vec<(Test, bool)>,
}

#[derive(Debug)]
enum Step {
    Operand(Vec<String>),
    /// `...`
    Any,
    /// `$`
    End,
}

#[derive(Debug)]
enum Test {
    /// Names, each perhaps with a pattern for its value.
    Option(Vec<(String, Option<String>)>),
    /// `?word`: some argument, whether operand, option or value.
    Argument(Vec<String>),
    /// `^text`: the text on its input.
    Input(Vec<String>),
    Fed,
    Local,
    Remote,
    Production,
    Testing,
    ChangingSql,
    Secret,
    OneFile,
    Verb(Verb),
    Own,
    HostService,
}

impl Pattern {
    /// Gives the programs that `line` is about, and the rest. `None` for an unknown set or condition.
    pub fn parse(line: &str, sets: &HashMap<String, Names>) -> Option<(Vec<String>, Self)> {
        let choices = |token: &str| {
            let mut choices = Vec::new();
            for choice in token.split('|') {
                match choice.strip_prefix('%') {
                    Some(set) => choices.extend(sets.get(set)?.iter().map(str::to_owned)),
                    None => choices.push(choice.to_owned()),
                }
            }
            Some(choices)
        };
        let mut tokens = line.split_whitespace();
        let programs = choices(tokens.next()?)?;
        let mut pattern = Self { operands: Vec::new(), tests: Vec::new() };
        for token in tokens {
            let (token, wanted) = token.strip_prefix('!').map_or((token, true), |token| (token, false));
            if token.starts_with('<') {
                pattern.tests.push((Test::condition(token)?, wanted));
            } else if let Some(token) = token.strip_prefix('?') {
                pattern.tests.push((Test::Argument(choices(token)?), wanted));
            } else if let Some(token) = token.strip_prefix('^') {
                pattern.tests.push((Test::Input(choices(token)?), wanted));
            } else if choices(token)?.first()?.starts_with('-') {
                pattern.tests.push((Test::option(&choices(token)?), wanted));
            } else {
                pattern.operands.push(match token {
                    _ if !wanted => return None,
                    "..." => Step::Any,
                    "$" => Step::End,
                    _ => Step::Operand(choices(token)?),
                });
            }
        }
        pattern.tests.sort_by_key(|(test, _)| test.is_slow());
        Some((programs, pattern))
    }

    pub fn fits(&self, invocation: &Invocation<'_>) -> bool {
        fits_operands(&self.operands, &invocation.arguments.operands)
            && self.tests.iter().all(|(test, wanted)| test.holds(invocation) == *wanted)
    }
}

/// Whether `operands` start with `steps`.
fn fits_operands(steps: &[Step], operands: &[&Word]) -> bool {
    match steps {
        [] => true,
        [Step::End, ..] => operands.is_empty(),
        [Step::Any, rest @ ..] => (0..=operands.len()).any(|skipped| fits_operands(rest, &operands[skipped..])),
        [Step::Operand(choices), rest @ ..] => {
            operands.split_first().is_some_and(|(word, others)| is_one_of(word, choices) && fits_operands(rest, others))
        }
    }
}

fn is_one_of(word: &Word, choices: &[String]) -> bool {
    word.guesses.iter().chain([&word.text]).any(|text| fits_any(text, choices))
}

/// Patterns are in lower case, and fit text in any case.
fn fits_any(text: &str, choices: &[String]) -> bool {
    let lowered = text.bytes().any(|byte| byte.is_ascii_uppercase()).then(|| text.to_ascii_lowercase());
    choices.iter().any(|choice| wildcard(choice, lowered.as_deref().unwrap_or(text)))
}

impl Test {
    fn condition(name: &str) -> Option<Self> {
        Some(match name {
            "<fed>" => Self::Fed,
            "<local>" => Self::Local,
            "<remote>" => Self::Remote,
            "<production>" => Self::Production,
            "<testing>" => Self::Testing,
            "<changing-sql>" => Self::ChangingSql,
            "<secret>" => Self::Secret,
            "<one-file>" => Self::OneFile,
            "<reads>" => Self::Verb(Verb::Reads),
            "<changes>" => Self::Verb(Verb::Changes),
            "<removes>" => Self::Verb(Verb::Removes),
            "<destroys>" => Self::Verb(Verb::Destroys),
            "<own>" => Self::Own,
            "<host-service>" => Self::HostService,
            _ => return None,
        })
    }

    fn option(choices: &[String]) -> Self {
        let split = |choice: &String| match choice.split_once('=') {
            Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
            None => (choice.clone(), None),
        };
        Self::Option(choices.iter().map(split).collect())
    }

    /// Whether it searches a table for each word of each argument, and so is best left until the others hold.
    fn is_slow(&self) -> bool {
        matches!(self, Self::ChangingSql | Self::Secret)
    }

    fn holds(&self, invocation: &Invocation<'_>) -> bool {
        let words = invocation.command.arguments();
        let mut texts = words.iter().map(|word| word.values().first().unwrap_or(&word.text).as_str());
        match self {
            Self::Option(choices) => choices.iter().any(|(name, value)| invocation.has_option(name, value.as_ref())),
            Self::Argument(choices) => words.iter().any(|word| is_one_of(word, choices)),
            Self::Input(choices) => fits_any(invocation.input, choices),
            Self::Fed => invocation.is_fed,
            Self::Local => web::reach(invocation, true) == Reach::Local,
            Self::Remote => invocation.setting.remote || web::reach(invocation, false) == Reach::Remote,
            Self::Production => invocation.setting.production || texts.any(names_production),
            Self::Testing => invocation.setting.testing && !invocation.setting.production,
            Self::ChangingSql => texts.flat_map(with_attached_values).chain([invocation.input]).any(changes_data),
            Self::Secret => texts.any(mentions_secret),
            Self::OneFile => invocation.names_one_file(),
            Self::Verb(verb) => invocation.verb() == Some(*verb),
            Self::Own => invocation.is_own,
            Self::HostService => invocation.reaches_host_service,
        }
    }
}

impl Invocation<'_> {
    fn has_option(&self, name: &str, value: Option<&String>) -> bool {
        let is_named = |flag: Flag<'_>| match flag {
            Flag::Short(letter) => name[1..].chars().eq([letter]),
            // git takes any unambiguous abbreviation.
            Flag::Long(long) => long == name || (self.program == "git" && long.len() > 4 && name.starts_with(long)),
        };
        let words = self.command.arguments();
        let Some(value) = value.map(std::slice::from_ref) else {
            return self.arguments.options.iter().any(|(flag, _)| is_named(*flag))
                || words.iter().any(|word| {
                    word.text.as_bytes().get(name.len()).is_none_or(|next| *next == b'=') && word.text.starts_with(name)
                });
        };
        // The tables may not know that the option takes a value, so the next word counts as well.
        let mut attached = self.arguments.options.iter().filter(|(flag, _)| is_named(*flag)).filter_map(|it| it.1);
        attached.any(|given| given.values().chain([given.text()]).any(|text| fits_any(text, value)))
            || words.windows(2).any(|pair| pair[0].text == name && is_one_of(&pair[1], value))
    }

    /// Whether what follows git's subcommand and revision looks like one file, not several, a tree or a pattern.
    fn names_one_file(&self) -> bool {
        let words = self.command.arguments();
        let paths: Vec<&Word> = match words.iter().position(|word| word.text == "--") {
            Some(dashes) => words[dashes + 1..].iter().collect(),
            None => {
                self.arguments.operands.iter().skip(1).copied().filter(|word| !word.text.starts_with("HEAD")).collect()
            }
        };
        let is_file = |word: &&Word| {
            let name = word.text.rsplit('/').next().unwrap_or_default();
            let has_type = name.ends_with("file") || name.rsplit_once('.').is_some_and(|(_, end)| !end.is_empty());
            has_type && !word.text.contains(['*', '?', '[', ':', '$', '`'])
        };
        paths.len() == 1 && paths.iter().all(is_file)
    }
}

/// An argument, and the text that it may give to one of the short options at its start, as in `-Ne'drop table t'`.
fn with_attached_values(argument: &str) -> impl Iterator<Item = &str> {
    let has_value = argument.starts_with('-') && argument.contains([' ', '(']);
    let letters = argument.bytes().skip(1).take(4).take_while(move |letter| has_value && letter.is_ascii_alphabetic());
    [argument].into_iter().chain(letters.enumerate().map(|(place, _)| &argument[place + 2..]))
}

pub fn names_production(text: &str) -> bool {
    terms(text).any(|term| TABLES.production.matches(&term))
}

pub fn mentions_secret(text: &str) -> bool {
    let mut names = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|name| !name.is_empty());
    names.any(|name| TABLES.secret_variables.matches(&name.to_ascii_uppercase()))
}

/// Whether `text` holds a statement or a call that changes a database.
pub fn changes_data(text: &str) -> bool {
    let terms = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|term| !term.is_empty());
    let spaced = format!(" {} ", terms.collect::<Vec<_>>().join(" ").to_ascii_lowercase());
    TABLES.changing_sql.iter().any(|phrase| wildcard(phrase, &spaced))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::engine::judge::invocation::Setting;
    use crate::shell::analyze;

    fn fits(pattern: &str, text: &str) -> bool {
        let sets = HashMap::from([("verbs".to_owned(), Names::from("get list-*".to_owned()))]);
        let script = analyze(text, Path::new("/ws"), Path::new("/home/u"));
        let invocation = Invocation::new(&script.commands[0], Setting::default(), false, "");
        Pattern::parse(pattern, &sets).unwrap().1.fits(&invocation)
    }

    #[test]
    fn each_form_of_token_has_a_command_that_fits_and_one_that_does_not() {
        let cases = [
            ("x a|b", "x -v B c", "x c a"),
            ("x ... %verbs", "x a list-b", "x a list"),
            ("x a $", "x a -v", "x a b"),
            ("x -f|--force", "x a -uf", "x a --forceful"),
            ("x -auto-approve", "x -auto-approve=true", "x -auto"),
            ("x --to=p*", "x --to Prod", "x --to=dev prod"),
            ("x !-n", "x", "x -n"),
            ("x ?*.pem", "x --key=a.pem", "x a.pub"),
            ("x <local>", "x http://127.0.0.1:80/a", "x localhost https://localhost.example.com"),
            ("x <remote>", "x -h db.example.com", "x -h localhost a.sql"),
            ("x <changing-sql>", "x 'Update t SET a=1'", "x 'select last_update from t'"),
            ("x <production>", "x --env=prod-eu", "x products"),
        ];
        for (pattern, yes, no) in cases {
            assert!(fits(pattern, yes) && !fits(pattern, no), "{pattern}");
        }
    }

    #[test]
    fn a_misspelt_set_or_condition_is_refused() {
        assert!(
            ["x %none", "x <none>", "x !operand"].iter().all(|line| Pattern::parse(line, &HashMap::new()).is_none())
        );
    }
}
