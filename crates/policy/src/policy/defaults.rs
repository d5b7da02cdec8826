//! The policy that an empty file gives.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::model::*;
use super::{Bounds, Setup};
use crate::rule::PathPattern;

/// What an origin calls a value that no file wrote.
const DEFAULT: &str = "default";

/// Files that a program outside the sandbox later obeys.
///
/// Agents and direnv read theirs in whichever directory they are started, so those count at any depth. An editor's
/// count at the top only, because installed packages often carry their authors'.
const PROTECTED: &[&str] = &[
    "**/.corral.toml",
    "**/.claude/settings.json",
    "**/.claude/settings.local.json",
    "**/.claude/hooks",
    "./.claude/agents",
    "./.claude/commands",
    "./.claude/skills",
    "**/.mcp.json",
    "**/.envrc",
    "**/.git/config",
    "**/.git/hooks",
    "./.vscode/launch.json",
    "./.vscode/mcp.json",
    "./.vscode/settings.json",
    "./.vscode/tasks.json",
    "./.idea",
    "./.zed",
    "./.cursor/hooks.json",
    "./.cursor/mcp.json",
    "./.codex/config.toml",
    "./.gemini/settings.json",
    "./.devcontainer/devcontainer.json",
    "./.devcontainer.json",
];

impl Origin {
    pub fn is_default(&self) -> bool {
        self.line.is_none() && &*self.file == DEFAULT
    }
}

fn default<T>(value: T) -> Sourced<T> {
    Sourced { value, origin: Origin { file: Arc::from(DEFAULT), line: None } }
}

impl Policy {
    pub fn empty(name: String, anchors: Anchors) -> Self {
        let permissions = Permissions {
            mode: default(Mode::Default),
            allowed_modes: default(Mode::ALL.to_vec()),
            allow_bypass: default(false),
            tools: None,
            disallowed_tools: Vec::new(),
            allow: Vec::new(),
            ask: Vec::new(),
            ask_other: Vec::new(),
            deny: Vec::new(),
            additional_directories: Vec::new(),
            auto_allow_bash: default(false),
            approvers: default(vec![Approver::Client, Approver::Terminal, Approver::Bus]),
            setting_sources: default(vec![SettingSource::User, SettingSource::Project, SettingSource::Local]),
            settings_hooks: default(true),
            models: None,
            mcp_servers: None,
            listed_calls: None,
        };
        let filesystem = Filesystem {
            allow_read: Vec::new(),
            allow_write: Vec::new(),
            deny_read: Vec::new(),
            deny_write: Vec::new(),
            protected: PROTECTED.iter().map(|text| default(PathPattern::from_plain(text, &anchors))).collect(),
            toolchains: Vec::new(),
            workspace: default(WorkspaceView::Live),
            home: default(HomeKind::Persistent),
            new_protected_paths: default(NewProtected::Report),
        };
        let network = Network {
            allowed_domains: Vec::new(),
            denied_domains: Vec::new(),
            unlisted: default(Unlisted::Deny),
            host_ports: Vec::new(),
            publish_ports: Vec::new(),
            unix_sockets: Vec::new(),
        };
        Self {
            name,
            locked: false,
            anchors,
            permissions,
            filesystem,
            network,
            env: Env::default(),
            limits: Limits::default(),
            mcp: BTreeMap::new(),
            commands: BTreeMap::new(),
            classifier: None,
            setup: Setup::default(),
            bounds: Bounds::default(),
        }
    }
}

impl McpServer {
    pub(super) fn empty(origin: Origin) -> Self {
        Self { origin, transport: None, mode: None, grants: Grants::default() }
    }
}
