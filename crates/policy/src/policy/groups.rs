//! Folds a ceiling's `[group.NAME]` additions into the ceiling that one user gets.

use super::document::{Document, List};
use super::values::At;
use super::{Error, Layer};

/// The ceiling for a member of `groups`: their grants and denials are added, and their other values replace.
pub fn for_members(mut ceiling: Layer, groups: &[String]) -> Result<Layer, Error> {
    if let Some(extends) = &ceiling.document.extends {
        return Err(ceiling.error(extends, "a ceiling cannot extend a policy").remedy("write its keys here"));
    }
    let mut additions: Vec<_> = std::mem::take(&mut ceiling.document.group).into_iter().collect();
    additions.sort_by_key(|(_, group)| group.span.as_ref().map(|span| span.start));
    for (name, group) in additions {
        if group.value.extends.is_some() || !group.value.group.is_empty() {
            return Err(ceiling.error(&group, "a group cannot have `extends` or groups").remedy("write the keys here"));
        }
        if groups.contains(&name) {
            add(&mut ceiling.document, group.value);
        }
    }
    Ok(ceiling)
}

fn add(ceiling: &mut Document, group: Document) {
    replace(&mut ceiling.locked, group.locked);
    replace(&mut ceiling.require_daemon, group.require_daemon);
    replace(&mut ceiling.classifier, group.classifier);
    widen(&mut ceiling.policies, group.policies);
    ceiling.mcp.extend(group.mcp);
    ceiling.commands.extend(group.commands);

    let (to, from) = (&mut ceiling.permissions, group.permissions);
    replace(&mut to.mode, from.mode);
    replace(&mut to.allow_bypass, from.allow_bypass);
    replace(&mut to.auto_allow_bash, from.auto_allow_bash);
    replace(&mut to.settings_hooks, from.settings_hooks);
    relax(&mut to.allowed_modes, from.allowed_modes);
    relax(&mut to.tools, from.tools);
    relax(&mut to.approvers, from.approvers);
    relax(&mut to.setting_sources, from.setting_sources);
    relax(&mut to.models, from.models);
    relax(&mut to.mcp_servers, from.mcp_servers);
    widen(&mut to.allow, from.allow);
    widen(&mut to.additional_directories, from.additional_directories);
    append(&mut to.disallowed_tools, from.disallowed_tools);
    append(&mut to.ask, from.ask);
    append(&mut to.ask_other, from.ask_other);
    append(&mut to.deny, from.deny);

    let (to, from) = (&mut ceiling.filesystem, group.filesystem);
    widen(&mut to.allow_read, from.allow_read);
    widen(&mut to.allow_write, from.allow_write);
    widen(&mut to.unprotect, from.unprotect);
    widen(&mut to.toolchains, from.toolchains);
    append(&mut to.deny_read, from.deny_read);
    append(&mut to.deny_write, from.deny_write);
    append(&mut to.protect, from.protect);
    replace(&mut to.workspace, from.workspace);
    replace(&mut to.home, from.home);
    replace(&mut to.new_protected_paths, from.new_protected_paths);

    let (to, from) = (&mut ceiling.network, group.network);
    widen(&mut to.allowed_domains, from.allowed_domains);
    widen(&mut to.host_ports, from.host_ports);
    widen(&mut to.publish_ports, from.publish_ports);
    widen(&mut to.unix_sockets, from.unix_sockets);
    append(&mut to.denied_domains, from.denied_domains);
    replace(&mut to.unlisted, from.unlisted);

    widen(&mut ceiling.env.pass, group.env.pass);
    append(&mut ceiling.env.deny, group.env.deny);
    ceiling.env.set.extend(group.env.set);

    let (to, from) = (&mut ceiling.limits, group.limits);
    replace(&mut to.memory, from.memory);
    replace(&mut to.tasks, from.tasks);
    replace(&mut to.cpu, from.cpu);
    replace(&mut to.wall_time, from.wall_time);
    replace(&mut to.approval_time, from.approval_time);
    replace(&mut to.max_turns, from.max_turns);
    replace(&mut to.max_budget_usd, from.max_budget_usd);
}

fn replace<T>(value: &mut Option<T>, new: Option<T>) {
    *value = new.or(value.take());
}

/// Where the ceiling sets no bound, there is nothing to add to.
fn widen<T>(bound: &mut List<T>, more: List<T>) {
    if let Some(bound) = bound {
        bound.extend(more.into_iter().flatten());
    }
}

fn relax<T>(bound: &mut Option<At<Vec<T>>>, more: Option<At<Vec<T>>>) {
    if let (Some(bound), Some(more)) = (bound, more) {
        bound.value.extend(more.value);
    }
}

fn append<T>(denials: &mut List<T>, more: List<T>) {
    denials.get_or_insert_default().extend(more.into_iter().flatten());
}
