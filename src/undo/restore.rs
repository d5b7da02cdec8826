//! Carries out a plan. Each file is replaced in one step, and each operation is noted when it is done, so that after an
//! interruption the same command finishes the job.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::plan::{Obstacle, Operation, Plan};
use super::repositories::git_dir_of;
use super::steps::Memory;
use super::store::Store;
use super::tree::{Opened, Place, Tree, path_of};
use crate::sandbox::access::Sharing;
use crate::sandbox::broker::STAGED_PREFIX;
use crate::sandbox::broker::journal::{
    Author, BUILD_OUTPUT, Content, Journal, Record, State, place_of_result, place_of_sharing,
};

struct Restorer<'a> {
    tree: &'a Tree,
    journal: Journal,
    /// Where the versions that are replaced are kept, if they are.
    own: Option<&'a Store>,
    memory: Memory,
    next_id: u64,
    /// By inode: what this run has made of files in place, which their other names show too.
    changed_in_place: HashMap<u64, State>,
}

/// What a path is to be again.
struct Old<'a> {
    state: &'a State,
    content: Option<&'a Path>,
    sharing: Option<Sharing>,
    /// Another name of the same file, under which the job's earlier write to it is yet to be taken back.
    twin: Option<&'a Path>,
}

/// What is kept of a path before it is changed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keep {
    State,
    /// The file, which is about to lose its name.
    Link,
    /// The content of this inode, which is about to be written.
    Copy(u64),
}

/// Returns the paths that have changed since the plan was made.
pub fn carry_out(
    plan: Plan,
    store: &Store,
    tree: &Tree,
    journal: Journal,
    own: Option<&Store>,
) -> io::Result<BTreeMap<PathBuf, Obstacle>> {
    let mut restorer =
        Restorer { tree, journal, own, memory: plan.memory, next_id: 0, changed_in_place: HashMap::new() };
    let mut left = BTreeMap::new();
    let mut written_in_place = HashMap::new();
    for (_, operation) in &plan.operations {
        if let Operation::Put { path, expected, shared: Some(_), .. } = operation {
            written_in_place.insert(expected, path.as_path());
        }
    }
    for (id, operation) in &plan.operations {
        let (path, outcome) = match operation {
            Operation::Put { path, expected, state, content: Some(content), shared: Some(inode) }
                if tree.inode(path) == Some(*inode) =>
            {
                let start = Record::Rewriting { session: store.about.session.clone(), id: *id };
                (path, restorer.rewrite(path, expected, state, content, &start))
            }
            Operation::Put { path, expected, state, content, shared } => {
                if shared.is_some() && content.is_some() {
                    left.insert(path.clone(), Obstacle::OtherNames);
                }
                let sharing = std::fs::read(store.path.join(place_of_sharing(*id))).ok();
                let sharing = sharing.and_then(|bytes| serde_json::from_slice(&bytes).ok());
                let is_twin = |other: &&Path| other != path && tree.state(other).as_ref() == Some(state);
                let twin = written_in_place.get(state).copied().filter(is_twin);
                (path, restorer.put(path, expected, Old { state, content: content.as_deref(), sharing, twin }))
            }
            Operation::Move { from, to, is_exchange } => (from, restorer.rename(from, to, *is_exchange)),
        };
        match outcome {
            Ok(true) => restorer.journal.write(&Record::TookBack { session: store.about.session.clone(), id: *id })?,
            Ok(false) => drop(left.insert(path.clone(), Obstacle::ChangedSince)),
            Err(cause) => {
                let _ = restorer.journal.flush();
                return Err(io::Error::new(cause.kind(), format!("cannot change {}: {cause}", path.display())));
            }
        }
    }
    restorer.journal.flush().map(|()| left)
}

fn time((seconds, nanoseconds): (i64, i64)) -> SystemTime {
    let whole = Duration::from_secs(seconds.unsigned_abs());
    (if seconds < 0 { UNIX_EPOCH - whole } else { UNIX_EPOCH + whole })
        + Duration::from_nanos(nanoseconds.unsigned_abs())
}

