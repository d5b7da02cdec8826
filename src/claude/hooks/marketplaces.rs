//! The lists by which managed settings say where plugins may come from.

use std::path::PathBuf;

use serde_json::Value;

use super::super::frames::{items, text};
use super::super::layers::Settings;
use crate::policy::Places;
use crate::rule::agent_paths::as_agent_reads;

const ALLOWING: [&str; 2] = ["strictKnownMarketplaces", "allowedMarketplaces"];
const BLOCKING: &str = "blockedMarketplaces";

/// Why no plugin may come from the marketplace with this `source`.
pub fn refusal(source: &Value, administered: &[Settings], places: &Places) -> Option<String> {
    for Settings { name, value, .. } in administered {
        if items(value, BLOCKING).iter().any(|entry| blocks(entry, source, places)) {
            return Some(format!("`{BLOCKING}` in {name} lists where it comes from"));
        }
        let list = ALLOWING.into_iter().find(|key| value[key].is_array());
        if let Some(key) = list.filter(|key| !items(value, key).iter().any(|entry| allows(entry, source))) {
            return Some(format!("`{key}` in {name} does not list where it comes from"));
        }
    }
    None
}

fn is_local(source: &Value) -> bool {
    matches!(text(source, "source"), "file" | "directory")
}

/// The host and the path of a source on the network, however its address is spelled.
fn address(source: &Value) -> Option<String> {
    if source["source"] == "github" {
        return Some(format!("github.com/{}", source["repo"].as_str()?).to_lowercase());
    }
    let written = source["url"].as_str()?;
    let whole =
        if written.contains("://") { written.to_owned() } else { format!("ssh://{}", written.replacen(':', "/", 1)) };
    let url = url::Url::parse(&whole).ok()?;
    Some(format!("{}{}", url.host_str()?, url.path().trim_end_matches('/').trim_end_matches(".git")).to_lowercase())
}

/// Whether an entry that stands for many sources covers this one. `None` if it is none, or cannot be read.
fn covers(entry: &Value, source: &Value) -> Option<bool> {
    let address = address(source).unwrap_or_default();
    let (pattern, subject) = match text(entry, "source") {
        "hostPattern" => (text(entry, "hostPattern"), address.split_once('/').map(|(host, _)| host)),
        "pathPattern" => (text(entry, "pathPattern"), source["path"].as_str().filter(|_| is_local(source))),
        _ => {
            let owner = text(entry, "repo").strip_suffix("/*")?.to_lowercase();
            return Some(address.starts_with(&format!("github.com/{owner}/")));
        }
    };
    let pattern = regex_lite::Regex::new(pattern).ok()?;
    Some(subject.is_some_and(|subject| pattern.is_match(subject)))
}

fn allows(entry: &Value, source: &Value) -> bool {
    let climbs = text(source, "path").split('/').any(|name| name == "..");
    let is_same =
        ["source", "url", "repo", "package", "name", "ref", "path"].iter().all(|key| entry[key] == source[key]);
    is_same || (!climbs && covers(entry, source) == Some(true))
}

fn blocks(entry: &Value, source: &Value, places: &Places) -> bool {
    let place = |source: &Value| -> PathBuf { as_agent_reads(text(source, "path"), &places.cwd, &places.home) };
    if let Some(is_covered) = covers(entry, source) {
        is_covered
    } else if text(entry, "source").ends_with("Pattern") {
        // It cannot be read, so it may mean any.
        true
    } else if is_local(entry) {
        is_local(source) && place(entry).as_os_str().eq_ignore_ascii_case(place(source))
    } else if address(entry).is_some() {
        let is_commit = text(source, "ref").len() >= 40;
        let has_part = |key: &str| entry[key].is_null() || entry[key] == source[key];
        address(entry) == address(source) && has_part("path") && (has_part("ref") || is_commit)
    } else {
        ["source", "package", "name"].iter().all(|key| entry[key] == source[key])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::scratch::Scratch;

    #[test]
    fn a_block_holds_for_each_spelling_and_an_allowance_for_its_own() {
        let places = &Scratch::new().places;
        let github = json!({"source": "github", "repo": "acme/tools"});
        let by_ssh = json!({"source": "git", "url": "git@github.com:Acme/tools.git", "ref": "next"});
        let local = json!({"source": "directory", "path": places.home.join("market")});
        let climbing = json!({"source": "directory", "path": "/opt/approved/../../tmp"});
        for (entry, source, expected) in [
            (github.clone(), &github, (true, true)),
            (github.clone(), &by_ssh, (false, true)),
            (json!({"source": "github", "repo": "acme/tools", "ref": "main"}), &by_ssh, (false, false)),
            (json!({"source": "github", "repo": "acme/*"}), &github, (true, true)),
            (json!({"source": "github", "repo": "ac/*"}), &github, (false, false)),
            (json!({"source": "hostPattern", "hostPattern": r"^github\.com$"}), &by_ssh, (true, true)),
            (json!({"source": "hostPattern", "hostPattern": ".*"}), &local, (false, false)),
            (json!({"source": "hostPattern", "hostPattern": "(?!x)"}), &github, (false, true)),
            (json!({"source": "pathPattern", "pathPattern": "^/opt/approved/"}), &climbing, (false, true)),
            (json!({"source": "directory", "path": "~/market/"}), &local, (false, true)),
            (json!({"source": "skills-dir"}), &Value::Null, (false, false)),
        ] {
            assert_eq!((allows(&entry, source), blocks(&entry, source, places)), expected, "{entry} {source}");
        }
    }
}
