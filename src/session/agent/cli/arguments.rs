//! The agent CLI's command line.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use serde_json::json;

use super::super::super::{Error, Session};
use super::super::options::{ClientOptions, read_named};
use super::super::{ide, servers};
use super::{EXECUTABLE, Setting, mode_for_cli};
use crate::claude::frames::items;
use crate::claude::sdk_options::keep_clis_keys;
use crate::engine::hidden_tools;
use crate::paths::{normalize, resolve_with_links};
use crate::planner::setup::Finder;
use crate::policy::{Approver, Mode, Policy, word};
use crate::sandbox::{Access, OWN_DIR, Plan, Source};

/// What is long or secret goes into a file that only the CLI's sandbox has.
pub fn for_cli(plan: &mut Plan, session: &Session, setting: &Setting<'_>) -> Result<Vec<String>, Error> {
    let (ClientOptions { invocation, .. }, policy): (_, &Policy) = (setting.client_options, &session.policy());
    let permissions = &policy.permissions;
    let limits = &policy.limits;
    let mut argv = vec![EXECUTABLE.to_owned(), "--strict-mcp-config".into()];
    let mut in_file = |flag: &str, text: String| {
        let path = format!("{OWN_DIR}/{}", flag.trim_start_matches('-'));
        plan.mount(&path, Source::Text(text));
        format!("{flag}={path}")
    };
    argv.push(in_file("--settings", setting.client_options.settings.to_string()));
    let mut listed = setting.client_options.sdk_servers();
    listed
        .extend(servers::stand_ins(policy).filter(|(name, _)| !setting.client_options.subagent_servers.contains(name)));
    for (name, server) in &mut listed {
        keep_clis_keys(server, &setting.layered.server_options[name.as_str()]);
    }
    argv.push(in_file("--mcp-config", json!({"mcpServers": listed}).to_string()));
    for (flag, path) in &invocation.prompt_files {
        argv.push(in_file(flag, read_named(path, session.places())?.text));
    }
    argv.extend(setting.client_options.agents.as_ref().map(|agents| format!("--agents={agents}")));
    for argument in &invocation.passed {
        match argument.strip_prefix("--debug-file=") {
            Some(path) => argv.push(format!("--debug-file={}", debug_file(plan, session, path)?)),
            None => argv.push(argument.clone()),
        }
    }
    argv.push(format!("--permission-mode={}", word(&mode_for_cli(permissions.mode.value, setting.in_terminal))));
    argv.push(format!(
        "--setting-sources={}",
        permissions.setting_sources.value.iter().map(word).collect::<Vec<_>>().join(",")
    ));
    argv.extend(permissions.tools.as_ref().map(|tools| format!("--tools={}", tools.value.join(","))));
    // The managed settings keep this from approving anything. It makes the CLI offer these two.
    let listed = items(&setting.client_options.options, "allowedTools").iter().filter_map(|rule| rule.as_str());
    let named: Vec<_> = permissions.allow.iter().map(|entry| entry.rule.tool()).chain(listed).collect();
    for tool in ["Grep", "Glob"].into_iter().filter(|tool| named.iter().any(|rule| rule.starts_with(tool))) {
        argv.push(format!("--allowedTools={tool}"));
    }
    argv.extend(setting.ide.map(|_| format!("--disallowedTools={}", ide::RUNNING_TOOL)));
    argv.extend(setting.plugins.iter().map(|root| format!("--plugin-dir-no-mcp={}", root.display())));
    for tool in hidden_tools(policy).iter().map(String::as_str).chain(needing_somebody(session, setting)) {
        argv.push(format!("--disallowedTools={tool}"));
    }
    argv.extend(
        permissions
            .additional_directories
            .iter()
            .filter(|path| path.value.is_dir())
            .map(|path| format!("--add-dir={}", path.value.display())),
    );
    if setting.in_terminal {
        argv.extend(invocation.verbose.then(|| "--verbose".into()));
        argv.extend(invocation.prompt.iter().flat_map(|prompt| ["--".into(), prompt.clone()]));
    } else {
        argv.extend(limits.max_turns.as_ref().map(|turns| format!("--max-turns={}", turns.value)));
        argv.extend(limits.max_budget_usd.as_ref().map(|budget| format!("--max-budget-usd={}", budget.value)));
        argv.extend(
            [
                "--input-format=stream-json",
                "--output-format=stream-json",
                "--verbose",
                "--permission-prompt-tool=stdio",
            ]
            .map(String::from),
        );
    }
    Ok(argv)
}

/// The tools that would leave the agent waiting for an answer that nobody is there to give. Without `ExitPlanMode`,
/// plan mode has no way out.
fn needing_somebody(session: &Session, setting: &Setting<'_>) -> Vec<&'static str> {
    let invocation = &setting.client_options.invocation;
    let permissions = &session.policy().permissions;
    let may_answer = |approver| !invocation.unattended && permissions.approvers.value.contains(&approver);
    let is_watched = setting.keep_open || permissions.mode.value == Mode::Plan;
    if (setting.in_terminal && may_answer(Approver::Terminal))
        || (invocation.client_answers && may_answer(Approver::Client))
    {
        Vec::new()
    } else if is_watched && session.log.authority.is_remote() && may_answer(Approver::Bus) {
        vec!["EnterPlanMode"]
    } else {
        vec!["EnterPlanMode", "ExitPlanMode", "AskUserQuestion"]
    }
}

/// Where the CLI must write for its log to arrive in the file that the caller named.
fn debug_file(plan: &mut Plan, session: &Session, name: &str) -> Result<String, Error> {
    let policy = session.policy();
    let named = normalize(&session.places().cwd.join(name));
    let (real, links) = resolve_with_links(&named);
    let finder = Finder::new(&policy, session.places(), "");
    if finder.is_writable(&real) {
        return Ok(real.display().to_string());
    }
    let failed = Error::system(format!("write the debug file {}", named.display()));
    if links.iter().any(|link| finder.is_writable(link)) {
        return Err(failed(std::io::Error::other("it is a link that a job could have made. Name its target")));
    }
    let create = || {
        real.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        File::options().append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK).open(&real)
    };
    create().map_err(failed)?;
    let inside = format!("{OWN_DIR}/run/debug.log");
    plan.mount(&inside, Source::Host(real, Access::Write));
    Ok(inside)
}
