//! Works out the least that one recorded call or connection needs, and whether that is safe to grant.

use std::path::Path;
use std::sync::Arc;

use crate::audit::{Body, Decider, Entry, Event, Fields, Network, NoticeKind, Outcome, Word};
use crate::engine::{Basis, Engine, Verdict};
use crate::paths::normalize;
use crate::policy::{Anchors, Error, Mode, Source, Sources, Stack, inline};
use crate::rule::{Host, HostPattern, Rule, Tool, ToolKind};
use crate::session::trial::{Recorded, incomplete};
use crate::shell;

/// A key of the policy, and a value for its list.
type Grant = (&'static str, String);

pub enum Need {
    /// What to add, which may be nothing, and any reason for a second look.
    Grants(Vec<Grant>, Option<String>),
    /// Why it is not granted.
    Flag(String),
    /// Something that may be missing, in the log's own words.
    Note(String),
}

const NOTHING: Need = Need::Grants(Vec::new(), None);

pub struct Learner {
    pub anchors: Anchors,
    empty: Engine,
    /// A policy whose sandbox is in the way of nothing that may be granted, so that `auto` judges the call itself.
    open: Engine,
}

fn engine(text: String, anchors: &Anchors) -> Result<Engine, Error> {
    let chain = vec![Source { name: "draft".into(), path: None, text }];
    let sources = Sources { name: "draft".into(), chain, ..Sources::default() };
    Ok(Engine::new(Arc::new(Stack::new(&sources, anchors.clone())?.resolve()?.policy)))
}

impl Learner {
    pub fn new(anchors: Anchors) -> Result<Self, Error> {
        let open = engine("network.unlisted = 'ask'\nfilesystem.allow_read = ['/']".into(), &anchors)?;
        Ok(Self { empty: engine(String::new(), &anchors)?, open, anchors })
    }

    pub fn need(&self, entry: &Entry) -> Need {
        let fields = entry.body.fields();
        let was_denied = fields.decision == Some(Word::Known(Outcome::Deny));
        if was_denied && !lacked_a_grant(&fields) {
            let decider = fields.decided_by.unwrap_or_default();
            return Need::Flag(format!("It was refused ({decider}): {}", fields.reason.unwrap_or_default()));
        }
        let need = match &entry.body {
            Body::Known(Event::Network(past)) if past.for_setup => Ok(NOTHING),
            Body::Known(Event::Network(past)) => connection(past),
            Body::Known(Event::Notice { kind: NoticeKind::Inferred, message }) => Ok(Need::Note(message.clone())),
            _ if fields.is_call() => self.call(entry),
            body if fields.is_network() => Err(incomplete(body)),
            _ => Ok(NOTHING),
        };
        match need.unwrap_or_else(Need::Flag) {
            Need::Grants(_, Some(doubt)) if was_denied => Need::Flag(doubt),
            Need::Grants(grants, None) if was_denied => Need::Grants(grants, Some("it was denied at the time".into())),
            need => need,
        }
    }

    fn call(&self, entry: &Entry) -> Result<Need, String> {
        let call = Recorded::read(entry).or_else(|cause| without_content(&entry.body).ok_or(cause))?;
        let tool = Tool::named(&call.0.tool_name);
        let is_allowed = |engine: &Engine| call.decide(engine, Mode::Default, &|_| None).verdict == Verdict::Allow;
        if is_allowed(&self.empty) || tool.is_some_and(|tool| tool.kind == ToolKind::Question) {
            return Ok(NOTHING);
        }
        let judged = call.decide(&self.open, Mode::Auto, &|_| None);
        if judged.verdict == Verdict::Deny {
            return Err(judged.reason);
        }
        let is_uncertain = judged.verdict == Verdict::Ask && judged.basis == Basis::Uncertain;
        let doubt = if is_uncertain { Some(judged.reason) } else { None };

        let is_narrow = |rule: &String| {
            !rule.contains('*') && Rule::parse(rule, &self.anchors).is_ok_and(|rule| !rule.approves_anything())
        };
        let suffices = |rules: &Vec<String>| {
            engine(format!("permissions.allow = {}", inline(rules)), &self.anchors)
                .is_ok_and(|engine| is_allowed(&engine))
        };
        let mut candidates = self.candidates(&call, tool)?.into_iter();
        let rules = candidates.find(|rules| rules.iter().all(is_narrow) && suffices(rules)).ok_or_else(|| {
            format!("No exact rule allows it. {}", call.decide(&self.empty, Mode::Default, &|_| None).reason)
        })?;
        Ok(Need::Grants(rules.into_iter().map(|rule| ("permissions.allow", rule)).collect(), doubt))
    }

    /// Sets of allow rules that could cover a call, best first.
    fn candidates(&self, recorded: &Recorded<'_>, tool: Option<&Tool>) -> Result<Vec<Vec<String>>, String> {
        let call = recorded.0;
        let Anchors { workspace, home } = &self.anchors;
        let Some(tool) = tool else { return Ok(vec![vec![call.tool_name.clone()]]) };
        let name = tool.name;
        let subject = call.tool_input[tool.subject].as_str().unwrap_or_default();
        let rules = match tool.kind {
            ToolKind::Shell => {
                let script = shell::analyze(subject, call.cwd.as_ref(), home);
                let needs_rule = |command: &&shell::Command| {
                    command.wrapper != shell::Wrapper::Transparent && command.effect() != shell::Effect::ReadOnly
                };
                let each =
                    script.commands.iter().filter(needs_rule).map(|command| format!("{name}({})", command.text()));
                return Ok(vec![each.collect(), vec![format!("{name}({})", subject.trim())]]);
            }
            ToolKind::Read | ToolKind::Search | ToolKind::Edit => {
                let written = Path::new(subject)
                    .strip_prefix("~")
                    .map_or_else(|_| Path::new(&call.cwd).join(subject), |rest| home.join(rest));
                let written = normalize(&written);
                let real = written.to_str().and_then(|path| call.resolved_paths.get(path)).map(Path::new);
                let rule = |path: &Path| {
                    let outside = !path.starts_with(workspace);
                    let writes = tool.kind == ToolKind::Edit;
                    let is_hidden = path.strip_prefix(home).is_ok_and(|below| below.to_string_lossy().starts_with('.'));
                    if outside && (writes || is_hidden || home.starts_with(path) || workspace.starts_with(path)) {
                        return Err("A rule for it would open the host's files there to the whole sandbox.".to_owned());
                    }
                    Ok(format!(
                        "{}({})",
                        if writes { "Edit" } else { "Read" },
                        self.anchors.portable(path, ["/", "~/", "//"])
                    ))
                };
                [written.as_path()].into_iter().chain(real).map(rule).collect::<Result<_, _>>()?
            }
            ToolKind::Fetch => {
                let url = url::Url::parse(subject).map_err(|cause| cause.to_string())?;
                vec![format!("{name}(domain:{})", public_name(url.host_str().unwrap_or_default())?)]
            }
            _ => return Ok(vec![vec![format!("{name}({subject})")], vec![name.to_owned()]]),
        };
        Ok(vec![rules])
    }
}

/// Whether a denial came of a missing grant, and not of a rule or a person that meant to forbid this.
fn lacked_a_grant(denial: &Fields<'_>) -> bool {
    match denial.decided_by {
        // A rule with a key for its name stands for a missing grant.
        Some(Word::Known(Decider::Policy)) => {
            matches!(denial.rule, None | Some("" | "network.allowed_domains" | "filesystem.allow_read"))
        }
        Some(Word::Known(Decider::Nobody)) => true,
        _ => false,
    }
}

/// A file tool's call whose path is whole, whatever became of the text that it wrote.
fn without_content(body: &Body) -> Option<Recorded<'_>> {
    let Body::Known(Event::Decision(call)) = body else { return None };
    let tool = Tool::named(&call.tool_name).filter(|tool| tool.kind == ToolKind::Edit)?;
    let path = call.tool_input[tool.subject].as_str()?;
    if path.contains("[REDACTED]") || path.ends_with('…') {
        return None;
    }
    Some(Recorded(call))
}

