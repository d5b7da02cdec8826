//! The fields that tables and exports show of every record, whatever its event.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::de::value::StrDeserializer;
use serde_json::Value;

use super::call::call_subject;
use super::effects::Amounts;
use super::event::{Decider, Decision, Event, FileChange, Network, NoticeKind, Outcome};
use super::printing::counted;
use super::record::{Body, Record};

/// A value of one of the trail's enumerations, to which a later version may have added. It prints as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word<'a, T> {
    Known(T),
    Other(&'a str),
}

impl<'a, T: DeserializeOwned> Word<'a, T> {
    fn read(text: &'a str) -> Self {
        T::deserialize(StrDeserializer::<serde::de::value::Error>::new(text)).map_or(Self::Other(text), Self::Known)
    }
}

impl<T> Default for Word<'_, T> {
    fn default() -> Self {
        Self::Other("")
    }
}

impl<T: Serialize> fmt::Display for Word<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(value) => value.serialize(f),
            Self::Other(text) => f.write_str(text),
        }
    }
}

/// Each is the record's field of that name, if it has one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fields<'a> {
    pub event: &'a str,
    /// Of a notice. That of a session is [`Word::Other`].
    pub kind: Option<Word<'a, NoticeKind>>,
    pub decision: Option<Word<'a, Outcome>>,
    pub verdict: Option<Word<'a, Outcome>>,
    pub decided_by: Option<Word<'a, Decider>>,
    pub approver: Option<&'a str>,
    /// The `reason`, or else the `message`.
    pub reason: Option<&'a str>,
    pub rule: Option<&'a str>,
    pub source: Option<&'a str>,
    pub tool_name: Option<&'a str>,
    pub tool_use_id: Option<&'a str>,
    pub tool_input: Option<&'a Value>,
    pub agent_id: Option<&'a str>,
    pub host: Option<&'a str>,
    pub port: Option<u16>,
    pub address: Option<&'a str>,
    pub method: Option<&'a str>,
    /// Of a file, or with a `host`, of a request.
    pub path: Option<&'a str>,
    pub program: Option<&'a str>,
    pub times: Option<u64>,
    /// The first of the files that were changed, or what a shadow's record is about.
    pub what: Option<&'a str>,
    pub mode: Option<&'a str>,
    pub policy_name: Option<&'a str>,
}

impl Body {
    pub fn fields(&self) -> Fields<'_> {
        match self {
            Self::Known(event) => Fields::of_event(event),
            Self::Unknown { fields, .. } => Fields::of_unknown(fields),
        }
    }

    /// For people: what a record says that has no reason of its own, or more than that.
    pub fn details(&self) -> Option<String> {
        let Self::Known(event) = self else { return None };
        let moved = |it: &Amounts| {
            format!("{}, {} bytes out, {} in", counted(it.requests, "request"), it.bytes_sent, it.bytes_received)
        };
        Some(match event {
            Event::SessionStart(start) => format!("{} in mode {}: {}", start.kind, start.mode, start.argv.join(" ")),
            Event::AgentReady { cli_version } => cli_version.clone(),
            Event::CallEnd(end) => {
                let status = end.exit_status.map(|status| format!(" {status}")).unwrap_or_default();
                let ended = Word::Known(end.ended);
                format!("{}: {ended}{status} after {} ms, {}", end.tool_name, end.duration_ms, moved(&end.amounts))
            }
            Event::Changed { paths, .. } => match paths.get(1..) {
                Some(more @ [_, ..]) => format!("changed, as were {}", more.join(" ")),
                _ => "changed".into(),
            },
            Event::Traffic(traffic) => moved(&traffic.amounts),
            Event::Usage(usage) => format!("{}, ${:.4}", usage.model, usage.cost_usd),
            Event::Shadow(shadow) => {
                format!("the candidate would {}: {}", Word::Known(shadow.candidate), shadow.reason)
            }
            Event::Order { order, by, .. } => format!("{order}, by {by}"),
            Event::SessionEnd { status, reason } => format!("status {status}: {reason}"),
            Event::Result(turn) => format!("{}, ${:.4}", turn.subtype, turn.total_cost_usd.unwrap_or(0.0)),
            Event::Pause { paused } => if *paused { "paused" } else { "resumed" }.into(),
            _ => return None,
        })
    }
}

impl<'a> Fields<'a> {
    /// Whether the record is of something that was refused, or moved aside.
    pub fn is_denial(&self) -> bool {
        self.decision == Some(Word::Known(Outcome::Deny)) || self.kind == Some(Word::Known(NoticeKind::Quarantine))
    }

