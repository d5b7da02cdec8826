//! What `corral claude` needs to stand in for `claude`: its arguments with no `--`, and its subcommands.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use super::Outcome;
use crate::claude::layers::{self, Layered};
use crate::claude::sdk_options::SdkOptions;
use crate::planner::Environment;
use crate::policy::{McpTransport, Places, Policy, Sources};
use crate::printing::printable;
use crate::session::{self, Outside};

/// They change the user's own set-up, and run no agent and no server.
const SETTING_UP: &str = "auth auto-mode install mcp plugin plugins setup-token update upgrade";
const IN_BACKGROUND: &str = "agents attach kill logs respawn rm stop";
const UNCONFINED: &str = "accept-program doctor gateway remote-control ultrareview";

/// Refuses a short flag that could be Corral's or Claude Code's.
pub fn check_ambiguity(arguments: &[String], places: &Places) -> Result<(), String> {
    let names_policy = |word: &String| {
        let is_file = |path: std::path::PathBuf| word.ends_with(".toml") && path.is_file();
        places.policy_names().contains(word) || places.policy_path(word, &places.cwd).is_some_and(is_file)
    };
    match arguments {
        [flag, word, ..] if flag == "-p" && names_policy(word) => {
            Err(format!("`-p {word}` could be a policy or a prompt. Write `--policy {word}`, or `--print {word}`"))
        }
        [flag, ..] if flag == "-d" => Err("`-d` could mean two things. Write `--detach`, or `--debug`".into()),
        _ => Ok(()),
    }
}

/// Runs the subcommand that `arguments` start with, if they do.
pub fn subcommand(arguments: &[String], choice: Option<&str>, places: &Places) -> Option<Outcome> {
    let words: Vec<_> = arguments.iter().map(String::as_str).collect();
    let name = words.first()?;
    let is_among = |names: &str| names.split(' ').any(|listed| listed == *name);
    if ![SETTING_UP, IN_BACKGROUND, UNCONFINED].into_iter().any(is_among) {
        return None;
    }
    let refuse = |reason: &str| Err(format!("Corral does not run `claude {}`: {reason}", words.join(" ")).into());
    let run = || -> Outcome {
        let options = SdkOptions { is_for_agent: true, ..SdkOptions::default() };
        let sources = Sources::load(choice, places)?;
        let policy = layers::effective(&sources, places, &options)?.policy;
        match words[..] {
            _ if is_among(IN_BACKGROUND) => refuse("those sessions run unconfined. Use `--detach` and `corral list`"),
            _ if is_among(UNCONFINED) => refuse("it would start programs outside the sandbox. Use plain `claude`"),
            ["mcp", _, "-h" | "--help"] => run_outside(&policy, places, &words),
            ["mcp", "list"] => list_servers(&session::layers_here(&sources, places)?, None),
            ["mcp", "get", server] => list_servers(&session::layers_here(&sources, places)?, Some(server)),
            ["mcp", "login" | "logout", ..] => refuse("sessions use the login of `corral mcp login`"),
            ["mcp", "add" | "add-json" | "add-from-claude-desktop" | "remove" | "reset-project-choices", ..] => {
                run_outside(&policy, places, &words)
            }
            ["mcp", other, ..] if !["-h", "--help"].contains(&other) => {
                refuse("it would run tools or servers unconfined")
            }
            ["plugin" | "plugins", other, ..] if !manages_plugins(other) => refuse("it could run a plugin unconfined"),
            _ => run_outside(&policy, places, &words),
        }
    };
    Some(run())
}

fn manages_plugins(verb: &str) -> bool {
    "-h --help details disable enable i init install list marketplace prune remove uninstall update validate"
        .split(' ')
        .any(|known| known == verb)
}

fn run_outside(policy: &Policy, places: &Places, words: &[&str]) -> Outcome {
    let executable = session::find_cli(&Environment::of(places))?;
    let mut command = Outside::new(policy, places).program(&[&executable.to_string_lossy()])?;
    // The directory says which project a change is for.
    Err(command.args(words).current_dir(&places.cwd).exec().into())
}

/// Plain Claude Code would start each one to see whether it works.
fn list_servers(Layered { policy, notes, .. }: &Layered, wanted: Option<&str>) -> Outcome {
    for note in notes.iter().filter(|note| note.origin.file.ends_with(".mcp.json")) {
        writeln!(io::stderr(), "corral: {}", printable(&note.to_string()))?;
    }
    let mut rows = Vec::new();
    for (name, server) in policy.mcp.iter().filter(|(name, _)| wanted.is_none_or(|wanted| wanted == *name)) {
        let Some(transport) = &server.transport else { continue };
        let target = match &transport.value {
            McpTransport::Stdio { command, args } => format!("{command} {}", args.join(" ")),
            McpTransport::Http { url, .. } => url.clone(),
        };
        rows.push([name.clone(), target, transport.origin.file.to_string()]);
    }
    if let Some(name) = wanted.filter(|_| rows.is_empty()) {
        return Err(format!(
            "a session here has no MCP server named {name}. `corral claude mcp list` shows those it has"
        )
        .into());
    }
    writeln!(io::stdout(), "{}", super::table(["SERVER", "RUNS", "FROM"], rows))?;
    Ok(ExitCode::SUCCESS)
}
