//! Works out what a command hook needs besides the session's grants: its own code, and the variables that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::answer::Obstacle;
use crate::audit::Redactor;
use crate::audit::secret_names::has_secret_word;
use crate::claude::hook_handler::{CommandHook, Shell};
use crate::claude::hooks::Hook;
use crate::claude::layers::Layered;
use crate::paths::normalize;
use crate::planner::MODEL_VARIABLES;
use crate::planner::setup::{Finder, HookCode, is_code, is_program};
use crate::policy::{Places, Policy, Setup};
use crate::rule::Wildcard;
use crate::shell;

/// Variables that describe the caller's desktop or shell, or load code. They would mislead a program in a sandbox.
const OF_THE_HOST: &str = "PWD OLDPWD SHLVL TMPDIR TMP TEMP DISPLAY WAYLAND_DISPLAY TMUX* SSH_* GPG_* DBUS_* LD_* \
    XDG_RUNTIME_DIR XDG_CACHE_HOME CORRAL_* *_PROXY *_proxy";
/// The variables by which an interpreter finds a hook's modules.
const MODULE_PATHS: [&str; 4] = ["PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB"];

/// What one hook needs of its sandbox.
#[derive(Debug, Default)]
pub struct Needs {
    pub setup: Setup,
    pub code: HookCode,
    /// Variables of the caller's, and those of its plugin.
    pub variables: BTreeMap<String, String>,
    /// The secrets that its code reads and that it does not get.
    pub withheld_variables: Vec<String>,
    /// The ports of the host's loopback in the URLs that it names.
    pub ports: BTreeSet<u16>,
    /// The inode of each tree that is shown. A mount keeps a file that an editor has replaced.
    inodes: Vec<(PathBuf, Option<u64>)>,
}

