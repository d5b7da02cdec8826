//! Grants to write something that does not exist. A mount needs a source, so a launch makes it, or says why not.

use std::path::{Path, PathBuf};

use super::setup::Finder;
use crate::paths::{resolve, resolve_with_links};
use crate::policy::{Places, Policy};

/// The real paths of the grants to write that do not exist, and that no job could make through another grant.
pub fn missing_grants(policy: &Policy) -> Vec<PathBuf> {
    let grants: Vec<_> = policy.filesystem.allow_write.iter().map(|grant| resolve(&grant.value)).collect();
    let (present, mut missing): (Vec<_>, Vec<_>) = grants.into_iter().partition(|path| path.exists());
    // A grant of the home shows what is in it, and no new name there reaches the host.
    let parents = present.iter().filter(|tree| **tree != policy.anchors.home).chain([&policy.anchors.workspace]);
    let parents: Vec<_> = parents.collect();
    missing.retain(|path| !parents.iter().any(|tree| path.starts_with(tree)));
    missing.sort();
    missing.dedup_by(|inner, outer| inner.starts_with(&*outer));
    missing
}

/// Whether a launch may make a directory at `path`, which is one of those. If not, why, and the remedy.
pub fn may_make(path: &Path, policy: &Policy, places: &Places) -> Result<(), String> {
    let files = &policy.filesystem;
    // An empty file of settings, or a directory in its place, would break the user's own tools.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_dot_file = name.starts_with('.') && (name.ends_with("rc") || name.ends_with("history"));
    if is_dot_file || path.extension().is_some_and(|ending| ending != "d") {
        return Err("it seems to be a file. Make it first, or grant its directory".into());
    }
    if files.deny_read.iter().chain(&files.deny_write).any(|pattern| pattern.value.matches(path))
        || super::kept_out(places).iter().any(|place| path.starts_with(place))
    {
        return Err("it is denied too".into());
    }
    let finder = Finder::new(policy, places, "");
    for (real, links) in files.allow_write.iter().map(|grant| resolve_with_links(&grant.value)) {
        if let Some(link) = links.iter().find(|link| real == path && finder.is_writable(link)) {
            return Err(format!("{} is a link that a job could have made. Grant its target", link.display()));
        }
    }
    let parent = path.ancestors().find(|above| above.exists()).unwrap_or(path);
    rustix::fs::access(parent, rustix::fs::Access::WRITE_OK)
        .map_err(|_| format!("you may not write {}. Have the directory made for you", parent.display()))
}
