//! `[credentials.NAME]`: the job has a placeholder, which becomes the secret on its way to the bound hosts.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use hyper::header::{AUTHORIZATION, HeaderName};
use hyper::{Response, StatusCode};
use tokio::sync::Mutex;

use super::known;
use super::logins::Login;
use crate::audit::NoticeKind;
use crate::git;
use crate::policy::{Credential, CredentialSource};
use crate::proxy::{AnyBody, Exchange, Failure, Secrets};
use crate::rule::Host;
use crate::sandbox::{Plan, Source};
use crate::session::network::{Egress, SandboxRole};
use crate::session::outside::{self, Outside};
use crate::session::{Session, random_id};

/// How long what a command has printed is used.
const LIFETIME: Duration = Duration::from_secs(300);
/// The headers in which any credential's placeholder is swapped.
const USUAL_HEADERS: [&str; 6] =
    ["authorization", "x-api-key", "api-key", "private-token", "x-auth-token", "x-goog-api-key"];
/// Some clients refuse a token that does not start like one.
const PREFIXES: &str =
    "sk-ant- sk-proj- sk- sk_live_ sk_test_ ghp_ gho_ ghs_ github_pat_ glpat- xoxb- xoxp- hf_ npm_ pypi- AIza";

#[derive(Default)]
pub struct Credentials {
    placeholders: RefCell<BTreeMap<String, String>>,
    /// By the command. Locked while one runs, so that a person unlocks a vault once.
    printed: Mutex<BTreeMap<Vec<String>, (Instant, String)>>,
}

pub fn is_bound(session: &Session, host: &Host, port: u16) -> bool {
    session.policy().credentials.values().any(|credential| credential.is_for(host, port))
}

/// `None` for a variable that the caller does not have.
fn placeholder(session: &Session, name: &str, credential: &Credential) -> Option<String> {
    let real = match &credential.terms.source {
        CredentialSource::Variable(variable) => session.launch.request.env.get(variable)?,
        _ => "",
    };
    let prefix = PREFIXES.split(' ').find(|prefix| real.starts_with(prefix)).unwrap_or_default();
    let mut placeholders = session.lending.credentials.placeholders.borrow_mut();
    if !placeholders.contains_key(name) {
        placeholders.insert(name.to_owned(), format!("{prefix}corral{}", random_id::<15>().ok()?));
    }
    placeholders.get(name).cloned()
}

/// A server gets those whose hosts it can reach.
pub fn variables(session: &Session, role: &SandboxRole) -> Vec<(String, String)> {
    let policy = session.policy();
    let mut variables = Vec::new();
    for (name, credential) in &policy.credentials {
        let Some(variable) = &credential.terms.variable else { continue };
        let reaches = || {
            let network = role.rules(&policy).network;
            let mut bound = credential.hosts.iter().map(|hosts| &hosts.value);
            bound.any(|bound| network.granted_hosts().any(|own| own.covers(bound) || bound.covers(own)))
        };
        let is_passed = role.variables(&policy).iter().any(|env| env.passes(variable));
        if !matches!(role, SandboxRole::Server(_)) || is_passed || reaches() {
            variables.extend(placeholder(session, name, credential).map(|placeholder| (variable.clone(), placeholder)));
        }
    }
    variables
}

/// Settings list the variables to mask whether or not anybody has them, so only a policy's are named.
pub fn name_missing(session: &Session) {
    for (name, credential) in session.policy().credentials.iter().filter(|(_, it)| it.origin.file.ends_with(".toml")) {
        if let CredentialSource::Variable(variable) = &credential.terms.source
            && session.launch.request.env.get(variable).is_none()
        {
            session
                .log
                .notice(NoticeKind::Policy, format!("credentials.{name} is not lent, since {variable} is not set"));
        }
    }
}

