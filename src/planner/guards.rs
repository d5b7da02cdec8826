//! Finds the paths to hide, freeze and pin inside the trees that a sandbox shows.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::{Error, Machine};
use crate::paths;
use crate::policy::Policy;
use crate::rule::PathPattern;
use crate::sandbox::{Access, Guard, GuardKind};

pub(super) fn plan(policy: &Policy, machine: &Machine<'_>, layout: &Layout) -> Result<Vec<Guard>, Error> {
    let mut guards = Guards { layout, found: BTreeMap::new() };
    guards.keep_out(machine)?;
    if machine.places.uid == 0 {
        guards.hide_roots_own("/etc".as_ref());
    }
    for file in machine.policy_files {
        guards.add(file, GuardKind::ReadOnly);
    }
    let files = &policy.filesystem;
    let hidden = files.deny_read.iter().map(|pattern| (&pattern.value, GuardKind::Hidden));
    let frozen = files.deny_write.iter().chain(&files.protected).map(|pattern| (&pattern.value, GuardKind::ReadOnly));
    for (pattern, kind) in hidden.chain(frozen) {
        guards.add_matches(pattern, kind);
    }
    Ok(guards.found.into_iter().map(|(path, kind)| Guard { path, kind }).collect())
}

struct Guards<'a> {
    layout: &'a Layout,
    found: BTreeMap<PathBuf, GuardKind>,
}

impl Guards<'_> {
    /// Guards what `path` leads to, and every shown tree below that.
    fn add(&mut self, path: &Path, kind: GuardKind) {
        let path = paths::resolve(path);
        let layout = self.layout;
        for path in layout.host_trees().filter(|tree| tree.starts_with(&path)).chain([path.as_path()]) {
            let Some((tree, access)) = layout.host_access(path).filter(|_| path.exists()) else { continue };
            let writable = access == Access::Write;
            let parents =
                path.ancestors().skip(1).take_while(|parent| writable && parent.starts_with(tree) && *parent != tree);
            let own = (writable || kind == GuardKind::Hidden).then_some((path, kind));
            for (path, kind) in parents.map(|parent| (parent, GuardKind::Pinned)).chain(own) {
                let strictest = self.found.entry(path.to_owned()).or_insert(kind);
                *strictest = kind.max(*strictest);
            }
        }
    }

    fn add_matches(&mut self, pattern: &PathPattern, kind: GuardKind) {
        let mut pending = vec![(pattern.prefix().to_owned(), 0)];
        while let Some((path, depth)) = pending.pop() {
            if pattern.matches(&path) {
                self.add(&path, kind);
            } else if pattern.max_depth().is_none_or(|most| depth < most) && (depth == 0 || !path.is_symlink()) {
                pending
                    .extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| (entry.path(), depth + 1)));
            }
        }
    }

    /// The buses, and Corral's own sockets, policies and state, stay out under any grant.
    fn keep_out(&mut self, machine: &Machine<'_>) -> Result<(), Error> {
        let places = machine.places;
        let mut kept_out: Vec<PathBuf> =
            ["/run/dbus", "/run/systemd", "/run/corral", "/var/lib/corral"].map(Into::into).into();
        kept_out.extend([&places.system_dir, &places.config_dir, &places.state_dir].map(Clone::clone));
        let runtime_dirs =
            [Some(format!("/run/user/{}", places.uid)), machine.env.get("XDG_RUNTIME_DIR").map(Into::into)];
        kept_out.extend(
            runtime_dirs.iter().flatten().flat_map(|dir| ["bus", "systemd"].map(|name| Path::new(dir).join(name))),
        );
        let addresses = ["DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"]
            .into_iter()
            .filter_map(|name| machine.env.get(name));
        kept_out.extend(
            addresses
                .flat_map(|address| address.split([';', ':', ',']))
                .filter_map(|part| Some(part.strip_prefix("path=")?.into())),
        );

        for kept_out in kept_out.iter().filter(|path| path.is_absolute()).map(|path| paths::resolve(path)) {
            if let Some(path) = self.layout.host_trees().find(|tree| tree.starts_with(&kept_out)) {
                return Err(Error::KeptOut { path: path.to_owned(), kept_out });
            }
            self.add(&kept_out, GuardKind::Hidden);
        }
        // A job that could make this directory would write the next session's policy.
        let config_dir = paths::resolve(&places.config_dir);
        if matches!(self.layout.host_access(&config_dir), Some((_, Access::Write))) {
            fs::create_dir_all(&config_dir).map_err(|cause| Error::Examine { path: config_dir.clone(), cause })?;
            self.add(&config_dir, GuardKind::Hidden);
        }
        Ok(())
    }

    /// Root's job has no capabilities, but it owns root's files. Those that others may not read are hidden.
    fn hide_roots_own(&mut self, directory: &Path) {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(metadata) if metadata.mode() & 0o004 == 0 => self.add(&entry.path(), GuardKind::Hidden),
                Ok(metadata) if metadata.is_dir() => self.hide_roots_own(&entry.path()),
                _ => {}
            }
        }
    }
}
