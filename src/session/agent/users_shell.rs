//! Gives an agent's commands the user's aliases and functions, and their `CLAUDE_ENV_FILE`.
//!
//! The start-up files are read in a sandbox of their own, with no network and nothing that a job could have written.
//! Only definitions come out of it, so what they export stays there.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use super::super::outside::Outside;
use super::super::{Error, Session};
use super::Agent;
use crate::audit::{NoticeKind, Redactor};
use crate::paths::resolve;
use crate::planner::setup::{self, Finder};
use crate::planner::{self, Machine, View};
use crate::policy::{Places, Policy, SYSTEM_DIRS, SettingSource, Sourced};
use crate::printing::shell_word;
use crate::sandbox::Program;
use crate::sandbox::stub::ShellRequest;
use crate::shell::{self, Gap};
use crate::wire::waiting::Wait;

/// The CLI gives up on its snapshot after ten seconds.
const PATIENCE: Duration = Duration::from_secs(8);
const MOST_FILES: usize = 256;
const LONGEST_OUTPUT: u64 = 8 << 20;
const ENV_FILE: &str = "CLAUDE_ENV_FILE";

struct Shell {
    start_up_files: &'static [&'static str],
    /// Prints each function and alias to descriptor 3, each ended by a zero. Completions are left out.
    listing: &'static str,
    /// What must be set while the definitions are read.
    options: &'static str,
}

const BASH: Shell = Shell {
    start_up_files: &[".bashrc", ".bash_profile", ".bash_login", ".profile"],
    listing: r#"source ~/.bashrc
        for name in $(compgen -A function); do [[ $name == _[^_]* ]] || { declare -f "$name"; printf '\0'; } >&3; done
        for name in "${!BASH_ALIASES[@]}"; do { alias -- "$name"; printf '\0'; } >&3; done"#,
    options: "shopt -s expand_aliases extglob\n",
};
const ZSH: Shell = Shell {
    start_up_files: &[".zshrc", ".zshenv", ".zprofile", ".zlogin"],
    listing: r#"source ~/.zshrc
        for name in ${(k)functions}; do [[ $name == _[^_]* ]] || { typeset -f -- $name; printf '\0'; } >&3; done
        for name in ${(k)aliases}; do { alias -L -- $name; printf '\0'; } >&3; done"#,
    // Rules would not take `=rm` for `rm`.
    options: "setopt no_equals\n",
};

fn is_users_own(policy: &Policy) -> bool {
    !policy.locked && policy.permissions.setting_sources.value.contains(&SettingSource::User)
}

/// The user's shell, if that is zsh and a job has it.
pub fn zsh(session: &Session) -> Option<&str> {
    let env = &session.launch.request.env;
    let policy = &session.policies.first;
    let shell = env.get("CLAUDE_CODE_SHELL").or(env.get("SHELL")).filter(|shell| shell.ends_with("/zsh"))?;
    let real = resolve(shell.as_ref());
    let is_shown = SYSTEM_DIRS.iter().any(|system| real.starts_with(system)) || policy.setup.shows(&real);
    (is_users_own(policy) && is_shown && real.exists()).then_some(shell)
}

/// Whether the CLI is saving the state of a shell, which each later command then starts from.
pub fn takes_snapshot(request: &ShellRequest) -> bool {
    let script = request.arguments.last().and_then(|script| script.to_str()).unwrap_or_default();
    // Each command ends by noting its directory.
    script.contains("SNAPSHOT_FILE=") && !script.trim_end().ends_with("-cwd")
}

