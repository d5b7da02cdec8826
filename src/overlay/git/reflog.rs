//! Reads the log of a reference.

/// A line of a reference's log.
pub struct LogEntry<'a> {
    /// What the reference was, and what it became.
    pub ids: [&'a str; 2],
    pub seconds: i64,
}

impl<'a> LogEntry<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let header = line.split(|byte| matches!(byte, b'\t' | b'\n')).next()?;
        let mut fields = header.split(|byte| *byte == b' ').map(|field| str::from_utf8(field).unwrap_or_default());
        let ids = [fields.next()?, fields.next()?];
        if !ids.iter().all(|id| id.len() >= 40 && id.bytes().all(|digit| digit.is_ascii_hexdigit())) {
            return None;
        }
        Some(Self { ids, seconds: fields.nth_back(1)?.parse().ok()? })
    }
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}
