//! The session's way to the model, and the checks on it.

use std::cell::RefCell;
use std::io;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};

use super::super::launch::Launch;
use super::super::{Error, Session};
use super::key_helper::KeyHelper;
use super::subscription::{self, Subscription};
use super::{Agent, model_rules};
use crate::authority::Report;
use crate::channel::exactly;
use crate::claude::frames::text;
use crate::claude::gateway::Gateway;
use crate::claude::layers;
use crate::paths::resolve;
use crate::proxy::model::{self, Endpoint, Kind, Refusal};
use crate::proxy::{Identity, Upstream};
use crate::wire::json::parse_json;

const UNCONFIRMED: &str = "Claude Code has not confirmed the gate, so it may not reach the model";

pub struct Model {
    way: Way,
    /// The latest failure that the person was told of. The CLI tries again and again.
    pub told: RefCell<String>,
}

enum Way {
    /// The supervisor adds the caller's key.
    Keyed {
        endpoint: Endpoint,
        helper: Option<KeyHelper>,
        /// A way out that shows the user's certificate, which no job's request may take.
        identified: Option<Box<Upstream>>,
    },
    /// The daemon adds the administrator's.
    Administrators,
    Subscription(Subscription),
}

impl Model {
    /// Takes the endpoint that the caller's variables name, once `gateway` has been applied to them.
    pub fn choose(launch: &Launch, gateway: &mut Gateway) -> Result<Self, Error> {
        let (places, env) = (&launch.request.places, &launch.request.env);
        let mut variables = env.clone();
        let helper = gateway.key_helper.as_ref().map(|line| KeyHelper::new(line, env));
        if helper.is_some() {
            variables.set(Kind::Bearer.variable(), "printed-by-the-helper");
        }
        let identity =
            Identity::from_env(env).map_err(io::Error::other).map_err(Error::system("use the client certificate"))?;
        gateway.credential_files.extend(identity.iter().map(|identity| resolve(&places.cwd.join(&identity.key_file))));
        let daemon_has_key = launch.host.as_ref().is_some_and(|host| host.has_model);
        let has_credential = Endpoint::from_env(&variables)?.is_some() || env.get(subscription::TOKEN).is_some();
        if !has_credential && !daemon_has_key {
            // `/login` with a Console account stores this.
            if let Some(key) = layers::read_state(places)?["primaryApiKey"].as_str() {
                variables.set(Kind::Key.variable(), key);
            }
        }
        let way = if let Some(endpoint) = Endpoint::from_env(&variables)? {
            let identified = identity.map(|identity| Upstream::from_env(env).identified_by(identity).into());
            Way::Keyed { endpoint, helper, identified }
        } else if let Some(subscription) = Subscription::find(env, places, !daemon_has_key)? {
            Way::Subscription(subscription)
        } else if daemon_has_key {
            Way::Administrators
        } else {
            return Err(Error::NoCredential);
        };
        Ok(Self { way, told: RefCell::default() })
    }

    pub fn is_the_administrators(&self) -> bool {
        matches!(self.way, Way::Administrators)
    }

    pub fn subscription(&self) -> Option<&Subscription> {
        if let Way::Subscription(subscription) = &self.way { Some(subscription) } else { None }
    }

    /// Of the placeholder that the CLI gets, unless it signs in itself.
    pub fn kind(&self) -> Kind {
        if let Way::Keyed { endpoint, .. } = &self.way { endpoint.kind } else { Kind::Key }
    }

    pub async fn send(&self, session: &Session, request: Request<Bytes>) -> Result<Response<Incoming>, Refusal> {
        match &self.way {
            Way::Keyed { endpoint, helper, identified } => {
                let upstream = identified.as_deref().unwrap_or(&session.network.upstream);
                let Some(helper) = helper else { return endpoint.send(upstream, request.map(Full::new)).await };
                let failed = |cause| Refusal::lasting(format!("your apiKeyHelper cannot be used: {cause}"));
                let key = helper.key(session).await.map_err(failed)?;
                let endpoint = endpoint.with_key(&key).map_err(|_| failed("it printed more than a key".into()))?;
                let response = endpoint.send(upstream, request.map(Full::new)).await?;
                if response.status() == StatusCode::UNAUTHORIZED {
                    helper.forget().await;
                }
                Ok(response)
            }
            Way::Administrators => {
                let opened = session.log.authority.report(&Report::OpenModel).map_err(Refusal::passing)?;
                let [socket] = exactly(opened).map_err(Refusal::passing)?;
                model::send_through(socket, request).await
            }
            Way::Subscription(_) => Err(Refusal::lasting("a subscription is for Claude Code's own requests")),
        }
    }
}

impl Agent {
    pub(super) fn may_reach_model(&self) -> Result<(), String> {
        if !self.confirmed.get() {
            return Err(UNCONFIRMED.into());
        }
        self.cli.check_settings(&self.session).map_err(|error| error.to_string())
    }
}

/// Sends a request of the CLI's on, if it may be.
pub async fn forward(agent: &Agent, request: Request<Bytes>) -> Result<Response<Incoming>, Refusal> {
    if !agent.confirmed.get() {
        return Err(Refusal::passing(UNCONFIRMED));
    }
    agent.cli.check_settings(&agent.session).map_err(Refusal::lasting)?;
    let policy = agent.session.policy();
    if policy.permissions.models.is_some() && !request.body().is_empty() {
        let body = parse_json(request.body()).map_err(Refusal::lasting)?;
        model_rules::check(&policy, text(&body, "model")).map_err(Refusal::lasting)?;
    }
    agent.model.send(&agent.session, request).await
}
