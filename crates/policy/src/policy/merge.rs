//! Applies one layer to a policy: each section by the table of keys, and the classifier, servers and commands here.

use std::time::Duration;

use super::document::{ClassifierKeys, CommandKeys, CredentialKeys, Document, GrantKeys, PermissionKeys, ServerKeys};
use super::keys::{Merge, Role, Section, restrict};
use super::model::*;
use super::values::At;
use super::{Error, NoteKind};
use crate::rule::Specifier;

const CLASSIFIER_TIMEOUT: Duration = Duration::from_secs(10);

impl Merge<'_> {
    pub fn apply(&mut self, policy: &mut Policy, document: &Document) -> Result<(), Error> {
        // The keys that are passed over choose and order the layers, or test the result.
        let Document {
            permissions,
            filesystem,
            network,
            git,
            credentials,
            env,
            limits,
            classifier,
            commands,
            mcp,
            version: _,
            extends: _,
            locked: _,
            policies: _,
            require_daemon: _,
            group: _,
            test: _,
        } = document;
        permissions.merge_into(&mut policy.permissions, "permissions", self)?;
        filesystem.merge_into(&mut policy.filesystem, "filesystem", self)?;
        network.merge_into(&mut policy.network, "network", self)?;
        if self.role.may_grant() {
            // A person's yes must then be enough.
            policy.network.allow_requests.extend(self.read.requests(&network.ask_requests)?);
        }
        git.merge_into(&mut policy.git, "git", self)?;
        for (name, keys) in credentials {
            self.credential(policy, name, keys)?;
        }
        env.merge_into(&mut policy.env, "env", self)?;
        limits.merge_into(&mut policy.limits, "limits", self)?;
        if let Some(keys) = classifier {
            self.classifier(&mut policy.classifier, keys);
        }
        for (name, keys) in commands {
            self.command(policy, name, &keys.value)?;
        }
        for (name, keys) in mcp {
            self.server(policy, name, keys)?;
        }
        Ok(())
    }

    /// Applies only what a ceiling says about which modes may be chosen.
    pub fn bound_modes(&mut self, allowed: &mut Sourced<Vec<Mode>>, ceiling: &PermissionKeys) {
        if let Some(listed) = &ceiling.allowed_modes {
            let listed = self.read.sourced(listed);
            restrict(self, "permissions.allowed_modes", allowed, listed);
        }
        if let Some(bypass) = &ceiling.allow_bypass
            && !bypass.value
            && allowed.value.contains(&Mode::BypassPermissions)
        {
            allowed.value.retain(|mode| *mode != Mode::BypassPermissions);
            allowed.origin = self.read.origin(bypass);
        }
    }

    fn classifier(&mut self, to: &mut Option<Classifier>, from: &At<ClassifierKeys>) {
        let origin = self.read.origin(from);
        let ClassifierKeys { model, guidance, timeout } = from.value.clone();
        if matches!(self.role, Role::Base | Role::Ceiling) {
            *to = Some(Classifier {
                origin,
                model,
                guidance,
                timeout: timeout.map_or(CLASSIFIER_TIMEOUT, |span| span.0),
            });
        } else {
            self.note(NoteKind::Dropped, origin, "classifier: only the policy itself can have one".to_owned());
        }
    }

    fn credential(&mut self, policy: &mut Policy, name: &str, at: &At<CredentialKeys>) -> Result<(), Error> {
        // That is a bound.
        if self.role == Role::Ceiling && !at.value.has_source() {
            return Ok(());
        }
        let credential = self.read.credential(at)?;
        let is_program = matches!(credential.terms.source, CredentialSource::Command(_));
        match self.role {
            Role::Base | Role::Ceiling => drop(policy.credentials.insert(name.to_owned(), credential)),
            Role::Request if !is_program => drop(policy.credentials.insert(name.to_owned(), credential)),
            _ => self.refuse(&format!("credentials.{name}"), "the credential", credential.origin),
        }
        Ok(())
    }

    fn server(&mut self, policy: &mut Policy, name: &str, at: &At<ServerKeys>) -> Result<(), Error> {
        let read = self.read;
        // The keys that are passed over are read together, as the transport.
        let ServerKeys {
            mode,
            allow,
            ask,
            deny,
            env,
            network,
            filesystem,
            command: _,
            args: _,
            url: _,
            sse: _,
            headers: _,
        } = &at.value;
        let grants = GrantKeys { env, network, filesystem };
        if name.is_empty() {
            return Err(read.error(at, "a server needs a name").remedy("write [mcp.NAME]"));
        }
        let table = format!("mcp.{name}");
        policy.permissions.ask.extend(read.server_rules(name, ask)?);
        policy.permissions.deny.extend(read.server_rules(name, deny)?);
        self.grant(&format!("{table}.allow"), &mut policy.permissions.allow, read.server_rules(name, allow)?);

        let server = policy.mcp.entry(name.to_owned()).or_insert_with(|| McpServer::empty(read.origin(at)));
        if let Some(mode) = mode
            && (self.role == Role::Base || server.mode.is_none() || mode.value == McpMode::Default)
        {
            server.mode = Some(read.sourced(mode));
        }
        let transport = at.value.transport().map_err(|cause| read.error(at, cause))?;
        match transport.map(|value| Sourced { value, origin: read.origin(at) }) {
            // The administrator's definition stands whole: nothing of the user's may ride on its secrets.
            Some(transport) if self.role == Role::Ceiling => {
                let deny = std::mem::take(&mut server.grants.env.deny);
                *server = McpServer {
                    origin: read.origin(at),
                    transport: Some(transport),
                    mode: server.mode.take(),
                    grants: Grants { env: Env { deny, ..Env::default() }, ..Grants::default() },
                };
                let mut granting = Merge { read, role: Role::Base, notes: self.notes };
                return granting.sibling(&table, &mut server.grants, grants);
            }
            Some(transport) if self.role.may_grant() => server.transport = Some(transport),
            Some(transport) => {
                server.grants.env.deny.extend(read.variables(&env.deny)?);
                self.refuse(&table, "the server", transport.origin);
                return Ok(());
            }
            None => {}
        }
        self.sibling(&table, &mut server.grants, grants)
    }

    fn command(&mut self, policy: &mut Policy, name: &str, keys: &CommandKeys) -> Result<(), Error> {
        let CommandKeys { rules, env, network, filesystem } = keys;
        let entries = self.read.rules(rules)?;
        for (at, entry) in rules.iter().flatten().zip(&entries) {
            if !matches!(entry.rule.specifier(), Specifier::Command(_)) {
                let error = self.read.error(at, "this list takes rules about commands");
                return Err(error.remedy("write, say, `Bash(git push *)`"));
            }
        }
        let table = format!("commands.{name}");
        let command = policy.commands.entry(name.to_owned()).or_default();
        self.grant(&format!("{table}.rules"), &mut command.rules, entries);
        self.sibling(&table, &mut command.grants, GrantKeys { env, network, filesystem })
    }

    fn sibling(&mut self, table: &str, held: &mut Grants, keys: GrantKeys<'_>) -> Result<(), Error> {
        keys.network.merge_into(held, &format!("{table}.network"), self)?;
        keys.filesystem.merge_into(held, &format!("{table}.filesystem"), self)?;
        keys.env.merge_into(&mut held.env, &format!("{table}.env"), self)
    }
}
