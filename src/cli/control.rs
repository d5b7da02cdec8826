//! The commands that control a daemon's sessions, over D-Bus.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};
use zbus::OwnedObjectPath;

use super::listings::{approval_table, session_table};
use super::{Outcome, notify, watch};
use crate::daemon::client::{Bus, Client, Listed, system_daemon_is_installed};
use crate::daemon::rows::SessionRow;
use crate::printing::{printable_json, printable_lines};

const ID_DIGITS: usize = 16;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the daemon's sessions
    Ps {
        /// Also those that have ended lately
        #[arg(long, short)]
        all: bool,
        #[command(flatten)]
        how: How,
    },
    /// Print a detached session's output
    Logs {
        /// Go on until the session ends
        #[arg(long, short)]
        follow: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Show sessions, denials and questions as they come, and answer the questions
    Watch(How),
    /// Put questions to the desktop as notifications, until stopped
    Notify(How),
    /// List the questions that wait for an answer
    Approvals(How),
    /// Allow what a question asks
    Approve {
        /// The question's id, from `corral approvals`
        id: String,
        /// Also allow the same for the rest of the session, unless the rule is in `ask_other`
        #[arg(long)]
        session: bool,
        #[command(flatten)]
        how: How,
    },
    /// Deny what a question asks
    Deny {
        /// The question's id, from `corral approvals`
        id: String,
        #[command(flatten)]
        how: How,
    },
    /// Give an agent another prompt
    Send {
        #[command(flatten)]
        target: Target,
        prompt: String,
    },
    /// End an agent's current turn
    Interrupt(Target),
    /// Switch an agent's permission mode
    Mode {
        #[command(flatten)]
        target: Target,
        mode: String,
        /// Override the mode for this MCP server only: default, auto, or none to clear it
        #[arg(long, value_name = "SERVER")]
        mcp: Option<String>,
    },
    /// Freeze every process of a session
    Pause(Target),
    /// Let a paused session go on
    Resume(Target),
    /// End a session, and wait for that
    Stop(Target),
    /// Have the daemon load its policies again
    Reload(How),
}

#[derive(clap::Args)]
pub struct How {
    /// Talk to `corrald --user`, although the system daemon is installed
    #[arg(long)]
    user: bool,
    /// Print lines of JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Target {
    /// The session's id, or the start of it
    session: String,
    #[command(flatten)]
    how: How,
}

impl How {
    fn connect(&self) -> Result<Client, Box<dyn Error>> {
        Client::connect(if system_daemon_is_installed() && !self.user { Bus::System } else { Bus::Session })
    }

    fn print<T>(&self, rows: Vec<Listed<T>>, table: &str) -> io::Result<()> {
        if !self.json {
            return writeln!(io::stdout(), "{table}");
        }
        for listed in rows {
            writeln!(io::stdout(), "{}", printable_json(&Value::Object(listed.json)))?;
        }
        Ok(())
    }

    fn answer(&self, id: &str, choice: &str) -> Result<(), Box<dyn Error>> {
        self.connect()?.call::<()>(None, "Answer", &(id, choice))?;
        if self.json {
            writeln!(io::stdout(), "{}", json!({"id": id, "choice": choice}))?;
        }
        Ok(())
    }
}

/// The session whose id starts with `wanted`, if the caller may see one.
fn listed(client: &Client, wanted: &str) -> Result<Option<Listed<SessionRow>>, Box<dyn Error>> {
    let mut sessions = client.runtime.block_on(client.sessions())?;
    sessions.retain(|session| !wanted.is_empty() && session.row.id.starts_with(wanted));
    if sessions.len() > 1 {
        return Err(format!("several sessions start with {wanted}; give more of the id").into());
    }
    Ok(sessions.pop())
}

impl Target {
    fn wanted(&self) -> &str {
        self.session.rsplit('/').next().unwrap_or_default()
    }

    fn unknown(&self) -> Box<dyn Error> {
        let wanted = self.wanted();
        format!("you have no session {wanted}; `corral ps --all` lists them. Another user's needs its whole id").into()
    }

    fn find(&self, client: &Client) -> Result<Listed<SessionRow>, Box<dyn Error>> {
        listed(client, self.wanted())?.ok_or_else(|| self.unknown())
    }

