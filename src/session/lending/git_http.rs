//! Git over HTTP. The user's own credential helper runs outside, and its login goes to the user's own remotes only.

use std::collections::HashMap;

use http_body_util::BodyExt;
use hyper::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING};
use hyper::{Method, Response, StatusCode};
use tokio::sync::Mutex;

use super::logins::Login;
use super::push::{self, DefaultBranch};
use super::remotes::{self, Direction, RULE, Remote};
use super::{credentials, known, lfs, registries};
use crate::git::config::Entry;
use crate::git::wire::{self, Push, Unread};
use crate::git::{Address, Transport};
use crate::proxy::{self, AnyBody, Claim, EgressPolicy, Exchange, Failure, Permit};
use crate::rule::Host;
use crate::session::Session;
use crate::session::network::Egress;
use crate::session::outside::{self, Outside};

const NO_LOGIN: &str = "corral";

/// What the helper has given, by address. Locked while it runs.
#[derive(Default)]
pub struct Logins(Mutex<HashMap<String, Login>>);

/// What one of git's requests is.
struct Service {
    /// Such as `owner/name`.
    repository: String,
    direction: Direction,
    /// It lists the references to change.
    is_update: bool,
}

fn is_at(address: &Address, host: &Host, port: u16) -> bool {
    address.transport != Transport::Ssh && address.host == *host && address.port() == port
}

pub fn is_server(egress: &Egress, host: &Host, port: u16) -> bool {
    remotes::candidates(egress).iter().any(|remote| is_at(&remote.address, host, port))
}

/// Whether git shows that server a certificate, or checks the server's in a way of its own.
pub fn needs_own_tls(egress: &Egress, host: &Host, port: u16) -> bool {
    let is_about_tls =
        |entry: &Entry| ["sslcert", "pinnedpubkey", "sslverify"].iter().any(|name| entry.key.is("http", name));
    is_server(egress, host, port) && {
        let (users, own) = egress.session.lending.remotes.settings(&egress.session);
        users.0.iter().chain(&own.0).any(is_about_tls)
    }
}

/// What the job's git hears from its credential helper. Once LFS has noted that a server wants a login, it sends nothing
/// there without one.
pub fn stand_in_login(egress: &Egress, question: &str) -> Option<String> {
    let value = |key| question.lines().find_map(|line| line.strip_prefix(key));
    let server = Address::parse(&format!("{}://{}/any", value("protocol=")?, value("host=")?))?;
    let (_, own) = egress.session.lending.remotes.settings(&egress.session);
    let is_needed = own.0.iter().any(|entry| entry.key.is("lfs", "access")) && known::given_logins(egress).is_empty();
    let (host, port) = (&server.host, server.port());
    (is_needed && (is_server(egress, host, port) || lfs::claim(egress, host, port) == Claim::Repository))
        .then(|| format!("username={NO_LOGIN}\npassword={NO_LOGIN}\n"))
}

async fn service_of(exchange: &mut Exchange<'_, Egress>) -> Result<Option<Service>, Failure> {
    let path = exchange.path.clone();
    let segments: Vec<_> = path.segments().iter().map(String::as_str).collect();
    let lfs_at = segments.windows(2).position(|pair| pair == ["info", "lfs"]);
    let (repository, direction, is_update) =
        match (&exchange.head.method, &segments[..], exchange.head.uri.query(), lfs_at) {
            (&Method::GET, [start @ .., "info", "refs"], Some("service=git-upload-pack"), _)
            | (&Method::POST, [start @ .., "git-upload-pack"], None, _) => (start, Direction::Fetch, false),
            (&Method::GET, [start @ .., "info", "refs"], Some("service=git-receive-pack"), _) => {
                (start, Direction::Push, false)
            }
            (&Method::POST, [start @ .., "git-receive-pack"], None, _) => (start, Direction::Push, true),
            (&Method::GET | &Method::POST, _, _, Some(at)) => {
                // So that the links in the reply can be read.
                exchange.head.headers.remove(ACCEPT_ENCODING);
                (&segments[..at], lfs::direction(exchange, &segments[at + 2..]).await?, false)
            }
            _ => return Ok(None),
        };
    let repository = repository.join("/");
    Ok(Some(Service {
        repository: repository.strip_suffix(".git").unwrap_or(&repository).into(),
        direction,
        is_update,
    }))
}

