//! The supervisor's side of the file brokers: it answers their questions, and records what it refuses.

mod checkouts;
mod git_config;
mod git_files;
mod history;
mod index_copy;
mod judge;
mod keeping;
mod leftovers;
mod moves;
mod person;
mod protected;
mod refusals;
mod repositories;
mod scene;
mod service;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Weak;

use self::checkouts::Checkouts;
pub use self::history::{History, Version};
use self::keeping::Keeping;
use self::leftovers::Leftovers;
pub use self::person::approvable_write;
use self::refusals::Refusals;
use self::repositories::Repositories;
pub use self::scene::View;
pub use self::service::{Search, Service};
use super::{Error, Session};
use crate::audit::{self, NoticeKind};
use crate::channel::Channel;
use crate::paths::resolve;
use crate::planner::Protection;
use crate::policy::Policy;
use crate::sandbox::broker::{self, protocol::Order};

/// What the brokers of a session's sandboxes share.
#[derive(Default)]
pub struct Files {
    /// Why no broker can run here.
    obstacle: Option<String>,
    brokers: RefCell<Vec<Weak<Channel>>>,
    /// The file that a person has let the agent's latest call write.
    approved: RefCell<Option<PathBuf>>,
    refusals: Refusals,
    keeping: Keeping,
    repositories: RefCell<Repositories>,
    own_remotes: RefCell<git_config::OwnRemotes>,
    checkouts: Checkouts,
    leftovers: Leftovers,
}

impl Files {
    pub fn new(policy: &Policy) -> Result<Self, Error> {
        let obstacle = broker::check().err();
        let required = &policy.filesystem.require_broker;
        match obstacle {
            Some(cause) if required.value => Err(Error::NoBroker { cause, origin: required.origin.clone() }),
            obstacle => Ok(Self { obstacle, ..Self::default() }),
        }
    }

    pub fn has_broker(&self) -> bool {
        self.obstacle.is_none()
    }

    pub fn announce_obstacle(&self, session: &Session) {
        if let Some(cause) = &self.obstacle {
            let message = format!(
                "the file broker cannot run: {cause}. Protected files are read-only, new ones are found only when the session ends, refused writes are not recorded, and there is no undo"
            );
            session.log.notice(NoticeKind::Survey, message);
        }
    }

    /// Has the trees of a sandbox without a broker searched again at the end.
    pub fn search_at_end(&self, protection: Protection) {
        self.leftovers.expect(protection);
    }

    /// Further changes belong to this call, which has been let through.
    pub fn begin_call(&self, session: &Session, call: &audit::Decision) {
        self.refusals.flush(&session.log);
        self.approved.replace(approvable_write(call).map(|path| resolve(&path)));
        self.keeping.note_call(session, call);
        self.brokers.borrow_mut().retain(|broker| {
            broker.upgrade().is_some_and(|broker| broker.send(&Order::Call(call.tool_use_id.clone()), &[]).is_ok())
        });
    }

    /// Deals with what the job has left. Its sandboxes must have ended. A second call does nothing.
    pub fn finish(&self, session: &Session) {
        self.checkouts.abandon(session);
        self.refusals.flush(&session.log);
        let repositories = self.repositories.take();
        self.leftovers.report(session, repositories.unfinished_rebases());
        drop(repositories);
        self.keeping.finish(session);
    }
}
