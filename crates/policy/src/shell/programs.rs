//! Loads `programs.toml`, `git.toml` and `wrappers.toml`, which say how programs treat their arguments.

use std::sync::LazyLock;

use foldhash::HashMap;
use serde::Deserialize;

use super::options::{Arguments, Flag, Names, OptionSyntax};
use super::{Command, Effect, Word, WordKind, Wrapper};

/// One row of the tables. Every list of options is written with dashes.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Program {
    /// Names, with subcommands joined by `:`, such as `git:stash:list`.
    names: Names,
    pub effect: Effect,
    pub operands: Operands,
    /// How many operands come before those that `operands` or `runs` describes.
    pub skip: usize,
    /// With more operands than this, the effect is `Other`.
    pub most_operands: Option<usize>,
    /// The language of the skipped operand, which is checked for commands that do more than filter text.
    pub language: Option<Language>,
    pub prints: Option<Output>,
    /// Whether it passes on some of the lines of its input, and nothing else.
    pub selects: bool,
    /// Whether options end at the first operand, as they always do for a wrapper.
    pub options_first: bool,

    /// Options that take a value and are in none of the next five lists.
    valued: Names,
    /// Options whose value is a file that is read.
    pub reads: Names,
    /// Options whose value is a file that is written. They make a read-only program's effect `Other`.
    pub writes: Names,
    /// Options whose value takes the place of the skipped operand, such as `grep -e`.
    pub instead: Names,
    /// Options whose value is the directory to run in.
    pub chdir: Names,
    /// Options whose value is shell text to run.
    pub code: Names,
    /// Options that a command follows, in a form that only deny and ask rules look into.
    pub launches: Names,
    /// Letters that take a value only if it is attached, such as `sed -i.bak`.
    pub suffixed: Names,
    /// Whether options may also start with `+`, as in `bash +e` and `cargo +nightly`.
    pub plus_options: bool,
    /// Options that make the effect `Other`, and a transparent wrapper opaque.
    pub unsafe_options: Names,
    /// If there are any, every other option is unsafe.
    pub safe_options: Names,
    /// Options with which it edits its operands in place.
    pub in_place: Names,
    /// Options with which it only reports: it runs nothing, and `most_operands` does not apply.
    pub inert: Names,

    pub runs: Option<Runs>,
    /// Whether a command follows `--`, however many operands come before that.
    pub optional_operands: bool,
    pub wrapper: Wrapper,
}

/// What the operands are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operands {
    #[default]
    Text,
    Listed,
    Read,
    Written,
    Deleted,
    /// Read, but for the last, which is written.
    Copied,
    /// Deleted, but for the last, which is written.
    Moved,
    /// The first is read, and the rest are written.
    Converted,
    /// `if=FILE` and `of=FILE`.
    Dd,
    /// Names of variables to set, perhaps with values.
    Variables,
    /// Names of variables to set from standard input.
    InputVariables,
    /// The directory to move to.
    Directory,
}

/// How a wrapper is told what to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Runs {
    /// Its operands are a command, perhaps after assignments.
    Command,
    /// The same, and a `cd` among them lasts.
    Builtin,
    /// The same, with more arguments from its input.
    Xargs,
    /// Its first operand is a script or module, and the rest are the arguments.
    Script,
    /// Its operands are joined into shell text.
    Text,
    /// The same, and a `cd` in it lasts.
    Eval,
    /// Its first operand is shell text to run later.
    Handler,
    /// Text after `-c`, a script, or its input.
    Shell,
    /// Itself, without the options before the subcommand.
    Subcommand,
    /// The commands after `-exec`.
    Find,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Language {
    Sed,
    Awk,
}

/// What a program prints, as far as that helps to guess the value of a substitution.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Output {
    Operands,
    /// Some names under its operands, or under its directory.
    SomeFiles,
    /// Every name in its operands, or in its directory.
    AllFiles,
    Directory,
    TemporaryFile,
    /// Something short that is no path, such as a date.
    Token,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    #[serde(default)]
    harmless_variables: Names,
    #[serde(default)]
    harmful_lower_case_variables: Names,
    program: Vec<Program>,
}

#[derive(Default)]
struct Node {
    program: Option<usize>,
    subcommands: HashMap<String, Node>,
}

pub struct Table {
    programs: Vec<Program>,
    root: Node,
    pub harmless_variables: Names,
    pub harmful_lower_case_variables: Names,
}

