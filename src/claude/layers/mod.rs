//! Gathers every layer of a session's policy: the chosen policy, Claude's settings files, the workspace's files,
//! the client's options and the machine's managed settings.
//!
//! The agent CLI is told to ignore the permission rules of settings files, so what is read here is all that counts.

mod client_mode;
mod history;
mod managed;
mod remembered;
#[cfg(test)]
mod tests;
mod workspace;

use std::path::{Path, PathBuf};

use serde_json::Value;

pub use self::history::History;
pub use self::remembered::Remembered;
pub use self::workspace::{Location, Project, WorkspaceFile, workspace_files};
use super::frames::items;
use super::mapping::{self, Hook, Mapped, ServerRefusal};
use super::sdk_options::{Given, SdkOptions};
use crate::planner::setup;
use crate::policy::{
    Anchors, Effective, Error, Note, NoteKind, Origin, Places, Policy, SettingSource, Source, Sources, Stack, Trust,
};

/// Where the user's settings are, and where their relative paths start.
pub const USER_ROOT: &str = "~/.claude";

/// Where Claude Code keeps the managed settings that it has fetched for the user's organisation.
pub const FETCHED_SETTINGS: &str = "remote-settings.json";

/// A session's policy, and what else its settings hold.
#[derive(Clone, Debug)]
pub struct Layered {
    /// The permitted MCP servers are those in `policy.mcp` that have a transport.
    pub policy: Policy,
    /// What was clipped or dropped, and warnings.
    pub notes: Vec<Note>,
    /// The hooks of all settings, whether or not they may run.
    pub hooks: Vec<(Hook, Standing)>,
    /// The highest standing that has set `allowManagedHooksOnly`.
    pub hooks_locked_by: Option<Standing>,
    /// All settings as they were written, lowest rank first.
    pub settings: Vec<Settings>,
    /// By server: the keys of its definition that a policy lacks.
    pub server_options: Value,
    /// Every file that was read, free of symlinks. A sandbox must not let them be changed.
    pub files: Vec<PathBuf>,
    pub history: History,
}

/// Whose word a layer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// A project's file that nobody has trusted.
    Untrusted,
    /// One that the user has.
    Trusted,
    User,
    Client,
    /// A request that also bounds the other layers: the option `managedSettings`, or what an organisation has set.
    ClientManaged,
    /// The machine's managed settings.
    Machine,
}

impl Standing {
    pub fn is_managed(self) -> bool {
        matches!(self, Self::Machine | Self::ClientManaged)
    }

    /// Whether a layer with this standing and name is what the user's organisation has set.
    pub fn is_organisations(self, name: &str) -> bool {
        self == Self::ClientManaged && name.ends_with(FETCHED_SETTINGS)
    }
}

/// One file of Claude's settings, or a client's.
#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    pub standing: Standing,
    pub value: Value,
}

