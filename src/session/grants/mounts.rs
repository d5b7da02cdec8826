//! Makes the files of the running sandboxes follow the policy's grants.
//!
//! A further sandbox is built for the new policy, with all its guards, and runs nothing. What it has at a path is then
//! mounted there in the others.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use crate::audit::NoticeKind;
use crate::paths::{resolve, resolve_with_links};
use crate::planner::{self, AGENT_STATE, GRANTED_SOCKETS, Machine, Planned, View};
use crate::policy::{Policy, SCRATCH_DIRS, SYSTEM_DIRS, Sourced};
use crate::proxy::SocketTable;
use crate::sandbox::{Access, Graft, GuardKind, Mount, OWN_DIR, Plan, Sandbox, Source};
use crate::session::Session;
use crate::session::enclosure::{Enclosure, kept_directory};
use crate::session::files::Search;

/// How many entries a directory at the root may have. Landlock's rule is on that directory, so each is mounted by itself.
const MOST_ENTRIES: usize = 64;

/// By the path that the policy has: the one that it led to, and what may be done there.
type Shown = BTreeMap<PathBuf, (PathBuf, Access)>;

#[derive(Default)]
pub struct LiveMounts(RefCell<Option<State>>);

struct State {
    commands: Weak<Sandbox>,
    cli: Weak<Sandbox>,
    /// That of the launch.
    plan: Plan,
    search: Rc<Search>,
    is_overlay: bool,
    shown: Shown,
    /// Those of the single files among them, when they were mounted.
    inodes: BTreeMap<PathBuf, u64>,
    /// The changes that could not be made, each with its cause.
    failed: BTreeMap<PathBuf, (Option<Access>, String)>,
}

fn granted(policy: &Policy) -> BTreeMap<PathBuf, Access> {
    let files = &policy.filesystem;
    let lists = [
        (&policy.network.unix_sockets, Access::Socket),
        (&files.allow_read, Access::Read),
        (&files.allow_write, Access::Write),
    ];
    lists.iter().flat_map(|(list, access)| list.iter().map(|path| (path.value.clone(), *access))).collect()
}

fn inodes(shown: &Shown) -> BTreeMap<PathBuf, u64> {
    let inode = |real: &Path| real.symlink_metadata().ok().filter(Metadata::is_file).map(|file| file.ino());
    shown.iter().filter_map(|(path, (real, _))| Some((path.clone(), inode(real)?))).collect()
}

impl LiveMounts {
    pub fn start(&self, enclosure: &Enclosure, policy: &Policy) {
        let shown = granted(policy).into_iter().map(|(path, access)| (path.clone(), (resolve(&path), access)));
        let shown = shown.collect();
        self.0.replace(Some(State {
            commands: Rc::downgrade(&enclosure.sandbox),
            cli: Weak::new(),
            plan: enclosure.plan.clone(),
            search: enclosure.search.clone(),
            is_overlay: !enclosure.view.is_live,
            inodes: inodes(&shown),
            shown,
            failed: BTreeMap::new(),
        }));
    }

    pub fn add_clis_sandbox(&self, sandbox: &Rc<Sandbox>) {
        if let Some(state) = &mut *self.0.borrow_mut() {
            state.cli = Rc::downgrade(sandbox);
        }
    }

    /// Why the sandboxes lack a path that the policy grants.
    pub fn obstacle(&self, path: &Path) -> Option<String> {
        self.0.borrow().as_ref()?.failed.get(path).map(|(_, cause)| cause.clone())
    }

    /// Whether a server of the job's has this port.
    pub fn job_listens_on(&self, port: u16) -> bool {
        let commands = self.0.borrow().as_ref().and_then(|state| state.commands.upgrade());
        commands.is_some_and(|sandbox| SocketTable::of(sandbox.socket_tables()).listening_ports().contains(&port))
    }

