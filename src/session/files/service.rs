//! Serves one sandbox's broker.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::json;
use tokio::sync::{OnceCell, oneshot};
use tokio::task::JoinSet;

use super::git_files::{self, GitFile, Part, outside_the_workspace};
use super::history::History;
use super::judge::Judge;
use super::protected::Staged;
use super::scene::{ALLOW, Permit, Refusal, Ruling, Scene, View};
use super::{index_copy, person, refusals};
use crate::channel::{Channel, exactly};
use crate::planner::{Protection, Scope};
use crate::policy::{Policy, SCRATCH_DIRS};
use crate::rule::PathPattern;
use crate::sandbox::broker::protocol::{
    Answer, Change, Keeping, Message, Operation, Order, Ownership, Program, Request,
};
use crate::sandbox::broker::{STAGED_PREFIX, Watch};
use crate::sandbox::glob::{Pattern, Segment};
use crate::sandbox::{Sandbox, access};
use crate::session::{SandboxRole, Session};
use crate::wire::waiting::Receive;

/// The search for what is protected. It runs once, on a thread of its own, when it is first needed.
pub struct Search {
    scope: Scope,
    found: OnceCell<Result<Protection, String>>,
    /// The search that has taken its place, since a further tree can be written.
    successor: OnceCell<Rc<Self>>,
}

impl Search {
    pub fn new(scope: Scope) -> Rc<Self> {
        Rc::new(Self { scope, found: OnceCell::new(), successor: OnceCell::new() })
    }

    fn latest(self: &Rc<Self>) -> &Rc<Self> {
        self.successor.get().map_or(self, Self::latest)
    }

    /// Has it made again for `scope`, and for the trees that it had.
    pub fn widen(self: &Rc<Self>, mut scope: Scope) {
        let latest = self.latest();
        scope.trees.extend(latest.scope.trees.iter().cloned());
        scope.trees.sort();
        scope.trees.dedup();
        let _ = latest.successor.set(Self::new(scope));
    }

    pub async fn result(&self) -> &Result<Protection, String> {
        let search = async || {
            let (sender, result) = oneshot::channel();
            let scope = self.scope.clone();
            let work = move || drop(sender.send(Protection::search(scope).map_err(|error| error.to_string())));
            std::thread::Builder::new().spawn(work).map_err(|error| error.to_string())?;
            result.await.map_err(|error| error.to_string())?
        };
        self.found.get_or_init(search).await
    }
}

pub struct Service {
    session: Rc<Session>,
    role: SandboxRole,
    channel: Rc<Channel>,
    view: View,
    search: Rc<Search>,
    replaces_index: bool,
    /// `None` until the first change.
    protection: Option<Protection>,
    /// The policy whose denials `protection` has.
    followed: Option<Arc<Policy>>,
    history: History,
    number: u32,
}

impl Service {
    /// Serves for as long as the result is kept.
    pub fn start(
        session: &Rc<Session>,
        sandbox: &Sandbox,
        role: SandboxRole,
        view: View,
        search: Rc<Search>,
        replaces_index: bool,
    ) -> JoinSet<()> {
        let channel = sandbox.broker();
        session.files.brokers.borrow_mut().push(Rc::downgrade(&channel));
        if let Some(call) = session.log.latest_call() {
            let _ = channel.send(&Order::Call(call), &[]);
        }
        let service = Self {
            session: session.clone(),
            number: session.files.keeping.new_broker(),
            role,
            channel,
            view,
            search,
            replaces_index,
            protection: None,
            followed: None,
            history: History::default(),
        };
        let mut task = JoinSet::new();
        // It fails when the broker has gone. If that was not meant, the keeper ends the sandbox.
        task.spawn_local(async move { drop(service.serve().await) });
        task
    }

    async fn serve(mut self) -> io::Result<()> {
        let channel = self.channel.clone();
        let session = self.session.clone();
        loop {
            self.follow_policy()?;
            let received = tokio::select! {
                received = channel.next::<Message>() => received?,
                () = session.policies.await_change() => continue,
            };
            let (number, caller, request, files) = match received.ok_or(io::ErrorKind::UnexpectedEof)? {
                (Message::Request { number, caller, request }, files) => (number, caller, request, files),
                (Message::Withdraw(_), _) => continue,
                (Message::Listening, _) => {
                    session.network.listening.notify_one();
                    continue;
                }
            };
            self.follow_policy()?;
            let ruling = tokio::select! {
                biased;
                ruling = self.decide(&caller, &request, files) => ruling,
                // Only a withdrawal can come while the broker waits.
                _ = channel.next::<Message>() => continue,
            };
            if matches!(&request, Request::Change(change) if change.is_after_checkpoint) && !self.is_for_undo() {
                self.send_keeping()?;
            }
            match ruling {
                Ok(Permit::Answer(answer)) => channel.send(&Order::Answer(number, answer), &[])?,
                Ok(Permit::Install(file)) => channel.send(&Order::Answer(number, Answer::Install), &[file.as_fd()])?,
                Err(refusal) => {
                    self.record(&caller, &request, refusal);
                    channel.send(&Order::Answer(number, Answer::Refuse(libc::EACCES)), &[])?;
                }
            }
        }
    }