/// The words that take the snapshot and add the user's definitions, which they read from the returned file.
pub async fn add_definitions(agent: &Agent, request: &ShellRequest) -> Result<(Vec<OsString>, File), Error> {
    let session = &agent.session;
    let shell = if request.name == "zsh" { &ZSH } else { &BASH };
    let mut text = shell.options.to_owned();
    if is_users_own(&session.policies.first) {
        match definitions(session, &request.name, shell).await {
            Ok(definitions) => text += &definitions,
            Err(error) => left_out(session, "your aliases and functions", &error.to_string()),
        }
    }
    text += &env_file(session);
    let mut argv: Vec<OsString> = [request.name.clone().into()].into_iter().chain(request.arguments.clone()).collect();
    let script = argv.pop().unwrap_or_default();
    argv.push(["{\n".into(), script, "\n} </dev/null\ncat >> \"$SNAPSHOT_FILE\"".into()].into_iter().collect());
    let as_file = || {
        let mut file = File::from(memfd_create("definitions", MemfdFlags::CLOEXEC)?);
        file.write_all(text.as_bytes())?;
        file.rewind().map(|()| file)
    };
    Ok((argv, as_file().map_err(Error::system("pass on your shell's definitions"))?))
}

fn left_out(session: &Session, what: &str, cause: &str) {
    session.log.notice(NoticeKind::Policy, format!("commands lack {what}: {cause}"));
}

/// The start-up files, the scripts that those name, and the hidden directories that they name.
fn needed_paths(session: &Session, shell: &Shell) -> Vec<PathBuf> {
    let places = session.places();
    let policy = &session.policies.first;
    let finder = Finder::new(policy, places, "");
    let outside = Outside::new(policy, places);
    let start_up: Vec<_> = shell.start_up_files.iter().map(|name| places.home.join(name)).collect();
    let mut waiting = start_up.clone();
    let mut found = Vec::new();
    while let Some(path) = waiting.pop().filter(|_| found.len() < MOST_FILES) {
        let real = resolve(&path);
        let is_dotted =
            path.strip_prefix(&places.home).is_ok_and(|below| below.as_os_str().as_encoded_bytes().starts_with(b"."));
        let is_wanted = real.is_file() || (real.is_dir() && is_dotted && !finder.holds_other_things(&real));
        let is_barred = finder.is_kept_out(&real) || policy.bounds.excludes_path(&real).is_some();
        if !is_wanted
            || found.contains(&path)
            || (!start_up.contains(&path) && (is_barred || finder.is_credential(&real)))
        {
            continue;
        }
        if is_barred || outside.could_write(&path) {
            if start_up.contains(&path) {
                left_out(
                    session,
                    &format!("what {} defines", path.display()),
                    "a job could have written it, or the ceiling does not show it",
                );
            }
            continue;
        }
        waiting.extend(setup::read_script(&real).into_iter().flat_map(|text| setup::spelled_paths(&text, places).read));
        found.push(path);
    }
    found
}

async fn definitions(session: &Session, name: &str, shell: &Shell) -> Result<String, Box<dyn std::error::Error>> {
    let paths = needed_paths(session, shell);
    if paths.is_empty() {
        return Ok(String::new());
    }
    let mut policy = session.policies.first.without_untrusted().into_owned();
    let origin = policy.permissions.setting_sources.origin.clone();
    policy.filesystem.allow_read = paths.into_iter().map(|value| Sourced { value, origin: origin.clone() }).collect();
    policy.filesystem.allow_write.clear();
    policy.network.unix_sockets.clear();
    let request = &session.launch.request;
    let outside = Outside::new(&session.policies.first, &request.places);
    policy.setup.trees.retain(|tree| !outside.could_write(&tree.value));
    let machine = Machine {
        places: &request.places,
        env: &request.env,
        private_home: None,
        frozen: &[],
        workspace: None,
        view: View::Live,
        has_broker: true,
    };
    let mut planned = planner::plan(&policy, &machine)?;
    // nvm refuses to load with it.
    planned.env.remove("NPM_CONFIG_PREFIX");
    let sandbox = session.sandboxes.begin(planned.plan, None, &[])?;
    session.sandboxes.finish(&sandbox)?;

    let script = format!("exec 3>&1 >/dev/null\n{}\nprintf '\\0' >&3; command env -0 >&3", shell.listing);
    // What a profile prints comes first.
    let script = format!("printf '\\0\\1\\0'; {script}");
    let argv = [name, "-l", "-c", &script].map(Into::into).into();
    let program = Program { argv, env: planned.env.into(), cwd: request.places.home.clone(), terminal: None };
    let mut output = File::from(memfd_create("definitions", MemfdFlags::CLOEXEC)?);
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    let process = sandbox.spawn(program, [nothing.as_fd(), output.as_fd(), nothing.as_fd()])?;
    let ended = tokio::time::timeout(PATIENCE, process.wait()).await;
    sandbox.end();
    ended.map_err(|_| format!("your start-up files took more than {} seconds", PATIENCE.as_secs()))?;
    output.rewind()?;
    let mut printed = Vec::new();
    output.take(LONGEST_OUTPUT).read_to_end(&mut printed)?;
    let printed = String::from_utf8_lossy(&printed);
    let (_, listed) = printed.split_once("\0\u{1}\0").ok_or("your start-up files ended the shell")?;
    let parts = if listed.starts_with('\0') { Some(("", listed)) } else { listed.split_once("\0\0") };
    let (definitions, variables) = parts.ok_or_else(|| io::Error::other("your start-up files ended the shell"))?;
    let redactor = Redactor::new(variables.split('\0').filter_map(|it| it.split_once('=')).chain(request.env.iter()));
    Ok(without_secrets(session, definitions, &redactor))
}

