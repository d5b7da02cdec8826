//! Logs a person in to a remote server: finds its authorisation server (RFC 9728 and 8414), registers there (RFC 7591),
//! and trades the code that their browser brings back, with PKCE.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use http_body_util::Full;
use hyper::Request;
use hyper::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use sha2::{Digest, Sha256};
use url::Url;

use super::oauth::{Login, exchange};
use crate::proxy::Upstream;
use crate::rule::Host;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    resource: Option<String>,
    authorization_servers: Vec<String>,
    scopes_supported: Vec<String>,
}

#[derive(Deserialize)]
struct Issuer {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    registration_endpoint: Option<String>,
    #[serde(default)]
    code_challenge_methods_supported: Vec<String>,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
}

/// An OAuth client.
#[derive(Deserialize)]
pub struct Client {
    pub client_id: String,
    pub client_secret: Option<String>,
    /// How it was registered to show its secret.
    pub token_endpoint_auth_method: Option<String>,
}

/// What the person has chosen.
pub struct Choices {
    /// Without one, Corral registers itself.
    pub client: Option<Client>,
    pub scope: Option<String>,
    pub redirect: String,
    /// Two texts that nobody can guess.
    pub state: String,
    pub verifier: String,
}

/// A login that waits for the browser.
pub struct Authorization {
    /// Where the person goes.
    pub page: Url,
    choices: Choices,
    issuer: String,
    login: Login,
}

/// Tokens must not cross a network in the clear.
fn secure(address: &str) -> Result<Url, String> {
    let url = Url::parse(address).map_err(|error| format!("{address} is no address: {error}"))?;
    let is_local = url.host_str().and_then(|host| Host::parse(host).ok()).is_some_and(|host| host.is_loopback());
    if url.scheme() == "https" || (url.scheme() == "http" && is_local) {
        Ok(url)
    } else {
        Err(format!("{address} does not use https"))
    }
}

/// Whether `url` is `top`, or below it.
fn is_within(url: &Url, top: &Url) -> bool {
    let directory = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    url.origin() == top.origin() && directory(url).starts_with(&directory(top))
}

