//! Says who makes the changes in each writable part of a sandbox.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::os_text::any_path;
use crate::paths::strip_directory;
use crate::plan::{Access, GuardKind, Locker, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The host's files. The broker changes them, as far as the supervisor agrees.
    Host,
    /// The sandbox's own files, around a tree of the host's. A Landlock rule here would cover that too, so the broker
    /// changes these as well.
    Around,
    /// The sandbox's own files, which the job changes itself.
    Direct,
    /// Nobody can change it, and the supervisor hears of each attempt.
    Observed,
    /// The directory around the plan's locker.
    Locker,
    /// The host's files, which were granted for a while. A program may still have a directory there open.
    Revoked,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tree {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub kind: Kind,
    pub device: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Trees {
    /// The deepest come first.
    all: Vec<Tree>,
    pub(super) locker: Option<Locker>,
}

impl Trees {
    /// The plan's mounts must be in place.
    pub fn of(plan: &Plan) -> io::Result<Self> {
        let mut trees = Self { all: Vec::new(), locker: plan.locker.clone() };
        if !plan.has_broker() {
            return Ok(trees);
        }
        if let Some(around) = plan.locker.as_ref().and_then(|locker| locker.path.parent()) {
            trees.add(around, Kind::Locker)?;
        }
        for path in &plan.brokered {
            trees.add(path, Kind::Host)?;
        }
        for grant in plan.grants.iter().filter(|grant| grant.access == Access::Write) {
            let is_around = plan.brokered.iter().chain(&plan.around_grafts).any(|tree| tree.starts_with(&grant.path));
            trees.add(&grant.path, if is_around { Kind::Around } else { Kind::Direct })?;
        }
        for guard in plan.guards.iter().chain(&plan.inherited_guards) {
            if matches!(guard.kind, GuardKind::Replaced { writable: true, .. }) {
                trees.add(&guard.path, Kind::Direct)?;
            }
        }
        for path in &plan.observed {
            trees.add(path, Kind::Observed)?;
        }
        trees.all.sort_by_key(|tree| std::cmp::Reverse(tree.path.as_os_str().len()));
        Ok(trees)
    }

    /// The first kind that a path is given stays. A guard may have hidden the path.
    fn add(&mut self, path: &Path, kind: Kind) -> io::Result<()> {
        let device = match rustix::fs::lstat(path) {
            Ok(found) => found.st_dev,
            Err(rustix::io::Errno::NOENT | rustix::io::Errno::ACCESS) => return Ok(()),
            Err(errno) => return Err(errno.into()),
        };
        // Landlock must have no rule on any of the host's directories.
        let is_hosts = |tree: &Tree| tree.kind == Kind::Host && tree.device == device;
        let is_taken =
            self.all.iter().any(|tree| tree.path == path) || (kind == Kind::Direct && self.around(path).any(is_hosts));
        if !is_taken {
            self.all.push(Tree { path: path.to_owned(), kind, device });
        }
        Ok(())
    }

    pub(super) fn graft(&mut self, path: PathBuf, kind: Kind) {
        self.all.retain(|tree| tree.path != path && !(tree.kind == Kind::Revoked && tree.path.starts_with(&path)));
        let place = self.all.partition_point(|tree| tree.path.as_os_str().len() > path.as_os_str().len());
        self.all.insert(place, Tree { path, kind, device: 0 });
    }

    /// The trees that `path` is in, the innermost first.
    pub(super) fn around(&self, path: &Path) -> impl Iterator<Item = &Tree> {
        self.all.iter().filter(move |tree| strip_directory(path, &tree.path).is_some())
    }

    pub(super) fn kind_of(&self, path: &Path) -> Option<Kind> {
        self.around(path).next().map(|tree| tree.kind)
    }

    /// Whether `path` is in the same directory as one of the host's trees.
    pub(super) fn is_beside_host(&self, path: &Path) -> bool {
        self.all.iter().any(|tree| tree.kind == Kind::Host && tree.path.parent() == path.parent())
    }

    /// Whether the broker makes the changes at `path`.
    pub fn is_brokered(&self, path: &Path) -> bool {
        matches!(self.kind_of(path), Some(Kind::Host | Kind::Around))
    }
}
