//! Turns what a survey found into the guards that hide, freeze and pin paths inside the trees that a sandbox shows.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::layout::Layout;
use super::survey::{Hold, Survey};
use super::walk::{Gaps, walk};
use super::{Error, Machine};
use crate::paths;
use crate::policy::Places;
use crate::sandbox::{Access, Guard, GuardKind};

pub(super) struct Guards<'a> {
    layout: &'a Layout,
    found: BTreeMap<PathBuf, GuardKind>,
}

impl<'a> Guards<'a> {
    /// Starts with what holds under every policy.
    pub fn new(layout: &'a Layout, machine: &Machine<'_>) -> Result<Self, Error> {
        let mut guards = Self { layout, found: BTreeMap::new() };
        guards.keep_out(machine)?;
        if machine.places.uid == 0 {
            for directory in ["/etc", "/usr/local/etc"] {
                guards.hide_roots_own(directory.as_ref());
            }
            // These describe the host's kernel, and are the same in every /proc.
            let kernels = fs::read_dir("/proc").into_iter().flatten().flatten().filter(|entry| {
                !entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit)
                    && entry.metadata().is_ok_and(|metadata| metadata.mode() & 0o004 == 0)
            });
            guards.found.extend(kernels.map(|entry| (entry.path(), GuardKind::Hidden)));
        }
        for file in machine.frozen {
            guards.add(file, GuardKind::ReadOnly);
        }
        Ok(guards)
    }

    pub fn add_survey(&mut self, survey: &Survey, denies_by_wildcard: bool) {
        for (path, hold) in &survey.paths {
            match hold {
                Hold::Unreadable => self.add(path, GuardKind::Hidden),
                Hold::Unwritable => self.add(path, GuardKind::ReadOnly),
                // A branch switch may bring it, and take it away again.
                _ if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) => {}
                Hold::Protected => self.add_with_links(path),
            }
        }
        let kind = if denies_by_wildcard { GuardKind::Hidden } else { GuardKind::ReadOnly };
        for directory in &survey.unreadable {
            self.add(directory, kind);
        }
    }

    /// Freezes a file, or a directory and what the links in it lead to.
    pub fn add_with_links(&mut self, path: &Path) {
        self.add(path, GuardKind::ReadOnly);
        walk(path, 3, 1000, &mut Gaps::default(), |entry| {
            if entry.kind == FileType::Symlink {
                self.add(&entry.path(), GuardKind::ReadOnly);
            }
            entry.kind == FileType::Directory
        });
    }

    /// Guards what `path` leads to and every shown tree below that, and pins the links on the way.
    pub fn add(&mut self, path: &Path, kind: GuardKind) {
        let (mut real, links) = paths::resolve_with_links(path);
        // A job can make its own directory searchable again, or reach a path that is too long in steps. So the guard
        // goes on the last directory that we can reach.
        while real
            .symlink_metadata()
            .is_err_and(|error| matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidFilename))
            && real.pop()
        {}
        let layout = self.layout;
        // A guard on a missing path waits for it.
        let targets = layout.host_trees().filter(|tree| tree.starts_with(&real)).chain([&*real]);
        for (path, kind) in
            targets.map(|path| (path, kind)).chain(links.iter().map(|link| (&**link, GuardKind::Pinned)))
        {
            let Some((tree, access)) = layout.host_access(path) else { continue };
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

    /// Whether a job could write the host's `path`, which is free of symlinks.
    pub fn leaves_writable(&self, path: &Path) -> bool {
        matches!(self.layout.host_access(path), Some((_, Access::Write)))
            && path.ancestors().all(|above| self.found.get(above).is_none_or(|kind| *kind == GuardKind::Pinned))
    }

    /// A mount holds one name of a file. Its other names in `trees` get the same guard.
    pub fn add_hard_links(&mut self, trees: &[PathBuf]) {
        let mut shared = BTreeMap::new();
        for (path, kind) in self.found.iter().filter(|(_, kind)| **kind != GuardKind::Pinned) {
            let mut note = |file: &Path| {
                if let Ok(metadata) = file.symlink_metadata()
                    && metadata.is_file()
                    && metadata.nlink() > 1
                {
                    shared.insert(metadata.ino(), (metadata.dev(), (*kind).max(GuardKind::ReadOnly)));
                }
            };
            note(path);
            walk(path, 2, 200, &mut Gaps::default(), |entry| {
                note(&entry.path());
                entry.kind == FileType::Directory
            });
        }
        if shared.is_empty() {
            return;
        }
        for tree in trees {
            walk(tree, usize::MAX, usize::MAX, &mut Gaps::default(), |entry| {
                let is_same = |(device, _): &&(u64, GuardKind)| {
                    entry.path().symlink_metadata().is_ok_and(|metadata| metadata.dev() == *device)
                };
                if let Some((_, kind)) = shared.get(&entry.inode).filter(is_same) {
                    self.add(&entry.path(), *kind);
                }
                entry.kind == FileType::Directory
            });
        }
    }

    /// The guards, parents first, without those that a stricter one above makes pointless.
    pub fn finish(self) -> Vec<Guard> {
        let is_needed = |(path, kind): &(&PathBuf, &GuardKind)| {
            let above = path.ancestors().skip(1).filter_map(|above| self.found.get(above)).max();
            above.is_none_or(|above| *above == GuardKind::Pinned || above < *kind)
        };
        self.found.iter().filter(is_needed).map(|(path, kind)| Guard { path: path.clone(), kind: *kind }).collect()
    }

    /// The buses, and Corral's own sockets, policies and state, stay out under any grant.
    fn keep_out(&mut self, machine: &Machine<'_>) -> Result<(), Error> {
        let places = machine.places;
        for kept_out in kept_out(places) {
            if let Some(path) = self.layout.host_trees().find(|tree| tree.starts_with(&kept_out)) {
                return Err(Error::KeptOut { path: path.to_owned(), kept_out });
            }
            if self.layout.host_access(&kept_out).is_some() && (kept_out.exists() || !kept_out.starts_with("/etc")) {
                self.add(&kept_out, GuardKind::Hidden);
            }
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
            match entry.file_type().ok().filter(|kind| !kind.is_symlink()).and_then(|_| entry.metadata().ok()) {
                Some(metadata) if metadata.mode() & 0o004 == 0 => self.add(&entry.path(), GuardKind::Hidden),
                Some(metadata) if metadata.is_dir() => self.hide_roots_own(&entry.path()),
                _ => {}
            }
        }
    }
}

/// The buses, and Corral's policies and state: what no sandbox sees under any grant.
pub fn kept_out(places: &Places) -> Vec<PathBuf> {
    let variable = |name| places.variable(name).and_then(OsStr::to_str);
    let mut kept_out: BTreeSet<PathBuf> =
        ["/run/dbus", "/run/systemd", "/run/corral", "/run/corral-launcher", "/run/credentials", "/var/lib/corral"]
            .map(Into::into)
            .into();
    kept_out.extend([&places.system_dir, &places.config_dir, &places.state_dir].map(Clone::clone));
    let runtime_dirs = [Some(format!("/run/user/{}", places.uid)), variable("XDG_RUNTIME_DIR").map(Into::into)];
    kept_out.extend(
        runtime_dirs
            .iter()
            .flatten()
            .flat_map(|dir| ["bus", "systemd", "corral"].map(|name| Path::new(dir).join(name))),
    );
    let addresses = ["DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"].into_iter().filter_map(variable);
    kept_out.extend(
        addresses
            .flat_map(|address| address.split([';', ':', ',']))
            .filter_map(|part| Some(part.strip_prefix("path=")?.into())),
    );

    kept_out.iter().filter(|path| path.is_absolute()).map(|path| paths::resolve(path)).collect()
}
