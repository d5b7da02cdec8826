//! The socket on which `corral allow` reaches a running session. It is in Corral's state, which no sandbox sees.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::Lifetime;
use crate::channel::{self, Channel};
use crate::claude::layers::Project;
use crate::policy::{Allowance, AllowanceKind, Places};
use crate::session::Session;
use crate::wire::waiting::{Listener, Receive};

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Allow(Allowance, Lifetime),
    Revoke(Allowance),
    List,
    Overrule(Option<String>),
}

/// Lines for a person, or why the request failed.
pub type Reply = Result<Vec<String>, String>;

/// Serves until it is dropped.
pub struct Inbox {
    path: PathBuf,
    _task: JoinSet<()>,
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A session's socket has its id as an extension to this.
fn of_project(places: &Places) -> PathBuf {
    places.state_entry("running", Project::of(places).root.as_os_str().as_encoded_bytes())
}

/// The whole path may be too long for a socket's address.
fn by_short_path<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (directory, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let directory = File::open(directory)?;
    act(&Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name))
}

fn sockets(places: &Places) -> impl Iterator<Item = PathBuf> {
    let start = of_project(places);
    let entries = fs::read_dir(start.parent().unwrap_or(&start)).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(move |path| path.with_extension("") == start)
}

/// Removes the sockets of sessions that were killed. Trying one wakes its session, so each launch tries only a few.
fn clear_up(places: &Places) {
    for path in sockets(places).take(4) {
        let tried = by_short_path(&path, Channel::connect_at_once);
        if tried.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            let _ = fs::remove_file(&path);
        }
    }
}

pub(super) fn open(session: &Rc<Session>) -> io::Result<Inbox> {
    clear_up(session.places());
    let path = of_project(session.places()).with_extension(&session.launch.id);
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
    // Until it listens, another launch would take it for a killed session's.
    let unready = path.with_added_extension("new");
    let listener = Listener::new(by_short_path(&unready, channel::listen)?)?;
    fs::rename(unready, &path)?;
    let session = session.clone();
    let mut task = JoinSet::new();
    task.spawn_local(async move {
        loop {
            let caller = listener.accept().await;
            if let Ok(Ok(Some((request, _)))) = tokio::time::timeout(PATIENCE, caller.next()).await {
                let _ = caller.send(&answer(&session, request), &[]);
            }
        }
    });
    Ok(Inbox { path, _task: task })
}

fn answer(session: &Session, request: Request) -> Reply {
    let agent = session.grants.agent.get().and_then(std::rc::Weak::upgrade);
    match request {
        Request::Allow(_, Lifetime::NextCall) if agent.is_none() => Err("it has no agent, and so no next call".into()),
        Request::Allow(Allowance { kind: AllowanceKind::Variable, .. }, lifetime) if agent.is_none() => {
            let line = "its program has started, and gets no further variable".into();
            if lifetime == Lifetime::Project { Ok(vec![line]) } else { Err(line) }
        }
        Request::Allow(allowance, lifetime) => {
            let mut lines = vec![format!("{allowance} holds there now.")];
            session.allow(&allowance, lifetime, "by `corral allow`").map_err(|error| error.to_string())?;
            let value = session.launch.request.env.get(&allowance.value);
            let named = value.filter(|value| allowance.kind == AllowanceKind::Variable && value.starts_with('/'));
            if let Some(path) = named.filter(|path| Path::new(path).exists()) {
                let read = Allowance::new(AllowanceKind::Read, path);
                lines.push(format!("If the job lacks the path that it names, add `corral allow --session {read}`."));
            }
            Ok(lines)
        }
        Request::Revoke(allowance) => {
            let had_it = session.revoke(&allowance).map_err(|error| error.to_string())?;
            Ok(had_it.then(|| format!("{allowance} is revoked.")).into_iter().collect())
        }
        Request::List => {
            let given = session.grants.given.borrow();
            let own = given.iter().filter(|(_, lifetime)| *lifetime != Lifetime::Project);
            Ok(own.map(|(allowance, lifetime)| format!("{allowance}, {}", lifetime.words())).collect())
        }
        Request::Overrule(id) => {
            let call = agent.ok_or("it has no agent")?.overrule(id.as_deref())?;
            Ok(vec![format!("{call} may be made once. Tell the agent to try it again.")])
        }
    }
}

/// A session of this project that takes grants.
pub struct Running {
    pub id: String,
    channel: Channel,
}

impl Running {
    pub fn all(places: &Places) -> Vec<Self> {
        let mut all = Vec::new();
        for path in sockets(places) {
            let id = path.extension().unwrap_or_default().to_string_lossy().into_owned();
            all.extend(by_short_path(&path, Channel::connect_at_once).map(|channel| Self { id, channel }));
        }
        all
    }

    pub fn ask(self, request: &Request) -> Reply {
        let is_answered =
            self.channel.send(request, &[]).is_ok() && self.channel.has_news_by(Instant::now() + PATIENCE);
        match is_answered.then(|| self.channel.receive::<Reply>()) {
            Some(Ok(Some((reply, _)))) => reply,
            _ => Err("it does not answer. If it is stopped, bring it to the foreground".into()),
        }
    }
}
