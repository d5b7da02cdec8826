//! The keys of a policy file, as they are written. The doc comments here become the published JSON Schema.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{At, Budget, CpuShare, RuleText, Size, Span};
use super::{Approver, HomeKind, McpMode, Mode, NewProtected, SettingSource, Toolchain, Unlisted, WorkspaceView};

/// A list whose items each have a line. In a ceiling, a missing list sets no bound and an empty one allows nothing.
pub type List<T> = Option<Vec<At<T>>>;

/// A Corral policy. Every key is optional.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "Corral policy")]
pub struct Document {
    /// The version of this format: 1.
    pub version: Option<At<u32>>,
    /// The name or path of the policy that this one builds on.
    pub extends: Option<At<String>>,
    /// Options from a client can only narrow this policy.
    pub locked: Option<At<bool>>,
    /// Ceiling only: the names of the policies that users may choose.
    pub policies: List<String>,
    /// Ceiling only: refuse sessions that the system daemon does not host.
    pub require_daemon: Option<At<bool>>,
    /// What the gate decides for each tool call.
    pub permissions: PermissionKeys,
    /// What the sandbox shows. Paths are /absolute, ~/under-home or ./under-the-workspace.
    pub filesystem: FilesystemKeys,
    /// What the sandbox can reach.
    pub network: NetworkKeys,
    /// The sandbox's environment variables.
    pub env: EnvKeys,
    /// What a session may use up.
    pub limits: LimitKeys,
    /// A model that settles the calls which the offline judge of `auto` finds uncertain.
    pub classifier: Option<At<ClassifierKeys>>,
    /// MCP servers, by name.
    pub mcp: BTreeMap<String, At<ServerKeys>>,
    /// Shell commands that run in a sandbox of their own, with more grants, by a name of your choice.
    pub commands: BTreeMap<String, At<CommandKeys>>,
    /// Ceiling only: additions for the members of a Unix group, by its name.
    pub group: BTreeMap<String, At<Document>>,
    /// Calls and the decisions that `corral policy test` expects for them.
    pub test: Vec<At<TestKeys>>,
}

/// `[permissions]`
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PermissionKeys {
    /// What happens to a call that no rule decides.
    pub mode: Option<At<Mode>>,
    /// The modes that a client may choose or switch to.
    pub allowed_modes: Option<At<Vec<Mode>>>,
    /// Permits the mode bypassPermissions. The sandbox and deny rules stay on.
    pub allow_bypass: Option<At<bool>>,
    /// The built-in tools that exist.
    pub tools: Option<At<Vec<String>>>,
    /// Tools that are removed from the model's context.
    pub disallowed_tools: List<RuleText>,
    /// Calls that run without a question.
    pub allow: List<RuleText>,
    /// Calls that a person must approve. Ask beats allow.
    pub ask: List<RuleText>,
    /// Calls that somebody other than the session's owner must approve, through the system daemon.
    pub ask_other: List<RuleText>,
    /// Calls that never run. Deny beats ask.
    pub deny: List<RuleText>,
    /// Directories that count as part of the workspace, and are writable.
    pub additional_directories: List<String>,
    /// Approves the shell commands that no deny or ask rule matches.
    pub auto_allow_bash: Option<At<bool>>,
    /// Who may answer a question.
    pub approvers: Option<At<Vec<Approver>>>,
    /// The Claude settings files that are read.
    pub setting_sources: Option<At<Vec<SettingSource>>>,
    /// Command hooks from settings files may run, inside the sandbox.
    pub settings_hooks: Option<At<bool>>,
    /// The models that a client may choose. `*` stands for any text.
    pub models: Option<At<Vec<String>>>,
    /// The names of the MCP servers that may be started or reached. `*` stands for any text.
    pub mcp_servers: Option<At<Vec<String>>>,
}

/// `[filesystem]`
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FilesystemKeys {
    /// Paths that the sandbox shows read-only.
    pub allow_read: List<String>,
    /// Paths that the sandbox shows writable.
    pub allow_write: List<String>,
    /// Paths or globs that can be neither read nor written.
    pub deny_read: List<String>,
    /// Paths or globs that cannot be written.
    pub deny_write: List<String>,
    /// More files that would later run outside the sandbox.
    pub protect: List<String>,
    /// Entries to take off the protected list.
    pub unprotect: List<String>,
    /// Toolchains under the real home to show read-only, without their credentials.
    pub toolchains: List<Toolchain>,
    /// How the job sees the workspace.
    pub workspace: Option<At<WorkspaceView>>,
    /// Whether the private home outlives the session.
    pub home: Option<At<HomeKind>>,
    /// What happens to a protected path that appears during a session.
    pub new_protected_paths: Option<At<NewProtected>>,
}

/// `[network]`
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkKeys {
    /// Hosts that can be reached: `example.com`, `*.example.com` or `db.example.com:5432`.
    pub allowed_domains: List<String>,
    /// Hosts that can never be reached.
    pub denied_domains: List<String>,
    /// What happens to a host that neither list names.
    pub unlisted: Option<At<Unlisted>>,
    /// The host's loopback ports that the sandbox may reach.
    pub host_ports: List<u16>,
    /// The sandbox's ports that appear on the host's loopback.
    pub publish_ports: List<u16>,
    /// The host's Unix sockets that the sandbox may connect to.
    pub unix_sockets: List<String>,
}

