//! Takes one call from the engine's verdict, through a classifier or a person, to the record and the answer.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::super::super::approvals::{Answer, Question};
use super::super::{Agent, classifier, hooks};
use super::{AnnouncedCall, Granted};
use crate::audit::{self, Decider, Event, NoticeKind, Outcome};
use crate::authority::Choice;
use crate::claude::frames::{items, text};
use crate::claude::{layers, requests};
use crate::engine::{self, Basis, Call, Decision, Facts, Verdict};
use crate::policy::{Approver, Mode, word};
use crate::proxy::Consent;
use crate::rule::{Host, Tool, mangled};
use crate::wire::json::weight;
use crate::{paths, planner};

/// After this many of the judge's denials in a row, or in all, the next one is put to a person.
const REFUSALS_IN_A_ROW: u32 = 3;
const REFUSALS_IN_ALL: u32 = 20;

#[derive(Clone, Debug, Default)]
pub struct ToolCall {
    pub name: String,
    pub input: Value,
    pub id: String,
    /// The CLI's permission request or hook event.
    pub request: Value,
    /// The terminal UI can ask its user.
    pub has_own_prompt: bool,
    /// The client itself makes the call, which answers any question that it may answer.
    pub by_client: bool,
}

impl ToolCall {
    /// The call that a hook's event is about.
    pub fn of_event(event: &Value) -> Self {
        Self {
            name: text(event, "tool_name").into(),
            input: event["tool_input"].clone(),
            id: text(event, "tool_use_id").into(),
            request: event.clone(),
            ..Self::default()
        }
    }
}

pub enum Ruling {
    Allow(Value),
    /// For the terminal UI to ask.
    Ask {
        reason: String,
        input: Value,
    },
    Deny {
        message: String,
        interrupt: bool,
    },
}

/// A decision, with the facts that it rested on.
pub(super) struct Judged {
    decision: Decision,
    needs_other: bool,
    pub record: audit::Decision,
}

impl Agent {
    /// What the engine says of a call that is not being made.
    pub(in super::super) fn preview(&self, name: &str, input: &Value) -> Decision {
        self.judge(
            &ToolCall { name: name.into(), input: input.clone(), ..ToolCall::default() },
            &AnnouncedCall::default(),
        )
        .decision
    }

    pub(super) fn judge(&self, call: &ToolCall, announced: &AnnouncedCall) -> Judged {
        let (gate, engine) = (&self.gate, self.gate.engine(&self.session));
        let own_mode = gate.agent_modes.iter().find(|(name, _)| *name == announced.agent_type).map(|(_, mode)| *mode);
        let mut mode = own_mode
            .filter(|own| matches!(own, Mode::Plan | Mode::DontAsk) && own.is_within(gate.mode()))
            .unwrap_or(gate.mode());
        let mcp_server = call.request["mcp_server"]["name"].as_str();
        let overrides = gate.overrides.borrow();
        let is_its_server = |server: &String| {
            mcp_server
                .map_or_else(|| call.name.starts_with(&format!("mcp__{}__", mangled(server))), |own| own == server)
        };
        let mcp_override = overrides.iter().find(|(server, _)| is_its_server(server)).map(|(_, mode)| *mode);

        // A file tool runs in the CLI's sandbox, and a command in the other.
        let sandbox = if call.input.get("command").is_some() { &self.enclosure.sandbox } else { &self.cli.sandbox };
        let looked_up = RefCell::new(BTreeMap::<PathBuf, PathBuf>::new());
        let resolve = |path: &Path| {
            let mut looked_up = looked_up.borrow_mut();
            let inside = || sandbox.resolve(path).ok().filter(|real| !real.starts_with(planner::copies_dir()));
            looked_up.entry(path.to_owned()).or_insert_with(|| inside().unwrap_or_else(|| paths::resolve(path))).clone()
        };
        let cwd = announced.cwd.clone().unwrap_or_else(|| gate.cwd.borrow().clone());
        let (facts, engines_call) = (
            Facts { mode, cwd: &cwd, mcp_override, resolve: &resolve },
            Call { tool_name: &call.name, input: &call.input, mcp_server },
        );
        let mut decision = engine.decide(engines_call, facts);
        if decision.verdict != Verdict::Allow
            && let Some((with_list, own_mode)) = &gate.engines.borrow().with_list
            && with_list.decide(engines_call, facts).verdict == Verdict::Allow
        {
            mode = *own_mode;
            decision = engine.decide(engines_call, Facts { mode, ..facts });
        }
        let verdict = decision.verdict.into();
        let needs_other =
            decision.verdict != Verdict::Allow && gate.engines.borrow().second_person.is_needed(engines_call, facts);
        if call.name == "ExitPlanMode" && mode == Mode::Plan && self.mode_after_plan().is_none() {
            let reason = "The policy allows no other mode than plan. Give the plan as your answer.".into();
            decision = Decision {
                verdict: Verdict::Deny,
                basis: Basis::Rule,
                reason,
                rule: Some("permissions.allowed_modes".into()),
                source: None,
            };
        }
        let shown = |path: PathBuf| path.display().to_string();
        let record = audit::Decision {
            tool_name: call.name.clone(),
            tool_use_id: call.id.clone(),
            tool_input: call.input.clone(),
            decision: Outcome::Deny,
            verdict,
            decided_by: Decider::Policy,
            approver: None,
            reason: decision.reason.clone(),
            rule: decision.rule.clone(),
            source: decision.source.clone(),
            mode: word(&mode),
            agent_id: call.request["agent_id"].as_str().map(str::to_owned),
            mcp_server: mcp_server.map(str::to_owned),
            mcp_mode: mcp_override.as_ref().map(word),
            cwd: shown(cwd.clone()),
            resolved_paths: looked_up
                .take()
                .into_iter()
                .filter(|(path, real)| path != real)
                .map(|(path, real)| (shown(path), shown(real)))
                .collect(),
        };
        Judged { decision, needs_other, record }
    }

