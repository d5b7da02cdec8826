//! A remote server's OAuth login, by MCP's authorisation specification. Its tokens are kept and renewed outside every
//! sandbox.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::Full;
use hyper::Request;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::form_urlencoded;

use crate::policy::Places;
use crate::printing::abridged;
use crate::proxy::{Upstream, collect};
use crate::saving::save;

const DIRECTORY: &str = "logins";
const PATIENCE: Duration = Duration::from_secs(30);
/// A token is renewed this many seconds before it expires.
const MARGIN: i64 = 30;

/// What is stored. Add to it, and never change what is there.
#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub token_endpoint: String,
    /// The server that the tokens are for.
    pub resource: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// The secret goes into the form, and not into a header.
    pub posts_secret: bool,
    pub access_token: String,
    pub refresh_token: Option<String>,
    /// In seconds since 1970.
    pub expires_at: Option<i64>,
}

#[derive(Deserialize)]
struct Tokens {
    access_token: String,
    refresh_token: Option<String>,
    expires_in: Option<i64>,
}

/// Sends a request, and reads the JSON of a reply that succeeds.
pub(super) async fn exchange<T: DeserializeOwned>(
    upstream: &Upstream,
    request: hyper::http::request::Builder,
    body: String,
) -> Result<T, String> {
    let request = request
        .header(ACCEPT, "application/json")
        .body(Full::new(Bytes::from(body)))
        .map_err(|error| error.to_string())?;
    let place = format!("{}{}", request.uri().host().unwrap_or_default(), request.uri().path());
    let sent = async {
        let response = upstream.send(request).await.map_err(|error| error.to_string())?;
        let status = response.status();
        let body = collect(response, "its reply", 1 << 20).await?;
        if !status.is_success() {
            let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
            return Err(format!(
                "{place} answered {status} {}",
                abridged(reply["error"].as_str().unwrap_or_default(), 80)
            ));
        }
        serde_json::from_slice(&body).map_err(|_| format!("the reply of {place} is not what OAuth has there"))
    };
    tokio::time::timeout(PATIENCE, sent).await.map_err(|_| format!("{place} gave no answer"))?
}

impl Login {
    /// Trades a code or a refresh token for new tokens.
    pub(super) async fn redeem(&mut self, upstream: &Upstream, grant: &[(&str, &str)]) -> Result<(), String> {
        let mut request = Request::post(&self.token_endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(grant).append_pair("resource", &self.resource).append_pair("client_id", &self.client_id);
        match &self.client_secret {
            Some(secret) if self.posts_secret => drop(form.append_pair("client_secret", secret)),
            Some(secret) => {
                let [id, secret] = [&self.client_id, secret]
                    .map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
                request = request
                    .header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}"))));
            }
            None => {}
        }
        let tokens: Tokens = exchange(upstream, request, form.finish()).await?;
        self.access_token = tokens.access_token;
        self.refresh_token = tokens.refresh_token.or(self.refresh_token.take());
        self.expires_at = tokens.expires_in.map(|seconds| Timestamp::now().as_second().saturating_add(seconds));
        Ok(())
    }

    fn is_expiring(&self) -> bool {
        self.expires_at.is_some_and(|end| end.saturating_sub(MARGIN) <= Timestamp::now().as_second())
    }
}

/// Where the login for one address is kept. No sandbox sees that directory.
pub struct LoginFile(PathBuf);

impl LoginFile {
    pub fn of(places: &Places, url: &str) -> Self {
        Self(places.state_entry(DIRECTORY, url.as_bytes()))
    }

    pub fn read(&self) -> Option<Login> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }

    pub fn write(&self, login: &Login) -> io::Result<()> {
        save(&self.0, &serde_json::to_vec(login)?)
    }

    /// Returns whether there was one.
    pub fn remove(&self) -> io::Result<bool> {
        match fs::remove_file(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }

    /// A token to send, if the user has logged in. `refused` is one that the server has just turned down.
    pub(super) async fn token(&self, upstream: &Upstream, refused: Option<&str>) -> Result<Option<String>, String> {
        let is_usable = |login: &Login| {
            login.refresh_token.is_none() || (!login.is_expiring() && Some(&*login.access_token) != refused)
        };
        if self.read().as_ref().is_none_or(is_usable) {
            return Ok(self.read().map(|login| login.access_token));
        }
        // A refresh token may work only once, and other sessions have the same.
        let lock = File::create(self.0.with_extension("lock")).map_err(|error| error.to_string())?;
        while matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let Some(mut login) = self.read() else { return Ok(None) };
        if let (Some(token), false) = (login.refresh_token.clone(), is_usable(&login)) {
            let renewed = login.redeem(upstream, &[("grant_type", "refresh_token"), ("refresh_token", &token)]).await;
            renewed.map_err(|cause| format!("its login cannot be renewed ({cause}). Run `corral mcp login`"))?;
            self.write(&login).map_err(|error| format!("its new login cannot be stored: {error}"))?;
        }
        Ok(Some(login.access_token))
    }
}
