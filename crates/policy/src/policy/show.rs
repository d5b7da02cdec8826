//! Writes an effective policy back as one file.

use std::path::PathBuf;

use sha2::{Digest, Sha256};

use super::document::*;
use super::keys::Section;
use super::listing::{Listing, inline, key, shown};
use super::model::*;
use super::values::{RuleText, Span};

impl Policy {
    /// The whole policy as one file that loads again. Values of variables and headers named like secrets are hidden.
    pub fn to_toml(&self) -> String {
        Listing::default().policy(self)
    }

    /// Like [`Self::to_toml`], with each value's file and line in a comment.
    pub fn to_annotated_toml(&self) -> String {
        Listing::annotated().policy(self)
    }

    /// The SHA-256 of [`Self::to_toml`], in hexadecimal.
    pub fn digest(&self) -> String {
        hex::encode(Sha256::digest(self.to_toml()))
    }
}

impl Listing {
    fn policy(mut self, policy: &Policy) -> String {
        self.line(&format!("version = 1\nlocked = {}", policy.locked), None);
        self.section::<PermissionKeys>("permissions", &policy.permissions);
        let filesystem = Filesystem { allow_read: readable(policy), ..policy.filesystem.clone() };
        self.section::<FilesystemKeys>("filesystem", &filesystem);
        self.section::<NetworkKeys>("network", &policy.network);
        self.section::<GitKeys>("git", &policy.git);
        for (name, credential) in &policy.credentials {
            self.credential(name, credential);
        }
        self.section::<EnvKeys>("env", &policy.env);
        self.section::<LimitKeys>("limits", &policy.limits);
        if let Some(Classifier { origin, model, guidance, timeout }) = &policy.classifier {
            self.table("classifier");
            self.value("model", model, origin);
            self.value("guidance", guidance, origin);
            self.value("timeout", &Span(*timeout), origin);
        }
        for (name, server) in &policy.mcp {
            self.server(name, server);
        }
        for (name, command) in &policy.commands {
            self.table(&format!("commands.{}", key(name)));
            self.list("rules", &command.rules, |entry| inline(&RuleText::from(entry)));
            self.sibling(&command.grants);
        }
        self.into_text()
    }

    fn section<S: Section>(&mut self, name: &str, held: &S::Held) {
        self.table(name);
        S::show(held, "", self);
    }

    fn credential(&mut self, name: &str, Credential { origin, hosts, terms }: &Credential) {
        self.table(&format!("credentials.{}", key(name)));
        self.list("hosts", hosts, |host| inline(&host.value.to_string()));
        match &terms.source {
            CredentialSource::Variable(_) => {}
            CredentialSource::File(path) => self.value("file", &path.display().to_string(), origin),
            CredentialSource::Command(words) => self.value("command", words, origin),
        }
        for (key, text) in
            [("env", &terms.variable), ("extract", &terms.extract), ("header", &terms.header), ("user", &terms.user)]
        {
            if let Some(text) = text {
                self.value(key, text, origin);
            }
        }
        for (key, is_on) in [("mask_file", terms.masks_file), ("plain_http", terms.is_sent_in_plain)] {
            if is_on {
                self.value(key, &true, origin);
            }
        }
    }

    fn server(&mut self, name: &str, held: &McpServer) {
        self.table(&format!("mcp.{}", key(name)));
        match held.transport.as_ref().map(|transport| (&transport.value, &transport.origin)) {
            Some((McpTransport::Stdio { command, args }, origin)) => {
                self.value("command", command, origin);
                self.value("args", args, origin);
            }
            Some((McpTransport::Http { url, sse, headers }, origin)) => {
                self.value("url", url, origin);
                self.value("sse", sse, origin);
                for (name, value) in headers {
                    self.value(&format!("headers.{}", key(name)), &shown(name, value), origin);
                }
            }
            None => {}
        }
        if let Some(mode) = &held.mode {
            self.value("mode", &mode.value, &mode.origin);
        }
        self.sibling(&held.grants);
    }

    fn sibling(&mut self, held: &Grants) {
        EnvKeys::show(&held.env, "env.", self);
        SiblingNetworkKeys::show(held, "network.", self);
        SiblingFilesystemKeys::show(held, "filesystem.", self);
    }
}

/// The grants to read, and what the set-up adds to them. A stored policy must decide as its session did.
fn readable(policy: &Policy) -> Vec<Sourced<PathBuf>> {
    let origin = Origin { file: "the workspace's repository".into(), line: None };
    let repository = policy.setup.repository.clone().map(|value| Sourced { value, origin });
    let mut all = policy.filesystem.allow_read.clone();
    for tree in repository.iter().chain(&policy.setup.trees) {
        if !all.iter().any(|granted| tree.value.starts_with(&granted.value)) {
            all.push(tree.clone());
        }
    }
    all
}
