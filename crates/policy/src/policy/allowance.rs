//! One thing that a person adds to a policy, with `corral allow` or by an answer.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::{Error, Note, NoteKind};
use super::layer::Layer;
use super::model::Policy;
use super::ports::PortRange;
use super::sources::Source;
use super::values::word;
use crate::paths::resolve;
use crate::printing::shell_word;
use crate::rule::{HostPattern, PathPattern};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AllowanceKind {
    Read,
    Write,
    Directory,
    Host,
    Download,
    Port,
    Socket,
    Variable,
    Rule,
}

impl AllowanceKind {
    pub const ALL: [Self; 9] = [
        Self::Read,
        Self::Write,
        Self::Directory,
        Self::Host,
        Self::Download,
        Self::Port,
        Self::Socket,
        Self::Variable,
        Self::Rule,
    ];

    /// The policy's list that it adds to.
    pub fn key(self) -> &'static str {
        match self {
            Self::Read => "filesystem.allow_read",
            Self::Write => "filesystem.allow_write",
            Self::Directory => "permissions.additional_directories",
            Self::Host => "network.allowed_domains",
            Self::Download => "network.fetch_domains",
            Self::Port => "network.host_ports",
            Self::Socket => "network.unix_sockets",
            Self::Variable => "env.pass",
            Self::Rule => "permissions.allow",
        }
    }

    pub fn is_path(self) -> bool {
        matches!(self, Self::Read | Self::Write | Self::Directory | Self::Socket)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    pub kind: AllowanceKind,
    /// As a policy writes it. A path is absolute.
    pub value: String,
}

/// The words after `corral allow`.
impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", word(&self.kind), shell_word(&self.value))
    }
}

impl Allowance {
    pub fn new(kind: AllowanceKind, value: impl ToString) -> Self {
        Self { kind, value: value.to_string() }
    }

    /// The path, if it is about one.
    pub fn path(&self) -> Option<&Path> {
        self.kind.is_path().then(|| Path::new(&self.value))
    }

    pub fn entry(&self) -> toml::Value {
        match self.value.parse() {
            Ok(port) if self.kind == AllowanceKind::Port => toml::Value::Integer(port),
            _ => self.value.as_str().into(),
        }
    }

    fn layer_name(&self) -> String {
        format!("corral allow {self}")
    }

    pub fn layer(&self) -> Result<Layer, Error> {
        let text = format!("{} = [{}]", self.kind.key(), self.entry());
        Source { name: self.layer_name(), path: None, text }.parse()
    }

    /// The sentence that says how to get it. With `is_open`, the policy takes what a person allows.
    pub fn remedy(&self, is_open: bool) -> String {
        let key = self.kind.key();
        if is_open && self.value.len() <= 400 && !self.value.contains(['*', '?']) {
            format!("The user can add it to {key} with `corral allow {self}`.")
        } else {
            format!("The policy's owner can add it to {key}.")
        }
    }

    /// The same, under a policy whose lock and ceilings may rule it out.
    pub fn remedy_under(&self, policy: &Policy) -> String {
        self.remedy(!policy.locked && self.path().is_none_or(|path| policy.bounds.excludes_path(path).is_none()))
    }

    /// Refuses it if it has no effect on `policy`, which was resolved with its [`Self::layer`] and gave `notes`.
    pub fn check(&self, policy: &Policy, notes: &[Note]) -> Result<(), Error> {
        let name = self.layer_name();
        if let Some(note) = notes.iter().find(|note| *note.origin.file == name && note.kind != NoteKind::Info) {
            return Err(Error::new(name, format!("it cannot be granted: {}", note.message)));
        }
        if let Some(conflict) = policy.network.port_conflict() {
            return Err(Error::new(name, format!("no session could start with it: {conflict}")));
        }
        match self.denial(policy) {
            Some(denial) => Err(Error::new(name, format!("no grant lifts {denial}"))),
            None => Ok(()),
        }
    }

    /// The denial that holds for all of it.
    fn denial(&self, policy: &Policy) -> Option<String> {
        let files = &policy.filesystem;
        let names: Vec<PathBuf> = self.path().iter().flat_map(|path| [path.to_path_buf(), resolve(path)]).collect();
        let among = |key: &str, patterns: &[super::Sourced<PathPattern>]| {
            let found = patterns.iter().find(|pattern| names.iter().any(|name| pattern.value.matches(name)))?;
            Some(format!("{} in {key} ({})", found.value, found.origin))
        };
        let on_hosts = |hosts: HostPattern| {
            let found = policy.network.denied_domains.iter().find(|denied| denied.value.covers(&hosts))?;
            Some(format!("{} in network.denied_domains ({})", found.value, found.origin))
        };
        match self.kind {
            AllowanceKind::Read | AllowanceKind::Socket => among("filesystem.deny_read", &files.deny_read),
            AllowanceKind::Write | AllowanceKind::Directory => among("filesystem.deny_read", &files.deny_read)
                .or_else(|| among("filesystem.deny_write", &files.deny_write))
                .or_else(|| among("filesystem.protect", &files.protected)),
            AllowanceKind::Host | AllowanceKind::Download => on_hosts(HostPattern::parse(&self.value).ok()?),
            AllowanceKind::Port => {
                let port = self.value.parse::<PortRange>().ok()?.single()?;
                on_hosts(HostPattern::parse(&format!("localhost:{port}")).ok()?)
            }
            AllowanceKind::Variable => policy.env.denies(&self.value).then(|| "env.deny".into()),
            AllowanceKind::Rule => None,
        }
    }
}
