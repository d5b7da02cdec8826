//! Finds a user's credentials for AWS, Google Cloud and Azure as their own tools would, renews them, and signs requests.
//!
//! It opens no file, connection or program by itself: a [`Host`] does, and may refuse.

mod aws;
mod azure;
mod crypto;
mod errands;
mod google;

use std::collections::HashMap;
use std::path::PathBuf;

use http::request::Parts;
use http::{HeaderName, HeaderValue};
use reqsign_core::{Context, StaticEnv};
use tokio::sync::Mutex;

pub use self::errands::Host;
use self::errands::{Desk, Errands};

/// How a request is signed.
#[derive(Clone, Copy)]
pub enum Scheme<'a> {
    Aws { service: &'a str, region: &'a str },
    Google,
    Azure,
}

/// The lines of the user's settings that give or renew credentials.
#[derive(Clone, Debug, Default)]
pub struct Helpers {
    pub aws_export: Option<String>,
    pub aws_sign_in: Option<String>,
    pub google_sign_in: Option<String>,
}

pub struct Credentials {
    context: Context,
    errands: Errands,
    helpers: Helpers,
    /// Locked while a request is signed, so that one renewal serves all that wait.
    state: Mutex<(Desk, Kept)>,
}

#[derive(Default)]
struct Kept {
    aws: Option<reqsign_aws_v4::Credential>,
    google: Option<google::Login>,
    azure: Option<azure_core::credentials::AccessToken>,
}

impl Credentials {
    pub fn new(variables: HashMap<String, String>, home: PathBuf, helpers: Helpers) -> Self {
        let (errands, desk) = errands::pair();
        let context = Context::new()
            .with_env(StaticEnv { home_dir: Some(home), envs: variables })
            .with_file_read(errands.clone())
            .with_http_send(errands.clone())
            .with_command_execute(errands.clone())
            .with_crypto(crypto::Ring);
        Self { context, errands, helpers, state: Mutex::new((desk, Kept::default())) }
    }

    /// Adds the headers that prove the user's right to send this. `head` has a whole URL.
    pub async fn sign(
        &self,
        host: &impl Host,
        scheme: Scheme<'_>,
        head: &mut Parts,
        body: &[u8],
    ) -> Result<(), String> {
        let (desk, kept) = &mut *self.state.lock().await;
        let signed = desk.serve(host, self.add_headers(kept, scheme, head, body)).await;
        // A renewal begins early, so where it fails, the old credential may still be good.
        if signed.is_err() && self.add_old_headers(kept, scheme, head, body).await.is_some() {
            return Ok(());
        }
        let sign_in = match scheme {
            Scheme::Aws { .. } => self.helpers.aws_sign_in.as_ref(),
            Scheme::Google => self.helpers.google_sign_in.as_ref(),
            Scheme::Azure => None,
        };
        let Some(line) = sign_in.filter(|_| signed.is_err()) else { return signed };
        host.sign_in(line).await?;
        *kept = Kept::default();
        desk.serve(host, self.add_headers(kept, scheme, head, body)).await
    }

    async fn add_headers(
        &self,
        kept: &mut Kept,
        scheme: Scheme<'_>,
        head: &mut Parts,
        body: &[u8],
    ) -> Result<(), String> {
        match scheme {
            Scheme::Aws { service, region } => {
                let credential = aws::current(self, &mut kept.aws).await?;
                aws::sign(&self.context, credential, (service, region), head, body).await
            }
            Scheme::Google => google::sign(&self.context, &mut kept.google, head).await,
            Scheme::Azure => azure::sign(self, &mut kept.azure, head).await,
        }
    }

    async fn add_old_headers(&self, kept: &Kept, scheme: Scheme<'_>, head: &mut Parts, body: &[u8]) -> Option<()> {
        match scheme {
            Scheme::Aws { service, region } => {
                aws::sign(&self.context, aws::usable(&kept.aws).ok()?, (service, region), head, body).await.ok()
            }
            Scheme::Google => None,
            Scheme::Azure => azure::sign_with(&kept.azure, head).ok(),
        }
    }

    /// A server has turned a request down, so the next one starts from the user's files again. With `has_expired`, it has
    /// said that what those hold is no longer good, and the user signs in first.
    pub async fn forget(&self, host: &impl Host, has_expired: bool) -> Result<(), String> {
        let (_, kept) = &mut *self.state.lock().await;
        let was_aws = std::mem::take(kept).aws.is_some();
        match &self.helpers.aws_sign_in {
            Some(line) if was_aws && has_expired => host.sign_in(line).await,
            _ => Ok(()),
        }
    }

    /// That of the variables, or else of the profile.
    pub async fn aws_region(&self, host: &impl Host) -> Result<Option<String>, String> {
        let find = async { reqsign_aws_v4::SharedConfig::new().resolve_region(&self.context).await.map_err(explain) };
        self.state.lock().await.0.serve(host, find).await
    }

    /// That of the file of credentials.
    pub async fn google_project(&self, host: &impl Host) -> Result<Option<String>, String> {
        self.state.lock().await.0.serve(host, google::project(&self.context)).await
    }
}

fn explain(error: impl std::error::Error) -> String {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn set_header(head: &mut Parts, name: &'static str, value: &str) -> Result<(), String> {
    let value =
        HeaderValue::try_from(value).map_err(|_| format!("the value for {name} has a line break or the like"))?;
    head.headers.insert(HeaderName::from_static(name), value);
    Ok(())
}
