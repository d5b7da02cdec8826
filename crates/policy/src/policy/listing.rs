//! Writes an effective policy back as TOML, with or without the origin of each value.

use std::fmt::Write;

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::items::Item;
use super::model::*;
use super::values::{CpuShare, RuleText, Size, Span};
use crate::printing::printable;

const HIDDEN: &str = "(hidden)";

/// `value` as TOML on one line, in which no character can act on a terminal.
pub fn inline(value: &impl Serialize) -> String {
    fn write(value: &serde_json::Value) -> String {
        use serde_json::Value;
        match value {
            Value::String(text) => quoted(text),
            Value::Array(items) => format!("[{}]", items.iter().map(write).collect::<Vec<_>>().join(", ")),
            Value::Object(keys) => {
                let pairs = keys.iter().map(|(name, value)| format!("{} = {}", key(name), write(value)));
                format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
            }
            other => other.to_string(),
        }
    }
    write(&serde_json::json!(value))
}

fn quoted(text: &str) -> String {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte) && !b"\"\\".contains(&byte)) {
        return format!("\"{text}\"");
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' | '\n' | '\t' => c.escape_default().to_string(),
        _ if printable(c.encode_utf8(&mut [0; 4])).len() > c.len_utf8() => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// `name` as a TOML key.
pub fn key(name: &str) -> String {
    let bare = !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c));
    if bare { name.to_owned() } else { quoted(name) }
}

