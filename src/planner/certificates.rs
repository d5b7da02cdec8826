//! Finds the certificates that the settings of tools name. A job gets those in the session's bundle instead.

use std::path::{Path, PathBuf};

use super::{Environment, git_configuration, toolchains};
use crate::git;
use crate::policy::{Places, Policy, SYSTEM_DIRS};

/// What those settings are called, in lower case.
pub(super) const KEYS: [&str; 7] =
    ["cafile", "cert", "cainfo", "sslcainfo", "httpscafilepath", "cafilepath", "ssl_verify"];
const MACHINES_NPMRC: [&str; 3] = ["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"];
const NPM_VARIABLE: &str = "npm_config_cafile";
/// A project's settings, each with the variable that outranks it, unless every job has that.
const PROJECTS_SETTINGS: [(&str, Option<&str>); 5] = [
    (".npmrc", Some(NPM_VARIABLE)),
    (".yarnrc", Some("YARN_CAFILE")),
    (".yarnrc.yml", Some("YARN_HTTPS_CA_FILE_PATH")),
    (".cargo/config.toml", None),
    (".git/config", None),
];

/// Those of the user and the machine, which the supervisor trusts too.
pub fn certificate_files(places: &Places) -> Vec<PathBuf> {
    let settings = toolchains::ALL.into_iter().flat_map(toolchains::settings);
    let mut files: Vec<_> = settings.map(|name| toolchains::settings_file(name, places)).collect();
    files.extend(git_configuration(&Environment::of(places), &places.home));
    files.extend(MACHINES_NPMRC.map(PathBuf::from));
    files.iter().flat_map(|file| named_in(file, &places.home, places)).collect()
}

/// Those of the project, as far as the job can read them. A job could have named them, so only jobs trust them.
pub fn projects_certificate_files(policy: &Policy, places: &Places) -> Vec<PathBuf> {
    let filesystem = &policy.filesystem;
    let mut found = Vec::new();
    for (name, _) in PROJECTS_SETTINGS {
        let named = named_in(&places.cwd.join(name), &places.cwd, places);
        for file in named.iter().filter_map(|file| file.canonicalize().ok()) {
            let is_shown = file.starts_with(&places.cwd)
                || SYSTEM_DIRS.iter().any(|directory| file.starts_with(directory))
                || filesystem.allow_read.iter().any(|granted| file.starts_with(&granted.value));
            if is_shown && !filesystem.deny_read.iter().any(|pattern| pattern.value.matches(&file)) {
                found.push(file);
            }
        }
    }
    found
}

/// The variables that must outrank a setting which the job reads as it is, or its tool would not trust the session.
pub fn outranking_variables(places: &Places) -> Vec<&'static str> {
    let mut settings: Vec<_> = MACHINES_NPMRC.iter().map(|file| (PathBuf::from(file), NPM_VARIABLE)).collect();
    for (name, variable) in PROJECTS_SETTINGS {
        settings.extend(variable.map(|variable| (places.cwd.join(name), variable)));
    }
    settings.retain(|(file, _)| !named_in(file, &places.cwd, places).is_empty());
    settings.into_iter().map(|(_, variable)| variable).collect()
}

/// A relative path starts at `directory`.
fn named_in(settings: &Path, directory: &Path, places: &Places) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let bytes = git::read(settings).unwrap_or_default();
    for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
        let Some((key, value)) = line.trim().split_once(['=', ':', ' ']) else { continue };
        let value = value.trim_matches([' ', '\t', '=', '"', '\'']);
        if KEYS.contains(&key.trim().to_lowercase().as_str()) {
            found.push(value.strip_prefix("~/").map_or_else(|| directory.join(value), |rest| places.home.join(rest)));
        }
    }
    found
}
