//! Decides each call, connection, change and use of the model again under a candidate policy, and records where that would differ.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use super::Session;
use super::trial::{Admitted, Recorded, Trial, untried_limits};
use crate::audit::{self, Body, Event, NoticeKind, Outcome, SessionStart};
use crate::claude::layers::Layered;
use crate::engine::read_script;
use crate::paths::resolve;
use crate::policy::{NoteKind, Sources, word};
use crate::printing::abridged;
use crate::rule::Access;

const VARIABLE: &str = "CORRAL_SHADOW";

struct Shadow {
    sources: Sources,
    /// The enforced policy and the candidate, and the layers that they were made for.
    trials: RefCell<Option<(Rc<Layered>, [Trial; 2])>>,
    admitted: RefCell<Admitted>,
    began: Instant,
}

/// A candidate that cannot be used is named, and changes nothing.
pub fn start(session: &Rc<Session>, start: &SessionStart) {
    let choice = session.launch.request.env.get(VARIABLE);
    let found = session.launch.sources.shadow(choice, session.places()).map_err(Into::into).and_then(|sources| {
        sources
            .map(|sources| session.policies.resolve_under(&sources).map(|candidate| (sources, candidate)))
            .transpose()
    });
    let (sources, candidate) = match found {
        Ok(Some(found)) => found,
        Ok(None) => return,
        Err(error) => return session.log.notice(NoticeKind::Policy, format!("no policy runs in the shadow: {error}")),
    };
    if let Some(refusal) = sources.refusal_of(&session.launch.sources.name, session.places()) {
        session.log.note(&Event::Shadow(difference(
            "the launch".into(),
            None,
            [Outcome::Allow, Outcome::Deny],
            refusal,
        )));
    }
    let enforced = session.policies.layered();
    // The kernel refuses reads without a word, so what the candidate would not grant is named at the start.
    let is_known = |note: &&crate::policy::Note| enforced.notes.iter().any(|known| known.origin == note.origin);
    for note in candidate.notes.iter().filter(|note| note.kind == NoteKind::Clipped && !is_known(note)) {
        let difference = difference("the policy".into(), None, [Outcome::Allow, Outcome::Deny], note.to_string());
        session.log.note(&Event::Shadow(difference));
    }
    let in_force = untried_limits(&enforced.policy.limits);
    for (key, value) in untried_limits(&candidate.policy.limits) {
        if !in_force.iter().any(|limit| limit.0 == key && limit.1 <= value) {
            let reason = "It would be lower. What the session needs of it is not measured.".into();
            session.log.note(&Event::Shadow(difference(key.into(), None, [Outcome::Allow, Outcome::Deny], reason)));
        }
    }
    let shadow =
        Shadow { sources, trials: RefCell::default(), admitted: Admitted::new(start).into(), began: Instant::now() };
    let weak = Rc::downgrade(session);
    session.log.follow_with(move |event| {
        weak.upgrade().and_then(|session| shadow.differences(&session, event)).unwrap_or_default()
    });
}

fn difference(
    what: String,
    tool_use_id: Option<&str>,
    [enforced, candidate]: [Outcome; 2],
    reason: String,
) -> audit::Shadow {
    let (what, tool_use_id) = (abridged(&what, 2000), tool_use_id.map(Into::into));
    audit::Shadow { what, tool_use_id, enforced, candidate, reason, rule: None, source: None }
}

impl Shadow {
    fn differences(&self, session: &Session, event: &Event) -> Option<Vec<audit::Shadow>> {
        let is_admitted = matches!(event, Event::Usage(_) | Event::Result(_) | Event::SessionEnd { .. });
        if !is_admitted && !matches!(event, Event::Decision(_) | Event::Network(_) | Event::Changed { .. }) {
            return None;
        }
        let layered = session.policies.layered();
        let mut kept = self.trials.borrow_mut();
        if kept.as_ref().is_none_or(|(known, _)| !Rc::ptr_eq(known, &layered)) {
            let candidate = session.policies.resolve_under(&self.sources).ok()?.policy;
            *kept = Some((layered.clone(), [layered.policy.clone(), candidate].map(Trial::of)));
        }
        let (_, [enforced, candidate]) = kept.as_mut()?;
        let [before, after] = match event {
            Event::Decision(call) => {
                // A session that is in its policy's own mode would be in the candidate's.
                let is_own = call.mode == word(&enforced.policy.permissions.mode.value);
                let mode = is_own.then_some(candidate.policy.permissions.mode.value);
                [
                    enforced.call(&Recorded(call), None, &read_script),
                    candidate.call(&Recorded(call), mode, &read_script),
                ]
            }
            Event::Network(connection) => {
                [enforced.connection(connection).ok()?, candidate.connection(connection).ok()?]
            }
            _ if is_admitted => {
                let all = self.admitted.borrow_mut().objections(&candidate.policy, event, self.began.elapsed()).ok()?;
                let outcomes = [Outcome::Allow, Outcome::Deny];
                return Some(all.into_iter().map(|it| difference(it.what, None, outcomes, it.reason)).collect());
            }
            Event::Changed { tool_use_id, paths } => {
                let obstacle =
                    |trial: &Trial, path: &str| trial.engine.obstacle(path.as_ref(), Access::Write, &resolve);
                let refused = |path: &String| {
                    let found = obstacle(candidate, path).filter(|_| obstacle(enforced, path).is_none())?;
                    let outcomes = [Outcome::Allow, Outcome::Deny];
                    let plain = difference(path.clone(), tool_use_id.as_deref(), outcomes, found.reason);
                    Some(audit::Shadow { rule: found.rule, source: found.source, ..plain })
                };
                return Some(paths.iter().filter_map(refused).collect());
            }
            _ => return None,
        };
        let body = (before.after != after.after).then(|| Body::Known(event.clone()))?;
        let fields = body.fields();
        let plain = difference(fields.subject(), fields.tool_use_id, [before.after, after.after], after.reason);
        Some(vec![audit::Shadow { rule: after.rule, source: after.source, ..plain }])
    }
}
