//! Tells a session's own writers from others. To one sandbox's broker, every other sandbox is an outside writer.

use crate::sandbox::broker::journal::BROKERS_PLACE;

/// One broker's watch over a path, from a change until the file has no writer.
struct Watch {
    broker: u64,
    /// The changes that it has recorded meanwhile.
    changes: Vec<u64>,
    /// How often its job has opened the file.
    own_openings: u32,
    /// How often the session's other sandboxes have, as far as it could have seen them close it.
    other_openings: u32,
}

/// The watches over one path, at one point of a journal. A change's id says whose watch is meant.
#[derive(Default)]
pub struct Watches {
    live: Vec<Watch>,
    /// A file that has lost its name while open may yet turn out to have had another writer.
    ended: Vec<Watch>,
}

impl Watches {
    /// Adds a change to its broker's watch, which this may begin.
    pub fn join(&mut self, id: u64) {
        let broker = id >> BROKERS_PLACE;
        match self.live.iter_mut().find(|watch| watch.broker == broker) {
            Some(watch) if watch.changes.last() == Some(&id) => {}
            Some(watch) => watch.changes.push(id),
            None => {
                let other_openings = self.live.iter().map(|watch| watch.own_openings).sum();
                self.live.push(Watch { broker, changes: vec![id], own_openings: 0, other_openings });
            }
        }
    }

    pub fn note_opening(&mut self, id: u64) {
        self.join(id);
        for watch in &mut self.live {
            if watch.broker == id >> BROKERS_PLACE {
                watch.own_openings += 1;
            } else {
                watch.other_openings += 1;
            }
        }
    }

    /// The changes that may not all be the session's, now that a broker has seen `count` writers besides its job.
    pub fn contested_by(&self, id: u64, count: u32) -> Vec<u64> {
        let own = self.live.iter().chain(self.ended.iter().rev()).find(|watch| watch.changes.contains(&id));
        if own.is_some_and(|watch| count <= watch.other_openings) {
            return Vec::new();
        }
        // Nothing says when they wrote.
        self.live.iter().chain(own).flat_map(|watch| watch.changes.clone()).chain([id]).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub fn has(&self, id: u64) -> bool {
        self.live.iter().any(|watch| watch.changes.last() == Some(&id))
    }

    pub fn end(&mut self, id: u64) {
        self.ended.extend(self.live.extract_if(.., |watch| watch.broker == id >> BROKERS_PLACE));
    }
}
