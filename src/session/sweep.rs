//! Finds protected paths that were not there at launch, when no guard could be put on them, and reports or moves them.
//!
//! Nothing tells us who made a file, so nothing is ever deleted.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{CWD, Mode, OFlags, RenameFlags, ResolveFlags};

use super::history::History;
use super::{Job, Session};
use crate::audit::{Event, NoticeKind};
use crate::git::{self, Kind, Repository};
use crate::paths::{resolve, resolve_with_links};
use crate::planner::{self, Hold, Planned, Survey};
use crate::policy::{NewProtected, Policy};

/// After a session this long, a thorough survey is not felt.
const LONG_SESSION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Sweep {
    /// The host's trees that the job can write. Empty if there is nothing to sweep.
    trees: Vec<PathBuf>,
    /// The workspace, if the job writes to an overlay of it and not to the host's.
    overlaid: Option<PathBuf>,
    /// What was there at launch.
    known: BTreeSet<PathBuf>,
    /// What has been warned of and left in its place.
    reported: BTreeSet<PathBuf>,
    repositories: Vec<PathBuf>,
    git_dirs: Vec<PathBuf>,
    /// Each `.git` file or the like, with where it led at launch.
    pointers: BTreeSet<(PathBuf, PathBuf)>,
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
    session.log.note(&Event::Notice { kind: NoticeKind::Survey, message });
}

/// A path that cannot be examined may well be there.
fn is_present(path: &Path) -> bool {
    path.try_exists().unwrap_or_else(|error| error.kind() != io::ErrorKind::NotADirectory)
}

fn was_written(metadata: &Metadata, since: SystemTime) -> bool {
    SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32) >= since
}

/// Whether `path`, or anything in it, has been written since then.
fn has_changed(path: &Path, since: SystemTime) -> bool {
    let Ok(metadata) = path.symlink_metadata() else { return is_present(path) };
    let inside = metadata.is_dir().then(|| fs::read_dir(path).ok()).flatten();
    was_written(&metadata, since)
        || inside.into_iter().flatten().flatten().any(|entry| has_changed(&entry.path(), since))
}

impl Sweep {
    pub fn new(session: &Session, planned: &Planned, is_live: bool) -> Self {
        let survey = &planned.survey;
        if survey.unfinished && is_live {
            note_unfinished(session, "at launch, so deeper ones were not made read-only");
        }
        let present = survey.paths.keys().filter(|path| is_present(path)).chain(&survey.unreadable);
        let workspace = &session.places().cwd;
        let own = Repository::at(&session.policies.first.setup.repository.as_ref().unwrap_or(workspace).join(".git"));
        // One that appears at the top would count at the next launch, so that place is watched even if it is empty.
        let watched: BTreeSet<_> = survey.repositories.iter().cloned().chain([workspace.join(".git")]).collect();
        let repositories = survey.repositories.iter().filter_map(|entry| Repository::at(entry));
        Self {
            trees: planned.writable.iter().filter(|tree| is_live || !tree.starts_with(workspace)).cloned().collect(),
            overlaid: (!is_live).then(|| workspace.clone()),
            known: present.chain(planned.routes.iter().map(|route| &route.path)).cloned().collect(),
            reported: BTreeSet::new(),
            git_dirs: repositories.map(|repository| repository.common_dir).collect(),
            pointers: planned
                .routes
                .iter()
                .filter_map(|route| Some((route.path.clone(), route.destination()?)))
                .collect(),
            repositories: watched.into_iter().collect(),
            tips: own.as_ref().map(git::tips).unwrap_or_default(),
            partial: survey.unfinished && is_live,
            was_large: survey.is_large,
            // File times come from a coarser clock.
            started: Some((Instant::now(), SystemTime::now() - Duration::from_millis(10))),
        }
    }