fn read_file(session: &Session, path: &Path) -> Result<String, String> {
    if Outside::new(&session.policy(), session.places()).could_redirect(path) {
        return Err(format!("{} is behind a link that a job could have made. Name the file itself", path.display()));
    }
    let bytes = git::read(path).ok_or_else(|| format!("{} cannot be read", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Where the real file is in a tree that the sandbox shows, it is only hidden.
pub fn mask_files(session: &Session, plan: &mut Plan) {
    let policy = session.policy();
    for (name, credential) in policy.credentials.iter().filter(|(_, credential)| credential.terms.masks_file) {
        let CredentialSource::File(path) = &credential.terms.source else { continue };
        let Ok(text) = read_file(session, path) else { continue };
        let Some((secret, placeholder)) = credential.secret_in(&text).zip(placeholder(session, name, credential))
        else {
            let message = format!(
                "credentials.{name}: {} holds no secret that `extract` finds, so it stays hidden",
                path.display()
            );
            session.log.notice(NoticeKind::Policy, message);
            continue;
        };
        let mut masked = text.replace(secret, &placeholder);
        // `extract` may find more of them, and only the first is lent.
        for _ in 0..text.len() {
            let rest = masked.rsplit(&placeholder).next().unwrap_or_default();
            let Some(other) = credential.terms.extract.as_ref().and(credential.secret_in(rest)) else { break };
            masked = masked.replace(other, &placeholder);
        }
        if !plan.guards.iter().any(|guard| path.starts_with(&guard.path)) && path.starts_with(&policy.anchors.home) {
            plan.mount(path, Source::Text(masked));
            plan.grant(path, crate::sandbox::Access::Read, false);
        }
    }
}

async fn secret(session: &Session, credential: &Credential) -> Result<String, String> {
    let text = match &credential.terms.source {
        CredentialSource::Variable(name) => {
            session.launch.request.env.get(name).ok_or_else(|| format!("{name} is not set"))?.to_owned()
        }
        CredentialSource::File(path) => read_file(session, path)?,
        CredentialSource::Command(words) => printed_by(session, credential, words).await?,
    };
    match credential.secret_in(&text) {
        Some(secret) if Secrets::can_find(secret) => Ok(secret.to_owned()),
        Some(_) => Err("it is too short to be kept out of replies. Use one of 8 characters or more".into()),
        None => Err("its source is empty, or holds more than one line. `extract` can pick a part".into()),
    }
}

async fn printed_by(session: &Session, credential: &Credential, words: &[String]) -> Result<String, String> {
    let mut printed = session.lending.credentials.printed.lock().await;
    if let Some((_, text)) = printed.get(words).filter(|(when, _)| when.elapsed() < LIFETIME) {
        return Ok(text.clone());
    }
    let policy = session.policy();
    let outside = Outside::new(&policy, session.places());
    let named_in = Path::new(&*credential.origin.file);
    if named_in.is_absolute() && outside.could_write(named_in) {
        return Err(format!(
            "a job could have written {}, so its command does not run. Move the policy elsewhere",
            named_in.display()
        ));
    }
    let command = outside.command(&words.iter().map(String::as_str).collect::<Vec<_>>())?;
    let text = String::from_utf8_lossy(&outside::output(command, b"").await?).into_owned();
    printed.insert(words.to_vec(), (Instant::now(), text.clone()));
    Ok(text)
}

/// The headers that are to carry a credential, each with what the job has put there.
fn carriers(
    egress: &Egress,
    exchange: &Exchange<'_, Egress>,
    credential: &Credential,
    placeholder: &str,
) -> Vec<(HeaderName, Login)> {
    let terms = &credential.terms;
    let headers = &exchange.head.headers;
    let own = terms.header.as_deref().and_then(|name| HeaderName::try_from(name).ok());
    if !credential.has_placeholder() {
        let login = match (&terms.user, &own) {
            (Some(user), _) => Login::basic(user, placeholder),
            (None, Some(_)) => Login::bare(placeholder),
            (None, None) => Login::bearer(placeholder),
        };
        return vec![(own.unwrap_or(AUTHORIZATION), login)];
    }
    let named =
        headers.iter().filter(|(name, _)| USUAL_HEADERS.contains(&name.as_str()) || Some(*name) == own.as_ref());
    let logins = named.filter_map(|(name, value)| Some((name.clone(), Login::parse(value)?)));
    logins.filter(|(_, login)| known::is_only(egress, login, placeholder)).collect()
}

pub async fn lend(egress: &Egress, exchange: &mut Exchange<'_, Egress>) -> Result<(), Failure> {
    let session = &egress.session;
    let site = exchange.site.clone();
    for (name, credential) in session.policy().credentials.iter().filter(|(_, it)| it.is_for(&site.host, site.port)) {
        let Some(placeholder) = placeholder(session, name, credential) else { continue };
        let rule = format!("credentials.{name}");
        for (header, login) in carriers(egress, exchange, credential, &placeholder) {
            if !site.encrypted && !site.host.is_loopback() && !credential.terms.is_sent_in_plain {
                let reason =
                    format!("{rule} is not sent to {} without TLS. Use https, or set `plain_http` there.", site.host);
                return Err(exchange.refuse(&rule, reason));
            }
            let secret = secret(session, credential)
                .await
                .map_err(|cause| exchange.refuse(&rule, format!("{rule} cannot be lent: {cause}.")))?;
            session.lending.known.add(&secret);
            known::lend(session, exchange, &rule, header, &login.replacing(&placeholder, &secret))?;
        }
    }
    Ok(())
}

/// A token that a server has turned down may have expired, so its command is run again.
pub fn note_reply(session: &Session, exchange: &Exchange<'_, Egress>, response: &Response<AnyBody>) {
    if response.status() == StatusCode::UNAUTHORIZED
        && exchange.has_loan()
        && let Ok(mut printed) = session.lending.credentials.printed.try_lock()
    {
        printed.clear();
    }
}
