//! Lends the user's credentials to a job's requests. Each is used outside the sandbox, for one purpose, on record.

mod credentials;
mod gh;
mod git_http;
mod git_ssh;
mod graphql;
mod known;
mod lfs;
mod logins;
mod push;
mod registries;
mod registry_files;
mod remotes;
mod signing;
mod ssh_lines;
mod ssh_settings;
mod stub;

use std::rc::Rc;

use hyper::Response;

use self::credentials::Credentials;
pub use self::credentials::name_missing as name_missing_credentials;
use self::gh::Gh;
pub use self::gh::WriteToken;
use self::git_http::Logins;
use self::known::Known;
use self::lfs::Links;
use self::registries::Registries;
use self::remotes::Remotes;
pub use self::remotes::trust_remotes;
pub use self::stub::{plan_stub, serve_stub};
use super::Session;
use super::network::{Egress, SandboxRole};
use crate::planner::Environment;
use crate::proxy::{AnyBody, Claim, EgressPolicy, Exchange, Failure, Lender, Secrets};
use crate::rule::Host;
use crate::sandbox::Plan;

/// Nothing here is read before a request needs it.
#[derive(Default)]
pub struct Lending {
    credentials: Credentials,
    registries: Registries,
    remotes: Remotes,
    logins: Logins,
    links: Links,
    gh: Gh,
    known: Known,
}

impl Lending {
    /// No request of a job's may carry it from now on.
    pub fn note_secret(&self, secret: &str) {
        self.known.add(secret);
    }
}

/// For a sandbox without a broker, where nothing notes at once which remotes a job adds.
pub fn read_remotes(session: &Session) {
    session.lending.remotes.all(session);
}

/// Puts placeholders where a sandbox's programs look for credentials.
pub fn add_placeholders(session: &Session, role: &SandboxRole, plan: &mut Plan, env: &mut Environment) {
    credentials::mask_files(session, plan);
    for (name, placeholder) in placeholders(session, role) {
        env.set(name, placeholder);
    }
    if role.borrows_git() {
        gh::set_variables(session, env);
    }
}

/// The variables of `[credentials]` that a sandbox has, each with its placeholder.
pub fn placeholders(session: &Session, role: &SandboxRole) -> Vec<(String, String)> {
    credentials::variables(session, role)
}

impl Lender for Egress {
    fn claim(&self, host: &Host, port: u16) -> Claim {
        let is_bound = credentials::is_bound(&self.session, host, port);
        if !is_bound && self.rules().is_whole(host, port) && git_http::needs_own_tls(self, host, port) {
            return Claim::None;
        }
        if git_http::is_server(self, host, port) || gh::is_server(self, host, port) {
            return Claim::Repository;
        }
        let has_credential = is_bound || registries::has_token(self, host, port);
        lfs::claim(self, host, port).max(if has_credential { Claim::Credential } else { Claim::None })
    }

    fn secrets(&self, given: bool) -> Rc<Secrets> {
        known::secrets(self, given)
    }

    fn lent_secrets(&self) -> Rc<Secrets> {
        self.session.lending.known.lent()
    }

    async fn answer(&self, exchange: &mut Exchange<'_, Self>) -> Result<Response<AnyBody>, Failure> {
        let (host, port) = (&exchange.site.host, exchange.site.port);
        // A server may give back later what it was sent earlier.
        exchange.is_masked = credentials::is_bound(&self.session, host, port);
        credentials::lend(self, exchange).await?;
        if !exchange.has_loan() {
            known::pass_given_login(self, exchange);
        }
        if let Some(response) = lfs::follow_link(self, exchange).await? {
            return Ok(response);
        }
        if let Some(response) = git_http::answer(self, exchange).await? {
            return Ok(response);
        }
        if let Some(response) = gh::answer(self, exchange).await? {
            return Ok(response);
        }
        let permit = exchange.permit().await?;
        let response = registries::send(self, exchange, &permit).await?;
        credentials::note_reply(&self.session, exchange, &response);
        Ok(response)
    }
}
