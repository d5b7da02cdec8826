//! Gathers what a client wants, from its flags and its first `initialize`, and parts the policy's share from the CLI's.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::super::Error;
use crate::claude::arguments::Invocation;
use crate::claude::frames;
use crate::claude::gateway::is_on;
use crate::claude::hooks::{ClientDefinitions, NamedPlugin};
use crate::claude::managed::{merge, without_policy_keys};
use crate::claude::protocol::Initialize;
use crate::claude::requests::OPTIONS_IN_INITIALIZE;
use crate::claude::sdk_options::{AgentDefinition, IN_INITIALIZE, ServerKind};
use crate::paths;
use crate::policy::{self, Mode, Places, Source};

const SERVERS: &str = "mcpServers";
const SAFE_MODE: &str = "--safe-mode";

pub struct ClientOptions {
    pub invocation: Invocation,
    /// For the policy, as SDK options.
    pub options: Value,
    /// For the CLI: the settings that are no matter of policy.
    pub settings: Value,
    /// Definitions from `--agents`, made safe.
    pub agents: Option<Value>,
    /// The modes that agent definitions ask for, by name.
    pub agent_modes: Vec<(String, Mode)>,
    /// The plugins and agents whose hooks count.
    pub definitions: ClientDefinitions,
    /// The MCP servers that only a subagent has.
    pub subagent_servers: Vec<String>,
    /// The fields of the `initialize` reply that confirm the options which we took out of the request.
    pub confirmations: Vec<&'static str>,
    /// The flags by which the client brings agents or servers of its own.
    pub sideloading: Vec<&'static str>,
    /// The files that options were read from. The next launch obeys them, so no sandbox may change them.
    pub files: Vec<PathBuf>,
}

/// Reads a file that a client names. In the workspace, an earlier job may have put a link to a secret in its place.
pub fn read_named(name: &str, places: &Places) -> Result<Source, Error> {
    let path = places.cwd.join(name);
    let (real, links) = paths::resolve_with_links(&path);
    if links.iter().any(|link| link.starts_with(&places.cwd)) && !real.starts_with(&places.cwd) {
        let cause = format!("a link in the workspace leads out to {}", real.display());
        return Err(policy::Error::new(path.display(), cause)
            .remedy("if that is meant, name the target itself")
            .into());
    }
    Ok(Source::named(&path)?)
}

/// What a flag holds: JSON, or the path of a file of it.
fn json_of(text: &str, places: &Places, read: &mut Vec<PathBuf>) -> Result<Value, Error> {
    let file = if text.trim_start().starts_with('{') { None } else { Some(read_named(text, places)?) };
    read.extend(file.as_ref().map(|file| PathBuf::from(&file.name)));
    let name = file.as_ref().map_or("a flag's JSON", |file| &file.name);
    let text = file.as_ref().map_or(text, |file| &file.text);
    let object = crate::wire::json::parse_json(text.trim_start_matches('\u{feff}').as_bytes())
        .and_then(|json| if json.is_object() { Ok(json) } else { Err("it is not an object".into()) });
    Ok(object.map_err(|cause| policy::Error::new(name, cause).remedy("correct the JSON"))?)
}

impl ClientOptions {
    pub fn gather(
        mut invocation: Invocation,
        initialize: Option<&mut Initialize>,
        places: &Places,
    ) -> Result<Self, Error> {
        if places.variable("CLAUDE_CODE_SAFE_MODE").is_some_and(|value| is_on(&value.to_string_lossy())) {
            invocation.passed.push(SAFE_MODE.into());
        }
        let mut client_options = Self {
            options: invocation.options.clone().into(),
            settings: json!({}),
            agents: None,
            agent_modes: Vec::new(),
            definitions: ClientDefinitions {
                is_safe_mode: invocation.passed_value(SAFE_MODE).is_some(),
                ..ClientDefinitions::default()
            },
            subagent_servers: Vec::new(),
            confirmations: Vec::new(),
            sideloading: Vec::new(),
            files: Vec::new(),
            invocation,
        };
        client_options.options["canUseTool"] = client_options.invocation.client_answers.into();
        for (name, text) in [
            ("settings", &client_options.invocation.settings),
            ("managedSettings", &client_options.invocation.managed_settings),
        ] {
            if let Some(text) = text {
                if !text.trim_start().starts_with('{') {
                    Source::regular(&places.cwd.join(text))?;
                }
                merge(&mut client_options.settings, json_of(text, places, &mut client_options.files)?);
                client_options.options[name] = text.as_str().into();
            }
        }
        for config in &client_options.invocation.mcp_configs.clone() {
            let servers = frames::remove(&mut json_of(config, places, &mut client_options.files)?, SERVERS)
                .unwrap_or_else(|| json!({}));
            client_options.add_servers(servers);
        }
        if client_options.servers().values().any(|server| ServerKind::of(server) == ServerKind::External) {
            client_options.sideloading.push("`--mcp-config`");
        }
        if let Some(text) = &client_options.invocation.agents {
            client_options.sideloading.push("`--agents`");
            let mut agents = json_of(text, places, &mut client_options.files)?;
            client_options.take_agents(&mut agents);
            client_options.agents = Some(agents);
        }
        for (flag, brings_servers) in [("--plugin-dir=", true), ("--plugin-dir-no-mcp=", false)] {
            let named = client_options.invocation.passed.iter().filter_map(|argument| argument.strip_prefix(flag));
            client_options
                .definitions
                .plugins
                .extend(named.map(|path| NamedPlugin { path: path.into(), brings_servers }));
        }
        if let Some(request) = initialize {
            client_options.take_initialize(request, places)?;
        }
        if client_options.invocation.passed_value("--restricted").is_some() {
            client_options.restrict()?;
        }
        client_options.settings = without_policy_keys(client_options.settings);
        Ok(client_options)
    }