    /// Deals with what must not wait: new files in the repositories that were there at launch.
    pub fn git_only(&mut self, session: &Session) -> Vec<String> {
        let finds = if self.trees.is_empty() { Vec::new() } else { self.in_repositories(session, &self.repositories) };
        finds.into_iter().filter(|find| find.is_foul).filter_map(|find| self.handle(session, find)).collect()
    }

    /// Looks everywhere. The job has ended.
    pub async fn everything(mut self, session: &Session) {
        let Some((started, since)) = self.started.filter(|_| !self.trees.is_empty()) else { return };
        let mut in_old = self.in_repositories(session, &self.repositories);
        let foul: Vec<_> = in_old.extract_if(.., |find| find.is_foul).collect();
        let was_clean = foul.is_empty();
        foul.into_iter().for_each(|find| drop(self.handle(session, find)));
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
        let is_unchanged = was_clean && survey.repositories == self.repositories;
        let in_all = if is_unchanged { in_old } else { self.in_repositories(session, &survey.repositories) };
        let mut finds: Vec<_> = plain.chain(in_all).collect();
        finds.retain(|find| !self.partial || is_fresh(&find.path));
        // A bare repository has no guards, so its time is all that tells a new file from an old one.
        let bare = Some(&survey.bare_repositories).filter(|bare| !bare.is_empty());
        let bare =
            bare.into_iter().flat_map(|bare| self.in_repositories(session, bare)).filter(|find| is_fresh(&find.path));
        finds.extend(bare.map(|find| Find { is_foul: false, ..find }));
        let rebases = survey.repositories.iter().filter_map(|entry| Repository::at(entry)?.pending_commands());
        finds.extend(
            rebases.filter(|path| self.is_new(path) && is_fresh(path)).map(|path| Find { path, is_foul: false }),
        );
        let history = finds.iter().any(|find| !find.is_foul).then(|| History::open(session, &self.tips)).flatten();
        for find in finds {
            let is_committed = match &history {
                Some(history) if !find.is_foul => history.has(&policy.anchors.workspace, &find.path).await,
                _ => false,
            };
            if !is_committed {
                self.handle(session, find);
            }
        }
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.trees.iter().any(|tree| path.starts_with(tree)) && !self.overlaid.iter().any(|tree| path.starts_with(tree))
    }

    fn is_new(&self, path: &Path) -> bool {
        self.is_writable(path) && !path.ancestors().any(|above| self.known.contains(above))
    }

    /// Whether the name itself, and not what it leads to or holds, was made or changed during the session.
    fn is_recent(&self, path: &Path) -> bool {
        self.started.zip(path.symlink_metadata().ok()).is_some_and(|((_, since), found)| was_written(&found, since))
    }

