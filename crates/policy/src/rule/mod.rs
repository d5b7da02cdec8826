//! Permission rules, and the path and host patterns that they share with the sandbox.

pub mod agent_paths;
mod command;
pub mod exceptions;
mod host;
mod lint;
mod path;
#[cfg(test)]
mod properties;
mod request;
pub mod sketch;
mod spelling;
mod tool;
mod wildcard;

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use crate::glob::{glob_matches, is_glob};
use crate::rule::sketch::Sketch;
pub use command::CommandPattern;
pub use host::{Host, HostError, HostPattern};
pub use lint::{Lint, LintKind};
pub use path::PathPattern;
pub use request::{RequestLine, RequestPath, RequestPattern};
pub use tool::{TOOLS, Tool, ToolKind, current_name, mangled};
pub use wildcard::Wildcard;

/// The directories that `./` and `~/` stand for. Both are absolute and free of symlinks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchors {
    pub workspace: PathBuf,
    pub home: PathBuf,
}

impl Anchors {
    /// `path` from the workspace, the home directory or the root, after the one of `starts` that stands for that.
    pub fn portable(&self, path: &std::path::Path, starts: [&str; 3]) -> String {
        let mut bases = [self.workspace.as_path(), &self.home, "/".as_ref()].into_iter().zip(starts);
        let anchored =
            bases.find_map(|(base, start)| Some(format!("{start}{}", path.strip_prefix(base).ok()?.display())));
        anchored.unwrap_or_else(|| path.display().to_string())
    }
}

#[cfg(any(test, feature = "testing"))]
impl Anchors {
    pub fn example() -> Self {
        Self { workspace: "/ws".into(), home: "/home/u".into() }
    }
}

/// The list that a rule is in. The same text matches more as a denial or a question than as an approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

/// What is done to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Text that is not a rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("a rule starts with a tool's name, as in `Read` or `Bash(git status)`")]
    ToolName,
    #[error("the rule does not end with `)`; write `Tool(specifier)` with nothing after it")]
    Unclosed,
    #[error("the parentheses are empty; leave them out to mean every use of the tool")]
    Empty,
}

/// A `Tool` or `Tool(specifier)` rule. It is shown as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    text: String,
    /// The tool's current name, or a pattern over names.
    tool: String,
    names: Wildcard,
    /// `names` in lower case.
    folded_names: Wildcard,
    specifier: Specifier,
    /// What else it was plainly meant to say: each such rule's usual spelling, and that rule under this one's text.
    meanings: Vec<(String, Rule)>,
}

/// Which calls of a tool a rule is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Specifier {
    /// Every call.
    Any,
    Command(CommandPattern),
    /// The paths that the rule approves, and those that it denies or asks about.
    Path {
        access: Access,
        approved: PathPattern,
        restricted: PathPattern,
    },
    Domain(HostPattern),
    /// A subagent type, or a skill or workflow with its arguments.
    Name(CommandPattern),
    /// One top-level field of the input.
    Parameter {
        field: String,
        value: Wildcard,
    },
    /// Nothing, for the reason given.
    Nothing(Lint),
}

impl Rule {
    /// Reads a rule. One that is well formed but can never match is accepted; [`Self::lint`] says why.
    pub fn parse(text: &str, anchors: &Anchors) -> Result<Self, RuleError> {
        let text = text.trim();
        let (base, paths) = exceptions::split(text);
        let mut rule = Self::without_exceptions(base, anchors)?;
        if !paths.is_empty() {
            let excepted: Vec<_> =
                paths.iter().map(|path| PathPattern::from_specifier(&unescape(path), anchors, Effect::Allow)).collect();
            rule.except(text, &excepted);
        }
        Ok(rule)
    }

    fn except(&mut self, text: &str, excepted: &[PathPattern]) {
        text.clone_into(&mut self.text);
        if let Specifier::Path { approved, restricted, .. } = &mut self.specifier {
            approved.except(excepted, Effect::Allow);
            restricted.except(excepted, Effect::Deny);
        }
        for (_, meant) in &mut self.meanings {
            meant.except(text, excepted);
        }
    }

