//! What a git client and a server say to each other, as gitprotocol-pack(5) and gitprotocol-v2(5) define it.

/// Why some bytes cannot be read.
#[derive(Debug, PartialEq, Eq)]
pub enum Unread {
    /// More must come.
    Unfinished,
    Malformed,
}

/// Takes the next line off `bytes`, without its line break. `None` is the end of a section.
fn next_line<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Unread> {
    let digits = bytes.split_off(..4).ok_or(Unread::Unfinished)?;
    let mut length = [0; 2];
    hex::decode_to_slice(digits, &mut length).map_err(|_| Unread::Malformed)?;
    match u16::from_be_bytes(length) {
        0..=2 => Ok(None),
        3 => Err(Unread::Malformed),
        length => {
            let line = bytes.split_off(..usize::from(length) - 4).ok_or(Unread::Unfinished)?;
            Ok(Some(line.strip_suffix(b"\n").unwrap_or(line)))
        }
    }
}

fn next_text<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a str>, Unread> {
    next_line(bytes)?.map(|line| str::from_utf8(line).map_err(|_| Unread::Malformed)).transpose()
}

fn packet(content: &[u8]) -> Vec<u8> {
    [format!("{:04x}", content.len() + 4).as_bytes(), content].concat()
}

/// What a server says in place of its references. Git prints the text.
pub fn error(text: &str) -> Vec<u8> {
    packet(format!("ERR {}\n", crate::printing::abridged(text, 2000)).as_bytes())
}

fn is_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|c| c.is_ascii_hexdigit())
}

/// Whether this is a request to fetch, and has no room for anything else.
pub fn is_fetch_request(mut bytes: &[u8]) -> bool {
    const WITH_ID: [&str; 4] = ["want", "have", "shallow", "oid"];
    const WITH_WORD: [&str; 7] =
        ["ref-prefix", "want-ref", "deepen", "deepen-since", "deepen-not", "filter", "packfile-uris"];
    let is_word = |word: &str| word.len() <= 256 && !word.contains(char::is_control);
    let is_capability = |word: &str| {
        let name = word.split('=').next().unwrap_or_default();
        is_word(word) && name != "server-option" && name.bytes().all(|c| c.is_ascii_lowercase() || b"-_46".contains(&c))
    };
    let mut capabilities = 0;
    while !bytes.is_empty() {
        let Ok(line) = next_text(&mut bytes) else { return false };
        let words: Vec<_> = line.unwrap_or_default().split_whitespace().collect();
        let rest = match words[..] {
            [verb, id, ..] if WITH_ID.contains(&verb) && is_id(id) => &words[2..],
            [verb, word] if WITH_WORD.contains(&verb) && is_word(word) => &[],
            _ => &words[..],
        };
        capabilities += rest.len();
        if capabilities > 32 || !rest.iter().all(|word| is_capability(word)) {
            return false;
        }
    }
    true
}

/// A server's default branch and the commit at its tip, from the start of its list of references.
pub fn default_branch(mut bytes: &[u8]) -> Result<Option<(String, String)>, Unread> {
    loop {
        let Some(line) = next_text(&mut bytes)? else { continue };
        if line.starts_with('#') || line.starts_with("version ") {
            continue;
        }
        let (first, capabilities) = line.split_once('\0').ok_or(Unread::Malformed)?;
        let name = capabilities.split(' ').find_map(|capability| capability.strip_prefix("symref=HEAD:"));
        return Ok(name.zip(first.strip_suffix(" HEAD")).map(|(name, id)| (name.to_owned(), id.to_owned())));
    }
}

/// One reference that a push changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Update {
    pub name: String,
    /// `None` where there is no such reference.
    pub old: Option<String>,
    pub new: Option<String>,
}

/// What a push sends ahead of its objects.
#[derive(Debug, Default)]
pub struct Push {
    pub updates: Vec<Update>,
    /// From `git push -o`. They can tell a server to merge, or to skip its checks.
    pub options: Vec<String>,
    has_side_band: bool,
}

impl Push {
    /// `None` while more must come.
    pub fn parse_start(bytes: &[u8]) -> Option<Result<Self, Unread>> {
        match Self::parse(bytes) {
            Err(Unread::Unfinished) => None,
            read => Some(read),
        }
    }