    fn record(&self, caller: &Program, request: &Request, refusal: Refusal) {
        let operation = match request {
            Request::Change(change) => word(&change.operation),
            _ => "write",
        };
        // Git and Python try these as they read, and do without.
        if refusal.path.ends_with("index.lock") || refusal.path.iter().any(|name| name == "__pycache__") {
            return;
        }
        let Session { files, log, .. } = &*self.session;
        files
            .checkouts
            .of(caller.thread, |checkout| checkout.has_failed |= !refusal.path.starts_with(&checkout.git_dir));
        files.refusals.record(log, refusals::event(log, &self.role, caller, operation, refusal));
    }

    fn is_for_undo(&self) -> bool {
        self.view.is_live && self.session.policies.first.filesystem.undo.value
    }

    /// Without undo, only git's changes to a work tree are kept, so that they can be taken back as a whole.
    fn send_keeping(&self) -> io::Result<()> {
        let files = &self.session.files;
        let keeping = Keeping {
            broker: self.number,
            threads: if self.is_for_undo() { None } else { Some(files.checkouts.threads()) },
            build_output: files.keeping.build_output(&self.session)?,
        };
        self.channel.send(&Order::Keep(keeping), &[files.keeping.handle(&self.session, self.is_for_undo())?.as_fd()])
    }

    /// Takes in the denials that have been added during the session, and tells the broker what to ask about.
    fn follow_policy(&mut self) -> io::Result<()> {
        if self.search.successor.initialized() {
            self.search = self.search.latest().clone();
            self.protection = None;
            self.followed = None;
        }
        let policy = self.session.policy();
        let Some(protection) = &mut self.protection else { return Ok(()) };
        if self.followed.as_ref().is_some_and(|followed| Arc::ptr_eq(followed, &policy)) {
            return Ok(());
        }
        // A job can add denials, and must not keep a guard from writing its files.
        if !matches!(self.role, SandboxRole::Hooks(_)) {
            protection.add_patterns(&policy);
        }
        self.followed = Some(policy);
        self.channel.send(&Order::Watch(watch(protection)), &[])
    }

    async fn prepare(&mut self) -> Result<(), Refusal> {
        let workspace = &self.search.scope.policy.anchors.workspace.clone();
        let found = self.search.result().await.clone();
        let protection = found.map_err(|cause| Refusal::failed(workspace, "find what is protected", cause))?;
        if self.is_for_undo() {
            let failed = |error| {
                Refusal::failed(workspace, "keep old versions", error)
                    .and("Free some space, or set filesystem.undo = false.")
            };
            self.send_keeping().map_err(failed)?;
        }
        let list = self.session.effects.changed.list();
        list.and_then(|list| self.channel.send(&Order::List, &[list.as_fd()]))
            .map_err(|error| Refusal::failed(workspace, "record the changes", error))?;
        self.session.files.repositories.borrow_mut().learn(&protection);
        self.protection = Some(protection);
        self.follow_policy().map_err(|error| Refusal::failed(workspace, "reach the file broker", error))
    }

    async fn decide(&mut self, caller: &Program, request: &Request, mut files: Vec<OwnedFd>) -> Ruling {
        let is_hosts = |path: &Path| self.search.scope.trees.iter().any(|tree| path.starts_with(tree));
        match request {
            Request::Room { bytes, is_expendable } => {
                let room = self.session.files.keeping.give_room(&self.session.policies.first, *bytes, *is_expendable);
                return Ok(Permit::Answer(Answer::Room(room)));
            }
            Request::Copy(what) => {
                let copied = exactly(files).and_then(|[from, to]| copy_ownership(*what, &from.into(), &to));
                return Ok(Permit::Answer(if copied.is_ok() { Answer::Allow } else { Answer::Refuse(libc::EINVAL) }));
            }
            Request::Change(change) if !is_hosts(&change.path) => return self.outside(caller, change),
            Request::GoWithout { .. } if !self.is_for_undo() => return ALLOW,
            _ => {}
        }
        while self.protection.is_none() {
            self.prepare().await?;
        }
        let Some(protection) = &self.protection else { return Ok(Permit::Answer(Answer::Refuse(libc::EIO))) };
        let scene = Scene { session: &self.session, role: &self.role, view: &self.view, protection, caller };
        match request {
            Request::Change(change) => {
                let staged = files.pop().and_then(|file| Staged::read(file.into()));
                Judge { scene, history: &mut self.history, replaces_index: self.replaces_index }
                    .decide(change, staged)
                    .await
            }
            Request::ReadIndex(path) => match GitFile::at(scene, path) {
                Some(file) if file.part == Part::Index => index_copy::for_reading(scene, file.git_dir, path),
                _ => ALLOW,
            },
            Request::GoWithout { path, cause } => {
                let reason = format!(
                    "Its old state cannot be kept for `corral undo`: {cause}. Free some space, raise limits.undo_size, or set filesystem.undo = false."
                );
                let input = json!({"file_path": path.to_string_lossy(), "without_undo": true});
                person::approve(scene, "write", input, Refusal::new(path, "limits.undo_size", reason)).await.and(ALLOW)
            }
            Request::Prepare | Request::Room { .. } | Request::Copy(_) => ALLOW,
        }
    }

