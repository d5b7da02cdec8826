//! What analysing shell text yields: a flat list of simple commands, tied together by index.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserialize;

/// Everything that a piece of shell text would run.
#[derive(Clone, Debug, Default)]
pub struct Script {
    /// Every simple command. A substitution comes before the command that holds it, and what a wrapper runs comes
    /// right after the wrapper. The redirections of a compound command form a command with no words.
    pub commands: Vec<Command>,
    /// The gravest thing that could not be understood. With a gap no rule may allow the text, but `commands` still holds
    /// what was found, so that denials apply.
    pub gap: Option<Gap>,
    pub defines_functions: bool,
}

/// Tells whether a rule restricts commands that start with the given word.
pub(super) type IsRestricted<'a> = &'a dyn Fn(&str) -> bool;

/// Why some of the text could not be understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Gap {
    #[error("the command is longer than {} KiB; write it to a file in parts", super::MAX_BYTES / 1024)]
    TooLong,
    #[error("the command nests more than {} levels deep; split it up", super::MAX_DEPTH)]
    TooDeep,
    #[error(
        "the command has too many parts: over {} simple commands, or too much to expand. Split it up",
        super::MAX_COMMANDS
    )]
    TooMany,
    #[error("the command is not valid shell syntax: {0}")]
    Syntax(&'static str),
    #[error("`{0}` names a program or code that is only known when it runs; write it out")]
    Computed(String),
    #[error("bash could run a command that is hidden in `{0}`; write it out")]
    Evaluated(String),
}

impl Gap {
    pub(super) fn computed(text: &str) -> Self {
        Self::Computed(excerpt(text))
    }

    pub(super) fn evaluated(text: &str) -> Self {
        Self::Evaluated(excerpt(text))
    }

    /// Keeps the gravest gap in `slot` and, among equals, the first.
    pub(super) fn record(self, slot: &mut Option<Self>) {
        let gravity = |gap: &Self| (gap.is_limit(), !matches!(gap, Self::Computed(_)));
        if slot.as_ref().is_none_or(|kept| gravity(&self) > gravity(kept)) {
            *slot = Some(self);
        }
    }

    /// Whether the text is past a limit, in which case it may hold commands that were not found.
    pub fn is_limit(&self) -> bool {
        matches!(self, Self::TooLong | Self::TooDeep | Self::TooMany)
    }
}

/// One simple command.
#[derive(Clone, Debug, Default)]
pub struct Command {
    /// The assignments before the program's name.
    pub assignments: Vec<Assignment>,
    /// The program and its arguments, with braces expanded. Empty for a bare assignment or redirection.
    pub words: Vec<Word>,
    /// Redirections to and from files. Copied descriptors, `/dev/null` and the standard streams are left out.
    pub redirects: Vec<Redirect>,
    /// The here-document or here-string on its standard input.
    pub input: Option<Word>,
    /// Where it runs if every `cd` before it worked; `None` if that cannot be told.
    pub cwd: Option<PathBuf>,
    /// Where it runs if a `cd` before it failed and no `&&` stopped the script or, without `cwd`, where it probably runs.
    pub fallback_cwd: Option<PathBuf>,
    /// The commands whose output reaches its standard input: the earlier stages of its pipeline.
    pub upstream: Range<usize>,
    /// The wrapper that runs it, as an index into [`Script::commands`]; `None` if the shell itself does.
    pub parent: Option<usize>,
    /// How it relates to the commands whose `parent` it is.
    pub wrapper: Wrapper,
    pub likelihood: Likelihood,
}

/// How sure it is that some words are a command, from most to least. Only [`super::analyze_runners`] finds the lower ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likelihood {
    /// The shell or a known wrapper runs it, or it follows `--` or an option such as `-c`.
    #[default]
    High,
    /// It is among the arguments of an unknown program.
    Argument,
    /// It is inside one such argument, which may be prose.
    Quoted,
    /// It is among arguments that are mostly subcommands and names, as in `docker rm` and `apt install curl`.
    Name,
}

/// How a command runs other commands. A denial looks through every kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wrapper {
    /// It runs none that we know of.
    #[default]
    None,
    /// It adds nothing, so approving its children approves it: `timeout 5 x`, `env A=1 x`, `xargs x`, `/usr/bin/x`,
    /// and `git -C dir x`, whose child is `git x` in `dir`.
    Transparent,
    /// It needs approval itself: `sudo x`, `sh -c x`, `eval x`, `npx x`, `./bin/x`, `git -c k=v x`.
    Opaque,
    /// Like `Opaque`, but only a rule without wildcards approves it: `watch`, `setsid`, `flock`, `find -exec`, and
    /// `find -delete`, whose child is `rm`.
    ExactOnly,
}

