//! Finds rules that do not do what their author is likely to have meant.

use super::{CommandPattern, Effect, HostError, Rule, Specifier, TOOLS, Tool, spelling, split};
use crate::printing::abridged;

/// Beginnings of commands after which the agent can name any program or code.
#[rustfmt::skip]
const RUNS_ANYTHING: &[&str] = &[
    "sh", "bash", "zsh", "dash", "fish", "eval", "exec", "source", ".", "env", "xargs", "sudo", "timeout", "time",
    "nice", "nohup", "stdbuf", "command", "builtin", "python", "python2", "python3", "node", "deno", "bun", "ruby",
    "perl", "php", "lua", "npx", "bunx", "uvx", "uv run", "poetry run", "pipx run", "pnpm exec", "pnpm dlx",
    "npm exec", "yarn dlx", "bundle exec", "direnv exec", "devbox run", "mise exec", "docker exec", "docker run",
];

/// Words of the shell's grammar, which Claude Code sometimes saves as if they were programs.
const KEYWORDS: &[&str] = &["for", "do", "done", "if", "then", "elif", "else", "fi", "while", "until", "case", "esac"];

/// Directories that are found at the root, and hardly ever in a workspace.
const AT_ROOT: &[&str] = &["tmp", "etc", "home", "usr", "var", "opt", "root", "proc", "run", "mnt", "srv", "Users"];

/// Names that are found in the home directory, and hardly ever in a workspace.
const AT_HOME: &[&str] = &[".ssh", ".aws", ".gnupg", ".kube", ".azure", ".netrc", ".git-credentials"];

/// What is wrong with a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LintKind {
    NeverMatches,
    ApprovesAnything,
    /// It is anchored in the workspace, but seems to be about a path elsewhere.
    Misanchored,
    /// It works in the workspace, and seems to be meant for the home as well.
    MissesHome,
}

/// A warning about a rule. `cause` and `remedy` are clauses, with no capital or full stop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lint {
    pub kind: LintKind,
    pub cause: String,
    pub remedy: String,
}

fn lint(kind: LintKind, cause: impl Into<String>, remedy: impl Into<String>) -> Lint {
    Lint { kind, cause: cause.into(), remedy: remedy.into() }
}

fn never_matches(cause: impl Into<String>, remedy: impl Into<String>) -> Lint {
    lint(LintKind::NeverMatches, cause, remedy)
}

pub(super) fn subject_as_parameter(tool: &Tool) -> Lint {
    never_matches(
        format!("`{}` cannot be tested as a parameter", tool.subject),
        format!("leave out `{}:`", tool.subject),
    )
}

pub(super) fn bad_domain(error: Option<HostError>) -> Lint {
    let cause = error.map_or_else(|| "WebFetch rules test the host only".to_owned(), |error| error.to_string());
    never_matches(cause, "write `WebFetch(domain:example.com)`")
}

pub(super) fn needless_specifier(tool: &str) -> Lint {
    never_matches(format!("`{tool}` takes no specifier except `field:value`"), format!("write `{tool}` alone"))
}

pub(super) fn stray_character(stray: char) -> Lint {
    let cause = format!("it holds the character U+{:04X}, which is matched literally", u32::from(stray));
    never_matches(cause, "type the rule again with plain spaces, quotes and hyphens")
}

pub(super) fn foreign_path(text: &str) -> Option<Lint> {
    if matches!(text.as_bytes(), [drive, b':', b'/' | b'\\', ..] if drive.is_ascii_alphabetic()) {
        return Some(never_matches("this is a Windows path", "write `//absolute`, `~/home` or `/workspace` paths"));
    }
    if text.starts_with('!') {
        return Some(never_matches(
            "an exception counts only in a list of rules",
            "put it after the rule that it narrows",
        ));
    }
    None
}

impl Rule {
    /// What is wrong with the rule in the list for `effect`, if anything.
    pub fn lint(&self, effect: Effect) -> Option<Lint> {
        let mut lint = self.lint_as_written(effect)?;
        if effect == Effect::Allow || self.meanings.is_empty() {
            return Some(lint);
        }
        let spellings: Vec<_> = self.meanings.iter().map(|(spelling, _)| format!("`{spelling}`")).collect();
        lint.cause += &format!(", so the rule is also read as {}", abridged(&spellings.join(" and "), 120));
        Some(lint)
    }

