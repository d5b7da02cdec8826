//! Takes the secrets out of a tool's settings. An address stays, since without it the tool would ask a public index
//! for the user's private names.

use std::ops::Range;

use crate::audit::Redactor;
use crate::audit::secret_names::mentions_secret;

/// Removes the user, the password, the query and any token in the path from each URL in `text`.
pub fn remove_from_addresses(text: &str) -> String {
    let ends_address = |c: char| c.is_whitespace() || "\"'<,|".contains(c);
    let mut clean = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("://") {
        let start =
            end_of_account(after).filter(|end| !before.ends_with("ssh") || after[..*end].contains(':')).unwrap_or(0);
        let address = after[start..].split(ends_address).next().unwrap_or_default();
        let mut parts: Vec<_> = address.split('?').next().unwrap_or_default().split('/').collect();
        for number in 1..parts.len() {
            if parts[number - 1] == "t" || looks_random(parts[number]) {
                parts[number] = "withheld-by-corral";
            }
        }
        clean.extend([before, "://", &parts.join("/")]);
        rest = &after[start + address.len()..];
    }
    clean + rest
}

/// Where the host starts in what follows `://`. A password may hold any character but a space, if it was not escaped.
fn end_of_account(address: &str) -> Option<usize> {
    let word = address.split(char::is_whitespace).next()?.split("://").next()?;
    let authority = word.split('/').next()?;
    let has_password = authority.rsplit_once(':').is_some_and(|(host, port)| {
        !host.contains('@') && !port.starts_with(|c: char| c.is_ascii_digit()) && !port.ends_with(']')
    });
    Some(if has_password { word.rfind('@')? } else { authority.rfind('@')? } + 1)
}

/// Whether a part of a path is more likely a token than a name. A UUID names a feed.
fn looks_random(part: &str) -> bool {
    part.split(['-', '_']).any(|run| {
        let is_mixed = run.contains(|c: char| c.is_ascii_digit()) && run.contains(|c: char| c.is_ascii_alphabetic());
        run.len() >= 16 && is_mixed && run.chars().all(|c| c.is_ascii_alphanumeric())
    })
}

/// Whether a value holds a secret, whatever its key is called.
fn holds_secret(value: &str) -> bool {
    let mut inner_keys =
        value.split(['{', ';', ',', ' ']).filter_map(|part| part.split_once(['=', ':']).map(|(key, _)| key));
    Redactor::default().text(value) != value || inner_keys.any(|key| !key.contains('/') && is_secret(key))
}

/// Whether a setting of this name holds a secret, a proxy that the sandbox cannot reach, or roots that lack the session's.
fn is_secret(key: &str) -> bool {
    let key = key.trim_matches([' ', '\t', '"', '\'', '-']).to_lowercase();
    let is_address = ["registry", "index", "index-url", "goproxy", "gonoproxy"].iter().any(|name| key.ends_with(name));
    // A tool's `otp` is a one-time password. In other names, those letters are too often part of another word.
    !is_address
        && (mentions_secret(&key)
            || key.contains("otp")
            || key.contains("proxy")
            || super::certificates::KEYS.contains(&&*key))
}

/// `name` is the file's usual one, which tells its format.
pub fn remove_from_file(name: &str, text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}');
    let clean = match name.rsplit_once('.').map(|(_, ending)| ending) {
        Some("toml" | "cargo/config") => from_toml(text),
        Some("xml" | "Config") => from_xml(text),
        Some("bundle/config") => Ok(from_lines(text, |key| !key.contains("MIRROR"))),
        Some("properties") => Ok(from_lines(text, |key| is_secret(key) || !is_public_property(key))),
        _ => Ok(from_lines(text, is_secret)),
    };
    // The tool would refuse the real file. It must not go on without one here.
    clean.unwrap_or_else(|cause| {
        format!("<corral: your ~/{name} is malformed: {}", cause.lines().next().unwrap_or_default())
    })
}

