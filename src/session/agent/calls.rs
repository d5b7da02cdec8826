//! Puts an agent's calls to the gate, and does the I/O that the gate asks for.

use std::path::Path;

use serde_json::Value;

use super::gate::{Action, Context, Event, GateState, PendingCall, Ruling, SandboxKind, ToolCall};
use super::{Agent, classifier, grants, hooks, ui};
use crate::claude::hooks::Hook;
use crate::engine::{Decision, Verdict, read_script};
use crate::session::random_id;
use crate::{audit, paths};

impl Agent {
    /// Lends the gate its view of the session.
    fn with_gate<T>(&self, act: impl FnOnce(&mut GateState, &Context<'_>) -> T) -> T {
        let resolve = |kind, path: &Path| {
            let sandbox = match kind {
                SandboxKind::Cli => &self.cli.sandbox,
                SandboxKind::Commands => &self.enclosure.sandbox,
            };
            sandbox.resolve(path).unwrap_or_else(|_| paths::resolve(path))
        };
        let context = Context {
            policy: self.session.policy(),
            resolve: &resolve,
            read: &read_script,
            random_id: &|| random_id::<16>().ok(),
        };
        self.gate.update(&self.session, |gate| act(gate, &context))
    }

    /// Decides a call, and records that before anybody hears of it.
    pub(super) async fn resolve_call(&self, mut call: ToolCall) -> Ruling {
        let session = &self.session;
        ui::directories::end_showing(self);
        session.begin_grants_of_call(&call.id);
        session.grants.mounts.follow_replaced_files(session);
        call.obstacle = grants::offer(self, &call).await;
        let (mut pending, mut action) = PendingCall::start(call);
        loop {
            let call = pending.call();
            let event = match action {
                Action::UpdateHooks => Event::HooksUpdated { missed: hooks::before_decision(self, call).await },
                Action::Classify { classifier, prompts, cwd } => {
                    Event::Classified(classifier::classify(self, &classifier, &prompts, call, &cwd).await)
                }
                Action::RunPermissionHooks(record) => {
                    Event::PermissionHooksRan { refusal: hooks::before_question(self, call, &record).await }
                }
                Action::Ask { question, unanswered } => {
                    let answer = session.ask_approvers(&question);
                    Event::Answered(session.log.await_answer(&audit::Event::Decision(unanswered), answer).await)
                }
                Action::Record(record) => {
                    let recorded = session.record(&audit::Event::Decision(record.clone()));
                    if recorded.is_ok() {
                        session.files.begin_call(session, &record);
                        session.effects.begin_call(&record);
                    }
                    Event::Recorded(recorded.map_err(|error| error.to_string()))
                }
                Action::PrepareHooks => {
                    hooks::before_call(self, call).await;
                    Event::HooksPrepared
                }
                Action::RevisePolicy(change) => Event::PolicyRevised(self.revise_policy(change)),
                Action::Reply(ruling) => {
                    if matches!(ruling, Ruling::Deny { .. }) {
                        session.end_grants_of_call(&call.id);
                    }
                    return ruling;
                }
            };
            action = self.with_gate(|gate, context| pending.handle(gate, context, event));
        }
    }

    /// What the engine says of a call that is not being made.
    pub(super) fn preview(&self, name: &str, input: &Value) -> Decision {
        let call = ToolCall { name: name.into(), input: input.clone(), ..ToolCall::default() };
        self.with_gate(|gate, context| gate.preview(context, &call))
    }

    /// What the engine says of a call in `plan`, where nothing is allowed that writes.
    pub(super) fn only_reads(&self, call: &ToolCall) -> Verdict {
        self.with_gate(|gate, context| gate.verdict_in_plan(&context.policy, call, &paths::resolve))
    }

    /// Records a call that the CLI refused by itself, if the policy or the client's hook is why.
    pub(super) fn note_unasked(&self, call: &ToolCall, error: &str) {
        self.with_gate(|gate, context| gate.log_unasked(context, call, error));
    }

    /// Records that a hook has refused a call, or has blocked it by being unable to run.
    pub(super) fn note_hook_refusal(&self, call: &ToolCall, hook: &Hook, reason: &str) {
        let rule = format!("hooks.{}: {}", hook.event, hook.subject());
        self.with_gate(|gate, context| gate.log_hook_refusal(context, call, reason, rule, hook.origin.to_string()));
    }
}