    /// A mount stays with a file that an editor has replaced, so the new one is mounted in its place.
    pub fn follow_replaced_files(&self, session: &Session) {
        let Some(state) = &mut *self.0.borrow_mut() else { return };
        let policy = session.policy();
        for (path, inode) in inodes(&state.shown) {
            if state.inodes.insert(path.clone(), inode).is_none_or(|mounted| mounted == inode) {
                continue;
            }
            let real = &state.shown[&path].0;
            let access = access_at(real, &state.shown, &policy);
            let mut others = state.shown.clone();
            others.remove(&path);
            if access != access_at(real, &others, &policy)
                && let Err(cause) = state.mount(session, &policy, &path, real, [None, access])
            {
                let message = format!("{} was replaced, and the job still has the old file: {cause}", path.display());
                session.log.notice(NoticeKind::Policy, message);
            }
        }
    }

    /// Takes out of `policy` the grants that cannot be followed.
    pub fn follow(&self, session: &Session, policy: &mut Policy) {
        let Some(state) = &mut *self.0.borrow_mut() else { return };
        let wanted = granted(policy);
        state.failed.retain(|path, (access, _)| wanted.get(path) == access.as_ref());
        let paths: BTreeSet<_> = wanted.keys().chain(state.shown.keys()).cloned().collect();
        let is_changed = |path: &&PathBuf| wanted.get(*path) != state.shown.get(*path).map(|(_, access)| access);
        let changed: Vec<_> = paths.iter().filter(is_changed).filter(|it| !state.failed.contains_key(*it)).collect();
        for path in changed {
            let access = wanted.get(path).copied();
            if let Err(cause) = state.change(session, policy, path, access) {
                let cause = format!("a change to the grant of {} needs a new session: {cause}", path.display());
                session.log.notice(NoticeKind::Policy, cause.clone());
                state.failed.insert(path.clone(), (access, cause));
            }
        }
        keep_shown(policy, &state.shown);
    }
}

fn keep_shown(policy: &mut Policy, shown: &Shown) {
    let has = |grant: &Sourced<PathBuf>, least| shown.get(&grant.value).is_some_and(|(_, access)| *access >= least);
    let workspace = &policy.anchors.workspace;
    policy.filesystem.allow_read.retain(|grant| has(grant, Access::Read));
    policy.filesystem.allow_write.retain(|grant| has(grant, Access::Write));
    policy.network.unix_sockets.retain(|grant| has(grant, Access::Read));
    let directories = &mut policy.permissions.additional_directories;
    directories.retain(|grant| has(grant, Access::Write) || grant.value.starts_with(workspace));
}

/// What may be done at `real`, by the grants and by what needs none.
fn access_at(real: &Path, shown: &Shown, policy: &Policy) -> Option<Access> {
    let around = shown.values().filter(|(tree, _)| real.starts_with(tree)).map(|(_, access)| *access);
    let is_systems = SYSTEM_DIRS.iter().any(|directory| real.starts_with(directory)) || policy.setup.shows(real);
    let workspace = real.starts_with(&policy.anchors.workspace).then_some(Access::Write);
    around.chain(is_systems.then_some(Access::Read)).chain(workspace).max()
}

impl State {
    fn change(
        &mut self,
        session: &Session,
        policy: &Policy,
        path: &Path,
        access: Option<Access>,
    ) -> Result<(), String> {
        let real = self.shown.get(path).map_or_else(|| resolve(path), |(real, _)| real.clone());
        let mut shown = self.shown.clone();
        shown.remove(path);
        shown.extend(access.map(|access| (path.to_owned(), (real.clone(), access))));
        let before = access_at(&real, &self.shown, policy);
        let after = access_at(&real, &shown, policy);
        let is_in_store = self.stores().any(|store| real.starts_with(store));
        if is_in_store && after == Some(Access::Write) {
            return Err("the job has its own copy of that store of packages".into());
        }
        if before != after && !is_in_store {
            self.check(session, &real, after)?;
            if after == Some(Access::Write) && !real.exists() {
                planner::may_make(&real, policy, session.places())?;
                std::fs::create_dir_all(&real).map_err(|error| error.to_string())?;
            }
            if real.exists() {
                let mut policy = policy.clone();
                keep_shown(&mut policy, &shown);
                self.mount(session, &policy, path, &real, [before, after]).map_err(|error| error.to_string())?;
            } else if after.is_some() {
                return Err("it does not exist".into());
            }
        }
        self.inodes.extend(inodes(&shown).remove_entry(path));
        self.shown = shown;
        Ok(())
    }