    fn mode_after_plan(&self) -> Option<Mode> {
        let allowed = &self.session.policy().permissions.allowed_modes.value;
        [self.gate.before_plan.get(), Mode::Default, Mode::DontAsk]
            .into_iter()
            .find(|mode| *mode != Mode::Plan && allowed.contains(mode))
    }

    /// Decides a call, and records that before anybody hears of it.
    pub(in super::super) async fn resolve_call(&self, mut call: ToolCall) -> Ruling {
        let missed_hooks = hooks::before_decision(self, &call).await;
        let announced = self.gate.about(&call.id, |call| call.clone());
        if let Some(message) = announced.hooks.refusal {
            return Ruling::Deny { message, interrupt: false };
        }
        self.gate.revoke_marks_in(&call.input);
        let mut judged = self.judge(&call, &announced);
        let mut details = Value::Null;
        if missed_hooks && judged.decision.verdict != Verdict::Deny {
            judged.record.reason = "Hooks were added while this call was on its way. Make the same call again.".into();
            (judged.record.rule, judged.record.source) = (None, None);
        } else if let Some(question) = self.question(&call, &announced, &mut judged).await {
            if let Some(message) = hooks::before_question(self, &call, &judged.record).await {
                return Ruling::Deny { message, interrupt: false };
            }
            let answer = self.answer(&call, &announced, &judged, &question).await;
            if let Some(input) =
                answer.as_ref().and_then(|answer| answer.details.get("updatedInput")).filter(|input| input.is_object())
            {
                call.input = input.clone();
            }
            details = answer.as_ref().map(|answer| answer.details.clone()).unwrap_or_default();
            judged = self.after_answer(&call, &announced, judged, answer);
        }
        let record = judged.record;
        let unrecorded = (record.decision != Outcome::Deny)
            .then(|| self.session.record(&Event::Decision(record.clone().into())).err());
        let record = match unrecorded {
            Some(None) => {
                hooks::before_call(self, &call).await;
                return self.let_through(call, &record, &details);
            }
            Some(Some(error)) => audit::Decision {
                decision: Outcome::Deny,
                decided_by: Decider::Policy,
                reason: format!("The call could not be recorded: {error}."),
                rule: None,
                source: None,
                ..record
            },
            None => record,
        };
        let message = if record.decided_by == Decider::Client {
            record.reason.clone()
        } else {
            format!("Corral denied this call. {}", record.reason)
        };
        self.note_denial(record);
        Ruling::Deny { message, interrupt: details["interrupt"] == true }
    }

    pub(super) fn note_denial(&self, record: audit::Decision) {
        let denial =
            json!({"tool_name": record.tool_name, "tool_use_id": record.tool_use_id, "tool_input": record.tool_input});
        let bytes = weight(&denial);
        self.gate.denied.borrow_mut().push(denial, bytes);
        self.session.log.note(&Event::Decision(record.into()));
    }

    /// Records a call that the CLI refused by itself, if the policy or the client's hook is why.
    pub(in super::super) fn note_unasked(&self, call: &ToolCall, error: &str) {
        let announced = self.gate.about(&call.id, |call| call.clone());
        if announced.hooks.refusal.is_some() {
            return;
        }
        let Judged { decision, mut record, .. } = self.judge(call, &announced);
        if announced.client_says == "deny" || (decision.verdict != Verdict::Deny && error.contains("PreToolUse")) {
            record.decided_by = if announced.client_says == "deny" { Decider::Client } else { Decider::Agent };
            (record.reason, record.rule, record.source) = (error.to_owned(), None, None);
        } else if decision.verdict != Verdict::Deny {
            return;
        }
        self.note_denial(record);
    }

