//! Plugins and their hooks: those that a client names, and those that settings enable.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::super::layers::{Layered, Project, Settings, Standing};
use super::plugin_files::{
    self, Components, Entry, HookFile, HookSource, Installation, MANIFEST, Manifest, Marketplace,
};
use super::{ClientDefinitions, Found, Hook, NamedPlugin, Scope, front_matter, marketplaces};
use crate::paths::{normalize, resolve};
use crate::policy::{Error, Note, NoteKind, Origin, Places, SettingSource};

/// Where a plugin's hooks keep their data, in their sandbox's home.
pub const PLUGIN_DATA: &str = ".claude-plugin-data";
/// What a hooks module must name to have a say on a call or a prompt.
const MODULE_GUARDS: [&str; 5] = ["tool.", "prompt.submit", "PreToolUse", "PermissionRequest", "import"];

pub struct Plugin {
    /// `name@marketplace`
    pub id: String,
    pub root: PathBuf,
    pub standing: Standing,
    pub brings_servers: bool,
    /// That of its marketplace.
    source: Value,
    /// Its entry in a marketplace, which can say what a manifest does.
    entry: Components,
}

fn children(directory: &Path) -> Vec<PathBuf> {
    let mut children: Vec<_> =
        std::fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path()).collect();
    children.sort();
    children
}

pub fn enabled(
    layered: &Layered,
    places: &Places,
    client: &ClientDefinitions,
    found: &mut Found,
) -> Result<Vec<Plugin>, Error> {
    let mut enabled = BTreeMap::new();
    for settings in layered.obeyed() {
        for (id, choice) in settings.value["enabledPlugins"].as_object().into_iter().flatten() {
            enabled.insert(id.as_str(), (*choice != false && !choice.is_null(), settings));
        }
    }
    let find = |id: &str, standing| {
        let plugin = installed(id, standing, layered, places);
        plugin.map_err(|cause| Error::new(id, cause).remedy("correct it, or disable the plugin"))
    };
    for (old, new) in layered.managed().filter_map(|settings| settings.value["pluginRedirects"].as_object()).flatten() {
        let (Some(&choice @ (_, chooser)), Some(new)) = (enabled.get(old.as_str()), new.as_str()) else { continue };
        if find(new, chooser.standing)?.is_some() {
            enabled.remove(old.as_str());
            let own = enabled.entry(new).or_insert(choice);
            if chooser.standing == Standing::Machine && own.1.standing != Standing::Machine {
                *own = choice;
            }
        }
    }
    let mut chosen = Vec::new();
    for (id, (_, settings)) in enabled.iter().filter(|(_, (is_on, _))| *is_on) {
        if ["@builtin", "@inline", "@skills-dir"].iter().any(|ending| id.ends_with(ending)) {
            continue;
        }
        match find(id, settings.standing)? {
            Some(plugin) => chosen.push(plugin),
            None => found.notes.push(Note {
                kind: NoteKind::Dropped,
                origin: Origin { file: settings.name.as_str().into(), line: None },
                message: format!(
                    "enabledPlugins: {id} is not installed. Install it with `corral claude plugin install`"
                ),
            }),
        }
    }
    if layered.policy.permissions.setting_sources.value.contains(&SettingSource::User) {
        for root in children(&places.claude_dir().join("skills")) {
            let Ok(manifest @ Manifest { is_present: true, .. }) = Manifest::read(&root) else { continue };
            let id = format!("{}@skills-dir", manifest.name.unwrap_or_default());
            if enabled.get(id.as_str()).map_or(manifest.is_enabled_by_default, |(is_on, _)| *is_on) {
                chosen.push(Plugin::at(root, id, Standing::User, json!({"source": "skills-dir"})));
            }
        }
    }
    let mut plugins = named(layered, places, client)?;
    for plugin in chosen {
        let mut administered = layered.administered();
        administered.retain(|settings| settings.standing == Standing::Machine || plugin.standing != Standing::Machine);
        match marketplaces::refusal(&plugin.source, &administered, places) {
            None => plugins.push(plugin),
            Some(cause) => found.notes.push(Note {
                kind: NoteKind::Clipped,
                origin: Origin { file: plugin.id.into(), line: None },
                message: format!("the plugin, since {cause}"),
            }),
        }
    }
    plugins.retain(|plugin| plugin.standing.is_managed() || !client.is_safe_mode);
    Ok(plugins)
}

pub(super) fn hooks(
    layered: &Layered,
    places: &Places,
    client: &ClientDefinitions,
    found: &mut Found,
) -> Result<Vec<Hook>, Error> {
    let mut hooks = Vec::new();
    for plugin in enabled(layered, places, client, found)? {
        let defined = plugin.hooks(layered, places, found);
        let defined = defined.unwrap_or_else(|cause| vec![Hook::unreadable(&plugin.root, plugin.standing, cause)]);
        hooks.extend(defined.into_iter().map(|hook| Hook { is_plugins: true, ..hook }));
    }
    Ok(hooks)
}

