//! The session's way to the model, and the checks on it.

use std::cell::RefCell;
use std::io;

use bytes::Bytes;
use hyper::header::ACCEPT_ENCODING;
use hyper::{Request, Response, StatusCode};
use serde_json::Value;

use super::super::launch::Launch;
use super::super::{Error, Session};
use super::cloud::Cloud;
use super::key_helper::KeyHelper;
use super::spending::Spending;
use super::subscription::{self, Subscription};
use super::{Agent, model_rules};
use crate::audit::Usage;
use crate::authority::Report;
use crate::channel::exactly;
use crate::claude::gateway::Gateway;
use crate::claude::layers::{self, Layered};
use crate::claude::providers::{Purpose, Route, further_models, without_open_fallbacks};
use crate::claude::sign_in_rules;
use crate::paths::resolve;
use crate::proxy::model::{self, Endpoint, Kind, Refusal};
use crate::proxy::{AnyBody, Identity, Upstream, whole};

const UNCONFIRMED: &str = "Claude Code has not confirmed the gate, so it may not reach the model";

pub struct Model {
    way: Way,
    helper: Option<KeyHelper>,
    /// The key is the one that a sign-in to the Console has stored.
    pub is_console_login: bool,
    pub(super) spending: Spending,
    /// The latest failure that the person was told of. The CLI tries again and again.
    pub told: RefCell<String>,
}

enum Way {
    /// The supervisor adds the caller's key.
    Keyed {
        endpoint: Endpoint,
        /// A way out that shows the user's certificate, which no job's request may take.
        identified: Option<Box<Upstream>>,
    },
    /// It signs for the caller's cloud.
    Cloud(Box<Cloud>),
    /// The daemon adds the administrator's.
    Administrators,
    Subscription(Subscription),
}

