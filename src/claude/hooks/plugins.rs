//! The hooks of plugins: those that a client names, and those that settings enable.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::super::frames::{items, text};
use super::super::layers::{Layered, Project, Standing};
use super::{ClientDefinitions, Found, Hook, Scope, front_matter};
use crate::paths::{normalize, resolve};
use crate::policy::{Error, Note, NoteKind, Origin, Places, SettingSource};

const MANIFEST: &str = ".claude-plugin/plugin.json";
/// Where a plugin's hooks keep their data, in their sandbox's home.
pub const PLUGIN_DATA: &str = ".claude-plugin-data";
/// What a hooks module must name to have a say on a call or a prompt.
const MODULE_GUARDS: [&str; 5] = ["tool.", "prompt.submit", "PreToolUse", "PermissionRequest", "import"];

struct Plugin {
    /// `name@marketplace`
    id: String,
    root: PathBuf,
    standing: Standing,
    /// Its entry in a marketplace, which can say what a manifest does.
    entry: Value,
}

/// `Null` if there is no such file.
fn read_json(path: &Path) -> Result<Value, String> {
    if path.symlink_metadata().is_err() {
        return Ok(Value::Null);
    }
    let bytes = crate::git::read(path).ok_or_else(|| format!("{} cannot be read", path.display()))?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    crate::wire::json::parse_json(bytes).map_err(|cause| format!("{}: {cause}", path.display()))
}

fn children(directory: &Path) -> Vec<PathBuf> {
    let mut children: Vec<_> =
        std::fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path()).collect();
    children.sort();
    children
}

/// A value that may be one thing or a list of them.
fn each(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(list) => list,
        one => std::slice::from_ref(one),
    }
}

pub(super) fn hooks(
    layered: &Layered,
    places: &Places,
    client: &ClientDefinitions,
    found: &mut Found,
) -> Result<Vec<Hook>, Error> {
    let mut enabled = BTreeMap::new();
    for settings in layered.obeyed() {
        for (id, choice) in settings.value["enabledPlugins"].as_object().into_iter().flatten() {
            enabled.insert(id.as_str(), (*choice != false && !choice.is_null(), settings));
        }
    }
    let mut plugins = named(places, client)?;
    for (id, (_, settings)) in enabled.iter().filter(|(_, (is_on, _))| *is_on) {
        if ["@builtin", "@inline", "@skills-dir"].iter().any(|ending| id.ends_with(ending)) {
            continue;
        }
        let installed = installed(id, settings.standing, layered, places);
        match installed.map_err(|cause| Error::new(id, cause).remedy("correct it, or disable the plugin"))? {
            Some(plugin) => plugins.push(plugin),
            None => found.notes.push(Note {
                kind: NoteKind::Dropped,
                origin: Origin { file: settings.name.as_str().into(), line: None },
                message: format!(
                    "enabledPlugins: {id} is not installed. Install it with plain `claude plugin install`"
                ),
            }),
        }
    }
    if layered.policy.permissions.setting_sources.value.contains(&SettingSource::User) {
        for root in children(&places.claude_dir().join("skills")) {
            let Ok(manifest @ Value::Object(_)) = read_json(&root.join(MANIFEST)) else { continue };
            let id = format!("{}@skills-dir", text(&manifest, "name"));
            if enabled.get(id.as_str()).map_or(manifest["defaultEnabled"] != false, |(is_on, _)| *is_on) {
                plugins.push(Plugin { id, root, standing: Standing::User, entry: Value::Null });
            }
        }
    }
    let mut hooks = Vec::new();
    for plugin in plugins {
        let defined = plugin.hooks(layered, places, found);
        hooks.extend(defined.unwrap_or_else(|cause| vec![Hook::unreadable(&plugin.root, plugin.standing, cause)]));
    }
    Ok(hooks)
}

/// The plugins that the client and the caller's environment name. A folder of plugins stands for each one in it.
fn named(places: &Places, client: &ClientDefinitions) -> Result<Vec<Plugin>, Error> {
    let by_variable = places.variable("CLAUDE_CODE_PLUGIN_DIRS").into_iter().flat_map(std::env::split_paths);
    let mut plugins = Vec::new();
    for path in client.plugins.iter().cloned().chain(by_variable) {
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
            let manifest = read_json(&root.join(MANIFEST)).unwrap_or_default();
            let directory = root.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let id = format!("{}@inline", manifest["name"].as_str().unwrap_or(&directory));
            plugins.push(Plugin { id, root, standing: Standing::Client, entry: Value::Null });
        }
    }
    Ok(plugins)
}

