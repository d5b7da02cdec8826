//! Holds the models that a client or a request names to `permissions.models`, and their endpoint to `model_endpoints`.

use super::super::Error;
use crate::claude::available_models;
use crate::claude::layers::Layered;
use crate::claude::providers::plain_name;
use crate::policy::{self, Policy};
use crate::proxy::model::site_of;
use crate::rule::Wildcard;
use crate::wire::json::parse_json;

/// Names that the CLI turns into a model's own. The relay checks what they become.
const ALIASES: [&str; 7] = ["default", "best", "opus", "sonnet", "haiku", "fable", "opusplan"];

/// Refuses a policy that leaves a subscription's CLI no model to keep to.
pub fn check_any_is_available(layered: &Layered) -> Result<(), Error> {
    match &layered.policy.permissions.models {
        Some(models) if available_models::of(layered).is_some_and(|list| list.is_empty()) => {
            let cause =
                "with a subscription Claude Code itself keeps to `permissions.models`, and can read none of these";
            Err(policy::Error::new(&models.origin, cause)
                .remedy("list a whole id, or a family as in claude-opus-*")
                .into())
        }
        _ => Ok(()),
    }
}

/// Refuses a model in `CLAUDE_CODE_EXTRA_BODY`, which would replace the one that the CLI has chosen.
pub fn check_extra_body(policy: &Policy, extra: Option<&str>) -> Result<(), Error> {
    let body = extra.and_then(|text| parse_json(text.as_bytes()).ok()).unwrap_or_default();
    body["model"].as_str().map_or(Ok(()), |name| check(policy, name))
}

/// Refuses a model that a client names, if the policy does not permit it.
pub fn check_choice(policy: &Policy, name: &str) -> Result<(), Error> {
    let name = name.split('[').next().unwrap_or(name);
    if ALIASES.contains(&name) { Ok(()) } else { check(policy, name) }
}

pub fn check(policy: &Policy, name: &str) -> Result<(), Error> {
    match &policy.permissions.models {
        Some(models) if ![name, &plain_name(name)].iter().any(|name| policy.permissions.permits_model(name)) => {
            Err(Error::ModelRefused { model: crate::printing::abridged(name, 80), origin: models.origin.clone() })
        }
        _ => Ok(()),
    }
}

pub fn check_endpoint(policy: &Policy, url: &str) -> Result<(), Error> {
    let Some(permitted) = &policy.permissions.model_endpoints else { return Ok(()) };
    let site = site_of(url)?.to_string();
    // As a server reads it, without `..`.
    let path = url::Url::parse(url).map(|url| url.path().trim_end_matches('/').to_owned()).unwrap_or_default();
    if permitted.value.iter().any(|pattern| is_endpoint(pattern, &site, &path)) {
        return Ok(());
    }
    let cause = format!("`permissions.model_endpoints` does not let the model's requests go to {site}{path}");
    Err(policy::Error::new(&permitted.origin, cause)
        .remedy(format!("use one of [{}]", permitted.value.join(", ")))
        .into())
}

/// A pattern's path admits all below it. No `*` reaches from the site into the path.
fn is_endpoint(pattern: &str, site: &str, path: &str) -> bool {
    let host_start = pattern.find("://").map_or(0, |place| place + "://".len());
    let path_start = pattern[host_start..].find('/').map_or(pattern.len(), |place| host_start + place);
    let (its_site, its_path) = pattern.split_at(path_start);
    let below = format!("{}/*", its_path.trim_end_matches('/'));
    Wildcard::new(its_site).matches(site) && Wildcard::new(&below).matches(&format!("{path}/"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{Anchors, Origin, Sourced};

    #[test]
    fn an_endpoint_is_pinned_by_its_site_and_the_start_of_its_path() {
        for (pattern, url, is_permitted) in [
            ("https://a.test", "https://a.test/any/v1", true),
            ("https://a.test/", "https://a.test", true),
            ("https://a.test/team", "https://a.test/team", true),
            ("https://a.test/team/", "https://a.test/team/v1/messages", true),
            ("https://a.test/team", "https://a.test/teams", false),
            ("https://a.test/team", "https://a.test/team/%2e%2e/other", false),
            ("https://*.a.test/team", "https://b.test/x.a.test/team", false),
        ] {
            let mut policy = Policy::empty(String::new(), Anchors { workspace: "/w".into(), home: "/h".into() });
            let origin = Origin { file: "ceiling".into(), line: None };
            policy.permissions.model_endpoints = Some(Sourced { value: vec![pattern.into()], origin });
            assert_eq!(check_endpoint(&policy, url).is_ok(), is_permitted, "{pattern} {url}");
        }
    }
}
