//! Finds protected paths that were not there at launch, when no guard could be put on them, and reports or moves them.
//!
//! Nothing tells us who made a file, so nothing is ever deleted.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{CWD, Mode, OFlags, RenameFlags, ResolveFlags};

use super::history::History;
use super::{Job, Session};
use crate::audit::{Event, NoticeKind};
use crate::git::{self, Kind, Repository, Route};
use crate::paths::resolve_with_links;
use crate::planner::{self, Hold, Planned, Survey};
use crate::policy::{NewProtected, Policy};

/// After a session this long, a thorough survey is not felt.
const LONG_SESSION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Sweep {
    /// The host's trees that the job can write. Empty if there is nothing to sweep.
    trees: Vec<PathBuf>,
    /// What was there at launch, or has been dealt with.
    known: BTreeSet<PathBuf>,
    repositories: Vec<PathBuf>,
    git_dirs: Vec<PathBuf>,
    tips: BTreeSet<String>,
    /// The launch's survey did not see everything.
    partial: bool,
    was_large: bool,
    started: Option<(Instant, SystemTime)>,
}

/// A path that needs looking into.
struct Find {
    path: PathBuf,
    /// Ordinary work never makes it, so it is moved under every policy.
    is_foul: bool,
}

/// It would be the same at every launch in a large tree, so only the log hears of it.
fn note_unfinished(session: &Session, when: &str) {
    let message = format!("the workspace is large, and only its top was searched for built-in protected names {when}");
    session.note(&Event::Notice { kind: NoticeKind::Survey, message });
}

/// A path that cannot be examined may well be there.
fn is_present(path: &Path) -> bool {
    path.try_exists().unwrap_or_else(|error| error.kind() != io::ErrorKind::NotADirectory)
}

/// Whether `path`, or anything in it, has been written since then.
fn has_changed(path: &Path, since: SystemTime) -> bool {
    let Ok(metadata) = path.symlink_metadata() else { return is_present(path) };
    let inside = metadata.is_dir().then(|| fs::read_dir(path).ok()).flatten();
    SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32) >= since
        || inside.into_iter().flatten().flatten().any(|entry| has_changed(&entry.path(), since))
}

impl Sweep {
    pub fn new(session: &Session, planned: &Planned, is_live: bool) -> Self {
        let survey = &planned.survey;
        if survey.unfinished && is_live {
            note_unfinished(session, "at launch, so deeper ones were not made read-only");
        }
        let present = survey.paths.keys().filter(|path| is_present(path)).chain(&survey.unreadable);
        let own = Repository::at(&session.places().cwd.join(".git"));
        let repositories = survey.repositories.iter().filter_map(|entry| Repository::at(entry));
        Self {
            trees: if is_live { planned.writable.clone() } else { Vec::new() },
            known: present.chain(planned.routes.iter().map(|route| &route.path)).cloned().collect(),
            git_dirs: repositories.map(|repository| repository.common_dir).collect(),
            repositories: survey.repositories.clone(),
            tips: own.as_ref().map(git::tips).unwrap_or_default(),
            partial: survey.unfinished,
            was_large: survey.is_large,
            // File times come from a coarser clock.
            started: Some((Instant::now(), SystemTime::now() - Duration::from_millis(10))),
        }
    }

    /// Deals with what must not wait: new files in the repositories that were there at launch.
    pub fn git_only(&mut self, session: &Session) -> Vec<String> {
        let repositories = if self.trees.is_empty() { &[][..] } else { &self.repositories };
        let finds = self.in_repositories(session, repositories);
        finds.into_iter().filter(|find| find.is_foul).map(|find| self.handle(session, find)).collect()
    }

    /// Looks everywhere. The job has ended.
    pub async fn everything(mut self, session: &Session) {
        let Some((started, since)) = self.started.filter(|_| !self.trees.is_empty()) else { return };
        let policy = session.policy();
        // If the tree was small at launch, it is the job that has made it large.
        let thorough = !self.was_large
            || started.elapsed() > LONG_SESSION
            || matches!(session.launch.request.job, Job::Agent { .. });
        let mut wanted = Policy::clone(&policy);
        // A new file that may not be read steers nothing, so it is not worth a second walk.
        wanted.filesystem.deny_read.retain(|pattern| pattern.value.is_literal());
        let survey = Survey::of(&wanted, &self.trees, |start| self.is_writable(start), thorough);
        if survey.unfinished {
            note_unfinished(session, "at the end, so a deeper one that appeared or changed is not reported");
        }
        let is_fresh = |path: &Path| has_changed(path, since);

        let plain = survey
            .paths
            .iter()
            .filter(|(_, hold)| **hold != Hold::Unreadable)
            .map(|(path, _)| path)
            .chain(&survey.unreadable);
        let plain = plain
            .filter(|path| is_present(path) && self.is_new(path))
            .map(|path| Find { path: path.clone(), is_foul: false });
        let mut finds: Vec<_> = plain.chain(self.in_repositories(session, &survey.repositories)).collect();
        finds.retain(|find| !self.partial || is_fresh(&find.path));
        // A bare repository has no guards, so its time is all that tells a new file from an old one.
        let bare =
            self.in_repositories(session, &survey.bare_repositories).into_iter().filter(|find| is_fresh(&find.path));
        finds.extend(bare.map(|find| Find { is_foul: false, ..find }));
        let rebases = survey.repositories.iter().filter_map(|entry| Repository::at(entry)?.pending_commands());
        finds.extend(rebases.filter(|path| is_fresh(path)).map(|path| Find { path, is_foul: false }));
        let history = finds.iter().any(|find| !find.is_foul).then(|| History::open(session, &self.tips)).flatten();
        for find in finds {
            let is_committed = match &history {
                Some(history) if !find.is_foul => history.has(&policy.anchors.workspace, &find.path).await,
                _ => false,
            };
            if !is_committed && self.is_new(&find.path) {
                self.handle(session, find);
            }
        }
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.trees.iter().any(|tree| path.starts_with(tree))
    }

