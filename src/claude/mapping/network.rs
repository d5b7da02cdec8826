//! The network and the credentials of `SandboxSettings`.

use super::Direction::{Denies, Grants};
use super::NoteKind::{Dropped, Info, Warning};
use super::sandbox::{MACOS, Table, subject};
use super::{Direction, Error, Mapper, Node, add, at};
use crate::policy::Unlisted;
use crate::policy::document::CredentialKeys;
use crate::policy::values::{At, variable_name};
use crate::rule::{HostPattern, RequestPattern};

const OTHER_NETWORK: Table = &[
    ("allowAllUnixSockets", Dropped, "the host's sockets are granted one by one, in `network.unix_sockets`"),
    (
        "allowLocalBinding",
        Info,
        "a job can always listen on its own loopback; `network.publish_ports` shows a port to the host",
    ),
    ("allowLocalPorts", Dropped, "it has no effect on Linux; use `network.host_ports` or `network.publish_ports`"),
    ("httpProxyPort socksProxyPort", Dropped, "traffic leaves through Corral's proxy, which chains to HTTPS_PROXY"),
    ("tlsTerminate", Info, "Corral opens TLS where a rule needs that, with a key of its own for each session"),
    ("allowMachLookup trustGitOverSsh covers", Info, MACOS),
];

const OTHER_CREDENTIALS: Table = &[
    ("preset", Info, "the real home, with its key stores, is hidden already"),
    ("awsPairs sigv4", Dropped, "Corral does not sign a command's requests"),
];

