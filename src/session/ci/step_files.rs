//! Stands in for the files through which a step of GitHub Actions speaks to its runner.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::super::{Error, Session};
use crate::audit::{Decider, Event, FileChange, NoticeKind, Outcome};
use crate::planner::Environment;
use crate::policy::Policy;
use crate::sandbox::{Access, Plan, Source};

const DIRECTORY: &str = "/.corral/step";
/// These are passed on when the job ends.
const PASSED_ON: [&str; 2] = ["GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"];
/// These would choose what a later step runs, outside the sandbox.
const REFUSED: [&str; 2] = ["GITHUB_ENV", "GITHUB_PATH"];
/// GitHub's own limit.
const LARGEST: u64 = 1 << 20;

/// Each variable, with the runner's file if the job's text goes there.
#[derive(Default)]
pub struct StepFiles(Vec<(&'static str, Option<File>)>);

impl StepFiles {
    /// Leaves alone a variable that the policy passes, sets or denies. The directory becomes the plan's next handle,
    /// if there are any.
    pub fn plan(session: &Session, policy: &Policy, plan: &mut Plan, env: &mut Environment) -> Result<Self, Error> {
        let callers = &session.launch.request.env;
        let mut files = Vec::new();
        let is_free = |name: &&str| env.get(name).is_none() && !policy.env.denies(name);
        for name in PASSED_ON.into_iter().chain(REFUSED).filter(is_free) {
            let Some(path) = callers.get(name).filter(|_| callers.get("GITHUB_ACTIONS") == Some("true")) else {
                continue;
            };
            let mut options = File::options();
            options.append(true).create(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
            // `--step-summary` says what is wrong with a file that cannot be opened.
            match PASSED_ON.contains(&name).then(|| options.open(session.places().cwd.join(path))).transpose() {
                Ok(file) if policy.bounds.excludes_variable(name).is_none() => files.push((name, file)),
                Err(cause) if name == PASSED_ON[0] => return Err(Error::system(format!("open {name}, {path}"))(cause)),
                _ => {}
            }
        }
        if files.is_empty() {
            return Ok(Self::default());
        }
        plan.mount(DIRECTORY, Source::Memory { mode: 0o755 });
        plan.grant(DIRECTORY, Access::Write, false);
        plan.handles.push(DIRECTORY.into());
        for (name, _) in &files {
            plan.mount(Path::new(DIRECTORY).join(name), Source::Seed(String::new()));
            env.set(name, Path::new(DIRECTORY).join(name));
        }
        if env.get("RUNNER_TEMP").is_none() && !policy.env.denies("RUNNER_TEMP") {
            // The runner's own has the scripts of other steps, and git's login.
            env.set("RUNNER_TEMP", "/tmp");
        }
        Ok(Self(files))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The job must have ended.
    pub fn pass_on(&self, session: &Session, directory: &OwnedFd) {
        for (name, runners) in &self.0 {
            let passed = read(directory, name).and_then(|text| match runners.as_ref() {
                _ if text.is_empty() => Ok(()),
                Some(mut file) => file.write_all(&text),
                None => {
                    session.log.note(&refusal(name));
                    Ok(())
                }
            });
            if let Err(cause) = passed {
                session
                    .log
                    .notice(NoticeKind::Limit, format!("what the job wrote to ${name} is not passed on: {cause}"));
            }
        }
    }
}

fn read(directory: &OwnedFd, name: &str) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut text = Vec::new();
    File::from(rustix::fs::openat(directory, name, flags, Mode::empty())?).take(LARGEST + 1).read_to_end(&mut text)?;
    if text.len() as u64 > LARGEST { Err(io::Error::other("it is larger than 1 MiB")) } else { Ok(text) }
}

fn refusal(name: &str) -> Event {
    Event::File(FileChange {
        path: format!("${name}"),
        operation: "write".into(),
        program: String::new(),
        decision: Outcome::Deny,
        decided_by: Decider::Policy,
        approver: None,
        reason: "A job cannot set a later step's variables or PATH. Write to $GITHUB_OUTPUT, and name that output in the later step.".into(),
        rule: Some("ci".into()),
        source: None,
        tool_use_id: None,
        mcp_server: None,
        times: 1,
    })
}
