//! Makes the few directories on the host without which a sandbox could not be mounted as its policy says.

use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Stat};

use super::super::Error;
use super::super::Session;
use crate::audit::NoticeKind;
use crate::planner;
use crate::policy;
use crate::policy::Policy;
use crate::sandbox::{GuardKind, Plan};

/// A grant to write a directory that does not exist makes it. Any other missing path cannot be written, and the
/// person is told.
pub fn make_granted_directories(session: &Session, policy: &Policy) {
    for path in planner::missing_grants(policy) {
        let made = planner::may_make(&path, policy, session.places())
            .and_then(|()| std::fs::create_dir_all(&path).map_err(|error| format!("{error}. Make it first")));
        if let Err(cause) = made {
            let message =
                format!("{} is granted and does not exist, so nothing can be written there: {cause}", path.display());
            session.log.notice(NoticeKind::Policy, message);
        }
    }
}

/// A mount needs its source, so a socket that appears later stays out of reach.
pub fn name_missing_sockets(session: &Session, policy: &Policy) {
    for socket in policy.network.unix_sockets.iter().filter(|socket| !socket.value.exists()) {
        let message =
            format!("{} is granted and does not exist. Start its server before the session", socket.value.display());
        session.log.notice(NoticeKind::Policy, message);
    }
}

/// Husky's directory of stubs is ignored by git, so it may be gone. The job's own copy needs it to be mounted on.
pub fn make_mount_points(plan: &Plan) {
    for guard in plan.guards.iter().filter(|guard| matches!(guard.kind, GuardKind::Replaced { writable: true, .. })) {
        // Without it husky's installer fails, and says so.
        let _ = std::fs::create_dir(&guard.path);
    }
}

/// A mount could not keep a login hidden in a directory that is shown, since Claude Code replaces the file.
pub(super) fn check_login_is_unseen(session: &Session, root: &OwnedFd) -> Result<(), Error> {
    let Some(directory) = session.policy().setup.login.clone() else { return Ok(()) };
    let inside = rustix::fs::statat(root, directory.strip_prefix("/").unwrap_or(&directory), AtFlags::empty());
    let identity = |found: Stat| (found.st_dev, found.st_ino);
    if inside.is_ok() && inside.map(identity) == rustix::fs::stat(&directory).map(identity) {
        return Err(policy::Error::new(
            directory.display(),
            "it holds your subscription's login, and a job could read it",
        )
        .remedy("grant only the directories below it that are needed, or set CLAUDE_CODE_OAUTH_TOKEN")
        .into());
    }
    Ok(())
}
