//! `[credentials.NAME]`: a secret that is added to a job's requests, and that the job never holds.

use std::path::PathBuf;

use regex_lite::Regex;

use super::document::CredentialKeys;
use super::error::Error;
use super::items::Reader;
use super::origin::{Origin, Sourced};
use super::values::{At, granted_path, variable_name};
use crate::rule::{Host, HostPattern};

#[derive(Clone, Debug)]
pub struct Credential {
    pub origin: Origin,
    pub hosts: Vec<Sourced<HostPattern>>,
    pub terms: CredentialTerms,
}

/// Where the secret comes from, and how it is sent.
#[derive(Clone, Debug, PartialEq)]
pub struct CredentialTerms {
    pub source: CredentialSource,
    /// Where the job finds the placeholder.
    pub variable: Option<String>,
    pub extract: Option<String>,
    pub masks_file: bool,
    /// In lower case.
    pub header: Option<String>,
    pub user: Option<String>,
    pub is_sent_in_plain: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CredentialSource {
    Variable(String),
    File(PathBuf),
    Command(Vec<String>),
}

impl Credential {
    pub fn is_for(&self, host: &Host, port: u16) -> bool {
        self.hosts.iter().any(|pattern| pattern.value.matches(host, port))
    }

    /// Whether the job must send a placeholder to get it. Otherwise it goes with every request to its hosts.
    pub fn has_placeholder(&self) -> bool {
        self.terms.variable.is_some() || self.terms.masks_file
    }

    /// The secret in what its source has given.
    pub fn secret_in<'t>(&self, text: &'t str) -> Option<&'t str> {
        let text = text.trim_start_matches('\u{feff}');
        let secret = match &self.terms.extract {
            Some(pattern) => Regex::new(pattern).ok()?.captures(text)?.get(1)?.as_str(),
            None => text,
        };
        Some(secret.trim()).filter(|secret| !secret.is_empty() && !secret.contains(char::is_control))
    }
}

impl CredentialKeys {
    pub(super) fn has_source(&self) -> bool {
        self.env.is_some() || self.file.is_some() || self.command.is_some()
    }
}

impl Reader<'_> {
    pub(super) fn credential(self, at: &At<CredentialKeys>) -> Result<Credential, Error> {
        let hosts = self.hosts(&at.value.hosts)?;
        if hosts.is_empty() {
            return Err(self.error(at, "a credential needs `hosts`").remedy("list those that may get it"));
        }
        let terms = self.terms(&at.value).map_err(|cause| self.error(at, cause))?;
        Ok(Credential { origin: self.origin(at), hosts, terms })
    }

    fn terms(self, keys: &CredentialKeys) -> Result<CredentialTerms, String> {
        let CredentialKeys { hosts: _, env, file, command, extract, mask_file, header, user, plain_http } =
            keys.clone();
        if let Some(name) = &env
            && variable_name(name)?.contains('*')
        {
            return Err("`env` names one variable: leave out the `*`".into());
        }
        let source = match (file, command, &env) {
            (Some(_), Some(_), _) => return Err("a credential has a `file` or a `command`: remove one".into()),
            (Some(file), ..) => CredentialSource::File(granted_path(&file, self.anchors)?),
            (_, Some(command), _) if command.is_empty() => return Err("`command` is empty: name the program".into()),
            (_, Some(command), _) => CredentialSource::Command(command),
            (.., Some(name)) => CredentialSource::Variable(name.clone()),
            _ => return Err("a credential needs a source: add `env`, `file` or `command`".into()),
        };
        if mask_file && !matches!(source, CredentialSource::File(_)) {
            return Err("`mask_file` needs a `file` beside it".into());
        }
        if let Some(pattern) = &extract
            && Regex::new(pattern).map_err(|error| format!("`extract`: {error}"))?.captures_len() < 2
        {
            return Err("`extract` has no group: put the secret's part in parentheses".into());
        }
        let is_name =
            |name: &String| !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
        if !header.iter().all(is_name) {
            return Err("`header` is the name alone, such as `X-Api-Key`".into());
        }
        let header = header.map(|name| name.to_ascii_lowercase());
        Ok(CredentialTerms {
            source,
            variable: env,
            extract,
            masks_file: mask_file,
            header,
            user,
            is_sent_in_plain: plain_http,
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::policy::{Layer, Policy, Stack};

    const THREE: &str = "credentials.a = { hosts = ['a.test', 'b.test'], env = 'A' }
        credentials.f = { hosts = ['a.test'], file = '~/token' }
        credentials.c = { hosts = ['a.test'], command = ['pass', 'show'] }";

    fn names(policy: &Policy) -> String {
        policy.credentials.iter().map(|(name, it)| format!("{name}{}", it.hosts.len())).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_ceilings_bounds_on_hosts_variables_and_reads_bind_credentials() {
        for (ceiling, expected) in [
            ("", "a2 c1 f1"),
            ("network.allowed_domains = ['b.test']", "a1"),
            ("env.pass = ['B']", "f1"),
            ("env.deny = ['A']", "c1 f1"),
            ("filesystem.allow_read = ['/opt']", "a2"),
            ("credentials.a.hosts = ['a.test']", "a1"),
            ("env.pass = []\ncredentials.own = { hosts = ['c.test'], command = ['x'] }", "own1"),
        ] {
            assert_eq!(names(&Stack::example(THREE, Some(ceiling)).resolve().unwrap().policy), expected, "{ceiling}");
        }
    }

    #[test]
    fn only_the_policy_names_a_command_and_an_untrusted_file_names_nothing() {
        for (is_trusted, expected) in [(true, "a2 f1"), (false, "")] {
            let mut stack = Stack::example("", None);
            stack.push_workspace(Layer::parse("workspace", THREE).unwrap(), is_trusted);
            assert_eq!(names(&stack.resolve().unwrap().policy), expected);
        }
    }

    #[test]
    fn a_listing_loads_again_and_a_file_is_hidden() {
        let policy = Policy::example(THREE);
        assert_eq!(Policy::example(&policy.to_toml()).to_toml(), policy.to_toml());
        assert!(policy.filesystem.deny_read[0].value.matches("/home/u/token".as_ref()));
        assert_eq!(policy.widenings(&Policy::example("")).len(), 4);
    }

    #[test]
    fn a_secret_is_found_however_its_file_was_saved() {
        let policy =
            Policy::example(&format!("{THREE}\ncredentials.x = {{ hosts = ['a'], env = 'X', extract = 't: (\\S+)' }}"));
        assert_eq!(policy.credentials["f"].secret_in("\u{feff}s3cret\r\n"), Some("s3cret"));
        assert_eq!(policy.credentials["f"].secret_in("two\nlines"), None);
        assert_eq!(policy.credentials["x"].secret_in("user: a\r\nt: s3cret\r\n"), Some("s3cret"));
    }
}