    fn without_exceptions(text: &str, anchors: &Anchors) -> Result<Self, RuleError> {
        let mut meanings = Vec::new();
        for spelling in spelling::meanings(text, anchors) {
            if let Ok(meant) = Self::as_written(&spelling, anchors)
                && meant.works_as(Effect::Deny)
            {
                meanings.push((spelling, Self { text: text.to_owned(), ..meant }));
            }
        }
        let rule = match (Self::as_written(text, anchors), meanings.first()) {
            (Ok(rule), _) => rule,
            (Err(_), Some((_, meant))) if let Some(stray) = spelling::stray_character(text) => {
                Self { specifier: Specifier::Nothing(lint::stray_character(stray)), ..meant.clone() }
            }
            (Err(error), _) => return Err(error),
        };
        meanings.retain(|(_, meant)| *meant != rule);
        Ok(Self { meanings, ..rule })
    }

    fn as_written(text: &str, anchors: &Anchors) -> Result<Self, RuleError> {
        let (name, inner) = split(text)?;
        let tool = tool_pattern(name).ok_or(RuleError::ToolName)?;
        let specifier = match inner {
            Some("") => return Err(RuleError::Empty),
            None | Some("*") => Specifier::Any,
            Some(inner) => Specifier::parse(&tool, inner, anchors),
        };
        let names = Wildcard::new(&tool);
        let folded_names = Wildcard::new(&tool.to_ascii_lowercase());
        Ok(Self { text: text.to_owned(), tool, names, folded_names, specifier, meanings: Vec::new() })
    }

    /// The rule as it was written and, in a deny or ask list, as it was plainly meant. All are shown as written.
    pub fn readings(&self, effect: Effect) -> impl Iterator<Item = &Self> {
        let meanings = if effect == Effect::Allow { &[] } else { &self.meanings[..] };
        [self].into_iter().chain(meanings.iter().map(|(_, meant)| meant))
    }

    /// The tool's current name, or a pattern over names: `mcp__db` is given as `mcp__db__*`.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    pub fn specifier(&self) -> &Specifier {
        &self.specifier
    }

    /// Whether the rule is about every call of its tool.
    pub fn is_whole_tool(&self) -> bool {
        self.specifier == Specifier::Any
    }

    /// Whether the rule's own name, or its pattern, fits the tool called `name`.
    pub fn names(&self, name: &str) -> bool {
        self.names.matches(current_name(name))
    }

    /// Like [`Self::names`], as a deny or ask rule is read.
    pub fn names_in_any_case(&self, name: &str) -> bool {
        self.folded_names.matches(&current_name(name).to_ascii_lowercase())
    }

    /// What the name of every tool that it [names](Self::names) holds, once that is in lower case.
    pub fn sketch_of_names(&self) -> Sketch {
        self.folded_names.sketch()
    }

    /// Whether the rule speaks for the tool called `name`, by name or through its [`Tool::family`].
    pub fn applies_to(&self, name: &str) -> bool {
        self.names(name) || Tool::named(name).and_then(Tool::family) == Some(&self.tool)
    }

    /// Whether the rule counts in the list for `effect`. Some forms may restrict but never approve.
    pub fn works_as(&self, effect: Effect) -> bool {
        match (&self.specifier, effect) {
            (Specifier::Nothing(_), _) | (Specifier::Parameter { .. }, Effect::Allow) => false,
            (Specifier::Path { .. }, Effect::Allow) => matches!(self.tool(), "Read" | "Edit"),
            (_, Effect::Allow) => self.names.is_literal() || self.is_within_one_server(),
            (_, Effect::Ask | Effect::Deny) => true,
        }
    }

    fn is_within_one_server(&self) -> bool {
        self.names.head().strip_prefix("mcp__").is_some_and(|rest| rest.contains("__"))
    }

    /// The files that a path rule is about, in the list for `effect`.
    pub fn path(&self, effect: Effect) -> Option<(Access, &PathPattern)> {
        let Specifier::Path { access, approved, restricted } = &self.specifier else { return None };
        self.works_as(effect).then_some((*access, if effect == Effect::Allow { approved } else { restricted }))
    }

    /// The hosts of a `WebFetch(domain:…)` rule.
    pub fn host(&self) -> Option<&HostPattern> {
        match &self.specifier {
            Specifier::Domain(hosts) => Some(hosts),
            _ => None,
        }
    }

    /// Whether this rule, in the list for `effect`, is known to match every call that `other` matches in its list.
    pub fn covers(&self, effect: Effect, other: &Self, other_effect: Effect) -> bool {
        if !self.works_as(effect) {
            return false;
        }
        if let (Some((access, ours)), Some((theirs_access, theirs))) = (self.path(effect), other.path(other_effect)) {
            return (access == theirs_access || (access, effect) == (Access::Read, Effect::Deny))
                && ours.covers(theirs);
        }
        let specifier = match (&self.specifier, &other.specifier) {
            (Specifier::Any, _) => true,
            (Specifier::Command(ours), Specifier::Command(theirs))
            | (Specifier::Name(ours), Specifier::Name(theirs)) => ours.covers(theirs),
            (Specifier::Domain(ours), Specifier::Domain(theirs)) => ours.covers(theirs),
            (ours, theirs) => ours == theirs,
        };
        specifier && (self.names.covers(&other.names) || (other.names.is_literal() && self.applies_to(&other.tool)))
    }
}

