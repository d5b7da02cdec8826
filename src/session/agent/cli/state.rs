//! The agent CLI's `~/.claude`, which holds its own state.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::super::super::enclosure::kept_directory;
use super::super::super::{Error, Session};
use super::super::conversations::{self, MEMORY};
use super::super::memory::Memory;
use super::super::preferences::Preferences;
use super::Setting;
use crate::audit::NoticeKind;
use crate::claude::layers::Standing;
use crate::claude::managed;
use crate::paths::resolve;
use crate::planner::AGENT_STATE;
use crate::policy::{self, Places, SettingSource};
use crate::sandbox::{Access, Mount, Plan, Source};

/// What the private home calls it.
pub const AGENTS_DIRECTORY: &str = "agent";

/// The CLI's state would cover such a workspace, and what its file tools wrote there would never arrive.
pub fn check_workspace(places: &Places) -> Result<(), Error> {
    if places.cwd == places.home.join(AGENT_STATE) {
        let cause = "an agent cannot work in the directory that holds Claude Code's own state";
        return Err(policy::Error::new(places.cwd.display(), cause)
            .remedy("start in one below it, such as skills")
            .into());
    }
    Ok(())
}

/// Brings back what commands have below the CLI's state, which has just covered it.
fn borrow_below(plan: &mut Plan, commands: &Plan, state: &Path) {
    let mut borrowed: Vec<&Path> = Vec::new();
    for Mount { target, source } in &commands.mounts {
        // A grant of the user's own login or state must not become the CLI's.
        let is_below = target
            .strip_prefix(state)
            .is_ok_and(|below| below.to_str().is_some_and(|name| !name.is_empty() && !name.starts_with('.')));
        let is_tree = matches!(source, Source::Host(..) | Source::Overlay(_) | Source::Memory { .. });
        if is_below && is_tree && !borrowed.iter().any(|above| target.starts_with(above)) {
            plan.mount(target, Source::Borrowed(Access::Write));
            plan.mount(target, Source::NoExec);
            borrowed.push(target);
        }
    }
}

/// The CLI's `~/.claude`, which no command sees.
pub fn add(
    plan: &mut Plan,
    commands: &Plan,
    session: &Session,
    setting: &Setting<'_>,
) -> Result<Option<Preferences>, Error> {
    let state = session.places().home.join(AGENT_STATE);
    let kept = kept_directory(session, AGENTS_DIRECTORY)?;
    plan.mount(&state, kept.clone().map_or(Source::Memory { mode: 0o700 }, |path| Source::Host(path, Access::Write)));
    // It lists the running CLIs by process id, and each sandbox numbers its processes anew.
    plan.mount(state.join("sessions"), Source::Memory { mode: 0o700 });
    if let Some(ide) = setting.ide {
        plan.mount(state.join("ide"), Source::Memory { mode: 0o700 });
        plan.mount(state.join(format!("ide/{}.lock", ide.port)), Source::Seed(ide.lock.to_string()));
    }
    let is_mirrored = setting.client_options.invocation.passed_value("--session-mirror").is_some();
    let unpacked = unpacked_projects(session).filter(|_| is_mirrored);
    if let Some(kept) = &kept {
        share_with_user(plan, session, kept, unpacked.is_none()).map_err(Error::system("share your conversations"))?;
    }
    plan.mount(&state, Source::NoExec);
    borrow_below(plan, commands, &state);
    // The sandbox is why the folder needs no trust.
    let first_start = json!({"hasCompletedOnboarding": true, "projects": {session.places().cwd.to_string_lossy(): {"hasTrustDialogAccepted": true}}});
    plan.mount(state.join(".claude.json"), Source::Seed(first_start.to_string()));
    let preferences = add_settings(plan, session, setting, kept.as_deref())?;

    for project in unpacked
        .iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
    {
        plan.mount(state.join("projects").join(project.file_name()), Source::Host(project.path(), Access::Write));
    }
    Ok(preferences)
}

/// The user's settings. Returns what remembers the UI's changes to them, where it can make any.
fn add_settings(
    plan: &mut Plan,
    session: &Session,
    setting: &Setting<'_>,
    kept: Option<&Path>,
) -> Result<Option<Preferences>, Error> {
    if !session.policy().permissions.setting_sources.value.contains(&SettingSource::User) {
        return Ok(None);
    }
    let users = setting.layered.settings.iter().find(|settings| settings.standing == Standing::User);
    let mut settings = users.map_or(json!({}), |users| managed::without_policy_keys(users.value.clone()));
    if let Some(kept) = kept {
        let preferences =
            Preferences::new(session.places(), kept, settings, session.policy().permissions.models.is_none());
        preferences.collect().map_err(Error::system("keep your preferences"))?;
        if setting.in_terminal {
            preferences.hand_out().map_err(Error::system("give Claude Code your settings"))?;
            return Ok(Some(preferences));
        }
        settings = preferences.settings();
    }
    plan.mount(session.places().home.join(AGENT_STATE).join("settings.json"), Source::Text(settings.to_string()));
    Ok(None)
}

/// To resume from a session store, an SDK unpacks the transcript into a directory of its own.
fn unpacked_projects(session: &Session) -> Option<PathBuf> {
    let projects = resolve(&Path::new(session.launch.request.env.get("CLAUDE_CONFIG_DIR")?).join("projects"));
    projects.iter().any(|name| name.as_encoded_bytes().starts_with(b"claude-resume-")).then_some(projects)
}

/// `kept` is what is mounted as the state. The managed settings name the place of the memory.
fn share_with_user(plan: &mut Plan, session: &Session, kept: &Path, has_conversations: bool) -> std::io::Result<()> {
    let (policy, places) = (session.policy(), session.places());
    let state = places.home.join(AGENT_STATE);
    let Some((users, project)) = policy.setup.conversations.clone().zip(conversations::project_path(&places.cwd))
    else {
        return Ok(());
    };
    if let Err(error) = Memory::of(&policy, places, kept).and_then(|memory| memory.refresh()) {
        session.log.notice(NoticeKind::Policy, format!("your notes on this project are not loaded: {error}"));
    }
    if let Err(error) = Memory::of_subagents(&policy, places, kept).and_then(|memory| memory.refresh()) {
        session.log.notice(NoticeKind::Policy, format!("your subagents' notes are not loaded: {error}"));
    }
    plan.mount(state.join(MEMORY), Source::Host(Memory::private_place(places, kept)?, Access::Write));
    if has_conversations {
        conversations::prepare(&conversations::make_below(kept, &project)?, &users)?;
        plan.mount(state.join(&project), Source::Host(users, Access::Write));
    }
    Ok(())
}
