//! Applies one layer to a policy. `grant`, `restriction`, `limit`, `switch` and `mode` are the rows of the merge
//! table in `docs/policy.md`.

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;

use super::document::{
    ClassifierKeys, CommandKeys, EnvKeys, FilesystemKeys, GrantKeys, LimitKeys, NetworkKeys, PermissionKeys, ServerKeys,
};
use super::index::within;
use super::items::{Item, Reader, Value, some_of};
use super::model::*;
use super::values::{At, variable_name};
use super::{Error, Note, NoteKind, word};
use crate::rule::{PathPattern, Specifier, current_name};

const CLASSIFIER_TIMEOUT: Duration = Duration::from_secs(10);

/// What a layer may do to those beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The chosen policy, or one that it extends.
    Base,
    /// A client's request, or a file that the user trusts.
    Request,
    /// A request, under a locked policy.
    Locked,
    /// A file in the workspace that the user has not trusted.
    Untrusted,
    /// It narrows here, and its grants are bounds that `ceiling::clip` applies.
    Ceiling,
}

impl Role {
    fn may_grant(self) -> bool {
        matches!(self, Self::Base | Self::Request)
    }

    fn why_not(self) -> &'static str {
        match self {
            Self::Locked => "the policy is locked, so a request can only narrow it",
            Self::Untrusted => "a file in the workspace can only narrow the policy until you run `corral trust`",
            _ => "only the policy itself can widen this",
        }
    }
}

/// Whether a client's request may loosen a switch, as it may those that the SDK has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loosened {
    ByRequests,
    ByPolicyOnly,
}

/// One layer on its way into a policy.
pub struct Merge<'a> {
    pub read: Reader<'a>,
    pub role: Role,
    pub notes: &'a mut Vec<Note>,
    /// The entries that `unprotect` has taken off the protected list.
    pub unprotected: &'a mut Vec<Sourced<PathPattern>>,
}

