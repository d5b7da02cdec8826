//! `corral init`: proposes a short policy for the project.

mod survey;

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;

use self::survey::{Finding, Survey};
use super::{Outcome, PolicyChoice};
use crate::policy::{AllowanceKind, Places, Policy, Sources, Stack};
use crate::printing::{printable, printable_lines};
use crate::rule::Host;

const FILE: &str = ".corral.toml";

#[derive(clap::Args)]
#[command(
    after_help = "It reads the project's lock files, settings of registries, compose files and examples of .env, \
and runs nothing. What it proposes counts once you have read it and run `corral trust`."
)]
pub struct Init {
    #[command(flatten)]
    policy: PolicyChoice,
    /// Save the proposal as .corral.toml, in place of printing it
    #[arg(long)]
    write: bool,
}

impl Init {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let policy = Stack::new(&Sources::load(self.policy.get(), &places)?, places.anchors())?.resolve()?.policy;
        let text = proposal(&Survey::of(&places.cwd), &policy)?;
        if !self.write {
            writeln!(io::stdout(), "{}", printable_lines(&text))?;
            writeln!(io::stderr(), "corral: `corral init --write` saves this as {FILE}")?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut file = File::create_new(places.cwd.join(FILE))
            .map_err(|error| format!("cannot make {FILE}: {error}. `corral init` prints the proposal"))?;
        file.write_all(text.as_bytes())?;
        writeln!(io::stdout(), "Wrote {FILE}. Read it, and then run `corral trust`.")?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Whether `policy` has it already.
fn is_granted(finding: &Finding, policy: &Policy) -> bool {
    let value = &finding.allowance.value;
    match finding.allowance.kind {
        AllowanceKind::Download => {
            Host::parse(value).is_ok_and(|host| policy.network.granted_hosts().any(|it| it.matches(&host, 443)))
        }
        AllowanceKind::Port => policy.network.loopback_ports().any(|port| port.to_string() == *value),
        _ => policy.env.passes(value),
    }
}

fn proposal(survey: &Survey, policy: &Policy) -> Result<String, std::fmt::Error> {
    let mut text = format!("# What this project needs beyond the policy `{}`.\n", printable(&policy.name));
    if !survey.languages.is_empty() {
        writeln!(text, "# It uses {}.", survey.languages.iter().copied().collect::<Vec<_>>().join(", "))?;
    }
    text += "version = 1\n";
    let lists = [
        (AllowanceKind::Download, "Hosts that its packages come from. A job can download there, and send nothing."),
        (AllowanceKind::Port, "Services that you run on this machine. A job can do there whatever they allow."),
        (AllowanceKind::Variable, "Variables that it reads. Those that look like secrets are left out."),
    ];
    let mut section = "";
    for (kind, comment) in lists {
        let found = survey.findings.iter().filter(|it| it.allowance.kind == kind && !is_granted(it, policy));
        let entries: Vec<_> =
            found.map(|it| format!("    {}, # {}\n", it.allowance.entry(), printable(&it.file))).collect();
        let (own_section, key) = kind.key().split_once('.').unwrap_or_default();
        if entries.is_empty() {
            continue;
        }
        if std::mem::replace(&mut section, own_section) != own_section {
            write!(text, "\n[{section}]\n")?;
        }
        write!(text, "# {comment}\n{key} = [\n{}]\n", entries.concat())?;
    }
    if !survey.secret_files.is_empty() {
        let files = crate::policy::inline(&survey.secret_files);
        write!(
            text,
            "\n[filesystem]\n# Files that may hold secrets. Remove one that your tests need.\ndeny_read = {files}\n"
        )?;
    } else if section.is_empty() {
        text += "# It needs nothing more.\n";
    }
    Ok(text)
}
