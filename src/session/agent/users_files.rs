//! The user's own instructions, skills and agents, in a sandbox's `~/.claude`.

use std::path::Path;

use super::super::Session;
use crate::planner::setup::Finder;
use crate::planner::{AGENT_STATE, USERS_OWN};
use crate::policy::SettingSource;
use crate::sandbox::{Access, Mount, Plan, Source};

/// Shows what the `user` setting source brings, read-only.
pub fn show(plan: &mut Plan, session: &Session) {
    let places = session.places();
    let policy = session.policies.first.without_untrusted();
    if !policy.permissions.setting_sources.value.contains(&SettingSource::User) {
        return;
    }
    let mut finder = Finder::new(&policy, places, "");
    let is_denied = |path: &Path| policy.filesystem.deny_read.iter().any(|pattern| pattern.value.matches(path));
    for name in USERS_OWN {
        let target = places.home.join(AGENT_STATE).join(name);
        let source = places.claude_dir().join(name);
        let Ok(real) = finder.follow(&source) else { continue };
        let is_granted = plan.mounts.iter().any(|mount| mount.target == target);
        if real.exists() && !is_granted && !is_denied(&source) && !is_denied(&real) {
            // The workspace or a grant may lie inside it, and must stay on top.
            let place = plan.mounts.iter().position(|mount| mount.target.starts_with(&target));
            let mount = Mount { target, source: Source::Host(real, Access::Read) };
            plan.mounts.insert(place.unwrap_or(plan.mounts.len()), mount);
        }
    }
}
