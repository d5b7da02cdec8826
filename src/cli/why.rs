//! `corral why`: says what holds a path or a host, and what would change that.

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::{Outcome, PolicyChoice};
use crate::audit;
use crate::claude::layers;
use crate::engine::{Call, Decision, Engine, Facts, Verdict};
use crate::paths::{normalize, resolve};
use crate::policy::{Places, Policy, Sources, inline, word};
use crate::proxy;
use crate::rule::{Access, Host};
use crate::session::Tenant;
use crate::text::printable;

#[derive(clap::Args)]
#[command(after_help = "A bare name is a path if it exists here or starts with a dot, and otherwise a host.

Examples:
  corral why ~/.aws/credentials
  corral why ./Makefile
  corral why --policy ci registry.example.com
  corral why localhost:5432")]
pub struct Why {
    #[command(flatten)]
    policy: PolicyChoice,
    /// Print each answer as a line of JSON
    #[arg(long)]
    json: bool,
    /// A path, or a host with or without a port, or a URL
    #[arg(value_name = "PATH|HOST")]
    subject: String,
}

#[derive(Serialize)]
struct Answer {
    /// `read`, `write` or `connect`.
    access: &'static str,
    subject: String,
    decision: audit::Outcome,
    reason: String,
    rule: Option<String>,
    source: Option<String>,
    /// The edit to the policy that would reverse the decision.
    change: String,
}

impl Why {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let policy =
            Arc::new(layers::effective(&Sources::load(self.policy.get(), &places)?, &places, &json!({}))?.policy);
        let answers = match endpoint(&self.subject)? {
            Some((host, port)) => vec![about_host(&policy, &host, port)],
            None => {
                let subject = Path::new(&self.subject);
                let path =
                    subject.strip_prefix("~").map_or_else(|_| places.cwd.join(subject), |rest| places.home.join(rest));
                let engine = Engine::new(policy.clone());
                [Access::Read, Access::Write]
                    .map(|access| about_path(&engine, &policy, &normalize(&path), access))
                    .into()
            }
        };
        let mut out = io::stdout().lock();
        for answer in &answers {
            writeln!(out, "{}", if self.json { serde_json::to_string(answer)? } else { for_people(answer) })?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// `None` for a path.
fn endpoint(subject: &str) -> Result<Option<(Host, u16)>, Box<dyn Error>> {
    let is_url = subject.contains("://");
    if !is_url && (subject.contains('/') || subject.starts_with(['.', '~']) || Path::new(subject).exists()) {
        return Ok(None);
    }
    let parse = || {
        let url = url::Url::parse(&if is_url { subject.to_owned() } else { format!("https://{subject}") }).ok()?;
        let port = url.port_or_known_default().or((url.scheme() == "ssh").then_some(22))?;
        Some((Host::parse(url.host_str()?).ok()?, port))
    };
    let endpoint = parse().or_else(|| Some((Host::parse(subject).ok()?, 443)));
    Ok(Some(endpoint.ok_or_else(|| format!("`{subject}` is not a host with a port; for a path, write ./{subject}"))?))
}

fn add(key: &str, value: impl Serialize) -> String {
    format!("add {key} = [{}]", inline(&value))
}

/// A denial survives `extends` and beats every grant, so only its own line can lift it.
fn remove(what: &str, source: Option<&String>) -> String {
    format!("remove {what}{}", source.map(|source| format!(" at {source}")).unwrap_or_default())
}

fn about_host(policy: &Policy, host: &Host, port: u16) -> Answer {
    let audit::Network { decision, reason, rule, source, .. } =
        proxy::ruling(&Tenant::Commands.rules(policy), host, Some(port));
    let subject = format!("{host}:{port}");
    let change = match rule.as_deref().unwrap_or_default() {
        _ if decision == audit::Outcome::Allow => add("network.denied_domains", &subject),
        key @ "network.host_ports" => add(key, port),
        key @ "network.allowed_domains" => add(key, &subject),
        pattern => remove(pattern, source.as_ref()),
    };
    Answer { access: "connect", subject, decision, reason, rule, source, change }
}

fn about_path(engine: &Engine, policy: &Policy, path: &Path, access: Access) -> Answer {
    let (verb, tool_name) = if access == Access::Read { ("read", "Read") } else { ("write", "Write") };
    let written = |path: &Path| {
        let below = |anchor: &Path, start| Some(Path::new(start).join(path.strip_prefix(anchor).ok()?));
        let short = below(&policy.anchors.workspace, ".").or_else(|| below(&policy.anchors.home, "~"));
        short.as_deref().unwrap_or(path).display().to_string()
    };
    let facts = Facts {
        mode: policy.permissions.mode.value,
        cwd: &policy.anchors.workspace,
        mcp_override: None,
        resolve: &resolve,
    };
    let gate = engine
        .decide(Call { tool_name, input: &json!({"file_path": path.to_string_lossy()}), mcp_server: None }, facts);
    let Decision { verdict, reason, rule, source, .. } = engine.obstacle(path, access, &resolve).unwrap_or_else(|| {
        let reason = format!(
            "The sandbox lets programs {verb} it. For the {tool_name} tool, the gate says {}: {}",
            word(&gate.verdict),
            gate.reason
        );
        Decision { verdict: Verdict::Allow, reason, ..gate }
    });
    let change = match rule.as_deref().unwrap_or_default() {
        _ if verdict == Verdict::Allow => add(&format!("filesystem.deny_{verb}"), written(path)),
        key @ ("filesystem.allow_read" | "filesystem.allow_write") => add(key, written(&resolve(path))),
        "filesystem.protect" => add("filesystem.unprotect", written(path)),
        key => remove(&format!("what puts it in {key},"), source.as_ref()),
    };
    Answer { access: verb, subject: path.display().to_string(), decision: verdict.into(), reason, rule, source, change }
}

fn for_people(Answer { access, subject, decision, reason, rule, source, change }: &Answer) -> String {
    let opposite = if *decision == audit::Outcome::Allow { "to deny it" } else { "to allow it" };
    let details = [("rule", rule.as_ref()), ("source", source.as_ref()), (opposite, Some(change))];
    let details = details.into_iter().filter_map(|(label, text)| Some(format!("  {label}: {}", text?)));
    let lines = [format!("{access} {subject}: {}", word(decision)), format!("  {reason}")].into_iter().chain(details);
    lines.map(|line| printable(&line)).collect::<Vec<_>>().join("\n")
}
