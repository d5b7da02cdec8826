//! Turns the text in a layer's lists into rules, paths and hosts, and says which of them includes which.

use std::collections::HashSet;
use std::path::PathBuf;

use super::choices::{Approver, Mode, SettingSource, Toolchain};
use super::error::Error;
use super::index::Words;
use super::origin::{Origin, Sourced};
use super::ports::PortRange;
use super::text::Text;
use super::values::{At, List, RuleText, check_path, granted_path, variable_name, word};
use crate::paths::resolve;
use crate::rule::{Anchors, Effect, HostPattern, PathPattern, RequestPattern, Rule, Wildcard, mangled};

/// Each of a server's rules holds its name. No tool under a longer one could be called.
pub const LONGEST_SERVER_NAME: usize = 512;

/// A permission rule, with the explanation that its author gave.
#[derive(Clone, Debug)]
pub struct RuleEntry {
    pub rule: Rule,
    pub reason: Option<String>,
    pub origin: Origin,
}

impl From<&RuleEntry> for RuleText {
    fn from(entry: &RuleEntry) -> Self {
        Self { rule: entry.label(), reason: entry.reason.clone() }
    }
}

/// A member of one of a policy's lists.
pub trait Item: Clone {
    /// The item as a policy file would write it.
    fn label(&self) -> String;
    fn origin(&self) -> &Origin;
    /// Whether, as a grant, this is known to give everything that `other` gives.
    fn includes(&self, other: &Self) -> bool;
    fn words(&self) -> Words;
}

impl Item for RuleEntry {
    fn label(&self) -> String {
        self.rule.to_string()
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }

    fn includes(&self, other: &Self) -> bool {
        self.rule.covers(Effect::Allow, &other.rule, Effect::Allow)
    }

    fn words(&self) -> Words {
        Words::of_rule(&self.rule)
    }
}

/// A value that, with its origin, is an [`Item`].
pub trait Value: Clone + PartialEq {
    fn label(&self) -> String;

    fn includes(&self, other: &Self) -> bool {
        self == other
    }

    fn words(&self) -> Words {
        Words::of_pieces(&self.label(), "_")
    }
}

impl<T: Value> Item for Sourced<T> {
    fn label(&self) -> String {
        self.value.label()
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }

    fn includes(&self, other: &Self) -> bool {
        self.value.includes(&other.value)
    }

    fn words(&self) -> Words {
        self.value.words()
    }
}

impl Value for PathBuf {
    fn label(&self) -> String {
        self.display().to_string()
    }

    /// The sandbox mounts what a path leads to, so a link inside a bound may still be outside it.
    fn includes(&self, other: &Self) -> bool {
        resolve(other).starts_with(resolve(self))
    }

    fn words(&self) -> Words {
        Words::of_path(self)
    }
}

impl Value for PathPattern {
    fn label(&self) -> String {
        self.to_string()
    }

    fn includes(&self, other: &Self) -> bool {
        self.covers(other)
    }

    fn words(&self) -> Words {
        Words::of_paths(self)
    }
}

impl Value for HostPattern {
    fn label(&self) -> String {
        self.to_string()
    }

    fn includes(&self, other: &Self) -> bool {
        self.covers(other)
    }

    fn words(&self) -> Words {
        Words::of_hosts(self)
    }
}

impl Value for RequestPattern {
    fn label(&self) -> String {
        self.to_string()
    }

    fn includes(&self, other: &Self) -> bool {
        self.covers(other)
    }

    fn words(&self) -> Words {
        Words::of_hosts(self.hosts())
    }
}

/// A name, in which `*` stands for any text.
impl Value for String {
    fn label(&self) -> String {
        self.clone()
    }

    fn includes(&self, other: &Self) -> bool {
        Wildcard::new(self).covers(&Wildcard::new(other))
    }
}

impl Value for PortRange {
    fn label(&self) -> String {
        self.to_string()
    }

    fn includes(&self, other: &Self) -> bool {
        self.covers(*other)
    }

    fn words(&self) -> Words {
        Words::default()
    }
}

macro_rules! words {
    ($($name:ty),*) => {$(
        impl Value for $name {
            fn label(&self) -> String {
                word(self)
            }
        }
    )*};
}

words!(Toolchain, Mode, Approver, SettingSource);

/// Whether one of `patterns`, in which `*` stands for any text, matches `name`.
pub fn any_matches<'a>(patterns: impl IntoIterator<Item = &'a String>, name: &str) -> bool {
    patterns.into_iter().any(|pattern| Wildcard::new(pattern).matches(name))
}

/// Keeps the first of each repeated item.
pub fn remove_repeats<T: Item>(items: &mut Vec<T>) {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.label()));
}

