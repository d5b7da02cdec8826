//! The command line: parses arguments, reads the environment, and prints.

mod allow;
mod audit;
mod check;
mod claude;
mod closing;
mod control;
mod daemon;
mod doctor;
mod init;
mod launch;
mod listings;
mod manuals;
mod mcp;
mod memory;
mod notify;
mod overlay;
mod policy;
mod prune;
mod trust;
mod undo;
mod watch;
mod why;

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::printing::printable_lines;
use crate::sandbox::programs;
use crate::session::{self, FAILED};

/// What a subcommand returns. An error is printed as it is, so it names its own cause and remedy.
type Outcome = Result<ExitCode, Box<dyn Error>>;

/// Hosts coding agents under one policy, a kernel sandbox and an audit trail.
#[derive(Parser)]
#[command(name = "corral", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Launch(launch::Command),
    /// Propose a policy for this project
    Init(init::Init),
    /// Grant a path, a host, a port or more, also to a running session
    Allow(allow::Allow),
    /// Say what a policy would do with a tool call, without running it
    Check(check::Check),
    /// Say which rule holds a path or a host, and what would change that
    Why(why::Why),
    /// Validate, inspect, compare and convert policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// List what a session changed, by tool call
    Changes(undo::Changes),
    /// Take back what a session changed
    Undo(undo::Undo),
    /// Show what a job changed in its copy-on-write workspace
    Diff(overlay::Diff),
    /// Bring those changes into the workspace, except for protected paths
    Apply(overlay::Apply),
    /// Throw those changes away
    Discard(overlay::Which),
    /// Let this workspace's settings files widen the policy, as they are now
    Trust(trust::Trust),
    /// Show or accept what agents have noted of this project
    Memory(memory::Memory),
    /// Log in to remote MCP servers
    #[command(subcommand)]
    Mcp(mcp::Command),
    /// Show and free old homes, caches, overlays and undo data
    Prune(prune::Prune),
    /// Check that this machine has what a sandbox needs
    Doctor(doctor::Doctor),
    /// Read the audit trail
    #[command(subcommand)]
    Audit(Box<audit::Command>),
    #[command(flatten)]
    Control(control::Command),
    #[command(flatten)]
    Manuals(manuals::Command),
}

/// The `--policy` option.
#[derive(clap::Args)]
struct PolicyChoice {
    /// A policy's name or path [default: workstation]
    #[arg(long, short, env = "CORRAL_POLICY", value_name = "POLICY")]
    policy: Option<String>,
}

impl PolicyChoice {
    fn get(&self) -> Option<&str> {
        self.policy.as_deref().filter(|choice| !choice.is_empty())
    }
}

/// Runs the `corral` program. One of Corral's other programs may have started it, under the name of a role.
pub fn corral() -> ExitCode {
    let mut arguments = std::env::args_os();
    let role = arguments.next().unwrap_or_default();
    match arguments.next() {
        Some(version) if programs::is_version_argument(&version) => {
            take_role(&role.to_string_lossy(), version, arguments.collect())
        }
        _ => command_line(),
    }
}

fn take_role(role: &str, version: OsString, arguments: Vec<OsString>) -> ExitCode {
    if let Err(mismatch) = programs::check_caller(programs::CORRAL, Some(version)) {
        if role == programs::SUPERVISOR {
            session::refuse_assignment(&mismatch);
        }
        return finish(Err(mismatch.into()), FAILED);
    }
    programs::set_name(role);
    match role {
        programs::SUPERVISOR => session::supervisor_main(),
        programs::CLAUDE => finish(launch::as_claude(arguments), FAILED),
        programs::DAEMON => finish(daemon::Daemon::parse_from([role.into()].into_iter().chain(arguments)).run(), 1),
        _ => finish(Err(format!("there is no role `{role}`").into()), FAILED),
    }
}

fn command_line() -> ExitCode {
    // Defining every other command would slow each launch down.
    match launch::Command::try_parse().map_or_else(|_| Cli::parse().command, Command::Launch) {
        Command::Launch(command) => finish(command.run(), FAILED),
        Command::Init(init) => finish(init.run(), 1),
        Command::Allow(allow) => finish(allow.run(), 1),
        Command::Prune(prune) => finish(prune.run(), 1),
        Command::Check(check) => finish(check.run(), 1),
        Command::Why(why) => finish(why.run(), 1),
        Command::Policy(command) => finish(command.run(), 1),
        Command::Changes(changes) => finish(changes.run(), 1),
        Command::Undo(undo) => finish(undo.run(), 1),
        Command::Diff(diff) => finish(diff.run(), 1),
        Command::Apply(apply) => finish(apply.run(), 1),
        Command::Discard(which) => finish(which.discard(), 1),
        Command::Memory(memory) => finish(memory.run(), 1),
        Command::Mcp(command) => finish(command.run(), 1),
        Command::Doctor(doctor) => finish(doctor.run(), 1),
        Command::Control(command) => finish(command.run(), 1),
        Command::Manuals(command) => finish(command.run(), 1),
        Command::Trust(trust) => finish(trust.run(), 1),
        Command::Audit(command) => finish(command.run(), 1),
    }
}

/// Prints an error, and turns it into the status `failure`.
fn finish(outcome: Outcome, failure: u8) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        // Whoever closed the pipe has read all that they wanted.
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            let _ = writeln!(io::stderr(), "corral: {}", printable_lines(&error.to_string()));
        }
        ExitCode::from(failure)
    })
}

/// A table for people. Its cells are made safe for a terminal.
fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| crate::printing::printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
