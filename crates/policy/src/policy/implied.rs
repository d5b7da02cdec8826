//! Compiles rules about paths and hosts into the sandbox's lists, so that the gate and the kernel agree.

use super::model::*;
use super::{Note, NoteKind};
use crate::rule::{Access, Effect};

/// Adds the grants that allow rules and additional directories need. It runs before the ceiling clips grants.
pub fn add_grants(policy: &mut Policy, notes: &mut Vec<Note>) {
    let Policy { permissions, filesystem, network, anchors, .. } = policy;
    let outside = permissions.additional_directories.iter().filter(|dir| !dir.value.starts_with(&anchors.workspace));
    filesystem.allow_write.extend(outside.cloned());
    for RuleEntry { rule, origin, .. } in &permissions.allow {
        let hosts = rule.host().map(|hosts| Sourced { value: hosts.clone(), origin: origin.clone() });
        network.allowed_domains.extend(hosts);
        let Some((access, pattern)) = rule.path(Effect::Allow) else { continue };
        let tree = pattern.prefix();
        let shown = access == Access::Read && SYSTEM_DIRS.iter().any(|dir| tree.starts_with(dir));
        if shown || tree.starts_with(&anchors.workspace) {
            continue;
        }
        let mut warn = |message| notes.push(Note { kind: NoteKind::Warning, origin: origin.clone(), message });
        if !pattern.is_literal() && anchors.home.starts_with(tree) {
            warn(format!(
                "`{rule}` adds no grant, because the sandbox would have to show the whole home; name a directory"
            ));
            continue;
        }
        if !pattern.is_literal() {
            warn(format!(
                "`{rule}` opens all of {} to commands, because the sandbox grants whole trees",
                tree.display()
            ));
        }
        let grants = if access == Access::Read { &mut filesystem.allow_read } else { &mut filesystem.allow_write };
        grants.push(Sourced { value: tree.to_owned(), origin: origin.clone() });
    }
}

/// Adds the files of credentials, and the paths and hosts of deny rules, to the sandbox's denials.
pub fn add_denials(policy: &mut Policy) {
    let Policy { permissions, filesystem, network, credentials, .. } = policy;
    for credential in credentials.values() {
        if let CredentialSource::File(path) = &credential.terms.source {
            filesystem.deny_read.push(Sourced { value: PathPattern::literal(path), origin: credential.origin.clone() });
        }
    }
    for RuleEntry { rule, origin, .. } in permissions.deny.iter().chain(&permissions.disallowed_tools) {
        for reading in rule.readings(Effect::Deny) {
            if let Some(hosts) = reading.host() {
                network.denied_domains.push(Sourced { value: hosts.clone(), origin: origin.clone() });
            }
            if let Some((access, pattern)) = reading.path(Effect::Deny) {
                let denials =
                    if access == Access::Read { &mut filesystem.deny_read } else { &mut filesystem.deny_write };
                denials.push(Sourced { value: pattern.clone(), origin: origin.clone() });
            }
        }
    }
}