/// `[env]`
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EnvKeys {
    /// Variables that are passed in. `*` stands for any text.
    pub pass: List<String>,
    /// Variables that are neither passed in nor set, whatever the other keys say.
    pub deny: List<String>,
    /// Variables with fixed values.
    pub set: BTreeMap<String, At<String>>,
}

/// `[limits]`
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LimitKeys {
    /// Memory for the whole session.
    pub memory: Option<At<Size>>,
    /// Processes and threads.
    pub tasks: Option<At<NonZeroU64>>,
    /// Processor time.
    pub cpu: Option<At<CpuShare>>,
    /// How long the session may run.
    pub wall_time: Option<At<Span>>,
    /// How long a question waits for a person. The default is 5 minutes.
    pub approval_time: Option<At<Span>>,
    /// The agent's turns.
    pub max_turns: Option<At<NonZeroU64>>,
    /// The agent's spending, in US dollars.
    pub max_budget_usd: Option<At<Budget>>,
}

/// `[classifier]`
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClassifierKeys {
    /// The model's name in the Messages API.
    pub model: String,
    /// What is routine and what is risky here, in prose.
    #[serde(default)]
    pub guidance: String,
    /// How long to wait for its answer. The default is 10 seconds.
    pub timeout: Option<Span>,
}

/// `[mcp.NAME]`
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerKeys {
    /// The program of a stdio server, which is then added to every session.
    pub command: Option<String>,
    /// The program's arguments.
    pub args: Vec<String>,
    /// The address of a remote server, which is then added to every session.
    pub url: Option<String>,
    /// The remote server speaks the older SSE transport.
    pub sse: Option<bool>,
    /// Headers for the remote server. `${NAME}` is a variable that `env.pass` lists.
    pub headers: BTreeMap<String, String>,
    /// Holds this server's tools to a stricter mode than the session's.
    pub mode: Option<At<McpMode>>,
    /// Tools that run without a question. `*` stands for any text.
    pub allow: List<RuleText>,
    /// Tools that a person must approve.
    pub ask: List<RuleText>,
    /// Tools that never run.
    pub deny: List<RuleText>,
    /// Variables that this server sees and the agent does not.
    pub env: EnvKeys,
    /// What this server can reach.
    pub network: SiblingNetworkKeys,
    /// What this server's sandbox shows.
    pub filesystem: SiblingFilesystemKeys,
}

/// `[commands.NAME]`
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CommandKeys {
    /// The commands that get these grants, such as `Bash(git push *)`. Matching one does not approve it.
    pub rules: List<RuleText>,
    /// Variables that these commands see and others do not.
    pub env: EnvKeys,
    /// What these commands can reach, besides what the session can.
    pub network: SiblingNetworkKeys,
    /// What their sandbox shows, besides what the session's does.
    pub filesystem: SiblingFilesystemKeys,
}

/// `network` under a server or a command.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SiblingNetworkKeys {
    /// Hosts that it can reach.
    pub allowed_domains: List<String>,
    /// The host's Unix sockets that it may connect to.
    pub unix_sockets: List<String>,
}

/// `filesystem` under a server or a command.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SiblingFilesystemKeys {
    /// Paths that it can read.
    pub allow_read: List<String>,
    /// Paths that it can write.
    pub allow_write: List<String>,
}

/// The keys that a server and a command have in common.
pub type GrantKeys<'a> = (&'a EnvKeys, &'a SiblingNetworkKeys, &'a SiblingFilesystemKeys);

impl ServerKeys {
    pub fn grants(&self) -> GrantKeys<'_> {
        (&self.env, &self.network, &self.filesystem)
    }
}

impl CommandKeys {
    pub fn grants(&self) -> GrantKeys<'_> {
        (&self.env, &self.network, &self.filesystem)
    }
}

/// `[[test]]`
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TestKeys {
    /// The tool that is called.
    pub tool_name: String,
    /// Its input. A path may start with `./` or `~/`.
    #[serde(default)]
    pub input: serde_json::Map<String, serde_json::Value>,
    /// The mode to decide in, instead of the policy's.
    pub mode: Option<Mode>,
    /// The decision that the policy must reach.
    pub expect: Expectation,
}

/// A decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Expectation {
    Allow,
    Ask,
    Deny,
}

/// The JSON Schema of a policy file, for editors.
pub fn json_schema() -> serde_json::Value {
    let settings = schemars::generate::SchemaSettings::draft07();
    let mut schema = settings.into_generator().into_root_schema_for::<Document>().to_value();
    remove_nulls(&mut schema);
    schema
}

/// TOML has no null, so an optional key is simply its type, with no default to suggest.
fn remove_nulls(schema: &mut serde_json::Value) {
    use serde_json::Value;
    match schema {
        Value::Object(keys) => {
            keys.shift_remove("default");
            if let Some(Value::Array(types)) = keys.get_mut("type") {
                types.retain(|name| name != "null");
            }
            keys.values_mut().for_each(remove_nulls);
        }
        Value::Array(choices) => {
            choices.retain(|choice| choice["type"] != "null");
            choices.iter_mut().for_each(remove_nulls);
        }
        _ => {}
    }
}
