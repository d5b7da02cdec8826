//! Works out the least that one recorded call or connection needs, and whether that is safe to grant.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::audit::{Record, text};
use crate::cli::audit::Recorded;
use crate::engine::{Basis, Engine, Verdict};
use crate::paths::normalize;
use crate::policy::{Anchors, Error, Mode, Source, Sources, Stack, inline};
use crate::rule::{Host, HostPattern, Rule, Tool, ToolKind};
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
    let sources = Sources { name: "draft".into(), chain, ceiling: None, groups: Vec::new(), require_daemon: false };
    Ok(Engine::new(Arc::new(Stack::new(&sources, anchors.clone())?.resolve()?.policy)))
}

impl Learner {
    pub fn new(anchors: Anchors) -> Result<Self, Error> {
        let open = engine("network.unlisted = 'ask'\nfilesystem.allow_read = ['/']".into(), &anchors)?;
        Ok(Self { empty: engine(String::new(), &anchors)?, open, anchors })
    }

    pub fn need(&self, record: &Record) -> Need {
        let field = |name| text(record, &[name]);
        let was_denied = field("decision") == "deny";
        // A rule with a key for its name stands for a missing grant. Any other was written to forbid this.
        let by_rule = field("decided_by") == "policy"
            && !["", "network.allowed_domains", "filesystem.allow_read"].contains(&field("rule"));
        if was_denied && (by_rule || !["policy", "nobody"].contains(&field("decided_by"))) {
            return Need::Flag(format!("It was refused ({}): {}", field("decided_by"), field("reason")));
        }
        let need = match field("event") {
            "decision" => self.call(record),
            "network" => connection(record),
            "notice" if field("kind") == "inferred" => Ok(Need::Note(field("message").into())),
            _ => Ok(NOTHING),
        };
        match need.unwrap_or_else(Need::Flag) {
            Need::Grants(_, Some(doubt)) if was_denied => Need::Flag(doubt),
            Need::Grants(grants, None) if was_denied => Need::Grants(grants, Some("it was denied at the time".into())),
            need => need,
        }
    }

    fn call(&self, record: &Record) -> Result<Need, String> {
        let call = Recorded::read(record).or_else(|cause| without_content(record).ok_or(cause))?;
        let tool = Tool::named(&call.0.tool_name);
        let is_allowed = |engine: &Engine| call.decide(engine, Mode::Default).verdict == Verdict::Allow;
        if is_allowed(&self.empty) || tool.is_some_and(|tool| tool.kind == ToolKind::Question) {
            return Ok(NOTHING);
        }
        let judged = call.decide(&self.open, Mode::Auto);
        if judged.verdict == Verdict::Deny {
            return Err(judged.reason);
        }
        let doubt = (judged.verdict == Verdict::Ask && judged.basis == Basis::Uncertain).then_some(judged.reason);

        let is_narrow = |rule: &String| {
            !rule.contains('*') && Rule::parse(rule, &self.anchors).is_ok_and(|rule| !rule.approves_anything())
        };
        let suffices = |rules: &Vec<String>| {
            engine(format!("permissions.allow = {}", inline(rules)), &self.anchors)
                .is_ok_and(|engine| is_allowed(&engine))
        };
        let mut candidates = self.candidates(&call, tool)?.into_iter();
        let rules = candidates
            .find(|rules| rules.iter().all(is_narrow) && suffices(rules))
            .ok_or_else(|| format!("No exact rule allows it. {}", call.decide(&self.empty, Mode::Default).reason))?;
        Ok(Need::Grants(rules.into_iter().map(|rule| ("permissions.allow", rule)).collect(), doubt))
    }

    /// Sets of allow rules that could cover a call, best first.
    fn candidates(&self, recorded: &Recorded, tool: Option<&Tool>) -> Result<Vec<Vec<String>>, String> {
        let (call, Anchors { workspace, home }) = (&recorded.0, &self.anchors);
        let Some(tool) = tool else { return Ok(vec![vec![call.tool_name.clone()]]) };
        let (name, subject) = (tool.name, call.tool_input[tool.subject].as_str().unwrap_or_default());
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
                    let (outside, writes) = (!path.starts_with(workspace), tool.kind == ToolKind::Edit);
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

/// A file tool's call whose path is whole, whatever became of the text that it wrote.
fn without_content(record: &Record) -> Option<Recorded> {
    let tool = Tool::named(text(record, &["tool_name"])).filter(|tool| tool.kind == ToolKind::Edit)?;
    let path = record.get("tool_input")?[tool.subject].as_str()?;
    let mut record = record.clone();
    record.retain(|name, _| name != "cut" && name != "redacted");
    Recorded::read(&record).ok().filter(|_| !path.contains("[REDACTED]") && !path.ends_with('…'))
}

fn public_name(host: &str) -> Result<Host, String> {
    let host = Host::parse(host).map_err(|cause| cause.to_string())?;
    if host.is_loopback() || HostPattern::exactly(host.clone(), None).is_address() {
        return Err("It is a bare address or this machine's own, where anything may listen.".into());
    }
    Ok(host)
}

fn connection(record: &Record) -> Result<Need, String> {
    if let Some(server) = record.get("mcp_server").and_then(Value::as_str) {
        return Err(format!("The MCP server {server} asked for it, so it belongs in that server's table."));
    }
    if text(record, &["decision"]) == "deny" && record.contains_key("address") {
        return Err(text(record, &["reason"]).into());
    }
    let host = public_name(text(record, &["host"]))?;
    let entry = record.get("port").map_or_else(|| host.to_string(), |port| format!("{host}:{port}"));
    Ok(Need::Grants(vec![("network.allowed_domains", entry)], None))
}
