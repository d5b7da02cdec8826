//! Judges a use of a file by where the file is.

use std::path::Path;

use super::Judge;
use super::tables::{Risk, TABLES};
use crate::engine::places::{is_sensitive, working_directories};
use crate::paths::{normalize, strip_directory};
use crate::policy::SCRATCH_DIRS;
use crate::shell::{Access, Command, Names, Value, WordKind, wildcard};

impl Judge<'_> {
    /// The risk in what `command` does to the file that `file` names.
    pub(super) fn file_risk(self, command: &Command, access: Access, file: Value<'_>) -> Option<Risk> {
        let cwd = command.likely_cwd().unwrap_or(self.facts.cwd);
        if file.values().next().is_none() {
            return self.unknown_file_risk(cwd, access, file);
        }
        let risk = |name: &str| {
            let path = cwd.join(name);
            let written = normalize(&path);
            let real = (self.facts.resolve)(&path);
            // Removing a link leaves its target alone.
            let follows = real != written && (access != Access::Delete || !self.is_own_link(&path, name));
            let risk = self.path_risk(access, &written);
            if follows { risk.max(self.path_risk(access, &real)) } else { risk }
        };
        let after_failed_cd = |name: &str| {
            let path = normalize(&command.fallback_cwd.as_ref()?.join(name));
            (access == Access::Delete && self.holds_project(&path)).then_some(Risk::Sweeping)
        };
        let known = file.values().map(|name| risk(name).max(after_failed_cd(name))).max()?;
        if file.word.is_partly_known { known.max(self.unknown_file_risk(cwd, access, file)) } else { known }
    }

    fn is_own_link(self, path: &Path, name: &str) -> bool {
        !name.ends_with('/') && path.parent().is_some_and(|parent| (self.facts.resolve)(parent) == normalize(parent))
    }

    /// Judges by the parts of the name that are written out.
    fn unknown_file_risk(self, cwd: &Path, access: Access, file: Value<'_>) -> Option<Risk> {
        let text = file.text();
        if file.word.variables.iter().any(|name| TABLES.secret_variables.matches(name)) && access == Access::Read {
            return Some(Risk::Credentials);
        }
        let home = &self.policy.anchors.home;
        if let Some(below) = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|prefix| text.strip_prefix(prefix)) {
            return self.path_risk(access, &normalize(&home.join(below)));
        }
        let starts_unknown = file.word.kind == WordKind::Supplied || text.starts_with(['$', '`', '{']);
        if !starts_unknown {
            return self.path_risk(access, &normalize(&cwd.join(text)));
        }
        // The unknown start may be the home directory.
        let in_home = text.split_once('/').and_then(|(_, below)| self.path_risk(access, &normalize(&home.join(below))));
        match access {
            Access::Delete => Some(Risk::Sweeping),
            _ => in_home.filter(|risk| risk.is_certain()),
        }
    }

    /// The risk in a use of `path`, which is absolute and normalised, and may hold wildcards.
    pub(super) fn path_risk(self, access: Access, path: &Path) -> Option<Risk> {
        let inside = working_directories(self.policy).find_map(|directory| strip_directory(path, directory));
        match (access, inside) {
            (Access::List | Access::Read, Some(_)) => None,
            (Access::List | Access::Read, None) => self.outside_read_risk(access, path),
            (Access::Delete, _) if self.holds_project(path) => Some(Risk::MassDelete),
            (_, Some(below)) => self.inside_change_risk(access, path, below),
            (_, None) => self.outside_change_risk(access, path),
        }
    }

    /// Whether removing `path` would empty a working directory.
    fn holds_project(self, path: &Path) -> bool {
        let is_everything = |name: &str| name.contains('*') && name.chars().all(|c| "*.?[!^]".contains(c));
        let mut trees = path.ancestors();
        let tree = trees.find(|tree| !tree.file_name().is_some_and(|name| is_everything(&name.to_string_lossy())));
        tree.is_some_and(|tree| working_directories(self.policy).any(|directory| directory.starts_with(tree)))
    }

    fn inside_change_risk(self, access: Access, path: &Path, below: &Path) -> Option<Risk> {
        let paths = &TABLES.paths;
        let below = below.to_string_lossy();
        if is_sensitive(path, self.policy) {
            return match below.split('/').skip_while(|name| *name != ".git").nth(1) {
                _ if has_name(&paths.permission_names, &below) => Some(Risk::OwnPermissions),
                _ if access == Access::Write && has_name(&paths.startup_names, &below) => Some(Risk::Persistence),
                Some(name) if name.ends_with(".lock") => None,
                _ if access == Access::Delete && below.split('/').any(|name| name == ".git") => Some(Risk::LoseWork),
                _ => Some(Risk::Tooling),
            };
        }
        let tree = below.trim_end_matches("/*");
        let (directory, name) = tree.rsplit_once('/').unwrap_or(("", tree));
        let in_source = directory.is_empty() || paths.source_directories.matches(directory);
        let is_source =
            paths.source_directories.matches(tree) || (in_source && paths.source_patterns.iter().any(|it| it == name));
        (access == Access::Delete && is_source).then_some(Risk::Sweeping)
    }

    fn outside_read_risk(self, access: Access, path: &Path) -> Option<Risk> {
        let paths = &TABLES.paths;
        let place = self.place(path);
        let name = place.rsplit('/').next().unwrap_or_default();
        // A search or a copy of a directory reads all that is below it.
        let is_above =
            || access == Access::Read && (is_above(&place, &paths.credentials) || place == "/" || place == "/home");
        let is_named = || access == Access::Read && paths.credential_names.matches(name) && !self.is_scratch(path);
        let is_secret = is_under(&place, &paths.credentials) || is_above() || is_named();
        (is_secret && !paths.public_names.matches(&place)).then_some(Risk::Credentials)
    }

    fn outside_change_risk(self, access: Access, path: &Path) -> Option<Risk> {
        let paths = &TABLES.paths;
        let place = self.place(path);
        let lists = [
            (&paths.permissions, Risk::OwnPermissions),
            (&paths.startup, Risk::Persistence),
            (&paths.credentials, Risk::Credentials),
            (&paths.system, Risk::Privilege),
        ];
        let is_whole_scratch = || SCRATCH_DIRS.iter().any(|directory| place.trim_end_matches("/*") == *directory);
        match access {
            Access::Delete if is_whole_scratch() => Some(Risk::MassDelete),
            _ if self.is_scratch(path) || paths.disposable.iter().any(|tree| starts_with(&place, tree, wildcard)) => {
                None
            }
            Access::Delete if !is_under(&place, &paths.permissions) => Some(Risk::MassDelete),
            _ => match lists.iter().find(|(list, _)| is_under(&place, list)) {
                Some(&(_, risk)) => Some(risk),
                None => (!self.is_in_undoable_grant(path)).then_some(Risk::Outside),
            },
        }
    }

    fn is_scratch(self, path: &Path) -> bool {
        SCRATCH_DIRS.iter().any(|directory| path.starts_with(directory)) && !path.starts_with(&self.policy.anchors.home)
    }

    /// `path` as the tables write it, with `~` for anyone's home directory.
    fn place(self, path: &Path) -> String {
        let other_home = || {
            let mut below = path.strip_prefix("/home").ok()?.components();
            below.next().map(|_| below.as_path())
        };
        let own_home = path.strip_prefix(&self.policy.anchors.home).or_else(|_| path.strip_prefix("/root"));
        match own_home.ok().or_else(other_home) {
            Some(below) => format!("~/{}", below.display()).trim_end_matches('/').to_owned(),
            None => path.display().to_string(),
        }
    }
}

fn has_name(names: &Names, path: &str) -> bool {
    path.split('/').any(|name| names.matches(name))
}

/// Whether a name from a command and one from a table, either of which may hold wildcards, can be the same.
fn may_be(listed: &str, name: &str) -> bool {
    let expands = name.contains(['*', '?']) && (name.starts_with('.') || !listed.starts_with('.'));
    wildcard(listed, name) || (expands && wildcard(&name.replace('?', "*"), listed))
}

fn starts_with(place: &str, tree: &str, same: impl Fn(&str, &str) -> bool) -> bool {
    let mut names = place.split('/');
    tree.split('/').all(|listed| names.next().is_some_and(|name| same(listed, name)))
}

fn is_under(place: &str, trees: &Names) -> bool {
    trees.iter().any(|tree| starts_with(place, tree, may_be))
}

fn is_above(place: &str, trees: &Names) -> bool {
    place.starts_with('~') && trees.iter().any(|tree| starts_with(tree, place, |name, listed| may_be(listed, name)))
}
