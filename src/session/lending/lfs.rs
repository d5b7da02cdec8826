//! Git LFS. A server answers with links and the headers to send there. The job gets the links, and the headers stay here.

use std::cell::RefCell;
use std::collections::HashMap;

use hyper::header::{CONTENT_LENGTH, HeaderName, HeaderValue};
use hyper::{Method, Response, Uri};
use serde_json::Value;

use super::logins::Login;
use super::remotes::{Direction, RULE};
use crate::policy::Lending;
use crate::proxy::{self, AnyBody, Claim, Exchange, Failure, Site, carries_credential};
use crate::rule::Host;
use crate::session::network::{Egress, SandboxRole};
use crate::wire::json::parse_json;

const MOST_LINKS: usize = 20_000;
const LONGEST_REPLY: usize = 16 << 20;

#[derive(Default)]
pub struct Links {
    /// By site and target, and by the method that it is for.
    objects: RefCell<HashMap<(Site, String, Method), Link>>,
    /// The servers that `git-lfs-authenticate` has named, each with its path.
    servers: RefCell<HashMap<(Site, String), Link>>,
    sites: RefCell<HashMap<(Host, u16), Claim>>,
}

#[derive(Clone)]
struct Link {
    headers: Vec<(HeaderName, String)>,
    /// What the user's login was lent for, if that is how it came.
    lent_for: Option<Direction>,
    /// The sandbox that asked for it.
    asked_by: SandboxRole,
}

impl Link {
    fn is_for(&self, role: &SandboxRole) -> bool {
        self.asked_by == *role || (self.asked_by.borrows_git() && role.borrows_git())
    }
}

pub fn claim(egress: &Egress, host: &Host, port: u16) -> Claim {
    egress.session.lending.links.sites.borrow().get(&(host.clone(), port)).copied().unwrap_or(Claim::None)
}

/// What a request to an LFS server is for. `rest` is its path below the server's.
pub async fn direction(exchange: &mut Exchange<'_, Egress>, rest: &[&str]) -> Result<Direction, Failure> {
    let is_read =
        exchange.objection().await?.is_none() && (exchange.head.method == Method::GET || rest == ["objects", "batch"]);
    Ok(if is_read { Direction::Fetch } else { Direction::Push })
}

/// Reads `{"href": …, "header": {…}}`, and takes the logins out of it.
fn take_link(egress: &Egress, action: &mut Value, lent_for: Option<Direction>) -> Option<(Site, String, Link)> {
    let url: Uri = action["href"].as_str()?.parse().ok()?;
    let mut headers = Vec::new();
    if let Some(given) = action.get_mut("header").and_then(Value::as_object_mut) {
        given.retain(|name, value| {
            let (Ok(name), Some(value)) = (HeaderName::try_from(name), value.as_str()) else { return false };
            let is_login = carries_credential(&name);
            if is_login || name.as_str().starts_with("x-") {
                headers.push((name, value.to_owned()));
            }
            !is_login
        });
    }
    let site = Site::of(&url)?;
    let mut sites = egress.session.lending.links.sites.borrow_mut();
    if sites.len() < MOST_LINKS {
        let claim = sites.entry((site.host.clone(), site.port)).or_insert(Claim::Credential);
        *claim = if lent_for.is_some() { Claim::Repository } else { *claim };
    }
    Some((site, url.path_and_query()?.to_string(), Link { headers, lent_for, asked_by: egress.role.clone() }))
}