impl Merge<'_> {
    pub fn apply(&mut self, policy: &mut Policy) -> Result<(), Error> {
        let document = &self.read.layer.document;
        self.permissions(&mut policy.permissions, &document.permissions)?;
        self.filesystem(&mut policy.filesystem, &document.filesystem)?;
        self.network(&mut policy.network, &document.network)?;
        self.env("env", &mut policy.env, &document.env)?;
        self.limits(&mut policy.limits, &document.limits);
        if let Some(keys) = &document.classifier {
            self.classifier(&mut policy.classifier, keys);
        }
        document.commands.iter().try_for_each(|(name, keys)| self.command(policy, name, &keys.value))?;
        document.mcp.iter().try_for_each(|(name, keys)| self.server(policy, name, keys))
    }

    /// Applies only what a ceiling says about which modes may be chosen.
    pub fn bound_modes(&mut self, allowed: &mut Sourced<Vec<Mode>>) {
        let from = &self.read.layer.document.permissions;
        self.restriction("permissions.allowed_modes", allowed, &from.allowed_modes);
        if let Some(forbidden) = from.allow_bypass.as_ref().filter(|bypass| !bypass.value)
            && allowed.value.contains(&Mode::BypassPermissions)
        {
            allowed.value.retain(|mode| *mode != Mode::BypassPermissions);
            allowed.origin = self.read.layer.origin(forbidden);
        }
    }

    fn permissions(&mut self, to: &mut Permissions, from: &PermissionKeys) -> Result<(), Error> {
        let read = self.read;
        to.disallowed_tools.extend(read.rules(&from.disallowed_tools)?);
        to.ask.extend(read.rules(&from.ask)?);
        to.ask_other.extend(read.rules(&from.ask_other)?);
        to.deny.extend(read.rules(&from.deny)?);
        self.grant("permissions.allow", &mut to.allow, read.rules(&from.allow)?);
        let directories = read.paths(&from.additional_directories)?;
        self.grant("permissions.additional_directories", &mut to.additional_directories, directories);

        let renamed = |at: &At<Vec<String>>| At {
            value: at.value.iter().map(|tool| current_name(tool).to_owned()).collect(),
            span: at.span.clone(),
        };
        self.optional_restriction("permissions.tools", &mut to.tools, &from.tools.as_ref().map(renamed));
        self.optional_restriction("permissions.models", &mut to.models, &from.models);
        self.optional_restriction("permissions.mcp_servers", &mut to.mcp_servers, &from.mcp_servers);
        self.restriction("permissions.allowed_modes", &mut to.allowed_modes, &from.allowed_modes);
        self.restriction("permissions.approvers", &mut to.approvers, &from.approvers);
        self.restriction("permissions.setting_sources", &mut to.setting_sources, &from.setting_sources);

        use Loosened::*;
        self.switch("permissions.allow_bypass", &mut to.allow_bypass, &from.allow_bypass, false, ByRequests);
        self.switch("permissions.auto_allow_bash", &mut to.auto_allow_bash, &from.auto_allow_bash, false, ByRequests);
        self.switch("permissions.settings_hooks", &mut to.settings_hooks, &from.settings_hooks, false, ByPolicyOnly);
        if let Some(mode) = &from.mode {
            self.mode(to, read.sourced(mode));
        }
        Ok(())
    }

    fn filesystem(&mut self, to: &mut Filesystem, from: &FilesystemKeys) -> Result<(), Error> {
        let read = self.read;
        to.deny_read.extend(read.patterns(&from.deny_read)?);
        to.deny_write.extend(read.patterns(&from.deny_write)?);
        self.grant("filesystem.allow_read", &mut to.allow_read, read.paths(&from.allow_read)?);
        self.grant("filesystem.allow_write", &mut to.allow_write, read.paths(&from.allow_write)?);
        self.grant("filesystem.toolchains", &mut to.toolchains, read.toolchains(&from.toolchains)?);
        let mut lifted = Vec::new();
        self.grant("filesystem.unprotect", &mut lifted, read.patterns(&from.unprotect)?);
        for pattern in lifted {
            self.unprotect(&mut to.protected, pattern);
        }
        let added = read.patterns(&from.protect)?;
        // An entry that a file spells out is searched for in every directory, so it must not pass for a built-in one.
        to.protected.retain(|old| !old.origin.is_default() || added.iter().all(|new| new.value != old.value));
        to.protected.extend(added);

        let only = Loosened::ByPolicyOnly;
        self.switch("filesystem.workspace", &mut to.workspace, &from.workspace, WorkspaceView::Overlay, only);
        self.switch("filesystem.home", &mut to.home, &from.home, HomeKind::Ephemeral, only);
        let (key, strict) = ("filesystem.new_protected_paths", NewProtected::Quarantine);
        self.switch(key, &mut to.new_protected_paths, &from.new_protected_paths, strict, only);
        Ok(())
    }

    fn unprotect(&mut self, protected: &mut Vec<Sourced<PathPattern>>, lifted: Sourced<PathPattern>) {
        let before = self.unprotected.len();
        self.unprotected.extend(protected.extract_if(.., |entry| lifted.includes(entry)));
        if self.unprotected.len() == before {
            let message = format!(
                "filesystem.unprotect: `{}` covers no whole entry of the protected list; `corral policy show` lists them",
                lifted.value
            );
            self.note(NoteKind::Warning, lifted.origin, message);
        }
    }

    fn network(&mut self, to: &mut Network, from: &NetworkKeys) -> Result<(), Error> {
        let read = self.read;
        to.denied_domains.extend(read.hosts(&from.denied_domains)?);
        self.grant("network.allowed_domains", &mut to.allowed_domains, read.hosts(&from.allowed_domains)?);
        self.grant("network.host_ports", &mut to.host_ports, read.ports(&from.host_ports)?);
        self.grant("network.publish_ports", &mut to.publish_ports, read.ports(&from.publish_ports)?);
        self.grant("network.unix_sockets", &mut to.unix_sockets, read.paths(&from.unix_sockets)?);
        self.switch("network.unlisted", &mut to.unlisted, &from.unlisted, Unlisted::Deny, Loosened::ByPolicyOnly);
        Ok(())
    }

    fn env(&mut self, table: &str, to: &mut Env, from: &EnvKeys) -> Result<(), Error> {
        to.deny.extend(self.read.variables(&from.deny)?);
        self.grant(format_args!("{table}.pass"), &mut to.pass, self.read.variables(&from.pass)?);
        for (name, at) in &from.set {
            variable_name(name).map_err(|cause| self.read.layer.error(at, cause))?;
            if at.value.contains('\0') {
                return Err(self.read.layer.error(at, "a variable cannot hold a NUL character").remedy("remove it"));
            }
        }
        if self.role.may_grant() || self.role == Role::Ceiling {
            to.set.extend(from.set.iter().map(|(name, at)| (name.clone(), self.read.sourced(at))));
        } else if let Some(first) = from.set.values().next() {
            let names: Vec<_> = from.set.keys().cloned().collect();
            self.refuse(format_args!("{table}.set"), &some_of(&names), self.read.layer.origin(first));
        }
        Ok(())
    }

    fn limits(&mut self, to: &mut Limits, from: &LimitKeys) {
        self.limit("limits.memory", &mut to.memory_bytes, &from.memory, |size| size.0);
        self.limit("limits.tasks", &mut to.tasks, &from.tasks, |count| count.get());
        self.limit("limits.cpu", &mut to.cpu_percent, &from.cpu, |share| share.0);
        self.limit("limits.wall_time", &mut to.wall_time, &from.wall_time, |span| span.0);
        self.limit("limits.approval_time", &mut to.approval_time, &from.approval_time, |span| span.0);
        self.limit("limits.max_turns", &mut to.max_turns, &from.max_turns, |count| count.get());
        self.limit("limits.max_budget_usd", &mut to.max_budget_usd, &from.max_budget_usd, |budget| budget.0);
    }

    fn classifier(&mut self, to: &mut Option<Classifier>, from: &At<ClassifierKeys>) {
        let origin = self.read.layer.origin(from);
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

    fn server(&mut self, policy: &mut Policy, name: &str, at: &At<ServerKeys>) -> Result<(), Error> {
        let (read, from) = (self.read, &at.value);
        if name.is_empty() {
            return Err(read.layer.error(at, "a server needs a name").remedy("write [mcp.NAME]"));
        }
        let table = format!("mcp.{name}");
        policy.permissions.ask.extend(read.server_rules(name, &from.ask)?);
        policy.permissions.deny.extend(read.server_rules(name, &from.deny)?);
        self.grant(format_args!("{table}.allow"), &mut policy.permissions.allow, read.server_rules(name, &from.allow)?);

        let to = policy.mcp.entry(name.to_owned()).or_insert_with(|| McpServer::empty(read.layer.origin(at)));
        if let Some(mode) = from
            .mode
            .as_ref()
            .filter(|mode| self.role == Role::Base || to.mode.is_none() || mode.value == McpMode::Default)
        {
            to.mode = Some(read.sourced(mode));
        }
        match read.transport(at)? {
            // The administrator's definition stands whole: nothing of the user's may ride on its secrets.
            Some(transport) if self.role == Role::Ceiling => {
                let (mode, deny) = (to.mode.take(), std::mem::take(&mut to.grants.env.deny));
                let grants = Grants { env: Env { deny, ..Env::default() }, ..Grants::default() };
                *to = McpServer { transport: Some(transport), mode, grants, origin: read.layer.origin(at) };
                let mut granting = Merge { read, role: Role::Base, notes: self.notes, unprotected: self.unprotected };
                return granting.sibling(&table, &mut to.grants, from.grants());
            }
            Some(transport) if self.role.may_grant() => to.transport = Some(transport),
            Some(transport) => {
                to.grants.env.deny.extend(read.variables(&from.env.deny)?);
                self.refuse(&table, "the server", transport.origin);
                return Ok(());
            }
            None => {}
        }
        self.sibling(&table, &mut to.grants, from.grants())
    }

    fn command(&mut self, policy: &mut Policy, name: &str, from: &CommandKeys) -> Result<(), Error> {
        let (table, rules) = (format!("commands.{name}"), self.read.rules(&from.rules)?);
        let is_command = |entry: &RuleEntry| matches!(entry.rule.specifier(), Specifier::Command(_));
        if let Some((at, _)) = from.rules.iter().flatten().zip(&rules).find(|(_, entry)| !is_command(entry)) {
            return Err(self
                .read
                .layer
                .error(at, "this list takes rules about commands")
                .remedy("write, say, `Bash(git push *)`"));
        }
        let to = policy.commands.entry(name.to_owned()).or_default();
        self.grant(format_args!("{table}.rules"), &mut to.rules, rules);
        self.sibling(&table, &mut to.grants, from.grants())
    }

    fn sibling(&mut self, table: &str, to: &mut Grants, (env, network, files): GrantKeys<'_>) -> Result<(), Error> {
        let read = self.read;
        let (domains, sockets) = (read.hosts(&network.allowed_domains)?, read.paths(&network.unix_sockets)?);
        self.grant(format_args!("{table}.network.unix_sockets"), &mut to.unix_sockets, sockets);
        self.grant(format_args!("{table}.network.allowed_domains"), &mut to.allowed_domains, domains);
        self.grant(format_args!("{table}.filesystem.allow_read"), &mut to.allow_read, read.paths(&files.allow_read)?);
        self.grant(
            format_args!("{table}.filesystem.allow_write"),
            &mut to.allow_write,
            read.paths(&files.allow_write)?,
        );
        self.env(&format!("{table}.env"), &mut to.env, env)
    }

    fn grant<T: Item>(&mut self, key: impl Display, held: &mut Vec<T>, asked: Vec<T>) {
        if self.role.may_grant() {
            held.extend(asked);
        } else if let Some(first) = asked.first().filter(|_| self.role != Role::Ceiling) {
            let labels: Vec<_> = asked.iter().map(Item::label).collect();
            self.refuse(key, &some_of(&labels), first.origin().clone());
        }
    }

    fn optional_restriction<T: Value>(
        &mut self,
        key: &str,
        held: &mut Option<Sourced<Vec<T>>>,
        asked: &Option<At<Vec<T>>>,
    ) {
        match held {
            Some(held) => self.restriction(key, held, asked),
            None => *held = asked.as_ref().map(|asked| self.read.sourced(asked)),
        }
    }

    fn restriction<T: Value>(&mut self, key: &str, held: &mut Sourced<Vec<T>>, asked: &Option<At<Vec<T>>>) {
        let Some(asked) = asked.as_ref().map(|asked| self.read.sourced(asked)) else { return };
        if self.role == Role::Base {
            *held = asked;
            return;
        }
        let split = |list: &[T], bound: &[T]| -> (Vec<T>, Vec<T>) {
            list.iter().cloned().partition(within(bound, T::words, T::includes))
        };
        let labels = |list: &[T]| some_of(&list.iter().map(Value::label).collect::<Vec<_>>());
        let (mut kept, lost) = split(&held.value, &asked.value);
        let (narrower, refused) = split(&asked.value, &held.value);
        if self.role == Role::Ceiling && !lost.is_empty() {
            self.clip(key, &labels(&lost), &held.origin, &asked.origin);
        } else if self.role != Role::Ceiling && !refused.is_empty() {
            let message = format!("{key}: {}, which {} does not list", labels(&refused), held.origin);
            self.note(NoteKind::Dropped, asked.origin.clone(), message);
        }
        if !lost.is_empty() {
            kept.extend(split(&narrower, &kept).1);
            *held = Sourced { value: kept, origin: asked.origin };
        }
    }

    fn limit<T: Serialize, U: PartialOrd>(
        &mut self,
        key: &str,
        held: &mut Option<Sourced<U>>,
        asked: &Option<At<T>>,
        amount: impl Fn(&T) -> U,
    ) {
        let Some(at) = asked else { return };
        let asked = Sourced { value: amount(&at.value), origin: self.read.layer.origin(at) };
        match held.as_ref().filter(|_| self.role != Role::Base) {
            Some(held) if asked.value > held.value && self.role != Role::Ceiling => {
                let message = format!("{key}: {}, because the lower limit at {} wins", word(&at.value), held.origin);
                return self.note(NoteKind::Dropped, asked.origin, message);
            }
            Some(held) if asked.value >= held.value => return,
            Some(held) if self.role == Role::Ceiling => {
                self.clip(key, &format!("all above {}", word(&at.value)), &held.origin, &asked.origin);
            }
            _ => {}
        }
        *held = Some(asked);
    }

    fn switch<T: Copy + PartialEq + Serialize>(
        &mut self,
        key: &str,
        held: &mut Sourced<T>,
        asked: &Option<At<T>>,
        strict: T,
        loosened: Loosened,
    ) {
        let Some(asked) = asked.as_ref().map(|asked| self.read.sourced(asked)) else { return };
        match self.role {
            Role::Base => *held = asked,
            _ if asked.value == held.value => {}
            Role::Ceiling if asked.value == strict => {
                self.clip(key, &word(&held.value), &held.origin, &asked.origin);
                *held = asked;
            }
            Role::Ceiling => {}
            role if asked.value == strict || (role == Role::Request && loosened == Loosened::ByRequests) => {
                *held = asked
            }
            _ => self.refuse(key, &word(&asked.value), asked.origin),
        }
    }

    fn mode(&mut self, to: &mut Permissions, asked: Sourced<Mode>) {
        let name = word(&asked.value);
        let listed = to.allowed_modes.value.contains(&asked.value);
        match self.role {
            Role::Base => to.mode = asked,
            _ if asked.value == to.mode.value => to.mode.origin = asked.origin,
            role if asked.value.is_within(to.mode.value) => {
                if role == Role::Ceiling {
                    self.clip("permissions.mode", &word(&to.mode.value), &to.mode.origin, &asked.origin);
                } else if !listed {
                    to.allowed_modes.value.push(asked.value);
                }
                to.mode = asked;
            }
            Role::Ceiling => {}
            Role::Untrusted => self.refuse("permissions.mode", &name, asked.origin),
            _ if !listed => {
                let message =
                    format!("permissions.mode: {name}, which `allowed_modes` at {} lacks", to.allowed_modes.origin);
                self.note(NoteKind::Dropped, asked.origin, message);
            }
            _ if asked.value == Mode::BypassPermissions && !to.allow_bypass.value => {
                let message =
                    format!("permissions.mode: {name}, which needs `allow_bypass` (allowDangerouslySkipPermissions)");
                self.note(NoteKind::Dropped, asked.origin, message);
            }
            _ => to.mode = asked,
        }
    }

    fn refuse(&mut self, key: impl Display, what: &str, origin: Origin) {
        self.note(NoteKind::Dropped, origin, format!("{key}: {what}; {}", self.role.why_not()));
    }

    fn clip(&mut self, key: &str, what: &str, written: &Origin, ceiling: &Origin) {
        if !written.is_default() {
            self.notes.push(Note::clipped(key, what, written, ceiling));
        }
    }

    fn note(&mut self, kind: NoteKind, origin: Origin, message: String) {
        self.notes.push(Note { kind, origin, message });
    }
}
