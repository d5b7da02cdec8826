//! The session's way to the model, and the checks on it.

use std::cell::RefCell;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};

use super::super::launch::Launch;
use super::super::{Error, Session};
use super::Agent;
use super::key_helper::KeyHelper;
use crate::authority::Report;
use crate::channel::exactly;
use crate::claude::frames::text;
use crate::claude::gateway::Gateway;
use crate::paths::resolve;
use crate::policy::{Places, Policy, Source};
use crate::proxy::model::{self, Endpoint, Kind, Refusal};
use crate::proxy::{Identity, Upstream};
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
    helper: Option<KeyHelper>,
    /// A way out that shows the user's certificate, which no job's request may take.
    identified: Option<Upstream>,
    /// The latest failure that the person was told of. The CLI tries again and again.
    pub told: RefCell<String>,
}

impl Model {
    /// Takes the endpoint that the caller's variables name, once `gateway` has been applied to them.
    pub fn choose(launch: &Launch, gateway: &mut Gateway) -> Result<Self, Error> {
        let (places, env) = (&launch.request.places, &launch.request.env);
        let stored = Source::found(&token_file(places))?;
        let mut variables = env.clone();
        let helper = gateway.key_helper.as_ref().map(|line| KeyHelper::new(line, env));
        if helper.is_some() {
            variables.set(Kind::Bearer.variable(), "printed-by-the-helper");
        }
        let endpoint =
            Endpoint::from_env(&variables, stored.as_ref().map(|file| file.text.trim_start_matches('\u{feff}')))?;
        if endpoint.is_none() && !launch.host.as_ref().is_some_and(|host| host.has_model) {
            return Err(Error::NoCredential);
        }
        let identity =
            Identity::from_env(env).map_err(io::Error::other).map_err(Error::system("use the client certificate"))?;
        gateway.credential_files.extend(identity.iter().map(|identity| resolve(&places.cwd.join(&identity.key_file))));
        let identified = identity.map(|identity| Upstream::from_env(env).identified_by(identity));
        Ok(Self { endpoint, helper, identified, told: RefCell::default() })
    }

    /// Whether the daemon sends the requests, to the administrator's endpoint.
    pub fn is_the_administrators(&self) -> bool {
        self.endpoint.is_none()
    }

    pub fn kind(&self) -> Kind {
        self.endpoint.as_ref().map_or(Kind::Key, |endpoint| endpoint.kind)
    }

    pub async fn send(&self, session: &Session, request: Request<Bytes>) -> Result<Response<Incoming>, Refusal> {
        let upstream = self.identified.as_ref().unwrap_or(&session.network.upstream);
        match (&self.endpoint, &self.helper) {
            (Some(endpoint), None) => endpoint.send(upstream, request.map(Full::new)).await,
            (Some(endpoint), Some(helper)) => {
                let failed = |cause| Refusal::lasting(format!("your apiKeyHelper cannot be used: {cause}"));
                let key = helper.key(session).await.map_err(failed)?;
                let endpoint = endpoint.with_key(&key).map_err(|_| failed("it printed more than a key".into()))?;
                let response = endpoint.send(upstream, request.map(Full::new)).await?;
                if response.status() == StatusCode::UNAUTHORIZED {
                    helper.forget().await;
                }
                Ok(response)
            }
            (None, _) => {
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
