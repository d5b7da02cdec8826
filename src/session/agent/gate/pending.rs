//! Takes one call from the engine's verdict, through a classifier or a person, to the record and the reply.
//!
//! It does no I/O. Each [`Event`] gives one [`Action`], whose outcome is the next event.

use serde_json::Value;

use super::state::{AnnouncedCall, Context, Effect, GateState, Granted, Judged};
use crate::audit::{self, Decider, Outcome};
use crate::authority::Choice;
use crate::claude::protocol::{HookDecision, OptionChange, PermissionResult, ToolCall};
use crate::engine::{self, Basis, Decision, Verdict};
use crate::policy::{Approver, Classifier, Mode, Policy};
use crate::proxy::{Extent, HostDecision};
use crate::rule::Host;
use crate::session::approvals::{Answer, Question};
use crate::session::files::approvable_write;

#[derive(Debug, PartialEq)]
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

/// The classifier's verdict.
pub struct Classification {
    pub allows: bool,
    pub reason: String,
}

/// In the order in which a call can meet them.
pub enum Action {
    /// Take in the settings and hooks as they are now.
    UpdateHooks,
    Classify {
        classifier: Classifier,
        prompts: Vec<String>,
        cwd: String,
    },
    /// Run the user's `PermissionRequest` hooks.
    RunPermissionHooks(Box<audit::Decision>),
    /// Ask the approvers. `unanswered` is for the log if the call is given up first.
    Ask {
        question: Box<Question>,
        unanswered: Box<audit::Decision>,
    },
    /// Write this to the log, and wait until it is there.
    Record(Box<audit::Decision>),
    /// Bring in the hooks that count once the call goes ahead.
    PrepareHooks,
    RevisePolicy(OptionChange),
    /// The last action.
    Reply(Ruling),
}

/// The outcome of each action but the last.
pub enum Event {
    /// With `missed`, the CLI has run the call's hooks without some that count.
    HooksUpdated {
        missed: bool,
    },
    Classified(Result<Classification, String>),
    PermissionHooksRan {
        refusal: Option<String>,
    },
    Answered(Answer),
    Recorded(Result<(), String>),
    HooksPrepared,
    PolicyRevised(Result<(), String>),
}

/// Which event the call waits for.
enum Stage {
    UpdatingHooks,
    Classifying { judged: Judged, source: String },
    RunningPermissionHooks { judged: Judged, optional: bool },
    Asking(Judged),
    Recording(audit::Decision),
    PreparingHooks(audit::Decision),
    RevisingPolicy(audit::Decision),
    Finished,
}

pub struct PendingCall {
    call: ToolCall,
    announced: AnnouncedCall,
    /// What the approver said, besides yes or no.
    result: PermissionResult,
    stage: Stage,
}

impl PendingCall {
    pub fn start(call: ToolCall) -> (Self, Action) {
        let pending = Self {
            call,
            announced: AnnouncedCall::default(),
            result: PermissionResult::default(),
            stage: Stage::UpdatingHooks,
        };
        (pending, Action::UpdateHooks)
    }

    /// The call, with the input that an approver may have put in.
    pub fn call(&self) -> &ToolCall {
        &self.call
    }

    /// An event that the call does not wait for denies it.
    pub fn handle(&mut self, gate: &mut GateState, context: &Context<'_>, event: Event) -> Action {
        match (std::mem::replace(&mut self.stage, Stage::Finished), event) {
            (Stage::UpdatingHooks, Event::HooksUpdated { missed }) => self.judge(gate, context, missed),
            (Stage::Classifying { mut judged, source }, Event::Classified(classification)) => {
                apply_classification(&mut judged, classification, source);
                self.follow_verdict(gate, context, judged)
            }
            (Stage::RunningPermissionHooks { judged, optional }, Event::PermissionHooksRan { refusal }) => {
                match refusal {
                    Some(message) => Action::Reply(Ruling::Deny { message, interrupt: false }),
                    None => self.ask(gate, context, judged, optional),
                }
            }
            (Stage::Asking(judged), Event::Answered(answer)) => self.follow_answer(gate, context, judged, answer),
            (Stage::Recording(record), Event::Recorded(Ok(()))) => {
                self.stage = Stage::PreparingHooks(record);
                Action::PrepareHooks
            }
            (Stage::Recording(mut record), Event::Recorded(Err(error))) => {
                record.decided_by = Decider::Policy;
                replace_reason(&mut record, format!("The call could not be recorded: {error}."));
                self.deny(gate, record)
            }
            (Stage::PreparingHooks(record), Event::HooksPrepared) => {
                self.apply_approval(gate, context, &record);
                if self.call.has_own_prompt {
                    gate.hand_to_terminal(&record, &self.call);
                }
                self.update_rules(gate, context, record)
            }
            (Stage::RevisingPolicy(record), Event::PolicyRevised(outcome)) => {
                if let Err(cause) = outcome {
                    refuse_update(gate, &cause);
                }
                self.update_mode_and_reply(gate, context, record)
            }
            _ => {
                let message = "Corral denied this call. The gate lost track of it. Make the same call again.".into();
                Action::Reply(Ruling::Deny { message, interrupt: false })
            }
        }
    }

