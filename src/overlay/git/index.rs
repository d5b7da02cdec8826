//! Reads what git's index says, without the file times that `git status` refreshes. See gitformat-index(5).

use sha2::{Digest, Sha256};

use super::hash::ObjectFormat;

const EXTENDED: u16 = 0x4000;
const ASSUME_VALID_AND_STAGE: u16 = 0xb000;
const SUBMODULE: u32 = 0o160_000;
/// No path is longer. Version 4 shares the starts of names, which would otherwise let a small file fill the memory.
const LONGEST_PATH: usize = 4096;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub path: Vec<u8>,
    pub id: String,
    mode: u32,
    flags: u16,
    /// Skip-worktree and intent-to-add.
    extended_flags: u16,
}

impl Entry {
    /// Whether this is a file that is checked out, and whose content the repository must hold.
    pub fn needs_object(&self) -> bool {
        self.mode != SUBMODULE && self.extended_flags == 0
    }
}

/// `None` if the file is damaged, or is a split index, which keeps most entries elsewhere.
pub fn entries(file: &[u8], format: ObjectFormat) -> Option<Vec<Entry>> {
    let mut rest = file.strip_prefix(b"DIRC")?;
    let version = take_u32(&mut rest).filter(|version| (2..=4).contains(version))?;
    let count = take_u32(&mut rest)?;
    let mut entries: Vec<Entry> = Vec::new();
    let mut path_bytes = 0;
    for _ in 0..count {
        let start = rest.len();
        // The times, the device and the inode come before the mode; the owner and the size come after it.
        rest.split_off(..24)?;
        let mode = take_u32(&mut rest)?;
        rest.split_off(..12)?;
        let id = hex::encode(rest.split_off(..format.length())?);
        let flags = take_u16(&mut rest)?;
        let extended_flags = if flags & EXTENDED == 0 { 0 } else { take_u16(&mut rest)? };
        let mut path = Vec::new();
        if version == 4 {
            let previous = entries.last().map_or(&[][..], |entry| &entry.path);
            path.extend(&previous[..previous.len().checked_sub(take_varint(&mut rest)?)?]);
        }
        let name_length = rest.iter().position(|byte| *byte == 0)?;
        path.extend(rest.split_off(..name_length)?);
        let padding = if version == 4 { 1 } else { 8 - (start - rest.len()) % 8 };
        rest.split_off(..padding)?;
        path_bytes += path.len() as u64;
        if path.len() > LONGEST_PATH || path_bytes > super::LARGEST_FILE {
            return None;
        }
        entries.push(Entry { path, id, mode, flags: flags & ASSUME_VALID_AND_STAGE, extended_flags });
    }
    while rest.len() > format.length() {
        if rest.split_off(..4)? == b"link" {
            return None;
        }
        let size = take_u32(&mut rest)?;
        rest.split_off(..size as usize)?;
    }
    Some(entries)
}

/// A value that is the same for two indexes with the same entries.
pub fn digest(file: &[u8], format: ObjectFormat) -> String {
    let Some(entries) = entries(file, format) else { return hex::encode(Sha256::digest(file)) };
    let mut digest = Sha256::new();
    for Entry { path, id, mode, flags, extended_flags } in entries {
        digest.update(format!("{mode} {id} {flags} {extended_flags} {} ", path.len()));
        digest.update(path);
    }
    hex::encode(digest.finalize())
}

fn take_u32(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))
}

fn take_u16(bytes: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?))
}

fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value: usize = 0;
    loop {
        let byte = *bytes.split_off_first()?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
