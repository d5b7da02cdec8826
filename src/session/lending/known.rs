//! The secrets that a session knows of: those that it has lent, and those in the caller's variables and the project's `.env`.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use hyper::header::{HeaderName, HeaderValue};

use super::logins::Login;
use crate::audit::secret_names::{ends_like_secret, has_secret_word};
use crate::git;
use crate::planner::MODEL_VARIABLES;
use crate::policy::CredentialSource;
use crate::proxy::{Exchange, Failure, Secrets, carries_credential};
use crate::session::Session;
use crate::session::network::{Egress, SandboxRole};

#[derive(Default)]
pub struct Known {
    lent: RefCell<BTreeSet<String>>,
    /// Those among them that a grant may let the job read.
    readable: RefCell<BTreeSet<String>>,
    masks: RefCell<Rc<Secrets>>,
    in_project: OnceCell<Vec<String>>,
    /// For a sandbox, with or without what it was given.
    searched: RefCell<Vec<(SandboxRole, bool, Rc<Secrets>)>>,
}

impl Known {
    pub fn add(&self, secret: &str) {
        if self.lent.borrow_mut().insert(secret.to_owned()) {
            Rc::make_mut(&mut self.masks.borrow_mut()).add(secret);
            self.searched.take();
        }
    }

    /// Call this before a login from one of the user's files is lent.
    pub fn note_readable(&self, login: &Login) {
        self.readable.borrow_mut().extend([login.secret().to_owned(), login.encoded()]);
    }

    pub fn lent(&self) -> Rc<Secrets> {
        self.masks.borrow().clone()
    }
}

/// Puts `login` into a header outside the sandbox. No reply shows it from now on.
pub fn lend(
    session: &Session,
    exchange: &mut Exchange<'_, Egress>,
    rule: &str,
    header: HeaderName,
    login: &Login,
) -> Result<(), Failure> {
    let unfit = || exchange.refuse(rule, format!("The secret of {rule} has a character that no header can hold."));
    let value = login.header().ok_or_else(unfit)?;
    session.lending.known.add(login.secret());
    session.lending.known.add(&login.encoded());
    exchange.lend(rule, header, value);
    Ok(())
}

/// A word such as `postgres` is somebody's password, and also the name of a package.
fn is_worth_finding(name: &str, value: &str) -> bool {
    let is_mixed = value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic);
    let is_named = ends_like_secret(name) || name.to_ascii_uppercase().ends_with("_KEY");
    is_named && !value.starts_with(['/', '~', '$']) && value.len() >= if is_mixed { 12 } else { 20 }
}

/// The secrets among the variables that the policy passes to a sandbox, or sets there.
pub fn given_logins(egress: &Egress) -> Vec<String> {
    let policy = egress.session.policy();
    let tables = egress.role.variables(&policy);
    let is_lent = |name: &str| policy.credentials.values().any(|it| it.terms.variable.as_deref() == Some(name));
    let is_passed =
        |name: &str| tables.iter().any(|env| env.passes(name)) && !is_lent(name) && !MODEL_VARIABLES.contains(&name);
    let passed = egress.session.launch.request.env.iter().filter(|(name, _)| is_passed(name));
    let set = tables.iter().flat_map(|env| &env.set).map(|(name, text)| (name.as_str(), text.value.as_str()));
    let mut secrets = Vec::new();
    for (name, value) in passed.chain(set) {
        if has_secret_word(name) {
            secrets.push(value.to_owned());
        }
        for url in value.split_whitespace().filter_map(|word| url::Url::parse(word).ok()) {
            let secret = url.password().unwrap_or(url.username());
            secrets.push(percent_encoding::percent_decode_str(secret).decode_utf8_lossy().into_owned());
        }
    }
    secrets.retain(|secret| !secret.is_empty());
    secrets
}

/// A login that the policy has given the job is the user's, so a download may carry it.
pub fn pass_given_login(egress: &Egress, exchange: &mut Exchange<'_, Egress>) {
    let is_given = |(name, value): &(&HeaderName, &HeaderValue)| {
        let is_it = |login: Login| given_logins(egress).iter().any(|given| is_only(egress, &login, given));
        carries_credential(name) && name.as_str().len() <= 40 && Login::parse(value).is_some_and(is_it)
    };
    if let Some((name, value)) = exchange.head.headers.iter().find(is_given) {
        exchange.pass_login(name.clone(), value.clone());
    }
}

/// Whether a login has `secret`, and beside that no room for a file or for another's token.
pub fn is_only(egress: &Egress, login: &Login, secret: &str) -> bool {
    // GitHub's names are shorter than its tokens.
    let is_name = |text: &str| text.len() < if text.contains('@') { 128 } else { 40 };
    let rest = match login {
        Login::Basic { user, password } => format!("{user}{password}"),
        Login::Token { scheme, token } => format!("{scheme}{token}"),
    };
    let rest = rest.replacen(secret, "", 1);
    login.secret().contains(secret) && is_name(&rest) && !secrets(egress, true).are_in(rest.as_bytes())
}

fn in_project(session: &Session) -> Vec<String> {
    let mut secrets = Vec::new();
    for bytes in [".env", ".env.local"].iter().filter_map(|name| git::read(&session.places().cwd.join(name))) {
        for line in String::from_utf8_lossy(&bytes).lines().take(1000) {
            let Some((name, value)) = line.split_once('=') else { continue };
            let value = value.trim().trim_matches(['"', '\'']);
            if is_worth_finding(name.trim(), value) {
                secrets.push(value.to_owned());
            }
        }
    }
    secrets
}

/// What a sandbox's requests are searched for. The secrets that it was given, or can read, count only with `given`.
pub fn secrets(egress: &Egress, given: bool) -> Rc<Secrets> {
    let session = &egress.session;
    let known = &session.lending.known;
    if let Some((.., secrets)) =
        known.searched.borrow().iter().find(|(role, with, _)| *role == egress.role && *with == given)
    {
        return secrets.clone();
    }
    let policy = session.policy();
    let is_lent =
        |name: &str| policy.credentials.values().any(|it| it.terms.source == CredentialSource::Variable(name.into()));
    let callers =
        session.launch.request.env.iter().filter(|(name, value)| is_worth_finding(name, value) || is_lent(name));
    let mut all: BTreeSet<_> = callers.map(|(_, value)| value.to_owned()).collect();
    all.extend(known.lent.borrow().iter().cloned());
    let in_project = known.in_project.get_or_init(|| in_project(session));
    if given {
        all.extend(in_project.iter().cloned());
    } else {
        let held = given_logins(egress);
        all.retain(|secret| {
            !held.contains(secret) && !in_project.contains(secret) && !known.readable.borrow().contains(secret)
        });
    }
    let mut secrets = Secrets::default();
    for secret in &all {
        secrets.add(secret);
    }
    let secrets = Rc::new(secrets);
    known.searched.borrow_mut().push((egress.role.clone(), given, secrets.clone()));
    secrets
}
