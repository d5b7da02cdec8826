//! What each kind of sandbox may reach.

use crate::claude::mapping::REQUEST;
use crate::policy::{Env, McpServer, Policy, Sourced, Unlisted};
use crate::proxy::Rules;

/// Whose sandbox it is.
#[derive(Clone, Debug, PartialEq)]
pub enum SandboxRole {
    Commands,
    /// The agent CLI, which has the same hosts and its own, and publishes no port.
    Agent,
    /// The hooks, which have the same hosts, and the ports of the host's loopback that their code names.
    Hooks(Vec<Sourced<u16>>),
    /// A table under `[mcp]`.
    Server(String),
    /// A table under `[commands]`.
    Granted(String),
}

impl SandboxRole {
    /// Whether a server is defined where there are no keys for grants: by a client, or in a JSON file.
    pub fn cannot_ask(server: &McpServer) -> bool {
        let origin = server.transport.as_ref().map_or(&server.origin, |transport| &transport.origin);
        &*origin.file == REQUEST || origin.file.ends_with(".json")
    }

    pub fn rules(&self, policy: &Policy) -> Rules {
        let takes_grants = !policy.locked && !matches!(self, Self::Server(_));
        let mut rules = Rules { network: policy.network.clone(), key: "network.allowed_domains".into(), takes_grants };
        let network = &mut rules.network;
        if *self != Self::Commands {
            network.publish_ports.clear();
            network.auto_publish.value = false;
        }
        match self {
            Self::Commands => {}
            Self::Agent => network.allowed_domains.extend(policy.setup.clis_hosts.iter().cloned()),
            Self::Hooks(ports) => {
                let own = ports.iter().map(|port| Sourced { value: port.value.into(), origin: port.origin.clone() });
                network.host_ports.splice(..0, own);
            }
            Self::Server(name) => {
                let grants = policy.mcp.get(name).map(|server| server.grants.clone()).unwrap_or_default();
                let has_hosts = !grants.allowed_domains.is_empty() || !grants.fetch_domains.is_empty();
                if has_hosts
                    || policy.bounds.servers.contains(name)
                    || !policy.mcp.get(name).is_some_and(Self::cannot_ask)
                {
                    network.fetch_domains = grants.fetch_domains;
                    network.unlisted.value = Unlisted::Deny;
                }
                network.allowed_domains = grants.allowed_domains;
                network.allow_requests.clear();
                network.host_ports.clear();
                rules.key = format!("mcp.{name}.network.allowed_domains");
            }
            Self::Granted(name) => {
                let grants = policy.commands.get(name).map(|table| table.grants.clone()).unwrap_or_default();
                // These commands were given a login so that they could use it on the session's hosts.
                if !grants.env.pass.is_empty() || !grants.unix_sockets.is_empty() || !grants.allow_read.is_empty() {
                    let hosts = network.fetch_domains.iter().filter(|entry| policy.bounds.admits_hosts(&entry.value));
                    network.allowed_domains.extend(hosts.cloned());
                }
                network.allowed_domains.extend(grants.allowed_domains);
                network.fetch_domains.extend(grants.fetch_domains);
            }
        }
        rules
    }

    /// The tables that say which variables it gets.
    pub fn variables<'p>(&self, policy: &'p Policy) -> Vec<&'p Env> {
        match self {
            Self::Commands | Self::Agent | Self::Hooks(_) => vec![&policy.env],
            Self::Server(name) => policy.mcp.get(name).map(|server| &server.grants.env).into_iter().collect(),
            Self::Granted(name) => {
                policy.commands.get(name).map(|table| &table.grants.env).into_iter().chain([&policy.env]).collect()
            }
        }
    }

    /// Whether the user's git login may be lent to it.
    pub fn borrows_git(&self) -> bool {
        matches!(self, Self::Commands | Self::Hooks(_))
    }
}
