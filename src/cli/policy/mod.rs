//! `corral policy`: validates, shows, tests, compares and converts policies.

mod convert;
mod expectations;
mod learn;
mod validate;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::{Outcome, PolicyChoice};
use crate::claude::layers;
use crate::claude::sdk_options::SdkOptions;
use crate::policy::{Effective, Error, Note, Places, Policy, Source, Sources, Stack, Text, document};
use crate::printing::printable;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report a policy's errors, and its rules that are dead, shadowed or approve anything
    Validate(validate::Validate),
    /// Print the policy that a session here would obey, with the source of each value
    Show(Show),
    /// Run a policy's [[test]] entries
    Test(Target),
    /// Say what one policy permits that another does not
    Diff(Diff),
    /// Print settings.json, managed settings, .mcp.json or SDK options as a policy
    Import(convert::Import),
    /// Print a policy as Claude's settings or as SDK options
    Export(convert::Export),
    /// Draft the narrowest policy that would have let recorded sessions work
    Learn(Box<learn::Learn>),
    /// Print the JSON Schema of a policy file, for editors
    Schema,
}

impl Command {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        match self {
            Self::Validate(validate) => validate.run(&places),
            Self::Show(show) => show.run(&places),
            Self::Test(target) => expectations::run(target.or_default(), &places),
            Self::Diff(diff) => diff.run(&places),
            Self::Import(import) => import.run(&places),
            Self::Export(export) => export.run(&places),
            Self::Learn(learn) => learn.run(),
            Self::Schema => print(&format!("{:#}\n", document::json_schema())),
        }
    }
}

/// The policy that a command is about, given as an argument or with `--policy`.
#[derive(clap::Args)]
pub struct Target {
    /// The same as --policy
    #[arg(value_name = "POLICY")]
    named: Option<String>,
    #[command(flatten)]
    choice: PolicyChoice,
}

impl Target {
    fn get(&self) -> Option<&str> {
        self.named.as_deref().or(self.choice.get())
    }

    fn or_default(&self) -> &str {
        self.get().unwrap_or(Sources::DEFAULT)
    }
}

/// A policy by itself: with what it extends, but without the ceiling or any settings.
fn alone(choice: &str, places: &Places) -> Result<Effective, Error> {
    Stack::new(&Sources::alone(choice, places)?, places.anchors())?.resolve()
}

fn print(text: &str) -> Outcome {
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn report<'a>(notes: impl IntoIterator<Item = &'a Note>) -> io::Result<()> {
    io::stderr().write_all(notes.into_iter().map(|note| format!("{note}\n")).collect::<String>().as_bytes())
}

fn status(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[derive(clap::Args)]
pub struct Show {
    #[command(flatten)]
    target: Target,
    /// Add a client's request: SDK options as JSON
    #[arg(long, value_name = "FILE")]
    options: Option<PathBuf>,
}

impl Show {
    fn run(self, places: &Places) -> Outcome {
        let options = match &self.options {
            Some(path) => {
                let file = Source::named(path)?;
                let parsed = serde_json::from_str(Text::new(&file.name, &file.text).content()).map(Value::Object);
                parsed.map_err(|error| Error::new(&file.name, error).remedy("write the options as one JSON object"))?
            }
            None => json!({}),
        };
        let layered =
            layers::effective(&Sources::load(self.target.get(), places)?, places, &SdkOptions::parse(&options))?;
        report(&layered.notes)?;
        print(&format!("{}{}", preamble(&layered.policy), layered.policy.to_annotated_toml()))
    }
}

fn preamble(policy: &Policy) -> String {
    let Policy { name, anchors, filesystem, .. } = policy;
    let mut lines =
        vec![format!("The policy {name}, for {}", anchors.workspace.display()), format!("Digest: {}", policy.digest())];
    if filesystem.deny_read.iter().any(|pattern| !pattern.value.is_literal()) {
        lines.push("The kernel hides the files that a glob in deny_read matches at launch.".to_owned());
        lines.push("A file that matches one later is held by the gate only, so a script could read it.".to_owned());
    }
    lines.iter().map(|line| format!("# {}\n", printable(line))).collect()
}

#[derive(clap::Args)]
pub struct Diff {
    /// The earlier policy's name or path
    old: String,
    /// The later policy's name or path
    new: String,
    /// Exit with status 1 if anything widened
    #[arg(long)]
    fail_if_wider: bool,
}

impl Diff {
    fn run(self, places: &Places) -> Outcome {
        let old = alone(&self.old, places)?.policy;
        let new = alone(&self.new, places)?.policy;
        let widened = new.widenings(&old);
        let narrowed = old.widenings(&new).into_iter().map(|change| format!("narrowed  {}\n", change.undone()));
        let changes: String = widened.iter().map(|change| format!("widened   {change}\n")).chain(narrowed).collect();
        print(&format!("{changes}{}", if widened.is_empty() { "Nothing widened.\n" } else { "" }))?;
        Ok(status(widened.is_empty() || !self.fail_if_wider))
    }
}
