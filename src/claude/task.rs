//! Turns a prompt and SDK options, as `LaunchAgent` takes them, into the command line that an SDK would build.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Number, Value, json};

type Options = Map<String, Value>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not an option that LaunchAgent takes; docs/sdk.md lists them")]
    Unknown(String),
    #[error("the option `{0}` has a value of the wrong type; docs/sdk.md lists them")]
    Type(String),
    #[error("{0}")]
    Combination(&'static str),
}

/// Options whose value, a string or a number, is the flag's.
const VALUES: &[(&str, &str)] = &[
    ("agent", "--agent"),
    ("effort", "--effort"),
    ("fallbackModel", "--fallback-model"),
    ("maxBudgetUsd", "--max-budget-usd"),
    ("maxThinkingTokens", "--max-thinking-tokens"),
    ("maxTurns", "--max-turns"),
    ("model", "--model"),
    ("permissionMode", "--permission-mode"),
    ("resume", "--resume"),
    ("resumeSessionAt", "--resume-session-at"),
    ("sessionId", "--session-id"),
    ("systemPrompt", "--system-prompt"),
];

/// Options that are lists of strings.
const LISTS: &[(&str, &str)] = &[
    ("additionalDirectories", "--add-dir"),
    ("allowedTools", "--allowedTools"),
    ("betas", "--betas"),
    ("disallowedTools", "--disallowedTools"),
    ("settingSources", "--setting-sources"),
    ("tools", "--tools"),
];

/// Options that are true or false, with the value that gives the flag.
const SWITCHES: &[(&str, bool, &str)] = &[
    ("allowDangerouslySkipPermissions", true, "--allow-dangerously-skip-permissions"),
    ("continue", true, "--continue"),
    ("forkSession", true, "--fork-session"),
    ("includePartialMessages", true, "--include-partial-messages"),
    ("persistSession", false, "--no-session-persistence"),
    ("sessionStore", true, "--session-mirror"),
    ("strictMcpConfig", true, "--strict-mcp-config"),
];

/// The options that say which conversation goes on. They are read after their types have been checked.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Conversation {
    #[serde(default, rename = "continue")]
    continues: bool,
    resume: Option<Scalar>,
    resume_session_at: Option<Scalar>,
    session_id: Option<Scalar>,
    #[serde(default)]
    fork_session: bool,
    #[serde(default)]
    session_store: bool,
    persist_session: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Scalar {
    Text(String),
    Number(Number),
}

impl Scalar {
    fn flag(self, flag: &str) -> String {
        match self {
            Self::Text(text) => format!("{flag}={text}"),
            Self::Number(number) => format!("{flag}={number}"),
        }
    }
}

/// The other form of `tools` and `systemPrompt`.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Preset {
    Preset { append: Option<Scalar>, exclude_dynamic_sections: Option<bool> },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Thinking {
    Adaptive { display: Option<Scalar> },
    Disabled { display: Option<Scalar> },
    Enabled { display: Option<Scalar>, budget_tokens: Option<Scalar> },
}

