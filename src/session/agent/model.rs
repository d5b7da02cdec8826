//! The session's way to the model, and the checks on it.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Request, Response};

use super::super::launch::Launch;
use super::super::{Error, Session};
use super::Agent;
use crate::authority::Report;
use crate::channel::exactly;
use crate::claude::frames::text;
use crate::claude::gateway::Gateway;
use crate::policy::{Places, Policy, Source};
use crate::proxy::model::{self, Endpoint, Kind, Refusal};
use crate::wire::json::parse_json;

/// In the CLI's sandbox only.
pub const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 881));
/// Names that the CLI turns into a model's own. The relay checks what they become.
const ALIASES: [&str; 7] = ["default", "best", "opus", "sonnet", "haiku", "fable", "opusplan"];

/// Where a subscription's token is kept. No sandbox sees that directory.
pub fn token_file(places: &Places) -> PathBuf {
    places.config_dir.join("token")
}

pub struct Model {
    /// The caller's own. Without it, the daemon relays.
    endpoint: Option<Endpoint>,
    /// The latest failure that the person was told of. The CLI tries again and again.
    pub told: RefCell<String>,
}

impl Model {
    /// Takes the endpoint that the caller's variables name, once `gateway` has been applied to them.
    pub fn choose(launch: &Launch, gateway: &Gateway) -> Result<Self, Error> {
        let stored = Source::found(&token_file(&launch.request.places))?;
        let stored = if gateway.has_key_helper { None } else { stored };
        let endpoint = Endpoint::from_env(
            &launch.request.env,
            stored.as_ref().map(|file| file.text.trim_start_matches('\u{feff}')),
        )?;
        let has_any = endpoint.is_some() || launch.host.as_ref().is_some_and(|host| host.has_model);
        has_any.then(|| Self { endpoint, told: RefCell::default() }).ok_or(Error::NoCredential)
    }

    /// Whether the daemon sends the requests, to the administrator's endpoint.
    pub fn is_the_administrators(&self) -> bool {
        self.endpoint.is_none()
    }

    pub fn kind(&self) -> Kind {
        self.endpoint.as_ref().map_or(Kind::Key, |endpoint| endpoint.kind)
    }

    pub async fn send(&self, session: &Session, request: Request<Bytes>) -> Result<Response<Incoming>, Refusal> {
        match &self.endpoint {
            Some(endpoint) => endpoint.send(&session.network.upstream, request.map(Full::new)).await,
            None => {
                let opened = session.log.authority.report(&Report::OpenModel).map_err(Refusal::passing)?;
                let [socket] = exactly(opened).map_err(Refusal::passing)?;
                model::send_through(socket, request).await
            }
        }
    }
}

/// Refuses a model that a client names, if the policy does not permit it.
pub fn check_choice(policy: &Policy, name: &str) -> Result<(), Error> {
    let name = name.split('[').next().unwrap_or(name);
    if ALIASES.contains(&name) { Ok(()) } else { check(policy, name) }
}

fn check(policy: &Policy, name: &str) -> Result<(), Error> {
    match &policy.permissions.models {
        Some(models) if !policy.permissions.permits_model(name) => {
            Err(Error::ModelRefused { model: crate::printing::abridged(name, 80), origin: models.origin.clone() })
        }
        _ => Ok(()),
    }
}

/// Sends a request of the CLI's on, if it may be.
pub async fn forward(agent: &Agent, request: Request<Bytes>) -> Result<Response<Incoming>, Refusal> {
    if !agent.confirmed.get() {
        return Err(Refusal::passing("Claude Code has not confirmed the gate, so it may not reach the model"));
    }
    agent.cli.check_project_settings(&agent.session).map_err(Refusal::lasting)?;
    let policy = agent.session.policy();
    if policy.permissions.models.is_some() && !request.body().is_empty() {
        let body = parse_json(request.body()).map_err(Refusal::lasting)?;
        check(&policy, text(&body, "model")).map_err(Refusal::lasting)?;
    }
    agent.model.send(&agent.session, request).await
}
