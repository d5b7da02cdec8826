//! The JSON files of plugins and marketplaces. A field that is missing, or of the wrong type, reads as empty.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::super::frames::{items, text};

pub const MANIFEST: &str = ".claude-plugin/plugin.json";

/// `Null` if there is no such file.
fn read_json(path: &Path) -> Result<Value, String> {
    if path.symlink_metadata().is_err() {
        return Ok(Value::Null);
    }
    let bytes = crate::git::read(path).ok_or_else(|| format!("{} cannot be read", path.display()))?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    crate::wire::json::parse_json(bytes).map_err(|cause| format!("{}: {cause}", path.display()))
}

/// A value that may be one thing or a list of them.
fn each(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(list) => list,
        one => std::slice::from_ref(one),
    }
}

fn strings(value: &Value) -> Vec<String> {
    each(value).iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

/// The definitions of a plugin's MCP servers, by name.
pub fn servers(root: &Path) -> Result<Vec<(String, Value)>, String> {
    let manifest = read_json(&root.join(MANIFEST))?;
    let mut servers = Vec::new();
    for source in [&Value::from(".mcp.json")].into_iter().chain(each(&manifest["mcpServers"])) {
        let file = source.as_str().map_or_else(|| Ok(source.clone()), |name| read_json(&root.join(name)))?;
        let definitions = file.get("mcpServers").unwrap_or(&file).as_object().cloned().unwrap_or_default();
        servers.extend(definitions.into_iter().filter(|(_, definition)| definition.is_object()));
    }
    Ok(servers)
}

pub struct Manifest {
    pub name: Option<String>,
    pub is_enabled_by_default: bool,
    pub components: Components,
    /// Each option's key, and its default.
    pub options: Vec<(String, Option<Value>)>,
    /// The file is there, and holds an object.
    pub is_present: bool,
}

impl Manifest {
    pub fn read(root: &Path) -> Result<Self, String> {
        let manifest = read_json(&root.join(MANIFEST))?;
        let options = manifest["userConfig"].as_object().into_iter().flatten();
        Ok(Self {
            name: manifest["name"].as_str().map(str::to_owned),
            is_enabled_by_default: manifest["defaultEnabled"] != false,
            components: Components::parse(&manifest),
            options: options.map(|(key, option)| (key.clone(), option.get("default").cloned())).collect(),
            is_present: manifest.is_object(),
        })
    }
}

/// What a manifest, or a plugin's entry in a marketplace, says that it brings. Paths start at the plugin's root.
#[derive(Default)]
pub struct Components {
    pub hooks: Vec<HookSource>,
    pub skills: Vec<String>,
    pub commands: Vec<String>,
}

#[derive(Clone)]
pub enum HookSource {
    File(String),
    Inline(HookFile),
}

impl Components {
    fn parse(holder: &Value) -> Self {
        let source = |named: &Value| match named {
            Value::String(path) => HookSource::File(path.clone()),
            inline => HookSource::Inline(HookFile {
                events: inline.get("hooks").unwrap_or(inline).clone(),
                modules: strings(&inline["modules"]),
            }),
        };
        Self {
            hooks: each(&holder["hooks"]).iter().map(source).collect(),
            skills: strings(&holder["skills"]),
            commands: strings(&holder["commands"]),
        }
    }
}

#[derive(Clone)]
pub struct HookFile {
    /// As the `hooks` of settings.
    pub events: Value,
    pub modules: Vec<String>,
}

impl HookFile {
    pub fn read(path: &Path) -> Result<Self, String> {
        let file = read_json(path)?;
        Ok(Self { events: file["hooks"].clone(), modules: strings(&file["modules"]) })
    }
}

pub struct Marketplace {
    /// Where it was fetched from.
    pub source: Value,
    /// Its source is on this machine.
    pub is_local: bool,
    pub location: Option<String>,
}

impl Marketplace {
    /// As `store` knows it, or else as settings have `declared` it.
    pub fn read(store: &Path, name: &str, declared: Option<&Value>) -> Result<Self, String> {
        let known = read_json(&store.join("known_marketplaces.json"))?;
        let known = known.get(name).or(declared).unwrap_or(&Value::Null);
        let is_local = matches!(text(&known["source"], "source"), "directory" | "file");
        let path = if is_local { known["source"]["path"].as_str() } else { None };
        let location = known["installLocation"].as_str().or(path).map(str::to_owned);
        Ok(Self { source: known["source"].clone(), is_local, location })
    }
}

/// A plugin's entry in a marketplace.
pub struct Entry {
    /// Its directory in the marketplace.
    pub source: Option<String>,
    pub components: Components,
}

impl Entry {
    pub fn read(listing: &Path, name: &str) -> Result<Self, String> {
        let listing = read_json(listing)?;
        let entry = items(&listing, "plugins").iter().find(|entry| entry["name"] == name).unwrap_or(&Value::Null);
        Ok(Self { source: entry["source"].as_str().map(str::to_owned), components: Components::parse(entry) })
    }
}

pub struct Installation {
    /// The only project that it is for.
    pub project: Option<PathBuf>,
    pub root: Option<PathBuf>,
}

impl Installation {
    pub fn read_all(store: &Path, id: &str) -> Result<Vec<Self>, String> {
        let records = read_json(&store.join("installed_plugins.json"))?;
        let parse = |record: &Value| Self {
            project: record["projectPath"].as_str().map(PathBuf::from),
            root: record["installPath"].as_str().map(PathBuf::from),
        };
        Ok(each(&records["plugins"][id]).iter().map(parse).collect())
    }
}