    /// What kind of denial it is. `None` if it is none.
    pub fn category(&self) -> Option<&'static str> {
        let rule = self.rule.unwrap_or_default();
        let category = match self.decided_by {
            _ if !self.is_denial() => return None,
            _ if self.event == "notice" || rule == "filesystem.protect" => "protected_file",
            Some(Word::Known(Decider::Client | Decider::Terminal | Decider::Bus)) => "person",
            _ if rule.starts_with("hooks.") => "hook",
            _ if rule.starts_with("git.") || rule.starts_with("credentials.") => "credential",
            _ if self.is_network() && self.method.is_some_and(|method| !["GET", "HEAD"].contains(&method)) => "upload",
            _ if self.is_network() || rule.starts_with("network.") => "network",
            _ if self.event == "file" || rule.starts_with("filesystem.") => "file",
            Some(Word::Known(Decider::Nobody)) => "unanswered",
            Some(Word::Known(Decider::Classifier)) => "judge",
            _ if !rule.is_empty() => "rule",
            _ if self.mode == Some("auto") && self.decided_by == Some(Word::Known(Decider::Policy)) => "judge",
            _ => "mode",
        };
        Some(category)
    }

    /// Whether the record is of a connection or a name lookup, even one that is no [`Network`] of this version.
    pub fn is_network(&self) -> bool {
        self.event == "network"
    }

    /// Whether the record is of a tool call, even one that is no [`Decision`] of this version.
    pub fn is_call(&self) -> bool {
        self.event == "decision"
    }

    /// The call, host, file or event that the record is about.
    pub fn subject(&self) -> String {
        if let Some(input) = self.tool_input {
            call_subject(self.tool_name.unwrap_or_default(), input)
        } else if let Some(port) = self.port {
            let method = self.method.map(|method| format!("{method} ")).unwrap_or_default();
            format!("{method}{}:{port}{}", self.host.unwrap_or_default(), self.path.unwrap_or_default())
        } else if self.event == "notice" {
            self.kind.unwrap_or_default().to_string()
        } else {
            self.host.or(self.path).or(self.what).unwrap_or(self.event).to_owned()
        }
    }

    fn named(event: &'a str) -> Self {
        Self { event, ..Self::default() }
    }

    pub(super) fn of_event(event: &'a Event) -> Self {
        match event {
            Event::SessionStart(start) => Self {
                kind: Some(Word::Other(&start.kind)),
                mode: Some(&start.mode),
                policy_name: Some(&start.policy_name),
                ..Self::named("session_start")
            },
            Event::AgentReady { .. } => Self::named("agent_ready"),
            Event::Decision(call) => Self::of_call(call),
            Event::Network(connection) => Self::of_connection(connection),
            Event::File(change) => Self::of_file(change),
            Event::CallEnd(end) => {
                Self { tool_name: Some(&end.tool_name), tool_use_id: Some(&end.tool_use_id), ..Self::named("call_end") }
            }
            Event::Changed { tool_use_id, paths } => Self {
                tool_use_id: tool_use_id.as_deref(),
                what: paths.first().map(String::as_str),
                ..Self::named("changed")
            },
            Event::Traffic(traffic) => Self {
                host: Some(&traffic.host),
                tool_use_id: traffic.tool_use_id.as_deref(),
                ..Self::named("traffic")
            },
            Event::Usage(_) => Self::named("usage"),
            Event::Shadow(shadow) => Self {
                what: Some(&shadow.what),
                tool_use_id: shadow.tool_use_id.as_deref(),
                reason: Some(&shadow.reason),
                rule: shadow.rule.as_deref(),
                source: shadow.source.as_deref(),
                ..Self::named("shadow")
            },
            Event::Order { .. } => Self::named("order"),
            Event::ModeChange { mode, .. } => Self { mode: Some(mode), ..Self::named("mode_change") },
            Event::Notice { kind, message } => {
                Self { kind: Some(Word::Known(*kind)), reason: Some(message), ..Self::named("notice") }
            }
            Event::Pause { .. } => Self::named("pause"),
            Event::Result(_) => Self::named("result"),
            Event::SessionEnd { reason, .. } => Self { reason: Some(reason), ..Self::named("session_end") },
        }
    }

    fn of_call(call: &'a Decision) -> Self {
        Self {
            decision: Some(Word::Known(call.decision)),
            verdict: Some(Word::Known(call.verdict)),
            decided_by: Some(Word::Known(call.decided_by)),
            approver: call.approver.as_deref(),
            reason: Some(&call.reason),
            rule: call.rule.as_deref(),
            source: call.source.as_deref(),
            tool_name: Some(&call.tool_name),
            tool_use_id: Some(&call.tool_use_id),
            tool_input: Some(&call.tool_input),
            agent_id: call.agent_id.as_deref(),
            mode: Some(&call.mode),
            ..Self::named("decision")
        }
    }

    fn of_connection(connection: &'a Network) -> Self {
        Self {
            decision: Some(Word::Known(connection.decision)),
            decided_by: Some(Word::Known(connection.decided_by)),
            approver: connection.approver.as_deref(),
            reason: Some(&connection.reason),
            rule: connection.rule.as_deref(),
            source: connection.source.as_deref(),
            tool_use_id: connection.tool_use_id.as_deref(),
            host: Some(&connection.host),
            port: connection.port,
            address: connection.address.as_deref(),
            method: connection.method.as_deref(),
            path: connection.path.as_deref(),
            ..Self::named("network")
        }
    }

    fn of_file(change: &'a FileChange) -> Self {
        Self {
            decision: Some(Word::Known(change.decision)),
            decided_by: Some(Word::Known(change.decided_by)),
            approver: change.approver.as_deref(),
            reason: Some(&change.reason),
            rule: change.rule.as_deref(),
            source: change.source.as_deref(),
            tool_use_id: change.tool_use_id.as_deref(),
            path: Some(&change.path),
            program: Some(&change.program),
            times: Some(change.times),
            ..Self::named("file")
        }
    }

    /// A name means the same in every event, so an unknown denial still counts as one.
    fn of_unknown(record: &'a Record) -> Self {
        let text = |name: &str| record.get(name).and_then(Value::as_str);
        Self {
            event: text("event").unwrap_or_default(),
            kind: text("kind").map(Word::read),
            decision: text("decision").map(Word::read),
            verdict: text("verdict").map(Word::read),
            decided_by: text("decided_by").map(Word::read),
            approver: text("approver"),
            reason: text("reason").or(text("message")),
            rule: text("rule"),
            source: text("source"),
            tool_name: text("tool_name"),
            tool_use_id: text("tool_use_id"),
            tool_input: record.get("tool_input"),
            agent_id: text("agent_id"),
            host: text("host"),
            port: record.get("port").and_then(|port| port.as_u64()?.try_into().ok()),
            address: text("address"),
            method: text("method"),
            path: text("path"),
            program: text("program"),
            times: record.get("times").and_then(Value::as_u64),
            what: text("what").or_else(|| record.get("paths")?[0].as_str()),
            mode: text("mode"),
            policy_name: text("policy_name"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(record: &Value) -> Body {
        Body::parse(record.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn each_event_shows_the_fields_that_it_stores() {
        for record in [
            json!({"event": "session_start", "kind": "agent", "mode": "auto", "policy_name": "ci", "argv": "was cut…"}),
            json!({"event": "agent_ready", "cli_version": "2"}),
            json!({
                "event": "decision", "tool_name": "Bash", "tool_use_id": "t", "tool_input": {"command": "ls"},
                "decision": "deny", "verdict": "ask", "decided_by": "bus", "approver": "ann", "reason": "No.",
                "rule": "Bash", "source": "ci:2", "mode": "auto", "agent_id": "a", "cwd": "/", "resolved_paths": {},
            }),
            json!({
                "event": "network", "host": "a.test", "port": 80, "address": "192.0.2.1", "decision": "allow",
                "decided_by": "bus", "approver": "ann", "reason": "Yes.", "rule": "r", "source": "ci:3", "tool_use_id": "t",
                "method": "GET", "path": "/a",
            }),
            json!({
                "event": "file", "path": "/a", "operation": "write", "program": "/bin/sh", "decision": "deny",
                "decided_by": "policy", "reason": "No.", "rule": "r", "source": "ci:4", "tool_use_id": "t", "times": 2,
            }),
            json!({
                "event": "call_end", "tool_name": "Bash", "tool_use_id": "t", "ended": "error", "duration_ms": 1,
                "requests": 0, "bytes_sent": 0, "bytes_received": 0,
            }),
            json!({"event": "changed", "paths": ["/a", "/b"]}),
            json!({"event": "traffic", "host": "a.test", "requests": 1, "bytes_sent": 2, "bytes_received": 3}),
            json!({"event": "usage", "model": "m"}),
            json!({"event": "shadow", "what": "w", "enforced": "allow", "candidate": "deny", "reason": "No.", "rule": "r"}),
            json!({"event": "order", "order": "stop", "by": "ann"}),
            json!({"event": "mode_change", "mode": "plan"}),
            json!({"event": "notice", "kind": "quarantine", "message": "Moved."}),
            json!({"event": "pause", "paused": true, "added_later": [1]}),
            json!({"event": "result", "subtype": "success", "is_error": false}),
            json!({"event": "session_end", "status": 0, "reason": "it exited"}),
        ] {
            let body = parsed(&record);
            assert!(matches!(body, Body::Known(_)) && Event::NAMES.contains(&body.fields().event), "{body:?}");
            assert_eq!(body.fields(), Fields::of_unknown(record.as_object().unwrap()));
        }
    }

    #[test]
    fn an_unknown_event_or_value_is_kept_and_shown_as_it_was_stored() {
        let record = json!({"event": "device", "decision": "deny", "decided_by": "broker", "node": "/a", "port": "x"});
        let body = parsed(&record);
        assert!(matches!(&body, Body::Unknown { fields, .. } if Some(fields) == record.as_object()));
        let fields = body.fields();
        assert!(fields.is_denial());
        assert_eq!(fields.subject(), "device");
        assert_eq!(fields.decision.unwrap().to_string(), "deny");
        assert_eq!(fields.decided_by.unwrap().to_string(), "broker");

        let notice = parsed(&json!({"event": "notice", "kind": "weather", "message": "Rain."}));
        assert_eq!(notice.fields().subject(), "weather");
        assert_eq!(notice.fields().reason, Some("Rain."));
        assert!(!notice.fields().is_denial());
    }
}
