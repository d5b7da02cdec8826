//! `corral allow`: grants a path, host, port, socket, variable or rule, also to the sessions that are running.

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::{Outcome, PolicyChoice};
use crate::claude::layers::{self, History, Remembered};
use crate::claude::sdk_options::SdkOptions;
use crate::paths::{normalize, resolve};
use crate::planner;
use crate::policy::{Allowance, AllowanceKind, Places, Sources};
use crate::printing::{printable, printable_json};
use crate::session::Lifetime;
use crate::session::inbox::{Request, Running};

#[derive(clap::Args)]
#[command(after_help = "A grant is remembered for this project, and holds at once in its running sessions. \
It never lifts a lock, a denial, a protected path or the ceiling.

Examples:
  corral allow read ~/datasets
  corral allow --session port 5432
  corral allow --revoke read ~/datasets
  corral allow call")]
pub struct Allow {
    #[command(flatten)]
    policy: PolicyChoice,
    /// Only for the session that is running in this project, or for the one with this id
    #[arg(long, value_name = "ID", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    session: Option<String>,
    /// Only for the agent's next call
    #[arg(long)]
    once: bool,
    /// Take a grant back
    #[arg(long, conflicts_with = "once")]
    revoke: bool,
    /// List the grants
    #[arg(long, conflicts_with_all = ["once", "revoke", "what"])]
    list: bool,
    /// List the remembered grants as lines of JSON
    #[arg(long, requires = "list")]
    json: bool,
    #[arg(required_unless_present = "list")]
    what: Option<What>,
    /// The path, host, port, name, rule or id
    value: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    /// A file or directory to read
    Read,
    /// One to write
    Write,
    /// A directory that counts as part of the workspace
    Directory,
    /// A host to send anything to
    Host,
    /// A host to download from
    Download,
    /// A port of this machine's loopback, or a range
    Port,
    /// A Unix socket
    Socket,
    /// One of the variables that the session was started with
    Variable,
    /// Calls that run without a question, as in 'Bash(make *)'
    Rule,
    /// One call that the judge has denied: the latest, or that with this id
    Call,
}

