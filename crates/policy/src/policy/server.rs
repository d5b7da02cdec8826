//! Reads how an MCP server is reached, and fills its `${NAME}` references from the variables that the policy passes to it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::document::ServerKeys;
use super::{Error, McpServer, McpTransport};
use crate::rule::Host;

/// `${NAME}` or `${NAME:-fallback}`, as in `.mcp.json`.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}").expect("the pattern is valid"));

/// The names of the variables that `text` refers to.
pub fn references(text: &str) -> impl Iterator<Item = &str> {
    REFERENCE.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()))
}

/// The host and port of an HTTP or HTTPS address.
pub fn endpoint(address: &str) -> Option<(Host, u16)> {
    let url = url::Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    Some((Host::parse(url.host_str()?).ok()?, url.port_or_known_default()?))
}

impl ServerKeys {
    /// How the server is reached, if these keys say.
    pub fn transport(&self) -> Result<Option<McpTransport>, &'static str> {
        let remote_keys = self.sse.is_some() || !self.headers.is_empty();
        match (&self.command, &self.url) {
            (Some(_), Some(_)) => Err("a server has a `command` or a `url`: remove one"),
            (None, _) if !self.args.is_empty() => Err("`args` needs a `command` beside it"),
            (_, None) if remote_keys => Err("`headers` and `sse` need a `url` beside them"),
            (Some(command), None) if command.is_empty() => Err("`command` is empty: name the server's program"),
            (Some(command), None) => {
                Ok(Some(McpTransport::Stdio { command: command.clone(), args: self.args.clone() }))
            }
            (None, Some(url)) if url.contains("${") || endpoint(url).is_some() => Ok(Some(McpTransport::Http {
                url: url.clone(),
                sse: self.sse == Some(true),
                headers: self.headers.clone(),
            })),
            (None, Some(_)) => Err("`url` is not an address: write one that starts with https:// or http://"),
            (None, None) => Ok(None),
        }
    }
}

/// A server that is ready to be started or reached.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerLaunch {
    pub transport: McpTransport,
    /// The variables of `env.pass` that the caller has, and those of `env.set`.
    pub env: BTreeMap<String, String>,
}

impl McpServer {
    /// How to start or reach the server, given the caller's variables. `None` if it has no transport.
    pub fn launch(&self, caller_env: &BTreeMap<String, String>) -> Result<Option<ServerLaunch>, Error> {
        let Some(transport) = &self.transport else { return Ok(None) };
        let mut env = caller_env.clone();
        env.retain(|name, _| self.grants.env.passes(name));
        let fill = |text: &String| {
            fill(text, &env).map_err(|name| {
                Error::at(transport.origin.clone(), format!("this server needs the variable {name}"))
                    .remedy("set it, and list it in the server's `env.pass`")
            })
        };
        let transport = match &transport.value {
            McpTransport::Stdio { command, args } => {
                McpTransport::Stdio { command: fill(command)?, args: args.iter().map(fill).collect::<Result<_, _>>()? }
            }
            McpTransport::Http { url, sse, headers } => {
                let headers = headers.iter().map(|(name, value)| Ok((name.clone(), fill(value)?)));
                McpTransport::Http { url: fill(url)?, sse: *sse, headers: headers.collect::<Result<_, Error>>()? }
            }
        };
        let set = self.grants.env.set.iter().map(|(name, value)| Ok((name.clone(), fill(&value.value)?)));
        let set: Vec<_> = set.collect::<Result<_, Error>>()?;
        env.extend(set);
        Ok(Some(ServerLaunch { transport, env }))
    }
}

/// Replaces each reference in `text`, or names one that has neither a value nor a fallback.
fn fill(text: &str, env: &BTreeMap<String, String>) -> Result<String, String> {
    let mut missing = None;
    let filled = REFERENCE.replace_all(text, |found: &Captures<'_>| {
        let value = env.get(&found[1]).map(String::as_str).or(found.get(2).map(|fallback| fallback.as_str()));
        if value.is_none() {
            missing = Some(found[1].to_owned());
        }
        value.unwrap_or_default().to_owned()
    });
    missing.map_or_else(|| Ok(filled.into_owned()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;

    fn launch(keys: &str) -> Result<Option<ServerLaunch>, Error> {
        let caller = [("TOKEN", "t"), ("OTHER", "o")].map(|(name, value)| (name.to_owned(), value.to_owned()));
        Policy::example(&format!("[mcp.s]\n{keys}")).mcp["s"].launch(&caller.into())
    }

    #[test]
    fn references_are_filled_from_passed_variables_only() {
        let keys =
            "command = 's'\nargs = ['${TOKEN}', '${OTHER:-none}']\nenv.pass = ['TOKEN']\nenv.set.A = 'x${TOKEN}'";
        let launch = launch(keys).unwrap().unwrap();
        assert_eq!(
            launch.transport,
            McpTransport::Stdio { command: "s".into(), args: vec!["t".into(), "none".into()] }
        );
        assert_eq!(launch.env, [("A".into(), "xt".into()), ("TOKEN".into(), "t".into())].into());
    }

    #[test]
    fn a_reference_that_is_not_passed_is_named() {
        let error = launch("url = 'https://a.test'\nheaders.Authorization = 'Bearer ${TOKEN}'").unwrap_err();
        assert!(error.to_string().contains("needs the variable TOKEN"), "{error}");
    }
}
