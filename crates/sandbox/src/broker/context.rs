//! The steps that every change goes through: is it the broker's to make, may it be made, and is the old version safe?

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, FileType};
use rustix::io::{Errno, Result};

use super::call::Location;
use super::caller::{Caller, errno};
use super::journal::Content;
use super::protocol::{Answer, Change, Operation, Ownership, Request};
use super::resolve::{Entry, Resolved, resolve};
use super::supervisor::Supervisor;
use super::trees::{Kind, Tree, Trees};
use super::umask::Umask;
use super::versions::{Effect, Need, Versions};
use crate::channel::Channel;
use crate::paths::normalize;
use crate::plan::Locker;
use crate::sys::notify::{Giving, Listener};

/// How a call ends, unless with an error.
pub enum Reply {
    Value(i64),
    /// A new descriptor, and whether it is closed on `exec`.
    File(OwnedFd, bool),
    LeaveToKernel,
    /// It is answered later.
    Waiting,
}

pub const DONE: Reply = Reply::Value(0);

/// What the supervisor has said of a change, unless it has refused it.
pub enum Verdict {
    Allow,
    Pretend,
    Stage { at_stat: bool },
    Install(OwnedFd),
}

pub struct Context {
    pub listener: Listener,
    pub trees: Trees,
    pub supervisor: Supervisor,
    /// The working directory.
    pub proc: OwnedFd,
    pub umask: Umask,
    /// The host's root, until `versions` takes it.
    host: Option<OwnedFd>,
    pub versions: Option<Versions>,
    call: Option<String>,
    /// The bytes that may still be kept without asking: of what must be kept, and of what is expendable.
    room: [u64; 2],
}

impl Context {
    pub fn new(listener: Listener, trees: Trees, supervisor: Channel, proc: OwnedFd, host: OwnedFd) -> Self {
        let supervisor = Supervisor::new(supervisor);
        Self {
            listener,
            trees,
            supervisor,
            proc,
            umask: Umask::default(),
            host: Some(host),
            versions: None,
            call: None,
            room: [0; 2],
        }
    }

    pub fn reply(&self, caller: Caller, reply: Result<Reply>) {
        match reply {
            Ok(Reply::Value(value)) => self.listener.answer(caller.id, Ok(value)),
            Ok(Reply::File(file, close_on_exec)) => {
                if let Err(number) = self.listener.give(caller.id, file.as_fd(), Giving::AsAnswer, close_on_exec) {
                    self.listener.answer(caller.id, Err(number));
                }
            }
            Ok(Reply::LeaveToKernel) => self.listener.leave_to_kernel(caller.id),
            Ok(Reply::Waiting) => {}
            Err(errno) => self.listener.answer(caller.id, Err(errno.raw_os_error())),
        }
    }