/// Gradle's properties are the user's own to name, and many are secrets.
fn is_public_property(key: &str) -> bool {
    let key = key.trim().to_lowercase();
    key.starts_with("org.gradle.")
        || ["repo", "mirror", "maven", "nexus", "artifactory"]
            .iter()
            .any(|word| key.contains(word) && key.ends_with("url"))
}

/// For `key = value`, `key: value` and `key value`. What is indented below a removed key goes with it.
fn from_lines(text: &str, is_removed: impl Fn(&str) -> bool) -> String {
    let mut clean = String::new();
    let mut removed_at = None;
    for line in text.lines() {
        let content = line.trim_start();
        let indent = line.len() - content.len();
        if content.starts_with(['#', ';']) || removed_at.is_some_and(|outer| indent > outer) {
            continue;
        }
        let content = remove_from_addresses(content);
        let key = content.split(['=', ' ', '\t']).next().unwrap_or_default();
        let is_setting = key.len() < content.len() && !key.contains("://") || key.starts_with("BUNDLE_");
        let is_secret = (is_setting && is_removed(key.trim_end_matches(':')))
            || holds_secret(content[key.len()..].trim_start_matches([' ', '=']));
        if is_secret {
            removed_at = Some(indent);
        } else {
            removed_at = None;
            clean.extend([&line[..indent], &content, "\n"]);
        }
    }
    clean
}

fn from_toml(text: &str) -> Result<String, String> {
    fn clean_table(table: &mut toml::Table, has_users_names: bool) {
        // A table's name is the user's own, as in `[source.company-proxy]`, and so is a scope's or a tool's.
        table.retain(|key, value| {
            !["env", "vars", "tasks"].contains(&key) && (value.is_table() || has_users_names || !is_secret(key))
        });
        for (key, value) in table.iter_mut() {
            clean(value, ["scopes", "tools"].contains(&key.as_str()));
        }
    }
    fn clean(value: &mut toml::Value, has_users_names: bool) {
        match value {
            toml::Value::String(text) => *text = remove_from_addresses(text),
            toml::Value::Array(items) => {
                for item in items {
                    clean(item, false);
                }
            }
            toml::Value::Table(table) => clean_table(table, has_users_names),
            _ => {}
        }
    }
    let mut table: toml::Table = text.parse().map_err(|error: toml::de::Error| error.message().to_owned())?;
    clean_table(&mut table, false);
    Ok(table.to_string())
}

