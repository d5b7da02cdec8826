//! The front matter of skills, commands and agents: its hooks, and the keys that would widen the policy.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::super::layers::{Layered, Project, Standing};
use super::{Hook, Scope};
use crate::policy::{Note, NoteKind, Origin, Places, SettingSource, Source};

/// How deep commands and agents are looked for, and how many files are read below one directory.
const DEEPEST: usize = 8;
const MOST_FILES: usize = 10_000;

/// A skill, command or agent whose front matter has hooks.
pub struct Definition {
    pub source: Source,
    pub scope: Scope,
    /// The directory of a skill.
    root: Option<PathBuf>,
    /// The value of `hooks`, or why it cannot be read.
    pub hooks: Result<Value, String>,
}

impl Definition {
    pub(super) fn hooks(&self, standing: Standing, places: &Places) -> Vec<Hook> {
        let file = Path::new(&self.source.name);
        let mut hooks = match &self.hooks {
            Ok(hooks) => super::read(file, hooks, standing, places),
            Err(cause) => vec![Hook::unreadable(file, standing, format!("its front matter cannot be read: {cause}"))],
        };
        if let Scope::Agent(name) = &self.scope {
            return for_agent(name, hooks);
        }
        for hook in &mut hooks {
            hook.scope = self.scope.clone();
            hook.root.clone_from(&self.root);
        }
        hooks
    }
}

/// Ties hooks to an agent. Where that is a subagent, its `Stop` is a `SubagentStop`.
pub(super) fn for_agent(name: &str, hooks: Vec<Hook>) -> Vec<Hook> {
    let mut scoped = Vec::new();
    for mut hook in hooks {
        hook.scope = Scope::Agent(name.to_owned());
        if hook.event == "Stop" {
            scoped.push(Hook { event: "SubagentStop".into(), matcher: name.to_owned(), ..hook.clone() });
        }
        scoped.push(hook);
    }
    scoped
}

/// The definitions of a project and of `others`, each with the directory that has it in its `.claude`.
pub fn of_project(project: &Project, others: &[PathBuf]) -> Vec<(PathBuf, Definition)> {
    let owners: BTreeSet<_> = project.directories.iter().chain([&project.root]).chain(others).collect();
    let mut definitions = Vec::new();
    for owner in owners {
        definitions.extend(below(&owner.join(".claude")).into_iter().map(|definition| (owner.clone(), definition)));
    }
    definitions
}

/// The definitions in a directory that is laid out as `.claude` is.
pub(super) fn below(directory: &Path) -> Vec<Definition> {
    let mut definitions = skills(&directory.join("skills"));
    definitions.extend(commands(&directory.join("commands")));
    for (file, _) in markdown_files(&directory.join("agents")) {
        let Some((source, name, hooks)) = read(&file) else { continue };
        let name = name.unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into_owned());
        definitions.push(Definition { source, scope: Scope::Agent(name), root: None, hooks });
    }
    definitions
}

/// The skill that `directory` is, and those in it.
pub(super) fn skills(directory: &Path) -> Vec<Definition> {
    let inside = std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut definitions = Vec::new();
    for root in inside.take(MOST_FILES).chain([directory.to_owned()]) {
        let Some((source, name, hooks)) = read(&root.join("SKILL.md")) else { continue };
        let names = [root.file_name().unwrap_or_default().to_string_lossy().into_owned()].into_iter().chain(name);
        definitions.push(Definition { source, scope: Scope::Skill(names.collect()), root: Some(root), hooks });
    }
    definitions
}

/// The command that `path` is, or those below it.
pub(super) fn commands(path: &Path) -> Vec<Definition> {
    let mut definitions = Vec::new();
    for (file, mut names) in markdown_files(path) {
        let Some((source, name, hooks)) = read(&file) else { continue };
        if names.last().is_some_and(|last| last == "SKILL") {
            names.pop();
        }
        let names = [names.join(":")].into_iter().chain(name);
        definitions.push(Definition { source, scope: Scope::Skill(names.collect()), root: None, hooks });
    }
    definitions
}

/// Each with the names that lead to it from `top`, without the last one's ending. Links are followed, as by the CLI.
pub fn markdown_files(top: &Path) -> Vec<(PathBuf, Vec<String>)> {
    let stem = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    if top.is_file() {
        return vec![(top.to_owned(), vec![stem(top)])];
    }
    let mut files = Vec::new();
    let mut pending = vec![(top.to_owned(), Vec::new())];
    let mut budget = MOST_FILES;
    while let Some((directory, names)) = pending.pop() {
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten().take(budget) {
            budget -= 1;
            let path = entry.path();
            if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md")) {
                files.push((path.clone(), [names.clone(), vec![stem(&path)]].concat()));
            } else if names.len() < DEEPEST && path.is_dir() {
                pending.push((path, [names.clone(), vec![entry.file_name().to_string_lossy().into_owned()]].concat()));
            }
        }
    }
    files
}

