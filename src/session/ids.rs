//! Random names.

use std::io;

/// Random hexadecimal digits, two for each of `N` bytes.
pub fn random_id<const N: usize>() -> io::Result<String> {
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(hex::encode(bytes))
}

/// A version 4 UUID, as the CLI gives each of its messages.
pub(super) fn random_uuid() -> Option<String> {
    let id = random_id::<16>().ok()?;
    Some(format!("{}-{}-4{}-8{}-{}", &id[..8], &id[8..12], &id[13..16], &id[17..20], &id[20..]))
}
