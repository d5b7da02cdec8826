//! A list that forgets its oldest entries, so that it stays small whatever an agent puts in it.

use std::collections::VecDeque;

const MOST_BYTES: usize = 64 << 20;

/// At most `MOST` entries, each with the bytes that it holds.
pub struct Recent<T, const MOST: usize> {
    entries: VecDeque<(T, usize)>,
    bytes: usize,
}

impl<T, const MOST: usize> Default for Recent<T, MOST> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), bytes: 0 }
    }
}

impl<T, const MOST: usize> Recent<T, MOST> {
    /// The new entry is kept, however large it is.
    pub fn push(&mut self, entry: T, bytes: usize) {
        while (self.entries.len() >= MOST || self.bytes + bytes > MOST_BYTES) && self.take(|_| true).is_some() {}
        self.entries.push_back((entry, bytes));
        self.bytes += bytes;
    }

    /// Removes the oldest entry that fits.
    pub fn take(&mut self, fits: impl Fn(&T) -> bool) -> Option<T> {
        let place = self.iter().position(fits)?;
        self.remove(place)
    }

    /// Removes the newest entry that fits.
    pub fn take_newest(&mut self, fits: impl Fn(&T) -> bool) -> Option<T> {
        let place = self.entries.iter().rposition(|(entry, _)| fits(entry))?;
        self.remove(place)
    }

    fn remove(&mut self, place: usize) -> Option<T> {
        let (entry, bytes) = self.entries.remove(place)?;
        self.bytes -= bytes;
        Some(entry)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(entry, _)| entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_entries_make_room_by_count_and_by_size() {
        let mut recent = Recent::<_, 3>::default();
        let mut after = |entry, mebibytes: usize| {
            recent.push(entry, mebibytes << 20);
            recent.iter().collect::<String>()
        };
        let held = [after('a', 0), after('b', 0), after('c', 40), after('d', 0), after('e', 30), after('f', 99)];
        assert_eq!(held, ["a", "ab", "abc", "bcd", "de", "f"]);
    }
}
