//! Gathers every layer of a session's policy: the chosen policy, Claude's settings files, the workspace's files,
//! the client's options and the machine's managed settings.
//!
//! The agent CLI is told to ignore the permission rules of settings files, so what is read here is all that counts.

mod managed;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::mapping::{self, Hook, Mapped, ServerRefusal};
use crate::policy::{
    Anchors, Effective, Error, Mode, Note, NoteKind, Origin, Places, Policy, SettingSource, Source, Sources, Stack,
    Trust,
};

/// Where the user's settings are, and where their relative paths start.
pub const USER_ROOT: &str = "~/.claude";

/// An option of our own: the settings that a client's `updatedPermissions` have added up to.
pub const UPDATES: &str = "permissionUpdates";

/// Another: the settings that a client has applied while the session ran.
pub const FLAG_SETTINGS: &str = "flagSettings";

/// The workspace's files, in the order in which they are applied, and the setting source that each belongs to.
const WORKSPACE_FILES: [(&str, Option<SettingSource>); 4] = [
    (".claude/settings.json", Some(SettingSource::Project)),
    (".mcp.json", Some(SettingSource::Project)),
    (".claude/settings.local.json", Some(SettingSource::Local)),
    (".corral.toml", None),
];

/// A session's policy, and what else its settings hold.
#[derive(Debug)]
pub struct Layered {
    /// The permitted MCP servers are those in `policy.mcp` that have a transport.
    pub policy: Policy,
    /// What was clipped or dropped, and warnings.
    pub notes: Vec<Note>,
    /// The command hooks that may run. Those of the machine's managed settings are in `managed` instead.
    pub hooks: Vec<Hook>,
    /// The machine's managed settings as they were written, lowest rank first. The CLI must still get their other keys.
    pub managed: Vec<Value>,
    /// Every file that was read, free of symlinks. A sandbox must not let them be changed.
    pub files: Vec<PathBuf>,
    /// The workspace's own files, as they were read.
    pub workspace_files: Vec<Source>,
    /// The user's and the client's settings files, as they were read.
    pub own_files: Vec<Source>,
}

/// Builds the effective policy. `options` are the SDK's, in TypeScript's spelling; without a client they are `{}`.
///
/// `settings`, `managedSettings` and `mcpServers` may each be an object, JSON text or a path. A client that answers
/// questions itself is marked by `canUseTool` or `permissionPromptToolName`.
pub fn effective(sources: &Sources, places: &Places, options: &Value) -> Result<Layered, Error> {
    let mut gatherer = Gatherer::new(sources, places)?;
    let requests = gatherer.requests(options)?;
    let managed = gatherer.managed_settings()?;

    let mut asked = gatherer.stack.clone();
    requests.iter().for_each(|(mapped, _)| asked.push_request(mapped.layer.clone()));
    if asked.reads(SettingSource::User)
        && let Some(file) = gatherer.own_file(&places.home.join(".claude/settings.json"), Source::found)?
        && let Some(file) = gatherer.read_once(Some(file))
    {
        gatherer.push(mapping::settings(&file, Some(USER_ROOT), &gatherer.anchors)?, Standing::Request);
    }
    let takes_found_servers = options["strictMcpConfig"] != true;
    if asked.reads(SettingSource::User) && takes_found_servers && options.get("canUseTool").is_some() {
        gatherer.users_servers()?;
    }
    let files = workspace_files(places, |source| asked.reads(source))?;
    let found = files.iter().map(|file| file.source.clone()).collect();
    for file in files.into_iter().filter(|file| takes_found_servers || !file.source.name.ends_with("/.mcp.json")) {
        if gatherer.read_once(Some(file.source)).is_some() {
            gatherer.push(file.mapped, if file.trusted { Standing::Request } else { Standing::Untrusted });
        }
    }
    managed.into_iter().for_each(|mapped| gatherer.push(mapped, Standing::Machine));
    requests.into_iter().for_each(|(mapped, standing)| gatherer.push(mapped, standing));
    gatherer.managed_servers()?;

    let mut layered = Layered { workspace_files: found, ..gatherer.finish()? };
    keep_the_clients_callback_in_charge(&mut layered.policy, sources, options);
    Ok(layered)
}

/// A program with a `canUseTool` callback and no mode relies on being asked, as it is in the SDK's `default`. A
/// shipped policy's `auto` would go round the callback, so it yields. A mode that somebody wrote does not.
fn keep_the_clients_callback_in_charge(policy: &mut Policy, sources: &Sources, options: &Value) {
    let has_callback = options["canUseTool"] == true || options["permissionPromptToolName"].is_string();
    let permissions = &mut policy.permissions;
    let is_shipped =
        sources.chain.iter().any(|source| source.is_shipped() && *source.name == *permissions.mode.origin.file);
    if has_callback
        && is_shipped
        && permissions.mode.value == Mode::Auto
        && permissions.allowed_modes.value.contains(&Mode::Default)
    {
        permissions.mode.value = Mode::Default;
        permissions.mode.origin = Origin { file: mapping::REQUEST.into(), line: None };
    }
}

