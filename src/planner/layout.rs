//! Collects what a sandbox shows, in any order, and turns it into mounts and Landlock rules.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::Error;
use crate::paths;
use crate::sandbox::{Access, Grant, Mount, OWN_DIR, Source};

#[derive(Debug, Default)]
pub(super) struct Layout {
    /// Paths sort with a parent before its children, which is the order to mount them in.
    entries: BTreeMap<PathBuf, Source>,
    /// Each symlink on the way to a shown path, with that path and its access.
    followed: Vec<(PathBuf, PathBuf, Access)>,
}

impl Layout {
    pub fn put(&mut self, target: impl Into<PathBuf>, source: Source) {
        self.entries.insert(target.into(), source);
    }

    /// Puts a copy in a file's place, unless that very file has been granted.
    pub fn put_copy(&mut self, target: PathBuf, text: String) {
        if !matches!(self.entries.get(&target), Some(Source::Host(..))) {
            self.put(target, Source::Text(text));
        }
    }

    /// Shows a host path in its own place, with the symlinks that lead to it. A missing path shows nothing.
    pub fn show(&mut self, path: &Path, access: Access) {
        let (real, links) = paths::resolve_with_links(path);
        if real.exists() {
            for link in links {
                self.show_entry(&link, access);
                self.followed.push((link, real.clone(), access));
            }
            self.show_entry(&real, access);
        }
    }

    /// Like [`Self::show`] for a path whose parent leads through no symlink. If it is one itself, only the link is shown.
    pub fn show_entry(&mut self, path: &Path, access: Access) {
        let Ok(kind) = path.symlink_metadata().map(|metadata| metadata.file_type()) else { return };
        if kind.is_symlink()
            && let Ok(to) = fs::read_link(path)
        {
            self.entries.entry(path.to_owned()).or_insert(Source::Symlink(to));
            return;
        }
        let access = if kind.is_char_device() && access == Access::Write { Access::Device } else { access };
        if !matches!(self.entries.get(path), Some(Source::Host(from, earlier)) if from == path && *earlier >= access) {
            self.put(path, Source::Host(path.to_owned(), access));
        }
    }

    /// The access that the sandbox has to the host's own `path`, with the top of the tree that gives it.
    pub fn host_access(&self, path: &Path) -> Option<(&Path, Access)> {
        let entries = path.ancestors().filter_map(|ancestor| self.entries.get_key_value(ancestor));
        let mut found: Option<(&Path, Access)> = None;
        for (target, source) in entries {
            match source {
                Source::Symlink(_) => {}
                Source::Host(from, access) if from == target => {
                    found = found.filter(|(_, below)| below > access).or(Some((target, *access)));
                }
                _ => break,
            }
        }
        found
    }

    /// The host's trees that are shown in their own place.
    pub fn host_trees(&self) -> impl Iterator<Item = &Path> {
        let own_place =
            |(target, source): &(&PathBuf, &Source)| matches!(source, Source::Host(from, _) if from == *target);
        self.entries.iter().filter(own_place).map(|(target, _)| target.as_path())
    }

    /// The tops of the host's trees that can be written.
    pub fn writable_trees(&self) -> Vec<PathBuf> {
        self.host_trees()
            .filter(|tree| self.host_access(tree) == Some((tree, Access::Write)))
            .map(Path::to_owned)
            .collect()
    }

    pub fn finish(self) -> Result<(Vec<Mount>, Vec<Grant>), Error> {
        self.refuse_untrusted_links()?;
        let mut mounts = Vec::new();
        let mut grants = vec![Grant { path: OWN_DIR.into(), access: Access::Read, execute: true }];
        for (target, source) in &self.entries {
            let around = target.parent().and_then(|parent| self.host_access(parent)).map(|(_, access)| access);
            let access = match source {
                Source::Symlink(_) | Source::Directory if around.is_some() => continue,
                // A read grant inside a writable tree must not make that part read-only.
                Source::Host(from, access) if from == target && around >= Some(*access) => continue,
                Source::Host(_, access) | Source::Borrowed(access) => Some(*access),
                Source::Memory { .. } | Source::Overlay(_) => Some(Access::Write),
                Source::Text(_) if around.is_some() || target.starts_with(OWN_DIR) => None,
                Source::Text(_) | Source::Proc => Some(Access::Read),
                Source::Terminals => Some(Access::Device),
                Source::Listener => Some(Access::Socket),
                Source::Inside(_)
                | Source::Symlink(_)
                | Source::Mirror { .. }
                | Source::Cache { .. }
                | Source::Directory
                | Source::NoExec
                | Source::Seed(_)
                | Source::Script(_) => None,
            };
            grants.extend(access.map(|access| Grant {
                path: target.clone(),
                access,
                execute: access <= Access::Write,
            }));
            mounts.push(Mount { target: target.clone(), source: source.clone() });
        }
        Ok((mounts, grants))
    }

    /// An earlier job may have made a link in a writable tree, to steer a grant towards something else.
    fn refuse_untrusted_links(&self) -> Result<(), Error> {
        for (link, target, access) in &self.followed {
            let Some((tree, Access::Write)) = link.parent().and_then(|parent| self.host_access(parent)) else {
                continue;
            };
            let around = target.parent().and_then(|parent| self.host_access(parent));
            if target != tree && around.is_none_or(|(_, given)| given < *access) {
                return Err(Error::UntrustedLink { link: link.clone(), target: target.clone() });
            }
        }
        Ok(())
    }
}
