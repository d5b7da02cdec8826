//! Microsoft Entra's tokens: for a client's secret, a workload's identity, a managed identity, or from `az`.

use std::ffi::OsStr;
use std::io;
use std::process::{ExitStatus, Output};
use std::sync::Arc;

use async_trait::async_trait;
use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::{AccessToken, TokenCredential};
use azure_core::error::{Error, ErrorKind};
use azure_core::http::headers::Headers;
use azure_core::http::{
    AsyncRawResponse, ClientMethodOptions, ClientOptions, HttpClient, Request, RetryOptions, Transport,
};
use azure_core::time::{Duration, OffsetDateTime};
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientAssertion, ClientAssertionCredential,
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions, Executor,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
};
use http::request::Parts;

use crate::errands::Errands;
use crate::{Credentials, set_header};

const SCOPE: &str = "https://cognitiveservices.azure.com/.default";
const MARGIN: Duration = Duration::minutes(5);

pub async fn sign(from: &Credentials, kept: &mut Option<AccessToken>, head: &mut Parts) -> Result<(), String> {
    if kept.as_ref().is_some_and(|token| token.expires_on > OffsetDateTime::now_utc() + MARGIN) {
        return sign_with(kept, head);
    }
    *kept = Some(fetch(from).await.map_err(|error| error.to_string())?);
    sign_with(kept, head)
}

pub fn sign_with(kept: &Option<AccessToken>, head: &mut Parts) -> Result<(), String> {
    let token = kept.as_ref().filter(|token| token.expires_on > OffsetDateTime::now_utc());
    let token = token.ok_or("the token for Azure has expired. Run `az login`")?;
    set_header(head, "authorization", &format!("Bearer {}", token.token.secret()))
}

async fn fetch(from: &Credentials) -> azure_core::Result<AccessToken> {
    let variable = |name| from.context.env_var(name);
    let mut cloud = CustomConfiguration::default();
    cloud.authority_host = variable("AZURE_AUTHORITY_HOST").unwrap_or("https://login.microsoftonline.com".into());
    let client_options = ClientOptions {
        transport: Some(Transport::new(Arc::new(from.errands.clone()))),
        retry: RetryOptions::none(),
        cloud: Some(Arc::new(cloud.into())),
        ..ClientOptions::default()
    };
    let tenant = variable("AZURE_TENANT_ID");
    let client = variable("AZURE_CLIENT_ID");
    let only_az = variable("AZURE_TOKEN_CREDENTIALS").is_some_and(|it| ["dev", "AzureCliCredential"].contains(&&*it));
    if let Some((tenant, client)) = tenant.clone().zip(client.clone()).filter(|_| !only_az) {
        if let Some(secret) = variable("AZURE_CLIENT_SECRET") {
            let options = Some(ClientSecretCredentialOptions { client_options });
            return ClientSecretCredential::new(&tenant, client, secret.into(), options)?
                .get_token(&[SCOPE], None)
                .await;
        }
        if let Some(path) = variable("AZURE_FEDERATED_TOKEN_FILE") {
            let assertion =
                Assertion(String::from_utf8_lossy(&from.errands.read(&path).await.map_err(failure)?).into());
            let options = Some(ClientAssertionCredentialOptions { client_options });
            return ClientAssertionCredential::new(tenant, client, assertion, options)?.get_token(&[SCOPE], None).await;
        }
        if variable("AZURE_CLIENT_CERTIFICATE_PATH").is_some() {
            return Err(failure(
                "AZURE_CLIENT_CERTIFICATE_PATH cannot be used. Unset it, and give it to `az login`".into(),
            ));
        }
    }
    let options =
        ManagedIdentityCredentialOptions { user_assigned_id: client.map(UserAssignedId::ClientId), client_options };
    if !only_az && let Ok(token) = ManagedIdentityCredential::new(Some(options))?.get_token(&[SCOPE], None).await {
        return Ok(token);
    }
    let executor = Some(Arc::new(from.errands.clone()) as Arc<dyn Executor>);
    let options = AzureCliCredentialOptions { executor, tenant_id: tenant, subscription: None };
    AzureCliCredential::new(Some(options))?.get_token(&[SCOPE], None).await
}

fn failure(cause: String) -> Error {
    Error::with_message(ErrorKind::Credential, cause)
}

#[derive(Debug)]
struct Assertion(String);

#[async_trait]
impl ClientAssertion for Assertion {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        Ok(self.0.trim().to_owned())
    }
}

#[async_trait]
impl HttpClient for Errands {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let mut plain = http::Request::builder().method(request.method().as_str()).uri(request.url().as_str());
        for (name, value) in request.headers().iter() {
            plain = plain.header(name.as_str(), value.as_str());
        }
        let plain = plain.body(request.body().into()).map_err(|error| failure(error.to_string()))?;
        let (head, body) = self.request(plain).await.map_err(failure)?.into_parts();
        Ok(AsyncRawResponse::from_bytes(head.status.as_u16().into(), Headers::new(), body))
    }
}

#[async_trait]
impl Executor for Errands {
    async fn run(&self, program: &OsStr, arguments: &[&OsStr]) -> io::Result<Output> {
        let words = [program].iter().chain(arguments).map(|word| word.to_string_lossy().into_owned()).collect();
        let stdout = Self::run(self, words).await.map_err(io::Error::other)?;
        Ok(Output { status: ExitStatus::default(), stdout, stderr: Vec::new() })
    }
}
