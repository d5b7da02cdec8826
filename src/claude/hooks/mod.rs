//! Finds every hook that plain Claude Code would run, and says which of them a session may.
//!
//! The CLI is told to run managed hooks only, so what is found here is all that counts.

mod front_matter;
mod marketplaces;
pub mod output;
mod plugin_files;
mod plugins;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

pub use self::front_matter::{markdown_files, of_project as projects_definitions, refused_approvals, refused_servers};
pub use self::plugins::{PLUGIN_DATA, Plugin, enabled as enabled_plugins};
use super::hook_handler::{CommandHook, Handler, OnFailure, Shell, Work};
use super::layers::{Layered, Project, Standing};
use super::mapping;
use crate::policy::{Error, Note, NoteKind, Origin, Places, SettingSource, Trust};
use crate::rule::Wildcard;

/// The events at which a hook can keep something from happening.
const GUARDED_EVENTS: [&str; 8] = [
    "PreToolUse",
    "PermissionRequest",
    "UserPromptSubmit",
    "UserPromptExpansion",
    "PreSkillShellCommand",
    "PreModelSwitch",
    "Elicitation",
    "ElicitationResult",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    /// Such as `PreToolUse`.
    pub event: String,
    pub matcher: String,
    pub handler: Handler,
    pub origin: Origin,
    pub standing: Standing,
    pub scope: Scope,
    pub is_plugins: bool,
    /// The directory of the plugin or skill that it came with.
    pub root: Option<PathBuf>,
    /// What a plugin's hook finds in its environment.
    pub variables: BTreeMap<String, String>,
    /// Why it cannot run.
    pub obstacle: Option<String>,
}

/// When a hook counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Scope {
    #[default]
    Session,
    /// From the moment that a skill or command is invoked under one of these names.
    Skill(Vec<String>),
    /// For what the agent of this name does.
    Agent(String),
}

impl Hook {
    fn new(defined: mapping::Hook, standing: Standing) -> Self {
        Self {
            event: defined.event,
            matcher: defined.matcher.unwrap_or_default(),
            handler: defined.handler,
            origin: defined.origin,
            standing,
            scope: Scope::Session,
            is_plugins: false,
            root: None,
            variables: BTreeMap::new(),
            obstacle: None,
        }
    }

    /// Stands for hooks that cannot be read. One of them may guard any call.
    fn unreadable(file: &Path, standing: Standing, cause: String) -> Self {
        let origin = Origin { file: file.display().to_string().into(), line: None };
        let defined = mapping::Hook { event: "PreToolUse".into(), matcher: None, handler: Handler::default(), origin };
        Self { obstacle: Some(cause), ..Self::new(defined, standing) }
    }

    /// Whether the CLI runs it itself. The supervisor runs every other.
    pub fn is_native(&self) -> bool {
        matches!(self.handler.work, Work::Model(_)) && self.obstacle.is_none()
    }

    /// Its command, if it is a command hook that can run.
    pub fn command(&self) -> Option<&CommandHook> {
        match &self.handler.work {
            Work::Command(command) if self.obstacle.is_none() => Some(command),
            _ => None,
        }
    }

    /// Whether what it is run for must not go ahead without it.
    pub fn is_guard(&self) -> bool {
        GUARDED_EVENTS.contains(&self.event.as_str())
            && !self.handler.runs_in_background
            && self.handler.on_failure != OnFailure::Continue
    }

    /// How long it may take, as in Claude Code.
    pub fn timeout(&self) -> Duration {
        let usual = match &self.handler.work {
            Work::Model(hook) if hook.is_agent => 60,
            Work::Model(_) => 30,
            _ if self.event == "UserPromptSubmit" => 30,
            _ => 600,
        };
        self.handler.timeout.unwrap_or(Duration::from_secs(usual))
    }

    /// What it does, for a person.
    pub fn subject(&self) -> String {
        let subject = match &self.handler.work {
            Work::Command(hook) => &hook.command,
            Work::Http(hook) => &hook.url,
            Work::McpTool(hook) => &hook.tool,
            Work::Model(hook) => &hook.prompt,
            Work::Unknown(kind) => kind,
        };
        crate::printing::abridged(subject, 200)
    }

