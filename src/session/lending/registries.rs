//! The tokens that the user's package managers keep in the home. They are lent for downloads from their own registries.

use std::cell::OnceCell;
use std::path::PathBuf;

use hyper::Response;
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH};

use super::known;
use super::logins::Login;
use super::registry_files::{Token, of_addresses, of_cargo, of_maven, of_netrc, of_npmrc, of_yarnrc};
use crate::git::{self, Address};
use crate::planner::settings_file;
use crate::proxy::{self, AnyBody, Exchange, Failure, Permit};
use crate::rule::{Host, HostPattern};
use crate::session::Session;
use crate::session::network::{Egress, SandboxRole};
use crate::session::outside::Outside;

/// A token for one of these opens far more than packages.
const CODE_HOSTS: &str = "github.com api.github.com codeload.github.com uploads.github.com gist.github.com \
    *.githubusercontent.com gitlab.com bitbucket.org api.bitbucket.org codeberg.org";

#[derive(Default)]
pub struct Registries(OnceCell<Vec<(PathBuf, Token)>>);

fn read_all(session: &Session) -> Vec<(PathBuf, Token)> {
    let policy = session.policies.first.without_untrusted();
    let places = session.places();
    let outside = Outside::new(&policy, places);
    let read = |path: &PathBuf| {
        let is_denied = policy.filesystem.deny_read.iter().any(|pattern| pattern.value.matches(path));
        let is_kept_back = is_denied || policy.bounds.excludes_path(path).is_some();
        if !path.exists() || is_kept_back || !path.starts_with(&places.home) || outside.could_write(path) {
            return String::new();
        }
        let bytes = git::read(path).unwrap_or_default();
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()
    };
    let variables = |name: &str| {
        let is_barred = policy.env.denies(name) || policy.bounds.excludes_variable(name).is_some();
        if is_barred { None } else { session.launch.request.env.get(name).map(str::to_owned) }
    };
    let mut all = Vec::new();
    for name in ".npmrc .yarnrc.yml .cargo/config.toml .config/pip/pip.conf .pip/pip.conf .config/uv/uv.toml .m2/settings.xml .netrc".split(' ') {
        let path = settings_file(name, places);
        let text = read(&path);
        let tokens = match name {
            _ if text.is_empty() => Vec::new(),
            ".npmrc" => of_npmrc(&text, &variables),
            ".yarnrc.yml" => of_yarnrc(&text, &variables),
            ".cargo/config.toml" => of_cargo(&text, &read(&path.with_file_name("credentials.toml"))),
            ".m2/settings.xml" => of_maven(&text, &variables),
            ".netrc" => of_netrc(&text),
            _ => of_addresses(&text),
        };
        all.extend(tokens.into_iter().map(|token| (path.clone(), token)));
    }
    all
}

fn all(session: &Session) -> &[(PathBuf, Token)] {
    session.lending.registries.0.get_or_init(|| read_all(session))
}

/// Git reads that file too.
pub fn in_netrc(session: &Session, address: &Address) -> Option<Login> {
    let fits =
        |(file, token): &&(PathBuf, Token)| file.ends_with(".netrc") && token.is_for(&address.host, address.port());
    all(session).iter().find(fits).map(|(_, token)| token.login.clone())
}

/// Those for one registry.
fn tokens<'e>(egress: &'e Egress, host: &Host, port: u16) -> Vec<&'e (PathBuf, Token)> {
    let session = &egress.session;
    let is_code_host = || {
        CODE_HOSTS.split_whitespace().any(|text| HostPattern::parse(text).is_ok_and(|hosts| hosts.names(host)))
            || session.lending.remotes.all(session).iter().any(|remote| remote.address.host == *host)
    };
    if matches!(egress.role, SandboxRole::Server(_) | SandboxRole::Agent) {
        return Vec::new();
    }
    all(session).iter().filter(|(_, token)| token.is_for(host, port) && !is_code_host()).collect()
}

pub fn has_token(egress: &Egress, host: &Host, port: u16) -> bool {
    tokens(egress, host, port).iter().any(|(_, token)| token.port.is_some() || port != 22)
}

/// Whether a path is one at which a registry tells of the account or its tokens, or at which git's requests arrive.
fn is_about_more_than_packages(segments: &[String]) -> bool {
    let segments: Vec<_> = segments.iter().map(|segment| segment.to_lowercase()).collect();
    let has = |part: &[&str]| segments.windows(part.len()).any(|window| window == part);
    has(&["-", "user"])
        || has(&["v1", "user"])
        || has(&["v1", "tokens"])
        || has(&["info", "refs"])
        || has(&["git-upload-pack"])
}

/// Sends a request, with the registry's token if it is a download.
pub async fn send(
    egress: &Egress,
    exchange: &mut Exchange<'_, Egress>,
    permit: &Permit,
) -> Result<Response<AnyBody>, Failure> {
    let site = &exchange.site;
    let fits = |(_, token): &&(PathBuf, Token)| {
        (site.encrypted || token.is_plain || site.host.is_loopback()) && exchange.path.below(&token.path).is_some()
    };
    let Some((file, token)) =
        tokens(egress, &site.host, site.port).into_iter().rev().filter(fits).max_by_key(|(_, token)| token.path.len())
    else {
        return exchange.send(permit).await;
    };
    let has_own =
        exchange.has_loan() || (!permit.is_for_download() && exchange.head.headers.contains_key(AUTHORIZATION));
    if has_own || is_about_more_than_packages(exchange.path.segments()) || exchange.objection().await?.is_some() {
        return exchange.send(permit).await;
    }
    egress.session.lending.known.note_readable(&token.login);
    known::lend(&egress.session, exchange, &file.display().to_string(), AUTHORIZATION, &token.login)?;
    let response = exchange.send(&permit.for_download()).await?;
    if file.ends_with("config.toml")
        && exchange.path.as_str().ends_with("/config.json")
        && response.status().is_success()
    {
        return without_demand_for_token(response).await.map_err(|cause| exchange.refuse("request", cause));
    }
    Ok(response)
}

/// Told that a registry needs a token, cargo would not ask it for anything without one.
async fn without_demand_for_token(response: Response<AnyBody>) -> Result<Response<AnyBody>, String> {
    let (mut head, body) = response.into_parts();
    let mut settings = crate::wire::json::parse_json(&proxy::collect(body, "the registry's settings", 1 << 20).await?)?;
    crate::claude::frames::remove(&mut settings, "auth-required");
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, proxy::whole(settings.to_string())))
}