/// A rule's tool name and its specifier.
fn split(text: &str) -> Result<(&str, Option<&str>), RuleError> {
    let Some((name, rest)) = text.split_once('(') else { return Ok((text, None)) };
    let specifier = rest.strip_suffix(')').ok_or(RuleError::Unclosed)?;
    Ok((name.trim_end(), Some(specifier.trim())))
}

/// Checks a rule's tool name and spells it as calls do.
fn tool_pattern(name: &str) -> Option<String> {
    if let Some(rest) = name.strip_prefix("mcp__").filter(|rest| !rest.is_empty() && !rest.contains(')')) {
        let rest = rest.split('*').map(mangled).collect::<Vec<_>>().join("*");
        let whole_server = !rest.contains("__") && !rest.ends_with('*');
        return Some(format!("mcp__{rest}{}", if whole_server { "__*" } else { "" }));
    }
    let valid = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-*".contains(c));
    if valid { Some(current_name(name).to_owned()) } else { None }
}

impl Specifier {
    fn parse(tool_name: &str, written: &str, anchors: &Anchors) -> Self {
        let tool = Tool::named(tool_name).filter(|tool| !tool.subject.is_empty());
        let text = unescape(written);
        if let Some((field, value)) = text.split_once(':').map(|(field, value)| (field.trim(), value.trim())) {
            let is_field = match tool {
                // `Bash(timeout:*)` is the program.
                Some(tool) => tool.parameters.contains(&field) && (field, value) != ("timeout", "*"),
                None => !field.is_empty() && field.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)),
            };
            if is_field {
                return Self::Parameter { field: field.to_owned(), value: Wildcard::new(value) };
            }
            if let Some(tool) = tool.filter(|tool| tool.subject == field && value != "*") {
                return Self::Nothing(lint::subject_as_parameter(tool));
            }
        }
        let path = |access| match lint::foreign_path(&text) {
            Some(lint) => Self::Nothing(lint),
            None => Self::Path {
                access,
                approved: PathPattern::from_specifier(&text, anchors, Effect::Allow),
                restricted: PathPattern::from_specifier(&text, anchors, Effect::Deny),
            },
        };
        match tool.map(|tool| tool.kind) {
            Some(ToolKind::Shell) => Self::Command(CommandPattern::new(&text)),
            Some(ToolKind::Read | ToolKind::Search) => path(Access::Read),
            Some(ToolKind::Edit) => path(Access::Write),
            Some(ToolKind::Fetch) => match text.strip_prefix("domain:").map(|hosts| HostPattern::parse(hosts.trim())) {
                Some(Ok(hosts)) => Self::Domain(hosts),
                other => Self::Nothing(lint::bad_domain(other.and_then(Result::err))),
            },
            Some(_) => Self::Name(CommandPattern::for_name(&text)),
            None => Self::Nothing(lint::needless_specifier(tool_name)),
        }
    }
}