    fn parse(mut bytes: &[u8]) -> Result<Self, Unread> {
        let mut push = Self::default();
        let mut has_options = false;
        // A server ends the list at a flush alone, and nothing that it reads may be missed here.
        while !bytes.starts_with(b"0000") {
            let line = next_text(&mut bytes)?.ok_or(Unread::Malformed)?;
            let (line, capabilities) = line.split_once('\0').unwrap_or((line, ""));
            has_options |= capabilities.contains("push-options");
            push.has_side_band |= capabilities.contains("side-band");
            let existing = |id: &str| id.contains(|c| c != '0').then(|| id.to_ascii_lowercase());
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["shallow", id] if is_id(id) => {}
                [old, new, name]
                    if is_id(old) && is_id(new) && name.len() <= 1024 && !name.contains(char::is_control) =>
                {
                    push.updates.push(Update { name: name.to_owned(), old: existing(old), new: existing(new) });
                }
                _ => return Err(Unread::Malformed),
            }
        }
        next_line(&mut bytes)?;
        while has_options && !bytes.starts_with(b"0000") {
            push.options.push(next_text(&mut bytes)?.ok_or(Unread::Malformed)?.to_owned());
        }
        Ok(push)
    }

    /// The report with which a server rejects every update. Git prints `reason` beside each.
    pub fn rejection(&self, reason: &str) -> Vec<u8> {
        let reason = crate::printing::abridged(reason, 2000).replace('\n', " ");
        let mut lines = vec![packet(b"unpack ok\n")];
        lines.extend(self.updates.iter().map(|update| packet(format!("ng {} {reason}\n", update.name).as_bytes())));
        lines.push(b"0000".to_vec());
        if self.has_side_band {
            lines = lines.iter().map(|line| packet(&[b"\x01", &line[..]].concat())).chain([b"0000".to_vec()]).collect();
        }
        lines.concat()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn lines(lines: &[&str]) -> Vec<u8> {
        let line = |line: &&str| {
            if line.len() == 4 && line.starts_with("000") { line.as_bytes().to_vec() } else { packet(line.as_bytes()) }
        };
        lines.iter().flat_map(line).collect()
    }

    #[test]
    fn a_fetch_has_no_room_for_a_file() {
        let want = format!("want {} ofs-delta side-band-64k agent=git/2\n", "a".repeat(40));
        assert!(is_fetch_request(&lines(&[&want, "0000", "done\n"])));
        assert!(is_fetch_request(&lines(&[
            "command=ls-refs",
            "object-format=sha1",
            "0001",
            "peel",
            "ref-prefix HEAD",
            "0000"
        ])));
        for other in [b"KEY=value".to_vec(), lines(&["KEY=value"]), lines(&["server-option=a"]), lines(&["a=b"; 33])] {
            assert!(!is_fetch_request(&other));
        }
    }

    #[test]
    fn a_push_is_read_only_once_it_is_whole() {
        let update = format!("{} {} refs/heads/a\0 push-options", "0".repeat(40), "A".repeat(40));
        let bytes = lines(&[&update, "0000", "ci.skip", "0000"]);
        for length in 0..bytes.len() {
            assert_eq!(Push::parse(&bytes[..length]).unwrap_err(), Unread::Unfinished);
        }
        let push = Push::parse(&bytes).unwrap();
        assert_eq!(push.updates, [Update { name: "refs/heads/a".into(), old: None, new: Some("a".repeat(40)) }]);
        assert_eq!(push.options, ["ci.skip"]);
        for other in [lines(&["push-cert\0", "0000"]), lines(&[&update, "0001", &update, "0000"])] {
            assert_eq!(Push::parse(&other).unwrap_err(), Unread::Malformed);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]
        #[test]
        fn no_bytes_make_a_reader_panic(text in "(00[0-3][0-9a-f](want |ERR|#|\\x00| |[0a]{40}|é|\n){0,6}){0,4}") {
            let bytes = text.as_bytes();
            let _ = (is_fetch_request(bytes), default_branch(bytes));
            if let Ok(push) = Push::parse(bytes) {
                prop_assert!(push.rejection("no").ends_with(b"0000"));
            }
        }
    }
}
