//! `corral why`: says what holds a path or a host, and what would change that.

use std::error::Error;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::{Outcome, PolicyChoice};
use crate::audit;
use crate::audit::Outcome::{Allow, Deny};
use crate::claude::layers::{self, Layered};
use crate::claude::sdk_options::SdkOptions;
use crate::engine::{Call, Decision, Engine, Facts};
use crate::paths::{normalize, resolve};
use crate::planner::{self, Environment, Machine, View};
use crate::policy::{Places, Policy, Sources, inline, word};
use crate::printing::printable;
use crate::proxy;
use crate::rule::{Access, Host};
use crate::sandbox::{self, GuardKind, Plan, Source};
use crate::session::SandboxRole;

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
    /// The edit to the policy that would reverse the decision, if any can.
    change: Option<String>,
}

impl Why {
    pub fn run(self) -> Outcome {
        let places = Places::from_env()?;
        let Layered { policy, files, .. } =
            layers::effective(&Sources::load(self.policy.get(), &places)?, &places, &SdkOptions::default())?;
        let policy = Arc::new(policy);
        let answers = match endpoint(&self.subject)? {
            Some((host, port)) => vec![about_host(&policy, &host, port)],
            None => {
                let subject = Path::new(&self.subject);
                let path =
                    subject.strip_prefix("~").map_or_else(|_| places.cwd.join(subject), |rest| places.home.join(rest));
                let machine = Machine {
                    places: &places,
                    env: &Environment::current(),
                    private_home: None,
                    frozen: &files,
                    workspace: Some(sandbox::Access::Write),
                    view: View::Live,
                    // The plan then has a guard on each path that the broker would keep a job from.
                    has_broker: false,
                };
                let plan = planner::plan(&policy, &machine)?.plan;
                let kept_out = planner::kept_out(&places);
                let file_access = FileAccess {
                    engine: Engine::new(policy.clone()),
                    policy: &policy,
                    plan,
                    kept_out,
                    places: &places,
                };
                [Access::Read, Access::Write].map(|access| file_access.about(&normalize(&path), access)).into()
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

fn add(key: &str, values: impl IntoIterator<Item: Serialize>) -> String {
    format!("add {key} = {}", inline(&values.into_iter().collect::<Vec<_>>()))
}

/// A denial survives `extends` and beats every grant, so only its own line can lift it.
fn remove(what: &str, source: Option<&String>) -> String {
    format!("remove {what}{}", source.map(|source| format!(" at {source}")).unwrap_or_default())
}

fn about_host(policy: &Policy, host: &Host, port: u16) -> Answer {
    let audit::Network { decision, mut reason, rule, source, download, .. } =
        proxy::ruling(&SandboxRole::Commands.rules(policy), host, Some(port));
    let subject = format!("{host}:{port}");
    if download {
        reason += " To send anything else there, add it to network.allowed_domains.";
    }
    let change = match rule.as_deref().unwrap_or_default() {
        _ if decision == Allow => add("network.denied_domains", [&subject]),
        key @ "network.host_ports" => add(key, [port]),
        key @ "network.allowed_domains" => add(key, [&subject]),
        pattern => remove(pattern, source.as_ref()),
    };
    Answer { access: "connect", subject, decision, reason, rule, source, change: Some(change) }
}

/// What stands between a job and the host's files. The engine knows the policy's rules, and the plan everything else.
struct FileAccess<'a> {
    policy: &'a Policy,
    engine: Engine,
    plan: Plan,
    kept_out: Vec<PathBuf>,
    places: &'a Places,
}

impl FileAccess<'_> {
    fn about(&self, path: &Path, access: Access) -> Answer {
        let verb = if access == Access::Read { "read" } else { "write" };
        let real = resolve(path);
        let subject = path.display().to_string();
        let fixed = |decision, reason: &str| Answer {
            access: verb,
            subject: subject.clone(),
            decision,
            reason: reason.into(),
            rule: None,
            source: None,
            change: None,
        };
        if self.kept_out.iter().any(|place| real.starts_with(place)) {
            return fixed(Deny, "It is part of a message bus, or of Corral's policies or state. No grant can show it.");
        }
        if self.is_roots_own(&real) {
            let reason =
                "It is not readable by everyone, and root's jobs are kept from such files. No grant can show it.";
            return fixed(Deny, reason);
        }
        if let Some(grant) = planner::missing_grants(self.policy).iter().find(|grant| real.starts_with(grant)) {
            return match planner::may_make(grant, self.policy, self.places) {
                Ok(()) => fixed(Allow, "It is in filesystem.allow_write, and a launch makes that directory."),
                Err(cause) => fixed(Deny, &format!("It is granted, but {} does not exist: {cause}.", grant.display())),
            };
        }
        let obstacle = self.engine.obstacle(path, access, &resolve);
        let lacks_grant =
            |decision: &Decision| decision.rule.as_ref().is_some_and(|key| key.starts_with("filesystem.allow_"));
        let shown = self.plan.mounts.iter().rfind(|mount| real.starts_with(&mount.target)).map(|mount| &mount.source);
        let is_open =
            matches!(shown, Some(Source::Host(_, given)) if access == Access::Read || *given > sandbox::Access::Read);
        if matches!(shown, Some(Source::Text(_) | Source::Proc | Source::Terminals)) {
            return fixed(Deny, "The sandbox has its own version of it, and never the host's.");
        }
        if let Some(Decision { reason, rule, source, .. }) =
            obstacle.filter(|decision| !(is_open && lacks_grant(decision)))
        {
            let protected = self.policy.filesystem.protected.iter().map(|entry| &entry.value);
            let protected = protected.filter(|entry| entry.matches(path) || entry.matches(&real));
            let change = match rule.as_deref().unwrap_or_default() {
                key @ ("filesystem.allow_read" | "filesystem.allow_write") => add(key, [self.written(&real)]),
                "filesystem.protect" => {
                    add("filesystem.unprotect", protected.map(|entry| self.written(entry.to_string().as_ref())))
                }
                key => remove(&format!("what puts it in {key},"), source.as_ref()),
            };
            return Answer { rule, source, change: Some(change), ..fixed(Deny, &reason) };
        }
        let least = if access == Access::Read { GuardKind::Hidden } else { GuardKind::ReadOnly };
        if self.plan.guards.iter().any(|guard| guard.kind >= least && real.starts_with(&guard.path)) {
            return fixed(
                Deny,
                "Corral holds it: the policy was read from it, git obeys it, or it is a link to a held file.",
            );
        }
        let needed = if access == Access::Read { rustix::fs::Access::READ_OK } else { rustix::fs::Access::WRITE_OK };
        if rustix::fs::access(&real, needed) == Err(rustix::io::Errno::ACCESS) {
            return fixed(Deny, &format!("The policy allows it, but the file's permissions do not let you {verb} it."));
        }
        let tool_name = if access == Access::Read { "Read" } else { "Write" };
        let Policy { permissions, anchors, .. } = self.policy;
        let gate = self.engine.decide(
            Call { tool_name, input: &json!({"file_path": subject}), mcp_server: None },
            Facts {
                mode: permissions.mode.value,
                cwd: &anchors.workspace,
                mcp_override: None,
                resolve: &resolve,
                read: &|_| None,
            },
        );
        let reason = format!(
            "Programs in the sandbox can {verb} it. For the {tool_name} tool, the gate says {}.",
            word(&gate.verdict)
        );
        let change = Some(add(&format!("filesystem.deny_{verb}"), [self.written(path)]));
        Answer { change, ..fixed(Allow, &reason) }
    }

    /// Whether the plan hides it from root's job, which would otherwise read it as its owner.
    fn is_roots_own(&self, real: &Path) -> bool {
        let is_closed = |path: &Path| path.metadata().is_ok_and(|metadata| metadata.mode() & 0o004 == 0);
        let mut hidden = self.plan.guards.iter().filter(|guard| guard.kind == GuardKind::Hidden);
        self.places.uid == 0
            && (real.starts_with("/etc") || real.starts_with("/usr/local/etc"))
            && hidden.any(|guard| real.starts_with(&guard.path) && is_closed(&guard.path))
    }

    /// A path as a policy would have it.
    fn written(&self, path: &Path) -> String {
        self.policy.anchors.portable(path, ["./", "~/", "/"])
    }
}

fn for_people(Answer { access, subject, decision, reason, rule, source, change }: &Answer) -> String {
    let opposite = if *decision == Allow { "to deny it" } else { "to allow it" };
    let details = [("rule", rule.as_ref()), ("source", source.as_ref()), (opposite, change.as_ref())];
    let details = details.into_iter().filter_map(|(label, text)| Some(format!("  {label}: {}", text?)));
    let lines = [format!("{access} {subject}: {}", word(decision)), format!("  {reason}")].into_iter().chain(details);
    lines.map(|line| printable(&line)).collect::<Vec<_>>().join("\n")
}