    fn judge(&mut self, gate: &mut GateState, context: &Context<'_>, missed_hooks: bool) -> Action {
        self.announced = gate.announced(&self.call.id);
        if let Some(message) = self.announced.hooks.refusal.take() {
            return Action::Reply(Ruling::Deny { message, interrupt: false });
        }
        gate.revoke_marks_in(self.call.command());
        let mut judged = gate.judge(context, &self.call, &self.announced);
        if missed_hooks && judged.decision.verdict != Verdict::Deny {
            let reason = "Hooks were added while this call was on its way. Make the same call again.";
            replace_reason(&mut judged.record, reason.into());
            return self.deny(gate, judged.record);
        }
        if judged.decision.basis == Basis::Uncertain
            && let Some(classifier) = &context.policy.classifier
        {
            let cwd = judged.record.cwd.clone();
            self.stage = Stage::Classifying { judged, source: classifier.origin.to_string() };
            return Action::Classify { classifier: classifier.clone(), prompts: gate.prompts(), cwd };
        }
        self.follow_verdict(gate, context, judged)
    }

    /// Ends a call that needs no person, or begins to ask.
    fn follow_verdict(&mut self, gate: &mut GateState, context: &Context<'_>, mut judged: Judged) -> Action {
        let Decision { verdict, basis, .. } = judged.decision;
        let is_open = basis == Basis::Judge || (verdict == Verdict::Ask && basis != Basis::Rule);
        if let Some(answer) = gate.take_approval(&self.call).filter(|_| is_open && !judged.needs_other) {
            return self.follow_answer(gate, context, judged, answer);
        }
        let optional = match judged.decision.verdict {
            Verdict::Allow if self.announced.hook_decision != Some(HookDecision::Ask) && !self.call.needs_user() => {
                gate.end_run_of_refusals();
                return self.record(judged.record, Outcome::Allow);
            }
            Verdict::Allow | Verdict::Ask => false,
            Verdict::Deny if self.is_approvable_write(gate, context, &judged) => {
                return self.ask(gate, context, judged, true);
            }
            Verdict::Deny => {
                let is_put_to_person = basis == Basis::Judge && gate.count_refusal();
                if !is_put_to_person {
                    if basis == Basis::Judge && lets_owner_overrule(&context.policy) && !judged.needs_other {
                        gate.note_judged_risky(&self.call);
                        judged.record.reason += crate::session::denials::OVERRULING;
                    }
                    return self.deny(gate, judged.record);
                }
                true
            }
        };
        let record = judged.record.clone();
        self.stage = Stage::RunningPermissionHooks { judged, optional };
        Action::RunPermissionHooks(record.into())
    }

    /// Whether the call only needs a person to let it write one protected file.
    fn is_approvable_write(&self, gate: &GateState, context: &Context<'_>, judged: &Judged) -> bool {
        approvable_write(&judged.record).is_some()
            && context.policy.lets_people_approve_writes()
            && gate.mode() != Mode::Plan
    }

