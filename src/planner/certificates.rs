//! Finds the certificates that the settings of the user's tools name. A job gets those in the session's bundle instead.

use std::path::PathBuf;

use super::{Environment, git_configuration, toolchains};
use crate::git;
use crate::policy::Places;

/// What those settings are called, in lower case.
pub(super) const KEYS: [&str; 7] =
    ["cafile", "cert", "cainfo", "sslcainfo", "httpscafilepath", "cafilepath", "ssl_verify"];
const MACHINES_NPMRC: [&str; 3] = ["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"];

pub fn certificate_files(places: &Places) -> Vec<PathBuf> {
    let settings = toolchains::ALL.into_iter().flat_map(toolchains::settings);
    let mut files: Vec<_> = settings.map(|name| toolchains::settings_file(name, places)).collect();
    files.extend(git_configuration(&Environment::of(places), &places.home));
    files.extend(MACHINES_NPMRC.map(PathBuf::from));
    named_in(&files, places)
}

/// The job reads these as they are, and such a setting would keep npm from trusting the session.
pub fn machine_gives_npm_certificates(places: &Places) -> bool {
    !named_in(&MACHINES_NPMRC.map(PathBuf::from), places).is_empty()
}

fn named_in(files: &[PathBuf], places: &Places) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for bytes in files.iter().filter_map(|file| git::read(file)) {
        for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
            let Some((key, value)) = line.trim().split_once(['=', ':', ' ']) else { continue };
            let value = value.trim_matches([' ', '\t', '=', '"', '\'']);
            if KEYS.contains(&key.trim().to_lowercase().as_str()) {
                found.push(places.home.join(value.trim_start_matches("~/")));
            }
        }
    }
    found
}