impl Allow {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        if places.variable("CORRAL_SESSION").is_some() {
            return Err("a job cannot grant itself anything. Run this outside the sandbox, in the project".into());
        }
        let kind = match self.what {
            None => return self.list(&places),
            Some(What::Call) => return tell(self.one_session(&places)?, &Request::Overrule(self.value.clone())),
            Some(what) => AllowanceKind::ALL[what as usize],
        };
        let value = self.value.as_deref().ok_or("name what is to be allowed, as in `corral allow read ~/datasets`")?;
        let allowance = allowance(kind, value, &places)?;
        if self.revoke {
            return self.take_back(allowance, &places);
        }
        check_path(&allowance, &places)?;
        if self.once || self.session.is_some() {
            let lifetime = if self.once { Lifetime::NextCall } else { Lifetime::Session };
            return tell(self.one_session(&places)?, &Request::Allow(allowance, lifetime));
        }
        let mut history = History::default();
        history.allowed.push(allowance.clone());
        let layered =
            layers::revised(&Sources::load(self.policy.get(), &places)?, &places, &SdkOptions::default(), history)?;
        allowance.check(&layered.policy, &layered.notes)?;
        if let Some(real) = allowance.path().map(resolve).filter(|real| !real.exists())
            && planner::missing_grants(&layered.policy).contains(&real)
        {
            planner::may_make(&real, &layered.policy, &places)
                .map_err(|cause| format!("{} does not exist, and {cause}", real.display()))?;
        }
        Remembered::of(&places).set(&allowance, true)?;
        say(&format!("{allowance} is allowed in this project. `corral allow --revoke {allowance}` takes that back."))?;
        tell(Running::all(&places), &Request::Allow(allowance, Lifetime::Project))
    }

    fn one_session(&self, places: &Places) -> Result<Vec<Running>, Box<dyn Error>> {
        let mut running = Running::all(places);
        running.retain(|session| session.id.starts_with(self.session.as_deref().unwrap_or_default()));
        let ids: Vec<_> = running.iter().map(|session| session.id.as_str()).collect();
        match ids.len() {
            0 => Err("no such session runs in this project, or it is locked, or is of an earlier release".into()),
            1 => Ok(running),
            _ => Err(format!("several sessions run here: {}. Choose one with --session=ID", ids.join(", ")).into()),
        }
    }

    fn take_back(&self, allowance: Allowance, places: &Places) -> Outcome {
        if self.session.is_some() && Remembered::of(places).list()?.contains(&allowance) {
            return Err(format!("it is remembered for the project. Run `corral allow --revoke {allowance}`").into());
        }
        let mut had_it = self.session.is_none() && Remembered::of(places).set(&allowance, false)?;
        let sessions = if self.session.is_some() { self.one_session(places)? } else { Running::all(places) };
        let request = Request::Revoke(allowance.clone());
        for session in sessions {
            let id = session.id.clone();
            had_it |= !session.ask(&request).map_err(|cause| format!("session {id}: {cause}"))?.is_empty();
        }
        if !had_it {
            return Err(format!("{allowance} was not granted. `corral allow --list` shows what is").into());
        }
        say(&format!("{allowance} is revoked."))?;
        Ok(ExitCode::SUCCESS)
    }

    fn list(&self, places: &Places) -> Outcome {
        for allowance in Remembered::of(places).list()? {
            if self.json {
                let line = json!({"kind": allowance.kind, "value": allowance.value, "key": allowance.kind.key()});
                writeln!(io::stdout(), "{}", printable_json(&line))?;
            } else {
                say(&allowance.to_string())?;
            }
        }
        tell(if self.json { Vec::new() } else { Running::all(places) }, &Request::List)
    }
}

fn allowance(kind: AllowanceKind, value: &str, places: &Places) -> Result<Allowance, Box<dyn Error>> {
    if !kind.is_path() {
        return Ok(Allowance::new(kind, value));
    }
    let path = Path::new(value);
    let path = path.strip_prefix("~").map_or_else(|_| places.cwd.join(path), |below| places.home.join(below));
    Ok(Allowance::new(kind, normalize(&path).to_str().ok_or("the path is not UTF-8")?))
}

/// Refuses a path that would be of no use, or would keep each later session from starting.
fn check_path(allowance: &Allowance, places: &Places) -> Result<(), Box<dyn Error>> {
    let Some(path) = allowance.path() else { return Ok(()) };
    let real = resolve(path);
    if let Some(kept_out) = planner::kept_out(places).into_iter().find(|place| real.starts_with(place)) {
        return Err(planner::Error::KeptOut { path: real, kept_out }.into());
    }
    let is_jobs =
        |link: &std::path::PathBuf| link.starts_with(&places.cwd) || planner::setup::written::covers(places, link);
    if let Some(link) = crate::paths::resolve_with_links(path).1.into_iter().find(is_jobs) {
        return Err(planner::Error::UntrustedLink { link, target: real }.into());
    }
    if !real.exists() && matches!(allowance.kind, AllowanceKind::Read | AllowanceKind::Socket) {
        return Err(format!("{} does not exist", path.display()).into());
    }
    Ok(())
}

fn say(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(line))
}

/// Prints each session's answer. Fails if one has refused.
fn tell(sessions: Vec<Running>, request: &Request) -> Outcome {
    let mut status = ExitCode::SUCCESS;
    for session in sessions {
        let id = session.id.clone();
        match session.ask(request) {
            Ok(lines) => lines.iter().try_for_each(|line| say(&format!("session {id}: {line}")))?,
            Err(cause) => {
                writeln!(io::stderr(), "corral: session {id}: {}", printable(&cause))?;
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
