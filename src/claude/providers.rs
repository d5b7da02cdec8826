//! The ways to a model that Claude Code knows, and the requests that it makes on each.

use std::collections::BTreeMap;

use bytes::Bytes;
use hyper::header::CONTENT_LENGTH;
use hyper::{Method, Request};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::value::RawValue;

pub const DEFAULT_URL: &str = "https://api.anthropic.com";

/// A cloud's way to the models. The CLI speaks to the relay as it would to the provider, without signing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Bedrock,
    Vertex,
    Foundry,
    Mantle,
    OnAws,
    OnGoogleCloud,
}

/// What the CLI needs to name models, regions and projects. None is a secret.
pub const FOR_CLI: &str = "AWS_REGION CLOUD_ML_REGION VERTEX_REGION_* ANTHROPIC_VERTEX_PROJECT_ID \
    ANTHROPIC_AWS_WORKSPACE_ID ANTHROPIC_BEDROCK_REGION_PREFIX ANTHROPIC_BEDROCK_SERVICE_TIER";
/// What the supervisor reads to reach a provider.
pub const VARIABLES: &str = "AWS_* AZURE_* GOOGLE_* GCLOUD_PROJECT GCE_METADATA_HOST CLOUDSDK_* CLOUD_ML_REGION \
    VERTEX_REGION_* ANTHROPIC_BEDROCK_* ANTHROPIC_AWS_* ANTHROPIC_VERTEX_* ANTHROPIC_FOUNDRY_* ANTHROPIC_GOOGLE_CLOUD_* \
    ANTHROPIC_SMALL_FAST_MODEL* CLAUDE_CODE_SKIP_*_AUTH";
/// Those that other programs use too. Where settings give them for the model, no sandbox gets them.
pub const SECRETS: [&str; 6] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AZURE_CLIENT_SECRET",
    "CLOUDSDK_AUTH_ACCESS_TOKEN",
];

impl Provider {
    /// In the order in which the CLI prefers them.
    pub const ALL: [Self; 6] =
        [Self::Bedrock, Self::Foundry, Self::OnAws, Self::OnGoogleCloud, Self::Mantle, Self::Vertex];

    /// As in `CLAUDE_CODE_USE_BEDROCK`. It also starts the paths of its requests to the relay.
    pub fn word(self) -> &'static str {
        match self {
            Self::Bedrock => "BEDROCK",
            Self::Vertex => "VERTEX",
            Self::Foundry => "FOUNDRY",
            Self::Mantle => "MANTLE",
            Self::OnAws => "ANTHROPIC_AWS",
            Self::OnGoogleCloud => "ANTHROPIC_GOOGLE_CLOUD",
        }
    }

    /// As in `allowedProviders`.
    pub fn name_in_settings(self) -> &'static str {
        match self {
            Self::Bedrock => "bedrock",
            Self::Vertex => "vertex",
            Self::Foundry => "foundry",
            Self::Mantle => "mantle",
            Self::OnAws => "anthropicAws",
            Self::OnGoogleCloud => "anthropicGoogleCloud",
        }
    }

    /// Whether `url` is one of the service's own: regional, FIPS or private.
    pub fn has_address(self, url: &str) -> bool {
        let host = match self {
            Self::Bedrock => {
                r"(vpce-[\w-]+\.)?bedrock(-runtime)?(-fips)?\.[a-z]+(-[a-z]+)+-\d\.(vpce\.)?amazonaws\.com(\.cn)?"
            }
            Self::Vertex => r"([\w-]+-)?aiplatform(\.\w+\.rep|-\w+\.p)?\.googleapis\.com",
            Self::Foundry => r"[\w-]+\.services\.ai\.azure\.(com|us)",
            Self::Mantle => r"bedrock-mantle\.[\w-]+\.api\.aws",
            Self::OnAws => r"aws-external-anthropic\.[\w-]+\.api\.aws",
            Self::OnGoogleCloud => r"claude\.googleapis\.com",
        };
        regex_lite::Regex::new(&format!("^https://{host}(/|$)")).is_ok_and(|own| own.is_match(url))
    }

    pub fn switch(self) -> String {
        format!("CLAUDE_CODE_USE_{}", self.word())
    }

    /// The variable that has the CLI send its requests unsigned.
    pub fn unsigned(self) -> String {
        format!("CLAUDE_CODE_SKIP_{}_AUTH", self.word())
    }

    pub fn address(self) -> String {
        let word = if self == Self::Mantle { "BEDROCK_MANTLE" } else { self.word().trim_start_matches("ANTHROPIC_") };
        format!("ANTHROPIC_{word}_BASE_URL")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Message,
    Count,
    Listing,
}

