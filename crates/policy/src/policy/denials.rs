//! The part of a layer that can count whoever wrote it, and whenever: its denials.

use std::collections::BTreeMap;

use super::document::{Document, List, ServerKeys};
use super::values::{At, RuleText};
use super::{Anchors, Layer};
use crate::rule::{Effect, PathPattern, Rule};

impl Layer {
    /// The same layer with nothing but its denials.
    pub fn denials(&self) -> Self {
        let from = self.document.clone();
        let mut document = Document::default();
        document.permissions.deny = from.permissions.deny;
        document.permissions.ask = from.permissions.ask;
        document.permissions.ask_other = from.permissions.ask_other;
        document.permissions.disallowed_tools = from.permissions.disallowed_tools;
        document.filesystem.deny_read = from.filesystem.deny_read;
        document.filesystem.deny_write = from.filesystem.deny_write;
        document.filesystem.protect = from.filesystem.protect;
        document.network.denied_domains = from.network.denied_domains;
        document.env.deny = from.env.deny;
        document.mcp = server_denials(from.mcp);
        Self { text: self.text.clone(), document }
    }

    /// Makes its paths absolute, as they are meant by a file that lies in the workspace of `anchors`.
    pub fn anchor_at(&mut self, anchors: &Anchors) {
        let Document { permissions, filesystem, network, .. } = &mut self.document;
        anchor_rules(&mut permissions.allow, Effect::Allow, anchors);
        for rules in
            [&mut permissions.deny, &mut permissions.ask, &mut permissions.ask_other, &mut permissions.disallowed_tools]
        {
            anchor_rules(rules, Effect::Deny, anchors);
        }
        for list in [
            &mut permissions.additional_directories,
            &mut filesystem.allow_read,
            &mut filesystem.allow_write,
            &mut filesystem.deny_read,
            &mut filesystem.deny_write,
            &mut filesystem.protect,
            &mut filesystem.unprotect,
            &mut network.unix_sockets,
        ] {
            for path in list.iter_mut().flatten() {
                // One that is malformed stays as it is, so that the error quotes it.
                if super::values::check_path(&path.value).is_ok() {
                    path.value = PathPattern::from_plain(&path.value, anchors).to_string();
                }
            }
        }
    }
}

fn server_denials(servers: BTreeMap<String, At<ServerKeys>>) -> BTreeMap<String, At<ServerKeys>> {
    let mut kept = BTreeMap::new();
    for (name, At { value: keys, span }) in servers {
        if keys.ask.is_some() || keys.deny.is_some() {
            kept.insert(
                name,
                At { value: ServerKeys { ask: keys.ask, deny: keys.deny, ..ServerKeys::default() }, span },
            );
        }
    }
    kept
}

fn anchor_rules(rules: &mut List<RuleText>, effect: Effect, anchors: &Anchors) {
    for entry in rules.iter_mut().flatten() {
        // One with a second reading, such as `$HOME/x`, would lose that.
        if let Ok(rule) = Rule::parse(&entry.value.rule, anchors)
            && rule.readings(effect).count() == 1
            && let Some((_, pattern)) = rule.path(effect)
            && let Some((tool, _)) = entry.value.rule.split_once('(')
        {
            entry.value.rule = format!("{tool}(/{pattern})");
        }
    }
}