    fn lint_as_written(&self, effect: Effect) -> Option<Lint> {
        if let Some(lint) = self.unknown_tool() {
            return Some(lint);
        }
        if let Some(stray) = spelling::stray_character(&self.text) {
            return Some(stray_character(stray));
        }
        match &self.specifier {
            Specifier::Nothing(lint) => Some(lint.clone()),
            _ if !self.works_as(effect) => Some(self.cannot_approve()),
            _ if effect == Effect::Allow && self.approves_anything() => Some(lint(
                LintKind::ApprovesAnything,
                "it approves any program or code that the agent chooses to run",
                "name the commands that are meant, or use mode `auto`",
            )),
            Specifier::Command(pattern) if let Some(lint) = no_such_program(pattern) => Some(lint),
            Specifier::Command(pattern) if effect == Effect::Allow => not_one_command(&self.text, pattern),
            Specifier::Path { .. } => self.doubtful_path(),
            _ => None,
        }
    }

    /// Whether, as an allow rule, this lets the agent run code of its own choosing.
    pub fn approves_anything(&self) -> bool {
        match &self.specifier {
            Specifier::Any => matches!(self.tool(), "Bash" | "Monitor"),
            Specifier::Command(pattern) => {
                let head = pattern.head().trim_end();
                let runner = head.strip_suffix(" -c").or_else(|| head.strip_suffix(" -e")).unwrap_or(head);
                let program = runner.rsplit('/').next().unwrap_or(runner);
                (head.is_empty() || RUNS_ANYTHING.contains(&program)) && pattern.matches(&format!("{head} \0"))
            }
            _ => false,
        }
    }

    fn unknown_tool(&self) -> Option<Lint> {
        if self.tool.starts_with("mcp__") || TOOLS.iter().any(|tool| self.names(tool.name)) {
            return None;
        }
        let distance = |tool: &&Tool| strsim::levenshtein(&tool.name.to_lowercase(), &self.tool.to_lowercase());
        let remedy = match TOOLS.iter().min_by_key(distance).filter(|tool| distance(tool) <= 2) {
            Some(tool) => format!("write `{}`", tool.name),
            None => "remove the rule, unless a newer Claude Code has this tool".to_owned(),
        };
        Some(never_matches(format!("no known tool on Linux is called `{}`", self.tool), remedy))
    }

    fn cannot_approve(&self) -> Lint {
        match &self.specifier {
            Specifier::Parameter { .. } => {
                never_matches("a `field:value` rule cannot approve a call", "move it to ask or deny")
            }
            Specifier::Path { access, .. } => never_matches(
                format!("a path is not approved by a `{}` rule", self.tool),
                if *access == super::Access::Read { "write `Read(…)`" } else { "write `Edit(…)`" },
            ),
            _ => never_matches(
                "a wildcard in an allow rule's tool name must follow `mcp__SERVER__`",
                "name each tool or server",
            ),
        }
    }

    fn doubtful_path(&self) -> Option<Lint> {
        let written = split(&self.text).ok()?.1?;
        let first = |path: &'_ str, names: &[&str]| path.split('/').next().is_some_and(|name| names.contains(&name));
        let tool = &self.tool;
        if written.contains('{') && written.contains(',') {
            Some(never_matches("braces are matched literally in a path", "write one rule for each alternative"))
        } else if written.split('/').any(is_variable) {
            Some(never_matches("variables are not expanded in a path", "write `~/` for the home directory"))
        } else if written.starts_with('~') && written.contains('/') && !written.starts_with("~/") {
            Some(never_matches(
                "`~name` is not expanded in a path",
                "write `~/` for your home, or `//` before an absolute path",
            ))
        } else if written.starts_with(['"', '\'', '`']) {
            Some(never_matches("quotes are matched literally in a path", "leave them out"))
        } else if written.ends_with(":*") {
            Some(never_matches("`:*` is for commands, and is matched literally in a path", "end it with `*` or `/**`"))
        } else if written.split('\\').skip(1).any(|name| name.starts_with(char::is_alphanumeric)) {
            Some(never_matches("a backslash does not separate directories", "write `/`"))
        } else if written.strip_prefix('/').is_some_and(|path| first(path, AT_ROOT)) {
            let remedy = format!("write `{tool}(/{written})` for the absolute path");
            Some(lint(LintKind::Misanchored, "one leading slash means the workspace", remedy))
        } else {
            let path = written.trim_start_matches("**/");
            if !first(path, AT_HOME) {
                return None;
            }
            let remedy = format!("add `{tool}(~/{path})` for the home directory");
            Some(lint(LintKind::MissesHome, "it matches only inside the workspace", remedy))
        }
    }
}