/// A request that the relay passes on.
#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    /// `None` is the Anthropic API, or a gateway that speaks like it.
    pub provider: Option<Provider>,
    pub purpose: Purpose,
    /// Where the path names it. Otherwise the body does.
    pub model: Option<String>,
    pub region: Option<String>,
}

impl Route {
    pub fn of(method: &Method, path: &str) -> Option<Self> {
        let mut parts: Vec<_> = path.strip_prefix('/')?.split('/').collect();
        let provider = Provider::ALL.into_iter().find(|provider| provider.word() == parts[0]);
        parts.drain(..usize::from(provider.is_some()));
        let plain = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        if parts.iter().any(|part| plain(part).split(['/', '\\']).any(|name| ["", ".", ".."].contains(&name))) {
            return None;
        }
        let (purpose, model, region) = match (provider, parts.as_slice()) {
            (Some(Provider::Bedrock), ["model", id, "invoke" | "invoke-with-response-stream"]) => {
                (Purpose::Message, Some(plain(id)), None)
            }
            (Some(Provider::Bedrock), ["model", id, "count-tokens"]) => (Purpose::Count, Some(plain(id)), None),
            (Some(Provider::Bedrock), ["inference-profiles"] | ["inference-profiles", _]) => {
                (Purpose::Listing, None, None)
            }
            (
                Some(Provider::Vertex),
                ["projects", _, "locations", region, "publishers", "anthropic", "models", call],
            ) => match plain(call).rsplit_once(':').filter(|_| is_label(region))? {
                ("count-tokens", "rawPredict") => (Purpose::Count, None, Some(region.to_string())),
                (id, "rawPredict" | "streamRawPredict") => {
                    (Purpose::Message, Some(id.into()), Some(region.to_string()))
                }
                _ => return None,
            },
            (Some(Provider::Bedrock | Provider::Vertex), _) => return None,
            (_, ["v1", "messages"]) => (Purpose::Message, None, None),
            (_, ["v1", "messages", "count_tokens"]) => (Purpose::Count, None, None),
            (_, ["v1", "models"]) => (Purpose::Listing, None, None),
            _ => return None,
        };
        let wanted = if purpose == Purpose::Listing { Method::GET } else { Method::POST };
        (method == wanted).then_some(Self { provider, purpose, model, region })
    }

    /// The model that a request with this body is for. A listing is for none.
    pub fn model_of(&self, body: &[u8]) -> Result<Option<String>, String> {
        #[derive(Deserialize)]
        struct Named {
            model: String,
        }
        if self.purpose == Purpose::Listing || self.model.is_some() {
            return Ok(self.model.clone());
        }
        let named: Named =
            serde_json::from_slice(body).map_err(|cause| format!("the request names no one model: {cause}"))?;
        Ok(Some(named.model))
    }
}