    /// Settles what needs no person in `judged`, or returns what to ask.
    async fn question(&self, call: &ToolCall, announced: &AnnouncedCall, judged: &mut Judged) -> Option<Question> {
        let (Judged { decision, record, needs_other }, policy) = (judged, self.session.policy());
        if let (Basis::Uncertain, Some(model)) = (decision.basis, &policy.classifier) {
            let prompts = Vec::from_iter(self.gate.prompts.borrow().iter().cloned());
            match classifier::judge(
                self,
                model,
                &prompts,
                &json!({"tool_name": call.name, "input": call.input, "cwd": record.cwd}),
            )
            .await
            {
                Ok((allows, reason)) => {
                    (decision.verdict, decision.basis) =
                        (if allows { Verdict::Allow } else { Verdict::Deny }, Basis::Judge);
                    (record.decided_by, record.reason) = (Decider::Classifier, reason);
                    (record.rule, record.source) = (Some("classifier".into()), Some(model.origin.to_string()));
                }
                Err(cause) => record.reason = format!("{} The classifier gave no verdict: {cause}.", record.reason),
            }
        }
        let (in_a_row, in_all) = self.gate.refusals.get();
        let optional = match (decision.verdict, decision.basis) {
            (Verdict::Allow, _) if announced.client_says != "ask" => {
                self.gate.refusals.set((0, in_all));
                record.decision = Outcome::Allow;
                return None;
            }
            (Verdict::Deny, Basis::Judge) => {
                let is_due = in_a_row + 1 >= REFUSALS_IN_A_ROW || in_all + 1 >= REFUSALS_IN_ALL;
                self.gate.refusals.set(if is_due { (0, 0) } else { (in_a_row + 1, in_all + 1) });
                is_due.then_some(true)?
            }
            (Verdict::Deny, _) => return None,
            _ => false,
        };
        Some(Question {
            tool_name: call.name.clone(),
            input: call.input.clone(),
            reason: record.reason.clone(),
            needs_other: *needs_other,
            optional,
            request: call.request.clone(),
        })
    }

    /// `None` leaves the question to the terminal UI.
    async fn answer(
        &self,
        call: &ToolCall,
        announced: &AnnouncedCall,
        judged: &Judged,
        question: &Question,
    ) -> Option<Answer> {
        let approvers = self.session.policy().permissions.approvers.value.clone();
        let may_answer = |approver| approvers.contains(&approver) && !question.needs_other;
        // As in Claude Code, a hook cannot end a plan or answer for the user.
        let is_for_user = self.gate.mode() == Mode::Plan || call.name == "AskUserQuestion";
        let hook_allows = announced.client_says == "allow"
            && judged.decision.basis != Basis::Rule
            && !question.optional
            && !is_for_user;
        if self.gate.remembered.borrow().contains(&sameness(call)) && !question.needs_other {
            Some(Answer::new(Choice::Allow, Decider::Bus))
        } else if (hook_allows || (call.by_client && !question.optional)) && may_answer(Approver::Client) {
            Some(Answer::new(Choice::Allow, Decider::Client))
        } else if self.session.approvals.is_silent() {
            Some(Answer::new(Choice::Deny, Decider::Nobody))
        } else if call.has_own_prompt && may_answer(Approver::Terminal) {
            None
        } else {
            let unanswered = audit::Decision {
                decided_by: Decider::Nobody,
                reason: format!("{} Nobody had answered when the call was given up.", question.reason),
                ..judged.record.clone()
            };
            let answer = self.session.ask_approvers(question);
            Some(self.session.log.await_answer(&Event::Decision(unanswered.into()), answer).await)
        }
    }

