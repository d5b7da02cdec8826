//! Says `permissions.models` in Claude Code's managed settings, which know whole ids and families but no wildcard.

use serde_json::Value;

use super::frames::items;
use super::layers::Layered;

const FAMILIES: [&str; 4] = ["opus", "sonnet", "haiku", "fable"];

/// What a pattern permits, or else a part of that. One that ends in a version and a star keeps that version alone.
fn entry(pattern: &str) -> Option<&str> {
    let stem = pattern.trim_matches(['*', '-']);
    let family = stem.trim_start_matches("claude-");
    if FAMILIES.contains(&family) {
        return pattern.ends_with('*').then_some(family).filter(|_| !pattern.starts_with(family));
    }
    Some(stem).filter(|stem| !stem.contains('*'))
}

/// `None` is no limit. The list of the `machine`'s settings is only narrowed. With an empty one, the CLI would use its default.
fn list(patterns: &[String], machine: &[&Value]) -> Option<Vec<String>> {
    if patterns.iter().any(|pattern| ["*", "claude*", "claude-*"].contains(&pattern.as_str())) {
        return None;
    }
    let mut entries: Vec<&str> = patterns.iter().filter_map(|pattern| entry(pattern)).collect();
    if machine.iter().any(|settings| settings["availableModels"].is_array()) {
        let listed = machine.iter().flat_map(|settings| items(settings, "availableModels"));
        let listed: Vec<&str> = listed.filter_map(Value::as_str).collect();
        let is_within = |name: &str, others: &[&str]| {
            others.iter().any(|other| name == *other || (FAMILIES.contains(other) && name.contains(other)))
        };
        let both = entries.iter().filter(|name| is_within(name, &listed));
        entries = both.chain(listed.iter().filter(|name| is_within(name, &entries))).copied().collect();
    }
    Some(entries.into_iter().map(String::from).collect())
}

pub fn of(layered: &Layered) -> Option<Vec<String>> {
    let machine: Vec<_> = layered.managed().map(|settings| &settings.value).collect();
    list(&layered.policy.permissions.models.as_ref()?.value, &machine)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_list_permits_no_more_than_the_patterns_or_the_machines_own_list() {
        let patterns = ["claude-opus-*", "*haiku*", "claude-sonnet-4-5*", "claude-*-5", "fable"].map(String::from);
        assert_eq!(list(&patterns, &[]).unwrap(), ["opus", "haiku", "claude-sonnet-4-5"]);
        let machine = json!({"availableModels": ["sonnet", "claude-opus-5"]});
        assert_eq!(list(&patterns, &[&machine]).unwrap(), ["claude-sonnet-4-5", "claude-opus-5"]);
        assert_eq!(list(&["claude-*".into()], &[]), None);
    }
}
