//! Clips a policy's grants to those that a ceiling lists. A list that the ceiling leaves out sets no bound.

use std::path::PathBuf;

use super::document::{Document, GrantKeys, List, ServerKeys};
use super::index::within;
use super::items::{Item, Reader, some_of, tool_prefix};
use super::model::*;
use super::server::endpoint;
use super::values::At;
use super::{Error, Note};
use crate::rule::{HostPattern, PathPattern};

/// What a ceiling allows of one kind of grant; `None` is anything.
type Bound<T> = Option<Vec<T>>;

fn listed<T, U>(list: &List<T>, items: Vec<U>) -> Bound<U> {
    list.is_some().then_some(items)
}

/// `bound` with `more` in it, where there is a bound at all.
fn with<T: Clone>(bound: &Bound<T>, more: &[T]) -> Bound<T> {
    bound.as_ref().map(|items| [items, more].concat())
}

/// The bounds that hold for every sandbox of a session.
struct Reach {
    read: Bound<Sourced<PathBuf>>,
    write: Bound<Sourced<PathBuf>>,
    hosts: Bound<Sourced<HostPattern>>,
    sockets: Bound<Sourced<PathBuf>>,
    variables: Bound<Sourced<String>>,
}

/// One ceiling at work.
pub struct Clip<'a> {
    pub read: Reader<'a>,
    pub notes: &'a mut Vec<Note>,
}

