//! Works out where plain Claude Code would send its requests, and with which credential.
//!
//! A policy that reads no settings does not change that: a key must not go anywhere else.

use std::path::PathBuf;

use corral_cloud::Helpers;
use serde_json::Value;

use super::layers::{self, Layered, Project, Standing};
use super::providers::{self, DEFAULT_URL, Provider};
use super::sdk_options::SdkOptions;
use super::sign_in_rules::Destination;
use crate::planner::setup::spelled_paths;
use crate::planner::{Environment, MODEL_VARIABLES};
use crate::policy::{Error, Places, SettingSource, Source, Trust};
use crate::rule::glob_matches;

/// The settings that name a program for a cloud's credentials.
pub const CLOUD_HELPERS: [&str; 3] = ["awsCredentialExport", "awsAuthRefresh", "gcpAuthRefresh"];
/// The variables that name a file or a directory with those.
const CLOUD_FILES: [&str; 8] = [
    "AWS_CONFIG_FILE",
    "CLOUDSDK_CONFIG",
    "AZURE_CONFIG_DIR",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "AZURE_FEDERATED_TOKEN_FILE",
];
/// Where they usually are, in the home.
const CLOUD_STORES: [&str; 6] = [".aws/config", ".aws/credentials", ".aws/sso", ".aws/cli", ".config/gcloud", ".azure"];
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
    /// None, one, or Bedrock and Mantle.
    pub providers: Vec<Provider>,
    /// The caller's, with those of the settings.
    pub cloud_variables: Environment,
    pub cloud_helpers: Helpers,
}

/// As the CLI reads a switch.
pub fn is_on(value: &str) -> bool {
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
    let all = all_settings(layered, places, options)?;
    let switches = Provider::ALL.map(Provider::switch);
    for settings in &all {
        gateway.credential_files.extend(settings.credential_file());
        let file = &settings.name;
        let standing = settings.standing;
        if let Some(line) = settings.value["apiKeyHelper"].as_str().filter(|_| standing != Standing::Untrusted) {
            gateway.credential_files.extend(files_of_helper(line, places));
            helper = Some((line.to_owned(), file.clone(), standing)).filter(|_| !line.is_empty());
        }
        for (name, value) in settings.variables() {
            let is_switch = switches.iter().any(|switch| switch == name);
            let chooses_endpoint = name == ADDRESS || OTHER_WAYS.contains(&name) || is_switch;
            let is_credential = MODEL_VARIABLES.contains(&name) && name != ADDRESS;
            if standing == Standing::Untrusted {
                if chooses_endpoint && !value.is_empty() && (!is_switch || is_on(&value)) {
                    untrusted.push((file.clone(), name.to_owned()));
                }
                continue;
            }
            if ROUTE.contains(&name) || ((chooses_endpoint || is_credential) && !is_hosts_choice) {
                env.set(name, value);
            }
        }
    }
    if let Some(name) = OTHER_WAYS.into_iter().find(|name| env.get(name).is_some()) {
        let remedy = format!("unset it, in settings too, and name a gateway in {ADDRESS}");
        return Err(Error::new(name, "it asks for a way to the model that Corral does not take").remedy(remedy));
    }
    gateway.providers = Provider::ALL.into_iter().filter(|it| env.get(&it.switch()).is_some_and(is_on)).collect();
    if gateway.providers.len() > 1 && gateway.providers != [Provider::Bedrock, Provider::Mantle] {
        let names: Vec<_> = gateway.providers.iter().map(|provider| provider.switch()).collect();
        return Err(Error::new(names.join(", "), "each chooses another provider").remedy("keep one, in settings too"));
    }
    if !gateway.providers.is_empty() {
        gateway.cloud_variables = env.clone();
        for settings in all.iter().filter(|settings| settings.standing != Standing::Untrusted) {
            gateway.follow_for_cloud(settings, places, is_hosts_choice)?;
        }
        let named = CLOUD_FILES.iter().filter_map(|name| gateway.cloud_variables.get(name));
        let files = named.map(|path| places.cwd.join(path)).chain(CLOUD_STORES.map(|store| places.home.join(store)));
        gateway.credential_files.extend(files.filter(|path| path.exists()).map(|path| crate::paths::resolve(&path)));
    }
    // The key may be meant for that endpoint alone, so the usual one does not get it in its place.
    if env.get(ADDRESS).is_none()
        && gateway.providers.is_empty()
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

impl Gateway {
    /// Where the requests go. `env` is the caller's, once [`apply`] has changed it.
    pub fn destinations<'a>(&'a self, env: &'a Environment) -> Vec<Destination<'a>> {
        let mut destinations = Vec::new();
        for provider in &self.providers {
            let mut names = vec![provider.address()];
            if *provider == Provider::Bedrock && self.cloud_variables.get(&names[0]).is_none() {
                names = vec!["AWS_ENDPOINT_URL_BEDROCK_RUNTIME".into(), "AWS_ENDPOINT_URL_BEDROCK".into()];
            }
            for name in names {
                let address = self.cloud_variables.get(&name).filter(|address| !provider.has_address(address));
                destinations
                    .push(Destination { provider: Some(*provider), custom: address.map(|address| (name, address)) });
            }
        }
        if destinations.is_empty() {
            let address = env.get(ADDRESS).filter(|address| address.trim_end_matches('/') != DEFAULT_URL);
            destinations.push(Destination { provider: None, custom: address.map(|address| (ADDRESS.into(), address)) });
        }
        destinations
    }

    fn follow_for_cloud(
        &mut self,
        settings: &layers::Settings,
        places: &Places,
        is_hosts_choice: bool,
    ) -> Result<(), Error> {
        for (name, value) in settings.variables() {
            if providers::SECRETS.contains(&name) && settings.name.starts_with('/') {
                self.credential_files.push(crate::paths::resolve(settings.name.as_ref()));
            }
            if !is_hosts_choice && providers::VARIABLES.split_whitespace().any(|names| glob_matches(names, name)) {
                self.cloud_variables.set(name, value);
            }
        }
        let Helpers { aws_export, aws_sign_in, google_sign_in } = &mut self.cloud_helpers;
        for (key, helper) in CLOUD_HELPERS.into_iter().zip([aws_export, aws_sign_in, google_sign_in]) {
            let Some(line) = settings.value[key].as_str().filter(|line| !line.is_empty()) else { continue };
            if !matches!(settings.standing, Standing::User | Standing::Machine) {
                let cause =
                    format!("`{key}` runs outside the sandbox, so only your own or the managed settings can name it");
                return Err(Error::new(&settings.name, cause).remedy("move it there"));
            }
            self.credential_files.extend(files_of_helper(line, places));
            *helper = Some(line.into());
        }
        Ok(())
    }
}

/// A script may hold the key, and lie beside one that is shown.
fn files_of_helper(line: &str, places: &Places) -> impl Iterator<Item = PathBuf> {
    let named = spelled_paths(line, places).read.into_iter().map(|path| crate::paths::resolve(&path));
    named.filter(|path| path.starts_with(&places.home) && !path.starts_with(&places.cwd) && path.is_file())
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
