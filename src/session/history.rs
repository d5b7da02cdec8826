//! Tells a protected file that a branch switch brought from one that a job wrote.
//!
//! The job could change the repository, so git runs in a sandbox that can only read, and starts from the object ids
//! that were noted at launch.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Session;
use crate::paths::resolve;
use crate::planner::{self, Environment, Machine, View};
use crate::policy::{Policy, Sourced};
use crate::sandbox::{Access, Outcome, Program, Sandbox};
use crate::wire::waiting::Wait;

/// For all questions together. What has no answer by then counts as the job's.
const PATIENCE: Duration = Duration::from_secs(15);

/// Succeeds if the file `$1` has the content that it has in a commit reachable from the ids on standard input.
const ONE_FILE: &str = r#"blob=$(git hash-object --no-filters -- "$1") && [ ! -L "$1" ] || exit
git log --stdin --ignore-missing --full-history -m --root --no-renames --format= --raw --no-abbrev -- ":(literal)$1" | grep -q "^:[0-7]* 100[0-7]* [0-9a-f]* $blob ""#;
/// Runs the script `$1` on each file at or below `$2`.
const EACH_FILE: &str = r#"cat >/tmp/tips; find "./$2" ! -type d -exec sh -c 'for f; do sh -c "$0" sh "${f#./}" </tmp/tips || exit; done' "$1" {} +"#;
const ENV: [(&str, &str); 3] =
    [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("GIT_NO_REPLACE_OBJECTS", "1"), ("GIT_GRAFT_FILE", "/dev/null")];

pub struct History {
    sandbox: Rc<Sandbox>,
    tips: File,
    deadline: Instant,
}

impl History {
    /// `None` if there is no history to ask, or no way to ask it.
    pub fn open(session: &Session, tips: &BTreeSet<String>) -> Option<Self> {
        tips.first()?;
        let mut policy = Policy::clone(&session.policy());
        let outer = planner::outer_repository(&policy, session.places());
        let top = std::mem::take(&mut policy.setup).repository;
        let files = &mut policy.filesystem;
        let outside = top.into_iter().chain(outer);
        files.allow_read = outside.map(|value| Sourced { value, origin: files.home.origin.clone() }).collect();
        (files.allow_write, files.toolchains, files.protected, files.deny_read, files.deny_write) = Default::default();
        let machine = Machine {
            places: session.places(),
            env: &Environment::default(),
            private_home: None,
            frozen: &[],
            workspace: Some(Access::Read),
            view: View::Live,
            thorough: false,
        };
        let sandbox = session.sandboxes.begin(planner::plan(&policy, &machine).ok()?.plan, None, &[]).ok()?;
        session.sandboxes.finish(&sandbox).ok()?;
        let mut file = File::from(rustix::fs::memfd_create("tips", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
        file.write_all(tips.iter().map(|id| format!("{id}\n")).collect::<String>().as_bytes()).ok()?;
        Some(Self { sandbox, tips: file, deadline: Instant::now() + PATIENCE })
    }

    /// Whether every file at or below `path` is as it was in some commit.
    pub async fn has(&self, workspace: &Path, path: &Path) -> bool {
        let ask = async || {
            let below = path.strip_prefix(workspace).ok()?;
            (resolve(path) == path && Instant::now() < self.deadline).then_some(())?;
            (&self.tips).rewind().ok()?;
            let argv = ["/bin/sh", "-c", EACH_FILE, "sh", ONE_FILE].map(OsString::from);
            let program = Program {
                argv: argv.into_iter().chain([below.into()]).collect(),
                env: ENV.map(|(name, value)| (name.into(), value.into())).into(),
                cwd: workspace.to_owned(),
                terminal: None,
            };
            let nowhere = File::options().write(true).open("/dev/null").ok()?;
            let process = self.sandbox.spawn(program, [self.tips.as_fd(), nowhere.as_fd(), nowhere.as_fd()]).ok()?;
            timeout_at(self.deadline, process.wait()).await.ok()
        };
        ask().await == Some(Outcome::Exited(0))
    }
}