impl Clip<'_> {
    /// Clips the allow rules and additional directories, before they imply grants.
    pub fn approvals(&mut self, permissions: &mut Permissions) -> Result<(), Error> {
        let (read, document) = (self.read, &self.read.layer.document);
        let mut allow = listed(&document.permissions.allow, read.rules(&document.permissions.allow)?);
        for (name, server) in document.mcp.iter().filter(|(_, server)| server.value.allow.is_some()) {
            let bound = read.server_rules(name, &server.value.allow)?;
            allow = with(&allow, &bound);
            let prefix = tool_prefix(name);
            let mut rules = permissions.allow.extract_if(.., |entry| entry.rule.tool().starts_with(&prefix)).collect();
            self.list("permissions.allow", &mut rules, &Some(bound));
            permissions.allow.extend(rules);
        }
        self.list("permissions.allow", &mut permissions.allow, &allow);

        let directories = &document.permissions.additional_directories;
        let key = "permissions.additional_directories";
        self.list(key, &mut permissions.additional_directories, &listed(directories, read.paths(directories)?));
        let reach = self.reach()?;
        self.list(key, &mut permissions.additional_directories, &reach.write);
        Ok(())
    }

    /// Clips what the sandboxes are granted.
    pub fn grants(&mut self, policy: &mut Policy, unprotected: &[Sourced<PathPattern>]) -> Result<(), Error> {
        let (read, document, reach) = (self.read, &self.read.layer.document, self.reach()?);
        self.keep_bounds(policy, &reach)?;
        let (to, from) = (&mut policy.filesystem, &document.filesystem);
        self.list("filesystem.allow_read", &mut to.allow_read, &reach.read);
        self.list("filesystem.allow_write", &mut to.allow_write, &reach.write);
        self.list(
            "filesystem.toolchains",
            &mut to.toolchains,
            &listed(&from.toolchains, read.toolchains(&from.toolchains)?),
        );
        if let Some(bound) = listed(&from.unprotect, read.patterns(&from.unprotect)?) {
            for entry in unprotected.iter().filter(|entry| !bound.iter().any(|wider| wider.includes(*entry))) {
                self.report(
                    "filesystem.unprotect",
                    &entry.label(),
                    &Origin { file: policy.name.as_str().into(), line: None },
                );
                to.protected.push(entry.clone());
            }
        }

        let (to, from) = (&mut policy.network, &document.network);
        self.hosts("network.allowed_domains", &mut to.allowed_domains, &reach.hosts);
        self.list("network.host_ports", &mut to.host_ports, &listed(&from.host_ports, read.ports(&from.host_ports)?));
        self.list(
            "network.publish_ports",
            &mut to.publish_ports,
            &listed(&from.publish_ports, read.ports(&from.publish_ports)?),
        );
        self.list("network.unix_sockets", &mut to.unix_sockets, &reach.sockets);
        // A person's yes would add a host that the ceiling does not list, so the ceiling must say that it may.
        if reach.hosts.is_some() && from.unlisted.is_none() && to.unlisted.value == Unlisted::Ask {
            self.report("network.unlisted", "ask", &to.unlisted.origin);
            to.unlisted = Sourced { value: Unlisted::Deny, origin: self.origin() };
        }
        self.list("env.pass", &mut policy.env.pass, &reach.variables);
        for (name, command) in &mut policy.commands {
            let (table, unnamed) = (format!("commands.{name}"), At::default());
            let keys = &document.commands.get(name).unwrap_or(&unnamed).value;
            self.list(&format!("{table}.rules"), &mut command.rules, &listed(&keys.rules, read.rules(&keys.rules)?));
            self.sibling(&table, &mut command.grants, keys.grants(), &reach)?;
        }
        self.servers(policy, &reach)
    }

    /// Leaves this ceiling's lists with the policy, for what a session gets without a grant.
    fn keep_bounds(&self, policy: &mut Policy, reach: &Reach) -> Result<(), Error> {
        fn values<T: Clone>(bound: &Bound<Sourced<T>>, origin: Origin) -> Option<Sourced<Vec<T>>> {
            Some(Sourced { value: bound.as_ref()?.iter().map(|entry| entry.value.clone()).collect(), origin })
        }
        let Document { network, filesystem, .. } = &self.read.layer.document;
        let host_ports = listed(&network.host_ports, self.read.ports(&network.host_ports)?);
        let bounds = &mut policy.bounds;
        bounds.reads.extend(values(&reach.read, self.origin()));
        bounds.hosts.extend(values(&reach.hosts, self.origin()));
        bounds.host_ports.extend(values(&host_ports, self.origin()));
        bounds.variables.extend(values(&reach.variables, self.origin()));
        if let Some(toolchains) = &filesystem.toolchains
            && policy.filesystem.has_toolchain(Toolchain::Path)
            && !toolchains.iter().any(|toolchain| toolchain.value == Toolchain::Path)
        {
            bounds.search_path = Some(self.origin());
        }
        Ok(())
    }

    /// Writing implies reading, so a bound on reading bounds writing too. The workspace is within every bound.
    fn reach(&self) -> Result<Reach, Error> {
        let (read, document) = (self.read, &self.read.layer.document);
        let files = &document.filesystem;
        let mut writable = read.paths(&files.allow_write)?;
        writable.extend(read.paths(&document.permissions.additional_directories)?);
        writable.push(Sourced { value: read.anchors.workspace.clone(), origin: self.origin() });
        let readable = with(&listed(&files.allow_read, read.paths(&files.allow_read)?), &writable);
        Ok(Reach {
            write: listed(&files.allow_write, writable).or(readable.clone()),
            read: readable,
            hosts: listed(&document.network.allowed_domains, read.hosts(&document.network.allowed_domains)?),
            sockets: listed(&document.network.unix_sockets, read.paths(&document.network.unix_sockets)?),
            variables: listed(&document.env.pass, read.variables(&document.env.pass)?),
        })
    }

    fn servers(&mut self, policy: &mut Policy, reach: &Reach) -> Result<(), Error> {
        let document = &self.read.layer.document;
        let defines = |at: &At<ServerKeys>| at.value.command.is_some() || at.value.url.is_some();
        let closed = document.permissions.mcp_servers.is_none() && document.mcp.values().any(defines);
        let unnamed = At::default();
        for (name, server) in &mut policy.mcp {
            let keys = document.mcp.get(name).unwrap_or(&unnamed);
            if !defines(keys) {
                self.server(&format!("mcp.{name}"), server, &keys.value, reach)?;
                if let Some(transport) = server.transport.take_if(|_| closed) {
                    self.report(&format!("mcp.{name}"), "the server", &transport.origin);
                }
            }
        }
        Ok(())
    }

    /// A list under the ceiling's table of the same name is the bound, in place of the general one. Returns the
    /// bound on hosts.
    fn sibling(
        &mut self,
        table: &str,
        to: &mut Grants,
        (env, network, files): GrantKeys<'_>,
        reach: &Reach,
    ) -> Result<Bound<Sourced<HostPattern>>, Error> {
        let read = self.read;
        let hosts = listed(&network.allowed_domains, read.hosts(&network.allowed_domains)?).or(reach.hosts.clone());
        let sockets = listed(&network.unix_sockets, read.paths(&network.unix_sockets)?).or(reach.sockets.clone());
        let readable = listed(&files.allow_read, read.paths(&files.allow_read)?);
        let writable =
            listed(&files.allow_write, read.paths(&files.allow_write)?).or(reach.write.clone()).or(readable.clone());
        let variables = listed(&env.pass, read.variables(&env.pass)?).or(reach.variables.clone());
        self.hosts(&format!("{table}.network.allowed_domains"), &mut to.allowed_domains, &hosts);
        self.list(&format!("{table}.network.unix_sockets"), &mut to.unix_sockets, &sockets);
        self.list(&format!("{table}.filesystem.allow_read"), &mut to.allow_read, &readable.or(reach.read.clone()));
        self.list(&format!("{table}.filesystem.allow_write"), &mut to.allow_write, &writable);
        self.list(&format!("{table}.env.pass"), &mut to.env.pass, &variables);
        to.env.deny.extend(read.variables(&read.layer.document.env.deny)?);
        Ok(hosts)
    }

    fn server(&mut self, table: &str, server: &mut McpServer, keys: &ServerKeys, reach: &Reach) -> Result<(), Error> {
        let (read, hosts) = (self.read, self.sibling(table, &mut server.grants, keys.grants(), reach)?);
        let denied = read.hosts(&read.layer.document.network.denied_domains)?;
        let beyond = |transport: &mut Sourced<McpTransport>| match &transport.value {
            McpTransport::Http { url, .. } if hosts.is_some() || !denied.is_empty() => {
                !is_reachable(url, &hosts, &denied)
            }
            _ => false,
        };
        if let Some(transport) = server.transport.take_if(beyond) {
            self.report(table, "the server's host", &transport.origin);
        }
        Ok(())
    }

    /// A wildcard never reaches a local address, so as a bound it does not admit a grant of one.
    fn hosts(&mut self, key: &str, grants: &mut Vec<Sourced<HostPattern>>, bound: &Bound<Sourced<HostPattern>>) {
        let mut addresses = grants.extract_if(.., |grant| grant.value.is_address()).collect();
        let exact = bound.as_ref().map(|bound| bound.iter().filter(|wider| wider.value.is_exact()).cloned().collect());
        self.list(key, &mut addresses, &exact);
        self.list(key, grants, bound);
        grants.extend(addresses);
    }

    /// Keeps the grants inside `bound`. One that is wider than part of the bound shrinks to that part.
    fn list<T: Item>(&mut self, key: &str, grants: &mut Vec<T>, bound: &Bound<T>) {
        let Some(bound) = bound else { return };
        let is_kept = within(bound, T::words, T::includes);
        let lost: Vec<T> = grants.extract_if(.., |grant| !is_kept(grant)).collect();
        let was_granted = within(&lost, T::words, T::includes);
        grants.extend(bound.iter().filter(|part| was_granted(part)).cloned());
        for from_one_file in lost.chunk_by(|a, b| a.origin().file == b.origin().file) {
            let labels: Vec<_> = from_one_file.iter().map(Item::label).collect();
            self.report(key, &some_of(&labels), from_one_file[0].origin());
        }
    }

    fn report(&mut self, key: &str, what: &str, written: &Origin) {
        self.notes.push(Note::clipped(key, what, written, &self.origin()));
    }

    fn origin(&self) -> Origin {
        self.read.layer.text.origin(None)
    }
}

/// An address whose host depends on a variable is not known to be reachable.
fn is_reachable(url: &str, allowed: &Bound<Sourced<HostPattern>>, denied: &[Sourced<HostPattern>]) -> bool {
    let authority = url.split('/').nth(2).filter(|authority| !authority.is_empty() && !authority.contains('$'));
    let Some((host, port)) = authority.and_then(|_| endpoint(url)) else { return false };
    let lists = |patterns: &[Sourced<HostPattern>]| patterns.iter().any(|pattern| pattern.value.matches(&host, port));
    allowed.as_deref().is_none_or(lists) && !lists(denied)
}