    /// Whether it does what `other` does, wherever each was written.
    pub fn is_same(&self, other: &Self) -> bool {
        *self == Self { origin: self.origin.clone(), standing: self.standing, ..other.clone() }
    }
}

/// As the CLI reads a matcher: everything, names separated by `|` or `,`, or a regular expression. `None` for an
/// expression that only JavaScript can read.
pub fn matches(matcher: &str, name: &str) -> Option<bool> {
    if matches!(matcher, "" | "*") {
        return Some(true);
    }
    if matcher.chars().all(|c| c.is_ascii_alphanumeric() || "_-|, ".contains(c)) {
        return Some(matcher.split(['|', ',']).any(|listed| listed.trim() == name));
    }
    Some(regex_lite::Regex::new(matcher).ok()?.is_match(name))
}

/// What a client adds to the places where hooks are found.
#[derive(Clone, Debug, Default)]
pub struct ClientDefinitions {
    /// From `--plugin-dir` and the option `plugins`.
    pub plugins: Vec<NamedPlugin>,
    /// The `hooks` of agent definitions, by the agent's name.
    pub agents: Vec<(String, Value)>,
    /// `--safe-mode`: only managed settings bring anything.
    pub is_safe_mode: bool,
}

#[derive(Clone, Debug)]
pub struct NamedPlugin {
    pub path: PathBuf,
    pub brings_servers: bool,
}

/// The hooks that may run, and what became of the others.
#[derive(Debug, Default)]
pub struct Found {
    pub hooks: Vec<Hook>,
    pub notes: Vec<Note>,
    /// The files that define them, besides settings. No job may change one.
    pub files: Vec<PathBuf>,
}

/// `visited` are the directories in which the agent has opened files, where the CLI finds further skills.
pub fn find(
    layered: &Layered,
    places: &Places,
    client: &ClientDefinitions,
    visited: &[PathBuf],
) -> Result<Found, Error> {
    let mut found = Found::default();
    let mut all: Vec<_> = layered.hooks.iter().map(|(hook, standing)| Hook::new(hook.clone(), *standing)).collect();
    let sources = &layered.policy.permissions.setting_sources.value;
    let mut roots = vec![(places.managed_dir.join(".claude"), Standing::Machine)];
    if sources.contains(&SettingSource::User) {
        roots.push((places.claude_dir(), Standing::User));
    }
    for (root, standing) in &roots {
        for definition in front_matter::below(root) {
            all.extend(definition.hooks(*standing, places));
            found.files.push(definition.source.name.into());
        }
    }
    if sources.contains(&SettingSource::Project) {
        let project = Project::of(places);
        let added = layered.policy.permissions.additional_directories.iter().map(|directory| &directory.value);
        let others: Vec<_> = added.chain(visited).cloned().collect();
        for (owner, definition) in front_matter::of_project(&project, &others) {
            let is_trusted = Trust::covers(places, &owner, &definition.source)?;
            all.extend(definition.hooks(if is_trusted { Standing::Trusted } else { Standing::Untrusted }, places));
        }
    }
    for (name, hooks) in &client.agents {
        let defined = read(mapping::REQUEST.as_ref(), hooks, Standing::Client, places);
        all.extend(front_matter::for_agent(name, defined));
    }
    all.extend(plugins::hooks(layered, places, client, &mut found)?);
    if client.is_safe_mode {
        all.retain(|hook| hook.standing.is_managed());
        let origin = Origin { file: "safe mode".into(), line: None };
        let message = "every hook and plugin but those of managed settings".into();
        found.notes.push(Note { kind: NoteKind::Dropped, origin, message });
    }

    for mut hook in all {
        match exclusion(&hook, layered) {
            Some(UNTRUSTED) if hook.scope != Scope::Session && hook.is_guard() => {
                // The skill or agent itself is in use, so its guard cannot just be left out.
                hook.obstacle = Some("it is the project's, and runs once the user has run `corral trust`".into());
            }
            Some(cause) => {
                let origin = Origin { line: None, ..hook.origin };
                let note = Note { kind: NoteKind::Dropped, origin, message: format!("hooks: {cause}") };
                if !found.notes.contains(&note) {
                    found.notes.push(note);
                }
                continue;
            }
            None => {}
        }
        hook.obstacle = hook.obstacle.take().or_else(|| obstacle(&hook, layered));
        if !found.hooks.iter().any(|known| known.is_same(&hook)) {
            found.hooks.push(hook);
        }
    }
    Ok(found)
}