/// The models that a request lets the service turn to by itself: an advisor among its tools, and fallbacks.
pub fn further_models(body: &[u8]) -> Result<Vec<String>, String> {
    #[derive(Deserialize)]
    struct Entry {
        model: Option<String>,
    }
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Fallbacks {
        Listed(Vec<Entry>),
        Default(#[expect(dead_code, reason = "any word leaves the choice to the service")] String),
    }
    #[derive(Deserialize)]
    struct Body {
        tools: Option<Vec<Entry>>,
        fallbacks: Option<Fallbacks>,
    }
    let Body { tools, fallbacks } =
        serde_json::from_slice(body).map_err(|cause| format!("the request's models cannot be read: {cause}"))?;
    let mut entries = tools.unwrap_or_default();
    if let Some(Fallbacks::Listed(listed)) = fallbacks {
        entries.extend(listed);
    }
    Ok(entries.into_iter().filter_map(|entry| entry.model).collect())
}

/// The request without a word such as `"fallbacks": "default"`, by which the service would choose any model.
pub fn without_open_fallbacks(request: Request<Bytes>) -> Request<Bytes> {
    let Ok(mut members) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(request.body()) else { return request };
    if !members.remove("fallbacks").is_some_and(|value| value.get().starts_with('"')) {
        return request;
    }
    let body = Bytes::from(serde_json::to_vec(&members).unwrap_or_default());
    let mut request = request.map(|_| body);
    request.headers_mut().remove(CONTENT_LENGTH);
    request
}

/// Whether it can be one part of a host's name, and no more.
pub fn is_label(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Anthropic's own name for a model that a provider calls `id`, as far as that shows.
pub fn plain_name(id: &str) -> String {
    let name = id.split_once("anthropic.claude-").map_or_else(|| id.to_owned(), |(_, rest)| format!("claude-{rest}"));
    let is_revision = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b':');
    let name = name.rsplit_once("-v").filter(|(_, revision)| is_revision(revision)).map_or(&*name, |(name, _)| name);
    name.replace('@', "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_requests_for_a_model_have_a_route() {
        let model = |path| Route::of(&Method::POST, path).map(|route| route.model_of(br#"{"model": "in-body"}"#));
        let vertex = "/VERTEX/projects/p/locations/eu/publishers/anthropic/models";
        for (path, expected) in [
            ("/v1/messages", "in-body"),
            ("/FOUNDRY/v1/messages/count_tokens", "in-body"),
            ("/BEDROCK/model/arn%3Aaws:bedrock:x%2Fy/invoke", "arn:aws:bedrock:x/y"),
            (&format!("{vertex}/claude-x@1:streamRawPredict"), "claude-x@1"),
            (&format!("{vertex}/count-tokens:rawPredict"), "in-body"),
        ] {
            assert_eq!(model(path), Some(Ok(Some(expected.into()))), "{path}");
        }
        for path in [
            "/v1/files",
            "/v1/models",
            "/BEDROCK/v1/messages",
            "/BEDROCK/model/..%2F..%2Fagents/invoke",
            "/VERTEX/projects/p/locations/evil.test%23/publishers/anthropic/models/x:rawPredict",
            "/VERTEX/projects/%2e%2e/locations/eu/publishers/anthropic/models/x:rawPredict",
            "/VERTEX/projects/p/locations/eu/publishers/anthropic/models/x:deploy",
            "/MANTLE",
        ] {
            assert_eq!(Route::of(&Method::POST, path), None, "{path}");
        }
        let twice = br#"{"model": "cheap", "model": "dear"}"#;
        assert!(Route::of(&Method::POST, "/v1/messages").unwrap().model_of(twice).is_err());
        let advised = br#"{"tools": [{"name": "Bash"}, {"model": "a"}], "fallbacks": [{"model": "b"}]}"#;
        assert_eq!(further_models(advised).unwrap(), ["a", "b"]);
        assert!(further_models(br#"{"fallbacks": "default"}"#).unwrap().is_empty());
        assert!(further_models(br#"{"tools": [{"model": "a"}], "tools": []}"#).is_err());
    }

    #[test]
    fn a_services_own_address_is_no_customers() {
        for host in ["bedrock-runtime-fips.us-gov-west-1", "vpce-0a-b.bedrock-runtime.eu-west-1.vpce"] {
            assert!(Provider::Bedrock.has_address(&format!("https://{host}.amazonaws.com")), "{host}");
        }
        for host in [
            "bedrock.s3.amazonaws.com",
            "a.execute-api.us-east-1.amazonaws.com",
            "bedrock.us-east-1.amazonaws.com@a.test",
        ] {
            assert!(!Provider::Bedrock.has_address(&format!("https://{host}/")), "{host}");
        }
        assert!(Provider::Vertex.has_address("https://europe-west1-aiplatform.googleapis.com/v1"));
    }

    #[test]
    fn each_providers_id_has_the_plain_name() {
        for id in [
            "claude-sonnet-4-5-20250929",
            "claude-sonnet-4-5@20250929",
            "eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-5-20250929-v1",
        ] {
            assert_eq!(plain_name(id), "claude-sonnet-4-5-20250929");
        }
    }
}
