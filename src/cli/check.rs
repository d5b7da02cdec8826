//! `corral check`: says what a policy would do with a tool call, and runs nothing.

use std::error::Error;
use std::io::{self, BufRead, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Outcome, PolicyChoice};
use crate::claude::layers;
use crate::claude::sdk_options::SdkOptions;
use crate::engine::{Call, Decision, Engine, Facts, read_script};
use crate::paths::resolve;
use crate::policy::{Mode, Places, Policy, Sources, word};
use crate::printing::printable;
use crate::rule::Tool;
use crate::wire::json::{MOST_VALUES, check_values};

/// The longest line of input. A `Write` call holds a whole file.
const LONGEST_LINE: usize = 16 << 20;

#[derive(clap::Args)]
#[command(after_help = "The exit status is 0 whatever the decision.

Examples:
  corral check Bash 'git push'
  corral check --mode acceptEdits Edit src/main.rs
  corral check mcp__github__create_issue '{\"title\": \"x\"}'
  echo '{\"tool_name\": \"Bash\", \"input\": {\"command\": \"ls\"}}' | corral check --json")]
pub struct Check {
    #[command(flatten)]
    policy: PolicyChoice,
    /// Decide under this ceiling instead of the machine's
    #[arg(long, value_name = "FILE")]
    ceiling: Option<std::path::PathBuf>,
    /// Decide in this mode instead of the policy's own
    #[arg(long, value_parser = parse_mode)]
    mode: Option<Mode>,
    /// Answer in JSON. Without a TOOL, answer each {"tool_name", "input"} line of standard input
    #[arg(long)]
    json: bool,
    /// The tool's name, such as Bash or Read
    #[arg(required_unless_present = "json")]
    tool: Option<String>,
    /// The command, path, URL, subagent or skill; or the whole input as a JSON object
    input: Option<String>,
}

/// A line of input. `tool_input` is what audit records and hooks call the input.
#[derive(Deserialize)]
struct Request {
    tool_name: String,
    #[serde(alias = "tool_input", default = "no_input")]
    input: Value,
}

fn no_input() -> Value {
    json!({})
}

fn parse_mode(text: &str) -> Result<Mode, serde_json::Error> {
    Mode::deserialize(Value::from(text))
}

impl Check {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let sources = Sources::load_to_try(self.policy.get(), self.ceiling.as_deref(), &places)?;
        let policy = layers::effective(&sources, &places, &SdkOptions::default())?.policy;
        let facts = Facts {
            mode: self.mode_under(&policy)?,
            cwd: &places.cwd,
            mcp_override: None,
            resolve: &resolve,
            read: &read_script,
        };
        let engine = Engine::new(Arc::new(policy));
        let decide = |request: Request| {
            engine.decide(Call { tool_name: &request.tool_name, input: &request.input, mcp_server: None }, facts)
        };
        let mut out = io::stdout().lock();
        match self.tool {
            Some(tool) if self.json => writeln!(out, "{}", as_json(&decide(request(tool, self.input)?)))?,
            Some(tool) => write!(out, "{}", for_people(&decide(request(tool, self.input)?)))?,
            None => answer_lines(io::stdin().lock(), out, decide)?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// A mode that no session could have is an error, as its answers would mislead.
    fn mode_under(&self, policy: &Policy) -> Result<Mode, String> {
        let permissions = &policy.permissions;
        let mode = self.mode.unwrap_or(permissions.mode.value);
        if mode == permissions.mode.value || permissions.allowed_modes.value.contains(&mode) {
            return Ok(mode);
        }
        let remedy = if mode == Mode::BypassPermissions && !permissions.allow_bypass.value {
            "set permissions.allow_bypass"
        } else {
            "add it to permissions.allowed_modes"
        };
        Err(format!("the policy {} does not allow mode {}; {remedy}", policy.name, word(&mode)))
    }
}

/// The call that the command line describes.
fn request(tool_name: String, argument: Option<String>) -> Result<Request, Box<dyn Error>> {
    let field = Tool::named(&tool_name).map(|tool| tool.subject).filter(|field| !field.is_empty());
    let input = match argument.map(|text| (serde_json::from_str(&text), text)) {
        None => no_input(),
        Some((Ok(object @ Value::Object(_)), _)) => object,
        Some((_, text)) => {
            json!({ field.ok_or_else(|| format!("give the input of {tool_name} as a JSON object"))?: text })
        }
    };
    Ok(Request { tool_name, input })
}

/// Writes one answer for each line, a bad one included, so that answers and calls can be paired by position.
fn answer_lines(mut input: impl BufRead, mut out: impl Write, decide: impl Fn(Request) -> Decision) -> io::Result<()> {
    let mut line = Vec::new();
    while input.by_ref().take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line)? > 0 {
        let decision = if line.len() > LONGEST_LINE && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            Decision::malformed(format!("the line is longer than {} MiB", LONGEST_LINE >> 20))
        } else if let Err(cause) = check_values(&line, MOST_VALUES) {
            Decision::malformed(cause)
        } else {
            match serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line)) {
                Ok(request) => decide(request),
                Err(error) => {
                    Decision::malformed(format!("each line must be a JSON object with tool_name and input ({error})"))
                }
            }
        };
        writeln!(out, "{}", as_json(&decision))?;
        line.clear();
    }
    Ok(())
}

fn as_json(decision: &Decision) -> Value {
    json!({ "decision": decision.verdict, "reason": decision.reason, "rule": decision.rule, "source": decision.source })
}

fn for_people(decision: &Decision) -> String {
    let verdict = format!("{}: {}", word(&decision.verdict), decision.reason);
    let details = [("rule", &decision.rule), ("source", &decision.source)];
    let details = details.into_iter().filter_map(|(label, text)| Some(format!("  {label}: {}", text.as_ref()?)));
    [verdict].into_iter().chain(details).map(|line| printable(&line) + "\n").collect()
}
