//! Finds the files and hosts that a record is about.

use std::path::{Component, Path, PathBuf};

use super::call::target;
use super::event::{Decision, SessionStart};

/// Whether a path below `.git` is listed by itself when it changes. `.git/` stands for the others.
pub fn is_listed_in_git(inside: &str) -> bool {
    ["refs", "hooks", "config", "HEAD", "packed-refs"].iter().any(|start| inside.starts_with(start))
        && !inside.ends_with(".lock")
}

/// The places that a path on the command line may mean in one session.
pub(super) struct WantedFile(Vec<PathBuf>);

impl WantedFile {
    pub fn new(wanted: &Path, start: &SessionStart) -> Self {
        let workspace = Path::new(&start.workspace);
        // A session may have started below the top of its repository.
        let mut meanings = vec![workspace.join(wanted)];
        meanings.extend(workspace.ancestors().map(|above| above.join(wanted)).filter(|it| it.starts_with(workspace)));
        Self(meanings)
    }

    /// Whether a recorded path is that file, is below that directory, or stands for either.
    pub fn matches(&self, recorded: &str) -> bool {
        let is_left_out = |below: &Path| recorded.ends_with("/.git/") && is_listed_in_git(&below.to_string_lossy());
        let stands_for =
            |it: &Path| recorded.ends_with('/') && it.strip_prefix(recorded).is_ok_and(|below| !is_left_out(below));
        self.0.iter().any(|it| Path::new(recorded).starts_with(it) || stands_for(it))
    }

    pub fn is_named_by(&self, call: &Decision, start: &SessionStart) -> bool {
        let mut paths: Vec<_> = call.resolved_paths.values().map(PathBuf::from).collect();
        for word in words(call) {
            paths.push(match word.strip_prefix("~/") {
                Some(below) => Path::new(&start.home).join(below),
                None => Path::new(&call.cwd).join(word),
            });
        }
        paths.iter().any(|path| self.0.iter().any(|it| without_dots(path).starts_with(it)))
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}

/// What a call's tool acts on. Of a command, each word and each quoted text, since no shell has read it.
fn words(call: &Decision) -> Vec<String> {
    let Some(text) = target(&call.tool_name, &call.tool_input) else { return Vec::new() };
    if call.tool_input.get("command").is_none() {
        return vec![call.tool_input["path"].as_str().map_or(text, str::to_owned)];
    }
    let quoted = text.split(['\'', '"']).skip(1).step_by(2);
    let plain = text.split(|c: char| c.is_whitespace() || "'\"`;&|<>()=".contains(c));
    quoted.chain(plain).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// The words of a call that could be hosts, or have one as an address does. They are in lower case.
pub(super) fn hosts_named_by(call: &Decision) -> Vec<String> {
    let mut hosts = Vec::new();
    for word in words(call) {
        let (has_scheme, address) = word.split_once("://").map_or((false, &*word), |(_, rest)| (true, rest));
        let authority = address.split(['/', '?', '#']).next().unwrap_or_default();
        let host = authority.rsplit('@').next().unwrap_or_default();
        let host = host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or(host, |(host, _)| host);
        if has_scheme || host.trim_matches('.').contains('.') {
            hosts.push(host.trim_end_matches('.').to_lowercase());
        }
    }
    hosts
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn call(tool: &str, input: Value) -> Decision {
        let record = json!({
            "tool_name": tool, "tool_use_id": "t", "tool_input": input, "decision": "deny", "verdict": "deny",
            "decided_by": "policy", "reason": "No.", "mode": "auto", "cwd": "/w/src", "resolved_paths": {},
        });
        serde_json::from_value(record).unwrap()
    }

    fn start() -> SessionStart {
        SessionStart { workspace: "/w".into(), home: "/h".into(), ..SessionStart::default() }
    }

    #[test]
    fn a_call_names_the_files_in_its_input() {
        for (tool, input, file, is_named) in [
            ("Write", json!({"file_path": "/w/my notes", "content": "other"}), "my notes", true),
            ("Write", json!({"file_path": "/w/a", "content": "src/b"}), "src/b", false),
            ("Grep", json!({"pattern": "key", "path": "/w/secrets"}), "secrets", true),
            ("Bash", json!({"command": "echo x>../a;ls"}), "a", true),
            ("Bash", json!({"command": "rm 'my notes'"}), "src/my notes", true),
            ("Bash", json!({"command": "cat ~/.ssh/id"}), "/h/.ssh", true),
            ("Bash", json!({"command": "rm ../ab"}), "a", false),
        ] {
            let found = WantedFile::new(file.as_ref(), &start()).is_named_by(&call(tool, input.clone()), &start());
            assert_eq!(found, is_named, "{input}");
        }
    }

    #[test]
    fn a_call_names_the_hosts_in_its_input() {
        for (tool, input, hosts) in [
            ("WebFetch", json!({"url": "https://me@A.test.:8443/b.test?c"}), &["a.test"][..]),
            ("Bash", json!({"command": "curl http://[::1]/x; scp ./a me@b.test:c"}), &["[::1]", "b.test"]),
            ("Read", json!({"file_path": "/w/a.test"}), &[]),
        ] {
            assert_eq!(hosts_named_by(&call(tool, input)), hosts);
        }
    }

    #[test]
    fn gits_directory_does_not_stand_for_what_is_listed_by_itself() {
        for (file, is_found) in [(".git", true), (".git/index", true), (".git/hooks", false), (".git/config", false)] {
            assert_eq!(WantedFile::new(file.as_ref(), &start()).matches("/w/.git/"), is_found, "{file}");
        }
    }
}
