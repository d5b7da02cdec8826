//! Chooses the guards that hide, freeze and pin paths inside the trees that a sandbox shows.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::protection::{Protection, Restriction};
use super::survey::{Survey, Wanted, hard_links, roots_of};
use super::{Error, Machine};
use crate::policy::{Places, Policy};
use crate::sandbox::{Access, Guard, GuardKind};
use crate::{git, paths};

pub(super) struct Guards<'a> {
    layout: &'a Layout,
    found: BTreeMap<PathBuf, GuardKind>,
}

fn is_pythons_roots(path: &Path) -> bool {
    path.ends_with("certifi/cacert.pem")
        && !path.is_symlink()
        && git::read(path).is_some_and(|text| memchr::memmem::find(&text, b"PRIVATE KEY").is_none())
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
        Ok(guards)
    }

    /// Hides what may not be read. Wildcards are looked for in `trees`, and below any other start that is shown.
    pub fn hide(&mut self, policy: &Policy, trees: &[PathBuf]) {
        let denials = policy.filesystem.deny_read.iter();
        let wanted: Vec<_> = denials.map(|entry| Wanted { pattern: entry.value.clone(), is_built_in: false }).collect();
        let survey = Survey::of(&wanted, |wanted| {
            let is_shown = self.layout.host_access(&paths::resolve(wanted.pattern.prefix())).is_some();
            roots_of(&wanted.pattern, trees, is_shown)
        });
        // `*.pem` is meant for keys, and no Python program would reach a server without these roots.
        let is_denied =
            |(path, number): &(&PathBuf, &usize)| wanted[**number].pattern.is_literal() || !is_pythons_roots(path);
        for path in survey
            .paths
            .iter()
            .filter(is_denied)
            .map(|(path, _)| path)
            .chain(&survey.unreadable)
            .chain(&policy.setup.credentials)
        {
            self.add(path, GuardKind::Hidden);
        }
        // A mount holds one name of a file.
        let hidden = self.hidden();
        for (path, ()) in hard_links(hidden.iter().map(|path| (path.as_path(), ())), trees) {
            self.add(&path, GuardKind::Hidden);
        }
    }

    pub fn hidden(&self) -> Vec<PathBuf> {
        self.found.iter().filter(|(_, kind)| **kind == GuardKind::Hidden).map(|(path, _)| path.clone()).collect()
    }

    /// Does with read-only mounts what the file broker would have done, for the paths that exist.
    pub fn stand_in_for_broker(&mut self, protection: &Protection) {
        for path in protection.found.iter().chain(&protection.unreadable) {
            // A guard waits for a missing path, and a branch switch may bring a protected one and take it away again.
            let is_denied = protection.rule_for(path).is_some_and(|rule| rule.restriction > Restriction::Protected);
            if is_denied || !path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                self.add(path, GuardKind::ReadOnly);
            }
        }
        for route in protection.routes.iter().filter(|route| route.path.symlink_metadata().is_ok()) {
            let is_link_to_repository = route.kind == git::Kind::Link && route.path.is_dir();
            self.add(&route.path, if is_link_to_repository { GuardKind::Pinned } else { GuardKind::ReadOnly });
        }
        for link in &protection.links {
            self.add(link, GuardKind::Pinned);
        }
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
