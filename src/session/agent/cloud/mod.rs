//! Sends the model's requests to a cloud provider, with the user's credential for that.

mod addresses;
mod host;

use std::cell::Cell;

use bytes::Bytes;
use corral_cloud::{Credentials, Scheme};
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH};
use hyper::{Request, Response, StatusCode};
use serde_json::Value;

use self::host::{Host, Ways};
use super::super::{Error, Session};
use crate::claude::gateway::{Gateway, is_on};
use crate::claude::providers::{self, Provider, Purpose, Route};
use crate::planner::Environment;
use crate::policy::{self, Places, Policy};
use crate::proxy::model::{ADDRESS, Endpoint, Kind, Refusal};
use crate::proxy::{AnyBody, Identity, collect, whole};

const LONGEST_ERROR: usize = 1 << 20;

pub struct Cloud {
    /// There are two only where Mantle is on beside Bedrock.
    providers: Vec<Provider>,
    /// The caller's and the settings', with the region and project that were found.
    env: Environment,
    credentials: Credentials,
    ways: Ways,
    /// A request has been signed, so there is a source of credentials.
    has_signed: Cell<bool>,
    /// A server has not answered, or has failed, since the latest signing began.
    has_outage: Cell<bool>,
}

impl Cloud {
    pub async fn new(
        gateway: &Gateway,
        identity: Option<Identity>,
        policy: &Policy,
        places: &Places,
    ) -> Result<Self, Error> {
        let env = gateway.cloud_variables.clone();
        let variables =
            env.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.into(), value.into()));
        let credentials = Credentials::new(variables.collect(), places.home.clone(), gateway.cloud_helpers.clone());
        let ways = Ways::new(&env, identity);
        let mut cloud = Self {
            providers: gateway.providers.clone(),
            env,
            credentials,
            ways,
            has_signed: false.into(),
            has_outage: false.into(),
        };
        let switch = cloud.providers[0].switch();
        let failed = |cause: String| policy::Error::new(&switch, cause);
        if let Some((name, value)) = cloud.find_place(policy, places).await.map_err(failed)? {
            cloud.env.set(name, value);
        }
        for url in cloud.urls().map_err(failed)? {
            Endpoint::open(&url, &cloud.env).map_err(|error| failed(error.to_string()))?;
        }
        Ok(cloud)
    }

    /// The variable for the region or the project, where the user has left that to their cloud's own settings.
    async fn find_place(&self, policy: &Policy, places: &Places) -> Result<Option<(&'static str, String)>, String> {
        let host = Host { cloud: self, policy, places, log: None };
        let name = match self.providers[0] {
            Provider::Foundry => return Ok(None),
            Provider::Bedrock | Provider::Mantle | Provider::OnAws => {
                let region = self.credentials.aws_region(&host).await?;
                return Ok(Some(("AWS_REGION", region.unwrap_or("us-east-1".into()))));
            }
            Provider::Vertex => "ANTHROPIC_VERTEX_PROJECT_ID",
            Provider::OnGoogleCloud if self.env.get(&Provider::OnGoogleCloud.address()).is_some() => return Ok(None),
            Provider::OnGoogleCloud => "ANTHROPIC_GOOGLE_CLOUD_PROJECT",
        };
        let project = match [name, "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT"].iter().find_map(|name| self.env.get(name))
        {
            Some(project) => Some(project.to_owned()),
            None => self.credentials.google_project(&host).await?,
        };
        Ok(Some((name, project.ok_or_else(|| format!("it needs a project. Set {name}"))?)))
    }

    /// Where its requests go, unless a model has a region of its own.
    pub fn urls(&self) -> Result<Vec<String>, String> {
        let usual = |provider| Route { provider: Some(provider), purpose: Purpose::Message, model: None, region: None };
        self.providers.iter().map(|provider| addresses::of(*provider, &usual(*provider), &self.env)).collect()
    }

    pub fn url(&self, route: &Route) -> Result<String, String> {
        let provider = route.provider.filter(|provider| self.providers.contains(provider));
        addresses::of(provider.ok_or("the request is for another provider than the session's")?, route, &self.env)
    }

    /// What has the CLI speak to the relay as to the provider. An empty one is unset.
    pub fn variables_for_cli(&self) -> Vec<(String, String)> {
        let told = self.env.matching(providers::FOR_CLI.split_whitespace());
        let mut all: Vec<_> = told.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        all.extend(
            providers::SECRETS.iter().chain(&["ANTHROPIC_FOUNDRY_RESOURCE"]).map(|it| (it.to_string(), String::new())),
        );
        for provider in &self.providers {
            all.extend([provider.switch(), provider.unsigned()].map(|name| (name, "1".into())));
            all.push((provider.address(), format!("http://{ADDRESS}/{}", provider.word())));
        }
        all
    }

    /// The path and body for a request of the Messages API that streams nothing.
    pub fn adapt(&self, mut body: Value) -> (String, Value) {
        let model = body["model"].as_str().unwrap_or_default().to_owned();
        let is_mantles = model.starts_with("anthropic.") && !model.contains(':');
        let provider = if is_mantles { self.providers[self.providers.len() - 1] } else { self.providers[0] };
        let (path, version) = match provider {
            Provider::Bedrock => (format!("model/{}/invoke", model.replace('/', "%2F")), "bedrock-2023-05-31"),
            Provider::Vertex => {
                let project = self.env.get("ANTHROPIC_VERTEX_PROJECT_ID").unwrap_or_default();
                let region = addresses::vertex_region(&model, &self.env);
                let path =
                    format!("projects/{project}/locations/{region}/publishers/anthropic/models/{model}:rawPredict");
                (path, "vertex-2023-10-16")
            }
            _ => return (format!("/{}/v1/messages", provider.word()), body),
        };
        crate::claude::frames::remove(&mut body, "model");
        body["anthropic_version"] = version.into();
        (format!("/{}/{path}", provider.word()), body)
    }

    /// Whether a gateway signs for the provider, and takes the key that the user has for that.
    pub fn is_unsigned(&self, route: &Route) -> bool {
        route.provider.is_some_and(|provider| self.env.get(&provider.unsigned()).is_some_and(is_on))
    }

    /// `helpers_key` is what an `apiKeyHelper` has printed.
    pub async fn send(
        &self,
        session: &Session,
        route: &Route,
        helpers_key: Option<&str>,
        mut request: Request<Bytes>,
    ) -> Result<Response<AnyBody>, Refusal> {
        let mut endpoint =
            Endpoint::open(&self.url(route).map_err(Refusal::lasting)?, &self.env).map_err(Refusal::lasting)?;
        let key = match helpers_key {
            Some(key) => Some((Kind::Bearer, key)),
            None => self.key_variables(route).iter().find_map(|(name, kind)| Some((*kind, self.env.get(name)?))),
        };
        if let Some((kind, key)) = key {
            endpoint.add(kind, key).map_err(Refusal::lasting)?;
        }
        let target = request.uri().path_and_query().and_then(|target| target.as_str()[1..].split_once('/'));
        *request.uri_mut() = format!("/{}", target.map_or("", |(_, rest)| rest)).parse().map_err(Refusal::lasting)?;
        let (mut head, body) = endpoint.address(request)?.into_parts();
        let policy = session.policy();
        let host = Host { cloud: self, policy: &policy, places: session.places(), log: Some(&session.log) };
        if key.is_none() && !self.is_unsigned(route) {
            let region = addresses::aws_region(route, &self.env);
            let scheme = match route.provider {
                Some(Provider::Mantle) => Scheme::Aws { service: "bedrock-mantle", region },
                Some(Provider::OnAws) => Scheme::Aws { service: "aws-external-anthropic", region },
                Some(Provider::Vertex | Provider::OnGoogleCloud) => Scheme::Google,
                Some(Provider::Foundry) => Scheme::Azure,
                Some(Provider::Bedrock) | None => Scheme::Aws { service: "bedrock", region },
            };
            self.has_outage.set(false);
            match self.credentials.sign(&host, scheme, &mut head, &body).await {
                Ok(()) => self.has_signed.set(true),
                Err(cause) if self.has_signed.get() && self.has_outage.get() => {
                    return Err(Refusal::passing(format!("your cloud credential cannot be renewed now: {cause}")));
                }
                Err(cause) => return Err(unusable(cause)),
            }
        }
        let sent =
            [AUTHORIZATION.as_str(), "x-api-key", "x-amz-security-token"].map(|name| head.headers.get(name).cloned());
        let response = Endpoint::deliver(&self.ways.usual, Request::from_parts(head, whole(body))).await?;
        if !response.status().is_client_error() {
            return Ok(response);
        }
        // A complaint about a signature repeats the headers.
        let (mut head, body) = response.into_parts();
        let body = collect(body, "the provider's error", LONGEST_ERROR).await.map_err(Refusal::passing)?;
        let mut text = String::from_utf8_lossy(&body).into_owned();
        for secret in sent.iter().flatten().filter_map(|value| value.to_str().ok()) {
            text = text.replace(secret.trim_start_matches("Bearer "), "[REDACTED]");
        }
        if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&head.status) {
            self.credentials.forget(&host, text.to_lowercase().contains("expired")).await.map_err(unusable)?;
        }
        head.headers.remove(CONTENT_LENGTH);
        Ok(Response::from_parts(head, whole(text)))
    }

    /// The variables whose value stands in for a signature, the preferred one first.
    fn key_variables(&self, route: &Route) -> Vec<(&'static str, Kind)> {
        let mut names = match route.provider {
            Some(Provider::Bedrock | Provider::Mantle) => vec![("AWS_BEARER_TOKEN_BEDROCK", Kind::Bearer)],
            Some(Provider::OnAws) => vec![("ANTHROPIC_AWS_API_KEY", Kind::Key)],
            Some(Provider::Foundry) => {
                vec![("ANTHROPIC_FOUNDRY_AUTH_TOKEN", Kind::Bearer), ("ANTHROPIC_FOUNDRY_API_KEY", Kind::Key)]
            }
            _ => Vec::new(),
        };
        names.extend(self.is_unsigned(route).then_some((Kind::Bearer.variable(), Kind::Bearer)));
        names
    }
}

fn unusable(cause: String) -> Refusal {
    Refusal::lasting(format!("your cloud credential cannot be used: {cause}"))
}
