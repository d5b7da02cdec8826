//! Google's application default credentials.

use std::path::Path;

use http::header::AUTHORIZATION;
use http::request::Parts;
use reqsign_core::{Context, ProvideCredential, SignRequest, SigningCredential};
use reqsign_google::{Credential, RequestSigner, StaticCredentialProvider, VmMetadataCredentialProvider};
use serde_json::Value;

use crate::{explain, set_header};

pub struct Login {
    credential: Credential,
    /// It keeps a service account's token.
    signer: RequestSigner,
    quota_project: Option<String>,
}

/// The text of the file that a variable names, or else of gcloud's.
async fn file(context: &Context) -> Result<Option<String>, String> {
    if let Some(path) = context.env_var("GOOGLE_APPLICATION_CREDENTIALS") {
        return context.file_read_as_string(&path).await.map(Some).map_err(|error| error.to_string());
    }
    let usual = || context.home_dir().unwrap_or_default().join(".config/gcloud");
    let directory = context.env_var("CLOUDSDK_CONFIG").map_or_else(usual, Into::into);
    let path = Path::new(&directory).join("application_default_credentials.json");
    Ok(context.file_read_as_string(&path.to_string_lossy()).await.ok())
}

fn field(file: Option<&str>, name: &str) -> Option<String> {
    serde_json::from_str::<Value>(file?).ok()?[name].as_str().map(str::to_owned)
}

pub async fn project(context: &Context) -> Result<Option<String>, String> {
    let file = file(context).await?;
    Ok(["project_id", "quota_project_id"].iter().find_map(|name| field(file.as_deref(), name)))
}

async fn log_in(context: &Context) -> Result<Login, String> {
    const REMEDY: &str = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS";
    let file = file(context).await?;
    let found = match &file {
        Some(text) => StaticCredentialProvider::new(text).provide_credential(context).await,
        None => VmMetadataCredentialProvider::new().provide_credential(context).await,
    };
    let credential = found.map_err(|error| format!("{}. {REMEDY}", explain(error)))?;
    Ok(Login {
        credential: credential.ok_or_else(|| format!("no credential for Google Cloud was found. {REMEDY}"))?,
        signer: RequestSigner::new("aiplatform"),
        quota_project: context.env_var("GOOGLE_CLOUD_QUOTA_PROJECT").or(field(file.as_deref(), "quota_project_id")),
    })
}

pub async fn sign(context: &Context, kept: &mut Option<Login>, head: &mut Parts) -> Result<(), String> {
    let login = match kept.take().filter(|login| login.credential.is_valid()) {
        Some(login) => kept.insert(login),
        None => kept.insert(log_in(context).await?),
    };
    let mut signed = head.clone();
    login.signer.sign_request(context, &mut signed, Some(&login.credential), None).await.map_err(explain)?;
    head.headers.extend(signed.headers.remove(AUTHORIZATION).map(|token| (AUTHORIZATION, token)));
    login.quota_project.iter().try_for_each(|project| set_header(head, "x-goog-user-project", project))
}
