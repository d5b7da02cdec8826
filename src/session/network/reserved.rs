//! Finds the ports of the host's loopback at which the user's settings expect a server. A job must not answer there.

use std::collections::BTreeSet;

use super::super::Session;
use crate::claude::layers::read_state;
use crate::planner::{git_configuration, settings_files};

const LOOPBACK: [&str; 4] = ["localhost:", "127.0.0.1:", "0.0.0.0:", "[::1]:"];

/// Those after a name of the loopback, and those of a key such as `<port>` or `proxyPort`, whatever its host.
fn named_in(text: &str) -> Vec<u16> {
    let text = text.to_lowercase();
    let after_host = LOOPBACK.iter().flat_map(|host| text.split(host).skip(1));
    let after_key = text.split("port").skip(1).map(|rest| rest.trim_start_matches(['>', '=', ':', ' ', '"', '\'']));
    let number = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    after_host.chain(after_key).filter_map(number).collect()
}

pub fn ports(session: &Session) -> BTreeSet<u16> {
    let request = &session.launch.request;
    let layered = session.policies.layered();
    // `PORT` itself is for the job's own server.
    let variables = request.env.iter().filter(|(name, _)| *name != "PORT");
    let mut texts: Vec<String> = variables.map(|(name, value)| format!("{name}={value}")).collect();
    let mut policy = layered.policy.clone();
    policy.permissions.allow.clear();
    policy.env.set.clear();
    texts.push(policy.to_toml());
    for settings in &layered.settings {
        // A rule such as `Bash(curl localhost:3000)` is about the job's own server.
        let keys = settings.value.as_object().into_iter().flatten().filter(|(key, _)| *key != "permissions");
        texts.extend(keys.map(|(_, value)| value.to_string()));
    }
    let state = read_state(&request.places).unwrap_or_default();
    let projects = state["projects"].as_object().into_iter().flat_map(|projects| projects.values());
    texts.extend(projects.chain([&state]).map(|holder| holder["mcpServers"].to_string()));
    for file in settings_files(&request.places.home).chain(git_configuration(&request.env, &request.places.home)) {
        texts.extend(crate::git::read(&file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
    }
    let clis = layered.policy.setup.clis_hosts.iter().filter_map(|hosts| hosts.value.port());
    texts.iter().flat_map(|text| named_in(text)).chain(clis).collect()
}
