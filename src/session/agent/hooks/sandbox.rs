//! The sandbox of command hooks, with the session's grants and their code.
//!
//! It has a home of its own, and the job can neither see nor signal what runs there. It shares the job's `/tmp`.
//!
//! A guard may take a missing file for "nothing to check". So each file that a hook names and does not get has an empty
//! stand-in, and the supervisor sees when that is opened. A log has one too, whose lines go on to the real file.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::super::super::enclosure::{Enclosure, Sibling, kept_directory};
use super::super::super::network::SandboxRole;
use super::super::super::{Error, Session};
use super::super::{Agent, copied_state, users_files};
use super::code::{self, Needs};
use super::python;
use crate::audit::NoticeKind;
use crate::claude::hooks;
use crate::claude::layers::Standing;
use crate::paths::resolve;
use crate::planner::AGENT_STATE;
use crate::policy::Sourced;
use crate::sandbox::{Access, Mount, OWN_DIR, Plan, Source};

/// What the hooks' home keeps from one session to the next. The rest of it is in memory.
const KEPT: [&str; 3] = [".cache", ".npm", hooks::PLUGIN_DATA];
/// How many stand-ins of each kind a sandbox has.
const MOST_STAND_INS: usize = 64;
/// How much of a log is passed on after one hook.
const LONGEST_ENTRY: u64 = 16 << 20;

/// The latest sandbox, and earlier ones in which a hook still runs.
#[derive(Default)]
pub struct Sandboxes(RefCell<Vec<Rc<HookSandbox>>>);

pub struct HookSandbox {
    pub enclosure: Enclosure,
    /// What each hook that it was built for needed then, by number.
    built_for: BTreeMap<usize, Needs>,
    /// The real path of each log. The enclosure's first handles are on their stand-ins.
    logs: Vec<PathBuf>,
    /// The handles after those are on the stand-ins for these.
    withheld: Vec<(PathBuf, WatchDescriptor)>,
    watcher: Option<Inotify>,
    /// How often each of those has been opened.
    opened: RefCell<BTreeMap<PathBuf, u64>>,
}

impl Sandboxes {
    /// A sandbox that has what the hook of this number needs now.
    pub fn for_hook(&self, agent: &Agent, number: usize, needs: &Needs) -> Result<Rc<HookSandbox>, Error> {
        if let Some(latest) = self.0.borrow().last()
            && latest.built_for.get(&number).is_some_and(|then| needs.is_met_by(then))
        {
            return Ok(latest.clone());
        }
        let sandbox = Rc::new(HookSandbox::build(agent)?);
        self.0.borrow_mut().retain(|earlier| Rc::strong_count(earlier) > 1);
        self.0.borrow_mut().push(sandbox.clone());
        Ok(sandbox)
    }

    pub async fn end(&self, session: &Session) {
        for sandbox in self.0.take() {
            sandbox.enclosure.end().await;
            sandbox.pass_logs_on(session);
        }
    }
}

fn path_of(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

impl HookSandbox {
    fn build(agent: &Agent) -> Result<Self, Error> {
        let session = &agent.session;
        let all = agent.hooks.all.borrow().clone();
        // Not the policy in force: a job can add denials to that, and so hide a guard's files from it.
        let mut policy = session.policies.first.without_untrusted().into_owned();
        let mut built_for = BTreeMap::new();
        let mut ports: Vec<Sourced<u16>> = Vec::new();
        for (number, hook) in all.iter().enumerate() {
            let Ok(needs) = code::needs(hook, &session.policies.first, &session.policies.layered(), session.places())
            else {
                continue;
            };
            policy.setup.add(&needs.setup);
            for port in &needs.ports {
                if ports.iter().all(|known| known.value != *port) {
                    ports.push(Sourced { value: *port, origin: hook.origin.clone() });
                }
            }
            built_for.insert(number, needs);
        }
        let mut workspace = Access::Write;
        if hooks::only_guards_run(&session.policies.layered())
            && all.iter().all(|hook| hook.standing != Standing::Machine)
        {
            workspace = Access::Read;
            let writable = std::mem::take(&mut policy.filesystem.allow_write);
            policy.filesystem.allow_read.extend(writable);
        }
        let codes = || built_for.values().map(|needs| &needs.code);
        let logs: BTreeSet<_> = codes().flat_map(|code| &code.logs).cloned().collect();
        let logs: Vec<_> = logs.into_iter().take(MOST_STAND_INS).collect();
        let mut withheld: BTreeSet<_> = codes().flat_map(|code| &code.withheld).cloned().collect();
        withheld.retain(|path| !policy.setup.shows(path) && !path.starts_with("/tmp") && !logs.contains(path));

        let kept = kept_directory(session, "hooks")?;
        let data = all.iter().filter_map(|hook| hook.variables.get("CLAUDE_PLUGIN_DATA")).map(PathBuf::from).collect();
        let mut placed = Vec::new();
        let sibling = Sibling { role: SandboxRole::Hooks(ports), policy, workspace: Some(workspace), home: None };
        let enclosure = agent.enclosure.sibling(session, sibling, |plan| {
            add_home(plan, session, kept.as_deref(), data);
            add_logs(plan, &logs);
            python::add_import_check(plan);
            placed = add_withheld(plan, withheld);
            copied_state::prepare(plan, &session.places().home);
        })?;

        let watch = || {
            let watcher = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
            let mut withheld = Vec::new();
            for (path, handle) in placed.iter().zip(&enclosure.handles[logs.len()..]) {
                withheld.push((path.clone(), watcher.add_watch(&*path_of(handle), AddWatchFlags::IN_OPEN)?));
            }
            nix::Result::Ok((Some(watcher), withheld))
        };
        let (watcher, withheld) = if placed.is_empty() {
            (None, Vec::new())
        } else {
            watch().map_err(Error::system("watch a hook's files"))?
        };
        Ok(Self { enclosure, built_for, logs, withheld, watcher, opened: RefCell::default() })
    }

    /// A handle on the place for copies of the CLI's state, if there is one.
    pub fn state(&self) -> Option<BorrowedFd<'_>> {
        self.enclosure.handles.get(self.logs.len() + self.withheld.len()).map(std::os::fd::AsFd::as_fd)
    }

    /// How often the stand-in for each withheld file has been opened so far.
    pub fn openings(&self) -> BTreeMap<PathBuf, u64> {
        let mut opened = self.opened.borrow_mut();
        while let Some(Ok(events)) = self.watcher.as_ref().map(Inotify::read_events) {
            for (path, _) in self.withheld.iter().filter(|(_, watch)| events.iter().any(|event| event.wd == *watch)) {
                *opened.entry(path.clone()).or_default() += 1;
            }
        }
        opened.clone()
    }

    /// Appends to each real log what hooks have written since.
    pub fn pass_logs_on(&self, session: &Session) {
        for (path, handle) in self.logs.iter().zip(&self.enclosure.handles) {
            if let Err(error) = append(handle, path) {
                session
                    .log
                    .notice(NoticeKind::Hook, format!("cannot append a hook's lines to {}: {error}", path.display()));
            }
        }
    }
}

