//! Counts the memory that D-Bus calls hold until they are answered, and refuses a call whose user has had their share.

use std::collections::HashMap;
use std::num::NonZeroU32;

/// A user may hold half of what the others leave of this, so a flood always leaves room.
const MOST_BYTES: usize = 192 << 20;

/// A call's sender and serial number.
pub type Key<'a> = (&'a str, NonZeroU32);

#[derive(Clone, Copy, Debug)]
pub struct OpenCall {
    pub bytes: usize,
    pub wants_reply: bool,
}

/// That of one connection.
#[derive(Debug, Default)]
struct Account {
    uid: u32,
    calls: HashMap<NonZeroU32, OpenCall>,
    bytes: usize,
}

#[derive(Debug, Default)]
pub struct Ledger {
    accounts: HashMap<String, Account>,
    bytes_by_user: HashMap<u32, usize>,
    bytes: usize,
}

impl Ledger {
    pub fn is_open(&self, (sender, serial): Key<'_>) -> bool {
        self.accounts.get(sender).is_some_and(|account| account.calls.contains_key(&serial))
    }

    /// Returns whether there is room for the call, which must not be open already. Without room it is open at no cost,
    /// so that its refusal cannot close a later call with the same number.
    pub fn open(&mut self, (sender, serial): Key<'_>, uid: u32, call: OpenCall) -> bool {
        let account = self.accounts.entry(sender.to_owned()).or_insert_with(|| Account { uid, ..Account::default() });
        let of_user = self.bytes_by_user.entry(account.uid).or_default();
        let for_user = (MOST_BYTES - (self.bytes - *of_user)) / 2;
        // One program's flood leaves its user's others an eighth.
        let for_connection = for_user.saturating_sub(*of_user - account.bytes) / 8 * 7;
        let has_room = account.bytes + call.bytes <= for_connection;
        let bytes = if has_room { call.bytes } else { 0 };
        account.calls.insert(serial, OpenCall { bytes, ..call });
        account.bytes += bytes;
        *of_user += bytes;
        self.bytes += bytes;
        has_room
    }

    pub fn close(&mut self, (sender, serial): Key<'_>) -> Option<OpenCall> {
        let account = self.accounts.get_mut(sender)?;
        let call = account.calls.remove(&serial)?;
        account.bytes -= call.bytes;
        *self.bytes_by_user.get_mut(&account.uid)? -= call.bytes;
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
    fn flood(ledger: &mut Ledger, sender: &str, uid: u32) -> Vec<NonZeroU32> {
        let call = OpenCall { bytes: 64 << 10, wants_reply: true };
        let opens = |serial: &_| ledger.open((sender, *serial), uid, call) || ledger.close((sender, *serial)).is_none();
        (1..).filter_map(NonZeroU32::new).take_while(opens).collect()
    }

    #[test]
    fn a_flood_over_many_connections_leaves_other_users_room_and_gives_back_what_it_took() {
        let mut ledger = Ledger::default();
        let first = flood(&mut ledger, "first", 1);
        assert_eq!((first.len(), flood(&mut ledger, "second", 1).len()), (1344, 168));
        for connection in 0..1000 {
            flood(&mut ledger, &connection.to_string(), 1);
        }
        assert!(ledger.bytes <= MOST_BYTES / 2);
        assert_eq!(flood(&mut ledger, "another user's", 2).len(), 672);
        assert!(first.iter().all(|serial| ledger.close(("first", *serial)).is_some()));
        assert_eq!(ledger.bytes, ledger.accounts.values().map(|account| account.bytes).sum::<usize>());
        assert!(flood(&mut ledger, "first", 1).len() > 800);
    }
}
