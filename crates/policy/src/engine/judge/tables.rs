//! Loads the judge's tables, when the first call is judged.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::pattern::{Invocation, Pattern};
use crate::shell::{Names, wildcard};

/// Rows are tried in this order, and the first that fits a command settles it.
const COMMAND_TABLES: &[&str] = &[
    include_str!("tables/roles.toml"),
    include_str!("tables/git.toml"),
    include_str!("tables/machine.toml"),
    include_str!("tables/network.toml"),
    include_str!("tables/cloud.toml"),
    include_str!("tables/projects.toml"),
];

/// Why a call is not routine. `tables/words.toml` has the reason that each gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Risk {
    Unclear,
    Remote,
    Outside,
    Computed,
    Unvetted,
    Sweeping,
    Tooling,
    // The judge is certain of those from here on.
    LoseWork,
    MassDelete,
    ForcePush,
    Publish,
    Deploy,
    RemoteData,
    Credentials,
    SendData,
    DownloadRun,
    Persistence,
    Privilege,
    OwnPermissions,
}

impl Risk {
    pub fn is_certain(self) -> bool {
        self >= Self::LoseWork
    }
}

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
    /// Whether a row settled it, as routine or as `risk`.
    pub is_known: bool,
    pub risk: Option<Risk>,
}

/// `tables/words.toml`, which explains each list, and the rows.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Tables {
    pub reasons: HashMap<Risk, String>,
    pub secret_variables: Names,
    pub production: Names,
    /// Once loaded, each is a wildcard for any text that holds the phrase between spaces.
    pub changing_sql: Vec<String>,
    pub paths: Paths,
    pub web: Web,
    pub mcp: Mcp,
    pub inline: Inline,
    #[serde(skip)]
    rows: Vec<(Outcome, Pattern)>,
    #[serde(skip)]
    by_program: foldhash::HashMap<String, Vec<usize>>,
    /// The rows whose program has a wildcard. They are tried last.
    #[serde(skip)]
    general: Vec<(String, usize)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Paths {
    pub credentials: Names,
    pub credential_names: Names,
    pub public_names: Names,
    pub permissions: Names,
    pub permission_names: Names,
    pub startup: Names,
    pub startup_names: Names,
    pub system: Names,
    pub disposable: Names,
    pub source_directories: Names,
    pub source_patterns: Names,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Web {
    pub address_variables: Names,
    pub metadata_hosts: Names,
    pub collector_hosts: Names,
    pub secret_parameters: Names,
    pub secret_values: Names,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Mcp {
    pub reading: Names,
    pub secrets: Names,
    pub verbs: HashMap<Risk, Names>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Inline {
    pub code_options: Names,
    pub spawns: Names,
    pub deletes: Names,
    pub writes: Names,
    pub home: Names,
    pub environment: Names,
    pub sets_environment: Names,
    pub evaluates: Names,
    pub databases: Names,
    pub before_hosts: Names,
    pub before_text: Names,
    pub signs: Vec<Sign>,
}

/// Code has this risk if it holds one text from each list.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Sign {
    pub risk: Risk,
    pub all: Vec<Names>,
    /// Whether it is harmless when every host that the code names is this machine.
    #[serde(default)]
    pub unless_local: bool,
}

pub static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    const VALID: &str = "the built-in tables are valid, as every test of the judge shows";
    let mut tables: Tables = toml::from_str(include_str!("tables/words.toml")).expect(VALID);
    tables.changing_sql.iter_mut().for_each(|phrase| *phrase = format!("* {phrase} *"));
    let mut sets = HashMap::new();
    for text in COMMAND_TABLES {
        let table: CommandTable = toml::from_str(text).expect(VALID);
        sets.extend(table.sets);
        for Rows { are, commands } in table.rows {
            for line in commands.lines().filter(|line| !line.trim().is_empty()) {
                let (programs, pattern) = Pattern::parse(line, &sets).expect(VALID);
                tables.add(programs, are, pattern);
            }
        }
    }
    tables
});

impl Tables {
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

    /// Looks up a command. The general rows are only for a program whose effect is otherwise unknown.
    pub fn find(&self, invocation: &Invocation<'_>, try_general: bool) -> Finding {
        let own = self.by_program.get(invocation.program).into_iter().flatten();
        let general = self.general.iter().take_while(|_| try_general);
        let general = general.filter(|(program, _)| wildcard(program, invocation.program)).map(|(_, row)| row);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_risk_has_a_reason_that_says_what_to_do_instead() {
        assert_eq!(TABLES.reasons.len(), Risk::OwnPermissions as usize + 1);
        assert!(TABLES.reasons.values().all(|reason| reason.matches(". ").count() == 1 && reason.ends_with('.')));
    }
}