pub async fn answer(
    egress: &Egress,
    exchange: &mut Exchange<'_, Egress>,
) -> Result<Option<Response<AnyBody>>, Failure> {
    let Some(service) = service_of(exchange).await? else { return Ok(None) };
    let session = &egress.session;
    let site = exchange.site.clone();
    let is_whole = egress.rules().is_whole(&site.host, site.port);
    if exchange.head.headers.get(AUTHORIZATION).and_then(Login::parse) == Some(Login::basic(NO_LOGIN, NO_LOGIN)) {
        exchange.head.headers.remove(AUTHORIZATION);
    }
    let has_own = exchange.has_loan() || (is_whole && exchange.head.headers.contains_key(AUTHORIZATION));
    // Git sends a login only once it has been told to.
    let may_have_own =
        is_whole || credentials::is_bound(session, &site.host, site.port) || !known::given_logins(egress).is_empty();
    let fits = |address: &Address| {
        is_at(address, &site.host, site.port)
            && (address.transport == Transport::Https) == site.encrypted
            && address.repository() == service.repository
    };
    let listed = exchange.listed_permit().await?;
    let remote = if has_own && listed.is_some() { None } else { remotes::find(egress, fits).await };
    let why_not = || remotes::why_not_lent(egress, &format!("{}/{}", site.host, service.repository));

    let Some(remote) = remote else {
        if listed.is_none()
            && service.direction == Direction::Push
            && egress.rules().network.fetch_entry(&site.host, site.port).is_some()
        {
            return Err(exchange.refuse(RULE, format!("{} is for downloads only. {}", site.host, why_not())));
        }
        let permit = exchange.permit().await?;
        let response = exchange.send(&permit).await?;
        if response.status() == StatusCode::UNAUTHORIZED && permit.is_for_download() && !may_have_own {
            return Err(exchange.refuse(RULE, why_not()));
        }
        return lfs::note_batch(egress, exchange, response, None).await.map(Some);
    };

    if !is_whole {
        exchange.drop_own_logins();
    }
    // Nobody is asked for a login that the server does not want.
    let mut challenge = None;
    if let Some(permit) = listed
        && !session.lending.logins.0.lock().await.contains_key(&remote.address.text)
    {
        let response = exchange.send(&permit).await?;
        if response.status() != StatusCode::UNAUTHORIZED || !exchange.can_be_repeated() {
            return lfs::note_batch(egress, exchange, response, None).await.map(Some);
        }
        challenge = Some(response);
    }
    let challenge = if may_have_own { challenge } else { None };
    match remotes::authorize(egress, remote, service.direction, exchange.event()).await {
        Ok(event) => lend(egress, exchange, remote, &service, Permit::of_user(event), challenge).await.map(Some),
        Err(_) if challenge.is_some() => Ok(challenge),
        Err(denial) => Err(remotes::refuse(egress, denial)),
    }
}

/// `challenge` is passed on if the user has no login, since the job may have one.
async fn lend(
    egress: &Egress,
    exchange: &mut Exchange<'_, Egress>,
    remote: &Remote,
    service: &Service,
    permit: Permit,
    challenge: Option<Response<AnyBody>>,
) -> Result<Response<AnyBody>, Failure> {
    let session = &egress.session;
    let name = &remote.address;
    exchange.drop_own_logins();
    let login = login(session, name).await;
    match (&login, challenge) {
        (Ok(login), _) => known::lend(session, exchange, RULE, AUTHORIZATION, login)?,
        (Err(_), Some(challenge)) => return Ok(challenge),
        (Err(_), None) => {}
    }
    if service.is_update
        && let Some(rejection) = judge_push(egress, exchange, remote, &permit).await?
    {
        return Ok(rejection);
    }
    let response = exchange.send(&permit).await?;
    if response.status() == StatusCode::UNAUTHORIZED {
        session.lending.logins.0.lock().await.remove(&name.text);
        let cause = login.err().unwrap_or_else(|| "it has turned down the one from your credential helper".into());
        return Err(exchange
            .refuse(RULE, format!("{name} wants a login, and {cause}. Run `git fetch` outside the sandbox once.")));
    }
    lfs::note_batch(egress, exchange, response, Some(service.direction)).await
}

