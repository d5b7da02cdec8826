//! Reads the agent CLI's command line. A flag that is not in the table is refused, because it might widen something.

use serde_json::{Map, Value, json};

use crate::printing::abridged;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "Corral does not pass `{0}` to Claude Code, because it cannot tell what that would allow. Leave it out; docs/sdk.md lists what is passed"
    )]
    Unknown(String),
    #[error("Corral does not pass `{flag}` to Claude Code: {reason}")]
    Refused { flag: String, reason: &'static str },
    #[error("`{flag}` needs {wanted}")]
    Value { flag: String, wanted: &'static str },
    #[error("there are two prompts. Put the prompt in quotes, or a subcommand first after `corral claude`")]
    Prompts,
}

/// How many of the following arguments a flag takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Takes {
    Nothing,
    One,
    Optional,
    Many,
}

/// What Corral does with a flag. A name is that of the SDK option which the policy takes it as.
#[derive(Clone, Copy)]
enum Use {
    Pass,
    Drop,
    Switch(&'static str),
    Word(&'static str),
    Number(&'static str),
    /// Separated by commas or spaces, except inside parentheses.
    Rules(&'static str),
    Paths(&'static str),
    /// Looked at by [`Invocation::own`].
    Own,
    Refuse(&'static str),
}

const PASSED_SWITCHES: &str = "--await-initialize --continue -c --fork-session --no-session-persistence --session-mirror \
    --include-partial-messages --include-hook-events --forward-subagent-text --replay-user-messages --brief \
    --exclude-dynamic-system-prompt-sections --disable-slash-commands --ax-screen-reader --debug-to-stderr --safe-mode \
    --allow-account-switch --no-chrome --ide --restricted";
const PASSED_VALUES: &str = "--model --fallback-model --effort --thinking --thinking-display --max-thinking-tokens \
    --task-budget --session-id --resume-session-at --resume-drops-turn --json-schema --system-prompt --agent \
    --append-system-prompt --system-prompt-snapshot --autocompact --name -n --debug-file --plugin-dir --plugin-dir-no-mcp";
const SHORT: [&str; 6] = ["-c", "-p", "-r", "-d", "-n", "-w"];
const ELSEWHERE: &str = "--bg --background --cloud --environment --teleport --remote-control --desktop --chrome \
    --tmux --sdk-url --channels --remote-control-session-name-prefix";

fn lookup(flag: &str) -> Option<(Takes, Use)> {
    let among = |names: &str| names.split_whitespace().any(|name| name == flag);
    Some(match flag {
        _ if among(PASSED_SWITCHES) => (Takes::Nothing, Use::Pass),
        _ if among(PASSED_VALUES) => (Takes::One, Use::Pass),
        _ if among(ELSEWHERE) => (Takes::Nothing, Use::Refuse("it would run or steer the agent outside its sandbox")),
        "--resume" | "-r" | "--debug" | "-d" | "--prompt-suggestions" | "--from-pr" | "--worktree" | "-w" => {
            (Takes::Optional, Use::Pass)
        }
        "--policy" | "--fail-on-denial" | "--junit" | "--detach" | "--keep-open" => {
            (Takes::Optional, Use::Refuse("it is Corral's own option. Put it before Claude Code's arguments"))
        }
        "--file" => (Takes::Many, Use::Refuse("the sandbox reaches only the Messages API. Download the file first")),
        "--plugin-url" => {
            (Takes::One, Use::Refuse("its guards could not be read first. Unpack it, and use `--plugin-dir`"))
        }
        "--betas" => (Takes::Many, Use::Pass),
        "--initialize-fields" => (Takes::One, Use::Drop),
        "--managed-settings-in-initialize" => (Takes::Nothing, Use::Drop),
        "--permission-mode" => (Takes::One, Use::Word("permissionMode")),
        "--allow-dangerously-skip-permissions" => (Takes::Nothing, Use::Switch("allowDangerouslySkipPermissions")),
        "--strict-mcp-config" => (Takes::Nothing, Use::Switch("strictMcpConfig")),
        "--max-turns" => (Takes::One, Use::Number("maxTurns")),
        "--max-budget-usd" => (Takes::One, Use::Number("maxBudgetUsd")),
        "--tools" => (Takes::Many, Use::Rules("tools")),
        "--allowedTools" | "--allowed-tools" => (Takes::Many, Use::Rules("allowedTools")),
        "--disallowedTools" | "--disallowed-tools" => (Takes::Many, Use::Rules("disallowedTools")),
        "--setting-sources" => (Takes::One, Use::Rules("settingSources")),
        "--add-dir" => (Takes::Many, Use::Paths("additionalDirectories")),
        "--print" | "-p" | "--verbose" | "--version" | "-v" | "--help" | "-h" | "--dangerously-skip-permissions" => {
            (Takes::Nothing, Use::Own)
        }
        "--input-format"
        | "--output-format"
        | "--permission-prompt-tool"
        | "--permission-prompts"
        | "--settings"
        | "--managed-settings"
        | "--agents"
        | "--system-prompt-file"
        | "--append-system-prompt-file" => (Takes::One, Use::Own),
        "--mcp-config" => (Takes::Many, Use::Own),
        "--bare" => (
            Takes::Nothing,
            Use::Refuse("it stops the hook that tells the gate where a command runs. Use `--setting-sources=`"),
        ),
        _ => return None,
    })
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Json,
    Stream,
}

/// JSON that was given inline, or the path of a file that holds it.
pub type JsonOrPath = String;

/// A command line, sorted by who needs each part.
#[derive(Debug, Default)]
pub struct Invocation {
    /// What the policy decides, as SDK options in their TypeScript spelling.
    pub options: Map<String, Value>,
    /// Flags that change nothing about what may run, each as one argument.
    pub passed: Vec<String>,
    pub settings: Option<JsonOrPath>,
    pub managed_settings: Option<JsonOrPath>,
    pub agents: Option<JsonOrPath>,
    pub mcp_configs: Vec<JsonOrPath>,
    /// Flags whose value is a file of the caller's, which the sandbox may not show.
    pub prompt_files: Vec<(String, String)>,
    pub prompt: Option<String>,
    pub print: bool,
    pub verbose: bool,
    pub input: Format,
    pub output: Format,
    /// The client has a `canUseTool` callback.
    pub client_answers: bool,
    /// `--permission-prompts=none`: nobody is to be asked.
    pub unattended: bool,
    /// `--version` or `--help`.
    pub inquiry: Option<String>,
}

impl Invocation {
    pub fn parse(arguments: &[String]) -> Result<Self, Error> {
        let mut invocation = Self::default();
        let mut rest = arguments.iter().map(String::as_str).peekable();
        let mut only_words = false;
        while let Some(argument) = rest.next() {
            if only_words || !argument.starts_with('-') {
                invocation.prompt.replace(argument.to_owned()).map_or(Ok(()), |_| Err(Error::Prompts))?;
                continue;
            }
            if argument == "--" {
                only_words = true;
                continue;
            }
            // Two short flags may stand together, as in `-cp`.
            let mut argument = argument;
            if let Some(switch) = ["-c", "-p"].into_iter().find(|switch| argument.starts_with(switch))
                && let Some(next) = SHORT.into_iter().find(|short| short[1..] == argument[2..])
            {
                invocation.apply(switch, lookup(switch).map_or(Use::Drop, |(_, usage)| usage), &[])?;
                argument = next;
            }
            let (flag, attached) =
                argument.split_once('=').map_or((argument, None), |(flag, value)| (flag, Some(value)));
            let (takes, usage) = lookup(flag).ok_or_else(|| Error::Unknown(abridged(flag, 80)))?;
            let mut word = || rest.next_if(|next| !next.starts_with('-'));
            let values: Vec<&str> = match (takes, attached) {
                (Takes::Nothing, Some(_)) if !matches!(usage, Use::Refuse(_)) => return Err(needs(flag, "no value")),
                (Takes::Nothing, _) => Vec::new(),
                (_, Some(value)) => vec![value],
                (Takes::Optional, None) => word().into_iter().collect(),
                (Takes::Many, None) => std::iter::from_fn(word).collect(),
                (Takes::One, None) => rest.next().into_iter().collect(),
            };
            if values.is_empty() && matches!(takes, Takes::One | Takes::Many) {
                return Err(needs(flag, "a value"));
            }
            invocation.apply(flag, usage, &values)?;
        }
        Ok(invocation)
    }

    fn apply(&mut self, flag: &str, usage: Use, values: &[&str]) -> Result<(), Error> {
        let value = values.first().copied().unwrap_or_default();
        match usage {
            Use::Drop => {}
            Use::Pass => self.pass(flag, values),
            Use::Switch(name) => self.set(name, true.into()),
            Use::Word(name) => self.set(name, value.into()),
            Use::Number(name) => self.set(name, Value::Number(value.parse().map_err(|_| needs(flag, "a number"))?)),
            Use::Rules("tools") if values == ["default"] => {
                self.options.shift_remove("tools");
            }
            Use::Rules(name) => self.extend(name, values.iter().flat_map(|list| split_rules(list)).map(Into::into)),
            Use::Paths(name) => self.extend(name, values.iter().map(|path| json!(path))),
            Use::Own => self.own(flag, value, values)?,
            Use::Refuse(reason) => return Err(Error::Refused { flag: flag.to_owned(), reason }),
        }
        Ok(())
    }

    /// A value is joined to its flag, so that the CLI cannot read it as a flag of its own.
    fn pass(&mut self, flag: &str, values: &[&str]) {
        let long =
            [("-c", "--continue"), ("-r", "--resume"), ("-d", "--debug"), ("-n", "--name"), ("-w", "--worktree")];
        let flag = long.iter().find(|(short, _)| *short == flag).map_or(flag, |(_, long)| long);
        self.passed.extend(values.is_empty().then(|| flag.to_owned()));
        self.passed.extend(values.iter().map(|value| format!("{flag}={value}")));
    }

    fn own(&mut self, flag: &str, value: &str, values: &[&str]) -> Result<(), Error> {
        match (flag, value) {
            ("--print" | "-p", _) => self.print = true,
            ("--verbose", _) => self.verbose = true,
            ("--version" | "-v" | "--help" | "-h", _) => self.inquiry = Some(flag.to_owned()),
            ("--dangerously-skip-permissions", _) => {
                self.set("permissionMode", "bypassPermissions".into());
                self.set("allowDangerouslySkipPermissions", true.into());
            }
            ("--input-format", "text") => self.input = Format::Text,
            ("--input-format", "stream-json") => self.input = Format::Stream,
            ("--input-format", _) => return Err(needs(flag, "`text` or `stream-json`")),
            ("--output-format", "text") => self.output = Format::Text,
            ("--output-format", "json") => self.output = Format::Json,
            ("--output-format", "stream-json") => self.output = Format::Stream,
            ("--output-format", _) => return Err(needs(flag, "`text`, `json` or `stream-json`")),
            ("--permission-prompt-tool", "stdio") => self.client_answers = true,
            ("--permission-prompt-tool", _) => {
                let reason = "an MCP tool cannot answer for the policy. Use a `canUseTool` callback";
                return Err(Error::Refused { flag: flag.to_owned(), reason });
            }
            ("--permission-prompts", "host" | "none") => self.unattended = value == "none",
            ("--permission-prompts", _) => return Err(needs(flag, "`host` or `none`")),
            ("--settings", _) => self.settings = Some(value.to_owned()),
            ("--managed-settings", _) => self.managed_settings = Some(value.to_owned()),
            ("--agents", _) => self.agents = Some(value.to_owned()),
            ("--mcp-config", _) => self.mcp_configs.extend(values.iter().map(|config| (*config).to_owned())),
            _ => self.prompt_files.push((flag.to_owned(), value.to_owned())),
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: Value) {
        self.options.insert(name.to_owned(), value);
    }

    /// Adds to a list among the options.
    pub fn extend(&mut self, name: &str, items: impl IntoIterator<Item = Value>) {
        if let Value::Array(list) = self.options.entry(name).or_insert_with(|| json!([])) {
            list.extend(items);
        }
    }

    /// The value of a flag that is passed on; empty if it has none.
    pub fn passed_value(&self, flag: &str) -> Option<&str> {
        let rests = self.passed.iter().rev().filter_map(|argument| argument.strip_prefix(flag));
        rests.filter_map(|rest| if rest.is_empty() { Some(rest) } else { rest.strip_prefix('=') }).next()
    }
}

/// An argument as the log may keep it. Inline settings and server definitions can hold secrets under any name, and what
/// counts of them is in the stored policy.
pub fn without_json(argument: &str) -> String {
    let flag =
        argument.split_once('=').filter(|(flag, _)| flag.starts_with("--")).map_or(0, |(flag, _)| flag.len() + 1);
    let (flag, value) = argument.split_at(flag);
    if value.trim_start().starts_with('{') && value.trim_end().ends_with('}') {
        format!("{flag}{{…}}")
    } else {
        argument.to_owned()
    }
}

fn needs(flag: &str, wanted: &'static str) -> Error {
    Error::Value { flag: flag.to_owned(), wanted }
}

/// A rule's parentheses end where one is followed by a separator and they are balanced, or at the end of the list.
fn split_rules(list: &str) -> Vec<&str> {
    let mut rules = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    let mut chars = list.char_indices();
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' if depth > 0 => drop(chars.next()),
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            ',' | ' ' if depth == 0 => rules.push(&list[std::mem::replace(&mut start, at + 1)..at]),
            _ => {}
        }
    }
    rules.push(&list[start..]);
    rules.retain(|rule| !rule.is_empty());
    rules
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(arguments: &[&str]) -> Result<Invocation, Error> {
        Invocation::parse(&arguments.iter().map(|argument| argument.to_string()).collect::<Vec<_>>())
    }

    #[test]
    fn both_spellings_of_a_value_become_options() {
        let arguments =
            ["--allowedTools", "Read", "Bash(a, b) Edit", "--allowedTools=Glob", "--tools=", "--max-turns", "3"];
        let expected = json!({"allowedTools": ["Read", "Bash(a, b)", "Edit", "Glob"], "tools": [], "maxTurns": 3});
        assert_eq!(Value::Object(parse(&arguments).unwrap().options), expected);
        assert!(parse(&["--tools=default"]).unwrap().options.is_empty());
    }

    #[test]
    fn a_value_that_looks_like_a_flag_stays_a_value() {
        let invocation = parse(&["--system-prompt", "--bare", "-r", "-p", "--", "--prompt"]).unwrap();
        assert_eq!(invocation.passed, ["--system-prompt=--bare", "--resume"]);
        assert_eq!((invocation.passed_value("--resume"), invocation.passed_value("--system")), (Some(""), None));
        let both = parse(&["-cp", "hi"]).unwrap();
        assert_eq!((both.print, both.passed), (true, vec!["--continue".into()]));
        assert_eq!((invocation.print, invocation.prompt.as_deref()), (true, Some("--prompt")));
    }

    #[test]
    fn what_is_not_in_the_table_is_refused_by_name() {
        assert_eq!(parse(&["--brand-new=1"]).unwrap_err(), Error::Unknown("--brand-new".into()));
        assert!(parse(&["-p", "x", "--policy", "ci"]).unwrap_err().to_string().contains("Put it before"));
        assert!(matches!(parse(&["--sdk-url=ws://x"]), Err(Error::Refused { .. })));
        assert!(matches!(parse(&["--permission-prompt-tool", "mcp__a__b"]), Err(Error::Refused { .. })));
        assert!(matches!(parse(&["--max-turns=many"]), Err(Error::Value { .. })));
        assert!(matches!(parse(&["--model"]), Err(Error::Value { .. })));
        assert_eq!(parse(&["mcp", "add"]).unwrap_err(), Error::Prompts);
    }
}