impl Settings {
    /// What their `env` sets.
    pub fn variables(&self) -> impl Iterator<Item = (&str, String)> {
        let members = self.value["env"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        members.map(|(name, value)| (name.as_str(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
    }

    /// Whether they let only plugins and managed settings bring `part`, which is `hooks` or `mcp`.
    pub fn leave_to_plugins(&self, part: &str) -> bool {
        const KEY: &str = "strictPluginOnlyCustomization";
        self.standing.is_managed() && (self.value[KEY] == true || items(&self.value, KEY).iter().any(|it| it == part))
    }

    /// Their file, if it holds a credential for the model. No sandbox may read that.
    pub fn credential_file(&self) -> Option<PathBuf> {
        let is_credential = |(name, value): (&str, String)| {
            crate::planner::MODEL_VARIABLES.contains(&name) && name != "ANTHROPIC_BASE_URL" && !value.is_empty()
        };
        if !self.name.starts_with('/') || !self.variables().any(is_credential) {
            return None;
        }
        Some(crate::paths::resolve(self.name.as_ref()))
    }
}

impl Layered {
    /// The settings whose keys count, lowest rank first.
    pub fn obeyed(&self) -> impl DoubleEndedIterator<Item = &Settings> {
        self.settings.iter().filter(|settings| settings.standing != Standing::Untrusted)
    }

    pub fn managed(&self) -> impl Iterator<Item = &Settings> {
        self.settings.iter().filter(|settings| settings.standing == Standing::Machine)
    }

    /// Refuses `what` a client brings by a flag, if managed settings forbid that. The CLI cannot, since it gets all by flags.
    pub fn check_sideloading(&self, what: &str) -> Result<(), Error> {
        match self.settings.iter().find(|it| it.standing.is_managed() && it.value["disableSideloadFlags"] == true) {
            Some(settings) => Err(Error::new(&settings.name, format!("`disableSideloadFlags` forbids {what}"))
                .remedy("leave it out, or ask your administrator")),
            None => Ok(()),
        }
    }

    /// The managed settings of each source: a client's, an organisation's, and the machine's files together.
    pub fn administered(&self) -> Vec<Settings> {
        let mut sources: Vec<Settings> = Vec::new();
        for settings in &self.settings {
            match (settings.standing, sources.last_mut()) {
                (Standing::Machine, Some(machine)) if machine.standing == Standing::Machine => {
                    super::managed::merge(&mut machine.value, settings.value.clone());
                }
                (Standing::Machine | Standing::ClientManaged, _) => sources.push(settings.clone()),
                _ => {}
            }
        }
        sources
    }
}

/// Builds the effective policy.
pub fn effective(sources: &Sources, places: &Places, options: &SdkOptions) -> Result<Layered, Error> {
    let mut layered = revised(sources, places, options, History::default())?;
    setup::find(&mut layered.policy, places, &mut layered.notes);
    layered.policy.setup.credentials.extend(layered.settings.iter().filter_map(Settings::credential_file));
    Ok(layered)
}

/// The same for a running session, whose `history` stands in for the files that it has read. It leaves the policy's
/// set-up empty.
pub fn revised(sources: &Sources, places: &Places, options: &SdkOptions, history: History) -> Result<Layered, Error> {
    let mut reader = LayerReader::new(sources, places, history)?;
    let requests = reader.requests(options)?;
    let managed = reader.managed_settings()?;

    let mut asked = reader.stack.clone();
    for (mapped, _) in &requests {
        asked.push_request(mapped.layer.clone());
    }
    let takes_found_servers = !options.has_strict_mcp_config;
    if asked.reads(SettingSource::User) {
        reader.users_settings()?;
        if takes_found_servers && options.is_for_agent {
            reader.users_servers()?;
        }
    }
    for location in Project::of(places).locations() {
        let is_wanted = location.kind().is_none_or(|source| asked.reads(source));
        if is_wanted && (takes_found_servers || !location.defines_servers()) {
            reader.projects_file(location)?;
        }
    }
    if asked.reads(SettingSource::Local) {
        reader.remembered()?;
    }
    reader.allowed_for_session()?;
    for (_, denials) in &reader.history.denials {
        reader.stack.push_workspace(denials.clone(), false);
    }
    for mapped in managed {
        reader.push(mapped, Standing::Machine);
    }
    if options.is_for_agent {
        reader.organisations_settings()?;
    }
    let without_client = reader.stack.clone();
    for (mapped, standing) in &requests {
        reader.push(mapped.clone(), *standing);
    }
    reader.managed_servers()?;

    let mut layered = reader.finish()?;
    if options.are_given {
        let own_mode = without_client.resolve()?.policy.permissions.mode.value;
        let requests: Vec<_> = requests.into_iter().map(|(mapped, _)| mapped).collect();
        client_mode::yield_to_client(&mut layered.policy, sources, options, &requests, own_mode)?;
    }
    Ok(layered)
}

/// The file in which Claude Code keeps its own state, and the servers that `claude mcp add` stores.
pub fn state_file(places: &Places) -> PathBuf {
    let directory =
        if places.variable("CLAUDE_CONFIG_DIR").is_some() { places.claude_dir() } else { places.home.clone() };
    directory.join(".claude.json")
}

/// Its content. It grows far past the limit on a settings file.
pub fn read_state(places: &Places) -> Result<Value, Error> {
    let path = state_file(places);
    if !path.exists() {
        return Ok(Value::Null);
    }
    let bytes = crate::git::read(&path).ok_or_else(|| "it is not a readable file of at most 16 MiB".to_owned());
    let parsed = bytes.and_then(|bytes| match bytes.trim_ascii() {
        [] => Ok(Value::Null),
        _ => crate::wire::json::parse_json(&bytes),
    });
    parsed.map_err(|cause| Error::new(path.display(), cause).remedy("correct it, or let plain `claude` restore it"))
}

struct LayerReader<'a> {
    places: &'a Places,
    anchors: Anchors,
    stack: Stack,
    notes: Vec<Note>,
    hooks: Vec<(Hook, Standing)>,
    hooks_locked_by: Option<Standing>,
    refusals: Vec<(ServerRefusal, Origin)>,
    settings: Vec<Settings>,
    server_options: Value,
    files: Vec<PathBuf>,
    history: History,
}

impl<'a> LayerReader<'a> {
    fn new(sources: &Sources, places: &'a Places, history: History) -> Result<Self, Error> {
        Ok(Self {
            places,
            anchors: places.anchors(),
            stack: Stack::new(sources, places.anchors())?,
            notes: Vec::new(),
            hooks: Vec::new(),
            hooks_locked_by: None,
            refusals: Vec::new(),
            settings: Vec::new(),
            server_options: Value::Null,
            files: sources.files(),
            history: History { own: Vec::new(), locations: Vec::new(), others: Vec::new(), ..history },
        })
    }

    /// The text that counts for `path`: what the session remembers, or else what `read` finds.
    fn text_of(
        &mut self,
        path: &Path,
        read: impl Fn(&Path) -> Result<Option<Source>, Error>,
    ) -> Result<Option<Source>, Error> {
        if let Some(known) = self.history.texts.get(path) {
            return Ok(known.clone());
        }
        let found = read(path)?;
        self.history.texts.insert(path.to_owned(), found.clone());
        Ok(found)
    }

    /// Passes `file` on unless it is a layer already, as `.corral.toml` is when it was chosen as the policy.
    fn read_once(&mut self, file: Option<Source>) -> Option<Source> {
        let file = file.filter(|file| file.path.as_ref().is_none_or(|path| !self.files.contains(path)))?;
        self.files.extend(file.path.clone());
        Some(file)
    }

    fn users_settings(&mut self) -> Result<(), Error> {
        let directory = self.places.claude_dir();
        let path = directory.join("settings.json");
        self.history.own.push(path.clone());
        let found = self.text_of(&path, Source::found)?;
        if let Some(file) = self.read_once(found) {
            let is_usual = directory == self.places.home.join(".claude");
            let root = if is_usual { USER_ROOT.into() } else { directory.to_string_lossy() };
            self.push(mapping::settings(&file, Some(&root), &self.anchors)?, Standing::User);
        }
        Ok(())
    }

    fn projects_file(&mut self, location: Location) -> Result<(), Error> {
        let found = self.text_of(&location.path(), Source::found)?;
        self.history.others.push(Trust::path(self.places, &location.directory));
        self.history.locations.push(location.clone());
        let Some(source) = self.read_once(found) else { return Ok(()) };
        let WorkspaceFile { mut mapped, denials_there, trusted, .. } = location.load(source, self.places)?;
        if let Some(denials) = denials_there {
            self.stack.push_workspace(denials, trusted);
        }
        if !trusted {
            self.keep_the_users_guards(&mut mapped);
        }
        self.push(mapped, if trusted { Standing::Trusted } else { Standing::Untrusted });
        Ok(())
    }

    /// These two keys look like restrictions, but they would switch off the user's hooks and instructions.
    fn keep_the_users_guards(&mut self, untrusted: &mut Mapped) {
        let permissions = &mut untrusted.layer.document.permissions;
        let hooks =
            permissions.settings_hooks.take_if(|switch| !switch.value).map(|switch| ("settings_hooks", switch.span));
        let sources = permissions.setting_sources.take().map(|sources| ("setting_sources", sources.span));
        for (key, span) in hooks.into_iter().chain(sources) {
            let message = format!("permissions.{key}: it would turn off your own hooks, so it needs `corral trust`");
            self.notes.push(Note {
                kind: NoteKind::Dropped,
                origin: untrusted.layer.text.origin(span.as_ref()),
                message,
            });
        }
    }

    fn requests(&mut self, options: &SdkOptions) -> Result<Vec<(Mapped, Standing)>, Error> {
        let mut requests = Vec::new();
        if let Some(given) = &options.managed_settings {
            requests.push((self.clients_settings(given)?, Standing::ClientManaged));
        }
        for given in options.all_settings() {
            requests.push((self.clients_settings(&given)?, Standing::Client));
        }
        if let Some(text) = &options.servers_text_or_path {
            requests.push((mapping::servers(&self.text_or_file(text)?, &self.anchors)?, Standing::Client));
        }
        requests.push((mapping::request(&options.rest.clone().into(), &self.anchors)?, Standing::Client));
        Ok(requests)
    }

    fn clients_settings(&mut self, given: &Given) -> Result<Mapped, Error> {
        match given {
            Given::Whole(settings) => mapping::inline_settings(settings, &self.anchors),
            Given::TextOrPath(text) => {
                let file = self.text_or_file(text)?;
                let root = file.path.as_ref().and_then(|path| path.parent()?.to_str());
                mapping::settings(&file, root, &self.anchors)
            }
        }
    }

    /// The servers that `claude mcp add` has stored for the user, and for the user in this workspace.
    fn users_servers(&mut self) -> Result<(), Error> {
        let path = state_file(self.places);
        let mut state = read_state(self.places)?;
        let root = Project::of(self.places).root;
        let of_project = |directory: &Path| state["projects"][&*directory.to_string_lossy()].get("mcpServers").cloned();
        let local = of_project(&root).or_else(|| of_project(&self.places.cwd));
        for servers in
            [super::frames::remove(&mut state, "mcpServers"), local].into_iter().flatten().filter(Value::is_object)
        {
            let file = Source {
                name: path.display().to_string(),
                path: None,
                text: serde_json::json!({"mcpServers": servers}).to_string(),
            };
            self.push(mapping::servers(&file, &self.anchors)?, Standing::User);
        }
        Ok(())
    }

    /// What a flag such as `--settings` holds: JSON, or the path of a file of it.
    fn text_or_file(&mut self, text: &str) -> Result<Source, Error> {
        if text.trim_start().starts_with('{') {
            return Ok(Source { name: mapping::REQUEST.to_owned(), path: None, text: text.to_owned() });
        }
        let path = self.places.cwd.join(text);
        self.history.own.push(path.clone());
        let known = self.text_of(&path, |path| Source::regular(path).map(Some))?;
        let file = known.map_or_else(|| Source::regular(&path), Ok)?;
        self.files.extend(file.path.clone());
        Ok(file)
    }

    fn push(&mut self, mapped: Mapped, standing: Standing) {
        let Mapped { layer, locks, hooks, refused_servers, server_options, notes, settings } = mapped;
        if standing != Standing::Untrusted && !server_options.is_null() {
            super::managed::merge(&mut self.server_options, server_options);
        }
        self.notes.extend(notes.into_iter().filter(|note| note.kind != NoteKind::Info));
        self.refusals.extend(refused_servers);
        self.hooks.extend(hooks.into_iter().map(|hook| (hook, standing)));
        if let Some(value) = settings {
            self.settings.push(Settings { name: layer.text.origin(None).to_string(), standing, value });
        }
        if standing.is_managed() {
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
        let for_plugins_only = self.settings.iter().find(|settings| settings.leave_to_plugins("mcp"));
        for (name, server) in &mut policy.mcp {
            let Some(transport) = &server.transport else { continue };
            let is_found = ["/.mcp.json", "/.claude.json"].iter().any(|file| transport.origin.file.ends_with(file));
            let refusal = self.refusals.iter().find(|(refusal, _)| refusal.refuses(name, transport));
            let refuser = match (refusal, for_plugins_only) {
                (Some((_, origin)), _) => Some(origin.to_string()),
                (None, Some(settings)) if is_found => {
                    Some(format!("`strictPluginOnlyCustomization` in {}", settings.name))
                }
                _ => None,
            };
            if let Some(refuser) = refuser {
                let message = format!("mcp.{name}: the server, which {refuser} refuses");
                self.notes.push(Note { kind: NoteKind::Clipped, origin: transport.origin.clone(), message });
                server.transport = None;
            }
        }
        // Managed settings outrank a client's, though the client's layers come later.
        self.settings.sort_by_key(|settings| match settings.standing {
            Standing::Machine => 2,
            Standing::ClientManaged => 1,
            _ => 0,
        });
        Ok(Layered {
            policy,
            notes: self.notes,
            hooks: self.hooks,
            hooks_locked_by: self.hooks_locked_by,
            settings: self.settings,
            server_options: self.server_options,
            files: self.files,
            history: self.history,
        })
    }
}
