//! Clips a policy to a ceiling. The table of keys clips every grant to the ceiling's list of the same name, and a list
//! that the ceiling leaves out sets no bound. This file adds the ways in which one of its keys bounds another.

use super::Error;
use super::document::*;
use super::items::{Reader, Value, any_matches, tool_prefix};
use super::keys::{Clip, Section, clip_hosts, widen};
use super::model::*;
use super::server::endpoint;
use super::values::{At, RuleText, word};
use crate::rule::HostPattern;

/// The ceiling with the bounds that its keys imply for one another written out.
pub fn with_implied_bounds(ceiling: &Document) -> Document {
    let mut ceiling = ceiling.clone();
    for (name, server) in &ceiling.mcp {
        let as_rule = |tool: &At<RuleText>| At {
            value: RuleText { rule: format!("{}{}", tool_prefix(name), tool.value.rule), ..tool.value.clone() },
            span: tool.span.clone(),
        };
        widen(&mut ceiling.permissions.allow, Some(server.value.allow.iter().flatten().map(as_rule).collect()));
    }

    // Writing implies reading, so a bound on reading bounds writing too. The workspace is within every bound.
    let files = &mut ceiling.filesystem;
    let mut writable = files.allow_write.clone().unwrap_or_default();
    writable.extend(ceiling.permissions.additional_directories.iter().flatten().cloned());
    writable.push(At { value: "./".to_owned(), span: None });
    widen(&mut files.allow_read, Some(writable.clone()));
    files.allow_write = if files.allow_write.is_some() { Some(writable) } else { files.allow_read.clone() };

    // Likewise a whole host implies downloads from it, and any request to it.
    let network = &mut ceiling.network;
    widen(&mut network.fetch_domains, network.allowed_domains.clone());
    network.allowed_domains = network.allowed_domains.take().or_else(|| network.fetch_domains.clone());
    network.fetch_domains = network.fetch_domains.take().or_else(|| network.allowed_domains.clone());
    if let Some(hosts) = &network.allowed_domains {
        // A pattern of requests has no form for a block of addresses.
        let whole = hosts.iter().filter(|hosts| !hosts.value.contains('/')).cloned();
        network.allow_requests.get_or_insert_default().extend(whole);
    }
    ceiling
}

/// What a ceiling allows the sandbox of one server or command.
pub struct SiblingBounds {
    pub env: EnvKeys,
    pub network: SiblingNetworkKeys,
    pub filesystem: SiblingFilesystemKeys,
}

impl SiblingBounds {
    /// A list under the ceiling's table of the same name, `own`, is the bound in place of the general one.
    ///
    /// Every key is spelt out, so that a new one does not compile until it has a general bound.
    pub fn new(own: GrantKeys<'_>, general: &Document) -> Self {
        fn first<T: Clone>(lists: &[&List<T>]) -> List<T> {
            lists.iter().find_map(|list| list.as_ref()).cloned()
        }
        let files = own.filesystem;
        Self {
            env: EnvKeys {
                pass: first(&[&own.env.pass, &general.env.pass]),
                deny: general.env.deny.clone(),
                set: own.env.set.clone(),
            },
            network: SiblingNetworkKeys {
                allowed_domains: first(&[&own.network.allowed_domains, &general.network.allowed_domains]),
                fetch_domains: first(&[
                    &own.network.fetch_domains,
                    &own.network.allowed_domains,
                    &general.network.fetch_domains,
                ]),
                unix_sockets: first(&[&own.network.unix_sockets, &general.network.unix_sockets]),
            },
            filesystem: SiblingFilesystemKeys {
                allow_read: first(&[&files.allow_read, &general.filesystem.allow_read]),
                allow_write: first(&[&files.allow_write, &general.filesystem.allow_write, &files.allow_read]),
            },
        }
    }
}