/// Keeps the links in a reply to `objects/batch`.
pub async fn note_batch(
    egress: &Egress,
    exchange: &Exchange<'_, Egress>,
    response: Response<AnyBody>,
    lent_for: Option<Direction>,
) -> Result<Response<AnyBody>, Failure> {
    let is_batch = response.status().is_success() && exchange.path.as_str().ends_with("/objects/batch");
    // A sandbox that borrows no git login keeps the headers of its links, unless a lent credential got those.
    if !is_batch || !(egress.role.borrows_git() || exchange.is_masked) {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let unreadable = |cause| exchange.refuse("request", format!("The LFS server's reply cannot be read: {cause}."));
    let mut reply =
        parse_json(&proxy::collect(body, "it", LONGEST_REPLY).await.map_err(unreadable)?).map_err(unreadable)?;
    let mut links = egress.session.lending.links.objects.borrow_mut();
    if links.len() > MOST_LINKS {
        links.clear();
    }
    for object in reply.get_mut("objects").and_then(Value::as_array_mut).into_iter().flatten() {
        for (name, action) in object.get_mut("actions").and_then(Value::as_object_mut).into_iter().flatten() {
            // A login that was lent for a fetch opens no upload.
            let method = match (name.as_str(), lent_for) {
                ("upload", Some(Direction::Push) | None) => Method::PUT,
                ("verify", Some(Direction::Push) | None) => Method::POST,
                _ => Method::GET,
            };
            if let Some((site, target, link)) = take_link(egress, action, lent_for) {
                links.insert((site, target, method), link);
            }
        }
    }
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, proxy::whole(reply.to_string())))
}

/// Keeps what `git-lfs-authenticate` has printed, and returns what the job may see of it.
pub fn note_server(egress: &Egress, printed: &[u8], direction: Direction) -> Option<String> {
    let mut reply = parse_json(printed).ok()?;
    let (site, path, link) = take_link(egress, &mut reply, Some(direction))?;
    // Unlike a link's, this login opens the whole repository.
    for login in link.headers.iter().filter_map(|(_, text)| Login::parse(&HeaderValue::from_str(text).ok()?)) {
        egress.session.lending.known.add(&login.encoded());
    }
    egress.session.lending.links.servers.borrow_mut().insert((site, path), link);
    Some(reply.to_string())
}

/// Serves a request to a link or a server that was kept here.
pub async fn follow_link(
    egress: &Egress,
    exchange: &mut Exchange<'_, Egress>,
) -> Result<Option<Response<AnyBody>>, Failure> {
    let links = &egress.session.lending.links;
    if claim(egress, &exchange.site.host, exchange.site.port) == Claim::None {
        return Ok(None);
    }
    let target = exchange.head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    let object = links.objects.borrow().get(&(exchange.site.clone(), target, exchange.head.method.clone())).cloned();
    let server = links.servers.borrow().iter().find_map(|((site, start), link)| {
        let rest = exchange
            .path
            .below(start)
            .filter(|rest| *site == exchange.site && matches!(rest[..], ["objects" | "locks", ..]))?;
        Some((rest.join("/"), link.clone()))
    });
    let (link, wanted) = match (object, server) {
        (Some(link), _) if link.is_for(&egress.role) => (link, direction(exchange, &[]).await?),
        (_, Some((rest, link))) if link.is_for(&egress.role) => {
            (link, direction(exchange, &rest.split('/').collect::<Vec<_>>()).await?)
        }
        _ => return Ok(None),
    };
    let policy = egress.session.policy();
    let Site { host, port, .. } = &exchange.site;
    let is_lent = policy.git.credentials.value != Lending::Deny
        && match wanted {
            Direction::Fetch => link.lent_for.is_some() && policy.bounds.excludes_downloads(host, *port).is_none(),
            Direction::Push => {
                link.lent_for == Some(Direction::Push) && policy.bounds.excludes_host(host, *port).is_none()
            }
        };
    let permit = if is_lent {
        exchange.users_permit(
            RULE,
            "The LFS server of one of the repository's own remotes named it.".into(),
            wanted == Direction::Fetch,
        )?
    } else {
        exchange.permit().await?
    };
    for (name, text) in link.headers {
        let Ok(value) = HeaderValue::from_str(&text) else { continue };
        exchange.lend(if is_lent { RULE } else { "an LFS link" }, name, value);
    }
    let response = exchange.send(&permit).await?;
    note_batch(egress, exchange, response, is_lent.then_some(wanted)).await.map(Some)
}
