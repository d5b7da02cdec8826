//! Turns a policy and the facts of this machine into a sandbox plan. It reads the file system and starts nothing.

mod environment;
mod guards;
mod layout;
mod system;

use std::path::{Path, PathBuf};

pub use self::environment::{Environment, MODEL_VARIABLES};
use self::layout::Layout;
use crate::policy::{Origin, Places, Policy, WorkspaceView};
use crate::sandbox::{Access, Plan, Source};

/// What a plan depends on besides its policy.
pub struct Machine<'a> {
    pub places: &'a Places,
    /// The environment of whoever launched the session.
    pub env: &'a Environment,
    /// Where the private home is kept. Without it, the home is in memory.
    pub private_home: Option<PathBuf>,
    /// The files that the policy was read from.
    pub policy_files: &'a [PathBuf],
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the workspace {} is or contains your home directory, so the job could read every credential there. Change to a project's directory first", .0.display())]
    WorkspaceHoldsHome(PathBuf),
    #[error("{} is part of {}, which no sandbox may see: it holds a message bus, or Corral's policies or state. Remove the grant, or work somewhere else", path.display(), kept_out.display())]
    KeptOut { path: PathBuf, kept_out: PathBuf },
    #[error("the granted path {} is a link in a directory that jobs can write, and leads out to {}. If that is meant, grant the target itself", link.display(), target.display())]
    UntrustedLink { link: PathBuf, target: PathBuf },
    #[error("{origin}: `{key}` cannot be enforced: {cause}")]
    Unenforceable { key: &'static str, origin: Origin, cause: &'static str },
    #[error("cannot examine {}: {cause}", path.display())]
    Examine { path: PathBuf, cause: std::io::Error },
}

/// The sandbox for a session's programs and commands.
pub fn plan(policy: &Policy, machine: &Machine<'_>) -> Result<Plan, Error> {
    let (workspace, home) = (&policy.anchors.workspace, &policy.anchors.home);
    refuse_unenforceable(policy, machine.places.uid)?;
    if home.starts_with(workspace)
        || system::account(machine.places.uid).is_some_and(|user| user.dir.starts_with(workspace))
    {
        return Err(Error::WorkspaceHoldsHome(workspace.clone()));
    }

    let mut layout = Layout::default();
    system::add(&mut layout, machine);
    let private = |path: &PathBuf| Source::Host(path.clone(), Access::Write);
    layout.put(home, machine.private_home.as_ref().map_or(Source::Memory { mode: 0o700 }, private));
    layout.show(workspace, Access::Write);
    let files = &policy.filesystem;
    let reads = files.allow_read.iter().map(|path| (path, Access::Read));
    let writes = files.allow_write.iter().map(|path| (path, Access::Write));
    let sockets = policy.network.unix_sockets.iter().map(|path| (path, Access::Socket));
    for (path, access) in reads.chain(writes).chain(sockets) {
        grant(&mut layout, &path.value, access, home);
    }

    let guards = guards::plan(policy, machine, &layout)?;
    let (mounts, grants) = layout.finish()?;
    Ok(Plan { mounts, guards, grants, max_tasks: policy.limits.tasks.as_ref().map(|tasks| tasks.value) })
}

/// The root and the home are the sandbox's own, so a grant of either shows what is in it.
fn grant(layout: &mut Layout, path: &Path, access: Access, home: &Path) {
    let real = crate::paths::resolve(path);
    if real != home && real.parent().is_some() {
        return layout.show(path, access);
    }
    for entry in std::fs::read_dir(real).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if entry != home && !system::is_private(&entry, home) {
            layout.show_entry(&entry, access);
        }
    }
}

fn refuse_unenforceable(policy: &Policy, uid: u32) -> Result<(), Error> {
    const NO_CGROUP: &str = "Corral does not manage control groups. Remove the key, and set the limit around the \
                             session, for example with `systemd-run --user --scope`";
    let limits = &policy.limits;
    let view = &policy.filesystem.workspace;
    let refusals = [
        ("limits.memory", limits.memory_bytes.as_ref().map(|limit| &limit.origin), NO_CGROUP),
        ("limits.cpu", limits.cpu_percent.as_ref().map(|limit| &limit.origin), NO_CGROUP),
        (
            "limits.tasks",
            limits.tasks.as_ref().filter(|_| uid == 0).map(|limit| &limit.origin),
            "the kernel does not count root's tasks. Run as an ordinary user",
        ),
        ("filesystem.workspace", (view.value == WorkspaceView::Overlay).then_some(&view.origin), "use \"live\""),
    ];
    match refusals.into_iter().find_map(|(key, origin, cause)| Some((key, origin?.clone(), cause))) {
        Some((key, origin, cause)) => Err(Error::Unenforceable { key, origin, cause }),
        None => Ok(()),
    }
}
