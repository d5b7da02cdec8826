//! Shares something scarce between users, so that one cannot take all of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::lock;

pub struct Turns {
    each: usize,
    users: Mutex<BTreeMap<u32, Arc<Semaphore>>>,
    all: Arc<Semaphore>,
}

/// It lasts until it is dropped.
pub type Turn = [OwnedSemaphorePermit; 2];

impl Turns {
    /// At most `each` at once for one user, and `all` for everybody.
    pub fn new(each: usize, all: usize) -> Self {
        Self { each, users: Mutex::default(), all: Semaphore::new(all).into() }
    }

    fn of(&self, uid: u32) -> Arc<Semaphore> {
        lock(&self.users).entry(uid).or_insert_with(|| Semaphore::new(self.each).into()).clone()
    }

    /// A user's further requests wait behind their own, not in front of other users'.
    pub async fn wait(&self, uid: u32) -> Option<Turn> {
        self.wait_for_many(uid, 1).await
    }

    /// `count` must not be more than one user may have.
    pub async fn wait_for_many(&self, uid: u32, count: u32) -> Option<Turn> {
        let own = self.of(uid).acquire_many_owned(count).await.ok()?;
        Some([own, self.all.clone().acquire_many_owned(count).await.ok()?])
    }

    pub fn take(&self, uid: u32) -> Option<Turn> {
        Some([self.of(uid).try_acquire_owned().ok()?, self.all.clone().try_acquire_owned().ok()?])
    }
}
