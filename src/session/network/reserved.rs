//! Finds the ports of the host's loopback at which the user's settings expect a server. A job must not answer there.

use std::collections::BTreeSet;

use super::super::Session;
use crate::claude::layers::read_state;
use crate::planner::{git_configuration, settings_files};

const LOOPBACK: [&str; 4] = ["localhost:", "127.0.0.1:", "0.0.0.0:", "[::1]:"];

fn named_in(text: &str) -> impl Iterator<Item = u16> {
    let after_host = LOOPBACK.iter().flat_map(|host| text.split(host).skip(1));
    after_host.filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}

pub fn ports(session: &Session) -> BTreeSet<u16> {
    let request = &session.launch.request;
    let layered = session.policies.layered();
    let mut texts: Vec<String> = request.env.iter().map(|(_, value)| value.to_owned()).collect();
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
    let ide = request.env.get("CLAUDE_CODE_SSE_PORT").and_then(|port| port.parse().ok());
    let clis = layered.policy.setup.clis_hosts.iter().filter_map(|hosts| hosts.value.port());
    texts.iter().flat_map(|text| named_in(text)).chain(ide).chain(clis).collect()
}