/// The plugins that the client and the caller's environment name. A folder of plugins stands for each one in it.
fn named(layered: &Layered, places: &Places, client: &ClientDefinitions) -> Result<Vec<Plugin>, Error> {
    let by_variable = places.variable("CLAUDE_CODE_PLUGIN_DIRS").into_iter().flat_map(std::env::split_paths);
    let by_variable = by_variable.map(|path| NamedPlugin { path, brings_servers: true });
    let mut plugins = Vec::new();
    for NamedPlugin { path, brings_servers } in client.plugins.iter().cloned().chain(by_variable) {
        layered.check_sideloading(&format!("the plugin {}", path.display()))?;
        let path = crate::rule::agent_paths::as_agent_reads(&path.to_string_lossy(), &places.cwd, &places.home);
        if !path.is_dir() {
            return Err(Error::new(path.display(), "the plugin is not a directory, so its hooks cannot be read")
                .remedy("check the path, and unpack it if it is an archive"));
        }
        let mut roots = vec![path.clone()];
        if !path.join(MANIFEST).exists() {
            roots.extend(children(&path).into_iter().filter(|child| child.join(MANIFEST).exists()));
        }
        for root in roots {
            let name = Manifest::read(&root).ok().and_then(|manifest| manifest.name);
            let directory = root.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let id = format!("{}@inline", name.unwrap_or(directory));
            plugins.push(Plugin { brings_servers, ..Plugin::at(root, id, Standing::Client, Value::Null) });
        }
    }
    Ok(plugins)
}

fn installed(id: &str, standing: Standing, layered: &Layered, places: &Places) -> Result<Option<Plugin>, String> {
    let store =
        places.path_in("CLAUDE_CODE_PLUGIN_CACHE_DIR").map_or(places.claude_dir().join("plugins"), Path::to_owned);
    let seeds = places.variable("CLAUDE_CODE_PLUGIN_SEED_DIR").into_iter().flat_map(std::env::split_paths);
    let (name, market) = id.rsplit_once('@').unwrap_or((id, ""));
    // No client says where the administrator's plugin is.
    let is_clients = |settings: &&Settings| matches!(settings.standing, Standing::Client | Standing::ClientManaged);
    let declaring = layered.obeyed().filter(|settings| standing != Standing::Machine || !is_clients(settings));
    let lists = declaring.flat_map(|it| ["additionalMarketplaces", "extraKnownMarketplaces"].map(|key| &it.value[key]));
    let declared = lists.filter_map(|list| list.get(market)).next_back();
    let project = Project::of(places);
    for store in [store].into_iter().chain(seeds) {
        let Marketplace { source, is_local, location } = Marketplace::read(&store, market, declared)?;
        let location = location.map_or(store.join("marketplaces").join(market), |path| places.cwd.join(path));
        let (top, listing) = match location.parent().and_then(Path::parent) {
            Some(top) if location.is_file() => (top.to_owned(), location.clone()),
            _ => (location.clone(), location.join(".claude-plugin/marketplace.json")),
        };
        let entry = Entry::read(&listing, name)?;
        let in_market = entry.source.map(|source| normalize(&top.join(source)));

        let installations = Installation::read_all(&store, id)?;
        let is_here =
            |it: &&Installation| it.project.as_ref().is_some_and(|path| *path == places.cwd || *path == project.root);
        let fitting = installations.iter().find(is_here).or(installations.iter().find(|it| it.project.is_none()));
        let cached = fitting.or(installations.first()).and_then(|installation| installation.root.clone());
        // A marketplace on this machine is used where it is.
        let candidates = if is_local { [in_market, cached] } else { [cached, in_market] };
        if let Some(root) = candidates.into_iter().flatten().find(|root| root.is_dir()) {
            return Ok(Some(Plugin { entry: entry.components, ..Plugin::at(root, id.to_owned(), standing, source) }));
        }
    }
    Ok(None)
}

impl Plugin {
    fn at(root: PathBuf, id: String, standing: Standing, source: Value) -> Self {
        Self { id, root, standing, brings_servers: true, source, entry: Components::default() }
    }

    /// Otherwise the CLI finds it by itself.
    pub fn is_installed(&self) -> bool {
        !["@inline", "@skills-dir"].iter().any(|ending| self.id.ends_with(ending))
    }

    fn name<'a>(&'a self, manifest: &'a Manifest) -> &'a str {
        manifest.name.as_deref().or(self.id.split('@').next()).unwrap_or_default()
    }

    /// Its entry of `pluginConfigs`, under the id that it has where the CLI is given its directory.
    pub fn configuration(&self, layered: &Layered) -> Option<(String, Value)> {
        let manifest = Manifest::read(&self.root).ok()?;
        let options = self.options(&manifest, layered);
        (!options.is_empty()).then(|| (format!("{}@inline", self.name(&manifest)), json!({"options": options})))
    }

    /// The values of its options, chosen or by default.
    fn options(&self, manifest: &Manifest, layered: &Layered) -> Map<String, Value> {
        let mut options = Map::new();
        for (key, default) in &manifest.options {
            let chosen =
                layered.obeyed().filter_map(|it| it.value["pluginConfigs"][&self.id]["options"].get(key)).next_back();
            options.extend(chosen.or(default.as_ref()).map(|value| (key.clone(), value.clone())));
        }
        options
    }

