//! Serves one supervisor's connection. A supervisor has its user's uid, so it is believed about its own session only.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::access::user_name;
use super::hosted::{Hosted, Log};
use super::status::State;
use super::turns::Turn;
use super::{Daemon, LARGEST_MESSAGE, aside, lock, say};
use crate::audit::{Event, Redactor, Writer};
use crate::authority::{Order, Receipt, Report, Ticket};
use crate::channel::{Channel, Received};
use crate::proxy::Upstream;
use crate::proxy::model;
use crate::wire::json::check_values;
use crate::wire::waiting::Receive;

/// The fields that say whose record it is and where it stands in the chain.
const STAMPS: [&str; 8] = ["v", "session", "uid", "seq", "prev", "time", "policy_digest", "hash"];
/// What the stamps add to a record, roughly.
const STAMP_BYTES: u64 = 360;
/// How far past a user's quota their sessions may write while they are being stopped.
const GRACE_BYTES: u64 = 8 << 20;
const MOST_MODEL_REQUESTS: usize = 64;
/// More than the longest question or record of a real supervisor can hold.
const MOST_VALUES: usize = 150_000;
const SHORT_REPORT: usize = 8 << 10;

pub async fn serve(daemon: Arc<Daemon>, upstream: Rc<Upstream>, channel: Channel) -> io::Result<()> {
    let channel = channel.impatient()?;
    // One that was given up while this daemon hung must not displace the session's next connection.
    if channel.is_closed() {
        return Ok(());
    }
    let peer = rustix::net::sockopt::socket_peercred(&channel)?;
    let peer = (peer.uid.as_raw(), peer.pid.as_raw_pid().unsigned_abs());
    let refuse = || channel.send(&Receipt::Err("the daemon does not know this session. Start a new one".into()), &[]);
    let is_peer = |session: &Arc<Hosted>| (session.entry.uid, session.entry.pid) == peer && !*session.retired.borrow();
    let Some(session) = daemon.all().into_iter().rfind(is_peer) else { return refuse() };
    // A session has one connection, which is its latest.
    session.hang_up(false);
    let mut hung_up = session.retired.subscribe();
    let _line = tokio::select! {
        biased;
        _ = hung_up.changed() => return Ok(()),
        line = session.line.lock() => line,
    };
    let Some((ticket, _)) = hear::<Ticket>(&channel, &mut hung_up).await? else { return Ok(()) };
    if (&ticket.session, &ticket.token) != (&session.entry.id, &session.entry.token) {
        return refuse();
    }
    let records = || Receipt::Ok(lock(&session.status).records);
    let (orders, theirs) = Channel::pair()?;
    *lock(&session.orders) = Some(orders.impatient()?);
    let loaded = daemon.loaded();
    if session.generation != loaded.generation && !session.is_over() {
        session.post(&Order::Reload(loaded.installed.clone())).map_err(|error| io::Error::other(error.message()))?;
    }
    channel.send(&records(), &[theirs.as_fd()])?;
    drop(theirs);

    let mut relays = JoinSet::new();
    loop {
        let opened = match hear_report(&daemon, &session, &channel, &mut hung_up).await {
            Ok(None) => return Ok(()),
            Err(cause) if cause.kind() == io::ErrorKind::FileTooLarge => Err(cause),
            Err(cause) => return Err(cause),
            // The supervisor has stopped waiting. It has refused what this report allows, or will send it again.
            Ok(Some(_)) if channel.is_closed() => return Ok(()),
            // It has given up its place in the quota.
            Ok(Some(_)) if session.is_over() => Err(io::Error::other("the session has ended. Start a new one")),
            Ok(Some((Report::Event(event), _))) if event.get("event").is_some_and(|name| name == "order") => {
                Err(io::Error::other("only the daemon records an order"))
            }
            Ok(Some((Report::Ask(approval_request), _))) => {
                daemon.approval_request(&session, approval_request).map(OwnedFd::from)
            }
            Ok(Some((Report::OpenModel, _))) => open_model(&daemon, &session, &upstream, &mut relays),
            Ok(Some((report, _turn))) => {
                let receipt = write(&daemon, &session, report).await;
                if session.is_over() {
                    relays.abort_all();
                }
                channel.send(&receipt, &[])?;
                continue;
            }
        };
        match opened {
            Ok(opened) => channel.send(&records(), &[opened.as_fd()])?,
            Err(cause) => channel.send(&Receipt::Err(cause.to_string()), &[])?,
        }
    }
}

