//! `corrald`: starts sessions for callers on D-Bus, keeps their logs, and puts their questions to people.
//!
//! It opens no user's path and waits on no peer. It trusts the bus for who is calling, and a supervisor with its own
//! session only. `docs/dbus.md` describes the interface.

mod access;
mod approvals;
mod budgets;
mod bus;
mod census;
pub mod client;
mod host;
mod hosted;
mod ledger;
mod link;
mod object;
mod options;
mod registry;
pub mod rows;
mod senders;
mod settings;
mod signal;
mod start;
mod starter;
mod status;
mod trail_sizes;
mod turns;
mod wire;

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_lite::StreamExt;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use zbus::fdo::{DBusProxy, RequestNameFlags};

use self::hosted::Hosted;
use self::settings::Loaded;
use self::signal::Signal;
use self::starter::Starter;
use self::turns::Turns;
pub use self::wire::{Error, Fields, NAME, PATH, SESSION_INTERFACE, session_path};
use crate::planner::Environment;
use crate::policy::Places;
use crate::printing::printable_lines;
use crate::proxy::Upstream;
use crate::sandbox::launcher::{STATE_DIRECTORY as SYSTEM_STATE, cannot_use};
use crate::sandbox::programs;
use crate::wire::waiting::Listener;

const SYSTEM_SOCKET: &str = "/run/corral/daemon";
/// The most that the daemon reads of one message from a supervisor.
const LARGEST_MESSAGE: u64 = 2 << 20;

/// Whom a daemon serves.
pub enum Scope {
    /// Every user, on the system bus. Started by root, it has a spawner on standard input.
    System { with_spawner: bool },
    /// Its own user, on the session bus.
    User,
}

/// Where supervisors reach a user's own daemon.
fn user_socket(places: &Places) -> PathBuf {
    let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|path| path.is_absolute());
    runtime.map_or_else(|| places.state_dir.clone(), |path| path.join("corral")).join("daemon")
}

struct Daemon {
    bus: zbus::Connection,
    senders: Arc<senders::Senders>,
    /// The places of a user daemon's user. The system daemon has none.
    own: Option<Places>,
    state_dir: PathBuf,
    socket: PathBuf,
    starter: Starter,
    model_key: Option<String>,
    loaded: Mutex<Arc<Loaded>>,
    sessions: Mutex<BTreeMap<String, Arc<Hosted>>>,
    /// By uid.
    trail_sizes: Mutex<BTreeMap<u32, trail_sizes::TrailSize>>,
    /// What each user has spent with the administrator's key, and a lock on writing that down.
    spending: Mutex<budgets::Ledger>,
    saving_spending: Mutex<()>,
    /// Of the requests to the model, which are read whole.
    model_request_bytes: Turns,
    approvals: Mutex<approvals::PendingApprovals>,
    /// How many launches of each user have a place in the quota, and are not listed yet.
    launching: Mutex<BTreeMap<u32, usize>>,
    /// Taken while the administrator's files are read. No launch takes it: systemd starts no launcher during a reload.
    reloading: tokio::sync::Mutex<()>,
    checks: Turns,
    long_reports: Turns,
    listings: Turns,
    /// These wait for a disk, and must not hold up the others.
    log_listings: Turns,
    inquiries: access::Inquiries,
    signals: mpsc::UnboundedSender<Signal>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes a line to the daemon's own log.
fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "corrald: {}", printable_lines(&message.to_string()));
}

/// Runs something that waits for a disk, off the thread that serves everybody.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// Serves until SIGTERM or SIGINT. Sessions go on, and the next daemon takes them over.
pub fn run(scope: &Scope) -> Result<(), Box<dyn StdError>> {
    // It may hold a model key.
    nix::sys::prctl::set_dumpable(false)?;
    let mut own = None;
    let (starter, key_file) = match scope {
        Scope::User => {
            own = Some(Places::from_env()?);
            (Starter::Direct(programs::path(programs::CORRAL)?), None)
        }
        Scope::System { .. } if nix::unistd::geteuid().is_root() => {
            return Err("the system daemon does not run as root. Start `corrald` with no option but --account".into());
        }
        Scope::System { with_spawner: true } => Starter::with_spawner()?,
        Scope::System { with_spawner: false } => (Starter::activated()?, None),
    };
    let model_key = settings::model_key(key_file.map(File::from))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, serve(own, starter, model_key))
}