    pub fn ask(
        &mut self,
        caller: Caller,
        request: Request,
        files: &[BorrowedFd<'_>],
    ) -> Result<(Answer, Option<OwnedFd>)> {
        let answer = self.supervisor.ask(&self.listener, Some(caller), request, files)?;
        self.adopt_keeping().map_err(errno)?;
        match answer {
            (Answer::Refuse(number), _) => Err(Errno::from_raw_os_error(number)),
            answer => Ok(answer),
        }
    }

    fn adopt_keeping(&mut self) -> io::Result<()> {
        let Some((keeping, store)) = self.supervisor.keeping.take() else { return Ok(()) };
        if let Some(versions) = &mut self.versions {
            versions.set_keeping(keeping);
        } else if let Some(host) = self.host.take() {
            self.versions.insert(Versions::new(store, host, keeping)?).set_call(self.call.clone());
        }
        Ok(())
    }

    /// Carries out the orders that have come in.
    pub fn follow_orders(&mut self) -> io::Result<()> {
        self.adopt_keeping()?;
        for (path, is_writable, _heard) in self.supervisor.trees.drain(..) {
            if let Some(versions) = self.versions.as_mut().filter(|_| !is_writable) {
                versions.let_go_of(&path);
            }
            self.trees.graft(path, if is_writable { Kind::Host } else { Kind::Revoked });
        }
        while let Some(call) = self.supervisor.call.take() {
            self.call = Some(call);
            if let Some(versions) = &mut self.versions {
                versions.set_call(self.call.clone());
            }
            self.begin_epoch();
        }
        Ok(())
    }

    fn begin_epoch(&mut self) {
        for (path, thread) in self.versions.as_mut().map(Versions::begin_epoch).unwrap_or_default() {
            self.keep_open_file(path, thread);
        }
    }

    /// Keeps a file that the job can go on writing without another call. Nothing can be refused here.
    pub fn keep_open_file(&mut self, path: PathBuf, thread: u32) {
        let Ok(entry) = Entry::at(path) else { return };
        let Some(root) = self.root_if_followed(&entry.path, thread) else { return };
        let Some(need) = self.versions.as_ref().and_then(|versions| versions.need(&entry, &root, Effect::Write)) else {
            return;
        };
        let has_room = self.take_room(None, &Need { is_expendable: true, ..need });
        let Some(versions) = &mut self.versions else { return };
        let content = if has_room { versions.keep(&entry, &root, Effect::Write).ok() } else { None };
        let _ = versions.begin(&entry, Effect::Write, content.unwrap_or(Content::Lost), thread);
        let _ = self.keep_sharing(None, &entry);
    }

    /// What a path leads to. `None` if the kernel is to answer: Landlock then keeps the call from the host's files,
    /// whatever its path has become.
    ///
    /// So a call that fails in a brokered tree must get its error from here. By the time that the kernel looked,
    /// another thread could have made the missing directory, and Landlock would refuse the call.
    pub fn resolve(&self, caller: Caller, at: &Location, follow: bool) -> Result<Option<Resolved>> {
        let is_handled = || {
            let start = if at.path.is_absolute() { Ok(PathBuf::new()) } else { caller.path_of(at.directory) };
            start.is_ok_and(|start| self.is_handled(&normalize(&start.join(&at.path))))
        };
        match resolve(caller, at, follow) {
            Ok(Resolved::Entry(entry)) if self.is_locked_away(&entry) => Ok(None),
            Ok(resolved) => Ok(Some(resolved)),
            Err(errno @ (Errno::NOENT | Errno::NOTDIR)) if is_handled() => Err(errno),
            Err(_) => Ok(None),
        }
    }

    /// The entry that a call makes, removes or moves. `None` if the kernel is to answer.
    pub fn entry(&self, caller: Caller, at: &Location) -> Result<Option<Entry>> {
        Ok(match self.resolve(caller, at, false)? {
            Some(Resolved::Entry(entry)) if !entry.is_dots && self.is_handled(&entry.path) => Some(entry),
            _ => None,
        })
    }

    fn is_locked_away(&self, entry: &Entry) -> bool {
        let is_refused =
            |locker: &Locker| self.trees.kind_of(&entry.path) == Some(Kind::Locker) && !locker.holds(entry);
        self.trees.locker.as_ref().is_some_and(is_refused)
    }

    pub fn is_handled(&self, path: &Path) -> bool {
        self.trees.kind_of(path).is_some_and(|kind| kind != Kind::Direct)
    }

    /// The innermost tree that `entry` is in. One of the sandbox's own does not count once the host has unmounted it.
    fn tree_of(&self, entry: &Entry) -> Option<&Tree> {
        let is_gone =
            |tree: &Tree| tree.kind == Kind::Direct && entry.found.is_some_and(|found| found.st_dev != tree.device);
        self.trees.around(&entry.path).find(|tree| !is_gone(tree))
    }

    /// Puts a change to the supervisor, if that wants to hear of it. `source` is what a link or rename starts from.
    pub fn decide(
        &mut self,
        caller: Caller,
        operation: Operation,
        entry: &Entry,
        source: Option<&Entry>,
    ) -> Result<Verdict> {
        // Whatever was read of the caller was the caller's.
        if !self.listener.is_waiting(caller.id) {
            return Err(Errno::SRCH);
        }
        let Some(Tree { kind, path: root, .. }) = self.tree_of(entry).cloned() else { return Ok(Verdict::Allow) };
        if kind == Kind::Host && self.supervisor.watch.is_none() {
            self.ask(caller, Request::Prepare, &[])?;
        }
        let climbs_out = entry.climbs_from.as_ref().is_some_and(|from| self.trees.kind_of(from) == Some(Kind::Host));
        let is_watched =
            |entry: &Entry| self.supervisor.watch.as_ref().is_none_or(|watch| watch.has(&entry.path, &root));
        // A link or a directory can give a protected path to what has none.
        let is_route = |entry: &Entry| matches!(entry.kind(), Some(FileType::Directory | FileType::Symlink));
        let is_wanted = match kind {
            Kind::Host => {
                is_watched(entry)
                    || matches!(operation, Operation::Symlink(_) | Operation::Exchange(_) | Operation::MakeUnsearchable)
                    || source.is_some_and(|source| is_watched(source) || is_route(source))
            }
            Kind::Around => entry.found.is_none() && (climbs_out || self.trees.is_beside_host(&entry.path)),
            Kind::Observed => true,
            Kind::Direct => false,
            Kind::Locker if self.trees.locker.as_ref().is_some_and(|it| it.admits(&operation, entry)) => false,
            Kind::Locker | Kind::Revoked => return Err(Errno::ACCESS),
        };
        if !is_wanted {
            return Ok(Verdict::Allow);
        }
        self.refer(caller, Change { operation, path: entry.path.clone(), climbs_out, is_after_checkpoint: false }, &[])
    }

    pub fn refer(&mut self, caller: Caller, change: Change, files: &[BorrowedFd<'_>]) -> Result<Verdict> {
        match self.ask(caller, Request::Change(change.clone()), files)? {
            (Answer::Allow, _) => Ok(Verdict::Allow),
            (Answer::Pretend, _) => Ok(Verdict::Pretend),
            (Answer::Stage { at_stat }, _) => Ok(Verdict::Stage { at_stat }),
            (Answer::Install, Some(content)) => Ok(Verdict::Install(content)),
            (Answer::Checkpoint { keep_anew }, _) if !change.is_after_checkpoint => {
                if keep_anew {
                    self.begin_epoch();
                }
                if let Some(versions) = &mut self.versions {
                    versions.settle();
                }
                self.refer(caller, Change { is_after_checkpoint: true, ..change }, files)
            }
            _ => Err(Errno::IO),
        }
    }

    /// The top of the host's tree that `path` is in, if this thread's changes there go into the journal.
    fn root_if_followed(&self, path: &Path, thread: u32) -> Option<PathBuf> {
        let tree = self.trees.around(path).next()?;
        if tree.kind == Kind::Host && self.versions.as_ref()?.follows(thread) { Some(tree.path.clone()) } else { None }
    }

    /// The journal, if the caller's changes to `entry` go into it.
    pub fn versions_of(&mut self, caller: Caller, entry: &Entry) -> Option<&mut Versions> {
        self.root_if_followed(&entry.path, caller.thread)?;
        self.versions.as_mut()
    }

    fn take_room(&mut self, caller: Option<Caller>, need: &Need) -> bool {
        let pool = usize::from(need.is_expendable);
        if self.room[pool] < need.bytes {
            let request = Request::Room { bytes: need.bytes - self.room[pool], is_expendable: need.is_expendable };
            if let Ok((Answer::Room(more), _)) = self.supervisor.ask(&self.listener, caller, request, &[]) {
                self.room[pool] += more;
            }
        }
        let left = self.room[pool].checked_sub(need.bytes);
        self.room[pool] = left.unwrap_or(self.room[pool]);
        left.is_some()
    }

    /// Makes a change to `entry` with `act`, once its old version is safe or may be lost.
    pub fn change<T>(
        &mut self,
        caller: Caller,
        entry: &Entry,
        effect: Effect,
        act: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let changed = self.keep_and_change(caller, entry, effect, |_| act())?;
        self.list_change(&entry.path, false);
        Ok(changed)
    }

    /// Tells the supervisor of a change to the host's files. With `is_tree`, all below `path` has changed too.
    pub fn list_change(&self, path: &Path, is_tree: bool) {
        if let Some(list) = self.supervisor.list.as_ref().filter(|_| self.trees.kind_of(path) == Some(Kind::Host)) {
            let call = self.call.as_deref().unwrap_or_default().replace('\0', "");
            let end: &[u8] = if is_tree { b"/\0" } else { b"\0" };
            let _ =
                rustix::io::write(list, &[call.as_bytes(), b"\0", path.as_os_str().as_encoded_bytes(), end].concat());
        }
    }

    /// Like [`Self::change`], but the supervisor is not told of it.
    pub fn keep_and_change<T>(
        &mut self,
        caller: Caller,
        entry: &Entry,
        effect: Effect,
        act: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let Some(root) = self.root_if_followed(&entry.path, caller.thread) else { return act(self) };
        let versions = if effect == Effect::Open { self.versions.as_mut() } else { None };
        let recorded = versions.and_then(|versions| versions.links.recorded_name_of(entry));
        let entry = recorded.as_ref().unwrap_or(entry);
        let versions = self.versions.as_ref().filter(|_| effect != Effect::Replace);
        let others = versions.map(|versions| versions.links.other_names_of(entry)).unwrap_or_default();
        let on_others = if effect == Effect::Open { Effect::Write } else { effect };
        for other in &others {
            self.prepare(caller, other, &root, on_others)?;
        }
        let has_kept = self.prepare(caller, entry, &root, effect)?;
        let result = act(self);
        match (&result, &mut self.versions) {
            (Ok(_), Some(versions)) => {
                versions.finish(entry, effect);
                for other in &others {
                    versions.finish(other, on_others);
                }
            }
            (Err(_), Some(versions)) if has_kept => versions.withdraw(&entry.path),
            _ => {}
        }
        result
    }

    /// Returns whether the content had to be kept.
    fn prepare(&mut self, caller: Caller, entry: &Entry, root: &Path, effect: Effect) -> Result<bool> {
        if let Some(versions) = &mut self.versions {
            versions.count_closings();
        }
        let need = self.versions.as_ref().and_then(|versions| versions.need(entry, root, effect));
        let has_room = need.as_ref().is_none_or(|need| self.take_room(Some(caller), need));
        let Some(versions) = &mut self.versions else { return Ok(false) };
        // Beginning a directory's record forgets its earlier one, so this is asked first.
        let is_expendable =
            need.as_ref().map_or_else(|| versions.is_expendable(entry, root), |need| need.is_expendable);
        let content = match &need {
            None => Ok(Content::Unchanged),
            Some(_) if has_room => versions.keep(entry, root, effect),
            Some(_) => Err(io::Error::other("there is no room left for it")),
        };
        let kept = content.and_then(|content| versions.begin(entry, effect, content, caller.thread));
        if let Err(error) = kept.and_then(|()| self.keep_sharing(Some(caller), entry)) {
            // The job could not have opened it either.
            if effect == Effect::Open && entry.found.is_some() {
                rustix::fs::accessat(&entry.directory, entry.name(), Access::WRITE_OK, AtFlags::EACCESS)?;
            }
            // Build output must be removable from a full disk, which has no room for a record either.
            if !is_expendable {
                self.go_without(caller, entry, &error)?;
            }
            let content = if need.is_some() { Content::Lost } else { Content::Unchanged };
            let _ = self.versions.as_mut().map(|versions| versions.begin(entry, effect, content, caller.thread));
        }
        Ok(need.is_some())
    }

    fn keep_sharing(&mut self, caller: Option<Caller>, entry: &Entry) -> io::Result<()> {
        let Some(versions) = &mut self.versions else { return Ok(()) };
        let Some((handle, place)) = versions.place_for_sharing(entry)? else { return Ok(()) };
        let files = [handle.as_fd(), place.as_fd()];
        match self.supervisor.ask(&self.listener, caller, Request::Copy(Ownership::Description), &files)? {
            (Answer::Allow, _) => Ok(()),
            _ => Err(io::Error::other("its access list cannot be saved")),
        }
    }

    /// Fails unless a person accepts a change that cannot be taken back.
    fn go_without(&mut self, caller: Caller, entry: &Entry, cause: &io::Error) -> Result<()> {
        self.ask(caller, Request::GoWithout { path: entry.path.clone(), cause: cause.to_string() }, &[]).map(drop)
    }

    /// Moves `source` with `act`, once that is in the journal or may be left out.
    pub fn move_entry(
        &mut self,
        caller: Caller,
        [source, target]: [&Entry; 2],
        is_exchange: bool,
        is_open: bool,
        act: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let root = self.root_if_followed(&source.path, caller.thread);
        let Some((root, versions)) = root.zip(self.versions.as_mut()) else { return act() };
        let recorded = versions.begin_move(source, &target.path, is_exchange, is_open, caller.thread);
        if let Err(error) = &recorded
            && !versions.is_expendable(source, &root)
        {
            self.go_without(caller, source, error)?;
        }
        let moved = act();
        if let (Err(_), Ok(id), Some(versions)) = (moved, recorded, &mut self.versions) {
            versions.withdraw_move(id);
        }
        moved
    }

    pub fn note_removal(&mut self, caller: Caller, entry: &Entry) {
        if let Some(versions) = self.versions_of(caller, entry) {
            versions.note_removal(&entry.path);
            if entry.kind() == Some(FileType::Directory) {
                versions.close_below(&entry.path);
            }
        }
    }
}
