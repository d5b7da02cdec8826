//! MCP servers: their definitions, and the settings that admit or refuse them.

use std::collections::BTreeSet;

use super::{Error, Mapper, Node, NoteKind, add, at};
use crate::policy::document::ServerKeys;
use crate::policy::values::{At, RuleText};
use crate::policy::{LONGEST_SERVER_NAME, McpTransport, Sourced, references};
use crate::rule::{Rule, Wildcard, mangled};

/// An entry of `deniedMcpServers` or `disabledMcpjsonServers`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
pub enum ServerRefusal {
    #[serde(rename = "serverName")]
    Name(String),
    #[serde(rename = "serverCommand")]
    Command(Vec<String>),
    #[serde(rename = "serverUrl")]
    Url(String),
    /// A name, which counts only for a server from `.mcp.json`.
    #[serde(untagged)]
    InProject(String),
}

impl ServerRefusal {
    pub fn refuses(&self, server: &str, transport: &Sourced<McpTransport>) -> bool {
        match (self, &transport.value) {
            (Self::Name(name), _) => name == server,
            (Self::InProject(name), _) => name == server && transport.origin.file.ends_with("/.mcp.json"),
            (Self::Command(words), McpTransport::Stdio { command, args }) => {
                words.split_first() == Some((command, args))
            }
            // An address that a variable completes could turn out to be the refused one.
            (Self::Url(pattern), McpTransport::Http { url, .. }) => {
                url.contains("${") || Wildcard::new(&pattern.to_lowercase()).matches(&url.to_lowercase())
            }
            _ => false,
        }
    }
}