fn without_secrets(session: &Session, definitions: &str, redactor: &Redactor) -> String {
    let mut text = String::new();
    let mut dropped = Vec::new();
    for definition in definitions.split('\0').filter(|definition| !definition.is_empty()) {
        if redactor.text(definition) == definition {
            // One that cannot be read must not take the others with it.
            text += &format!("\\eval {} 2>/dev/null\n", shell_word(definition));
        } else {
            let named = definition.trim_start_matches("alias ").trim_start_matches("-- ");
            dropped.extend(named.split([' ', '=']).next());
        }
    }
    if !dropped.is_empty() {
        left_out(session, &dropped.join(", "), "each seems to hold a secret. Lend that under [credentials] instead");
    }
    text
}

/// The file that the caller names for the agent's commands. It runs among those, so it gets no more than they have.
fn env_file(session: &Session) -> String {
    let places = session.places();
    let policy = &session.policies.first;
    let Some(path) = session.launch.request.env.get(ENV_FILE).map(Path::new) else { return String::new() };
    let path = places.cwd.join(path);
    let real = resolve(&path);
    let is_barred = policy.locked
        || policy.bounds.excludes_path(&real).is_some()
        || policy.filesystem.deny_read.iter().any(|pattern| pattern.value.matches(&real))
        || Outside::new(policy, places).could_redirect(&path);
    let Some(bytes) = crate::git::read(&real).filter(|_| !is_barred) else {
        left_out(
            session,
            ENV_FILE,
            "it cannot be read, or the policy does not let a job read it. Use [env] in the policy",
        );
        return String::new();
    };
    let is_secret = |line: &str| {
        let name = line.trim_start().trim_start_matches("export ").split_once('=').map_or("", |(name, _)| name);
        policy.env.denies(name) || (session.log.redactor.text(line) != line && !policy.env.passes(name))
    };
    let mut text = String::new();
    for statement in statements(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'), places) {
        if statement.lines().any(is_secret) {
            let cause = "it seems to hold a secret. List its variable in env.pass";
            left_out(session, &format!("a statement of {ENV_FILE}"), cause);
        } else {
            text += &statement;
        }
    }
    text
}

/// Cuts a script at the ends of lines that leave no quote or block open.
fn statements(script: &str, places: &Places) -> Vec<String> {
    let mut all = vec![String::new()];
    for line in script.lines() {
        let Some(last) = all.last_mut() else { break };
        last.extend([line, "\n"]);
        let gap = shell::analyze(last, &places.cwd, &places.home).gap;
        if !line.ends_with('\\') && !matches!(gap, Some(Gap::Syntax(_) | Gap::TooLong)) {
            all.push(String::new());
        }
    }
    all
}