/// A file's text, `name` and `hooks`, if it has hooks.
fn read(file: &Path) -> Option<(Source, Option<String>, Result<Value, String>)> {
    let text = String::from_utf8_lossy(&crate::git::read(file)?).into_owned();
    let (name, hooks) = parse(&text)?;
    Some((Source { name: file.display().to_string(), path: None, text }, name, hooks))
}

fn parse(text: &str) -> Option<(Option<String>, Result<Value, String>)> {
    let hooks = value_of(text, "hooks")?;
    let name = value_of(text, "name").and_then(|name| name.ok()?.as_str().map(str::to_owned));
    Some((name, hooks))
}

/// The value of one key in a file's front matter, if it has that key.
fn value_of(text: &str, key: &str) -> Option<Result<Value, String>> {
    let mut lines = text.trim_start_matches('\u{feff}').lines();
    lines.next().filter(|first| first.trim_end() == "---")?;
    let lines: Vec<_> = lines.take_while(|line| !line.starts_with("---")).collect();
    if !lines.iter().any(|line| line.contains(key)) {
        return None;
    }
    let yaml = |text: String| serde_saphyr::from_str::<Value>(&text).map_err(|error| error.to_string());
    // The CLI forgives a description that is not YAML, such as one with a colon. So the key is tried alone, too.
    let value = yaml(lines.join("\n")).or_else(|_| yaml(block(&lines, key))).map(|keys| keys[key].clone());
    Some(value).filter(|value| *value != Ok(Value::Null))
}

/// The files of the user and of the project that have `key` in their front matter, with its value. `parts` are the
/// directories of `.claude` to look in.
fn with_key(key: &str, parts: &[&str], layered: &Layered, places: &Places) -> Vec<(Origin, Value)> {
    let sources = &layered.policy.permissions.setting_sources.value;
    let mut tops = BTreeSet::new();
    tops.extend(sources.contains(&SettingSource::User).then(|| places.claude_dir()));
    if sources.contains(&SettingSource::Project) {
        tops.extend(Project::of(places).directories.iter().map(|directory| directory.join(".claude")));
    }
    let mut found = Vec::new();
    for (file, _) in tops.iter().flat_map(|top| parts.iter().flat_map(|part| markdown_files(&top.join(part)))) {
        let text = String::from_utf8_lossy(&crate::git::read(&file).unwrap_or_default()).into_owned();
        if let Some(Ok(value)) = value_of(&text, key) {
            found.push((Origin { file: file.display().to_string().into(), line: None }, value));
        }
    }
    found
}

/// Names each MCP server that an agent's file defines.
pub fn refused_servers(layered: &Layered, places: &Places) -> Vec<Note> {
    let mut notes = Vec::new();
    for (origin, servers) in with_key("mcpServers", &["agents"], layered, places) {
        for name in servers.as_array().into_iter().flatten().filter_map(Value::as_object).flat_map(|it| it.keys()) {
            let message = format!(
                "mcpServers: Claude Code would start {name} itself, past the gateway. Add it with `corral claude mcp add`, and give only its name here"
            );
            notes.push(Note { kind: NoteKind::Dropped, origin: origin.clone(), message });
        }
    }
    notes
}

/// Names each key by which a file would have approved calls.
pub fn refused_approvals(layered: &Layered, places: &Places) -> Vec<Note> {
    let mut notes = Vec::new();
    for (origin, _) in with_key("allowed-tools", &["skills", "commands"], layered, places) {
        let message = "allowed-tools: it approves nothing, since the model can invoke a skill unasked".into();
        notes.push(Note { kind: NoteKind::Dropped, origin, message });
    }
    for (origin, mode) in with_key("permissionMode", &["agents"], layered, places) {
        if mode == "bypassPermissions" {
            let message = "permissionMode: an agent's mode can only be stricter than the session's".into();
            notes.push(Note { kind: NoteKind::Dropped, origin, message });
        }
    }
    notes
}

/// The lines of one key at the top level.
fn block(lines: &[&str], key: &str) -> String {
    let is_key =
        |line: &str| line.split_once(':').is_some_and(|(name, _)| name.trim_end().trim_matches(['"', '\'']) == key);
    let mut rest = lines.iter().copied().skip_while(|line| !is_key(line));
    let Some(first) = rest.next() else { return "{}".into() };
    let inside = rest.take_while(|line| line.is_empty() || line.starts_with([' ', '\t', '#', '-']));
    [first].into_iter().chain(inside).collect::<Vec<_>>().join("\n").replace('\t', "  ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hooks_are_read_however_the_file_was_saved() {
        let clean =
            "---\nname: é\ndescription: d\nhooks:\n  Stop:\n    - hooks:\n        - type: command\n---\nhooks: x";
        let expected = Some((Some("é".to_owned()), Ok(json!({"Stop": [{"hooks": [{"type": "command"}]}]}))));
        for text in [
            clean.to_owned(),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace("description: d", "description: Use when: it's [late"),
            clean.replace("  ", "\t"),
        ] {
            assert_eq!(parse(&text), expected, "{text}");
        }
        assert_eq!(parse("---\ndescription: About hooks: all\n---\nhooks: x"), None);
        assert!(parse("---\nhooks:\n  Stop: [\n---").unwrap().1.is_err());
    }
}