/// A file in the workspace that is a layer of the policy.
#[derive(Debug)]
pub struct WorkspaceFile {
    pub source: Source,
    pub mapped: Mapped,
    /// `corral trust` has recorded this exact content.
    pub trusted: bool,
}

/// The workspace's files, without the settings of the kinds that `wanted` declines.
pub fn workspace_files(places: &Places, wanted: impl Fn(SettingSource) -> bool) -> Result<Vec<WorkspaceFile>, Error> {
    let (mut files, anchors) = (Vec::new(), places.anchors());
    for (name, _) in WORKSPACE_FILES.iter().filter(|(_, kind)| kind.is_none_or(&wanted)) {
        let path = places.cwd.join(name);
        let found = match &places.workspace_files {
            Some(known) => known.iter().find(|source| path == *source.name).cloned(),
            None => Source::found(&path)?,
        };
        let Some(source) = found else { continue };
        let mapped = match *name {
            ".corral.toml" => Mapped::from(source.parse()?),
            ".mcp.json" => mapping::servers(&source, &anchors)?,
            _ => mapping::settings(&source, None, &anchors)?,
        };
        files.push(WorkspaceFile { source, mapped, trusted: false });
    }
    if !files.is_empty() {
        let trust = Trust::load(places)?;
        files.iter_mut().for_each(|file| file.trusted = trust.holds(&file.source));
    }
    Ok(files)
}

/// Whose word a layer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Untrusted,
    Request,
    /// The option `managedSettings`: a request that also bounds the other layers.
    ClientManaged,
    /// The machine's managed settings.
    Machine,
}

struct Gatherer<'a> {
    places: &'a Places,
    anchors: Anchors,
    stack: Stack,
    notes: Vec<Note>,
    hooks: Vec<(Hook, Standing)>,
    /// The highest standing that has set `allowManagedHooksOnly`.
    hooks_locked_by: Option<Standing>,
    refusals: Vec<(ServerRefusal, Origin)>,
    managed: Vec<Value>,
    files: Vec<PathBuf>,
    own_files: Vec<Source>,
}

impl<'a> Gatherer<'a> {
    fn new(sources: &Sources, places: &'a Places) -> Result<Self, Error> {
        Ok(Self {
            places,
            anchors: places.anchors(),
            stack: Stack::new(sources, places.anchors())?,
            notes: Vec::new(),
            hooks: Vec::new(),
            hooks_locked_by: None,
            refusals: Vec::new(),
            managed: Vec::new(),
            files: sources.files(),
            own_files: Vec::new(),
        })
    }

    fn own_file(
        &mut self,
        path: &Path,
        read: fn(&Path) -> Result<Option<Source>, Error>,
    ) -> Result<Option<Source>, Error> {
        let file = match &self.places.own_files {
            Some(known) => known.iter().find(|source| *path == *source.name).cloned(),
            None => read(path)?,
        };
        self.own_files.extend(file.clone());
        Ok(file)
    }

    /// Passes `file` on unless it is a layer already, as `.corral.toml` is when it was chosen as the policy.
    fn read_once(&mut self, file: Option<Source>) -> Option<Source> {
        let file = file.filter(|file| file.path.as_ref().is_none_or(|path| !self.files.contains(path)))?;
        self.files.extend(file.path.clone());
        Some(file)
    }

    fn requests(&mut self, options: &Value) -> Result<Vec<(Mapped, Standing)>, Error> {
        let mut rest = options.as_object().cloned().unwrap_or_default();
        let mut requests = Vec::new();
        let settings = [
            ("managedSettings", Standing::ClientManaged),
            ("settings", Standing::Request),
            (FLAG_SETTINGS, Standing::Request),
            (UPDATES, Standing::Request),
        ];
        for (name, standing) in settings {
            match rest.remove(name) {
                None | Some(Value::Null) => {}
                Some(Value::String(text)) => {
                    let file = self.text_or_file(&text)?;
                    let root = file.path.as_ref().and_then(|path| path.parent()?.to_str());
                    requests.push((mapping::settings(&file, root, &self.anchors)?, standing));
                }
                Some(settings) => requests.push((mapping::inline_settings(&settings, &self.anchors)?, standing)),
            }
        }
        if let Some(text) = options["mcpServers"].as_str() {
            rest.remove("mcpServers");
            requests.push((mapping::servers(&self.text_or_file(text)?, &self.anchors)?, Standing::Request));
        }
        requests.push((mapping::request(&Value::Object(rest), &self.anchors)?, Standing::Request));
        Ok(requests)
    }

