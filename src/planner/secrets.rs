//! Takes the secrets out of a tool's settings. An address stays, since without it the tool would ask a public index
//! for the user's private names.

use std::ops::Range;

/// Removes the user, the password and the query from each URL in `text`.
pub fn remove_from_addresses(text: &str) -> String {
    let ends_address = |c: char| c.is_whitespace() || "\"'<,|".contains(c);
    let mut clean = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("://") {
        // A password may hold any character but these, if its owner did not escape it.
        let authority = after.split(|c: char| c.is_whitespace() || c == '/').next().unwrap_or_default();
        let names_account = before.ends_with("ssh") && !authority.split('@').next().unwrap_or_default().contains(':');
        let start = authority.rfind('@').filter(|_| !names_account).map_or(0, |at| at + 1);
        let address = after[start..].split(ends_address).next().unwrap_or_default();
        clean.extend([before, "://", address.split('?').next().unwrap_or_default()]);
        rest = &after[start + address.len()..];
    }
    clean + rest
}

/// Whether a setting of this name holds a secret, or a proxy that the sandbox cannot reach.
fn is_secret(key: &str) -> bool {
    let key = key.trim_matches([' ', '\t', '"', '\'', '-']).to_lowercase();
    let is_address = ["registry", "index", "index-url", "goproxy", "gonoproxy"].iter().any(|name| key.ends_with(name));
    let words = ["auth", "token", "pass", "secret", "credential", "key", "proxy"];
    !is_address && words.iter().any(|word| key.contains(word))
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
    key.starts_with("org.gradle.") || key.ends_with("url") || key.contains("mirror")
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
        removed_at = (is_setting && is_removed(key.trim_end_matches(':'))).then_some(indent);
        if removed_at.is_none() {
            clean.extend([&line[..indent], &content, "\n"]);
        }
    }
    clean
}

fn from_toml(text: &str) -> Result<String, String> {
    fn clean_table(table: &mut toml::Table) {
        // A table's name is the user's own, as in `[source.company-proxy]`.
        table.retain(|key, value| key != "env" && (value.is_table() || !is_secret(key)));
        for (_, value) in table.iter_mut() {
            clean(value);
        }
    }
    fn clean(value: &mut toml::Value) {
        match value {
            toml::Value::String(text) => *text = remove_from_addresses(text),
            toml::Value::Array(items) => items.iter_mut().for_each(clean),
            toml::Value::Table(table) => clean_table(table),
            _ => {}
        }
    }
    let mut table: toml::Table = text.parse().map_err(|error: toml::de::Error| error.message().to_owned())?;
    clean_table(&mut table);
    Ok(table.to_string())
}

/// For Maven's and NuGet's settings.
fn from_xml(text: &str) -> Result<String, String> {
    let document = roxmltree::Document::parse(text).map_err(|error| format!("at {}", error.pos()))?;
    let mut removed: Vec<Range<usize>> = Vec::new();
    for node in document.descendants() {
        let name = node.tag_name().name();
        let is_removed = node.is_comment()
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
