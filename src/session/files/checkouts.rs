//! Treats what git does to a work tree while it holds the index's lock as one change, which happens whole or not at all.
//!
//! Git goes on after a file that it cannot change. So if anything was refused, its index is refused too, which stops it
//! before it moves `HEAD`, and its other changes are taken back.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use super::scene::View;
use crate::audit::NoticeKind;
use crate::session::Session;

#[derive(Clone)]
pub struct Checkout {
    pub thread: u32,
    pub git_dir: PathBuf,
    pub view: View,
    /// Where the journal ended when it began.
    pub journal_start: u64,
    /// There is no index yet, as in a clone. What is refused is then left out, and the rest stays.
    pub is_first: bool,
    pub has_failed: bool,
    /// The protected files that it has removed, and the protected directories that it has made.
    pub removed: Vec<PathBuf>,
    pub directories: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Checkouts(RefCell<Vec<Checkout>>);

impl Checkouts {
    pub fn begin(&self, checkout: Checkout) {
        self.0.borrow_mut().push(checkout);
    }

    pub fn threads(&self) -> Vec<u32> {
        self.0.borrow().iter().map(|checkout| checkout.thread).collect()
    }

    /// Lends the checkout that `thread` is making, if it is making one.
    pub fn of<T>(&self, thread: u32, act: impl FnOnce(&mut Checkout) -> T) -> Option<T> {
        self.0.borrow_mut().iter_mut().rfind(|checkout| checkout.thread == thread).map(act)
    }

    pub fn get(&self, git_dir: &Path) -> Option<Checkout> {
        self.0.borrow().iter().find(|checkout| checkout.git_dir == git_dir).cloned()
    }

    /// Forgets a checkout whose index has been accepted.
    pub fn commit(&self, git_dir: &Path) {
        for checkout in self.take(|checkout| checkout.git_dir == git_dir) {
            for directory in checkout.directories.iter().rev() {
                // This fails unless all that belonged in it was left out.
                let _ = std::fs::remove_dir(checkout.view.at(directory));
            }
        }
    }

    /// Ends a checkout whose index will not be installed.
    pub fn abort(&self, session: &Session, git_dir: &Path) {
        for checkout in self.take(|checkout| checkout.git_dir == git_dir) {
            checkout.roll_back(session);
        }
    }

    /// Ends those that a killed git has left.
    pub fn abandon(&self, session: &Session) {
        for checkout in self.take(|_| true) {
            checkout.roll_back(session);
        }
    }

    fn take(&self, is_wanted: impl Fn(&Checkout) -> bool) -> Vec<Checkout> {
        self.0.borrow_mut().extract_if(.., |checkout| is_wanted(checkout)).collect()
    }
}

impl Checkout {
    /// One that has touched nothing protected is left as git has left it.
    fn roll_back(&self, session: &Session) {
        if !self.has_failed && self.removed.is_empty() && self.directories.is_empty() {
            return;
        }
        let taken_back = session.files.keeping.roll_back(&self.view, self.journal_start, self.thread, &self.git_dir);
        if let Err(error) = taken_back {
            let message = format!(
                "git was stopped half way, and its changes could not all be taken back: {error}. See `git status`"
            );
            session.log.notice(NoticeKind::Protected, message);
        }
    }
}
