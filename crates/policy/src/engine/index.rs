//! Files rules under a word and a sketch that every match must have, so that a decision tries only a few of them.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use foldhash::HashMap;

use crate::policy::RuleEntry;
use crate::rule::sketch::Sketch;
use crate::rule::{Access, CommandPattern, Effect, PathPattern, Specifier};

/// The sketches and positions of some items.
type Bucket = Vec<(Sketch, usize)>;

/// Items under a key, or under none if any lookup may need them.
#[derive(Debug)]
pub struct Index<T> {
    items: Vec<T>,
    keyed: HashMap<Vec<u8>, Bucket>,
    unkeyed: Bucket,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { items: Vec::new(), keyed: HashMap::default(), unkeyed: Vec::new() }
    }
}

impl<T> Index<T> {
    fn insert(&mut self, key: Option<&str>, sketch: Sketch, item: T) {
        let bucket = key.map_or(&mut self.unkeyed, |key| self.keyed.entry(key.into()).or_default());
        bucket.push((sketch, self.items.len()));
        self.items.push(item);
    }

    /// The items under any of `keys`, then those under none. Those whose sketches do not `fit` are left out.
    fn candidates<'k>(
        &self,
        keys: impl IntoIterator<Item = &'k [u8]>,
        fit: impl Fn(Sketch) -> bool,
    ) -> impl Iterator<Item = &T> {
        let buckets = keys.into_iter().filter_map(|key| self.keyed.get(key)).chain([&self.unkeyed]);
        buckets.flatten().filter(move |(sketch, _)| fit(*sketch)).map(|&(_, position)| &self.items[position])
    }

    fn is_empty(&self) -> bool {
        self.items.is_empty()
    }
}

/// Passes the sketches of the patterns that could match `text`.
fn within(text: impl AsRef<[u8]>) -> impl Fn(Sketch) -> bool {
    let whole = Sketch::of(text);
    move |sketch| sketch.is_within(whole)
}

/// Path patterns, each with a value.
pub type PathIndex<T> = Index<(PathPattern, T)>;

impl<T> PathIndex<T> {
    pub fn add(&mut self, pattern: &PathPattern, value: T) {
        self.insert(pattern.landmark(), pattern.sketch(), (pattern.clone(), value));
    }

    /// The value of a pattern that matches `path`.
    pub fn matching(&self, path: &Path) -> Option<&T> {
        if self.is_empty() {
            return None;
        }
        let text = path.as_os_str().as_bytes();
        let mut candidates = self.candidates(text.split(|byte| *byte == b'/'), within(text));
        candidates.find(|(pattern, _)| pattern.matches(path)).map(|(_, value)| value)
    }

    /// The value of a pattern that passes `test`, trying every one.
    pub fn scan(&self, test: impl Fn(&PathPattern) -> bool) -> Option<&T> {
        self.items.iter().find(|(pattern, _)| test(pattern)).map(|(_, value)| value)
    }
}

/// The rules of one list.
#[derive(Debug)]
pub struct RuleSet {
    pub effect: Effect,
    /// Rules about neither a command nor a path, under their tool's name in lower case.
    tools: Index<RuleEntry>,
    /// Under their program's name.
    commands: Index<RuleEntry>,
    /// Whether a command rule spans a pipe.
    pub spans_pipes: bool,
    reads: PathIndex<RuleEntry>,
    writes: PathIndex<RuleEntry>,
}

impl RuleSet {
    pub fn new(effect: Effect, entries: impl IntoIterator<Item = RuleEntry>) -> Self {
        let mut set = Self {
            effect,
            tools: Index::default(),
            commands: Index::default(),
            spans_pipes: false,
            reads: Index::default(),
            writes: Index::default(),
        };
        for entry in entries.into_iter().filter(|entry| entry.rule.works_as(effect)) {
            match (entry.rule.specifier(), entry.rule.path(effect)) {
                (_, Some((Access::Read, pattern))) => set.reads.add(pattern, entry.clone()),
                (_, Some((Access::Write, pattern))) => set.writes.add(pattern, entry.clone()),
                (Specifier::Command(pattern), _) => {
                    set.spans_pipes |= pattern.spans_pipe();
                    set.commands.insert(pattern.program(), pattern.sketch(), entry.clone());
                }
                _ if entry.rule.tool().contains('*') => {
                    set.tools.insert(None, entry.rule.sketch_of_names(), entry.clone());
                }
                _ => set.tools.insert(Some(&entry.rule.tool().to_ascii_lowercase()), Sketch::default(), entry.clone()),
            }
        }
        set
    }

    /// The rules, other than those about commands and paths, for the tool `name` or for its `family`.
    pub fn for_tool<'s>(&'s self, name: &str, family: Option<&str>) -> impl Iterator<Item = &'s RuleEntry> + use<'s> {
        let mut found = Vec::new();
        if self.tools.is_empty() {
            return found.into_iter();
        }
        let family = family.filter(|&family| family != name);
        let name_key = name.to_ascii_lowercase();
        let family_key = family.map(str::to_ascii_lowercase);
        let keys = [&name_key].into_iter().chain(&family_key).map(String::as_bytes);
        for entry in self.tools.candidates(keys, within(&name_key)) {
            let is_named = match self.effect {
                Effect::Allow => entry.rule.names(name),
                Effect::Ask | Effect::Deny => entry.rule.names_in_any_case(name),
            };
            if is_named || Some(entry.rule.tool()) == family {
                found.push(entry);
            }
        }
        found.into_iter()
    }

    /// The command rules for `tool` that could match `text`.
    pub fn for_command(&self, tool: &str, text: &str) -> impl Iterator<Item = (&RuleEntry, &CommandPattern)> {
        self.for_program(tool, text, within(text))
    }

    /// Those that could match a command which starts with `text`.
    pub fn for_start(&self, tool: &str, text: &str) -> impl Iterator<Item = (&RuleEntry, &CommandPattern)> {
        self.for_program(tool, text, |_| true)
    }

    fn for_program(
        &self,
        tool: &str,
        text: &str,
        fit: impl Fn(Sketch) -> bool,
    ) -> impl Iterator<Item = (&RuleEntry, &CommandPattern)> {
        self.commands.candidates(text.as_bytes().split(|byte| *byte == b' ').next(), fit).filter_map(move |entry| {
            match entry.rule.specifier() {
                Specifier::Command(pattern) if ["Bash", tool].contains(&entry.rule.tool()) => Some((entry, pattern)),
                _ => None,
            }
        })
    }

    pub fn has_command_rules(&self) -> bool {
        !self.commands.is_empty()
    }

    /// Whether any rule could hold for a command, or for the files that it names.
    pub fn restricts_commands(&self) -> bool {
        self.has_command_rules()
            || !self.reads.is_empty()
            || !self.writes.is_empty()
            || self.every_path(Access::Read).is_some()
            || self.every_path(Access::Write).is_some()
    }

    /// Whether a command rule for `tool` is about a program that could be called `word`.
    pub fn names_program(&self, tool: &str, word: &str) -> bool {
        self.for_start(tool, word).any(|(_, pattern)| pattern.could_start_with(word))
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