/// The next message, unless either side has hung up.
async fn hear<T: DeserializeOwned>(
    channel: &Channel,
    hung_up: &mut watch::Receiver<bool>,
) -> io::Result<Option<Received<T>>> {
    tokio::select! {
        biased;
        _ = hung_up.changed() => Ok(None),
        message = channel.next_within(LARGEST_MESSAGE) => message,
    }
}

/// The next report. Few long ones are built at once, so each comes with its turn.
async fn hear_report(
    daemon: &Daemon,
    session: &Hosted,
    channel: &Channel,
    hung_up: &mut watch::Receiver<bool>,
) -> io::Result<Option<(Report, Option<Turn>)>> {
    let Some((text, _)) = hear::<Box<RawValue>>(channel, hung_up).await? else { return Ok(None) };
    let too_large = |cause| io::Error::new(io::ErrorKind::FileTooLarge, cause);
    check_values(text.get().as_bytes(), MOST_VALUES).map_err(too_large)?;
    let turn = if text.get().len() > SHORT_REPORT { daemon.long_reports.wait(session.entry.uid).await } else { None };
    Ok(Some((serde_json::from_str(text.get())?, turn)))
}

/// Opens the log if need be, and writes `report` to it.
async fn write(daemon: &Arc<Daemon>, session: &Arc<Hosted>, report: Report) -> Receipt {
    let daemon = daemon.clone();
    let session = session.clone();
    aside(move || {
        let mut log = lock(&session.log);
        if matches!(*log, Log::Unopened) {
            let directory = daemon.audit_dir(session.entry.uid);
            let mut writer = Writer::open(&directory, session.subject()).map_err(|error| error.to_string())?;
            writer.begin().map_err(|error| error.to_string())?;
            *log = Log::Open(writer.into());
        }
        let Log::Open(log) = &mut *log else { return Err("the session's log is closed".into()) };
        charge(&daemon, &session, &report)?;
        report.write_to(log).map_err(|error| error.to_string())?;
        if let Report::Event(event) = &report {
            daemon.update_status(&session, event);
        }
        Ok(lock(&session.status).records)
    })
    .await
}

/// Records who gives an order to a running session. The order goes ahead even if that fails.
pub async fn record_order(daemon: &Arc<Daemon>, session: &Arc<Hosted>, order: &str, by_uid: Option<u32>) {
    if matches!(session.state(), State::Running | State::Paused) {
        let by = match by_uid {
            Some(uid) => user_name(uid).await,
            None => "SIGHUP".into(),
        };
        let event = Redactor::default().prepare(&Event::Order { order: order.into(), by, by_uid });
        let _ = write(daemon, session, Report::Event(event)).await.map_err(say);
    }
}

/// Counts a report against its user's quota. Past that, the session is stopped, with room for its last records.
fn charge(daemon: &Daemon, session: &Hosted, report: &Report) -> Result<(), String> {
    let size = match report {
        Report::Event(event) if STAMPS.iter().any(|stamp| event.contains_key(*stamp)) => {
            return Err("an event may not have the fields that the log adds".into());
        }
        Report::Event(event) => serde_json::to_vec(event).map_or(0, |line| line.len() as u64) + STAMP_BYTES,
        Report::Policy(text) => text.len() as u64 + STAMP_BYTES,
        _ => return Ok(()),
    };
    let used = daemon.grow_trail(session.entry.uid, size);
    if let Err(message) = daemon.check_audit_quota(used) {
        let _ = session.post(&Order::Evict(message));
    }
    daemon.check_audit_quota(used.saturating_sub(GRACE_BYTES))
}

/// Returns a connection on which the daemon adds the administrator's key to requests for the administrator's endpoint.
fn open_model(
    daemon: &Arc<Daemon>,
    session: &Arc<Hosted>,
    upstream: &Rc<Upstream>,
    relays: &mut JoinSet<()>,
) -> io::Result<OwnedFd> {
    while relays.try_join_next().is_some() {}
    if !session.entry.may_use_model || relays.len() >= MOST_MODEL_REQUESTS {
        return Err(io::Error::other(
            "this session may not use the administrator's key, or has too many requests open",
        ));
    }
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let ours = tokio::net::UnixStream::from_std(ours)?;
    let (daemon, session, upstream) = (daemon.clone(), session.clone(), upstream.clone());
    relays.spawn_local(model::serve(ours, async move |route, request| {
        daemon.relay(&session, &upstream, (route, request)).await
    }));
    Ok(theirs.into())
}
