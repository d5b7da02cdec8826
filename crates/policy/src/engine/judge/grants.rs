//! What the policy says of a command's reach: what undo takes back, what the network broker decides, and which local
//! ports are the host's.

use std::path::Path;

use url::Url;

use super::Judge;
use super::invocation::Invocation;
use super::tables::TABLES;
use super::web::{self, Reach};
use crate::policy::{Unlisted, WorkspaceView};
use crate::rule::{Host, RequestLine, RequestPath};
use crate::shell::{Command, Flag, WordKind};

impl Judge<'_> {
    /// Whether the old version of each changed file is kept.
    pub(super) fn has_undo(self) -> bool {
        let filesystem = &self.policy.filesystem;
        filesystem.undo.value && filesystem.workspace.value == WorkspaceView::Live
    }

    /// Whether `path` is in a writable grant that undo covers. A grant of the whole home says nothing of one file.
    pub(super) fn is_in_undoable_grant(self, path: &Path) -> bool {
        let mut grants = self.policy.filesystem.allow_write.iter().map(|grant| &grant.value);
        self.has_undo() && grants.any(|grant| path.starts_with(grant) && !self.policy.anchors.home.starts_with(grant))
    }

    /// Whether every request that changes something is refused or put to a person, and every changed file is kept.
    pub(super) fn is_contained(self) -> bool {
        let network = &self.policy.network;
        self.has_undo()
            && network.allowed_domains.is_empty()
            && network.allow_requests.is_empty()
            && network.host_ports.is_empty()
            && network.unix_sockets.is_empty()
            && network.unlisted.value == Unlisted::Deny
            && self.policy.commands.is_empty()
    }

    /// Whether a rule for requests names each one that this `curl` makes, so that the broker decides them.
    pub(super) fn leaves_requests_to_broker(self, invocation: &Invocation<'_>) -> bool {
        let network = &self.policy.network;
        if invocation.program != "curl" || (network.allow_requests.is_empty() && network.ask_requests.is_empty()) {
            return false;
        }
        let Some((method, urls)) = curl_requests(invocation.command) else { return false };
        !urls.is_empty() && urls.iter().all(|url| self.broker_decides(&method, url) == Some(true))
    }

    fn broker_decides(self, method: &str, url: &Url) -> Option<bool> {
        let network = &self.policy.network;
        let host = Host::parse(url.host_str()?).ok()?;
        let port = url.port_or_known_default()?;
        let path = RequestPath::parse(url.path()).ok()?;
        let request = RequestLine { method, host: &host, port, path: &path };
        let deletes_as_user = method == "DELETE" && self.policy.credentials.values().any(|it| it.is_for(&host, port));
        let is_asked = network.ask_requests.iter().any(|entry| entry.value.restricts(request));
        let is_allowed = network.allow_requests.iter().any(|entry| entry.value.allows(request));
        Some(!host.is_loopback() && (is_asked || (is_allowed && !deletes_as_user)))
    }

    /// Whether a command that seems to talk to this machine may reach a server of the host. One that names no port is
    /// taken to use a database's usual one.
    pub(super) fn reaches_host_service(self, invocation: &Invocation<'_>) -> bool {
        let network = &self.policy.network;
        if network.unix_sockets.is_empty() && network.loopback_ports().next().is_none() {
            return false;
        }
        let is_granted = |port: u16| {
            network.host_port_entry(port).is_some()
                || network.granted_hosts().any(|it| it.host().is_some_and(Host::is_loopback) && it.port() == Some(port))
        };
        let named = named_ports(invocation.command).chain(invocation.setting.port).collect::<Vec<_>>();
        if !named.is_empty() {
            return named.into_iter().any(is_granted);
        }
        let own = TABLES.databases.iter().find(|database| database.clients.matches(invocation.program));
        let databases = own.map_or(&TABLES.databases[..], std::slice::from_ref);
        databases.iter().any(|database| {
            is_granted(database.port)
                || network.unix_sockets.iter().any(|socket| database.sockets.matches(&socket.value.to_string_lossy()))
        })
    }
}

/// The ports of this machine that a command's arguments name.
fn named_ports(command: &Command) -> impl Iterator<Item = u16> {
    let mut previous = "";
    command.arguments().iter().filter_map(move |word| {
        let text = word.values().first().unwrap_or(&word.text).as_str();
        let follows_option = matches!(std::mem::replace(&mut previous, text), "-p" | "-P" | "--port");
        let attached = ["--port=", "-p", "-P"].into_iter().find_map(|option| text.strip_prefix(option));
        let number = if follows_option { Some(text) } else { attached };
        number.and_then(|number| number.parse().ok()).or_else(|| web::local_port(text))
    })
}

/// The method and the URLs of a `curl`. `None` if they cannot be told, or if it may send a file of secrets.
fn curl_requests(command: &Command) -> Option<(String, Vec<Url>)> {
    let curl = &TABLES.curl;
    let mut implied = "GET";
    let mut method = None;
    let mut urls = Vec::new();
    let mut words = command.arguments().iter();
    while let Some(word) = words.next() {
        let text = word.text.as_str();
        if curl.valued.matches(text) {
            let value = &words.next()?.text;
            if value.split(['@', '<', '/', ';']).any(|name| TABLES.paths.credential_names.matches(name)) {
                return None;
            }
            match text {
                "-X" | "--request" => method = Some(value.clone()),
                "-T" | "--upload-file" => implied = "PUT",
                _ if curl.data.matches(text) => implied = "POST",
                _ => {}
            }
        } else if text.starts_with("--") {
            if !curl.plain.matches(text) {
                return None;
            }
        } else if let Some(letters) = text.strip_prefix('-') {
            if !letters.chars().all(|letter| curl.plain.has(Flag::Short(letter))) {
                return None;
            }
        } else if word.kind <= WordKind::Glob && web::reach_of_url(text) == Reach::Remote {
            urls.push(Url::parse(text).ok()?);
        } else {
            return None;
        }
    }
    Some((method.unwrap_or_else(|| implied.to_owned()), urls))
}