/// The reply that rejects a push, unless it may go on.
async fn judge_push(
    egress: &Egress,
    exchange: &mut Exchange<'_, Egress>,
    remote: &Remote,
    permit: &Permit,
) -> Result<Option<Response<AnyBody>>, Failure> {
    let push = exchange.read_start(Push::parse_start).await?;
    let (Ok(push), false) = (push, exchange.head.headers.contains_key(CONTENT_ENCODING)) else {
        return Err(exchange.refuse(RULE, "The references of this push cannot be read. Push without --signed.".into()));
    };
    // Git tries its login with an empty push before a large one.
    if push.updates.is_empty() {
        return Ok(None);
    }
    let default = default_branch(exchange, permit).await?;
    let Some(reason) = push::objection(egress, remote, &push, default).await else { return Ok(None) };
    let Err(refusal) = exchange.ask(RULE, reason, push::details(&push)).await else { return Ok(None) };
    exchange.discard_body().await;
    Ok(Some(proxy::answer(
        StatusCode::OK,
        "application/x-git-receive-pack-result",
        push.rejection(&format!("corral: {refusal}")),
    )))
}

async fn default_branch(exchange: &Exchange<'_, Egress>, permit: &Permit) -> Result<DefaultBranch, Failure> {
    let repository = exchange.path.as_str().rsplit_once('/').map_or("", |(start, _)| start);
    let mut body =
        exchange.fetch(permit, &format!("{repository}/info/refs?service=git-upload-pack")).await?.into_body();
    let mut start = Vec::new();
    while let Some(Ok(frame)) = body.frame().await {
        start.extend(frame.into_data().unwrap_or_default());
        match wire::default_branch(&start) {
            Ok(default) => return Ok(default),
            Err(Unread::Unfinished) if start.len() < 1 << 20 => {}
            Err(_) => break,
        }
    }
    // An empty repository may list nothing at all.
    if start.ends_with(b"0000") {
        return Ok(None);
    }
    Err(exchange.refuse(
        RULE,
        "The server did not say which its default branch is, so the push cannot be checked. Try again.".into(),
    ))
}

async fn login(session: &Session, address: &Address) -> Result<Login, String> {
    let mut logins = session.lending.logins.0.lock().await;
    if let Some(login) = logins.get(&address.text) {
        return Ok(login.clone());
    }
    let login = match (helpers_login(session, address).await, registries::in_netrc(session, address)) {
        (Ok(login), _) | (Err(_), Some(login)) => login,
        (Err(cause), None) => return Err(cause),
    };
    Ok(logins.entry(address.text.clone()).or_insert(login).clone())
}

async fn helpers_login(session: &Session, address: &Address) -> Result<Login, String> {
    let policy = session.policy();
    let outside = Outside::new(&policy, session.places());
    let mut command = outside.command(&["git", "credential", "fill"])?;
    // The user's settings are given one by one, since outside the repository git would miss those that depend on it.
    let (users, _) = session.lending.remotes.settings(session);
    let entries: Vec<_> = users.0.iter().filter(|entry| &*entry.key.section == "credential").collect();
    command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_COUNT", entries.len().to_string());
    for (number, entry) in entries.iter().enumerate() {
        if entry.key.name == "helper" {
            outside.check(&format!("{0} git-credential-{0}", entry.value))?;
        }
        command
            .env(format!("GIT_CONFIG_KEY_{number}"), entry.key.to_string())
            .env(format!("GIT_CONFIG_VALUE_{number}"), &entry.value);
    }
    let url = url::Url::parse(&address.text).map_err(|error| error.to_string())?;
    let printed = outside::output(command, format!("url={url}\n\n").as_bytes()).await;
    let printed = printed.map_err(|_| "your credential helper has none for it")?;
    let printed = String::from_utf8_lossy(&printed);
    let value = |key| printed.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
    Ok(Login::basic(value("username="), value("password=")))
}
