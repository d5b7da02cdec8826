//! AWS's chain of credentials, and Signature Version 4.

use std::time::Duration;

use http::request::Parts;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, PercentEncodingMode, RequestSigner};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, ProvideCredential, SignRequest, SigningCredential};
use serde_json::Value;

use crate::{Credentials, crypto, explain, set_header};

/// How long what a helper prints is kept, unless it says.
const USUAL_LIFETIME: Duration = Duration::from_secs(3600);
const MARGIN: Duration = Duration::from_secs(300);

pub async fn current<'a>(from: &Credentials, kept: &'a mut Option<Credential>) -> Result<&'a Credential, String> {
    if !kept.is_valid_at(Timestamp::now() + MARGIN) {
        let renewed = match &from.helpers.aws_export {
            Some(line) => Some(exported(&from.errands.run(vec!["sh".into(), "-c".into(), line.clone()]).await?)?),
            None => chain(&from.context).provide_credential(&from.context).await.map_err(explain)?,
        };
        *kept = renewed.or(kept.take());
    }
    usable(kept)
}

/// As in Claude Code, a profile that is named outranks keys in variables.
fn chain(context: &Context) -> DefaultCredentialProvider {
    let has_profile = context.env_var("AWS_PROFILE").is_some_and(|name| !name.is_empty());
    let builder = DefaultCredentialProvider::builder();
    if has_profile { builder.no_env() } else { builder }.build()
}

pub fn usable(kept: &Option<Credential>) -> Result<&Credential, String> {
    let usable = kept.as_ref().filter(|credential| credential.is_valid_at(Timestamp::now()));
    Ok(usable.ok_or("no credential for AWS was found, or it has expired. Run `aws sso login`, or set AWS_PROFILE")?)
}

fn exported(printed: &[u8]) -> Result<Credential, String> {
    let printed: Value = serde_json::from_slice(printed).unwrap_or_default();
    let fields = printed.get("Credentials").unwrap_or(&printed);
    let text = |name: &str| fields[name].as_str().map(str::to_owned);
    let (access_key_id, secret_access_key) = text("AccessKeyId").zip(text("SecretAccessKey")).ok_or(
        "awsCredentialExport printed no JSON with AccessKeyId and SecretAccessKey. Run it yourself to see why",
    )?;
    let expiry = text("Expiration").and_then(|time| time.parse().ok()).unwrap_or(Timestamp::now() + USUAL_LIFETIME);
    Ok(Credential { access_key_id, secret_access_key, session_token: text("SessionToken"), expires_in: Some(expiry) })
}

pub async fn sign(
    context: &Context,
    credential: &Credential,
    (service, region): (&str, &str),
    head: &mut Parts,
    body: &[u8],
) -> Result<(), String> {
    // A proxy may change the others.
    let is_signed = |name: &str| name == "content-type" || name.starts_with("x-amz") || name.starts_with("anthropic-");
    let mut signed = head.clone();
    signed.headers = (head.headers.iter().filter(|(name, _)| is_signed(name.as_str())))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    let digest = reqsign_core::hash::hex_sha256(&crypto::Ring, body).map_err(explain)?;
    set_header(&mut signed, "x-amz-content-sha256", &digest)?;
    let signer = RequestSigner::new(service, region).with_percent_encoding_mode(PercentEncodingMode::Double);
    signer.sign_request(context, &mut signed, Some(credential), None).await.map_err(explain)?;
    head.headers.extend(signed.headers);
    Ok(())
}
