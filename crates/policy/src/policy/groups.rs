//! Folds a ceiling's `[group.NAME]` additions into the ceiling that one user gets.

use super::document::Document;
use super::keys::{Section, widen};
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
    ceiling.permissions.add_group(&group.permissions);
    ceiling.filesystem.add_group(&group.filesystem);
    ceiling.network.add_group(&group.network);
    ceiling.git.add_group(&group.git);
    ceiling.credentials.extend(group.credentials);
    ceiling.env.add_group(&group.env);
    ceiling.limits.add_group(&group.limits);
}

fn replace<T>(value: &mut Option<T>, new: Option<T>) {
    if new.is_some() {
        *value = new;
    }
}