/// Whether a name in a path starts as a shell variable does. `$slug.tsx` is a file's name.
fn is_variable(name: &str) -> bool {
    let Some(rest) = name.trim_start_matches('"').strip_prefix(['$', '%']) else { return false };
    rest.starts_with(|c: char| c == '{' || c.is_ascii_uppercase())
}

fn no_such_program(pattern: &CommandPattern) -> Option<Lint> {
    let program = pattern.head().split(' ').next()?;
    if program.starts_with('^') {
        Some(never_matches("a rule is not a regular expression", "leave out `^`, and write `*` for any text"))
    } else if program.len() > 1 && program.contains(':') && !program.contains(['=', '/', '(']) {
        Some(never_matches(
            "a colon is matched literally, except in a final `:*`",
            "write a space after the program's name",
        ))
    } else {
        None
    }
}

fn not_one_command(text: &str, pattern: &CommandPattern) -> Option<Lint> {
    let head = pattern.head();
    let first = head.split(' ').next().filter(|word| KEYWORDS.contains(word) && !pattern.matches(&format!("{word}x")));
    if pattern.is_exact() && first.is_none() {
        None
    } else if let Some(keyword) = first {
        Some(never_matches(
            format!("`{keyword}` is shell grammar, not a command"),
            "allow the commands inside it instead",
        ))
    } else {
        let compound = [" | ", " || ", " && ", "; ", "\n"].iter().any(|operator| head.contains(operator))
            && !text.contains(['"', '\'']);
        if !compound {
            return None;
        }
        Some(never_matches("each command of a line is approved by itself", "write one rule for each command"))
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::rule;
    use super::*;

    fn kind(text: &str, effect: Effect) -> Option<LintKind> {
        rule(text).lint(effect).map(|lint| lint.kind)
    }

    #[test]
    fn rules_that_cannot_match_say_so() {
        for text in
            ["PowerShell(ls *)", "bash", "Read(C:/x/**)", "WebFetch(a.test)", "Bash(command:rm *)", "Read(*.{a,b})"]
        {
            assert_eq!(kind(text, Effect::Deny), Some(LintKind::NeverMatches), "{text}");
        }
        for text in ["Write(a/**)", "mcp__*", "Bash(for:*)", "Bash(a && b *)", "Agent(model:x)"] {
            assert_eq!(kind(text, Effect::Allow), Some(LintKind::NeverMatches), "{text}");
            assert_eq!(kind(text, Effect::Deny), None, "{text}");
        }
        assert_eq!(rule("bash").lint(Effect::Deny).unwrap().remedy, "write `Bash`");
    }

    #[test]
    fn open_ended_runners_approve_anything() {
        for text in ["Bash", "Bash(env:*)", "Bash(bash *)", "Bash(python*)", "Bash(python3 -c *)", "Bash(uv run:*)"] {
            assert_eq!(kind(text, Effect::Allow), Some(LintKind::ApprovesAnything), "{text}");
        }
        for text in ["Bash(env)", "Bash(python -m pytest *)", "Bash(* --version)", "Bash(do*)", "Bash(cargo *)"] {
            assert_eq!(kind(text, Effect::Allow), None, "{text}");
        }
    }

    #[test]
    fn anchors_that_miss_get_the_right_spelling() {
        assert!(rule("Edit(/tmp/**)").lint(Effect::Allow).unwrap().remedy.contains("Edit(//tmp/**)"));
        assert!(rule("Read(**/.ssh/**)").lint(Effect::Deny).unwrap().remedy.contains("Read(~/.ssh/**)"));
        assert_eq!(kind("Edit(/src/**)", Effect::Allow), None);
    }
}
