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
pub struct Watches(Vec<Watch>);

impl Watches {
    /// Adds a change to its broker's watch, which this may begin.
    pub fn join(&mut self, id: u64) {
        let broker = id >> BROKERS_PLACE;
        match self.0.iter_mut().find(|watch| watch.broker == broker) {
            Some(watch) if watch.changes.last() == Some(&id) => {}
            Some(watch) => watch.changes.push(id),
            None => {
                let other_openings = self.0.iter().map(|watch| watch.own_openings).sum();
                self.0.push(Watch { broker, changes: vec![id], own_openings: 0, other_openings });
            }
        }
    }

    pub fn note_opening(&mut self, id: u64) {
        self.join(id);
        for watch in &mut self.0 {
            if watch.broker == id >> BROKERS_PLACE {
                watch.own_openings += 1;
            } else {
                watch.other_openings += 1;
            }
        }
    }

    /// The changes that may not all be the session's, now that a broker has seen `count` writers besides its job.
    pub fn contested_by(&mut self, id: u64, count: u32) -> Vec<u64> {
        self.join(id);
        if self.0.iter().any(|watch| watch.broker == id >> BROKERS_PLACE && count <= watch.other_openings) {
            return Vec::new();
        }
        // Nothing says when they wrote.
        self.0.iter().flat_map(|watch| watch.changes.clone()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, id: u64) -> bool {
        self.0.iter().any(|watch| watch.changes.last() == Some(&id))
    }

    pub fn end(&mut self, id: u64) {
        self.0.retain(|watch| watch.broker != id >> BROKERS_PLACE);
    }
}