/// Undoes the escapes that Claude Code adds when it saves a rule.
fn unescape(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        plain.push(chars.next_if(|next| c == '\\' && matches!(next, '(' | ')' | '\\')).unwrap_or(c));
    }
    plain
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn rule(text: &str) -> Rule {
        Rule::parse(text, &Anchors::example()).unwrap()
    }

    #[test]
    fn malformed_rules_are_errors() {
        for (text, error) in [
            ("", RuleError::ToolName),
            ("git status", RuleError::ToolName),
            ("(ls)", RuleError::ToolName),
            ("Bash(ls", RuleError::Unclosed),
            ("Bash(ls) x", RuleError::Unclosed),
            ("Bash( )", RuleError::Empty),
        ] {
            assert_eq!(Rule::parse(text, &Anchors::example()), Err(error), "{text}");
        }
    }

    #[test]
    fn a_colon_names_a_field_only_where_the_tool_has_one() {
        let is_parameter = |text| matches!(rule(text).specifier, Specifier::Parameter { .. });
        assert!(
            ["Bash(run_in_background:true)", "Agent(model:op*)", "mcp__db__q(table:x)"].into_iter().all(is_parameter)
        );
        assert!(!["Bash(timeout:*)", "Bash(command:*)", "Skill(gsd:plan)", "Agent(a:b)"].into_iter().any(is_parameter));
    }

    #[test]
    fn saved_escapes_are_undone_and_shown_as_written() {
        let saved = rule(r#"Bash(grep -E "\\.\(js|ts\)$")"#);
        assert!(matches!(saved.specifier(), Specifier::Command(pattern) if pattern.matches(r#"grep -E "\.(js|ts)$""#)));
        assert_eq!(saved.to_string(), r#"Bash(grep -E "\\.\(js|ts\)$")"#);
    }

    #[test]
    fn names_cover_servers_families_and_former_names() {
        assert!(rule("mcp__git").names("mcp__git__log") && !rule("mcp__git").names("mcp__github__log"));
        assert!(rule("mcp__my.server").names("mcp__my_server__x") && rule("Task").names("Agent"));
        assert!(rule("Edit").applies_to("Write") && !rule("Write").applies_to("Edit"));
        assert!(rule("mcp__db__get_*").works_as(Effect::Allow) && !rule("mcp__*").works_as(Effect::Allow));
    }

    #[test]
    fn a_write_rule_restricts_but_does_not_approve() {
        assert_eq!(rule("Write(/a)").path(Effect::Deny), Some((Access::Write, &PathPattern::literal("/ws/a"))));
        assert_eq!(rule("Write(/a)").path(Effect::Allow), None);
    }

    #[test]
    fn a_wider_rule_covers_a_narrower_one() {
        let covers = |a, b| rule(a).covers(Effect::Deny, &rule(b), Effect::Allow);
        assert!(covers("Bash(git *)", "Bash(git push:*)") && covers("Bash(git *)", "Bash(git)"));
        assert!(covers("mcp__*", "mcp__db") && covers("Read(.env)", "Edit(/.env)") && covers("Edit", "Write"));
        assert!(!covers("Bash(git push *)", "Bash(git *)") && !covers("Bash(git *)", "Bash(git*)"));
        assert!(!covers("Edit(.env)", "Read(.env)") && !covers("mcp__db__a", "mcp__db"));
    }
}
