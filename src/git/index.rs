//! Reads git's index, and sets the one flag that Corral has a use for. See gitformat-index(5).

use std::ops::Range;

use sha2::{Digest, Sha256};

use super::hash::ObjectFormat;

/// No index is read beyond this.
pub const LARGEST: u64 = 1 << 30;
const EXTENDED: u16 = 0x4000;
const ASSUME_VALID: u16 = 0x8000;
const STAGE: u16 = 0x3000;
const SKIP_WORKTREE: u16 = 0x4000;
const SUBMODULE: u32 = 0o160_000;
/// No path is longer. Version 4 shares the starts of names, which would otherwise let a small file fill the memory.
const LONGEST_PATH: usize = 4096;

/// What an entry says, without the file times that `git status` refreshes.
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

    /// Whether git leaves the file out when it compares the work tree with the index.
    pub fn is_skipped(&self) -> bool {
        self.extended_flags & SKIP_WORKTREE != 0
    }

    pub fn is_assumed_unchanged(&self) -> bool {
        self.flags & ASSUME_VALID != 0
    }

    pub fn is_merged(&self) -> bool {
        self.flags & STAGE == 0
    }
}

/// Where an entry's parts are in the file.
struct Span {
    /// From its times to its id.
    fixed: Range<usize>,
    flags: u16,
    /// As it is written, without the closing NUL.
    name: Range<usize>,
}

pub struct Index<'a> {
    pub entries: Vec<Entry>,
    file: &'a [u8],
    format: ObjectFormat,
    version: u32,
    spans: Vec<Span>,
    /// Each with its signature and size.
    extensions: Vec<&'a [u8]>,
}

impl<'a> Index<'a> {
    /// `None` if the file is damaged, or is a split index, which keeps most entries elsewhere.
    pub fn parse(file: &'a [u8], format: ObjectFormat) -> Option<Self> {
        let mut rest = file.strip_prefix(b"DIRC")?;
        let version = take_u32(&mut rest).filter(|version| (2..=4).contains(version))?;
        let count = take_u32(&mut rest)?;
        let mut index = Self { entries: Vec::new(), file, format, version, spans: Vec::new(), extensions: Vec::new() };
        let mut path_bytes = 0;
        for _ in 0..count {
            path_bytes += index.take_entry(&mut rest)?;
            if path_bytes as u64 > LARGEST {
                return None;
            }
        }
        while rest.len() > format.length() {
            let size = take_u32(&mut rest.get(4..)?)?;
            let extension = rest.split_off(..8 + size as usize)?;
            if extension.starts_with(b"link") {
                return None;
            }
            index.extensions.push(extension);
        }
        Some(index)
    }

    /// Returns the length of its path.
    fn take_entry(&mut self, rest: &mut &[u8]) -> Option<usize> {
        let position = |rest: &[u8]| self.file.len() - rest.len();
        let start = position(rest);
        // The times, the device and the inode come before the mode; the owner and the size come after it.
        rest.split_off(..24)?;
        let mode = take_u32(rest)?;
        rest.split_off(..12)?;
        let id = hex::encode(rest.split_off(..self.format.length())?);
        let fixed = start..position(rest);
        let flags = take_u16(rest)?;
        let extended_flags = if flags & EXTENDED == 0 { 0 } else { take_u16(rest)? };
        let name_start = position(rest);
        let mut path = Vec::new();
        if self.version == 4 {
            let previous = self.entries.last().map_or(&[][..], |entry| &entry.path);
            path.extend(&previous[..previous.len().checked_sub(take_varint(rest)?)?]);
        }
        let name_length = rest.iter().position(|byte| *byte == 0)?;
        path.extend(rest.split_off(..name_length)?);
        let name = name_start..position(rest);
        rest.split_off(..self.padding(name.end - start))?;
        let length = Some(path.len()).filter(|length| *length <= LONGEST_PATH)?;
        self.spans.push(Span { fixed, flags, name });
        self.entries.push(Entry { path, id, mode, flags: flags & (ASSUME_VALID | STAGE), extended_flags });
        Some(length)
    }

    fn padding(&self, entry_length: usize) -> usize {
        if self.version == 4 { 1 } else { 8 - entry_length % 8 }
    }

    pub fn set_skipped(&mut self, position: usize, is_skipped: bool) {
        let flags = &mut self.entries[position].extended_flags;
        *flags = if is_skipped { *flags | SKIP_WORKTREE } else { *flags & !SKIP_WORKTREE };
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let has_extended = self.entries.iter().any(|entry| entry.extended_flags != 0);
        let version: u32 = if self.version == 4 { 4 } else { 2 + u32::from(has_extended) };
        let mut file = [&b"DIRC"[..], &version.to_be_bytes(), &self.file[8..12]].concat();
        for (entry, span) in self.entries.iter().zip(&self.spans) {
            let start = file.len();
            file.extend(&self.file[span.fixed.clone()]);
            if entry.extended_flags == 0 {
                file.extend((span.flags & !EXTENDED).to_be_bytes());
            } else {
                file.extend((span.flags | EXTENDED).to_be_bytes());
                file.extend(entry.extended_flags.to_be_bytes());
            }
            file.extend(&self.file[span.name.clone()]);
            file.resize(file.len() + self.padding(file.len() - start), 0);
        }
        // These two hold offsets into the file, and git does without them.
        for extension in self.extensions.iter().filter(|it| !it.starts_with(b"EOIE") && !it.starts_with(b"IEOT")) {
            file.extend(*extension);
        }
        file.extend(self.format.digest(&file));
        file
    }
}

pub fn entries(file: &[u8], format: ObjectFormat) -> Option<Vec<Entry>> {
    Index::parse(file, format).map(|index| index.entries)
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