/// The grants to read, and what the set-up adds to them. A stored policy must decide as its session did.
fn readable(policy: &Policy) -> Vec<Sourced<std::path::PathBuf>> {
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

#[derive(Default)]
struct Listing {
    text: String,
    /// The heading of the current table, until a key is written under it.
    heading: Option<String>,
    with_origins: bool,
}

impl Listing {
    fn table(&mut self, name: &str) {
        self.heading = Some(format!("\n[{name}]\n"));
    }

    fn line(&mut self, line: &str, origin: Option<&Origin>) {
        self.text.extend(self.heading.take());
        let _ = match origin.filter(|_| self.with_origins) {
            Some(origin) => writeln!(self.text, "{line:<55} # {}", printable(&origin.to_string())),
            None => writeln!(self.text, "{line}"),
        };
    }

    fn value(&mut self, key: &str, value: &impl Serialize, origin: &Origin) {
        self.line(&format!("{key} = {}", inline(value)), Some(origin));
    }

    fn one<'a, T: Serialize + 'a>(&mut self, key: &str, held: impl Into<Option<&'a Sourced<T>>>) {
        self.converted(key, held.into(), |value| value);
    }

    fn converted<'a, T, U: Serialize>(
        &mut self,
        key: &str,
        held: Option<&'a Sourced<T>>,
        convert: impl Fn(&'a T) -> U,
    ) {
        if let Some(held) = held {
            self.value(key, &convert(&held.value), &held.origin);
        }
    }

    fn list<T: Item>(&mut self, key: &str, items: &[T]) {
        self.list_of(key, items, T::label);
    }

    fn rules(&mut self, key: &str, rules: &[RuleEntry]) {
        self.list_of(key, rules, |entry| RuleText { rule: entry.label(), reason: entry.reason.clone() });
    }

    fn list_of<T: Item, U: Serialize>(&mut self, key: &str, items: &[T], written: impl Fn(&T) -> U) {
        if !items.is_empty() {
            self.line(&format!("{key} = ["), None);
            items.iter().for_each(|item| self.line(&format!("    {},", inline(&written(item))), Some(item.origin())));
            self.line("]", None);
        }
    }

    fn permissions(&mut self, held: &Permissions) {
        self.table("permissions");
        self.one("mode", &held.mode);
        self.one("allowed_modes", &held.allowed_modes);
        self.one("allow_bypass", &held.allow_bypass);
        self.one("auto_allow_bash", &held.auto_allow_bash);
        self.one("approvers", &held.approvers);
        self.one("setting_sources", &held.setting_sources);
        self.one("settings_hooks", &held.settings_hooks);
        self.one("tools", &held.tools);
        self.one("models", &held.models);
        self.one("mcp_servers", &held.mcp_servers);
        self.list("additional_directories", &held.additional_directories);
        self.rules("disallowed_tools", &held.disallowed_tools);
        self.rules("allow", &held.allow);
        self.rules("ask", &held.ask);
        self.rules("ask_other", &held.ask_other);
        self.rules("deny", &held.deny);
    }

    fn filesystem(&mut self, policy: &Policy) {
        let held = &policy.filesystem;
        self.table("filesystem");
        self.one("workspace", &held.workspace);
        self.one("home", &held.home);
        self.one("new_protected_paths", &held.new_protected_paths);
        self.list("toolchains", &held.toolchains);
        self.list("allow_read", &readable(policy));
        self.list("allow_write", &held.allow_write);
        self.list("deny_read", &held.deny_read);
        self.list("deny_write", &held.deny_write);
        // The list below is complete, so that the listing means the same when it is read back.
        self.line(r#"unprotect = ["/"]"#, None);
        self.list("protect", &held.protected);
    }

    fn network(&mut self, held: &Network) {
        self.table("network");
        self.one("unlisted", &held.unlisted);
        self.list("allowed_domains", &held.allowed_domains);
        self.list("denied_domains", &held.denied_domains);
        self.list_of("host_ports", &held.host_ports, |port| port.value);
        self.list_of("publish_ports", &held.publish_ports, |port| port.value);
        self.list("unix_sockets", &held.unix_sockets);
    }

    fn env(&mut self, prefix: &str, held: &Env) {
        self.list(&format!("{prefix}pass"), &held.pass);
        self.list(&format!("{prefix}deny"), &held.deny);
        for (name, value) in &held.set {
            self.value(&format!("{prefix}set.{}", key(name)), &shown(name, &value.value), &value.origin);
        }
    }

    fn limits(&mut self, held: &Limits) {
        self.table("limits");
        self.converted("memory", held.memory_bytes.as_ref(), |bytes| Size(*bytes));
        self.one("tasks", &held.tasks);
        self.converted("cpu", held.cpu_percent.as_ref(), |percent| CpuShare(*percent));
        self.converted("wall_time", held.wall_time.as_ref(), |time| Span(*time));
        self.converted("approval_time", held.approval_time.as_ref(), |time| Span(*time));
        self.one("max_turns", &held.max_turns);
        self.one("max_budget_usd", &held.max_budget_usd);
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
        self.one("mode", &held.mode);
        self.sibling(&held.grants);
    }

    fn sibling(&mut self, held: &Grants) {
        self.env("env.", &held.env);
        self.list("network.unix_sockets", &held.unix_sockets);
        self.list("network.allowed_domains", &held.allowed_domains);
        self.list("filesystem.allow_read", &held.allow_read);
        self.list("filesystem.allow_write", &held.allow_write);
    }

    fn policy(mut self, policy: &Policy) -> String {
        self.line(&format!("version = 1\nlocked = {}", policy.locked), None);
        self.permissions(&policy.permissions);
        self.filesystem(policy);
        self.network(&policy.network);
        self.table("env");
        self.env("", &policy.env);
        self.limits(&policy.limits);
        if let Some(Classifier { origin, model, guidance, timeout }) = &policy.classifier {
            self.table("classifier");
            self.value("model", model, origin);
            self.value("guidance", guidance, origin);
            self.value("timeout", &Span(*timeout), origin);
        }
        policy.mcp.iter().for_each(|(name, server)| self.server(name, server));
        for (name, command) in &policy.commands {
            self.table(&format!("commands.{}", key(name)));
            self.rules("rules", &command.rules);
            self.sibling(&command.grants);
        }
        self.text
    }
}

/// The value of a variable or header, unless its name marks it as a secret and it is not a `${…}` reference.
fn shown<'a>(name: &str, value: &'a str) -> &'a str {
    if crate::audit::secret_names::mentions_secret(name) && !value.contains("${") { HIDDEN } else { value }
}

impl Policy {
    /// The whole policy as one file that loads again. Values of variables and headers named like secrets are hidden.
    pub fn to_toml(&self) -> String {
        Listing::default().policy(self)
    }

    /// Like [`Self::to_toml`], with each value's file and line in a comment.
    pub fn to_annotated_toml(&self) -> String {
        Listing { with_origins: true, ..Listing::default() }.policy(self)
    }

    /// The SHA-256 of [`Self::to_toml`], in hexadecimal.
    pub fn digest(&self) -> String {
        hex::encode(Sha256::digest(self.to_toml()))
    }
}
