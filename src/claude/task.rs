//! Turns a prompt and SDK options, as `LaunchAgent` takes them, into the command line that an SDK would build.

use serde_json::{Map, Value, json};

use super::frames::text;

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

/// The arguments that run `prompt` to its result, with every message on standard output.
pub fn arguments(prompt: &str, options: &Options) -> Result<Vec<String>, Error> {
    check_combination(options)?;
    let mut arguments = Vec::from(["--print", "--verbose", "--output-format=stream-json"].map(String::from));
    for (name, value) in options.iter().filter(|(name, _)| !["settings", "sandbox"].contains(&name.as_str())) {
        arguments.extend(flags(name, value)?);
    }
    arguments.extend(settings(options)?);
    arguments.extend(["--".into(), prompt.into()]);
    Ok(arguments)
}

fn check_combination(options: &Options) -> Result<(), Error> {
    let has = |name: &str| options.get(name).is_some_and(|value| *value != json!(false));
    let rules = [
        (has("continue") && has("resume"), "`continue` and `resume` exclude each other; give one"),
        (
            has("sessionId") && (has("continue") || has("resume")) && !has("forkSession"),
            "`sessionId` goes with `continue` or `resume` only when `forkSession` is true",
        ),
        (has("resumeSessionAt") && !has("resume"), "`resumeSessionAt` needs `resume`"),
        (
            has("sessionStore") && options.get("persistSession") == Some(&json!(false)),
            "`sessionStore` needs `persistSession`",
        ),
    ];
    for (is_broken, rule) in rules {
        if is_broken {
            return Err(Error::Combination(rule));
        }
    }
    Ok(())
}

fn flags(name: &str, value: &Value) -> Result<Vec<String>, Error> {
    let wrong = || Error::Type(name.to_owned());
    let flag_in =
        |table: &[(&str, &'static str)]| table.iter().find(|(option, _)| *option == name).map(|(_, flag)| *flag);
    if let Some((_, when, flag)) = SWITCHES.iter().find(|(option, ..)| *option == name) {
        let is_given = value.as_bool().ok_or_else(wrong)? == *when;
        return Ok(if is_given { vec![(*flag).to_owned()] } else { Vec::new() });
    }
    Ok(match (flag_in(VALUES), flag_in(LISTS), value) {
        (Some(flag), _, Value::String(text)) => vec![format!("{flag}={text}")],
        (Some(flag), _, Value::Number(number)) => vec![format!("{flag}={number}")],
        (_, Some(flag), Value::Array(list)) if list.is_empty() && matches!(name, "tools" | "settingSources") => {
            vec![format!("{flag}=")]
        }
        (_, Some(flag), Value::Array(list)) => list
            .iter()
            .map(|item| Some(format!("{flag}={}", item.as_str()?)))
            .collect::<Option<_>>()
            .ok_or_else(wrong)?,
        (None, None, _) | (_, _, Value::Object(_) | Value::Array(_)) => return structured(name, value),
        _ => return Err(wrong()),
    })
}

fn structured(name: &str, value: &Value) -> Result<Vec<String>, Error> {
    let field = |flag: &str, field: &str| {
        let value = value.get(field)?;
        Some(value.as_str().map_or_else(|| format!("{flag}={value}"), |text| format!("{flag}={text}")))
    };
    let flags = match (name, text(value, "type")) {
        ("tools", "preset") => vec![Some("--tools=default".into())],
        ("systemPrompt", "preset") => {
            let mut flags = vec![field("--append-system-prompt", "append")];
            if value["excludeDynamicSections"] == true {
                flags.push(Some("--exclude-dynamic-system-prompt-sections".into()));
            }
            flags
        }
        ("systemPrompt", _) if value.is_array() => {
            let parts: Vec<_> = value.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
            vec![Some(format!("--system-prompt={}", parts.join("\n\n")))]
        }
        ("thinking", "adaptive" | "disabled") => {
            vec![field("--thinking", "type"), field("--thinking-display", "display")]
        }
        ("thinking", "enabled") => {
            vec![field("--max-thinking-tokens", "budgetTokens"), field("--thinking-display", "display")]
        }
        ("taskBudget", _) if value["total"].is_number() => vec![field("--task-budget", "total")],
        ("outputFormat", "json_schema") if value["schema"].is_object() => vec![field("--json-schema", "schema")],
        ("agents", _) if value.is_object() => vec![Some(format!("--agents={value}"))],
        ("managedSettings", _) if value.is_object() => vec![Some(format!("--managed-settings={value}"))],
        ("mcpServers", _) if value.is_object() => vec![Some(format!("--mcp-config={}", json!({"mcpServers": value})))],
        ("thinking" | "taskBudget" | "outputFormat" | "agents" | "managedSettings" | "mcpServers", _) => {
            return Err(Error::Type(name.to_owned()));
        }
        _ if VALUES.iter().chain(LISTS).any(|(option, _)| *option == name) => return Err(Error::Type(name.to_owned())),
        _ => return Err(Error::Unknown(name.to_owned())),
    };
    Ok(flags.into_iter().flatten().collect())
}

fn settings(options: &Options) -> Result<Option<String>, Error> {
    let settings = match (options.get("settings"), options.get("sandbox")) {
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
