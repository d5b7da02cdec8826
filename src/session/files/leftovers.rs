//! Reports, or moves aside, what a job has left for programs outside to obey: a rebase with commands still to run and,
//! where no broker could refuse them, new protected paths.
//!
//! Without a broker nothing tells who made a file, so nothing is ever deleted.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, RenameFlags, ResolveFlags};

use crate::audit::NoticeKind;
use crate::git::ledger::{Ledger, Standing};
use crate::git::settings::Settings;
use crate::git::{self, Kind};
use crate::planner::Protection;
use crate::policy::NewProtected;
use crate::session::{Session, random_id};

/// For each sandbox without a broker: what was protected at its launch, and which of those paths were there.
#[derive(Default)]
pub struct Leftovers(RefCell<Vec<(Protection, BTreeSet<PathBuf>)>>);

/// The protected paths that exist, each with whether ordinary work never makes it.
fn present(protection: &Protection) -> BTreeMap<PathBuf, bool> {
    let mut paths = BTreeMap::new();
    for path in protection.found.iter().chain(&protection.links).chain(&protection.unreadable) {
        paths.insert(path.clone(), false);
    }
    for route in protection
        .routes
        .iter()
        .filter(|route| matches!(route.kind, Kind::Hooks | Kind::Config | Kind::CommonDir | Kind::Link))
    {
        if route.destination().is_some_and(|destination| protection.tree_of(&destination).is_none()) {
            paths.insert(route.path.clone(), true);
        }
        for danger in git::dangers(route, &protection.scope.policy.anchors.workspace) {
            paths.insert(danger, route.path.iter().any(|name| name == ".git"));
        }
    }
    paths.retain(|path, _| protection.tree_of(path).is_some() && path.symlink_metadata().is_ok());
    paths
}

impl Leftovers {
    pub fn expect(&self, protection: Protection) {
        let mut known: BTreeSet<_> = present(&protection).into_keys().collect();
        known.extend(protection.routes.iter().map(|route| route.path.clone()).filter(|path| path.is_file()));
        self.0.borrow_mut().push((protection, known));
    }

    pub fn report(&self, session: &Session, rebases: Vec<PathBuf>) {
        let mut new: BTreeMap<_, _> = rebases.into_iter().map(|path| (path, false)).collect();
        for (protection, known) in self.0.take() {
            match Protection::search(protection.scope) {
                Ok(now) => {
                    new.extend(present(&now).into_iter().filter(|(path, _)| !known.contains(path)));
                    let configurations = now.routes.iter().filter(|route| route.kind == Kind::Config);
                    for route in configurations.filter(|route| !known.contains(&route.path) && route.path.is_file()) {
                        if let Err(error) = note_addresses(session, &route.path) {
                            let message =
                                format!("WARNING: cannot note the remotes of {}: {error}", route.path.display());
                            session.log.notice(NoticeKind::Protected, message);
                        }
                    }
                }
                Err(error) => session.log.notice(NoticeKind::Protected, format!("WARNING: {error}")),
            }
        }
        let quarantines = session.policy().filesystem.new_protected_paths.value == NewProtected::Quarantine;
        for (path, is_dangerous) in new {
            let appeared = format!(
                "WARNING: {} appeared during the session, and programs outside the sandbox may obey it",
                path.display()
            );
            match (is_dangerous || quarantines).then(|| quarantine(session, &path)) {
                Some(Ok(place)) => session
                    .log
                    .notice(NoticeKind::Quarantine, format!("{appeared}. It was moved to {}", place.display())),
                Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => {}
                Some(Err(error)) => {
                    session.log.notice(
                        NoticeKind::Protected,
                        format!("{appeared}. It could not be moved aside ({error}); do that before you go on"),
                    );
                }
                None => session
                    .log
                    .notice(NoticeKind::Protected, format!("{appeared}. Review it before you run anything there")),
            }
        }
    }
}

/// Takes the remotes of a new repository for a job's, so that no session lends the user's login for them.
fn note_addresses(session: &Session, configuration: &Path) -> io::Result<()> {
    let ledger = Ledger::of(&session.places().state_dir, configuration.parent().unwrap_or(configuration))?;
    for entry in Settings::of_file(configuration).addresses() {
        ledger.note_address(&entry.value, Standing::AddedByJob)?;
    }
    Ok(())
}

/// Returns where it went.
fn quarantine(session: &Session, path: &Path) -> io::Result<PathBuf> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let from =
        rustix::fs::openat2(CWD, parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    // A directory of its own for each, so that a link moved earlier cannot lead the next one astray.
    let unique = random_id::<4>()?;
    let store = session.places().state_dir.join("quarantine").join(&session.launch.id).join(&unique);
    DirBuilder::new().recursive(true).mode(0o700).create(&store)?;
    if rustix::fs::renameat_with(&from, name, CWD, store.join(name), RenameFlags::NOREPLACE).is_ok() {
        return Ok(store.join(name));
    }
    let _ = std::fs::remove_dir(store);
    let mut beside = name.to_owned();
    beside.push(format!(".quarantined-{unique}"));
    rustix::fs::renameat(&from, name, &from, &beside)?;
    Ok(parent.join(beside))
}
