//! The session's store of old versions: it is made at the first change, and kept within its size.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use super::scene::View;
use crate::audit::{self, NoticeKind};
use crate::policy::Policy;
use crate::printing::{abridged, counted};
use crate::sandbox::broker::protocol::BuildOutput;
use crate::session::Session;
use crate::undo::{self, Store};

const USUAL_SIZE: u64 = 4 << 30;
/// How much room a broker is given at once, so that it seldom asks.
const PORTION: u64 = 16 << 20;
/// Calls past this many are listed by their ids alone.
const MOST_CALLS: usize = 100_000;

#[derive(Default)]
pub struct Keeping {
    store: RefCell<Option<Store>>,
    /// Some sandbox keeps every old version, and not only those that git replaces.
    is_for_undo: Cell<bool>,
    brokers: Cell<u32>,
    given: Cell<u64>,
    /// The id of each call, with what it was.
    calls: RefCell<Vec<(String, String)>>,
}

pub fn size(policy: &Policy) -> u64 {
    policy.limits.undo_bytes.as_ref().map_or(USUAL_SIZE, |limit| limit.value)
}

impl Keeping {
    fn with_store<T>(&self, session: &Session, act: impl FnOnce(&Store) -> io::Result<T>) -> io::Result<T> {
        let mut store = self.store.borrow_mut();
        match &*store {
            Some(store) => act(store),
            None => act(store.insert(Store::create(session.places(), &session.launch.id, None)?)),
        }
    }

    /// A number that none of the session's other brokers has.
    pub fn new_broker(&self) -> u32 {
        self.brokers.set(self.brokers.get() + 1);
        self.brokers.get()
    }

    /// A handle on the store for a broker.
    pub fn handle(&self, session: &Session, is_for_undo: bool) -> io::Result<OwnedFd> {
        self.is_for_undo.set(self.is_for_undo.get() || is_for_undo);
        self.with_store(session, Store::handle)
    }

    pub fn build_output(&self, session: &Session) -> io::Result<BuildOutput> {
        self.with_store(session, |store| Ok(store.about.build_output.clone()))
    }

    pub fn journal_length(&self, session: &Session) -> io::Result<u64> {
        self.with_store(session, Store::journal_length)
    }

    pub fn note_call(&self, session: &Session, call: &audit::Decision) {
        let mut calls = self.calls.borrow_mut();
        if calls.len() < MOST_CALLS {
            let subject = session.log.redactor.text(&audit::call_subject(&call.tool_name, &call.tool_input));
            calls.push((call.tool_use_id.clone(), abridged(&subject, 200)));
        }
    }

    /// At least `bytes` of room, or none. What is expendable gets half of the store at most, and build output gives way.
    pub fn give_room(&self, policy: &Policy, bytes: u64, is_expendable: bool) -> u64 {
        if !self.is_for_undo.get() {
            return bytes.max(PORTION);
        }
        let size = if is_expendable { size(policy) / 2 } else { size(policy) };
        if !is_expendable
            && self.given.get().saturating_add(bytes) > size
            && let Some(store) = &*self.store.borrow()
        {
            self.given.set(self.given.get().saturating_sub(store.drop_build_output()));
        }
        let left = size.saturating_sub(self.given.get());
        let room = if bytes > left { 0 } else { bytes.max(PORTION.min(left / 16)) };
        self.given.set(self.given.get() + room);
        room
    }

    /// Takes back what `thread` has changed outside `git_dir` since the journal had this length.
    pub fn roll_back(&self, view: &View, since: u64, thread: u32, git_dir: &Path) -> io::Result<()> {
        match &*self.store.borrow() {
            Some(store) => undo::roll_back(store, &view.at("/".as_ref()), since, thread, git_dir),
            None => Ok(()),
        }
    }

    pub fn finish(&self, session: &Session) {
        let Some(store) = self.store.take() else { return };
        let finished =
            if self.is_for_undo.get() { undo::close(store, self.calls.take()) } else { store.remove().map(|()| 0) };
        match finished {
            Ok(0) => {}
            Ok(files) => session.log.tell(&format!(
                "this session changed {}. `corral changes` shows that, and `corral undo` takes it back",
                counted(files, "file")
            )),
            Err(error) => {
                session.log.notice(NoticeKind::Policy, format!("cannot finish the record of changes: {error}"))
            }
        }
        if self.is_for_undo.get() {
            undo::prune(session.places(), size(&session.policy()));
        }
    }
}
