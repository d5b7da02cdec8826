//! What a person allows while a session runs: for a call, for the session, or in the project for good.

pub mod inbox;
mod mounts;

use std::cell::{OnceCell, RefCell};
use std::rc::{Rc, Weak};

use serde::{Deserialize, Serialize};

use self::mounts::LiveMounts;
use super::enclosure::Enclosure;
use super::{Error, Session};
use crate::audit::{Event, NoticeKind};
use crate::claude::layers::Remembered;
use crate::policy::{self, Allowance, AllowanceKind, SettingSource};

const MOST_GRANTS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    NextCall,
    /// With its id.
    Call(String),
    Session,
    Project,
}

impl Lifetime {
    pub fn words(&self) -> &'static str {
        match self {
            Self::NextCall => "for the next call",
            Self::Call(_) => "for one call",
            Self::Session => "for this session",
            Self::Project => "in this project from now on",
        }
    }
}

#[derive(Default)]
pub struct Grants {
    given: RefCell<Vec<(Allowance, Lifetime)>>,
    pub mounts: LiveMounts,
    /// The agent, if the session has one.
    pub agent: OnceCell<Weak<dyn Overruled>>,
}

pub trait Overruled {
    /// Lets the call with this id, or else the latest, that the judge has denied be made once. Returns what it was.
    fn overrule(&self, id: Option<&str>) -> Result<String, String>;
}

impl Session {
    /// From now on the enclosure's files follow the policy, and `corral allow` can reach the session.
    pub(super) fn take_grants(self: &Rc<Self>, enclosure: &Enclosure) -> Option<inbox::Inbox> {
        if self.policies.first.locked {
            return None;
        }
        self.grants.mounts.start(enclosure, &self.policies.first);
        let session = Rc::downgrade(self);
        self.policies.follow_with(move |policy| {
            if let Some(session) = session.upgrade() {
                session.grants.mounts.follow(&session, policy);
            }
        });
        inbox::open(self).ok()
    }

    fn with_grant(&self, allowance: &Allowance) -> Vec<Allowance> {
        let given = self.grants.given.borrow();
        given.iter().map(|(given, _)| given).chain([allowance]).cloned().collect()
    }

    /// Refuses what the lock, a ceiling or a denial would leave without effect.
    pub fn check_grant(&self, allowance: &Allowance) -> Result<(), Error> {
        let layered = self.policies.preview_allowed(self.with_grant(allowance))?;
        Ok(allowance.check(&layered.policy, &layered.notes)?)
    }

    /// `how` says who or what gave it, as in "by `corral allow`".
    pub fn allow(&self, allowance: &Allowance, lifetime: Lifetime, how: &str) -> Result<(), Error> {
        let refusal = |cause: &str| Error::from(policy::Error::new(format!("corral allow {allowance}"), cause));
        self.check_grant(allowance)?;
        if self.grants.given.borrow().len() == MOST_GRANTS {
            return Err(refusal(&format!("this session has {MOST_GRANTS} grants. Start a new one")));
        }
        if let (AllowanceKind::Port, Ok(port)) = (allowance.kind, allowance.value.parse())
            && !self.policy().network.loopback_ports().any(|granted| granted == port)
            && self.grants.mounts.job_listens_on(port)
        {
            return Err(refusal("something listens on that port in the sandbox. End it, or start a new session"));
        }
        let message = format!("{allowance} is allowed {}, {how}", lifetime.words());
        self.record(&Event::Notice { kind: NoticeKind::Grant, message })?;
        if lifetime == Lifetime::Project {
            Remembered::of(self.places()).set(allowance, true)?;
        }
        self.grants.given.borrow_mut().push((allowance.clone(), lifetime));
        self.put_grants_in_force()?;
        let Some(cause) = allowance.path().and_then(|path| self.grants.mounts.obstacle(path)) else { return Ok(()) };
        self.grants.given.borrow_mut().pop();
        self.put_grants_in_force()?;
        Err(refusal(&cause))
    }

    /// Returns whether the session had been given it while it ran. It also takes in what the project has lost.
    fn revoke(&self, allowance: &Allowance) -> Result<bool, Error> {
        let had_it = self.grants.given.borrow_mut().extract_if(.., |(given, _)| given == allowance).count() > 0;
        let before = self.policy().to_toml();
        self.put_grants_in_force()?;
        if self.policy().to_toml() != before {
            self.log.note(&Event::Notice { kind: NoticeKind::Grant, message: format!("{allowance} is revoked") });
        }
        Ok(had_it)
    }

    fn put_grants_in_force(&self) -> Result<(), Error> {
        let allowed = self.grants.given.borrow().iter().map(|(allowance, _)| allowance.clone()).collect();
        self.policies.set_allowed(allowed)
    }

    /// The call with this id is about to be decided, so it is the next.
    pub fn begin_grants_of_call(&self, id: &str) {
        for (_, lifetime) in self.grants.given.borrow_mut().iter_mut().filter(|(_, it)| *it == Lifetime::NextCall) {
            *lifetime = Lifetime::Call(id.into());
        }
    }

    pub fn end_grants_of_call(&self, id: &str) {
        let is_its = |(_, lifetime): &mut (_, _)| matches!(lifetime, Lifetime::Call(call) if call == id);
        let ended = self.grants.given.borrow_mut().extract_if(.., is_its).count();
        if ended > 0
            && let Err(error) = self.put_grants_in_force()
        {
            self.failure.set(error);
        }
    }

    /// Whether an allow rule could be kept for the project, and would count here.
    pub fn can_remember(&self, rule: &str) -> bool {
        self.policy().permissions.setting_sources.value.contains(&SettingSource::Local)
            && self.check_grant(&Allowance::new(AllowanceKind::Rule, rule)).is_ok()
    }

    /// Those that cannot be kept are left out.
    pub fn remember_rules(&self, rules: &[String]) -> Result<(), Error> {
        for rule in rules.iter().filter(|rule| self.can_remember(rule)) {
            self.allow(&Allowance::new(AllowanceKind::Rule, rule), Lifetime::Project, "by an answer")?;
        }
        Ok(())
    }
}