/// The hooks in the value of a `hooks` key of `file`.
fn read(file: &Path, hooks: &Value, standing: Standing, places: &Places) -> Vec<Hook> {
    match mapping::hooks(&file.display().to_string(), hooks, &places.anchors()) {
        Ok(mapped) => mapped.hooks.into_iter().map(|hook| Hook::new(hook, standing)).collect(),
        Err(error) => vec![Hook::unreadable(file, standing, error.to_string())],
    }
}

/// Whether hooks are off only because the policy is locked. The user's own guards then still run, and change no file.
pub fn only_guards_run(layered: &Layered) -> bool {
    let switch = &layered.policy.permissions.settings_hooks;
    let is_disabled = layered.obeyed().any(|settings| settings.value["disableAllHooks"] == true);
    !switch.value && switch.origin.is_default() && !is_disabled
}

/// Why a hook is not run at all.
fn exclusion(hook: &Hook, layered: &Layered) -> Option<&'static str> {
    let is_users = hook.standing == Standing::User || hook.standing.is_organisations(&hook.origin.file);
    let is_users_guard = is_users && hook.is_guard() && only_guards_run(layered);
    if let Work::Http(http) = &hook.handler.work
        && !is_listed_address(&http.url, layered)
    {
        Some("`allowedHttpHookUrls` does not list the address of one")
    } else if hook.standing == Standing::Machine {
        None
    } else if !layered.policy.permissions.settings_hooks.value && !is_users_guard {
        Some("`settings_hooks` is off in this policy")
    } else if layered.hooks_locked_by.is_some_and(|locker| locker != hook.standing) {
        Some("managed settings allow only their own")
    } else if !hook.is_plugins
        && !hook.standing.is_managed()
        && layered.settings.iter().any(|settings| settings.leave_to_plugins("hooks"))
    {
        Some("`strictPluginOnlyCustomization` allows only those of plugins and of managed settings")
    } else if hook.standing == Standing::Untrusted {
        Some(UNTRUSTED)
    } else {
        None
    }
}

const UNTRUSTED: &str = "they run once you have run `corral trust`";

/// The entries of a list that every obeyed file adds to. `None` if none has it.
pub fn joined_list<'a>(layered: &'a Layered, key: &str) -> Option<Vec<&'a str>> {
    let lists: Vec<_> = layered.obeyed().filter_map(|settings| settings.value[key].as_array()).collect();
    (!lists.is_empty()).then(|| lists.into_iter().flatten().filter_map(Value::as_str).collect())
}

fn is_listed_address(url: &str, layered: &Layered) -> bool {
    joined_list(layered, "allowedHttpHookUrls").is_none_or(|list| list.iter().any(|it| Wildcard::new(it).matches(url)))
}

/// Why a hook that should run cannot.
fn obstacle(hook: &Hook, layered: &Layered) -> Option<String> {
    let is_refused = |model: &str| model.starts_with("claude-") && !layered.policy.permissions.permits_model(model);
    match &hook.handler.work {
        Work::Unknown(kind) => Some(format!("Corral does not know hooks of the type {kind:?}")),
        Work::Command(CommandHook { shell: Shell::Pwsh, arguments: None, .. }) => {
            Some("it needs PowerShell. Give it `args`, with `pwsh` as its command".into())
        }
        Work::Model(hook) if hook.model.as_deref().is_some_and(is_refused) => {
            Some("permissions.models does not permit its model. Name another in its `model`".into())
        }
        _ => None,
    }
}
