//! Works out where plain Claude Code would send its requests, and with which credential.
//!
//! A policy that reads no settings does not change that: a key must not go anywhere else.

use std::path::PathBuf;

use serde_json::Value;

use super::layers::{self, Layered, Project, Standing};
use super::sdk_options::SdkOptions;
use crate::planner::setup::spelled_paths;
use crate::planner::{Environment, MODEL_VARIABLES};
use crate::policy::{Error, Places, SettingSource, Source, Trust};

/// The variables that choose a provider other than the Anthropic API.
pub const PROVIDERS: [&str; 6] = [
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
];
const ADDRESS: &str = "ANTHROPIC_BASE_URL";
/// Further ways to the model that Corral does not take.
const OTHER_WAYS: [&str; 1] = ["ANTHROPIC_UNIX_SOCKET"];
/// The variables that say how the endpoint is reached.
const ROUTE: [&str; 11] = [
    "CLAUDE_CODE_API_KEY_HELPER_TTL_MS",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "ALL_PROXY",
    "NO_PROXY",
    "no_proxy",
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// What settings say of the way to the model, besides their variables.
#[derive(Debug, Default)]
pub struct Gateway {
    pub credential_files: Vec<PathBuf>,
    /// The `apiKeyHelper` in force.
    pub key_helper: Option<String>,
}

/// As the CLI reads a switch.
fn is_on(value: &str) -> bool {
    ["1", "true", "yes", "on"].contains(&value.trim().to_lowercase().as_str())
}

fn parse(file: &Source) -> Result<Value, Error> {
    match file.text.trim_start_matches('\u{feff}').trim() {
        "" => Ok(Value::Null),
        text => crate::wire::json::parse_json(text.as_bytes())
            .map_err(|cause| Error::new(&file.name, cause).remedy("correct it, since it may name the model's address")),
    }
}

/// Sets in `env` the variables about the model's endpoint that settings have. `options` are the client's.
pub fn apply(
    env: &mut Environment,
    layered: &Layered,
    places: &Places,
    options: &SdkOptions,
) -> Result<Gateway, Error> {
    let mut gateway = Gateway::default();
    let mut untrusted = Vec::new();
    let mut helper = None;
    // The host of an SDK program can say that it alone chooses.
    let is_hosts_choice = env.get("CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST").is_some_and(is_on);
    for settings in all_settings(layered, places, options)? {
        gateway.credential_files.extend(settings.credential_file());
        let file = &settings.name;
        let standing = settings.standing;
        if let Some(line) = settings.value["apiKeyHelper"].as_str().filter(|_| standing != Standing::Untrusted) {
            // A script may hold the key, and lie beside one that is shown.
            let named = spelled_paths(line, places).read.into_iter().map(|path| crate::paths::resolve(&path));
            gateway.credential_files.extend(
                named.filter(|path| path.starts_with(&places.home) && !path.starts_with(&places.cwd) && path.is_file()),
            );
            helper = Some((line.to_owned(), file.clone(), standing)).filter(|_| !line.is_empty());
        }
        for (name, value) in settings.variables() {
            let chooses_endpoint = name == ADDRESS || OTHER_WAYS.contains(&name) || PROVIDERS.contains(&name);
            let is_credential = MODEL_VARIABLES.contains(&name) && name != ADDRESS;
            if standing == Standing::Untrusted {
                if chooses_endpoint && !value.is_empty() && (!PROVIDERS.contains(&name) || is_on(&value)) {
                    untrusted.push((file.clone(), name.to_owned()));
                }
                continue;
            }
            if ROUTE.contains(&name) || ((chooses_endpoint || is_credential) && !is_hosts_choice) {
                env.set(name, value);
            }
        }
    }
    let provider = PROVIDERS.into_iter().find(|name| env.get(name).is_some_and(is_on));
    if let Some(name) = provider.or(OTHER_WAYS.into_iter().find(|name| env.get(name).is_some())) {
        let cause = "it asks for a model provider whose credentials Corral cannot keep outside the sandbox yet";
        let remedy = format!("unset it, in settings too, and use the Anthropic API or a gateway in {ADDRESS}");
        return Err(Error::new(name, cause).remedy(remedy));
    }
    // The key may be meant for that endpoint alone, so the usual one does not get it in its place.
    if env.get(ADDRESS).is_none()
        && !is_hosts_choice
        && let Some((file, name)) = untrusted.first()
    {
        return Err(Error::new(
            file,
            format!("`env.{name}` sends the model's requests elsewhere, and the file is not trusted"),
        )
        .remedy(format!("run `corral trust` to follow it, or choose the endpoint yourself with {ADDRESS}")));
    }
    let has_key = ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"].iter().any(|name| env.get(name).is_some());
    match helper.filter(|_| !has_key) {
        Some((line, _, Standing::User | Standing::Machine)) => gateway.key_helper = Some(line),
        Some((_, file, _)) => {
            let cause =
                "`apiKeyHelper` runs outside the sandbox, so only your own or the managed settings can name one";
            return Err(Error::new(file, cause).remedy("move it there, or set ANTHROPIC_API_KEY"));
        }
        None => {}
    }
    Ok(gateway)
}

/// The settings that plain Claude Code would load for this client, lowest rank first.
fn all_settings(layered: &Layered, places: &Places, options: &SdkOptions) -> Result<Vec<layers::Settings>, Error> {
    let name = layers::state_file(places).display().to_string();
    let mut all = vec![layers::Settings { name, standing: Standing::User, value: layers::read_state(places)? }];
    if options.reads(SettingSource::User)
        && let Some(file) = Source::found(&places.claude_dir().join("settings.json"))?
    {
        all.push(layers::Settings { value: parse(&file)?, name: file.name, standing: Standing::User });
    }
    for location in Project::of(places).locations().iter().filter(|location| location.is_settings()) {
        // If the policy reads it, a broken one has stopped the launch already.
        let is_read = location.kind().is_some_and(|kind| options.reads(kind));
        if is_read
            && let Ok(Some(file)) = Source::found(&location.path())
            && let Ok(value) = parse(&file)
        {
            let is_trusted = Trust::covers(places, &location.directory, &file)?;
            let standing = if is_trusted { Standing::Trusted } else { Standing::Untrusted };
            all.push(layers::Settings { name: file.name, standing, value });
        }
    }
    let is_found = |standing| matches!(standing, Standing::User | Standing::Trusted | Standing::Untrusted);
    all.extend(layered.settings.iter().filter(|settings| !is_found(settings.standing)).cloned());
    Ok(all)
}
