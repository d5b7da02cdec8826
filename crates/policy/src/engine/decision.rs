//! Words decisions, and picks the stricter of two.

use std::fmt::Display;

use super::{Basis, Decision, Verdict};
use crate::policy::{Origin, RuleEntry};
use crate::printing::abridged;
use crate::rule::Effect;

/// Quotes text from a call in a reason.
pub(super) fn quoted(text: impl Display) -> String {
    format!("`{}`", abridged(&text.to_string(), 160))
}

impl Decision {
    pub(super) fn new(verdict: Verdict, basis: Basis, reason: impl Into<String>) -> Self {
        Self { verdict, basis, reason: reason.into(), rule: None, source: None }
    }

    /// Names the rule or key behind the decision.
    pub(super) fn citing(self, rule: impl Display, origin: Option<&Origin>) -> Self {
        Self { rule: Some(rule.to_string()), source: origin.map(Origin::to_string), ..self }
    }

    /// `what` is the part of the call that the rule matched.
    pub(super) fn by_rule(effect: Effect, entry: &RuleEntry, what: impl Display) -> Self {
        let (verdict, outcome) = match effect {
            Effect::Allow => (Verdict::Allow, "is allowed by"),
            Effect::Ask => (Verdict::Ask, "needs approval under"),
            Effect::Deny => (Verdict::Deny, "is denied by"),
        };
        let mut reason = format!("{} {outcome} the rule {}.", quoted(what), entry.rule);
        if let Some(explanation) = &entry.reason {
            reason = format!("{reason} {explanation}");
        }
        Self::new(verdict, Basis::Rule, reason).citing(&entry.rule, Some(&entry.origin))
    }

    pub(super) fn by_mode(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self::new(verdict, Basis::Mode, reason)
    }

    pub(super) fn by_sandbox(reason: impl Into<String>) -> Self {
        Self::new(Verdict::Deny, Basis::Sandbox, reason)
    }

    /// Refuses input that cannot be decided. `cause` is a clause.
    pub fn malformed(cause: impl Display) -> Self {
        Self::new(Verdict::Deny, Basis::Input, format!("The call was refused: {cause}."))
    }

    /// The reason, followed by where its rule was written.
    pub fn with_source(&self) -> String {
        self.source.as_ref().map_or_else(|| self.reason.clone(), |source| format!("{} ({source})", self.reason))
    }

    pub(super) fn bypassed() -> Self {
        Self::by_mode(Verdict::Allow, "Mode bypassPermissions allows what no rule restricts.")
    }

    pub(super) fn needs_approval(to: &str) -> Self {
        Self::by_mode(Verdict::Ask, format!("Approval is needed to {to}."))
    }

    pub(super) fn not_in_plan(what: impl Display) -> Self {
        let reason = format!("Plan mode is read-only, so it cannot {what}. Finish the plan and call ExitPlanMode.");
        Self::by_mode(Verdict::Deny, reason)
    }

    /// Turns a question into a denial.
    pub(super) fn without_asking(mut self) -> Self {
        if self.verdict == Verdict::Ask {
            self.verdict = Verdict::Deny;
            self.reason.push_str(" Mode dontAsk denies what it would have to ask about.");
            if self.basis == Basis::Uncertain {
                self.basis = Basis::Mode;
            }
        }
        self
    }

    /// The stricter decision; `self` if they are level. A question that a classifier may waive is the milder kind.
    pub(super) fn or_stricter(self, other: Self) -> Self {
        let rank = |decision: &Self| (decision.verdict, decision.basis != Basis::Uncertain);
        if rank(&other) > rank(&self) { other } else { self }
    }
}

impl From<Verdict> for crate::audit::Outcome {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Allow => Self::Allow,
            Verdict::Ask => Self::Ask,
            Verdict::Deny => Self::Deny,
        }
    }
}