impl Needs {
    /// Whether a sandbox that was built for `other` serves.
    pub fn is_met_by(&self, other: &Self) -> bool {
        self.inodes == other.inodes
            && self.setup.links == other.setup.links
            && self.code.withheld == other.code.withheld
            && self.code.logs == other.code.logs
            && self.ports == other.ports
    }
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
    let CommandHook { command, arguments, shell } = hook.command().ok_or("it has no command")?;
    let Some(arguments) = arguments else {
        let shell = if *shell == Shell::Bash { "/bin/bash" } else { "/bin/sh" };
        // The CLI fills these in itself, so they work between single quotes too.
        let mut line = command.to_owned();
        for (name, value) in own_variables(hook, places).iter().filter(|(name, _)| name.starts_with("CLAUDE_PLUGIN_")) {
            if value.chars().all(|c| c.is_ascii_alphanumeric() || "/._-@+".contains(c)) {
                line = line.replace(&format!("${{{name}}}"), value);
            }
        }
        return Ok(vec![shell.into(), "-c".into(), line]);
    };
    let variables = own_variables(hook, places);
    let mut argv = Vec::new();
    for word in [command].into_iter().chain(arguments) {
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
fn as_outside(hook: &Hook, layered: &Layered, places: &Places) -> Places {
    let mut outside = places.clone();
    let of_settings =
        layered.obeyed().flat_map(|settings| settings.variables()).map(|(name, value)| (name.to_owned(), value));
    outside.env.extend(of_settings.chain(own_variables(hook, places)).map(|(name, value)| (name.into(), value.into())));
    outside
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
    let mut paths = BTreeSet::new();
    for command in shell::analyze(&line, &places.cwd, &places.home).commands {
        let directory = command.likely_cwd().unwrap_or(&places.cwd);
        let prefix = if command.words.is_empty() { &[][..] } else { &command.assignments };
        let prefixed = prefix.iter().map(|assignment| &assignment.value);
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

/// A hook's scripts, with the modules beside them that they name.
pub fn scripts_of(hook: &Hook, layered: &Layered, places: &Places) -> Vec<PathBuf> {
    let Ok(needs) = needs(hook, &layered.policy, layered, places) else { return Vec::new() };
    // An installed package is for its package manager to replace.
    let is_installed = |path: &Path| path.iter().any(|name| name == "node_modules" || name == ".venv");
    needs.code.scripts.into_iter().filter(|path| !is_installed(path)).collect()
}

fn holds_code(directory: &Path) -> bool {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten().take(200).map(|entry| entry.path());
    entries.into_iter().any(|path| is_code(&path) || path.ends_with("pyproject.toml") || path.ends_with("package.json"))
}

/// Looks at a hook's code as it is now. `policy` is the session's, as it was at launch.
pub fn needs(hook: &Hook, policy: &Policy, layered: &Layered, places: &Places) -> Result<Needs, Obstacle> {
    let argv = argv(hook, places)?;
    let policy = policy.without_untrusted();
    let outside = as_outside(hook, layered, places);
    let mut finder = Finder::new(&policy, &outside, "a hook");
    let mut variables = own_variables(hook, places);
    if let Some(root) = &hook.root {
        finder.follow(root).and_then(|real| finder.show_directory(&real))?;
    }
    let mut directories = vec![places.claude_dir().join("hooks")];
    for name in MODULE_PATHS {
        let Some(value) = outside.variable(name).and_then(|value| value.to_str()) else { continue };
        directories.extend(std::env::split_paths(value).filter(|directory| directory.is_absolute()));
        variables.insert(name.to_owned(), value.to_owned());
    }
    let mut scripts = Vec::new();
    for path in named_paths(&argv, &outside) {
        if path.is_dir() && holds_code(&path) {
            directories.push(path);
        } else if path.is_file() && is_code(&path) {
            scripts.push(finder.show_program(&path)?);
        }
    }
    for directory in directories.iter().filter(|directory| directory.is_dir()) {
        // Where that is refused, the hook fails on a file in it.
        let _ = finder.follow(directory).and_then(|real| finder.show_directory(&real));
    }
    let code = finder.show_hook_code(&argv.join(" "), scripts);

    let mut needs = Needs { variables, ports: loopback_ports(&code.text, &policy), ..Needs::default() };
    for name in code.words.iter() {
        let Some(value) = outside.variable(name).and_then(|value| value.to_str()) else { continue };
        let is_barred = policy.env.denies(name) || policy.bounds.excludes_variable(name).is_some();
        if OF_THE_HOST.split_whitespace().any(|pattern| Wildcard::new(pattern).matches(name))
            || MODEL_VARIABLES.contains(&name)
        {
            continue;
        }
        if !is_barred && !is_secret(name, value) {
            needs.variables.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        } else if ["$", "${", "env.", "environ[\"", "environ['", "get(\"", "get('", "getenv(\"", "getenv('"]
            .iter()
            .any(|lookup| code.text.contains(&format!("{lookup}{name}")))
        {
            needs.withheld_variables.push(name.to_owned());
        }
    }
    needs.setup = finder.setup;
    needs.setup.git_keys.extend(code.words.iter().filter(|word| word.contains('.')).map(str::to_lowercase));
    let inode = |path: &Path| path.metadata().ok().map(|metadata| metadata.ino());
    needs.inodes = needs.setup.trees.iter().map(|tree| (tree.value.clone(), inode(&tree.value))).collect();
    Ok(Needs { code, ..needs })
}

fn loopback_ports(text: &str, policy: &Policy) -> BTreeSet<u16> {
    let mut ports = BTreeSet::new();
    for start in ["http://localhost:", "http://127.0.0.1:"] {
        for rest in text.split(start).skip(1) {
            ports.extend(rest.split(|c: char| !c.is_ascii_digit()).next().and_then(|port| port.parse::<u16>().ok()));
        }
    }
    ports.retain(|port| *port >= 1024 && policy.bounds.excludes_host_port(*port).is_none());
    ports
}

fn is_secret(name: &str, value: &str) -> bool {
    has_secret_word(name) || Redactor::default().text(value) != value
}
