//! What follows a session: the summary of its denials, the reports for CI, and the exit status.

mod formats;

use std::error::Error;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use clap::Parser;
use clap::builder::FalseyValueParser;

use super::Outcome;
use crate::paths::resolve_with_links;
use crate::session::{Denials, Summary};

/// The exit status under `--fail-on-denial`.
const DENIED: u8 = 123;

#[derive(clap::Parser)]
#[command(next_help_heading = "Reporting denials", about = None, long_about = None)]
pub struct Closing {
    /// Exit with status 123 if anything was denied
    #[arg(long, env = "CORRAL_FAIL_ON_DENIAL", value_parser = FalseyValueParser::new())]
    fail_on_denial: bool,
    /// Write the denials to this file as JUnit XML
    #[arg(long, env = "CORRAL_JUNIT", value_name = "FILE")]
    junit: Option<OsString>,
    /// Print the denials as GitHub annotations, on standard error
    #[arg(long, env = "GITHUB_ACTIONS", value_parser = FalseyValueParser::new())]
    annotations: bool,
    /// Append the denials to this file as Markdown
    #[arg(long, env = "GITHUB_STEP_SUMMARY", value_name = "FILE")]
    step_summary: Option<OsString>,
}

impl Closing {
    /// For a program that has no options of its own.
    pub fn from_env() -> Result<Self, clap::Error> {
        Self::try_parse_from(["corral-claude"])
    }

    /// Runs `session`, and reports what it was denied, also when Corral fails.
    pub fn around(self, session: impl FnOnce() -> Result<Summary, Box<dyn Error>>) -> Outcome {
        // An empty variable turns a report off.
        let destination =
            |path: Option<OsString>| path.filter(|path| !path.is_empty()).map(Destination::new).transpose();
        let junit = destination(self.junit)?;
        let step_summary = destination(self.step_summary)?;
        let Summary { status, denials, failure } =
            session().unwrap_or_else(|error| Summary::new(Err(error), Denials::default()));

        let mut told = formats::for_terminal(&denials);
        if self.annotations {
            told += &formats::annotations(&denials, self.fail_on_denial);
        }
        // An SDK may have stopped listening.
        let _ = io::stderr().write_all(told.as_bytes());
        let failed = failure.is_some();
        let mut errors: Vec<_> = failure.into_iter().collect();
        if let Some(file) = step_summary
            && (denials.total > 0 || failed)
            && let Err(error) = file.write(formats::markdown(&denials, failed), true)
        {
            errors.push(error.to_string());
        }
        if let Some(file) = junit
            && let Err(error) = file.write(formats::junit(&denials, failed), false)
        {
            errors.push(error.to_string());
        }
        if !errors.is_empty() {
            return Err(errors.join("\n").into());
        }
        Ok(if self.fail_on_denial && denials.total > 0 { DENIED } else { status }.into())
    }
}

/// A report's file. It is written outside the sandbox, so no link that a job or a checkout made may lead there.
pub struct Destination {
    path: PathBuf,
    /// The links on the way that were there before the job, outside its workspace.
    trusted_links: Vec<PathBuf>,
    leads_to: PathBuf,
}

impl Destination {
    pub fn new(path: OsString) -> io::Result<Self> {
        let workspace = std::env::current_dir()?;
        let path = workspace.join(path);
        let (leads_to, mut trusted_links) = resolve_with_links(&path);
        trusted_links.retain(|link| !link.starts_with(&workspace));
        let destination = Self { path, trusted_links, leads_to };
        destination.check().map(|()| destination)
    }

    fn check(&self) -> io::Result<()> {
        let (leads_to, links) = resolve_with_links(&self.path);
        if links == self.trusted_links && leads_to == self.leads_to {
            return Ok(());
        }
        Err(self.failure("a symbolic link that the job controls is on the way. Name a path outside the workspace"))
    }

    pub fn write(&self, text: impl AsRef<[u8]>, append: bool) -> io::Result<()> {
        self.check()?;
        let write = || {
            self.path.parent().map(fs::create_dir_all).transpose()?;
            let mut options = File::options();
            // Without O_NONBLOCK, a pipe that the job left there would hold Corral for ever.
            options.write(true).create(true).append(append).truncate(!append).custom_flags(libc::O_NONBLOCK);
            options.open(&self.path)?.write_all(text.as_ref())
        };
        write().map_err(|cause| self.failure(cause))
    }

    fn failure(&self, cause: impl std::fmt::Display) -> io::Error {
        io::Error::other(format!("cannot write the report {}: {cause}", self.path.display()))
    }
}
