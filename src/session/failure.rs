//! The first promise that a session could not keep, which ends it.

use std::cell::RefCell;

use tokio::sync::Notify;

use super::error::Error;

#[derive(Default)]
pub struct Failure {
    error: RefCell<Option<Error>>,
    has_come: Notify,
}

impl Failure {
    /// Ends the session. The first error is the one that is reported.
    pub fn set(&self, error: Error) {
        self.error.borrow_mut().get_or_insert(error);
        self.has_come.notify_one();
    }

    pub async fn wait(&self) {
        self.has_come.notified().await;
    }

    pub fn take(&self) -> Option<Error> {
        self.error.take()
    }
}