/// Names the first few of `labels`, for a note.
pub fn some_of(labels: &[String]) -> String {
    const SHOWN: usize = 4;
    let first: Vec<_> =
        labels.iter().take(SHOWN).map(|label| format!("`{}`", crate::printing::abridged(label, 80))).collect();
    match labels.len().saturating_sub(SHOWN) {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// Reads the lists of one layer, for one workspace.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub text: &'a Text,
    pub anchors: &'a Anchors,
}

type Items<T> = Result<Vec<Sourced<T>>, Error>;

impl Reader<'_> {
    pub fn origin<T>(self, at: &At<T>) -> Origin {
        self.text.origin(at.span.as_ref())
    }

    pub fn error<T>(self, at: &At<T>, cause: impl std::fmt::Display) -> Error {
        self.text.error(at.span.clone(), cause)
    }

    pub fn sourced<T: Clone>(self, at: &At<T>) -> Sourced<T> {
        Sourced { value: at.value.clone(), origin: self.origin(at) }
    }

    fn each<T, U>(self, list: &List<T>, read: impl Fn(&T) -> Result<U, String>) -> Items<U> {
        let item = |at: &At<T>| {
            let value = read(&at.value).map_err(|cause| self.error(at, cause))?;
            Ok(Sourced { value, origin: self.origin(at) })
        };
        list.iter().flatten().map(item).collect()
    }

    pub fn rules(self, list: &List<RuleText>) -> Result<Vec<RuleEntry>, Error> {
        self.prefixed_rules("", list)
    }

    /// Reads the tool names under `[mcp.SERVER]` as `mcp__SERVER__TOOL` rules.
    pub fn server_rules(self, server: &str, list: &List<RuleText>) -> Result<Vec<RuleEntry>, Error> {
        if let Some(at) =
            list.iter().flatten().find(|at| at.value.rule.is_empty() || at.value.rule.starts_with("mcp__"))
        {
            return Err(self.error(at, "this list takes the server's own tool names").remedy("write, say, `get_*`"));
        }
        if let Some(at) = list.iter().flatten().next()
            && server.len() > LONGEST_SERVER_NAME
        {
            let cause = format!("this server's name is longer than {LONGEST_SERVER_NAME} bytes");
            return Err(self.error(at, cause).remedy("shorten it"));
        }
        self.prefixed_rules(&tool_prefix(server), list)
    }

    fn prefixed_rules(self, prefix: &str, list: &List<RuleText>) -> Result<Vec<RuleEntry>, Error> {
        let entry = |at: &At<RuleText>| {
            let rule = Rule::parse(&format!("{prefix}{}", at.value.rule), self.anchors);
            let rule = rule.map_err(|cause| self.error(at, cause))?;
            Ok(RuleEntry { rule, reason: at.value.reason.clone(), origin: self.origin(at) })
        };
        list.iter().flatten().map(entry).collect()
    }

    pub fn paths(self, list: &List<String>) -> Items<PathBuf> {
        self.each(list, |text| granted_path(text, self.anchors))
    }

    pub fn patterns(self, list: &List<String>) -> Items<PathPattern> {
        self.each(list, |text| path_pattern(text, self.anchors))
    }

    pub fn hosts(self, list: &List<String>) -> Items<HostPattern> {
        self.each(list, |text| HostPattern::parse(text).map_err(|error| error.to_string()))
    }

    pub fn requests(self, list: &List<String>) -> Items<RequestPattern> {
        self.each(list, |text| RequestPattern::parse(text))
    }

    pub fn branches(self, list: &List<String>) -> Items<String> {
        self.each(list, |name| match name.strip_prefix("refs/heads/").unwrap_or(name) {
            name if name.is_empty() || name.contains([' ', '?', '[']) => {
                Err("write a branch's name, in which only `*` is a wildcard".to_owned())
            }
            name => Ok(name.to_owned()),
        })
    }

    pub fn ports(self, list: &List<PortRange>) -> Items<PortRange> {
        self.each(list, |ports| Ok(*ports))
    }

    pub fn variables(self, list: &List<String>) -> Items<String> {
        self.each(list, |name| variable_name(name))
    }

    pub fn toolchains(self, list: &List<Toolchain>) -> Items<Toolchain> {
        self.each(list, |toolchain| Ok(*toolchain))
    }
}

/// What the names of a server's tools start with.
pub fn tool_prefix(server: &str) -> String {
    format!("mcp__{}__", mangled(server))
}

/// Reads a denied or protected path. A form that would silently match nothing is refused.
pub fn path_pattern(text: &str, anchors: &Anchors) -> Result<PathPattern, String> {
    check_path(text)?;
    Ok(PathPattern::from_plain(text, anchors))
}