/// Parsed when the first command is analysed, so that nothing else pays for it.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let parse = |text| toml::from_str::<File>(text).expect("the built-in table is valid, as every test of it shows");
    let File { harmless_variables, harmful_lower_case_variables, program: mut programs } =
        parse(include_str!("programs.toml"));
    programs.extend(parse(include_str!("git.toml")).program);
    programs.extend(parse(include_str!("wrappers.toml")).program);
    let mut root = Node::default();
    for (index, program) in programs.iter().enumerate() {
        for name in program.names.iter() {
            let parts = name.split(|c| c == ':' && name != ":");
            let node = parts.fold(&mut root, |node, part| node.subcommands.entry(part.to_owned()).or_default());
            debug_assert!(node.program.is_none(), "{name} is listed twice");
            node.program = Some(index);
        }
    }
    Table { programs, root, harmless_variables, harmful_lower_case_variables }
});

/// `python3.12` as `python`: the name by which the tables know a program that comes in versions.
pub fn unversioned(name: &str) -> &str {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if matches!(stem, "python" | "pypy" | "pip" | "perl" | "ruby" | "php" | "lua") { stem } else { name }
}

impl Program {
    /// The row for the longest run of subcommands that `words` start with, and the words after those.
    pub fn find(words: &[Word]) -> Option<(&'static Self, &[Word])> {
        let mut node = &TABLE.root;
        let mut found = None;
        for (index, word) in words.iter().enumerate().take_while(|(_, word)| word.kind == WordKind::Literal) {
            let Some(next) = node.subcommands.get(unversioned(&word.text)) else { break };
            node = next;
            found = node.program.map(|row| (&TABLE.programs[row], &words[index + 1..])).or(found);
        }
        found
    }

    /// Sorts out the words after the name. A wrapper's options end where its command starts.
    pub fn scan<'a>(&self, words: &'a [Word]) -> Arguments<'a> {
        let ends_at_dashes = self.optional_operands && words.iter().any(|word| word.text == "--");
        let stops_early = (self.runs.is_some() || self.options_first) && !ends_at_dashes;
        Arguments::scan(words, self, if stops_early { self.skip } else { usize::MAX })
    }

    pub fn has_unsafe_option(&self, arguments: &Arguments<'_>) -> bool {
        let is_unlisted = |flag| !self.safe_options.is_empty() && !self.safe_options.has(flag);
        arguments.has(&self.unsafe_options) || arguments.options.iter().any(|(flag, _)| is_unlisted(*flag))
    }

    /// The operands after the skipped ones.
    pub fn subjects<'a, 'b>(&self, arguments: &'b Arguments<'a>) -> &'b [&'a Word] {
        let skip = match arguments.before_dashes {
            Some(count) if self.optional_operands => count,
            _ if arguments.has(&self.instead) => 0,
            _ => self.skip,
        };
        arguments.operands.get(skip..).unwrap_or_default()
    }
}

impl OptionSyntax for Program {
    fn takes_value(&self, flag: Flag<'_>) -> bool {
        let lists = [&self.valued, &self.reads, &self.writes, &self.instead, &self.chdir, &self.code];
        // An option's own name wins over being the abbreviation of another.
        lists.iter().any(|list| list.has(flag))
            || (matches!(flag, Flag::Long(_))
                && lists.iter().any(|list| list.covers(flag))
                && !self.safe_options.has(flag))
    }

    fn takes_suffix(&self, flag: Flag<'_>) -> bool {
        self.suffixed.has(flag)
    }

    fn has_plus_options(&self) -> bool {
        self.plus_options
    }
}

impl Command {
    /// All its options and operands, subcommands among them. The tables say which options take a value.
    pub fn sorted_arguments(&self) -> Arguments<'_> {
        let unknown = Program::default();
        let program = Program::find(&self.words).map_or(&unknown, |(program, _)| program);
        Arguments::scan(self.arguments(), program, usize::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::super::options::Value;
    use super::*;

    #[test]
    fn values_are_found_attached_or_apart_until_two_dashes() {
        let words: Vec<_> = "a -rofile --out=x --ou y b -- -o".split(' ').map(Word::literal).collect();
        let program: Program = toml::from_str("writes = '-o --out'").unwrap();
        let found = program.scan(&words);
        assert_eq!(found.values(&program.writes).map(Value::text).collect::<Vec<_>>(), ["file", "x", "y"]);
        assert_eq!(found.operands.iter().map(|word| &word.text).collect::<Vec<_>>(), ["a", "b", "-o"]);
    }
}
