//! Loads the judge's tables of commands, when the first command is judged, and looks commands up in them.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::invocation::Invocation;
use super::pattern::Pattern;
use super::tables::{Risk, VALID};
use crate::shell::{Names, wildcard};

/// Rows are tried in this order, and the first that fits a command decides it.
const COMMAND_TABLES: &[&str] = &[
    include_str!("tables/roles.toml"),
    include_str!("tables/git.toml"),
    include_str!("tables/machine.toml"),
    include_str!("tables/network.toml"),
    include_str!("tables/cloud.toml"),
    include_str!("tables/projects.toml"),
];

/// A part that a command can play in a risk that takes several commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Download,
    /// It saves a download under the name in its URL.
    Save,
    Decode,
    Unpack,
    Clone,
    /// It runs code from its options, its first operand or its input.
    Interpreter,
    Shell,
    /// It runs or installs the files that it is given.
    Loader,
    /// It reads code without running it.
    SyntaxCheck,
    /// It posts its arguments where other people can read them.
    Poster,
    /// It can carry its arguments to another machine.
    Messenger,
    Print,
    PrintEnvironment,
    /// It leaves the secrets out of a listing of the environment.
    SafeFilter,
    /// What it prints says nothing private.
    Public,
    /// It prints shell code that sets up a tool, or a tool's path.
    Setup,
    /// Any of its arguments may start a command, which is a tool of the project.
    Runner,
    /// It runs targets of a makefile.
    Make,
    /// It runs scripts of a `package.json`.
    PackageScript,
    /// It acts in spite of an option that looks like one for help or a dry run.
    NoPreview,
    /// It acts on a remote service, whatever its arguments say.
    Service,
    AddRemote,
    Push,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Routine,
    #[serde(untagged)]
    Risk(Risk),
    #[serde(untagged)]
    Role(Role),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CommandTable {
    #[serde(default)]
    sets: HashMap<String, Names>,
    rows: Vec<Rows>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rows {
    are: Outcome,
    /// One pattern on each line.
    commands: String,
}

/// What the rows say of one command.
#[derive(Default)]
pub struct Finding {
    pub roles: Vec<Role>,
    /// Whether a row decided it, as routine or as `risk`.
    pub is_known: bool,
    pub risk: Option<Risk>,
}

/// The rows of every table of commands.
#[derive(Default)]
pub struct CommandRows {
    rows: Vec<(Outcome, Pattern)>,
    by_program: foldhash::HashMap<String, Vec<usize>>,
    /// The rows whose program has a wildcard. They are tried last.
    general: Vec<(String, usize)>,
}

pub static COMMAND_ROWS: LazyLock<CommandRows> = LazyLock::new(|| {
    let mut rows = CommandRows::default();
    let mut sets = HashMap::new();
    for text in COMMAND_TABLES {
        let table: CommandTable = toml::from_str(text).expect(VALID);
        sets.extend(table.sets);
        for Rows { are, commands } in table.rows {
            for line in commands.lines().filter(|line| !line.trim().is_empty()) {
                let (programs, pattern) = Pattern::parse(line, &sets).expect(VALID);
                rows.add(programs, are, pattern);
            }
        }
    }
    rows
});

impl CommandRows {
    fn add(&mut self, programs: Vec<String>, outcome: Outcome, pattern: Pattern) {
        for program in programs {
            if program.contains('*') {
                self.general.push((program, self.rows.len()));
            } else {
                self.by_program.entry(program).or_default().push(self.rows.len());
            }
        }
        self.rows.push((outcome, pattern));
    }

    pub fn knows(&self, program: &str) -> bool {
        self.by_program.contains_key(program)
    }

    /// Looks up a command. The general rows are only for a program whose effect is otherwise unknown.
    pub fn find(&self, invocation: &Invocation<'_>, try_general: bool) -> Finding {
        let own = self.by_program.get(invocation.program).into_iter().flatten();
        let general = if try_general { self.general.as_slice() } else { &[] };
        let general = general.iter().filter(|(program, _)| wildcard(program, invocation.program)).map(|(_, row)| row);
        let mut finding = Finding::default();
        for (outcome, _) in own.chain(general).map(|&row| &self.rows[row]).filter(|row| row.1.fits(invocation)) {
            match *outcome {
                Outcome::Role(role) => finding.roles.push(role),
                Outcome::Routine => return Finding { is_known: true, ..finding },
                Outcome::Risk(risk) => return Finding { is_known: true, risk: Some(risk), ..finding },
            }
        }
        finding
    }
}