    /// The servers that `claude mcp add` has stored for the user, and for the user in this workspace.
    fn users_servers(&mut self) -> Result<(), Error> {
        let path = self.places.home.join(".claude.json");
        // It is the CLI's own state, which grows far past the limit on a settings file.
        let Some(mut state) = crate::git::read(&path).and_then(|bytes| crate::json::parse_json(&bytes).ok()) else {
            return Ok(());
        };
        let local = state["projects"][&*self.places.cwd.to_string_lossy()]["mcpServers"].clone();
        for servers in [super::frames::remove(&mut state, "mcpServers"), Some(local)]
            .into_iter()
            .flatten()
            .filter(Value::is_object)
        {
            let file = Source {
                name: path.display().to_string(),
                path: None,
                text: serde_json::json!({"mcpServers": servers}).to_string(),
            };
            self.push(mapping::servers(&file, &self.anchors)?, Standing::Request);
        }
        Ok(())
    }

    /// What a flag such as `--settings` holds: JSON, or the path of a file of it.
    fn text_or_file(&mut self, text: &str) -> Result<Source, Error> {
        if text.trim_start().starts_with('{') {
            return Ok(Source { name: mapping::REQUEST.to_owned(), path: None, text: text.to_owned() });
        }
        let path = self.places.cwd.join(text);
        let file =
            self.own_file(&path, |path| Source::named(path).map(Some))?.map_or_else(|| Source::named(&path), Ok)?;
        self.files.extend(file.path.clone());
        Ok(file)
    }

    fn push(&mut self, mapped: Mapped, standing: Standing) {
        let Mapped { layer, locks, hooks, refused_servers, notes } = mapped;
        // The machine's other keys, its hooks among them, reach the CLI as they are.
        let is_kept = |note: &Note| standing == Standing::Machine && note.message.starts_with("hooks.");
        self.notes.extend(notes.into_iter().filter(|note| note.kind != NoteKind::Info && !is_kept(note)));
        self.refusals.extend(refused_servers);
        if standing != Standing::Machine {
            self.hooks.extend(hooks.into_iter().map(|hook| (hook, standing)));
        }
        if matches!(standing, Standing::Machine | Standing::ClientManaged) {
            if locks.hooks && self.hooks_locked_by != Some(Standing::Machine) {
                self.hooks_locked_by = Some(standing);
            }
            self.stack.push_bounds(managed::bounds(&layer, locks));
        }
        match standing {
            Standing::Untrusted => self.stack.push_workspace(layer, false),
            _ => self.stack.push_request(layer),
        }
    }

    fn finish(mut self) -> Result<Layered, Error> {
        let Effective { mut policy, notes } = self.stack.resolve()?;
        self.notes.extend(notes);
        for (name, server) in &mut policy.mcp {
            let Some(transport) = &server.transport else { continue };
            if let Some((_, refuser)) = self.refusals.iter().find(|(refusal, _)| refusal.refuses(name, transport)) {
                let message = format!("mcp.{name}: the server, which {refuser} refuses");
                self.notes.push(Note { kind: NoteKind::Clipped, origin: transport.origin.clone(), message });
                server.transport = None;
            }
        }
        let hooks = self.permitted_hooks(&policy);
        Ok(Layered {
            policy,
            notes: self.notes,
            hooks,
            managed: self.managed,
            files: self.files,
            workspace_files: Vec::new(),
            own_files: self.own_files,
        })
    }

    fn permitted_hooks(&mut self, policy: &Policy) -> Vec<Hook> {
        let mut permitted = Vec::new();
        for from_one_file in self.hooks.chunk_by(|a, b| a.0.origin.file == b.0.origin.file && a.1 == b.1) {
            let (first, standing) = &from_one_file[0];
            let cause = if !policy.permissions.settings_hooks.value {
                "`settings_hooks` is off in this policy"
            } else if self.hooks_locked_by.is_some_and(|locker| locker != *standing) {
                "managed settings allow only their own"
            } else if *standing == Standing::Untrusted {
                "they run once you have run `corral trust`"
            } else {
                permitted.extend(from_one_file.iter().map(|(hook, _)| hook.clone()));
                continue;
            };
            self.notes.push(Note {
                kind: NoteKind::Dropped,
                origin: first.origin.clone(),
                message: format!("hooks: {cause}"),
            });
        }
        permitted
    }
}