impl Restorer<'_> {
    fn rename(&mut self, from: &Path, to: &Path, is_exchange: bool) -> io::Result<bool> {
        let flags = if is_exchange { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
        self.next_id += 1;
        let id = self.next_id;
        if self.own.is_some() {
            let author = Author::default();
            self.journal.write(&Record::Moved {
                id,
                from: from.into(),
                to: to.into(),
                is_exchange,
                file: None,
                author,
            })?;
        }
        let renamed = self.tree.place(from).and_then(|source| {
            let target = self.tree.place_anew(to)?;
            let _opened = [&source.directory, &target.directory].map(Opened::new);
            rustix::fs::renameat_with(&source.directory, &source.name, &target.directory, &target.name, flags)
        });
        if renamed.is_err() && self.own.is_some() {
            self.journal.add(&Record::Void { id });
        }
        match renamed {
            Err(Errno::EXIST | Errno::NOENT | Errno::LOOP | Errno::NOTDIR) => Ok(false),
            other => Ok(other.map(|()| true)?),
        }
    }

    /// Returns false if the path is not as expected.
    fn put(&mut self, path: &Path, expected: &State, old: Old<'_>) -> io::Result<bool> {
        let Old { state, content, .. } = old;
        let Some(now) = self.tree.state(path) else { return Ok(false) };
        // A directory that holds later work has stayed, and is wanted again or is no longer in the way.
        let stayed =
            matches!((&now, expected, state), (State::Directory { .. }, State::Absent, State::Directory { .. }));
        let is_expected = stayed || self.memory.is_same(&now, expected);
        if !is_expected && self.tree.inode(path).and_then(|inode| self.changed_in_place.get(&inode)) != Some(&now) {
            return Ok(false);
        }
        let found_at_first = if is_expected { &now } else { expected };
        if now == State::Absent && *state == State::Absent {
            return Ok(true);
        }
        let place = self.tree.place_anew(path)?;
        let _opened = Opened::new(&place.directory);
        let is_in_place = matches!((&now, state), (State::Directory { .. }, State::Directory { .. }))
            || (matches!(state, State::File { .. }) && content.is_none());
        if matches!(now, State::Directory { .. }) && !is_in_place && has_entries(&place)? {
            return Ok(*state == State::Absent);
        }
        let unfinished = format!("{STAGED_PREFIX}undo");
        let unfinished = OsStr::new(&unfinished);
        if !is_in_place {
            let _ = rustix::fs::unlinkat(&place.directory, unfinished, AtFlags::empty());
            self.prepare(&place, unfinished, path, &old)
                .inspect_err(|_| _ = rustix::fs::unlinkat(&place.directory, unfinished, AtFlags::empty()))?;
        }
        let is_replaced_file = matches!(now, State::File { .. }) && !is_in_place;
        self.keep(&place, path, found_at_first, if is_replaced_file { Keep::Link } else { Keep::State })?;
        if is_in_place {
            set_metadata(&place, &now, state, old.sharing)?;
            self.changed_in_place.extend(self.tree.inode(path).zip(place.state().ok()));
        } else {
            replace(&place, unfinished, &now, state)?;
            if matches!(state, State::Directory { .. }) {
                // It may have inherited a group or a list.
                set_metadata(&place, &now, state, old.sharing.or(Some(Sharing::plain())))?;
            }
        }
        self.note_result(&place, path, state).map(|()| true)
    }

    /// Puts the old content into the very file, so that all its names get it. `start` is noted first.
    fn rewrite(
        &mut self,
        path: &Path,
        expected: &State,
        state: &State,
        content: &Path,
        start: &Record,
    ) -> io::Result<bool> {
        let place = self.tree.place(path)?;
        let now = place.state()?;
        let (State::File { mode, .. }, true) = (state, self.memory.is_same(&now, expected)) else { return Ok(false) };
        let mut old = open_kept(content)?;
        let handle = place.open(OFlags::PATH)?;
        self.keep(&place, path, &now, Keep::Copy(handle.metadata()?.ino()))?;
        self.journal.write(start)?;
        std::fs::set_permissions(path_of(&handle), Permissions::from_mode(mode | 0o200))?;
        let mut file = File::create(path_of(&handle))?;
        io::copy(&mut old, &mut file)?;
        file.set_permissions(Permissions::from_mode(*mode))?;
        file.set_modified(SystemTime::now())?;
        self.note_result(&place, path, state).map(|()| true)
    }

    fn note_result(&mut self, place: &Place, path: &Path, state: &State) -> io::Result<()> {
        let result = place.state()?;
        self.note_renewal(&result, state)?;
        if let Some(own) = self.own {
            // Without it, git's refreshing of the index counts as the user's change.
            if git_dir_of(path).is_some() && place.name == "index" && matches!(result, State::File { .. }) {
                let mut copy = File::create_new(own.path.join(place_of_result(self.next_id)))?;
                io::copy(&mut place.open(OFlags::RDONLY)?, &mut copy)?;
            }
            self.journal.add(&Record::After { id: self.next_id, state: result, is_open: false });
        }
        Ok(())
    }

    fn note_renewal(&mut self, state: &State, was: &State) -> io::Result<()> {
        if matches!(state, State::File { .. }) && !self.memory.is_same(state, was) {
            self.journal.write(&Record::Renewed { state: state.clone(), was: was.clone() })?;
            self.memory.note_renewal(state.clone(), was);
        }
        Ok(())
    }

    /// Makes the old version under the name `unfinished`, unless it is nothing or a directory.
    fn prepare(
        &mut self,
        place: &Place,
        unfinished: &OsStr,
        path: &Path,
        &Old { state, content, ref sharing, twin }: &Old<'_>,
    ) -> io::Result<()> {
        if let Some(twin) = twin {
            let other = self.tree.place(twin)?;
            return Ok(rustix::fs::linkat(
                &other.directory,
                &other.name,
                &place.directory,
                unfinished,
                AtFlags::empty(),
            )?);
        }
        match (state, content) {
            (State::Symlink(target), _) => rustix::fs::symlinkat(target, &place.directory, unfinished)?,
            (State::Special { mode }, _) => {
                rustix::fs::mknodat(
                    &place.directory,
                    unfinished,
                    FileType::from_raw_mode(*mode),
                    Mode::from_raw_mode(*mode),
                    0,
                )?;
                let node = place.open_other(unfinished, OFlags::PATH)?;
                std::fs::set_permissions(path_of(&node), Permissions::from_mode(mode & 0o7777))?;
            }
            (State::File { mode, modified, .. }, Some(content)) => {
                let mut old = open_kept(content)?;
                let mut new = place.open_other(unfinished, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
                io::copy(&mut old, &mut new)?;
                match sharing {
                    Some(noted) => noted.give_to(path_of(&new).as_ref())?,
                    None => Sharing::of(content)?.give_to(path_of(&new).as_ref())?,
                }
                new.set_permissions(Permissions::from_mode(*mode))?;
                // A source gets a new time, so that what was built since is built again.
                let is_build_output = content.parent().is_some_and(|directory| directory.ends_with(BUILD_OUTPUT));
                if self.own.is_none() || is_build_output || git_dir_of(path).is_some() {
                    new.set_times(FileTimes::new().set_modified(time(*modified)))?;
                } else {
                    new.set_times(FileTimes::new().set_modified(SystemTime::now()))?;
                }
                self.note_renewal(&State::of(Some(&rustix::fs::fstat(&new)?), CWD, unfinished)?, state)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Keeps what is about to be replaced.
    fn keep(&mut self, place: &Place, path: &Path, now: &State, keep: Keep) -> io::Result<()> {
        let Some(own) = self.own else { return Ok(()) };
        self.next_id += 1;
        let content = if keep == Keep::State { Content::Unchanged } else { Content::Kept };
        if matches!(now, State::File { .. } | State::Directory { .. }) {
            let sharing = Sharing::of(path_of(&place.open(OFlags::PATH)?).as_ref())?;
            if sharing != Sharing::plain() {
                std::fs::write(own.path.join(place_of_sharing(self.next_id)), serde_json::to_vec(&sharing)?)?;
            }
        }
        if let Some(kept) = content.place(self.next_id).map(|place| own.path.join(place)) {
            // The store is not to share a file that the user still has by another name, unless it cannot be read.
            let source = place.open(OFlags::RDONLY);
            let has_other_names =
                source.as_ref().is_ok_and(|file| file.metadata().is_ok_and(|found| found.nlink() > 1));
            let link = || rustix::fs::linkat(&place.directory, &place.name, CWD, &kept, AtFlags::empty());
            if keep != Keep::Link || has_other_names || link().is_err() {
                io::copy(&mut source?, &mut File::create_new(&kept)?)?;
            }
        }
        self.journal.write(&Record::Before {
            id: self.next_id,
            path: path.into(),
            state: now.clone(),
            content,
            author: Author::default(),
            shared: if let Keep::Copy(inode) = keep { Some(inode) } else { None },
        })
    }
}

/// A file that was kept by a link has its old mode, which may not let its owner read it.
fn open_kept(path: &Path) -> io::Result<File> {
    File::open(path).or_else(|_| {
        std::fs::set_permissions(path, Permissions::from_mode(path.metadata()?.mode() | 0o400))?;
        File::open(path)
    })
}

fn has_entries(place: &Place) -> io::Result<bool> {
    let handle = place.open(OFlags::PATH)?;
    let entries = std::fs::read_dir(path_of(&handle));
    Ok(entries.is_ok_and(|mut entries| entries.next().is_some()))
}

fn set_metadata(place: &Place, now: &State, state: &State, sharing: Option<Sharing>) -> io::Result<()> {
    let handle = place.open(OFlags::PATH)?;
    let path = path_of(&handle);
    if let Some(sharing) = sharing {
        sharing.give_to(path.as_ref())?;
    }
    if let State::File { mode, .. } | State::Directory { mode } = state {
        std::fs::set_permissions(&path, Permissions::from_mode(*mode))?;
    }
    if let (State::File { modified, .. }, State::File { modified: later, .. }) = (state, now)
        && modified != later
    {
        let last_access = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_OMIT };
        let last_modification = Timespec { tv_sec: modified.0, tv_nsec: modified.1 };
        rustix::fs::utimensat(CWD, &path, &Timestamps { last_access, last_modification }, AtFlags::empty())?;
    }
    Ok(())
}

fn replace(place: &Place, unfinished: &OsStr, now: &State, state: &State) -> io::Result<()> {
    let Place { directory, name } = place;
    let is_renamed = !matches!(state, State::Absent | State::Directory { .. });
    match now {
        State::Directory { .. } => rustix::fs::unlinkat(directory, name, AtFlags::REMOVEDIR)?,
        State::Absent => {}
        _ if is_renamed => {}
        _ => rustix::fs::unlinkat(directory, name, AtFlags::empty())?,
    }
    if is_renamed {
        rustix::fs::renameat(directory, unfinished, directory, name)?;
    } else if let State::Directory { .. } = state {
        rustix::fs::mkdirat(directory, name, Mode::RWXU)?;
    }
    Ok(())
}
