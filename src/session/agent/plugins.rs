//! Brings the user's plugins into a session. Their hooks are found with the others.

use std::path::PathBuf;

use serde_json::json;

use super::super::Error;
use super::options::ClientOptions;
use crate::claude::hooks::{Found, Plugin, enabled_plugins};
use crate::claude::layers::{Layered, Standing};
use crate::claude::managed::merge;
use crate::planner::setup::Finder;
use crate::policy::{self, Note, NoteKind, Origin, Places};

pub fn find(layered: &Layered, places: &Places, client_options: &ClientOptions) -> Result<Vec<Plugin>, Error> {
    let mut plugins = enabled_plugins(layered, places, &client_options.definitions, &mut Found::default())?;
    // To show a directory is a grant.
    plugins.retain(|plugin| !layered.policy.locked || plugin.standing == Standing::Machine);
    Ok(plugins)
}

/// Adds their MCP servers and their options to the client's. Returns whether there are any servers.
pub fn add_to_client(
    plugins: &[Plugin],
    layered: &Layered,
    places: &Places,
    client_options: &mut ClientOptions,
) -> Result<bool, Error> {
    let mut has_any = false;
    for plugin in plugins {
        if let Some((id, configuration)) = plugin.configuration(layered).filter(|_| plugin.is_installed()) {
            merge(&mut client_options.settings, json!({"pluginConfigs": {id: configuration}}));
        }
        if !plugin.brings_servers || client_options.options["strictMcpConfig"] == true {
            continue;
        }
        let servers = plugin.servers(layered, places);
        let servers = servers
            .map_err(|cause| policy::Error::new(&plugin.id, cause).remedy("correct it, or disable the plugin"))?;
        if !servers.is_empty() {
            client_options.add_servers(servers.into());
            has_any = true;
        }
    }
    Ok(has_any)
}

/// Shows their directories, and returns those that the CLI must be told of.
pub fn show(plugins: &[Plugin], layered: &mut Layered, places: &Places) -> Vec<PathBuf> {
    let mut finder = Finder::new(&layered.policy, places, "your plugins");
    let mut roots = Vec::new();
    for plugin in plugins {
        match finder.follow(&plugin.root).and_then(|real| finder.show_directory(&real).map(|()| real)) {
            Ok(real) => roots.extend(plugin.is_installed().then_some(real)),
            Err(cause) => layered.notes.push(Note {
                kind: NoteKind::Dropped,
                origin: Origin { file: plugin.id.as_str().into(), line: None },
                message: format!("the plugin's skills, commands and agents: {cause}"),
            }),
        }
    }
    layered.policy.setup = finder.setup;
    roots
}
