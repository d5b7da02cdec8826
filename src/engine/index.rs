//! Files rules under a word that every match must have, so that a decision tries only a few of them.

use std::collections::HashMap;
use std::path::Path;

use crate::policy::RuleEntry;
use crate::rule::{Access, CommandPattern, Effect, PathPattern, Specifier};

/// Items under a key, or under none if any lookup may need them.
#[derive(Debug)]
pub struct Index<T> {
    items: Vec<T>,
    keyed: HashMap<String, Vec<usize>>,
    unkeyed: Vec<usize>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { items: Vec::new(), keyed: HashMap::new(), unkeyed: Vec::new() }
    }
}

impl<T> Index<T> {
    pub fn insert(&mut self, key: Option<&str>, item: T) {
        key.map_or(&mut self.unkeyed, |key| self.keyed.entry(key.to_owned()).or_default()).push(self.items.len());
        self.items.push(item);
    }

    /// The items under any of `keys`, then those under none.
    pub fn candidates<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> impl Iterator<Item = &T> {
        let keyed = keys.into_iter().filter_map(|key| self.keyed.get(key)).flatten();
        keyed.chain(&self.unkeyed).map(|&position| &self.items[position])
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }
}

/// Path patterns, each with its clue and a value.
pub type PathIndex<T> = Index<(PathPattern, String, T)>;

impl<T> PathIndex<T> {
    pub fn add(&mut self, pattern: &PathPattern, value: T) {
        self.insert(pattern.landmark(), (pattern.clone(), pattern.clue().to_owned(), value));
    }

    /// The value of a pattern that matches `path`.
    pub fn matching(&self, path: &Path) -> Option<&T> {
        let names = path.iter().filter_map(|name| name.to_str());
        let text = path.to_string_lossy();
        self.candidates(names)
            .find(|(pattern, clue, _)| text.contains(clue.as_str()) && pattern.matches(path))
            .map(|(.., value)| value)
    }

    /// The value of a pattern that passes `test`, trying every one.
    pub fn scan(&self, test: impl Fn(&PathPattern) -> bool) -> Option<&T> {
        self.items.iter().find(|(pattern, ..)| test(pattern)).map(|(.., value)| value)
    }
}

/// The rules of one list.
#[derive(Debug)]
pub struct RuleSet {
    pub effect: Effect,
    /// Rules about neither a command nor a path, under their tool's name.
    tools: Index<RuleEntry>,
    /// Under their program's name.
    commands: Index<RuleEntry>,
    /// Whether a command rule spans a pipe.
    pub spans_pipes: bool,
    reads: PathIndex<RuleEntry>,
    writes: PathIndex<RuleEntry>,
}

impl RuleSet {
    pub fn new<'a>(effect: Effect, entries: impl IntoIterator<Item = &'a RuleEntry>) -> Self {
        let (tools, commands, reads, writes) = Default::default();
        let mut set = Self { effect, tools, commands, spans_pipes: false, reads, writes };
        for entry in entries.into_iter().filter(|entry| entry.rule.works_as(effect)) {
            match (entry.rule.specifier(), entry.rule.path(effect)) {
                (_, Some((Access::Read, pattern))) => set.reads.add(pattern, entry.clone()),
                (_, Some((Access::Write, pattern))) => set.writes.add(pattern, entry.clone()),
                (Specifier::Command(pattern), _) => {
                    set.spans_pipes |= entry.rule.to_string().contains('|');
                    set.commands.insert(pattern.program(), entry.clone());
                }
                _ => set.tools.insert(Some(entry.rule.tool()).filter(|name| !name.contains('*')), entry.clone()),
            }
        }
        set
    }

    /// The rules, other than those about commands and paths, for the tool `name` or for its `family`.
    pub fn for_tool<'s, 'n>(
        &'s self,
        name: &'n str,
        family: Option<&'n str>,
    ) -> impl Iterator<Item = &'s RuleEntry> + use<'s, 'n> {
        let family = family.filter(|&family| family != name);
        let applies = move |entry: &&RuleEntry| Some(entry.rule.tool()) == family || entry.rule.names(name);
        self.tools.candidates([name].into_iter().chain(family)).filter(applies)
    }

    /// The command rules for `tool` that could match a command which starts like `text`.
    pub fn for_command(&self, tool: &str, text: &str) -> impl Iterator<Item = (&RuleEntry, &CommandPattern)> {
        self.commands.candidates(text.split(' ').next()).filter_map(move |entry| match entry.rule.specifier() {
            Specifier::Command(pattern) if ["Bash", tool].contains(&entry.rule.tool()) => Some((entry, pattern)),
            _ => None,
        })
    }

    pub fn has_command_rules(&self) -> bool {
        !self.commands.is_empty()
    }

    pub fn paths(&self, access: Access) -> &PathIndex<RuleEntry> {
        match access {
            Access::Read => &self.reads,
            Access::Write => &self.writes,
        }
    }

    /// The bare `Read` or `Edit` rule, which is about every file.
    pub fn every_path(&self, access: Access) -> Option<&RuleEntry> {
        let name = if access == Access::Read { "Read" } else { "Edit" };
        self.for_tool(name, None).find(|entry| entry.rule.is_whole_tool() && entry.rule.tool() == name)
    }
}