fn public_name(host: &str) -> Result<Host, String> {
    let host = Host::parse(host).map_err(|cause| cause.to_string())?;
    if host.is_loopback() || HostPattern::exactly(host.clone(), None).is_address() {
        return Err("It is a bare address or this machine's own, where anything may listen.".into());
    }
    Ok(host)
}

fn connection(past: &Network) -> Result<Need, String> {
    if let Some(server) = &past.mcp_server {
        return Err(format!("The MCP server {server} asked for it, so it belongs in that server's table."));
    }
    if past.decision == Outcome::Deny && past.address.is_some() {
        return Err(past.reason.clone());
    }
    let host = public_name(&past.host)?;
    let entry = past.port.map_or_else(|| host.to_string(), |port| format!("{host}:{port}"));
    Ok(match (past.rule.as_deref(), &past.method, &past.path) {
        (Some("git.credentials"), ..) => {
            Need::Note("git or gh used your login, which needs `[git] credentials`.".into())
        }
        _ if past.download => Need::Grants(vec![("network.fetch_domains", entry)], None),
        (_, Some(method), Some(path)) if !path.contains('*') => {
            Need::Grants(vec![("network.allow_requests", format!("{method} {entry}{path}"))], None)
        }
        (_, Some(_), _) => return Err("No exact pattern allows it.".into()),
        _ => Need::Grants(vec![("network.allowed_domains", entry)], None),
    })
}