    fn order(
        &self,
        method: &str,
        arguments: &(impl serde::Serialize + zbus::DynamicType),
    ) -> Result<(), Box<dyn Error>> {
        let client = self.how.connect()?;
        let wanted = self.wanted();
        let found = listed(&client, wanted)?;
        let id = match &found {
            Some(session) => session.row.id.as_str(),
            // A listing asks for no password, so it hides what an administrator can reach with one.
            None if wanted.len() == ID_DIGITS && hex::decode(wanted).is_ok() => wanted,
            None => return Err(self.unknown()),
        };
        match (method, &found) {
            ("Stop", None) => client.runtime.block_on(client.stop_unlisted(id))?,
            _ => client.call::<()>(Some(id), method, arguments)?,
        }
        let mut session = listed(&client, id)?;
        while method == "Stop" && session.as_ref().is_some_and(|session| !session.row.has_ended()) {
            std::thread::sleep(Duration::from_millis(50));
            session = listed(&client, id)?;
        }
        let session = session.map_or_else(|| json!({"id": id}), |session| Value::Object(session.json));
        if self.how.json {
            writeln!(io::stdout(), "{}", printable_json(&session))?;
        }
        Ok(())
    }

    fn logs(&self, follow: bool) -> Result<(), Box<dyn Error>> {
        let client = self.how.connect()?;
        let session = self.find(&client)?.row;
        let path = session.output.as_deref().ok_or("that session writes to its caller's streams")?;
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
        let file = file.map_err(|cause| format!("cannot read {path}: {cause}"))?;
        // The owner can put anything there, and the reader may be root.
        if file.metadata().map(|metadata| !metadata.is_file() || session.uid != Some(metadata.uid()))? {
            return Err(format!("{path} is not a file of the session's owner").into());
        }
        let mut file = BufReader::new(file);
        let mut out = io::stdout().lock();
        loop {
            let is_last = !follow || self.find(&client)?.row.has_ended();
            let mut line = Vec::new();
            while file.by_ref().take(16 << 20).read_until(b'\n', &mut line)? > 0 {
                let shown = String::from_utf8_lossy(&line);
                match (self.how.json, out.is_terminal()) {
                    (true, _) => writeln!(out, "{}", printable_json(&json!({"text": shown})))?,
                    (_, true) => writeln!(out, "{}", printable_lines(&shown.replace('\t', "    ")))?,
                    _ => out.write_all(&line)?,
                }
                line.clear();
            }
            out.flush()?;
            if is_last {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(250));
        }
    }
}

impl Command {
    pub fn run(self) -> Outcome {
        match self {
            Self::Ps { all, how } => {
                let client = how.connect()?;
                let mut sessions = client.runtime.block_on(client.sessions())?;
                sessions.retain(|session| all || !session.row.has_ended());
                let table = session_table(sessions.iter().map(|session| &session.row));
                how.print(sessions, &table)?;
            }
            Self::Approvals(how) => {
                let client = how.connect()?;
                let approvals = client.runtime.block_on(client.approvals())?;
                let table = approval_table(approvals.iter().map(|approval| &approval.row));
                how.print(approvals, &table)?;
            }
            Self::Logs { follow, target } => target.logs(follow)?,
            Self::Watch(how) => watch::run(&how.connect()?, how.json)?,
            Self::Notify(how) => notify::run(&how.connect()?)?,
            Self::Approve { id, session, how } => how.answer(&id, if session { "allow-session" } else { "allow" })?,
            Self::Deny { id, how } => how.answer(&id, "deny")?,
            Self::Send { target, prompt } => target.order("Send", &prompt)?,
            Self::Interrupt(target) => target.order("Interrupt", &())?,
            Self::Mode { target, mode, mcp: None } => target.order("SetPermissionMode", &mode)?,
            Self::Mode { target, mode, mcp: Some(server) } => {
                target.order("SetMcpPermissionModeOverride", &(server, if mode == "none" { "" } else { &mode }))?;
            }
            Self::Pause(target) => target.order("Pause", &())?,
            Self::Resume(target) => target.order("Resume", &())?,
            Self::Stop(target) => target.order("Stop", &())?,
            Self::Reload(how) => {
                let paths: Vec<OwnedObjectPath> = how.connect()?.call(None, "Reload", &())?;
                let ids: Vec<_> = paths.iter().filter_map(|path| path.rsplit('/').next()).collect();
                let report = match (how.json, ids.is_empty()) {
                    (true, _) => json!({"need_restart": ids}).to_string(),
                    (_, true) => "Reloaded.".into(),
                    _ => format!("Reloaded. Until they are restarted, these keep their sandboxes:\n{}", ids.join("\n")),
                };
                writeln!(io::stdout(), "{report}")?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
