//! Loads the judge's lists of words, when the first call is judged.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::audit::secret_names;
use crate::shell::Names;

/// Why a call is not routine. `tables/words.toml` has the reason that each gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Risk {
    Unclear,
    Remote,
    HostData,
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

    /// Whether it loses data or changes what other people have.
    pub fn is_lasting(self) -> bool {
        (Self::LoseWork..=Self::RemoteData).contains(&self) || self == Self::SendData
    }
}

/// `tables/words.toml`, which explains each list.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Tables {
    pub reasons: HashMap<Risk, String>,
    pub secret_variables: Names,
    pub production: Names,
    /// Once loaded, each is a wildcard for any text that holds the phrase between spaces.
    pub changing_sql: Vec<String>,
    pub common_words: Names,
    pub verbs: Verbs,
    pub preview: Preview,
    pub tasks: Tasks,
    pub curl: Curl,
    pub databases: Vec<Database>,
    pub paths: Paths,
    pub web: Web,
    pub mcp: Mcp,
    pub inline: Inline,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Verbs {
    pub reads: Names,
    pub builds: Names,
    pub changes: Names,
    pub removes: Names,
    pub destroys: Names,
    pub nouns: Names,
    pub listing: Names,
    pub qualifiers: Names,
    pub naming_options: Names,
    pub service_first: Names,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Preview {
    pub version: Names,
    pub short_help: Names,
    pub dry_run: Names,
    pub real_run: Names,
    pub on: Names,
    pub off: Names,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Tasks {
    pub directory_options: Names,
    pub file_options: Names,
    pub other_package_options: Names,
    pub interpreters: Names,
    pub foreign_names: Names,
    pub installed: Names,
    pub testing: Names,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Curl {
    pub plain: Names,
    pub valued: Names,
    pub data: Names,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Database {
    pub port: u16,
    pub sockets: Names,
    pub clients: Names,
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
    pub port_variables: Names,
    pub metadata_hosts: Names,
    pub collector_hosts: Names,
    pub secret_parameters: Names,
    pub secret_values: Names,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Mcp {
    pub reading: Names,
    #[serde(skip)]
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
    pub before_commands: Names,
    pub before_deleted: Names,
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

pub const VALID: &str = "the built-in tables are valid, as every test of the judge shows";

pub static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    let mut tables: Tables = toml::from_str(include_str!("tables/words.toml")).expect(VALID);
    for phrase in &mut tables.changing_sql {
        *phrase = format!("* {phrase} *");
    }
    let secrets = secret_names::wildcards();
    tables.secret_variables = joined(secrets.variables, &tables.secret_variables);
    tables.web.secret_parameters = joined(secrets.parameters, &tables.web.secret_parameters);
    tables.mcp.secrets = secrets.tool_words.into();
    tables
});

fn joined(wildcards: String, more: &Names) -> Names {
    wildcards.split_whitespace().chain(more.iter()).collect::<Vec<_>>().join(" ").into()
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