/// A word after quote removal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Word {
    /// Expansions stay as they were written, such as `$HOME/x` or `$(date)`.
    pub text: String,
    pub kind: WordKind,
    /// What a word with `~` or an expansion probably expands to, from `~`, `$HOME`, `$PWD`, and the assignments and loops
    /// before it. Empty if unknown. A guess may hold wildcards.
    pub guesses: Vec<String>,
    /// Whether it may also have a value that is not among the guesses, depending on which commands ran before it.
    pub is_partly_known: bool,
    /// The commands whose output it holds.
    pub sources: Range<usize>,
    /// The variables that it expands and that the text did not set, directly or through those that it did.
    pub variables: Vec<String>,
}

/// How much of a word is known before it runs. Ordered from most to least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum WordKind {
    /// The program receives exactly `text`.
    #[default]
    Literal,
    /// Literal apart from a leading `~`.
    Home,
    /// It holds an unquoted wildcard.
    Glob,
    /// A process substitution, which the program receives as a pipe's name.
    Pipe,
    /// It holds a parameter, a command substitution or arithmetic.
    Dynamic,
    /// The arguments that `xargs` appends. Its text is empty.
    Supplied,
}

/// `NAME=value`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub name: String,
    pub value: Word,
}

/// A redirection to or from a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redirect {
    /// `Read` or `Write`.
    pub access: Access,
    pub target: Word,
}

/// What a command does to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It sees names and metadata only, as `ls`, `find` and `cd` do.
    List,
    Read,
    Write,
    /// It removes the file or moves it away.
    Delete,
}

/// A file that a command names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileUse<'a> {
    pub access: Access,
    /// The word that names it.
    pub word: &'a Word,
    /// Absolute, with `..` and wildcards left in. `None` if the word or the directory is unknown.
    pub path: Option<PathBuf>,
    /// Whether `path` is only a guess, which may support a denial but never an approval.
    pub guessed: bool,
}

/// What a command does by itself, apart from its redirections, its assignments and the commands that it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// With these arguments it changes nothing. So does a command with no words.
    ReadOnly,
    /// It changes only the files that [`Command::files`] lists: `mkdir`, `touch`, `rm`, `mv`, `cp`, `sed -i`.
    Edit,
    /// Anything else, unknown programs included.
    #[default]
    Other,
}

impl Script {
    /// The indices of the commands that the wrapper at `parent` runs or, for `None`, that the shell itself runs.
    pub fn children(&self, parent: Option<usize>) -> impl Iterator<Item = usize> {
        let first = parent.map_or(0, |index| index + 1);
        (first..self.commands.len()).filter(move |&index| self.commands[index].parent == parent)
    }
}

impl Word {
    /// What the word is or probably expands to, with wildcards left in. Empty if unknown.
    pub fn values(&self) -> &[String] {
        match self.kind {
            WordKind::Literal | WordKind::Glob if self.guesses.is_empty() => std::slice::from_ref(&self.text),
            _ => &self.guesses,
        }
    }
}

impl Command {
    /// Whether a file, a here-document or a here-string is its standard input.
    pub fn has_redirected_input(&self) -> bool {
        self.input.is_some() || self.redirects.iter().any(|redirect| redirect.access == Access::Read)
    }

    /// The first word, or nothing.
    pub fn program(&self) -> &str {
        self.words.first().map_or("", |word| &word.text)
    }

    /// The words after the first.
    pub fn arguments(&self) -> &[Word] {
        self.words.get(1..).unwrap_or_default()
    }

    /// The words joined by single spaces, without assignments or redirections: what a rule is matched against.
    pub fn text(&self) -> String {
        let written = self.words.iter().filter(|word| !word.text.is_empty() || word.kind != WordKind::Supplied);
        written.map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ")
    }

    /// Where it runs, or probably does.
    pub fn likely_cwd(&self) -> Option<&Path> {
        self.cwd.as_deref().or(self.fallback_cwd.as_deref())
    }

    /// Makes `name` absolute, if it is so already or the command's directory is known.
    pub fn locate(&self, name: &str) -> Option<PathBuf> {
        let name = Path::new(name);
        if name.is_absolute() { Some(name.to_owned()) } else { self.cwd.as_ref().map(|cwd| cwd.join(name)) }
    }
}

fn excerpt(text: &str) -> String {
    text.chars().take(80).collect()
}
