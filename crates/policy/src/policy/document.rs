//! A policy file, as it is written. The doc comments here and in `keys/table.rs` become the published JSON Schema.
//!
//! The keys here are those that hold tables or steer the layers. Merging and clipping take each struct apart field by
//! field, so a new one does not compile until both say what it means.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choices::{McpMode, Mode};
pub use super::keys::{
    EnvKeys, FilesystemKeys, GitKeys, LimitKeys, NetworkKeys, PermissionKeys, SiblingFilesystemKeys, SiblingNetworkKeys,
};
pub use super::values::List;
use super::values::{At, RuleText, Span};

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
    /// What git and `gh` may do with your login.
    pub git: GitKeys,
    /// Secrets that are added to a job's requests outside the sandbox, by a name of your choice.
    pub credentials: BTreeMap<String, At<CredentialKeys>>,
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

/// `[credentials.NAME]`
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CredentialKeys {
    /// The hosts that get it. The network's lists must let the job reach them.
    pub hosts: List<String>,
    /// The variable in which the job finds a placeholder. Without `file` or `command`, the caller's holds the secret.
    pub env: Option<String>,
    /// The file that holds the secret.
    pub file: Option<String>,
    /// A program and its arguments, which print the secret. It runs outside the sandbox.
    pub command: Option<Vec<String>>,
    /// A regular expression whose first group is the secret, where the source holds more.
    pub extract: Option<String>,
    /// The job finds a copy of `file`, with a placeholder where the secret is.
    pub mask_file: bool,
    /// The header that carries it, if that is not `Authorization`.
    pub header: Option<String>,
    /// The user name, if it is a password for Basic authentication.
    pub user: Option<String>,
    /// It may be sent without TLS.
    pub plain_http: bool,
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

/// The keys that a server and a command have in common.
#[derive(Clone, Copy)]
pub struct GrantKeys<'a> {
    pub env: &'a EnvKeys,
    pub network: &'a SiblingNetworkKeys,
    pub filesystem: &'a SiblingFilesystemKeys,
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
            for value in keys.values_mut() {
                remove_nulls(value);
            }
        }
        Value::Array(choices) => {
            choices.retain(|choice| choice["type"] != "null");
            for choice in choices {
                remove_nulls(choice);
            }
        }
        _ => {}
    }
}