fn append(stand_in: &OwnedFd, real: &Path) -> io::Result<()> {
    let written = File::options().read(true).write(true).open(path_of(stand_in))?;
    let mut lines = Vec::new();
    (&written).take(LONGEST_ENTRY).read_to_end(&mut lines)?;
    if lines.is_empty() {
        return Ok(());
    }
    written.set_len(0)?;
    if resolve(real) != real {
        return Err(io::Error::other("it has become a link"));
    }
    real.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    File::options().append(true).create(true).mode(0o600).custom_flags(flags).open(real)?.write_all(&lines)
}

/// `data` are the plugins' directories in the home.
fn add_home(plan: &mut Plan, session: &Session, kept: Option<&Path>, data: Vec<PathBuf>) {
    let home = &session.places().home;
    let after_home = plan.mounts.iter().position(|mount| mount.target == *home).map_or(0, |place| place + 1);
    for name in KEPT {
        if let Some(source) = kept.map(|kept| kept.join(name)).filter(|it| std::fs::create_dir_all(it).is_ok()) {
            plan.mounts
                .insert(after_home, Mount { target: home.join(name), source: Source::Host(source, Access::Write) });
        }
    }
    for directory in data {
        plan.mount(directory.join(".keep"), Source::Seed(String::new()));
    }
    for mount in plan.mounts.iter_mut().filter(|mount| mount.target == Path::new("/tmp")) {
        if matches!(mount.source, Source::Memory { .. }) {
            mount.source = Source::Borrowed(Access::Write);
        }
    }
    plan.mount(home.join(AGENT_STATE).join("session-env"), Source::Borrowed(Access::Write));
    users_files::show(plan, session);
}

fn add_logs(plan: &mut Plan, logs: &[PathBuf]) {
    let directory = Path::new(OWN_DIR).join("logs");
    if !logs.is_empty() {
        plan.mount(&directory, Source::Memory { mode: 0o700 });
    }
    for (number, log) in logs.iter().enumerate() {
        let stand_in = directory.join(number.to_string());
        plan.mount(&stand_in, Source::Seed(String::new()));
        plan.mount(log, Source::Inside(stand_in.clone()));
        plan.handles.push(stand_in);
    }
}

/// Returns the paths that have got a stand-in. One that the plan has something at, or below, needs none.
fn add_withheld(plan: &mut Plan, withheld: BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let mut placed: Vec<PathBuf> = Vec::new();
    for path in withheld {
        let is_read_only = |mount: &Mount| matches!(mount.source, Source::Host(_, Access::Read) | Source::Symlink(_));
        let is_taken = plan
            .mounts
            .iter()
            .any(|mount| mount.target.starts_with(&path) || (path.starts_with(&mount.target) && is_read_only(mount)));
        if !is_taken && placed.len() < MOST_STAND_INS {
            plan.mount(&path, if path.is_dir() { Source::Memory { mode: 0o500 } } else { Source::Text(String::new()) });
            plan.grant(&path, Access::Read, false);
            plan.handles.push(path.clone());
            placed.push(path);
        }
    }
    placed
}