async fn serve(own: Option<Places>, starter: Starter, model_key: Option<String>) -> Result<(), Box<dyn StdError>> {
    let (state_dir, socket, address, kind) = match &own {
        Some(places) => (places.state_dir.clone(), user_socket(places), zbus::Address::session(), "session"),
        None => (SYSTEM_STATE.into(), SYSTEM_SOCKET.into(), zbus::Address::system(), "system"),
    };
    let [mut reload, mut terminate, mut interrupt] =
        [signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let _only_one = claim(&state_dir)?;
    let loaded = Loaded::read(own.as_ref(), model_key.as_deref(), 1)?;
    let bus = async { bus::connect(address?).await }.await;
    let (bus, senders) = bus.map_err(|cause| format!("cannot connect to the {kind} bus: {cause}. Start one"))?;
    let (signals, mut announced) = mpsc::unbounded_channel();
    let daemon = Arc::new(Daemon {
        bus: bus.clone(),
        senders,
        own,
        state_dir,
        socket,
        starter,
        model_key,
        loaded: Arc::new(loaded).into(),
        sessions: Mutex::default(),
        trail_sizes: Mutex::default(),
        spending: Mutex::default(),
        saving_spending: Mutex::default(),
        model_request_bytes: Turns::new(64 << 20, 512 << 20),
        approvals: Mutex::default(),
        launching: Mutex::default(),
        reloading: tokio::sync::Mutex::default(),
        checks: Turns::new(4, 64),
        long_reports: Turns::new(1, 4),
        listings: Turns::new(1, 2),
        log_listings: Turns::new(1, 2),
        inquiries: access::Inquiries::default(),
        signals,
    });
    daemon.take_over().await?;
    bus.object_server().at(PATH, host::Host(daemon.clone())).await?;
    let mut departures = DBusProxy::new(&bus).await?.receive_name_owner_changed().await?;
    let listener = listen(&daemon.socket).map_err(cannot_use(&daemon.socket))?;
    if let Err(cause) = bus.request_name_with_flags(NAME, RequestNameFlags::DO_NOT_QUEUE).await {
        fs::remove_file(&daemon.socket)?;
        return Err(format!("cannot own {NAME}: {cause}. Stop any other corrald, and install its bus policy").into());
    }
    spawn_local(async move {
        while let Some(signal) = announced.recv().await {
            signal.emit(&bus).await.unwrap_or_else(say);
        }
    });

    let upstream = Rc::new(Upstream::from_env(&Environment::current()));
    let mut daily = tokio::time::interval(Duration::from_secs(86_400));
    let watchdog = sd_notify::watchdog_enabled();
    let mut heartbeat = tokio::time::interval(watchdog.unwrap_or(Duration::from_secs(60)) / 3);
    sd_notify::notify(&[NotifyState::Ready])?;
    loop {
        tokio::select! {
            channel = listener.accept() => {
                spawn_local(link::serve(daemon.clone(), upstream.clone(), channel));
            }
            _ = heartbeat.tick(), if watchdog.is_some() => sd_notify::notify(&[NotifyState::Watchdog])?,
            change = departures.next() => {
                let change = change.ok_or("the bus has gone")?;
                if let Some(change) = change.args().ok().filter(|change| change.new_owner().is_none()) {
                    lock(&daemon.approvals).forget_watcher(change.name());
                }
            }
            _ = reload.recv() => {
                let daemon = daemon.clone();
                spawn_local(async move { daemon.reload(None).await.map_err(say) });
            }
            _ = daily.tick() => {
                let daemon = daemon.clone();
                std::thread::spawn(move || daemon.prune());
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    Ok(fs::remove_file(&daemon.socket)?)
}

/// Makes the state directory, and keeps other daemons out of it.
fn claim(state_dir: &Path) -> Result<File, String> {
    let path = state_dir.join("sessions");
    let open = || DirBuilder::new().recursive(true).mode(0o700).create(&path).and_then(|()| File::open(&path));
    let directory = open().map_err(cannot_use(&path))?;
    directory.try_lock().map_err(|_| format!("another corrald is using {}. Stop it first", state_dir.display()))?;
    Ok(directory)
}

/// Anybody may connect. Only a supervisor that this daemon knows is heard.
fn listen(path: &Path) -> io::Result<Listener> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let _ = fs::remove_file(path);
    let socket = crate::channel::listen(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Listener::new(socket)
}

impl Daemon {
    fn loaded(&self) -> Arc<Loaded> {
        lock(&self.loaded).clone()
    }

    fn announce(&self, signal: Signal) {
        let _ = self.signals.send(signal);
    }

    /// Where a user's trail is.
    fn audit_dir(&self, uid: u32) -> PathBuf {
        let all = crate::audit::directory(&self.state_dir);
        if self.own.is_some() { all } else { all.join(uid.to_string()) }
    }
}