impl Mapper<'_> {
    pub(super) fn network(&mut self, name: &str, node: &Node<'_>) -> Result<(), Error> {
        match name {
            "allowedDomains" | "allow" => {
                for entry in &node.items() {
                    self.allowed_entry(entry)?;
                }
            }
            "deniedDomains" | "deny" | "ask" => {
                for entry in &node.items() {
                    self.restricted_entry(entry, name == "ask")?;
                }
            }
            "strictAllowlist" | "allowManagedDomainsOnly" if self.flag(node)?.value => {
                self.mapped.locks.domains |= name == "allowManagedDomainsOnly";
                self.document().network.unlisted = Some(at(node, Unlisted::Deny));
            }
            "strictAllowlist" | "allowManagedDomainsOnly" => {
                self.note(Info, node, "it is off, so `network.unlisted` decides")
            }
            "allowUnixSockets" => {
                self.unmapped(
                    Warning,
                    node,
                    "unlike Claude Code on Linux, Corral grants these; a socket gives all that its server can do",
                );
                let sockets = self.paths(node, Grants)?;
                add(&mut self.document().network.unix_sockets, sockets);
            }
            _ => self.explain(OTHER_NETWORK, name, node),
        }
        Ok(())
    }

    fn hosts(&mut self, list: &Node<'_>, direction: Direction) -> Result<Vec<At<String>>, Error> {
        self.strings(list, direction, |_, text| {
            HostPattern::parse(text).map(|_| text.to_owned()).map_err(|error| error.to_string())
        })
    }

    /// A pattern for each of an entry's domains and paths. A path without a glob covers what is under it.
    fn requests(&mut self, entry: &Node<'_>, methods: &str, direction: Direction) -> Result<Vec<At<String>>, Error> {
        let hosts = self.hosts(&subject(entry, "domain"), direction)?;
        let mut paths = vec![String::new()];
        if let Some(listed) = entry.member("path") {
            let below = |path: &str| if path.contains('*') || direction == Denies { "" } else { "/**" };
            let read =
                self.strings(&listed, direction, |_, path| Ok(format!("/{}{}", path.trim_matches('/'), below(path))))?;
            paths = read.into_iter().map(|path| path.value).collect();
        }
        let mut patterns = Vec::new();
        for host in &hosts {
            for path in &paths {
                let text = format!("{methods} {}{path}", host.value);
                match RequestPattern::parse(&text) {
                    Ok(_) if !host.value.contains('/') => patterns.push(at(entry, text)),
                    _ if direction == Denies => {
                        return Err(
                            self.wrong_type(entry, "a host and a path, with no query and no block of addresses")
                        );
                    }
                    _ => self.note(Dropped, entry, format_args!("{text} is no request")),
                }
            }
        }
        Ok(patterns)
    }

    fn allowed_entry(&mut self, entry: &Node<'_>) -> Result<(), Error> {
        let domains = subject(entry, "domain");
        let only_reads = entry.member("access").is_some();
        if entry.member("when").is_some() {
            self.note(
                Dropped,
                entry,
                format_args!("{domains}: Corral does not evaluate `when`; use `path` and `access`"),
            );
        } else if entry.member("path").is_some() {
            let requests = self.requests(entry, if only_reads { "GET,HEAD" } else { "*" }, Grants)?;
            add(&mut self.document().network.allow_requests, requests);
        } else {
            let hosts = self.hosts(&domains, Grants)?;
            let network = &mut self.document().network;
            add(if only_reads { &mut network.fetch_domains } else { &mut network.allowed_domains }, hosts);
        }
        Ok(())
    }

    /// A condition that Corral cannot test is taken to hold, and an exception not to.
    fn restricted_entry(&mut self, entry: &Node<'_>, asks: bool) -> Result<(), Error> {
        let domains = subject(entry, "domain");
        if let Some(condition) = ["when", "unless"].into_iter().find(|key| entry.member(key).is_some()) {
            self.note(
                Warning,
                entry,
                format_args!("{domains}: Corral does not evaluate `{condition}`, so the entry holds without it"),
            );
        }
        let only_writes =
            entry.member("access").and_then(|access| access.get::<String>()).is_some_and(|access| access == "write");
        let is_whole = !only_writes && entry.member("path").is_none();
        let is_block = domains.items().iter().any(|item| item.get::<String>().is_some_and(|text| text.contains('/')));
        if is_whole && (!asks || is_block) {
            let hosts = self.hosts(&domains, Denies)?;
            add(&mut self.document().network.denied_domains, hosts);
            return Ok(());
        }
        let requests = self.requests(entry, if only_writes { "WRITE" } else { "*" }, Denies)?;
        let network = &mut self.document().network;
        if is_whole {
            // There is no request to ask about there.
            let hosts = requests
                .iter()
                .filter_map(|request| request.value.strip_prefix("* "))
                .filter(|host| !host.contains(':'));
            add(&mut network.denied_domains, hosts.map(|host| at(entry, format!("{host}:22"))));
        }
        add(if asks { &mut network.ask_requests } else { &mut network.deny_requests }, requests);
        Ok(())
    }

    /// `sandbox` is the object that holds them.
    pub(super) fn credentials(&mut self, credentials: &Node<'_>, sandbox: &Node<'_>) -> Result<(), Error> {
        let is_plain = credentials.member("allowPlaintextInject").is_some_and(|switch| !switch.is_off());
        for (name, node) in self.members(credentials)? {
            match name.as_str() {
                "files" | "envVars" => {
                    for entry in node.items() {
                        self.credential(&entry, name == "files", is_plain, sandbox)?;
                    }
                }
                "allowPlaintextInject" => self.note(Info, &node, "it sets `plain_http` for the masked credentials"),
                _ => self.explain(OTHER_CREDENTIALS, &name, &node),
            }
        }
        Ok(())
    }

    /// The real value is always kept from the job. A masked one is lent too.
    fn credential(
        &mut self,
        entry: &Node<'_>,
        is_file: bool,
        plain_http: bool,
        sandbox: &Node<'_>,
    ) -> Result<(), Error> {
        let secret = subject(entry, if is_file { "path" } else { "name" });
        let names = if is_file {
            self.deny_paths(&secret, false)?;
            self.paths(&secret, Denies)?
        } else {
            let names = self.strings(&secret, Denies, |_, name| variable_name(name))?;
            add(&mut self.document().env.deny, names.clone());
            names
        };
        if entry.member("mode").and_then(|mode| mode.get::<String>()).is_none_or(|mode| mode != "mask") {
            return Ok(());
        }
        let listed = entry.member("injectHosts").or_else(|| sandbox.member("network")?.member("allowedDomains"));
        let hosts = listed.map(|list| self.hosts(&list, Grants)).transpose()?.unwrap_or_default();
        let extract = entry.member("extract").and_then(|pattern| pattern.get::<String>());
        let is_readable = extract
            .as_ref()
            .is_none_or(|pattern| is_file && regex_lite::Regex::new(pattern).is_ok_and(|it| it.captures_len() > 1));
        let obstacle = match &names[..] {
            _ if hosts.is_empty() => "it has no `injectHosts`, and there are no `allowedDomains` beside it",
            _ if entry.member("decode").is_some() || !is_readable => "Corral cannot pick that part out of it",
            [name] if !name.value.contains(['*', '?']) => {
                let source = Some(name.value.clone());
                let (file, env) = if is_file { (source, None) } else { (None, source) };
                let keys = CredentialKeys {
                    hosts: Some(hosts),
                    env,
                    file,
                    extract,
                    mask_file: is_file,
                    plain_http,
                    ..CredentialKeys::default()
                };
                self.document().credentials.insert(name.value.clone(), at(entry, keys));
                return Ok(());
            }
            _ => "it names more than one",
        };
        self.note(Warning, entry, format_args!("{secret} is hidden, not masked: {obstacle}"));
        Ok(())
    }
}
