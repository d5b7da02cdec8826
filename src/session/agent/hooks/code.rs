//! Works out what a command hook needs besides the session's grants: its own code, and the variables that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::run::Obstacle;
use crate::audit::is_secret_name;
use crate::claude::frames::{items, text};
use crate::claude::hooks::{Hook, Kind};
use crate::paths::{normalize, resolve};
use crate::planner::MODEL_VARIABLES;
use crate::planner::setup::{Finder, is_code, is_program, is_systems, named_files};
use crate::policy::{Places, Policy};
use crate::rule::Wildcard;
use crate::shell;

/// Variables that describe the caller's desktop or shell, or load code. They would mislead a program in a sandbox.
const OF_THE_HOST: &str = "PWD OLDPWD SHLVL TMPDIR TMP TEMP DISPLAY WAYLAND_DISPLAY TMUX* SSH_* GPG_* DBUS_* XDG_* LD_* \
    CORRAL_* *_PROXY *_proxy *KEY* *AUTH* *PASS* *SECRET* *TOKEN* *WEBHOOK* *_DSN";

/// What one hook needs.
#[derive(Default)]
pub struct Needs {
    /// Variables of the caller's, and those of its plugin.
    pub variables: BTreeMap<String, String>,
    /// The files that its code names and the sandbox does not show.
    pub unshown: Vec<PathBuf>,
    /// Its code names an address.
    pub uses_network: bool,
}

/// The variables that Claude Code gives this hook and not every other.
pub fn own_variables(hook: &Hook, places: &Places) -> BTreeMap<String, String> {
    let mut variables = hook.variables.clone();
    variables.insert("CLAUDE_PROJECT_DIR".into(), places.cwd.display().to_string());
    if let Some(root) = &hook.root {
        variables.insert("CLAUDE_PLUGIN_ROOT".into(), root.display().to_string());
    }
    if places.variable("CLAUDE_CONFIG_DIR").is_some() {
        variables.insert("CLAUDE_CONFIG_DIR".into(), places.claude_dir().display().to_string());
    }
    variables
}

/// The program and arguments of a hook. Without `args` it is a line for the shell.
pub fn argv(hook: &Hook, places: &Places) -> Result<Vec<String>, Obstacle> {
    let command = text(&hook.handler, "command");
    if hook.handler["args"].is_null() {
        let shell = if hook.handler["shell"] == "bash" { "/bin/bash" } else { "/bin/sh" };
        // The CLI fills these in itself, so they work between single quotes too.
        let mut line = command.to_owned();
        for (name, value) in own_variables(hook, places).iter().filter(|(name, _)| name.starts_with("CLAUDE_PLUGIN_")) {
            if value.chars().all(|c| c.is_ascii_alphanumeric() || "/._-@+".contains(c)) {
                line = line.replace(&format!("${{{name}}}"), value);
            }
        }
        return Ok(vec![shell.into(), "-c".into(), line]);
    }
    let variables = own_variables(hook, places);
    let mut argv = Vec::new();
    for word in [command].into_iter().chain(items(&hook.handler, "args").iter().filter_map(Value::as_str)) {
        let mut word = word.to_owned();
        for (name, value) in &variables {
            word = word.replace(&format!("${{{name}}}"), value);
        }
        while let Some((before, rest)) = word.split_once("${user_config.") {
            let (key, after) = rest.split_once('}').unwrap_or((rest, ""));
            let value = variables.get(&format!("CLAUDE_PLUGIN_OPTION_{}", key.to_uppercase()));
            let value = value
                .filter(|value| !value.contains("${"))
                .ok_or(format!("its plugin's option `{key}` is not set in settings"))?;
            word = [before, value, after].concat();
        }
        argv.push(word);
    }
    Ok(argv)
}

/// The caller's places, with the variables that the hook would have outside the sandbox.
fn as_outside(hook: &Hook, policy: &Policy, places: &Places) -> Places {
    let mut places = places.clone();
    let set = policy.env.set.iter().map(|(name, value)| (name.clone(), value.value.clone()));
    let variables: Vec<_> = set.chain(own_variables(hook, &places)).collect();
    places.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    places
}

fn names_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|name| name.len() > 1)
}