/// For Maven's and NuGet's settings.
fn from_xml(text: &str) -> Result<String, String> {
    let document = roxmltree::Document::parse(text).map_err(|error| format!("at {}", error.pos()))?;
    let mut removed: Vec<Range<usize>> = Vec::new();
    for node in document.descendants() {
        let name = node.tag_name().name();
        // Maven's properties are the user's own to name, and many are secrets.
        let value = node.text().unwrap_or_default().trim();
        let is_private = node.is_element()
            && node.parent_element().is_some_and(|parent| parent.has_tag_name("properties"))
            && !(["true", "false"].contains(&value)
                || (value.starts_with("http") && !holds_secret(&remove_from_addresses(value))));
        let is_removed = node.is_comment()
            || is_private
            || ["servers", "proxies"].contains(&name)
            || is_secret(name)
            || (node.parent_element().is_some_and(|parent| parent.has_tag_name("config"))
                && node.attribute("key").is_some_and(is_secret));
        if is_removed && removed.last().is_none_or(|outer| outer.end <= node.range().start) {
            removed.push(node.range());
        }
    }
    let mut clean = String::new();
    let mut kept_from = 0;
    for range in removed {
        clean += &text[kept_from..range.start];
        kept_from = range.end;
    }
    Ok(remove_from_addresses(&(clean + &text[kept_from..])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_stay_and_their_secrets_go() {
        for (name, text, expected) in [
            (
                ".npmrc",
                "\u{feff}registry=https://m.test/\r\n//m.test/:_authToken=s3\r\n# old s3\r\n@monkey:registry = https://u:s3@m.test/\r\n",
                "registry=https://m.test/\n@monkey:registry = https://m.test/\n",
            ),
            (
                ".pip/pip.conf",
                "[global]\nindex-url = https://u:s3@x@m.test/simple?t=s3\nextra-index-url =\n  https://s3@n.test/\nproxy = s3\n",
                "[global]\nindex-url = https://m.test/simple\nextra-index-url =\n  https://n.test/\n",
            ),
            (
                ".config/go/env",
                "GOPROXY=https://u:s3@m.test,direct\nGONOPROXY=a.test\nGOAUTH=s3\n",
                "GOPROXY=https://m.test,direct\nGONOPROXY=a.test\n",
            ),
            (
                ".yarnrc.yml",
                "npmScopes:\n  a:\n    npmRegistryServer: \"https://m.test\"\n    npmAuthToken: >\n      s3\n",
                "npmScopes:\n  a:\n    npmRegistryServer: \"https://m.test\"\n",
            ),
            (
                ".bundle/config",
                "---\nBUNDLE_GEMS__M__TEST: \"u:s3\"\nBUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: \"https://m.test\"\n",
                "---\nBUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: \"https://m.test\"\n",
            ),
            (
                ".gradle/gradle.properties",
                "repoUrl=https://m.test\nossrh=s3\norg.gradle.caching=true\n",
                "repoUrl=https://m.test\norg.gradle.caching=true\n",
            ),
            (
                ".cargo/config",
                "[registries.a-proxy]\nindex = 'sparse+https://s3@m.test/'\ntoken = 's3'\n[env]\nA = 's3'",
                "[registries.a-proxy]\nindex = \"sparse+https://m.test/\"\n",
            ),
            (".config/uv/uv.toml", "[[index]]\nurl = 'https://u:s3@m.test'", "[[index]]\nurl = \"https://m.test\"\n"),
            (
                ".condarc",
                "channels:\n  - https://m.test/t/s3/own\n",
                "channels:\n  - https://m.test/t/withheld-by-corral/own\n",
            ),
            (
                ".npmrc",
                "otp=s3\nregistry=https://m.test:8443/s3abcdefgh12345678/@a/\n@b:registry=https://u:a/s3@m.test/\n",
                "registry=https://m.test:8443/withheld-by-corral/@a/\n@b:registry=https://m.test/\n",
            ),
            (".yarnrc.yml", "npmRegistries:\n  \"https://m.test\": {npmAuthToken: s3}\n", "npmRegistries:\n"),
            (
                ".gradle/gradle.properties",
                "org.gradle.jvmargs=-Xmx1g -Dhttps.proxyPassword=s3\nchatUrl=https://s3\n",
                "",
            ),
            (
                ".bunfig.toml",
                "[install.scopes]\n'@authz' = 'https://m.test'",
                "[install.scopes]\n\"@authz\" = \"https://m.test\"\n",
            ),
            (".config/mise/config.toml", "[vars]\na = 's3'\n[tools]\npassport = '1'", "[tools]\npassport = \"1\"\n"),
            (
                ".m2/settings.xml",
                "<properties><db.pwd>s3</db.pwd><a>true</a></properties>",
                "<properties><a>true</a></properties>",
            ),
            (
                ".m2/settings.xml",
                "<settings><!-- s3 --><servers><server>s3</server></servers><gpg.passphrase>s3</gpg.passphrase><url>https://u:s3@m.test</url></settings>",
                "<settings><url>https://m.test</url></settings>",
            ),
        ] {
            assert_eq!(remove_from_file(name, text), expected, "{name}");
        }
        assert_eq!(remove_from_addresses("ssh://git@h.test/r"), "ssh://git@h.test/r");
    }

    #[test]
    fn a_malformed_file_stays_malformed_and_shows_nothing() {
        for name in [".cargo/config.toml", ".m2/settings.xml"] {
            let copy = remove_from_file(name, "token = s3 <");
            assert!(copy.contains("is malformed") && !copy.contains("s3"), "{copy}");
        }
    }
}