    /// With `optional`, the policy's answer is no, and only a person may overrule it.
    fn ask(&mut self, gate: &mut GateState, context: &Context<'_>, judged: Judged, optional: bool) -> Action {
        if let Some(answer) = self.answer_without_asking(gate, context, &judged, optional) {
            return self.follow_answer(gate, context, judged, answer);
        }
        if self.call.has_own_prompt && may_answer(context, &judged, Approver::Terminal) {
            return self.record(judged.record, Outcome::Ask);
        }
        let question = Question {
            tool_name: self.call.name.clone(),
            input: self.call.input.clone(),
            reason: judged.record.reason.clone(),
            needs_other: judged.needs_other,
            optional,
            is_protected_write: approvable_write(&judged.record).is_some(),
            request: self.call.request.clone(),
            ..Question::default()
        };
        let unanswered = audit::Decision {
            decided_by: Decider::Nobody,
            reason: format!("{} Nobody had answered when the call was given up.", question.reason),
            ..judged.record.clone()
        };
        self.stage = Stage::Asking(judged);
        Action::Ask { question: question.into(), unanswered: unanswered.into() }
    }

    fn answer_without_asking(
        &self,
        gate: &GateState,
        context: &Context<'_>,
        judged: &Judged,
        optional: bool,
    ) -> Option<Answer> {
        // As in Claude Code, a hook cannot end a plan or answer for the user.
        let is_for_user = gate.mode() == Mode::Plan || self.call.name == "AskUserQuestion" || self.call.needs_user();
        let hook_allows = self.announced.hook_decision == Some(HookDecision::Allow)
            && judged.decision.basis != Basis::Rule
            && !is_for_user;
        let client_allows = (hook_allows || self.call.by_client) && !optional;
        if gate.is_approved_for_session(&self.call) && !judged.needs_other && !self.call.needs_user() {
            Some(Answer::new(Choice::Allow, Decider::Bus))
        } else if client_allows && may_answer(context, judged, Approver::Client) {
            Some(Answer::new(Choice::Allow, Decider::Client))
        } else if gate.is_silent() {
            Some(Answer::new(Choice::Deny, Decider::Nobody))
        } else {
            None
        }
    }

    /// The input may have been rewritten, and the policy may have changed while a person thought, so it decides again.
    fn follow_answer(&mut self, gate: &mut GateState, context: &Context<'_>, asked: Judged, answer: Answer) -> Action {
        self.result = PermissionResult::parse(&answer.details);
        if answer.choice == Choice::Deny {
            let record = self.refusal_record(asked, answer);
            return self.deny(gate, record);
        }
        if let Some(input) = self.result.updated_input.take() {
            self.call.input = input;
        }
        let mut again = gate.judge(context, &self.call, &self.announced);
        let overrules_denial = asked.decision.verdict == Verdict::Deny
            && (again.decision.basis == Basis::Judge || self.is_approvable_write(gate, context, &again))
            && self.call.input == asked.record.tool_input;
        if again.decision.verdict == Verdict::Deny && !overrules_denial {
            return self.deny(gate, again.record);
        }
        if again.needs_other && !asked.needs_other {
            again.record.reason.push_str(" Somebody other than the session's owner must give it.");
            return self.deny(gate, again.record);
        }
        if answer.choice == Choice::AllowSession && !again.needs_other {
            gate.approve_for_session(&self.call);
        }
        again.record.decided_by = answer.decided_by;
        again.record.approver = answer.approver;
        self.record(again.record, Outcome::Allow)
    }

    fn refusal_record(&self, asked: Judged, answer: Answer) -> audit::Decision {
        let record = asked.record;
        let reason = match (answer.decided_by, &self.result.message) {
            (Decider::Nobody, _) if asked.decision.verdict == Verdict::Deny => return record,
            (Decider::Nobody, _) if asked.needs_other => {
                format!("{} Somebody other than the session's owner must give it, and nobody did.", record.reason)
            }
            (Decider::Nobody, _) => format!("{} Nobody was there to give it.", record.reason),
            (_, Some(message)) => message.clone(),
            (_, None) => format!("{} It was refused.", record.reason),
        };
        audit::Decision { decided_by: answer.decided_by, approver: answer.approver, reason, ..record }
    }

    fn deny(&self, gate: &mut GateState, mut record: audit::Decision) -> Action {
        let message = if record.decided_by == Decider::Client {
            record.reason.clone()
        } else {
            format!("Corral denied this call. {}", record.reason)
        };
        record.decision = Outcome::Deny;
        gate.log_denial(record);
        Action::Reply(Ruling::Deny { message, interrupt: self.result.interrupt })
    }

    /// The only way to a reply that is not a denial.
    fn record(&mut self, mut record: audit::Decision, outcome: Outcome) -> Action {
        record.decision = outcome;
        self.stage = Stage::Recording(record.clone());
        Action::Record(record.into())
    }

