//! What managed settings demand of the way to the model. The CLI cannot tell: to it, every request goes to the relay.

use serde_json::Value;

use super::frames::items;
use super::layers::{Settings, Standing};
use super::providers::Provider;
use crate::policy::Error;

/// The keys that the CLI does not get, since they are held here.
pub const HELD_KEYS: [&str; 2] = ["allowedProviders", "forceRemoteSettingsRefresh"];

/// Where a session's requests go.
pub struct Destination<'a> {
    /// `None` is the Anthropic API.
    pub provider: Option<Provider>,
    /// The variable that names another address than the service's own, and that address.
    pub custom: Option<(String, &'a str)>,
}

/// Refuses a sign-in that Claude Code would make by itself to a company's gateway.
pub fn check_sign_in(administered: &[Settings]) -> Result<(), Error> {
    for Settings { name, value, .. } in administered.iter().filter(|settings| settings.standing == Standing::Machine) {
        let key = match value["forceLoginMethod"].as_str() {
            Some("gateway") => "forceLoginMethod",
            _ if !value["inferenceIdpOidc"].is_null() => "inferenceIdpOidc",
            _ => continue,
        };
        let cause =
            format!("`{key}` asks for a sign-in to a gateway, which would put its token in the agent's sandbox");
        return Err(Error::new(name, cause).remedy("have your administrator name an `apiKeyHelper` in its place"));
    }
    Ok(())
}

pub fn check_destination(administered: &[Settings], destination: &Destination<'_>) -> Result<(), Error> {
    let service = destination.provider.map_or("anthropic", Provider::name_in_settings);
    let is_anthropics = destination.provider.is_none() && destination.custom.is_none();
    for Settings { name, value, standing } in administered {
        // Claude Code fetches an organisation's settings from Anthropic's endpoint alone.
        if standing.is_organisations(name) && !is_anthropics {
            continue;
        }
        if value["forceRemoteSettingsRefresh"] == true && is_anthropics {
            let cause =
                "`forceRemoteSettingsRefresh` has Claude Code fetch managed settings, which would replace the gate's";
            return Err(Error::new(name, cause).remedy("have your administrator put those settings in this file"));
        }
        if !value["allowedProviders"].is_array() {
            continue;
        }
        let is_listed = |word: &str| items(value, "allowedProviders").contains(&Value::from(word));
        let cause = match &destination.custom {
            None if !is_listed(service) => format!("`allowedProviders` does not list {service}"),
            Some((variable, address)) if value["env"][variable] != *address => {
                format!("`allowedProviders` admits only the {variable} that these settings set")
            }
            Some(_) if !is_listed("customEndpoint") => "`allowedProviders` does not list customEndpoint".into(),
            _ => continue,
        };
        return Err(Error::new(name, cause).remedy("use a provider that it admits, or ask your administrator"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_service_must_be_listed_and_another_address_pinned() {
        let admits = |value: Value, provider, custom: Option<&str>| {
            let destination = Destination { provider, custom: custom.map(|address| ("URL".to_owned(), address)) };
            check_destination(&[Settings { name: "f".into(), standing: Standing::Machine, value }], &destination)
                .is_ok()
        };
        let listing = |word| json!({"allowedProviders": [word], "env": {"URL": "https://pinned.test"}});
        let bedrock = Some(Provider::Bedrock);
        assert!(admits(listing("anthropic"), None, None) && admits(listing("bedrock"), bedrock, None));
        assert!(!admits(listing("bedrock"), None, None) && !admits(listing("anthropic"), bedrock, None));
        assert!(admits(listing("customEndpoint"), bedrock, Some("https://pinned.test")));
        assert!(!admits(listing("customEndpoint"), None, Some("https://other.test")));
        assert!(!admits(listing("anthropic"), None, Some("https://pinned.test")));
        let fresh = json!({"forceRemoteSettingsRefresh": true});
        assert!(!admits(fresh.clone(), None, None) && admits(fresh, bedrock, None));
    }
}