/// The existing paths that a hook's command names, with the programs that it finds on `PATH`.
fn named_paths(argv: &[String], places: &Places) -> BTreeSet<PathBuf> {
    let quoted = |word: &str| format!("'{}'", word.replace('\'', "'\\''"));
    let mut line = argv.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
    if let [_, option, script] = argv
        && option == "-c"
    {
        // The analysis knows the variables that a line sets itself.
        let known = names_in(script)
            .filter(|name| *name != "PATH")
            .filter_map(|name| Some((name, places.variable(name)?.to_str()?)));
        line = known.map(|(name, value)| format!("{name}={}\n", quoted(value))).chain([script.clone()]).collect();
    }
    let mut paths = BTreeSet::from_iter(named_files(&argv.join("\n"), &places.cwd, places));
    for command in shell::analyze(&line, &places.cwd, &places.home).commands {
        let directory = command.likely_cwd().unwrap_or(&places.cwd);
        let prefixed = command.assignments.iter().map(|it| &it.value).filter(|_| !command.words.is_empty());
        for value in command.words.iter().chain(prefixed).flat_map(shell::Word::values) {
            paths.insert(normalize(&directory.join(value.rsplit_once('=').map_or(&**value, |(_, path)| path))));
        }
        if !command.program().is_empty() && !command.program().contains('/') {
            let searched = places.variable("PATH").into_iter().flat_map(std::env::split_paths);
            paths.extend(
                searched
                    .map(|directory| directory.join(command.program()))
                    .find(|path| path.is_absolute() && is_program(path)),
            );
        }
    }
    paths.retain(|path| path.exists() && !path.starts_with("/dev") && !path.starts_with("/proc"));
    paths
}

/// The scripts that a hook's command names.
pub fn scripts_of(hook: &Hook, policy: &Policy, places: &Places) -> Vec<PathBuf> {
    let places = as_outside(hook, policy, places);
    let argv = argv(hook, &places).ok().filter(|_| hook.kind() == Kind::Command).unwrap_or_default();
    // An installed package is for its package manager to replace.
    let is_installed = |path: &Path| path.iter().any(|name| name == "node_modules" || name == ".venv");
    named_paths(&argv, &places)
        .into_iter()
        .filter(|path| path.is_file() && is_code(path) && !is_installed(path))
        .collect()
}

fn holds_code(directory: &Path) -> bool {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten().take(200).map(|entry| entry.path());
    entries.into_iter().any(|path| is_code(&path) || path.ends_with("pyproject.toml") || path.ends_with("package.json"))
}

/// Adds a hook's code to the set-up of `policy`.
pub fn show(hook: &Hook, policy: &mut Policy, places: &Places) -> Result<Needs, Obstacle> {
    let outside = as_outside(hook, policy, places);
    let argv = argv(hook, places)?;
    let mut needs = Needs { variables: own_variables(hook, places), ..Needs::default() };
    let mut finder = Finder::new(policy, &outside, "a hook");
    let mut texts = vec![argv.join(" ")];
    if let Some(root) = &hook.root {
        finder.follow(root).and_then(|real| finder.show_directory(&real))?;
    }
    // Scripts there load each other, by ways that no search would find.
    let usual = places.claude_dir().join("hooks");
    if usual.is_dir() {
        let _ = finder.follow(&usual).and_then(|real| finder.show_directory(&real));
    }
    for path in named_paths(&argv, &outside) {
        if path.is_dir() {
            if holds_code(&path) {
                let _ = finder.follow(&path).and_then(|real| finder.show_directory(&real));
            }
        } else if is_code(&path) {
            let real = finder.show_program(&path)?;
            if !is_systems(&real) {
                let named = finder.show_named_in(&real);
                texts.extend(named.texts);
                needs.unshown.extend(named.unshown);
            }
        } else if !(finder.is_visible(&resolve(&path)) || finder.is_claudes(&path)) || finder.show_file(&path).is_err()
        {
            needs.unshown.push(path);
        }
    }
    policy.setup = finder.setup;

    needs.uses_network = texts.iter().any(|text| text.contains("://"));
    for name in texts.iter().flat_map(|text| names_in(text)) {
        if let Some(value) = places.variable(name).and_then(|value| value.to_str())
            && may_pass(policy, name, value)
        {
            needs.variables.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
    }
    Ok(needs)
}

/// A guard that is switched on by a variable must find it. One that needs a secret gets it through `env.pass`.
fn may_pass(policy: &Policy, name: &str, value: &str) -> bool {
    let has_password = value.contains("://") && value.contains('@');
    let is_secret = is_secret_name(name) || MODEL_VARIABLES.contains(&name) || has_password;
    let is_hosts = OF_THE_HOST.split_whitespace().any(|pattern| Wildcard::new(pattern).matches(name));
    let is_barred = policy.env.denies(name) || policy.bounds.excludes_variable(name).is_some();
    !(is_secret || is_hosts || is_barred)
}
