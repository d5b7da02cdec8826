//! The agent CLI's variables.

use super::super::super::Session;
use super::super::super::enclosure::Enclosure;
use super::super::{ide, users_shell};
use super::Setting;
use crate::claude::providers::Provider;
use crate::planner::{AGENT_STATE, Environment, MODEL_VARIABLES};
use crate::proxy::model::{ADDRESS, Kind};
use crate::sandbox::OWN_DIR;
use crate::sandbox::stub;

/// The caller's variables that tune the CLI and widen nothing.
const TUNING: &str = "CLAUDE_CODE_ENTRYPOINT CLAUDE_AGENT_SDK_* CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING \
    CLAUDE_CODE_QUESTION_PREVIEW_FORMAT CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS CLAUDE_CODE_MAX_* CLAUDE_CODE_DISABLE_* \
    CLAUDE_CODE_BRIEF CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION \
    CLAUDE_CODE_EXTRA_BODY CLAUDE_CODE_EFFORT_LEVEL CLAUDE_CODE_SUBAGENT_MODEL CLAUDE_CODE_PROJECT_DIR_NAME ANTHROPIC_MODEL ANTHROPIC_BETAS \
    ANTHROPIC_DEFAULT_*_MODEL ANTHROPIC_SMALL_FAST_MODEL API_TIMEOUT_MS BASH_DEFAULT_TIMEOUT_MS BASH_MAX_TIMEOUT_MS \
    BASH_MAX_OUTPUT_LENGTH MAX_THINKING_TOKENS MAX_MCP_OUTPUT_TOKENS MAX_STRUCTURED_OUTPUT_RETRIES MCP_TIMEOUT \
    MCP_TOOL_TIMEOUT CLAUDE_CODE_SUBSCRIPTION_TYPE CLAUDE_CODE_RATE_LIMIT_TIER \
    ENABLE_TOOL_SEARCH DISABLE_PROMPT_CACHING* DISABLE_AUTO_COMPACT COLORTERM TERM_PROGRAM* NO_COLOR";
/// Variables that would load code into the CLI or its shell, or move its managed settings. They are held empty.
const BLANKED: &str = "LD_PRELOAD LD_AUDIT LD_LIBRARY_PATH BUN_OPTIONS BUN_BE_BUN BUN_INSPECT NODE_OPTIONS CLAUDE_CODE_SHELL_PREFIX \
    CLAUDE_CODE_MANAGED_SETTINGS_PATH CLAUDE_CODE_REMOTE_SETTINGS_PATH CLAUDE_CODE_SUBPROCESS_ENV_SCRUB CLAUDE_ENV_FILE \
    _CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL";
/// The variables that change the model's request most. They are held at the value that they start with.
const STEERING: &str = "CLAUDE_CODE_EXTRA_BODY ANTHROPIC_BETAS ANTHROPIC_MODEL ANTHROPIC_SMALL_FAST_MODEL \
    ANTHROPIC_DEFAULT_OPUS_MODEL ANTHROPIC_DEFAULT_SONNET_MODEL ANTHROPIC_DEFAULT_HAIKU_MODEL CLAUDE_CODE_SUBAGENT_MODEL";

/// What the CLI starts with, and the variables among those that no settings may change. An empty one is unset.
pub fn for_cli(session: &Session, commands: &Enclosure, setting: &Setting<'_>) -> (Environment, Vec<(String, String)>) {
    let mut env = session.launch.request.env.matching(TUNING.split_whitespace());
    env.extend(commands.env.clone());
    env.extend(setting.telemetry.clone());
    if let Some(ide) = setting.ide {
        env.set(ide::PORT_VARIABLE, ide.port.to_string());
    }
    env.put_first_in_path(stub::DIRECTORY.as_ref());
    let mut pinned = Vec::new();
    for name in STEERING.split_whitespace() {
        let is_managed = setting.layered.managed().any(|settings| settings.value["env"].get(name).is_some());
        if !is_managed {
            pinned.push((name.to_owned(), env.get(name).unwrap_or_default().to_owned()));
        }
    }
    let unset = MODEL_VARIABLES.iter().map(|name| name.to_string()).chain(Provider::ALL.map(Provider::switch));
    pinned.extend(unset.map(|name| (name, String::new())));
    pinned.extend(own(session, setting));
    for (name, value) in &pinned {
        if value.is_empty() { env.remove(name) } else { env.set(name, value) }
    }
    // The CLI would take even an empty one for the administrator's word against the user's helper.
    if setting.layered.obeyed().any(|settings| settings.value["customHeadersHelper"].is_string()) {
        pinned.retain(|(name, _)| name != "ANTHROPIC_CUSTOM_HEADERS");
    }
    if let Some(subscription) = setting.model.subscription() {
        let private = subscription.private_variables();
        pinned.retain(|(name, _)| private.get(name).is_none());
        env.extend(private);
    }
    (env, pinned)
}

fn own(session: &Session, setting: &Setting<'_>) -> Vec<(String, String)> {
    // The terminal UI would ask whether a key may be used.
    let credential = if setting.in_terminal { Kind::Bearer } else { setting.model.kind() };
    let relay = ("ANTHROPIC_BASE_URL", format!("http://{ADDRESS}"));
    let way = match setting.model.subscription() {
        // Those servers would be reached past the gateway.
        Some(subscription) => {
            vec![("ANTHROPIC_BASE_URL", subscription.url()), ("ENABLE_CLAUDEAI_MCP_SERVERS", "false".into())]
        }
        None if setting.model.cloud().is_some() => vec![relay],
        None => vec![relay, (credential.variable(), "held-by-corral".into())],
    };
    let shell = stub::path(if users_shell::zsh(session).is_some() { "zsh" } else { "bash" });
    let own = [
        ("CLAUDE_CONFIG_DIR", session.places().home.join(AGENT_STATE).display().to_string()),
        ("XDG_RUNTIME_DIR", format!("{OWN_DIR}/run")),
        // It logs there what MCP servers write to standard error.
        ("XDG_CACHE_HOME", session.places().home.join(AGENT_STATE).join("cache").display().to_string()),
        ("CLAUDE_CODE_SHELL", shell.clone()),
        ("SHELL", shell),
        ("VISUAL", stub::path(stub::EDITOR)),
        ("CLAUDE_CODE_SIMPLE", "0".into()),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()),
        ("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1".into()),
        ("CLAUDE_CODE_IDE_SKIP_AUTO_INSTALL", "1".into()),
        // Every command must reach the stub, whole, and only after its decision.
        ("CLAUDE_CODE_DISABLE_IN_PROCESS_SHELL_READS", "1".into()),
        ("CLAUDE_CODE_DISABLE_SHELL_HEAD_START", "1".into()),
        // It would start further sessions, which end with this one.
        ("CLAUDE_CODE_DISABLE_AGENT_VIEW", "1".into()),
        ("CLAUDE_CODE_SDK_READS_SESSION_STATE", "1".into()),
    ];
    let own = way.into_iter().chain(own).chain(BLANKED.split_whitespace().map(|name| (name, String::new())));
    let of_cloud = setting.model.cloud().into_iter().flat_map(|cloud| cloud.variables_for_cli());
    own.map(|(name, value)| (name.to_owned(), value)).chain(of_cloud).chain(crate::proxy::proxy_variables()).collect()
}