    /// The input may have been rewritten, and the policy may have changed while a person thought, so it decides again.
    fn after_answer(
        &self,
        call: &ToolCall,
        announced: &AnnouncedCall,
        asked: Judged,
        answer: Option<Answer>,
    ) -> Judged {
        let Some(answer) = answer else {
            return Judged { record: audit::Decision { decision: Outcome::Ask, ..asked.record }, ..asked };
        };
        let was_refused = asked.decision.verdict == Verdict::Deny;
        if answer.choice == Choice::Deny {
            let mut record = asked.record;
            record.reason = match (answer.decided_by, answer.details["message"].as_str()) {
                (Decider::Nobody, _) if was_refused => return Judged { record, ..asked },
                (Decider::Nobody, _) if asked.needs_other => {
                    format!("{} Somebody other than the session's owner must give it, and nobody did.", record.reason)
                }
                (Decider::Nobody, _) => format!("{} Nobody was there to give it.", record.reason),
                (_, Some(message)) => message.to_owned(),
                (_, None) => format!("{} It was refused.", record.reason),
            };
            return Judged {
                record: audit::Decision { decided_by: answer.decided_by, approver: answer.approver, ..record },
                ..asked
            };
        }
        let mut again = self.judge(call, announced);
        let is_same = call.input == asked.record.tool_input;
        if again.decision.verdict == Verdict::Deny && !(is_same && was_refused && again.decision.basis == Basis::Judge)
        {
            return again;
        }
        if again.needs_other && !asked.needs_other {
            again.record.reason.push_str(" Somebody other than the session's owner must give it.");
            return again;
        }
        if answer.choice == Choice::AllowSession && !again.needs_other {
            self.gate.remembered.borrow_mut().push(sameness(call));
        }
        (again.record.decision, again.record.decided_by, again.record.approver) =
            (Outcome::Allow, answer.decided_by, answer.approver);
        again
    }

    /// Does what follows from an approval.
    fn let_through(&self, call: ToolCall, record: &audit::Decision, details: &Value) -> Ruling {
        let (session, gate, mut input) = (&self.session, &self.gate, call.input);
        session.log.set_latest_call(call.id);
        match call.name.as_str() {
            // In a terminal, the UI's own mode is followed.
            "EnterPlanMode" if !call.has_own_prompt => gate.enter(session, Mode::Plan),
            "ExitPlanMode" if !call.has_own_prompt && gate.mode() == Mode::Plan => {
                self.mode_after_plan().into_iter().for_each(|mode| gate.enter(session, mode))
            }
            "WebFetch" if record.decided_by != Decider::Policy && record.decision == Outcome::Allow => {
                let url = url::Url::parse(text(&input, "url")).ok();
                if let Some((host, port)) =
                    url.and_then(|url| Some((Host::parse(url.host_str()?).ok()?, url.port().unwrap_or(443))))
                {
                    session.network.answers.set(
                        host,
                        port,
                        Consent { allowed: true, decided_by: record.decided_by, approver: record.approver.clone() },
                    );
                }
            }
            "Bash" => {
                let (command, policy) = (text(&input, "command"), session.policy());
                let granted = engine::extra_grants(&policy, command, record.cwd.as_ref());
                if let Some(marked) = granted
                    .and_then(|(table, words)| gate.grant_command(command, Granted { table: table.into(), words }))
                {
                    input["command"] = marked.into();
                }
            }
            name if name.starts_with("mcp__") => {
                let server = record.mcp_server.clone().unwrap_or_default();
                let bytes = server.len() + weight(&input);
                gate.calls.borrow_mut().push((server, call.name.clone(), input.clone()), bytes);
            }
            _ => {}
        }
        self.update_permissions(items(details, "updatedPermissions"));
        if record.decision == Outcome::Ask {
            Ruling::Ask { reason: record.reason.clone(), input }
        } else {
            Ruling::Allow(input)
        }
    }

    /// A client's `updatedPermissions` are one more request, and last for this session.
    fn update_permissions(&self, updates: &[Value]) {
        let refuse =
            |cause: String| self.session.log.notice(NoticeKind::Policy, format!("updatedPermissions: {cause}"));
        if updates.iter().any(|update| text(update, "destination").ends_with("Settings")) {
            refuse("settings files are protected, so the update lasts for this session only".into());
        }
        let (modes, rules): (Vec<_>, Vec<_>) = updates.iter().partition(|update| update["type"] == "setMode");
        if !rules.is_empty() {
            let revised = self.session.policies.revise(|options| {
                rules.iter().for_each(|update| requests::apply_update(&mut options[layers::UPDATES], update))
            });
            revised.map_or_else(|error| refuse(error.to_string()), drop);
        }
        for update in modes {
            let mode = serde_json::from_value(update["mode"].clone()).map_err(|error| error.to_string());
            mode.and_then(|mode| self.gate.set_mode(&self.session, mode)).unwrap_or_else(refuse);
        }
    }
}

/// What makes a later call the same as one that was allowed for the session: its command, path or URL.
fn sameness(call: &ToolCall) -> (String, Value) {
    let subject = Tool::named(&call.name).map(|tool| call.input.get(tool.subject).unwrap_or(&call.input));
    (call.name.clone(), subject.cloned().unwrap_or_default())
}