    /// The CLI holds the rest of `--restricted`, but it is never told of the mode that the gate is in.
    fn restrict(&mut self) -> Result<(), Error> {
        if self.options["permissionMode"] == "bypassPermissions" {
            let cause = "it does not go with `bypassPermissions`";
            return Err(policy::Error::new("--restricted", cause).remedy("leave out one of them").into());
        }
        self.options["settingSources"] = json!([]);
        self.options["allowDangerouslySkipPermissions"] = false.into();
        Ok(())
    }

    fn take_initialize(&mut self, request: &mut Initialize, places: &Places) -> Result<(), Error> {
        for (name, confirmation) in OPTIONS_IN_INITIALIZE {
            let Some(mut value) = request.take_option(name) else { continue };
            if matches!(name, "settings" | "managedSettings") {
                if let Some(text) = value.as_str() {
                    value = json_of(text, places, &mut self.files)?;
                }
                merge(&mut self.settings, value.clone());
                if let Some(earlier) = self.options[name].as_str() {
                    self.options[name] = json_of(earlier, places, &mut self.files)?;
                }
            }
            merge(&mut self.options[name], value);
            self.confirmations.push(confirmation);
        }
        // A policy for an in-process server's tools is one more source of rules.
        for (name, tools) in request.take_tool_policies() {
            let server = json!({"type": "sdk", "tools": tools, IN_INITIALIZE: true});
            self.add_servers(json!({name: server}));
        }
        self.definitions.plugins.extend(request.plugins());
        if let Some(agents) = request.agents_mut() {
            self.take_agents(agents);
        }
        Ok(())
    }

    /// A definition's mode is the gate's business, and its own servers go through the policy like any other.
    fn take_agents(&mut self, agents: &mut Value) {
        for (name, definition) in agents.as_object_mut().into_iter().flatten() {
            let AgentDefinition { mode, hooks, servers } = AgentDefinition::take(definition);
            self.agent_modes.extend(mode.map(|mode| (name.clone(), mode)));
            self.definitions.agents.extend(hooks.map(|hooks| (name.clone(), hooks)));
            for (server, config) in servers {
                if !self.given_servers().is_some_and(|given| given.contains_key(server)) {
                    self.subagent_servers.push(server.clone());
                    self.add_servers(json!({server: config}));
                }
                let definition = std::mem::replace(config, super::servers::stand_in(server));
                crate::claude::sdk_options::keep_clis_keys(config, &definition);
            }
        }
    }

    pub fn add_servers(&mut self, servers: Value) {
        merge(&mut self.options[SERVERS], servers);
    }

    fn given_servers(&self) -> Option<&Map<String, Value>> {
        self.options[SERVERS].as_object()
    }

    /// The definitions of the MCP servers that the client gave at the start, by name.
    pub fn servers(&self) -> Map<String, Value> {
        self.given_servers().cloned().unwrap_or_default()
    }

    /// The in-process servers that came by flag, as the CLI is to be told of them.
    pub fn sdk_servers(&self) -> Map<String, Value> {
        let servers = self.given_servers().into_iter().flatten();
        let by_flag = servers.filter(|(_, config)| ServerKind::of(config) == ServerKind::InProcessByFlag);
        by_flag.map(|(name, _)| (name.clone(), json!({"type": "sdk", "name": name}))).collect()
    }
}