    /// The definitions of its MCP servers, by the names that Claude Code gives them. The home of each is its own, and
    /// holds its data.
    pub fn servers(&self, layered: &Layered, places: &Places) -> Result<Map<String, Value>, String> {
        let manifest = Manifest::read(&self.root)?;
        let variables = [
            ("CLAUDE_PLUGIN_ROOT", resolve(&self.root)),
            ("CLAUDE_PLUGIN_DATA", places.home.clone()),
            ("CLAUDE_PROJECT_DIR", places.cwd.clone()),
        ]
        .map(|(name, path)| (name.to_owned(), path.display().to_string()));
        let options = self.options(&manifest, layered);
        let options = options.iter().map(|(key, value)| (format!("user_config.{key}"), plain_text(value)));
        let references: Vec<_> = options.chain(variables.clone()).collect();
        let mut servers = Map::new();
        for (server, definition) in plugin_files::servers(&self.root)? {
            let mut text = definition.to_string();
            for (name, value) in &references {
                let quoted = json!(value).to_string();
                text = text.replace(&format!("${{{name}}}"), &quoted[1..quoted.len() - 1]);
            }
            let mut definition: Value = serde_json::from_str(&text).map_err(|error| error.to_string())?;
            if definition.get("command").is_some() {
                let mut env = definition["env"].as_object().cloned().unwrap_or_default();
                env.extend(variables.iter().map(|(name, value)| (name.clone(), json!(value))));
                definition["env"] = env.into();
            }
            servers.insert(format!("plugin:{}:{server}", self.name(&manifest)), definition);
        }
        Ok(servers)
    }

    fn hooks(&self, layered: &Layered, places: &Places, found: &mut Found) -> Result<Vec<Hook>, String> {
        let manifest = Manifest::read(&self.root)?;
        let listed = [&manifest.components, &self.entry];
        let usual = HookSource::File("hooks/hooks.json".into());
        let mut hooks = Vec::new();
        for source in listed.iter().flat_map(|components| &components.hooks).chain([&usual]) {
            let file = match source {
                HookSource::File(path) => normalize(&self.root.join(path)),
                HookSource::Inline(_) => self.root.join(MANIFEST),
            };
            let content = match source {
                HookSource::File(_) => HookFile::read(&file)?,
                HookSource::Inline(content) => content.clone(),
            };
            if !content.events.is_null() {
                hooks.extend(super::read(&file, &content.events, self.standing, places));
            }
            for module in &content.modules {
                hooks.extend(self.module(&file.with_file_name(module), found));
            }
            found.files.extend([file, self.root.join(MANIFEST)].into_iter().filter(|file| file.exists()));
        }

        let mut definitions = Vec::new();
        let skills =
            listed.iter().flat_map(|components| &components.skills).map(|path| normalize(&self.root.join(path)));
        for path in skills.chain([self.root.join("skills"), self.root.clone()]) {
            definitions.extend(front_matter::skills(&path));
        }
        let commands =
            listed.iter().flat_map(|components| &components.commands).map(|path| normalize(&self.root.join(path)));
        for path in commands.chain([self.root.join("commands")]) {
            definitions.extend(front_matter::commands(&path));
        }
        let name = self.name(&manifest);
        for mut definition in definitions {
            if let Scope::Skill(names) = &mut definition.scope {
                names.extend(names.clone().iter().map(|own| format!("{name}:{own}")));
            }
            hooks.extend(definition.hooks(self.standing, places));
            found.files.push(definition.source.name.into());
        }

        let variables = self.variables(&manifest, layered, places);
        for hook in &mut hooks {
            // Its path may lead through a link that the sandbox has no room for.
            hook.root = Some(if self.root.starts_with(&places.cwd) { self.root.clone() } else { resolve(&self.root) });
            hook.variables.clone_from(&variables);
        }
        Ok(hooks)
    }

    /// A hooks module runs inside the CLI, where it could go round the gate. One that may be a guard blocks instead.
    fn module(&self, path: &Path, found: &mut Found) -> Option<Hook> {
        let cause =
            format!("the plugin {} has a hooks module, which would run inside Claude Code, past the gate", self.id);
        let code = crate::git::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        if code.is_none_or(|code| MODULE_GUARDS.iter().any(|word| code.contains(word))) {
            return Some(Hook::unreadable(path, self.standing, format!("{cause}. Disable the plugin")));
        }
        let origin = Origin { file: path.display().to_string().into(), line: None };
        found.notes.push(Note { kind: NoteKind::Dropped, origin, message: cause });
        None
    }

    fn variables(&self, manifest: &Manifest, layered: &Layered, places: &Places) -> BTreeMap<String, String> {
        let directory = self.id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let data = places.home.join(PLUGIN_DATA).join(directory).display().to_string();
        let mut variables = BTreeMap::from([("CLAUDE_PLUGIN_DATA".to_owned(), data)]);
        for (key, value) in self.options(manifest, layered) {
            variables.insert(format!("CLAUDE_PLUGIN_OPTION_{}", key.to_uppercase()), plain_text(&value));
        }
        variables
    }
}

fn plain_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