    /// Does what follows from an approval, once that is in the log.
    fn apply_approval(&mut self, gate: &mut GateState, context: &Context<'_>, record: &audit::Decision) {
        let call = &self.call;
        gate.add_effect(Effect::SetLatestCall(call.id.clone()));
        match call.name.as_str() {
            // In a terminal, the UI's own mode is followed.
            "EnterPlanMode" if !call.has_own_prompt => gate.enter_mode(Mode::Plan),
            "ExitPlanMode" if !call.has_own_prompt && gate.mode() == Mode::Plan => {
                if let Some(mode) = gate.mode_after_plan(&context.policy) {
                    gate.enter_mode(mode);
                }
            }
            "WebFetch" if record.decided_by != Decider::Policy && record.decision == Outcome::Allow => {
                if let Some(url) = call.url()
                    && let Some(Ok(host)) = url.host_str().map(Host::parse)
                {
                    let port = url.port().unwrap_or(443);
                    let consent = HostDecision {
                        granted: Some(Extent::first_for(port)),
                        decided_by: record.decided_by,
                        approver: record.approver.clone(),
                    };
                    gate.add_effect(Effect::AllowHost { host, port, consent });
                }
            }
            "Bash" => {
                if let Some((table, words)) = engine::extra_grants(&context.policy, call.command(), record.cwd.as_ref())
                    && let Some(random_id) = (context.random_id)()
                {
                    let marked = gate.grant_command(call.command(), Granted { table: table.into(), words }, &random_id);
                    self.call.replace_command(marked);
                }
            }
            name if name.starts_with("mcp__") => gate.approve_mcp_call(call),
            _ => {}
        }
    }

    /// A client's `updatedPermissions` are one more request. Allow rules for the project are remembered too.
    fn update_rules(&mut self, gate: &mut GateState, context: &Context<'_>, record: audit::Decision) -> Action {
        if !self.result.projects_rules.is_empty() {
            gate.add_effect(Effect::RememberRules(std::mem::take(&mut self.result.projects_rules)));
        }
        if self.result.updates_settings_file {
            refuse_update(gate, "settings files are protected, so the update lasts for this session only");
        }
        if self.result.rule_updates.is_empty() {
            return self.update_mode_and_reply(gate, context, record);
        }
        self.stage = Stage::RevisingPolicy(record);
        Action::RevisePolicy(OptionChange::Rules(std::mem::take(&mut self.result.rule_updates)))
    }

    fn update_mode_and_reply(
        &mut self,
        gate: &mut GateState,
        context: &Context<'_>,
        record: audit::Decision,
    ) -> Action {
        for mode in std::mem::take(&mut self.result.mode_updates) {
            if let Err(cause) = mode.and_then(|mode| gate.set_mode(&context.policy, mode)) {
                refuse_update(gate, &cause);
            }
        }
        let input = self.call.input.take();
        if record.decision == Outcome::Ask {
            Action::Reply(Ruling::Ask { reason: record.reason, input })
        } else {
            Action::Reply(Ruling::Allow(input))
        }
    }
}

/// `source` is where the policy names the classifier.
fn apply_classification(judged: &mut Judged, classification: Result<Classification, String>, source: String) {
    let record = &mut judged.record;
    match classification {
        Ok(Classification { allows, reason }) => {
            judged.decision.verdict = if allows { Verdict::Allow } else { Verdict::Deny };
            judged.decision.basis = Basis::Judge;
            record.decided_by = Decider::Classifier;
            record.reason = reason;
            record.rule = Some("classifier".into());
            record.source = Some(source);
        }
        Err(cause) => record.reason = format!("{} The classifier gave no verdict: {cause}.", record.reason),
    }
}

fn lets_owner_overrule(policy: &Policy) -> bool {
    !policy.locked && policy.permissions.approvers.value.contains(&Approver::Terminal)
}

fn may_answer(context: &Context<'_>, judged: &Judged, approver: Approver) -> bool {
    context.policy.permissions.approvers.value.contains(&approver) && !judged.needs_other
}

/// Gives a record a reason that no rule is behind.
fn replace_reason(record: &mut audit::Decision, reason: String) {
    record.reason = reason;
    record.rule = None;
    record.source = None;
}

fn refuse_update(gate: &mut GateState, cause: &str) {
    gate.add_effect(Effect::Notice(format!("updatedPermissions: {cause}")));
}
