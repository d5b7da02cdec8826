//! Where each provider is, by the user's variables.

use crate::claude::providers::{Provider, Purpose, Route, is_label, plain_name};
use crate::planner::Environment;

pub fn aws_region<'a>(route: &Route, env: &'a Environment) -> &'a str {
    let is_small = |model: &str| model.contains("haiku") || env.get("ANTHROPIC_SMALL_FAST_MODEL") == Some(model);
    let own = env.get("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION").filter(|_| route.model.as_deref().is_some_and(is_small));
    own.or(env.get("AWS_REGION")).unwrap_or_default()
}

/// A variable such as `VERTEX_REGION_CLAUDE_HAIKU_4_5` has a model's words in either order.
pub fn vertex_region<'a>(model: &str, env: &'a Environment) -> &'a str {
    let name = plain_name(model).to_uppercase();
    let (version, family): (Vec<_>, Vec<_>) =
        name.split('-').skip(1).filter(|word| word.len() < 8).partition(|word| word.parse::<u8>().is_ok());
    let (version, family) = (version.join("_"), family.join("_"));
    let own = [[&family, &version], [&version, &family]].map(|[a, b]| format!("VERTEX_REGION_CLAUDE_{a}_{b}"));
    own.iter().find_map(|name| env.get(name)).or(env.get("CLOUD_ML_REGION")).unwrap_or("us-east5")
}

/// The start of the URL of a request.
pub fn of(provider: Provider, route: &Route, env: &Environment) -> Result<String, String> {
    let is_listing = provider == Provider::Bedrock && route.purpose == Purpose::Listing;
    let of_aws = if is_listing { "AWS_ENDPOINT_URL_BEDROCK" } else { "AWS_ENDPOINT_URL_BEDROCK_RUNTIME" };
    if let Some(url) = env.get(&provider.address()).or(env.get(of_aws).filter(|_| provider == Provider::Bedrock)) {
        return Ok(url.into());
    }
    let needed =
        |name: &str| env.get(name).ok_or_else(|| format!("it needs {name} or {}. Set one", provider.address()));
    let label =
        |text: &str| is_label(text).then(|| text.to_owned()).ok_or(format!("`{text}` is no region or resource"));
    let region = || label(aws_region(route, env));
    let fips = if env.get("AWS_USE_FIPS_ENDPOINT") == Some("true") { "-fips" } else { "" };
    Ok(match provider {
        Provider::Bedrock if is_listing => format!("https://bedrock{fips}.{}.amazonaws.com", region()?),
        Provider::Bedrock => format!("https://bedrock-runtime{fips}.{}.amazonaws.com", region()?),
        Provider::Mantle => format!("https://bedrock-mantle.{}.api.aws/anthropic", region()?),
        Provider::OnAws => format!("https://aws-external-anthropic.{}.api.aws", region()?),
        Provider::Vertex => match route.region.as_deref().unwrap_or(vertex_region("", env)) {
            "global" => "https://aiplatform.googleapis.com/v1".into(),
            region @ ("us" | "eu") => format!("https://aiplatform.{region}.rep.googleapis.com/v1"),
            region => format!("https://{}-aiplatform.googleapis.com/v1", label(region)?),
        },
        Provider::Foundry => {
            format!("https://{}.services.ai.azure.com/anthropic", label(needed("ANTHROPIC_FOUNDRY_RESOURCE")?)?)
        }
        Provider::OnGoogleCloud => format!(
            "https://claude.googleapis.com/v1/projects/{}/locations/{}/workspaces/{}/invoke",
            needed("ANTHROPIC_GOOGLE_CLOUD_PROJECT")?,
            env.get("ANTHROPIC_GOOGLE_CLOUD_LOCATION").unwrap_or("global"),
            needed("ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID")?,
        ),
    })
}