#[derive(Deserialize)]
struct TaskBudget {
    total: Number,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum OutputFormat {
    JsonSchema { schema: Options },
}

/// The arguments that run `prompt` to its result, with every message on standard output.
pub fn arguments(prompt: &str, options: &Options) -> Result<Vec<String>, Error> {
    let mut arguments = Vec::from(["--print", "--verbose", "--output-format=stream-json"].map(String::from));
    let mut settings = None;
    let mut sandbox = None;
    for (name, value) in options {
        match name.as_str() {
            "settings" => settings = Some(value),
            "sandbox" => sandbox = Some(value),
            _ => arguments.extend(flags(name, value)?),
        }
    }
    parse::<Conversation>("resume", &options.clone().into())?.check()?;
    arguments.extend(settings_flag(settings, sandbox)?);
    arguments.extend(["--".into(), prompt.into()]);
    Ok(arguments)
}

/// Reads the value of the option `name`.
fn parse<T: DeserializeOwned>(name: &str, value: &Value) -> Result<T, Error> {
    T::deserialize(value).map_err(|_| Error::Type(name.to_owned()))
}

impl Conversation {
    fn check(&self) -> Result<(), Error> {
        let resumes = self.resume.is_some();
        let broken_rule = if self.continues && resumes {
            "`continue` and `resume` exclude each other; give one"
        } else if self.session_id.is_some() && (self.continues || resumes) && !self.fork_session {
            "`sessionId` goes with `continue` or `resume` only when `forkSession` is true"
        } else if self.resume_session_at.is_some() && !resumes {
            "`resumeSessionAt` needs `resume`"
        } else if self.session_store && self.persist_session == Some(false) {
            "`sessionStore` needs `persistSession`"
        } else {
            return Ok(());
        };
        Err(Error::Combination(broken_rule))
    }
}

fn flags(name: &str, value: &Value) -> Result<Vec<String>, Error> {
    let flag_in =
        |table: &[(&str, &'static str)]| table.iter().find(|(option, _)| *option == name).map(|(_, flag)| *flag);
    if let Some((_, when, flag)) = SWITCHES.iter().find(|(option, ..)| *option == name) {
        let is_given = parse::<bool>(name, value)? == *when;
        return Ok(if is_given { vec![(*flag).to_owned()] } else { Vec::new() });
    }
    let flag = match name {
        "tools" if value.is_object() => parse::<Preset>(name, value).map(|_| "--tools=default".to_owned())?,
        "systemPrompt" if value.is_object() => return Ok(system_prompt_flags(parse(name, value)?)),
        "systemPrompt" if value.is_array() => {
            format!("--system-prompt={}", parse::<Vec<String>>(name, value)?.join("\n\n"))
        }
        "thinking" => return Ok(thinking_flags(parse(name, value)?)),
        "taskBudget" => format!("--task-budget={}", parse::<TaskBudget>(name, value)?.total),
        "outputFormat" => {
            let OutputFormat::JsonSchema { schema } = parse(name, value)?;
            format!("--json-schema={}", Value::from(schema))
        }
        "agents" | "managedSettings" | "mcpServers" if !value.is_object() => return Err(Error::Type(name.to_owned())),
        "agents" => format!("--agents={value}"),
        "managedSettings" => format!("--managed-settings={value}"),
        "mcpServers" => format!("--mcp-config={}", json!({"mcpServers": value})),
        _ => match (flag_in(VALUES), flag_in(LISTS)) {
            (Some(flag), _) => parse::<Scalar>(name, value)?.flag(flag),
            (_, Some(flag)) => return Ok(list_flags(name, flag, &parse::<Vec<String>>(name, value)?)),
            (None, None) => return Err(Error::Unknown(name.to_owned())),
        },
    };
    Ok(vec![flag])
}

fn list_flags(name: &str, flag: &str, list: &[String]) -> Vec<String> {
    if list.is_empty() && matches!(name, "tools" | "settingSources") {
        return vec![format!("{flag}=")];
    }
    list.iter().map(|item| format!("{flag}={item}")).collect()
}

fn system_prompt_flags(Preset::Preset { append, exclude_dynamic_sections }: Preset) -> Vec<String> {
    let mut flags = Vec::from_iter(append.map(|text| text.flag("--append-system-prompt")));
    if exclude_dynamic_sections == Some(true) {
        flags.push("--exclude-dynamic-system-prompt-sections".into());
    }
    flags
}

fn thinking_flags(thinking: Thinking) -> Vec<String> {
    let mut flags = Vec::new();
    let display = match thinking {
        Thinking::Adaptive { display } => {
            flags.push("--thinking=adaptive".into());
            display
        }
        Thinking::Disabled { display } => {
            flags.push("--thinking=disabled".into());
            display
        }
        Thinking::Enabled { display, budget_tokens } => {
            flags.extend(budget_tokens.map(|tokens| tokens.flag("--max-thinking-tokens")));
            display
        }
    };
    flags.extend(display.map(|display| display.flag("--thinking-display")));
    flags
}

fn settings_flag(settings: Option<&Value>, sandbox: Option<&Value>) -> Result<Option<String>, Error> {
    let settings = match (settings, sandbox) {
        (None, None) => return Ok(None),
        (Some(Value::String(path)), None) => path.clone(),
        (Some(settings @ Value::Object(_)), None) => settings.to_string(),
        (None, Some(sandbox)) => json!({"sandbox": sandbox}).to_string(),
        (Some(Value::Object(settings)), Some(sandbox)) if !settings.contains_key("sandbox") => {
            Value::from_iter(settings.clone().into_iter().chain([("sandbox".to_owned(), sandbox.clone())])).to_string()
        }
        (Some(Value::String(_) | Value::Object(_)), Some(_)) => {
            return Err(Error::Combination(
                "`sandbox` cannot go with a settings file, or settings that have their own",
            ));
        }
        _ => return Err(Error::Type("settings".into())),
    };
    Ok(Some(format!("--settings={settings}")))
}

#[cfg(test)]
mod tests {
    use super::super::arguments::Invocation;
    use super::*;

    fn build(options: Value) -> Result<Vec<String>, Error> {
        arguments("--a prompt", options.as_object().unwrap())
    }

    #[test]
    fn options_come_back_out_of_the_command_line() {
        let policy =
            json!({"tools": [], "allowedTools": ["Bash(a, b)", "Read"], "permissionMode": "plan", "maxTurns": 2});
        let mut options = policy.clone();
        options["thinking"] = json!({"type": "enabled", "budgetTokens": 2048});
        options["persistSession"] = json!(false);
        options["sandbox"] = json!({"enabled": true});
        let invocation = Invocation::parse(&build(options).unwrap()).unwrap();
        assert_eq!(invocation.passed, ["--max-thinking-tokens=2048", "--no-session-persistence"]);
        assert_eq!(invocation.settings.unwrap(), r#"{"sandbox":{"enabled":true}}"#);
        assert_eq!((Value::Object(invocation.options), invocation.prompt.unwrap().as_str()), (policy, "--a prompt"));
    }

    #[test]
    fn each_structured_option_gives_its_flags_whatever_else_it_holds() {
        for (options, flags) in [
            (json!({"tools": {"type": "preset", "preset": "claude_code"}}), "--tools=default"),
            (
                json!({"systemPrompt": {"type": "preset", "append": "a", "excludeDynamicSections": true}}),
                "--append-system-prompt=a --exclude-dynamic-system-prompt-sections",
            ),
            (json!({"systemPrompt": ["a", "b"]}), "--system-prompt=a\n\nb"),
            (
                json!({"thinking": {"type": "adaptive", "display": "omitted", "new": 1}}),
                "--thinking=adaptive --thinking-display=omitted",
            ),
            (json!({"taskBudget": {"total": 9}}), "--task-budget=9"),
            (
                json!({"outputFormat": {"type": "json_schema", "schema": {"z": 1, "a": 2}}}),
                r#"--json-schema={"z":1,"a":2}"#,
            ),
        ] {
            let arguments = build(options).unwrap();
            assert_eq!(arguments[3..arguments.len() - 2].join(" "), flags);
        }
    }

    #[test]
    fn bad_combinations_are_refused_by_name() {
        for (options, name) in [
            (json!({"continue": true, "resume": "a"}), "`continue` and `resume`"),
            (json!({"sessionId": "b", "resume": "a"}), "`forkSession`"),
            (json!({"sessionId": "b", "continue": true, "forkSession": false}), "`forkSession`"),
            (json!({"resumeSessionAt": "m"}), "`resumeSessionAt`"),
            (json!({"sessionStore": true, "persistSession": false}), "`sessionStore`"),
            (json!({"denyTools": []}), "`denyTools` is not an option"),
            (json!({"disallowedTools": "Bash"}), "`disallowedTools` has a value"),
            (json!({"model": ["a"]}), "`model` has a value"),
        ] {
            assert!(build(options).unwrap_err().to_string().contains(name), "{name}");
        }
        assert!(build(json!({"sessionId": "b", "resume": "a", "forkSession": true, "continue": false})).is_ok());
    }
}