    fn in_repositories(&self, session: &Session, entries: &[PathBuf]) -> Vec<Find> {
        let places = session.places();
        let own = planner::git_configuration(&session.launch.request.env, &places.home);
        let routes = Survey::routes(&session.policy(), entries, &own);
        let new_pointers: Vec<_> = (routes.iter().filter(|route| self.is_writable(&route.path)))
            .filter_map(|route| Some((route.path.clone(), route.destination()?)))
            .filter(|pointer| !self.pointers.contains(pointer) && (!self.partial || self.is_recent(&pointer.0)))
            .collect();
        let mut finds = Vec::new();
        // Nothing out there is checked. A job can write its private home, and the next launch trusts the top's `.git`.
        for (path, destination) in &new_pointers {
            let is_private = destination.starts_with(resolve(&places.state_dir));
            let is_top = *path == places.cwd.join(".git");
            let is_old = self.git_dirs.iter().any(|directory| destination.starts_with(directory));
            let is_usual =
                if is_top { destination.starts_with(&places.cwd) } else { is_old || self.is_writable(destination) };
            if is_private || !is_usual {
                finds.push(Find { path: path.clone(), is_foul: is_private || is_top });
            }
        }
        // What a new configuration names may be anybody's file. It is the configuration that is dealt with.
        let is_new_config = |file: &PathBuf| self.is_new(file) && (!self.partial || self.is_recent(file));
        for route in routes.iter().filter(|route| self.is_new(&route.path) && route.path.symlink_metadata().is_ok()) {
            if route.named_by.as_ref().is_some_and(is_new_config) {
                continue;
            }
            let in_old_repository = self.git_dirs.iter().any(|directory| route.path.starts_with(directory));
            let is_foul = matches!(route.kind, Kind::Hooks | Kind::CommonDir)
                || (route.kind == Kind::Config && in_old_repository);
            let dangers: Vec<_> =
                git::dangers(route, &places.cwd).into_iter().filter(|path| self.is_new(path)).collect();
            // Likewise where a new pointer makes git take an ordinary directory, such as `src`, for a repository.
            let is_ordinary = matches!(route.kind, Kind::Hooks | Kind::Config | Kind::CommonDir)
                && !in_old_repository
                && !route.path.iter().any(|name| name == ".git");
            let leading_here = new_pointers.iter().filter(|(_, to)| is_ordinary && route.path.starts_with(to));
            let pointers: Vec<_> = leading_here.map(|(pointer, _)| pointer.clone()).collect();
            let paths = if dangers.is_empty() || pointers.is_empty() { dangers } else { pointers };
            finds.extend(paths.into_iter().map(|path| Find { path, is_foul }));
        }
        // Of two finds with one path, the foul one stays.
        finds.sort_by(|a, b| (&a.path, b.is_foul).cmp(&(&b.path, a.is_foul)));
        finds.dedup_by(|a, b| a.path == b.path);
        finds
    }

    /// Returns the warning, unless an earlier find has settled this one too.
    fn handle(&mut self, session: &Session, Find { path, is_foul }: Find) -> Option<String> {
        if path.ancestors().any(|above| self.reported.contains(above)) || !(path.is_symlink() || is_present(&path)) {
            return None;
        }
        let must_move = is_foul || session.policy().filesystem.new_protected_paths.value == NewProtected::Quarantine;
        let what = if self.partial { "appeared or changed" } else { "appeared" };
        let appeared =
            format!("{} {what} during the session, and programs outside the sandbox may obey it", path.display());
        let (kind, message) = match must_move.then(|| self.quarantine(session, &path)) {
            Some(Ok((source, place))) => {
                let moved = if source == path { "It".to_owned() } else { source.display().to_string() };
                (NoticeKind::Quarantine, format!("WARNING: {appeared}. {moved} was moved to {}", place.display()))
            }
            Some(Err(error)) => (
                NoticeKind::Protected,
                format!("WARNING: {appeared}. It could not be moved aside ({error}); do that before you go on"),
            ),
            None => (NoticeKind::Protected, format!("WARNING: {appeared}. Review it before you run anything there")),
        };
        // After a move, the name can appear again.
        self.reported.extend((kind == NoticeKind::Protected).then_some(path));
        session.log.notice(kind, message.clone());
        Some(message)
    }

    /// Moves `path` or, if a link that the job could have made leads to it, that link. Returns what went where.
    fn quarantine(&self, session: &Session, path: &Path) -> io::Result<(PathBuf, PathBuf)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let (real_parent, mut links) = resolve_with_links(parent);
        links.retain(|link| self.is_writable(link));
        let real =
            Some(real_parent.join(name)).filter(|real| self.is_new(real) || (real == path && self.is_writable(real)));
        let new_link = links.iter().find(|link| self.is_recent(link));
        let source = new_link.or(real.as_ref()).or(links.first()).ok_or(io::ErrorKind::NotFound)?;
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
            return Ok((source.clone(), store.join(name)));
        }
        let _ = fs::remove_dir(store);
        let mut beside = name.to_owned();
        beside.push(format!(".quarantined-{unique}"));
        rustix::fs::renameat(&from, name, &from, &beside)?;
        Ok((source.clone(), parent.join(beside)))
    }
}
