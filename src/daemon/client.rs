//! How `corral` finds a daemon and talks to it.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_lite::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::runtime::Runtime;
use zbus::proxy::MethodFlags;
use zbus::{DynamicType, OwnedObjectPath, OwnedVariant, Type, Variant};

use super::rows::{ApprovalRow, DenialRow, SessionRow};
use super::{Error, NAME, PATH, SESSION_INTERFACE, SYSTEM_SOCKET, SYSTEM_STATE, session_path, user_socket, wire};
use crate::audit::{self, Store};
use crate::channel::Channel;
use crate::policy::Places;
use crate::session::{Request, Summary, attend};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// How long a session may take to end, once it has been told to.
const STOP_PATIENCE: Duration = Duration::from_secs(60);
/// How long the bus may take to start the daemon.
const START_PATIENCE: Duration = Duration::from_secs(25);
/// A running daemon that takes longer than this over a ping is hung.
const PING_PATIENCE: Duration = Duration::from_secs(5);
/// Most calls have ended before the first ping.
const PING_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bus {
    System,
    Session,
}

/// Decided by files, so that a machine without the daemon never waits for a bus.
pub fn system_daemon_is_installed() -> bool {
    let activation = |prefix| Path::new(prefix).join(format!("share/dbus-1/system-services/{NAME}.service"));
    [activation("/usr"), activation("/usr/local"), SYSTEM_SOCKET.into()].iter().any(|path| path.exists())
}

pub fn user_daemon_was_started(places: &Places) -> bool {
    user_socket(places).exists()
}

/// A row of a listing.
pub struct Listed<T> {
    pub row: T,
    /// The row as the daemon sent it, with any fields that a later version added.
    pub json: Map<String, Value>,
}

pub struct Client {
    pub connection: zbus::Connection,
    bus: Bus,
    pub runtime: Runtime,
}

fn absent(bus: Bus, cause: &dyn std::fmt::Display) -> String {
    match bus {
        Bus::System => {
            format!("the system daemon is installed and does not answer ({cause}). See `systemctl status corrald`")
        }
        Bus::Session => format!("no daemon answers on the session bus ({cause}). Start one with `corrald --user`"),
    }
}

async fn ping(connection: &zbus::Connection) -> zbus::Result<()> {
    connection.call_method(Some(NAME), PATH, Some("org.freedesktop.DBus.Peer"), "Ping", &()).await.map(drop)
}

/// Waits for `call` while the daemon starts, or shows signs of life. It may be waiting for a password.
async fn unless_hung<T>(connection: &zbus::Connection, call: impl Future<Output = T>) -> Result<T> {
    const BUS: Option<&str> = Some("org.freedesktop.DBus");
    let hung = async {
        loop {
            tokio::time::sleep(PING_EVERY).await;
            let is_running = connection.call_method(BUS, "/", BUS, "GetNameOwner", &NAME).await.is_ok();
            if is_running && tokio::time::timeout(PING_PATIENCE, ping(connection)).await.is_err() {
                return Err("it is stopped or stuck".into());
            }
        }
    };
    futures_lite::future::or(async { Ok(call.await) }, hung).await
}