    /// Where the user's stores of packages are shown.
    fn stores(&self) -> impl Iterator<Item = &PathBuf> {
        self.plan.mounts.iter().filter(|mount| matches!(mount.source, Source::Cache { .. })).map(|mount| &mount.target)
    }

    fn check(&self, session: &Session, real: &Path, access: Option<Access>) -> Result<(), String> {
        let places = session.places();
        let own = SCRATCH_DIRS.iter().map(Path::new).chain([&*places.home]);
        let login = session.policies.first.setup.login.clone();
        let mut apart = ["/proc", "/sys", "/etc", OWN_DIR].map(PathBuf::from).to_vec();
        apart.extend(login.into_iter().chain([places.home.join(AGENT_STATE), resolve(&places.claude_dir())]));
        let is_direct = |tree: &Path| !self.plan.brokered.iter().chain([&places.home]).any(|it| it.starts_with(tree));
        let in_direct = SCRATCH_DIRS.iter().find(|tree| real.starts_with(tree) && is_direct(tree.as_ref()));
        let cause = if own.clone().any(|own| own.starts_with(real))
            || apart.iter().any(|own| own.starts_with(real) || real.starts_with(own))
            || (real.starts_with("/dev") && !real.starts_with("/dev/shm"))
        {
            "the sandbox has its own files there"
        } else if self.is_overlay && places.cwd.starts_with(real) {
            "the workspace is below it, and is an overlay"
        } else if access == Some(Access::Write) && !session.files.has_broker() {
            "there is no file broker"
        } else if access == Some(Access::Write) && in_direct.is_some() {
            "jobs write to that temporary directory without the file broker"
        } else {
            return Ok(());
        };
        Err(cause.into())
    }

