//! Finds which entries of a list could cover another entry, without comparing every pair.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use crate::paths::resolve;
use crate::rule::{CommandPattern, HostPattern, PathPattern, Rule, Specifier, is_glob};

/// An entry covers another only if that one has every word that it needs.
#[derive(Default)]
pub struct Words {
    has: Vec<String>,
    needs: Vec<String>,
}

impl Words {
    /// The pieces of `text`. Those before the first that has a star are needed.
    pub fn of_pieces(text: &str, separator: &str) -> Self {
        let has: Vec<_> = text.split(separator).map(str::to_owned).collect();
        Self { needs: has.iter().take_while(|piece| !piece.contains('*')).cloned().collect(), has }
    }

    pub fn of_path(path: &Path) -> Self {
        let needs: Vec<_> = names(&resolve(path)).collect();
        Self { has: names(path).chain(needs.clone()).collect(), needs }
    }

    pub fn of_paths(pattern: &PathPattern) -> Self {
        let has: Vec<_> = names(pattern.prefix()).chain(pattern.names().map(str::to_owned)).collect();
        Self { needs: has.iter().filter(|name| !is_glob(name)).cloned().collect(), has }
    }

    pub fn of_hosts(pattern: &HostPattern) -> Self {
        let text = pattern.to_string();
        let labels = |text: &str| text.split(['.', ':', '[', ']']).map(str::to_owned).collect::<Vec<_>>();
        let is_network = text.contains('/');
        let mut needs = if is_network { Vec::new() } else { labels(&text) };
        needs.retain(|label| !label.is_empty() && !label.contains('*'));
        Self { has: labels(&text), needs }
    }

    pub fn of_rule(rule: &Rule) -> Self {
        // With quotes, or as `plugin:*`, a pattern has a second spelling, whose words are others.
        let text = rule.to_string();
        let is_plain = !text.contains(['"', '\'', '\\']);
        let mut words = match rule.specifier() {
            Specifier::Command(pattern) => Self::of_command(pattern, is_plain),
            Specifier::Name(pattern) => Self::of_command(pattern, is_plain && !text.contains(":*")),
            Specifier::Path { approved, restricted, .. } => {
                let mut either = Self::of_paths(approved);
                let other = Self::of_paths(restricted);
                let also_needed: HashSet<_> = other.needs.iter().collect();
                either.needs.retain(|name| also_needed.contains(name));
                either.has.extend(other.has);
                either
            }
            Specifier::Domain(pattern) => Self::of_hosts(pattern),
            Specifier::Any | Specifier::Parameter { .. } | Specifier::Nothing(_) => Self::default(),
        };
        // A built-in tool's name may stand for its whole family.
        if rule.tool().starts_with("mcp__") {
            let tool = Self::of_pieces(rule.tool(), "__");
            words.has.extend(tool.has);
            words.needs.extend(tool.needs);
        }
        words
    }

    fn of_command(pattern: &CommandPattern, is_plain: bool) -> Self {
        let head = pattern.head();
        let has: Vec<_> = head.split_whitespace().map(str::to_owned).collect();
        let last_is_whole = head.ends_with(' ') || (pattern.matches(head) && !pattern.matches(&format!("{head}\0")));
        let needed = if is_plain { has.len().saturating_sub(usize::from(!last_is_whole)) } else { 0 };
        Self { needs: has[..needed].to_vec(), has }
    }
}

fn names(path: &Path) -> impl Iterator<Item = String> {
    path.iter().map(|name| name.to_string_lossy().into_owned())
}

/// A list in which each entry is filed under the rarest word that it needs.
pub struct Index<'a, T> {
    entries: &'a [T],
    filed: HashMap<String, Vec<usize>>,
    unfiled: Vec<usize>,
}

impl<'a, T> Index<'a, T> {
    pub fn new(entries: &'a [T], words: impl Fn(&T) -> Words) -> Self {
        let needs: Vec<_> = entries.iter().map(|entry| words(entry).needs).collect();
        let mut counts = HashMap::<&str, usize>::new();
        for word in needs.iter().flatten() {
            *counts.entry(word).or_default() += 1;
        }
        let mut index = Self { entries, filed: HashMap::new(), unfiled: Vec::new() };
        for (position, needs) in needs.iter().enumerate() {
            let rarest = needs.iter().min_by_key(|word| counts.get(word.as_str()));
            rarest.map_or(&mut index.unfiled, |word| index.filed.entry(word.clone()).or_default()).push(position);
        }
        index
    }

    /// The first entry that passes `covers`, of those that could cover something with these words.
    pub fn find(&self, Words { mut has, .. }: Words, covers: impl Fn(&T) -> bool) -> Option<&'a T> {
        has.sort();
        has.dedup();
        let candidates = has.iter().filter_map(|word| self.filed.get(word)).chain([&self.unfiled]);
        let first = candidates
            .filter_map(|positions| positions.iter().find(|position| covers(&self.entries[**position])))
            .min();
        first.map(|position| &self.entries[*position])
    }
}

/// Tells whether one of `bound` includes an item.
pub fn within<T>(bound: &[T], words: fn(&T) -> Words, includes: impl Fn(&T, &T) -> bool) -> impl Fn(&T) -> bool {
    let index = Index::new(bound, words);
    move |item| index.find(words(item), |wider| includes(wider, item)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::{Anchors, Effect};

    #[test]
    fn a_rule_has_every_word_that_one_which_covers_it_needs() {
        let specifiers = [
            (
                "Bash",
                "*|git|git*|git *|git:*|g*t|git p*|git push|git  push *|git 'push' *|git * main|git push * :*|a\\* b",
            ),
            ("Skill", "a|A b|a:*|a:b|/a *"),
            ("Read", "a|a/b|a/**|**/b|/a|//a/b|~/a|*.b|a/*.b|./a|a/[b]|a/?|**"),
            ("Edit", "a|a/b|**/a/**|//**/b"),
            ("WebFetch", "domain:*|domain:a.test|domain:*.test|domain:b*.a.test|domain:b.a.test:80|domain:*:80"),
            ("WebFetch", "domain:10.0.0.0/8|domain:10.1.0.1|domain:10.1.0.1:80|domain:[::1]|domain:[::1]:80"),
        ];
        let texts = specifiers.iter().flat_map(|(tool, all)| all.split('|').map(move |one| format!("{tool}({one})")));
        let bare = "* Read Edit Write Monitor mcp__* mcp__a mcp__a__b mcp__a__b* mcp__ab__b mcp__a* m*".split(' ');
        let parse = |text: String| Rule::parse(&text, &Anchors::example()).unwrap();
        let rules: Vec<_> = texts.chain(bare.map(str::to_owned)).map(parse).collect();
        let effects = [(Effect::Allow, Effect::Allow), (Effect::Deny, Effect::Allow), (Effect::Deny, Effect::Deny)];
        for (wider, rule) in rules.iter().flat_map(|wider| rules.iter().map(move |rule| (wider, rule))) {
            let covers = effects.iter().any(|(ours, theirs)| wider.covers(*ours, rule, *theirs));
            let has = Words::of_rule(rule).has;
            assert!(!covers || Words::of_rule(wider).needs.iter().all(|word| has.contains(word)), "{wider}, {rule}");
        }
    }

    #[test]
    fn only_entries_that_share_a_rare_word_are_tried() {
        let words = |name: &String| Words::of_pieces(name, "_");
        let names: Vec<_> = (0..100).map(|number| format!("A_{number}_*")).collect();
        let found = Index::new(&names, words).find(words(&"A_7_B".into()), |_| true);
        assert_eq!(found, Some(&names[7]));
    }
}