fn well_known(url: &Url, name: &str) -> String {
    format!("{}/.well-known/{name}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}

async fn first_found<T: DeserializeOwned>(
    upstream: &Upstream,
    places: impl IntoIterator<Item = String>,
) -> Result<T, String> {
    let mut failure = String::new();
    for place in places {
        match exchange(upstream, Request::get(secure(&place)?.as_str()), String::new()).await {
            Ok(found) => return Ok(found),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

/// What the server says when it turns a request without a token down.
async fn challenge(upstream: &Upstream, server: &Url) -> Result<String, String> {
    let request = Request::post(server.as_str())
        .header(ACCEPT, "application/json, text/event-stream")
        .header(CONTENT_TYPE, "application/json");
    let ping = Bytes::from(json!({"jsonrpc": "2.0", "id": 0, "method": "ping"}).to_string());
    let response = upstream
        .send(request.body(Full::new(ping)).map_err(|error| error.to_string())?)
        .await
        .map_err(|error| error.to_string())?;
    Ok(response.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned())
}

impl Authorization {
    pub async fn begin(upstream: &Upstream, address: &str, mut choices: Choices) -> Result<Self, String> {
        let server = secure(address)?;
        let challenge = challenge(upstream, &server).await?;
        let parameter = |name: &str| Some(challenge.split_once(&format!("{name}=\""))?.1.split('"').next()?.to_owned());
        let top = server.join("/").map_err(|error| error.to_string())?;
        let places = parameter("resource_metadata")
            .into_iter()
            .chain([&server, &top].map(|url| well_known(url, "oauth-protected-resource")));
        // An older server is its own authorisation server.
        let resource: Resource = first_found(upstream, places).await.unwrap_or_default();
        let name = resource.resource.unwrap_or_else(|| address.to_owned());
        if !Url::parse(&name).is_ok_and(|named| is_within(&server, &named)) {
            return Err(format!("the server asks for a token that is meant for {name}"));
        }
        let named = resource.authorization_servers.first().map_or(Ok(top), |address| secure(address))?;
        let appended = format!("{}/.well-known/openid-configuration", named.as_str().trim_end_matches('/'));
        let places =
            [well_known(&named, "oauth-authorization-server"), well_known(&named, "openid-configuration"), appended];
        let issuer: Issuer =
            first_found(upstream, places).await.map_err(|cause| format!("it names no way to log in: {cause}"))?;
        let own = secure(&issuer.issuer)?;
        let is_as_named =
            is_within(&own, &named) && (resource.authorization_servers.is_empty() || is_within(&named, &own));
        if !is_as_named || !issuer.code_challenge_methods_supported.iter().any(|name| name == "S256") {
            return Err(format!("{named} speaks for another issuer, or lacks PKCE"));
        }
        let Client { client_id, client_secret, token_endpoint_auth_method } = match choices.client.take() {
            Some(client) => client,
            None => register(upstream, &issuer, &choices.redirect).await?,
        };
        let mut page = secure(&issuer.authorization_endpoint)?;
        let offered = Some(resource.scopes_supported.join(" ")).filter(|scope| !scope.is_empty());
        let scope = choices.scope.take().or_else(|| parameter("scope")).or(offered);
        page.query_pairs_mut()
            .extend_pairs([("response_type", "code"), ("client_id", &client_id), ("redirect_uri", &choices.redirect)])
            .extend_pairs([("state", &choices.state), ("resource", &name)])
            .append_pair("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&choices.verifier)))
            .append_pair("code_challenge_method", "S256")
            .extend_pairs(scope.map(|scope| ("scope", scope)));
        let methods = token_endpoint_auth_method.filter(|name| name != "none");
        let methods = methods.map_or(issuer.token_endpoint_auth_methods_supported, |name| vec![name]);
        let login = Login {
            token_endpoint: secure(&issuer.token_endpoint)?.into(),
            posts_secret: methods.iter().any(|name| name == "client_secret_post"),
            resource: name,
            client_id,
            client_secret,
            access_token: String::new(),
            refresh_token: None,
            expires_at: None,
        };
        Ok(Self { page, choices, issuer: issuer.issuer, login })
    }

    /// Whether a browser's request, by its query, is the one that this login waits for.
    pub fn is_answered_by(&self, query: &str) -> bool {
        parameter(query, "state").as_ref() == Some(&self.choices.state)
    }

    pub async fn finish(mut self, upstream: &Upstream, query: &str) -> Result<Login, String> {
        if parameter(query, "iss").is_some_and(|issuer| issuer != self.issuer) {
            return Err("the browser came back from another issuer".into());
        }
        let code = parameter(query, "code")
            .ok_or_else(|| format!("it was refused: {}", parameter(query, "error").unwrap_or_default()))?;
        let Choices { redirect, verifier, .. } = &self.choices;
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("redirect_uri", redirect),
            ("code_verifier", verifier),
        ];
        self.login.redeem(upstream, &grant).await.map(|()| self.login)
    }
}

fn parameter(query: &str, wanted: &str) -> Option<String> {
    url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted).map(|(_, value)| value.into_owned())
}

async fn register(upstream: &Upstream, issuer: &Issuer, redirect: &str) -> Result<Client, String> {
    let endpoint = issuer
        .registration_endpoint
        .as_ref()
        .ok_or("it registers no new clients. Give --client-id, and the --port that is registered with it")?;
    let client = json!({
        "client_name": "Corral",
        "application_type": "native",
        "redirect_uris": [redirect],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    });
    exchange(
        upstream,
        Request::post(secure(endpoint)?.as_str()).header(CONTENT_TYPE, "application/json"),
        client.to_string(),
    )
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_neighbour_with_a_longer_name_is_not_below() {
        let [url, top, neighbour] =
            ["team-ab/mcp", "team-ab/", "team-a"].map(|path| Url::parse(&format!("https://h/{path}")).unwrap());
        assert!(is_within(&url, &top) && is_within(&url, &url));
        assert!(!is_within(&url, &neighbour) && !is_within(&top, &url));
    }
}