/// Each `ceiling` here comes from [`with_implied_bounds`].
impl Clip<'_> {
    /// Clips `[permissions]`, before its rules and directories imply grants.
    pub fn approvals(&mut self, permissions: &mut Permissions, ceiling: &Document) -> Result<(), Error> {
        for (name, server) in ceiling.mcp.iter().filter(|(_, server)| server.value.allow.is_some()) {
            let bound = self.read.server_rules(name, &server.value.allow)?;
            let prefix = tool_prefix(name);
            let mut rules = permissions.allow.extract_if(.., |entry| entry.rule.tool().starts_with(&prefix)).collect();
            self.list("permissions.allow", &mut rules, &bound);
            permissions.allow.extend(rules);
        }
        ceiling.permissions.clip(permissions, "permissions", self)?;
        if ceiling.filesystem.allow_write.is_some() {
            let writable = self.read.paths(&ceiling.filesystem.allow_write)?;
            self.list("permissions.additional_directories", &mut permissions.additional_directories, &writable);
        }
        Ok(())
    }

    /// Clips the other sections: what the sandboxes are granted.
    pub fn grants(&mut self, policy: &mut Policy, ceiling: &Document) -> Result<(), Error> {
        // Of the keys that are passed over, the merge has applied `classifier`. The rest grant nothing.
        let Document {
            filesystem,
            network,
            git,
            credentials: _,
            env,
            limits,
            commands,
            mcp,
            permissions,
            classifier: _,
            version: _,
            extends: _,
            locked: _,
            policies: _,
            require_daemon: _,
            group: _,
            test: _,
        } = ceiling;
        self.keep_bounds(policy, ceiling)?;
        filesystem.clip(&mut policy.filesystem, "filesystem", self)?;
        network.clip(&mut policy.network, "network", self)?;
        // A person's yes would add a host that the ceiling does not list, so the ceiling must say that it may.
        let unlisted = &mut policy.network.unlisted;
        if network.allowed_domains.is_some() && network.unlisted.is_none() && unlisted.value == Unlisted::Ask {
            self.report("network.unlisted", "ask", &unlisted.origin);
            *unlisted = Sourced { value: Unlisted::Deny, origin: self.origin() };
        }
        git.clip(&mut policy.git, "git", self)?;
        // A ceiling that keeps the home's files from a job keeps the logins there from it too, unless it says otherwise.
        let lending = &mut policy.git.credentials;
        let shows_home = self
            .bound(&filesystem.allow_read, Reader::paths)?
            .is_none_or(|bound| bound.value.iter().any(|tree| policy.anchors.home.starts_with(tree)));
        if !shows_home && git.credentials.is_none() && lending.value != Lending::Deny {
            self.report("git.credentials", &word(&lending.value), &lending.origin);
            *lending = Sourced { value: Lending::Deny, origin: self.origin() };
        }
        self.credentials(policy, ceiling)?;
        env.clip(&mut policy.env, "env", self)?;
        limits.clip(&mut policy.limits, "limits", self)?;

        let unnamed = At::default();
        for (name, command) in &mut policy.commands {
            self.command(&format!("commands.{name}"), command, &commands.get(name).unwrap_or(&unnamed).value, ceiling)?;
        }

        let defines = |at: &At<ServerKeys>| at.value.command.is_some() || at.value.url.is_some();
        let shuts_out_others = permissions.mcp_servers.is_none() && mcp.values().any(defines);
        let unnamed = At::default();
        for (name, server) in &mut policy.mcp {
            let keys = mcp.get(name).unwrap_or(&unnamed);
            if defines(keys) {
                continue;
            }
            let table = format!("mcp.{name}");
            self.server(&table, server, &keys.value, ceiling)?;
            if shuts_out_others && let Some(transport) = server.transport.take() {
                self.report(&table, "the server", &transport.origin);
            }
        }
        Ok(())
    }

    /// A credential's source must be one that a job could have been given. A program could read any.
    fn credentials(&mut self, policy: &mut Policy, ceiling: &Document) -> Result<(), Error> {
        let Document { credentials, network, filesystem, env, .. } = ceiling;
        let reads = self.bound(&filesystem.allow_read, Reader::paths)?;
        let passed = self.bound(&env.pass, Reader::variables)?;
        for (name, mut credential) in std::mem::take(&mut policy.credentials) {
            let table = format!("credentials.{name}");
            let own = credentials.get(&name).map(|at| &at.value);
            if !own.is_some_and(CredentialKeys::has_source) {
                let is_within = match &credential.terms.source {
                    CredentialSource::Variable(name) => {
                        passed.as_ref().is_none_or(|bound| any_matches(&bound.value, name))
                    }
                    CredentialSource::File(path) => {
                        reads.as_ref().is_none_or(|bound| bound.value.iter().any(|tree| tree.includes(path)))
                    }
                    CredentialSource::Command(_) => passed.is_none() && reads.is_none(),
                };
                if !is_within || (own.is_none() && !credentials.is_empty()) {
                    self.report(&table, "the credential", &credential.origin);
                    continue;
                }
                for bound in own.map(|own| &own.hosts).into_iter().chain([&network.fetch_domains]) {
                    let bound = if bound.is_some() { Some(self.read.hosts(bound)?) } else { None };
                    clip_hosts(self, &format!("{table}.hosts"), &mut credential.hosts, bound.as_deref(), |it| {
                        &it.value
                    });
                }
            }
            if !credential.hosts.is_empty() {
                policy.credentials.insert(name, credential);
            }
        }
        Ok(())
    }

    /// Leaves this ceiling's lists with the policy, for what a session gets without a grant.
    fn keep_bounds(&self, policy: &mut Policy, ceiling: &Document) -> Result<(), Error> {
        let Document { network, filesystem, env, .. } = ceiling;
        let bounds = &mut policy.bounds;
        bounds.reads.extend(self.bound(&filesystem.allow_read, Reader::paths)?);
        bounds.hosts.extend(self.bound(&network.allowed_domains, Reader::hosts)?);
        bounds.downloads.extend(self.bound(&network.fetch_domains, Reader::hosts)?);
        bounds.host_ports.extend(self.bound(&network.host_ports, Reader::ports)?);
        bounds.publish_ports.extend(self.bound(&network.publish_ports, Reader::ports)?);
        bounds.variables.extend(self.bound(&env.pass, Reader::variables)?);
        for (name, server) in &ceiling.mcp {
            let hosts = &server.value.network;
            if hosts.allowed_domains.is_some() || hosts.fetch_domains.is_some() {
                bounds.servers.push(name.clone());
            }
        }
        if let Some(toolchains) = &filesystem.toolchains
            && policy.filesystem.has_toolchain(Toolchain::Path)
            && !toolchains.iter().any(|toolchain| toolchain.value == Toolchain::Path)
        {
            bounds.search_path = Some(self.origin());
        }
        Ok(())
    }

    /// The values of one of the ceiling's lists, or `None` if it sets no bound.
    fn bound<'s, T, U>(
        &'s self,
        list: &List<T>,
        read: impl Fn(Reader<'s>, &List<T>) -> Result<Vec<Sourced<U>>, Error>,
    ) -> Result<Option<Sourced<Vec<U>>>, Error> {
        if list.is_none() {
            return Ok(None);
        }
        let values = read(self.read, list)?.into_iter().map(|entry| entry.value).collect();
        Ok(Some(Sourced { value: values, origin: self.origin() }))
    }

    fn command(
        &mut self,
        table: &str,
        command: &mut CommandGrants,
        own: &CommandKeys,
        ceiling: &Document,
    ) -> Result<(), Error> {
        let CommandKeys { rules, env, network, filesystem } = own;
        if rules.is_some() {
            let bound = self.read.rules(rules)?;
            self.list(&format!("{table}.rules"), &mut command.rules, &bound);
        }
        self.sibling(table, &mut command.grants, &SiblingBounds::new(GrantKeys { env, network, filesystem }, ceiling))
    }

    fn server(
        &mut self,
        table: &str,
        server: &mut McpServer,
        own: &ServerKeys,
        ceiling: &Document,
    ) -> Result<(), Error> {
        // `allow` is clipped with the other rules. The merge has applied the rest of the keys that are passed over.
        let ServerKeys {
            env,
            network,
            filesystem,
            allow: _,
            ask: _,
            deny: _,
            mode: _,
            command: _,
            args: _,
            url: _,
            sse: _,
            headers: _,
        } = own;
        let bounds = SiblingBounds::new(GrantKeys { env, network, filesystem }, ceiling);
        self.sibling(table, &mut server.grants, &bounds)?;

        let Some(Sourced { value: McpTransport::Http { url, .. }, origin }) = &server.transport else { return Ok(()) };
        let allowed = self.bound(&bounds.network.allowed_domains, Reader::hosts)?.map(|bound| bound.value);
        let denied = self.read.hosts(&ceiling.network.denied_domains)?;
        if (allowed.is_some() || !denied.is_empty()) && !is_reachable(url, allowed.as_deref(), &denied) {
            self.report(table, "the server's host", origin);
            server.transport = None;
        }
        Ok(())
    }

    fn sibling(&mut self, table: &str, held: &mut Grants, bounds: &SiblingBounds) -> Result<(), Error> {
        bounds.network.clip(held, &format!("{table}.network"), self)?;
        bounds.filesystem.clip(held, &format!("{table}.filesystem"), self)?;
        bounds.env.clip(&mut held.env, &format!("{table}.env"), self)?;
        held.env.deny.extend(self.read.variables(&bounds.env.deny)?);
        Ok(())
    }
}

/// An address whose host depends on a variable is not known to be reachable.
fn is_reachable(url: &str, allowed: Option<&[HostPattern]>, denied: &[Sourced<HostPattern>]) -> bool {
    let authority = url.split('/').nth(2).unwrap_or_default();
    if authority.is_empty() || authority.contains('$') {
        return false;
    }
    let Some((host, port)) = endpoint(url) else { return false };
    allowed.is_none_or(|allowed| allowed.iter().any(|pattern| pattern.matches(&host, port)))
        && !denied.iter().any(|pattern| pattern.value.matches(&host, port))
}