    fn is_new(&self, path: &Path) -> bool {
        self.is_writable(path) && !path.ancestors().any(|above| self.known.contains(above))
    }

    fn in_repositories(&self, session: &Session, entries: &[PathBuf]) -> Vec<Find> {
        if entries.is_empty() {
            return Vec::new();
        }
        let own = planner::git_configuration(&session.launch.request.env, &session.places().home);
        let mut finds = Vec::new();
        for Route { path, kind } in Survey::routes(&session.policy(), entries, &own) {
            if path.symlink_metadata().is_ok() && self.is_new(&path) {
                let in_old_repository = self.git_dirs.iter().any(|directory| path.starts_with(directory));
                let is_foul =
                    matches!(kind, Kind::Hooks | Kind::CommonDir) || (kind == Kind::Config && in_old_repository);
                finds.extend(
                    git::dangers(&Route { path, kind }, &session.places().cwd)
                        .into_iter()
                        .map(|path| Find { path, is_foul }),
                );
            }
        }
        finds.retain(|find| self.is_new(&find.path));
        finds
    }

    fn handle(&mut self, session: &Session, Find { path, is_foul }: Find) -> String {
        let must_move = is_foul || session.policy().filesystem.new_protected_paths.value == NewProtected::Quarantine;
        let what = if self.partial { "appeared or changed" } else { "appeared" };
        let appeared =
            format!("{} {what} during the session, and programs outside the sandbox may obey it", path.display());
        let (kind, message) = match must_move.then(|| self.quarantine(session, &path)) {
            Some(Ok(place)) => {
                (NoticeKind::Quarantine, format!("WARNING: {appeared}. It was moved to {}", place.display()))
            }
            Some(Err(error)) => (
                NoticeKind::Protected,
                format!("WARNING: {appeared}. It could not be moved aside ({error}); do that before you go on"),
            ),
            None => (NoticeKind::Protected, format!("WARNING: {appeared}. Review it before you run anything there")),
        };
        // After a move, the name can appear again.
        self.known.extend((kind == NoticeKind::Protected).then_some(path));
        session.notice(kind, message.clone());
        message
    }

    /// Moves `path` or, if a link that the job could have made leads to it, that link.
    fn quarantine(&self, session: &Session, path: &Path) -> io::Result<PathBuf> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let (real_parent, links) = resolve_with_links(parent);
        let real = real_parent.join(name);
        let source = if self.is_writable(&real) {
            real
        } else {
            links.into_iter().find(|link| self.is_writable(link)).ok_or(io::ErrorKind::NotFound)?
        };
        let (parent, name) = source.parent().zip(source.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let from =
            rustix::fs::openat2(CWD, parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        // The job may have taken away our right to change the directory.
        let _ = parent.metadata().and_then(|metadata| match metadata.mode() & 0o300 {
            0o300 => Ok(()),
            _ => fs::set_permissions(
                format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&from)),
                std::os::unix::fs::PermissionsExt::from_mode(metadata.mode() | 0o300),
            ),
        });

        // A directory of its own for each, so that a link moved earlier cannot lead the next one astray.
        let unique = super::random_id::<4>()?;
        let store = session.places().state_dir.join("quarantine").join(&session.launch.id).join(&unique);
        DirBuilder::new().recursive(true).mode(0o700).create(&store)?;
        if rustix::fs::renameat_with(&from, name, CWD, store.join(name), RenameFlags::NOREPLACE).is_ok() {
            return Ok(store.join(name));
        }
        let _ = fs::remove_dir(store);
        let mut beside = name.to_owned();
        beside.push(format!(".quarantined-{unique}"));
        rustix::fs::renameat(&from, name, &from, &beside)?;
        Ok(parent.join(beside))
    }
}