impl Mapper<'_> {
    pub(super) fn server_file(&mut self, file: &Node<'_>) -> Result<(), Error> {
        for (name, node) in self.members(file)? {
            if name == "mcpServers" {
                self.servers(&node)?;
            } else {
                self.explain(&[], &name, &node);
            }
        }
        Ok(())
    }

    pub(super) fn servers(&mut self, servers: &Node<'_>) -> Result<(), Error> {
        for (name, node) in self.members(servers)? {
            if name.len() > LONGEST_SERVER_NAME {
                return Err(self.wrong_type(&node, &format!("a server's name of at most {LONGEST_SERVER_NAME} bytes")));
            }
            if name.is_empty() || node.members().is_none() {
                self.note(NoteKind::Dropped, &node, "a server is an object with a name");
                continue;
            }
            let mut keys = self.server(&name, &node)?;
            let kind = node.member("type").and_then(|kind| kind.get::<String>());
            let problem = match (kind.as_deref(), keys.transport()) {
                (Some("sdk"), _) => Some((NoteKind::Info, "it runs inside the client, and only its calls are decided")),
                (None | Some("stdio" | "http" | "streamable-http" | "sse"), Ok(Some(_))) => None,
                (_, Ok(None)) => Some((NoteKind::Dropped, "a server needs a `command` or a `url`")),
                (_, Ok(Some(_))) => Some((NoteKind::Dropped, "Corral relays stdio, http and sse servers only")),
                (_, Err(cause)) => Some((NoteKind::Dropped, cause)),
            };
            if let Some((kind, cause)) = problem {
                self.note(kind, &node, cause);
                keys = ServerKeys { allow: keys.allow, ask: keys.ask, deny: keys.deny, ..ServerKeys::default() };
            } else if keys.command.is_some() {
                self.note(
                    NoteKind::Info,
                    &node,
                    "it gets a sandbox of its own; grant it hosts and paths under its [mcp] table",
                );
            }
            self.document().mcp.insert(name, at(&node, keys));
        }
        Ok(())
    }

    fn server(&mut self, server: &str, definition: &Node<'_>) -> Result<ServerKeys, Error> {
        let mut keys = ServerKeys::default();
        for (name, node) in self.members(definition)? {
            match name.as_str() {
                "type" => keys.sse = node.get::<String>().filter(|kind| kind == "sse").map(|_| true),
                "command" => keys.command = Some(self.value(&node, "the server's program")?.value),
                "args" => keys.args = self.value(&node, "a list of strings")?.value,
                "url" => keys.url = Some(self.value(&node, "the server's address")?.value),
                "headers" => keys.headers = self.value(&node, "an object of strings")?.value,
                "env" => keys.env.set = self.variables(&node)?.into_iter().collect(),
                "tools" => {
                    for tool in &node.items() {
                        self.tool_policy(server, &mut keys, tool)?;
                    }
                }
                "name" | "description" | "inInitialize" => self.note(NoteKind::Info, &node, "a label"),
                "timeout" | "alwaysLoad" | "oauth" => {
                    self.note(
                        NoteKind::Info,
                        &node,
                        "not a matter of policy; a session that reads this file honours it",
                    );
                    self.mapped.server_options[server][&name] = node.get().unwrap_or_default();
                }
                "headersHelper" => {
                    let cause = "it would run a program outside the sandbox; lend the header by `[credentials]` with a `command`";
                    self.unmapped(NoteKind::Dropped, &node, cause);
                }
                _ => self.unmapped(NoteKind::Dropped, &node, "Corral has no such setting for a server"),
            }
        }
        let texts = keys.command.iter().chain(&keys.args).chain(&keys.url).chain(keys.headers.values());
        let texts = texts.chain(keys.env.set.values().map(|text| &text.value));
        let referred: BTreeSet<String> = texts.flat_map(|text| references(text)).map(str::to_owned).collect();
        add(&mut keys.env.pass, referred.into_iter().map(|name| at(definition, name)));
        keys.env.set.retain(|name, text| text.value != format!("${{{name}}}"));
        Ok(keys)
    }

    fn tool_policy(&mut self, server: &str, keys: &mut ServerKeys, tool: &Node<'_>) -> Result<(), Error> {
        let text = |key| tool.member(key).and_then(|node| node.get::<String>());
        let list = match text("permission_policy").as_deref() {
            Some("always_allow") => &mut keys.allow,
            Some("always_ask") => &mut keys.ask,
            Some("always_deny") => &mut keys.deny,
            Some(_) => return Err(self.wrong_type(tool, "always_allow, always_ask or always_deny")),
            None => {
                self.note(NoteKind::Info, tool, format_args!("{tool} has no `permission_policy`"));
                return Ok(());
            }
        };
        let is_rule = |name: &String| Rule::parse(&format!("mcp__{}__{name}", mangled(server)), self.anchors).is_ok();
        let rule = text("name").filter(|name| !name.is_empty() && is_rule(name));
        let rule = rule.ok_or_else(|| self.wrong_type(tool, "the tool's `name`"))?;
        add(list, [at(tool, RuleText { rule, reason: None })]);
        Ok(())
    }

    pub(super) fn allowed_servers(&mut self, list: &Node<'_>) -> Result<(), Error> {
        let mut names = Vec::new();
        for entry in list.items() {
            match entry.member("serverName") {
                Some(name) => names.push(self.value::<String>(&name, "a server's name")?.value),
                None => {
                    let remedy = "Corral admits servers by name; define this one in the policy or the ceiling";
                    self.note(NoteKind::Dropped, &entry, format_args!("{entry}: {remedy}"));
                }
            }
        }
        self.document().permissions.mcp_servers = Some(at(list, names));
        Ok(())
    }

    pub(super) fn denied_servers(&mut self, list: &Node<'_>) -> Result<(), Error> {
        for entry in list.items() {
            let At { value: refusal, .. } = self.value(&entry, "one of serverName, serverCommand and serverUrl")?;
            if let ServerRefusal::Name(name) = &refusal {
                let rule = RuleText { rule: format!("mcp__{}__*", mangled(name)), reason: None };
                add(&mut self.document().permissions.deny, [at(&entry, rule)]);
            } else {
                let message = format_args!("{entry} has no key in a policy; a session that reads this file honours it");
                self.note(NoteKind::Info, &entry, message);
            }
            self.mapped.refused_servers.push((refusal, self.origin(&entry)));
        }
        Ok(())
    }
}
