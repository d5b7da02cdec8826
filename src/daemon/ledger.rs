//! Counts the memory that D-Bus calls hold until they are answered, and refuses a call for which none is left.
//!
//! A call's user is known only after a round trip to the bus, behind whatever else was sent. So the count is by connection.

use std::collections::HashMap;
use std::num::NonZeroU32;

/// What all open calls share.
const SHARED_BYTES: usize = 96 << 20;
/// When that is used up, a connection may still hold this much, so that one flood leaves room for others.
const OWN_BYTES: usize = 256 << 10;
/// The bound on both together.
const MOST_BYTES: usize = 192 << 20;

/// A call's sender and serial number.
pub type Key<'a> = (&'a str, NonZeroU32);

#[derive(Clone, Copy, Debug)]
pub struct OpenCall {
    pub bytes: usize,
    pub wants_reply: bool,
}

#[derive(Debug, Default)]
struct Account {
    calls: HashMap<NonZeroU32, OpenCall>,
    bytes: usize,
}

#[derive(Debug, Default)]
pub struct Ledger {
    accounts: HashMap<String, Account>,
    bytes: usize,
}

impl Ledger {
    pub fn is_open(&self, (sender, serial): Key<'_>) -> bool {
        self.accounts.get(sender).is_some_and(|account| account.calls.contains_key(&serial))
    }

    /// Returns whether there is room for the call, which must not be open already. Without room it is open at no cost,
    /// so that its refusal cannot close a later call with the same number.
    pub fn open(&mut self, (sender, serial): Key<'_>, call: OpenCall) -> bool {
        let account = self.accounts.entry(sender.to_owned()).or_default();
        let most = if account.bytes + call.bytes <= OWN_BYTES { MOST_BYTES } else { SHARED_BYTES };
        let has_room = self.bytes + call.bytes <= most;
        let bytes = if has_room { call.bytes } else { 0 };
        account.calls.insert(serial, OpenCall { bytes, ..call });
        account.bytes += bytes;
        self.bytes += bytes;
        has_room
    }

    pub fn close(&mut self, (sender, serial): Key<'_>) -> Option<OpenCall> {
        let account = self.accounts.get_mut(sender)?;
        let call = account.calls.remove(&serial)?;
        account.bytes -= call.bytes;
        self.bytes -= call.bytes;
        if account.calls.is_empty() {
            self.accounts.remove(sender);
        }
        Some(call)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens calls of 64 KiB until one is refused, and returns their serial numbers.
    fn flood(ledger: &mut Ledger, sender: &str) -> Vec<NonZeroU32> {
        let call = OpenCall { bytes: 64 << 10, wants_reply: true };
        let opens = |serial: &_| ledger.open((sender, *serial), call) || ledger.close((sender, *serial)).is_none();
        (1..).filter_map(NonZeroU32::new).take_while(opens).collect()
    }

    #[test]
    fn a_flood_leaves_other_connections_their_own_room_and_gives_back_what_it_took() {
        let mut ledger = Ledger::default();
        let first = flood(&mut ledger, "first");
        assert_eq!((first.len(), flood(&mut ledger, "second").len()), (1536, 4));
        let served = (0..1000).filter(|other| !flood(&mut ledger, &other.to_string()).is_empty()).count();
        assert_eq!((served, ledger.bytes), (383, MOST_BYTES));
        assert!(first.iter().all(|serial| ledger.close(("first", *serial)).is_some()));
        assert_eq!((ledger.accounts.len(), flood(&mut ledger, "first").len()), (384, 4));
    }
}