    /// Decides a change to the rest of the work tree, which is read-only, or to the sandbox's own files around the workspace.
    fn outside(&self, caller: &Program, change: &Change) -> Ruling {
        let policy = &self.search.scope.policy;
        let path = &change.path;
        if let Some(top) = policy.setup.repository.as_ref().filter(|top| path.starts_with(top)) {
            // The mount refuses it. Only git needs stopping, since it would go on.
            if !self.session.files.checkouts.threads().contains(&caller.thread) {
                return ALLOW;
            }
            let reason = format!(
                "It is outside the workspace. The user can start in {}, or grant that with `corral allow write`.",
                top.display()
            );
            return Err(Refusal::new(path, "filesystem.allow_write", reason));
        }
        // Programs keep their own files in these.
        let is_for_programs = |directory: &Path| {
            let in_home =
                directory.strip_prefix(&policy.anchors.home).ok().map(|below| below.as_os_str().as_encoded_bytes());
            in_home.is_some_and(|below| below.is_empty() || below.starts_with(b"."))
                || SCRATCH_DIRS.iter().any(|own| directory == Path::new(own))
        };
        let beside = policy
            .anchors
            .workspace
            .parent()
            .filter(|parent| path.parent() == Some(parent) && !is_for_programs(parent));
        if change.climbs_out || beside.is_some() { Err(outside_the_workspace(path)) } else { ALLOW }
    }
}

fn word(operation: &Operation) -> &'static str {
    match operation {
        Operation::Create | Operation::MakeDirectory | Operation::MakeNode => "create",
        Operation::Write | Operation::Truncate | Operation::Install => "write",
        Operation::Metadata | Operation::MakeUnsearchable => "metadata",
        Operation::Symlink(_) | Operation::Link(_) => "link",
        Operation::Rename(_) | Operation::Exchange(_) => "rename",
        Operation::Remove | Operation::RemoveDirectory => "remove",
    }
}

fn watch(protection: &Protection) -> Watch {
    let mut patterns: Vec<_> = protection.patterns().map(PathPattern::for_broker).collect();
    patterns.extend(protection.links.iter().map(|link| PathPattern::literal(link).for_broker()));
    for tree in &protection.scope.trees {
        let anywhere = |names: &[&str]| {
            let names = names.iter().map(|name| Segment::Name((*name).into()));
            Pattern { prefix: tree.clone(), rest: [Segment::AnyDepth].into_iter().chain(names).collect() }
        };
        patterns.extend(git_files::WATCHED_DIRECTORIES.map(anywhere));
        // The tree may itself be a git directory.
        patterns.push(PathPattern::literal(tree.join("worktrees")).for_broker());
    }
    for start in [STAGED_PREFIX, git_files::STASH_INDEX] {
        patterns
            .push(Pattern { prefix: "/".into(), rest: vec![Segment::AnyDepth, Segment::Name(format!("{start}*"))] });
    }
    Watch { patterns, names: git_files::WATCHED_NAMES.map(Into::into).into() }
}

/// `to` may be only a handle. The broker has decided that the job may change it.
fn copy_ownership(what: Ownership, from: &File, to: &OwnedFd) -> io::Result<()> {
    if !File::from(to.try_clone()?).metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let path = |file| format!("/proc/self/fd/{file}");
    let (source, to) = (path(from.as_raw_fd()), path(to.as_raw_fd()));
    match what {
        Ownership::Acl => access::copy_acl(from, &File::open(to)?),
        Ownership::Group => std::os::unix::fs::chown(to, None, Some(from.metadata()?.gid())),
        Ownership::Description => std::fs::write(to, serde_json::to_vec(&access::Sharing::of(source.as_ref())?)?),
    }
}