impl Model {
    /// Takes the endpoint that the caller's variables name, once `gateway` has been applied to them.
    pub async fn choose(launch: &Launch, layered: &Layered, gateway: &mut Gateway) -> Result<Self, Error> {
        let (places, env, policy) = (&launch.request.places, &launch.request.env, &layered.policy);
        let administered = layered.administered();
        sign_in_rules::check_sign_in(&administered)?;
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
        let mut is_console_login = false;
        if !has_credential && !daemon_has_key {
            // `/login` with a Console account stores this.
            if let Some(key) = layers::read_state(places)?["primaryApiKey"].as_str() {
                variables.set(Kind::Key.variable(), key);
                is_console_login = true;
            }
        }
        // The daemon's endpoint is the administrator's own choice.
        if has_credential || !daemon_has_key || !gateway.providers.is_empty() {
            for destination in gateway.destinations(env) {
                sign_in_rules::check_destination(&administered, &destination)?;
            }
        }
        let way = if !gateway.providers.is_empty() {
            Way::Cloud(Cloud::new(gateway, identity, policy, places).await?.into())
        } else if let Some(endpoint) = Endpoint::from_env(&variables)? {
            let identified = identity.map(|identity| Upstream::from_env(env).identified_by(identity).into());
            Way::Keyed { endpoint, identified }
        } else if let Some(subscription) = Subscription::find(env, places, !daemon_has_key)? {
            Way::Subscription(subscription)
        } else if daemon_has_key {
            Way::Administrators
        } else {
            return Err(Error::NoCredential);
        };
        let urls = match &way {
            Way::Keyed { endpoint, .. } => vec![endpoint.url.clone()],
            Way::Cloud(cloud) => cloud.urls().unwrap_or_default(),
            Way::Subscription(subscription) => vec![subscription.site.to_string()],
            Way::Administrators => Vec::new(),
        };
        urls.iter().try_for_each(|url| model_rules::check_endpoint(policy, url))?;
        Ok(Self { way, helper, is_console_login, spending: Spending::default(), told: RefCell::default() })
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

    pub fn cloud(&self) -> Option<&Cloud> {
        if let Way::Cloud(cloud) = &self.way { Some(cloud) } else { None }
    }

    /// Sends a request of Corral's own, for a message that is not streamed.
    pub async fn ask(&self, session: &Session, body: Value) -> Result<Response<AnyBody>, Refusal> {
        let (path, body) = match self.cloud() {
            Some(cloud) => cloud.adapt(body),
            None => ("/v1/messages".into(), body),
        };
        let request = Request::post(path).header("content-type", "application/json");
        let request = request.header("anthropic-version", "2023-06-01").body(Bytes::from(body.to_string()));
        let request = request.map_err(Refusal::lasting)?;
        let route = Route::of(request.method(), request.uri().path());
        let route = route.ok_or_else(|| Refusal::lasting("the provider has no model of that name"))?;
        let model = route.model_of(request.body()).map_err(Refusal::lasting)?;
        self.send(session, &route, Usage { asked_model: model, ..Usage::default() }, request).await
    }

    /// `usage` is the record of it, as far as that is known.
    async fn send(
        &self,
        session: &Session,
        route: &Route,
        mut usage: Usage,
        mut request: Request<Bytes>,
    ) -> Result<Response<AnyBody>, Refusal> {
        // The reply is read for its usage.
        request.headers_mut().remove(ACCEPT_ENCODING);
        let mut check = |url: &str| {
            usage.url = Some(url.to_owned());
            model_rules::check_endpoint(&session.policy(), url).map_err(Refusal::lasting)
        };
        let failed = |cause| Refusal::lasting(format!("your apiKeyHelper cannot be used: {cause}"));
        let helper = self.helper.as_ref().filter(|_| self.cloud().is_none_or(|cloud| cloud.is_unsigned(route)));
        let key = match helper {
            Some(helper) => Some(helper.key(session).await.map_err(failed)?),
            None => None,
        };
        let response = match &self.way {
            Way::Cloud(cloud) => {
                check(&cloud.url(route).map_err(Refusal::lasting)?)?;
                cloud.send(session, route, key.as_deref(), request).await?
            }
            _ if route.provider.is_some() => return Err(Refusal::lasting("this session has no cloud provider")),
            Way::Keyed { endpoint, identified } => {
                check(&endpoint.url)?;
                let helped = key.map(|key| endpoint.with_key(&key)).transpose();
                let helped = helped.map_err(|_| failed("it printed more than a key".into()))?;
                let upstream = identified.as_deref().unwrap_or(&session.network.upstream);
                helped.as_ref().unwrap_or(endpoint).send(upstream, request.map(whole)).await?
            }
            Way::Administrators => {
                let opened = session.log.authority.report(&Report::OpenModel).map_err(Refusal::passing)?;
                let [socket] = exactly(opened).map_err(Refusal::passing)?;
                model::send_through(socket, request).await?
            }
            Way::Subscription(_) => return Err(Refusal::lasting("a subscription is for Claude Code's own requests")),
        };
        if let Some(helper) = helper.filter(|_| response.status() == StatusCode::UNAUTHORIZED) {
            helper.forget().await;
        }
        Ok(response.map(|body| self.spending.meter(session, usage, body)))
    }
}

impl Agent {
    pub(super) fn may_reach_model(&self) -> Result<(), String> {
        if !self.confirmed.get() {
            return Err(UNCONFIRMED.into());
        }
        if let Some(subscription) = self.model.subscription() {
            let site = subscription.site.to_string();
            model_rules::check_endpoint(&self.session.policy(), &site).map_err(|error| error.to_string())?;
        }
        self.cli.check_settings(&self.session).map_err(|error| error.to_string())
    }
}

/// Sends a request of the CLI's on, if it may be.
pub async fn forward(agent: &Agent, route: &Route, mut request: Request<Bytes>) -> Result<Response<AnyBody>, Refusal> {
    // The CLI chooses its model from a listing while it starts. No call can come of that.
    if !agent.confirmed.get() && route.purpose != Purpose::Listing {
        return Err(Refusal::passing(UNCONFIRMED));
    }
    agent.cli.check_settings(&agent.session).map_err(Refusal::lasting)?;
    let policy = agent.session.policy();
    let model = route.model_of(request.body()).map_err(Refusal::lasting)?;
    model.iter().try_for_each(|model| model_rules::check(&policy, model)).map_err(Refusal::lasting)?;
    if route.purpose == Purpose::Message && policy.permissions.models.is_some() {
        let further = further_models(request.body()).map_err(Refusal::lasting)?;
        further.iter().try_for_each(|model| model_rules::check(&policy, model)).map_err(Refusal::lasting)?;
        request = without_open_fallbacks(request);
    }
    let mut usage = Usage { asked_model: model, ..Usage::default() };
    if agent.cli.is_in_terminal() && route.purpose == Purpose::Message {
        usage.turn = Some(agent.model.spending.check(&policy, request.body()).map_err(Refusal::lasting)?);
    }
    agent.model.send(&agent.session, route, usage, request).await
}