fn installed(id: &str, standing: Standing, layered: &Layered, places: &Places) -> Result<Option<Plugin>, String> {
    let store =
        places.path_in("CLAUDE_CODE_PLUGIN_CACHE_DIR").map_or(places.claude_dir().join("plugins"), Path::to_owned);
    let seeds = places.variable("CLAUDE_CODE_PLUGIN_SEED_DIR").into_iter().flat_map(std::env::split_paths);
    let (name, market) = id.rsplit_once('@').unwrap_or((id, ""));
    let declared =
        layered.obeyed().filter_map(|settings| settings.value["extraKnownMarketplaces"].get(market)).next_back();
    let project = Project::of(places);
    for store in [store].into_iter().chain(seeds) {
        let known = read_json(&store.join("known_marketplaces.json"))?;
        let known = known.get(market).or(declared).unwrap_or(&Value::Null);
        let is_local = matches!(text(&known["source"], "source"), "directory" | "file");
        let source = if is_local { known["source"]["path"].as_str() } else { None };
        let location = known["installLocation"].as_str().or(source);
        let location = location.map_or(store.join("marketplaces").join(market), |path| places.cwd.join(path));
        let (top, listing) = match location.parent().and_then(Path::parent) {
            Some(top) if location.is_file() => (top.to_owned(), location.clone()),
            _ => (location.clone(), location.join(".claude-plugin/marketplace.json")),
        };
        let listing = read_json(&listing)?;
        let entry = items(&listing, "plugins").iter().find(|entry| entry["name"] == name).cloned().unwrap_or_default();
        let in_market = entry["source"].as_str().map(|source| normalize(&top.join(source)));

        let records = read_json(&store.join("installed_plugins.json"))?;
        let records = each(&records["plugins"][id]);
        let is_here = |record: &&Value| {
            let path = Path::new(text(record, "projectPath"));
            path == places.cwd || path == project.root
        };
        let record = records.iter().find(is_here).or(records.iter().find(|record| record["projectPath"].is_null()));
        let cached = record.or(records.first()).and_then(|record| record["installPath"].as_str()).map(PathBuf::from);
        // A marketplace on this machine is used where it is.
        let candidates = if is_local { [in_market, cached] } else { [cached, in_market] };
        if let Some(root) = candidates.into_iter().flatten().find(|root| root.is_dir()) {
            return Ok(Some(Plugin { id: id.to_owned(), root, standing, entry }));
        }
    }
    Ok(None)
}

impl Plugin {
    fn hooks(&self, layered: &Layered, places: &Places, found: &mut Found) -> Result<Vec<Hook>, String> {
        let manifest = read_json(&self.root.join(MANIFEST))?;
        let listed = |key: &'static str| each(&manifest[key]).iter().chain(each(&self.entry[key]));
        let paths = |key: &'static str| {
            let named = listed(key).filter_map(Value::as_str).map(|path| normalize(&self.root.join(path)));
            named.chain([self.root.join(key)]).collect::<Vec<_>>()
        };
        let mut hooks = Vec::new();
        for named in listed("hooks").chain([&json!("hooks/hooks.json")]) {
            let file = named.as_str().map_or(self.root.join(MANIFEST), |path| normalize(&self.root.join(path)));
            let content = if named.is_string() { read_json(&file)? } else { named.clone() };
            let is_wrapped = named.is_string() || content.get("hooks").is_some();
            let events = if is_wrapped { &content["hooks"] } else { &content };
            if !events.is_null() {
                hooks.extend(super::read(&file, events, self.standing, places));
            }
            for module in each(&content["modules"]).iter().filter_map(Value::as_str) {
                hooks.extend(self.module(&file.with_file_name(module), found));
            }
            found.files.extend([file, self.root.join(MANIFEST)].into_iter().filter(|file| file.exists()));
        }

        let name = manifest["name"].as_str().or(self.id.split('@').next()).unwrap_or_default();
        let skills =
            paths("skills").into_iter().chain([self.root.clone()]).flat_map(|path| front_matter::skills(&path));
        for mut definition in skills.chain(paths("commands").iter().flat_map(|path| front_matter::commands(path))) {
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

    fn variables(&self, manifest: &Value, layered: &Layered, places: &Places) -> BTreeMap<String, String> {
        let directory = self.id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let data = places.home.join(PLUGIN_DATA).join(directory).display().to_string();
        let mut variables = BTreeMap::from([("CLAUDE_PLUGIN_DATA".to_owned(), data)]);
        for (key, option) in manifest["userConfig"].as_object().into_iter().flatten() {
            let chosen =
                layered.obeyed().filter_map(|it| it.value["pluginConfigs"][&self.id]["options"].get(key)).next_back();
            if let Some(value) = chosen.or(option.get("default")) {
                let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                variables.insert(format!("CLAUDE_PLUGIN_OPTION_{}", key.to_uppercase()), value);
            }
        }
        variables
    }
}