    fn mount(
        &self,
        session: &Session,
        policy: &Policy,
        path: &Path,
        real: &Path,
        [before, after]: [Option<Access>; 2],
    ) -> Result<(), Box<dyn std::error::Error>> {
        let request = &session.launch.request;
        let machine = Machine {
            places: &request.places,
            env: &request.env,
            private_home: kept_directory(session, "home")?,
            frozen: &session.policies.frozen,
            workspace: Some(Access::Write),
            view: View::Live,
            has_broker: session.files.has_broker(),
        };
        let Planned { mut plan, scope, .. } = planner::plan(policy, &machine)?;
        let targets = targets_for(real)?;
        for target in targets.iter().filter(|target| after.is_none() && target.is_dir()) {
            leave_directory(&mut plan, target, &request.places.home);
        }
        let donor = session.sandboxes.begin(Plan { brokered: Vec::new(), ..plan.clone() }, None, &[])?;
        donor.finish()?;
        let commands = self.commands.upgrade().ok_or("the sandbox has ended")?;
        let mut links = links_to(path);
        if after.or(before) == Some(Access::Socket) {
            let name = session.places().state_entry("", real.as_os_str().as_encoded_bytes());
            let target = Path::new(GRANTED_SOCKETS).join(name.file_name().unwrap_or_default());
            if real.is_dir() {
                return Err("it is a directory. Name the socket in it".into());
            } else if after.is_some() {
                links.push(Mount { target: real.to_owned(), source: Source::Symlink(target.clone()) });
                return Ok(commands.graft(Graft { target, links, ..Graft::default() }, Some((&donor, real)))?);
            } else if commands.exists(&target) {
                return Ok(commands.graft(Graft { target, ..Graft::default() }, None)?);
            }
        }

        let sandboxes: Vec<_> = [commands].into_iter().chain(self.cli.upgrade()).collect();
        let is_writable = after == Some(Access::Write);
        if is_writable {
            planner::setup::written::remember(session.places(), &scope.trees)?;
            self.search.widen(scope);
        }
        if is_writable || before == Some(Access::Write) {
            for sandbox in &sandboxes {
                sandbox.announce_tree(real, is_writable)?;
            }
        }
        for target in targets {
            let guards = plan.guards.iter().filter(|guard| !matches!(guard.kind, GuardKind::Replaced { .. }));
            let graft = Graft {
                kept: self.kept_below(&target, &plan, policy),
                guards: guards.filter(|guard| guard.path.starts_with(&target)).cloned().collect(),
                links: links.clone(),
                target: target.clone(),
                // What a revoked grant has covered is the sandbox's own again.
                is_writable: is_writable || after.is_none(),
                is_executable: true,
            };
            let own = machine.private_home.as_ref().zip(target.strip_prefix(&request.places.home).ok());
            let has_own_file = own.is_some_and(|(home, below)| {
                home.join(below).symlink_metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
            });
            let has_any =
                after.is_some() || has_own_file || plan.mounts.iter().any(|mount| mount.target.starts_with(&target));
            for (number, sandbox) in sandboxes.iter().enumerate() {
                let graft = Graft { is_executable: number == 0, ..graft.clone() };
                sandbox.graft(graft, has_any.then_some((&*donor, &target)))?;
            }
        }
        Ok(())
    }

    /// The topmost of the launch's mounts below `target` that `plan` has too. A job may be at work in those.
    fn kept_below(&self, target: &Path, plan: &Plan, policy: &Policy) -> Vec<PathBuf> {
        let is_mount = |mount: &&Mount| !matches!(mount.source, Source::Symlink(_) | Source::Directory);
        let in_both = self.plan.mounts.iter().filter(is_mount).filter(|mount| plan.mounts.contains(mount));
        let all = in_both.map(|mount| &mount.target).chain(self.stores()).chain([&policy.anchors.workspace]);
        let below: BTreeSet<_> = all.filter(|path| path.starts_with(target) && *path != target).collect();
        let is_topmost = |path: &&PathBuf| !below.iter().any(|other| path.starts_with(other) && path != other);
        below.iter().copied().filter(is_topmost).cloned().collect()
    }
}

/// Has the plan's sandbox keep a directory of its own at `target`, in which a later grant can be mounted.
fn leave_directory(plan: &mut Plan, target: &Path, home: &Path) {
    let source = if target.starts_with(home) { Source::Directory } else { Source::Memory { mode: 0o755 } };
    let place = plan.mounts.iter().position(|mount| mount.target.starts_with(target)).unwrap_or(plan.mounts.len());
    plan.mounts.insert(place, Mount { target: target.to_owned(), source });
}

fn links_to(path: &Path) -> Vec<Mount> {
    let as_mount = |link: PathBuf| Some(Mount { source: Source::Symlink(link.read_link().ok()?), target: link });
    resolve_with_links(path).1.into_iter().filter_map(as_mount).collect()
}

fn targets_for(real: &Path) -> Result<Vec<PathBuf>, Box<dyn std::error::Error>> {
    if real.parent() != Some(Path::new("/")) {
        return Ok(vec![real.to_owned()]);
    }
    let entries = std::fs::read_dir(real)?.flatten().map(|entry| entry.path()).filter(|entry| !entry.is_symlink());
    let entries: Vec<_> = entries.take(MOST_ENTRIES + 1).collect();
    if entries.len() > MOST_ENTRIES {
        return Err(format!("it is at the root, and has more than {MOST_ENTRIES} entries").into());
    }
    Ok(entries)
}