impl Client {
    /// Returns once the daemon has answered, which may start it.
    pub fn connect(bus: Bus) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let greet = async {
            let builder = match bus {
                Bus::System => zbus::connection::Builder::system(),
                Bus::Session => zbus::connection::Builder::session(),
            };
            let connection = builder.build().await?;
            unless_hung(&connection, ping(&connection)).await??;
            Result::Ok(connection)
        };
        let greeted = runtime.block_on(async { tokio::time::timeout(START_PATIENCE, greet).await });
        let connection = greeted.map_err(|cause| absent(bus, &cause))?.map_err(|cause| absent(bus, &cause))?;
        Ok(Self { connection, bus, runtime })
    }

    /// Calls a method of the host, or of a session.
    pub async fn ask<R: DeserializeOwned + Type>(
        &self,
        session: Option<&str>,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<R> {
        let (path, interface) = match session {
            Some(id) => (session_path(id).to_string(), SESSION_INTERFACE),
            None => (PATH.into(), NAME),
        };
        let proxy = zbus::Proxy::new(&self.connection, NAME, path, interface).await?;
        match proxy.call_with_flags(method, MethodFlags::ALLOW_INTERACTIVE_AUTH, arguments).await.map_err(Error::from) {
            Ok(reply) => Ok(reply.ok_or("the daemon sent no reply")?),
            Err(Error::Bus(zbus::Error::FDO(cause)))
                if let (Some(id), zbus::fdo::Error::UnknownObject(_)) = (session, &*cause) =>
            {
                Err(format!("there is no session {id}; `corral ps --all` lists yours").into())
            }
            Err(Error::Bus(cause)) => Err(absent(self.bus, &cause).into()),
            Err(error) => Err(error.message().into()),
        }
    }

    pub fn call<R: DeserializeOwned + Type>(
        &self,
        session: Option<&str>,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<R> {
        self.runtime.block_on(self.ask(session, method, arguments))
    }

    /// Stops a session that the caller's listings do not show, and returns when the daemon announces its end.
    pub async fn stop_unlisted(&self, id: &str) -> Result<()> {
        let rule = format!("type='signal',sender='{NAME}',path='{PATH}',member='SessionEnded'");
        let signals = zbus::MessageStream::for_match_rule(&*rule, &self.connection, None).await?;
        let mut signals = signals.filter_map(|signal| signal.ok()?.body().deserialize().ok());
        let path = session_path(id);
        let ended = tokio::spawn(async move { signals.any(|ended: OwnedObjectPath| ended == path).await });
        self.ask::<()>(Some(id), "Stop", &()).await?;
        match tokio::time::timeout(STOP_PATIENCE, ended).await {
            Ok(Ok(true)) => Ok(()),
            _ => Err(format!("session {id} was told to stop, and has not ended. See `sudo corral ps`").into()),
        }
    }

    /// Calls one of the methods that list dictionaries.
    async fn list<T: DeserializeOwned>(&self, method: &str) -> Result<Vec<Listed<T>>> {
        let dictionaries: Vec<BTreeMap<String, OwnedVariant>> = self.ask(None, method, &()).await?;
        let mut listed = Vec::new();
        for dictionary in dictionaries {
            let mut json: Map<_, _> =
                dictionary.into_iter().filter_map(|(name, value)| Some((name, wire::json(&value)?))).collect();
            if let Some(input) = json.get_mut("tool_input")
                && let Some(Ok(parsed)) = input.as_str().map(serde_json::from_str)
            {
                *input = parsed;
            }
            let row = T::deserialize(&json).map_err(|cause| {
                format!("cannot read the daemon's answer to {method}: {cause}. Restart corrald if it was upgraded")
            })?;
            listed.push(Listed { row, json });
        }
        Ok(listed)
    }

    pub async fn sessions(&self) -> Result<Vec<Listed<SessionRow>>> {
        self.list("ListSessions").await
    }

    pub async fn denials(&self) -> Result<Vec<Listed<DenialRow>>> {
        self.list("ListDenials").await
    }

    pub async fn approvals(&self) -> Result<Vec<Listed<ApprovalRow>>> {
        self.list("ListApprovals").await
    }

    /// Says that a person is watching, again in case the daemon is a new one, and lists their questions.
    pub async fn watch(&self) -> Result<Vec<Listed<ApprovalRow>>> {
        self.ask::<()>(None, "Watch", &()).await?;
        self.approvals().await
    }

    pub async fn feed(&self) -> Result<Feed> {
        let rule = format!("type='signal',sender='{NAME}',path_namespace='{PATH}'");
        let mut signals = zbus::MessageStream::for_match_rule(&*rule, &self.connection, None).await?;
        let (sender, receiver) = tokio::sync::watch::channel(());
        // A stream that nobody reads would hold up the replies on its connection.
        tokio::spawn(async move {
            while signals.next().await.is_some_and(|signal| signal.is_ok()) && sender.send(()).is_ok() {}
        });
        Ok(Feed(receiver))
    }

    /// The request goes straight to the supervisor, so neither the bus nor the daemon sees the caller's variables.
    async fn launch(&self, request: &Request, attached: bool) -> Result<(OwnedObjectPath, Channel)> {
        let (ours, theirs) = Channel::pair()?;
        ours.send(request, &[])?;
        let streams = [
            ("stdin", rustix::stdio::stdin()),
            ("stdout", rustix::stdio::stdout()),
            ("stderr", rustix::stdio::stderr()),
        ];
        let mut descriptors = vec![("control", theirs.as_fd())];
        if attached {
            descriptors.extend(streams);
        }
        let options: HashMap<_, _> =
            descriptors.into_iter().map(|(name, descriptor)| (name, Variant::Fd(descriptor.into()))).collect();
        Ok((self.ask(None, "Launch", &("", "/", Vec::<&str>::new(), options)).await?, ours))
    }

    /// Starts a session that outlives this process, and returns its id.
    pub fn detach(&self, request: &Request) -> Result<String> {
        let (path, _) = self.runtime.block_on(self.launch(request, false))?;
        Ok(path.rsplit('/').next().unwrap_or_default().to_owned())
    }

    /// Runs a session on this process's standard streams. From its start on, only its supervisor is needed.
    pub fn attach(self, request: &Request) -> Result<Summary> {
        let settings = if request.foreground { rustix::termios::tcgetattr(io::stdin()).ok() } else { None };
        let launched = self.runtime.block_on(unless_hung(&self.connection, self.launch(request, true)));
        let (_, supervisor) = launched.map_err(|cause| absent(self.bus, &cause))??;
        self.runtime.block_on(async {
            // The system bus allows a user only so many connections.
            let _ = self.connection.close().await;
            let summary = attend(&supervisor.impatient()?, request.foreground, settings).await?;
            Ok(summary.ok_or("the session's supervisor was killed, and the session with it")?)
        })
    }
}

/// Tells a watcher when to look again.
pub struct Feed(tokio::sync::watch::Receiver<()>);

impl Feed {
    /// Returns soon after a signal from the daemon, or after a while without one.
    pub async fn changed(&mut self) -> Result<()> {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let changed = tokio::time::timeout(Duration::from_secs(3), self.0.changed()).await;
        Ok(changed.unwrap_or(Ok(())).map_err(|_| "the bus has gone")?)
    }
}

/// The system daemon's trails, as far as the caller may read them.
pub struct Trails {
    pub client: Client,
    pub everyone: bool,
}

impl Store for Trails {
    fn names(&self) -> io::Result<Vec<String>> {
        self.client.call(None, "ListLogs", &self.everyone).map_err(|error| io::Error::other(error.to_string()))
    }

    fn open(&self, name: &str) -> io::Result<File> {
        let opened = self.client.call::<zbus::OwnedFd>(None, "OpenLog", &name);
        Ok(OwnedFd::from(opened.map_err(|error| io::Error::other(error.to_string()))?).into())
    }

    fn path(&self, name: &str) -> PathBuf {
        audit::directory(SYSTEM_STATE.as_ref()).join(name)
    }
}
