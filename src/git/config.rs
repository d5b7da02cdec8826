//! Reads git's configuration files, in the syntax of git-config(1).

use std::iter::Peekable;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// The most entries that are held at once, and the most bytes in their headings, counted again for each entry.
const MOST_ENTRIES: usize = 100_000;
const MOST_HEADING_BYTES: usize = 16 << 20;

/// One `name = value` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: Key,
    pub value: String,
}

/// The section and the name are in lower case. The keys under one heading share its text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub section: Rc<str>,
    pub subsection: Option<Rc<str>>,
    pub name: String,
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let middle = self.subsection.as_ref().map(|name| format!(".{name}")).unwrap_or_default();
        write!(f, "{}{middle}.{}", self.section, self.name)
    }
}

impl Key {
    pub fn is(&self, section: &str, name: &str) -> bool {
        *self.section == *section && self.name == name
    }

    pub fn is_include(&self) -> bool {
        self.is("include", "path") || self.is("includeif", "path")
    }

    pub fn names_address(&self) -> bool {
        self.is("remote", "url") || self.is("remote", "pushurl") || self.is("submodule", "url")
    }

    /// Whether its value is a file of ignore patterns or attributes.
    pub fn names_patterns(&self) -> bool {
        self.is("core", "excludesfile") || self.is("core", "attributesfile")
    }
}

impl Entry {
    /// The value as a path, which starts at `directory` if it is relative.
    pub fn path(&self, directory: &Path, home: &Path) -> PathBuf {
        self.value.strip_prefix("~/").map_or_else(|| directory.join(&self.value), |rest| home.join(rest))
    }

    /// The entry with a heading of its own.
    pub fn written(&self) -> String {
        let quoted =
            |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
        let subsection = self.key.subsection.as_deref().map(|name| format!(" {}", quoted(name))).unwrap_or_default();
        let is_plain = self.value.chars().all(|c| c.is_alphanumeric() || "+-./:@_*~".contains(c));
        let value = if is_plain { self.value.clone() } else { quoted(&self.value) };
        format!("[{}{subsection}]\n\t{} = {value}\n", self.key.section, self.key.name)
    }
}

type Bytes<'a> = Peekable<std::iter::Copied<std::slice::Iter<'a, u8>>>;

/// The entries of a file, or `None` if git would refuse it or they are past the bounds.
pub fn parse(text: &[u8]) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut heading_bytes = 0;
    scan(text, |entry| {
        heading_bytes += entry.key.section.len() + entry.key.subsection.as_deref().map_or(0, str::len);
        entries.push(entry);
        (entries.len() <= MOST_ENTRIES && heading_bytes <= MOST_HEADING_BYTES).then_some(())
    })?;
    Some(entries)
}

/// Shows `each` the entries of a file, however many, until it returns `None` or git would refuse the rest.
pub fn scan(text: &[u8], mut each: impl FnMut(Entry) -> Option<()>) -> Option<()> {
    let mut bytes: Bytes<'_> = text.iter().copied().peekable();
    if text.starts_with("\u{feff}".as_bytes()) {
        bytes.nth(2);
    }
    let mut heading = (Rc::from(""), None);
    while let Some(&byte) = bytes.peek() {
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' => {
                bytes.next();
            }
            b'#' | b';' => {
                bytes.find(|byte| *byte == b'\n');
            }
            b'[' => heading = read_heading(&mut bytes)?,
            _ if byte.is_ascii_alphabetic() => {
                let (section, subsection) = heading.clone();
                let key = Key { section, subsection, name: read_word(&mut bytes, b"-") };
                let value = read_value(&mut bytes)?;
                each(Entry { key, value })?;
            }
            _ => return None,
        }
    }
    Some(())
}

fn read_word(bytes: &mut Bytes<'_>, others: &[u8]) -> String {
    let next = || bytes.next_if(|byte| byte.is_ascii_alphanumeric() || others.contains(byte));
    std::iter::from_fn(next).map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

fn skip_blanks(bytes: &mut Bytes<'_>) {
    while bytes.next_if(|byte| b" \t\r".contains(byte)).is_some() {}
}

fn read_heading(bytes: &mut Bytes<'_>) -> Option<(Rc<str>, Option<Rc<str>>)> {
    bytes.next();
    let word = read_word(bytes, b"-.");
    let (section, mut subsection) =
        word.split_once('.').map_or((&*word, None), |(section, rest)| (section, Some(rest.to_owned())));
    skip_blanks(bytes);
    if bytes.next_if(|byte| *byte == b'"').is_some() {
        let mut name = subsection.map(|start| (start + ".").into_bytes()).unwrap_or_default();
        loop {
            match bytes.next()? {
                b'"' => break,
                b'\\' => name.push(bytes.next().filter(|byte| !b"\n\0".contains(byte))?),
                // Git would end the key at a NUL, and so read another one than we do.
                b'\n' | 0 => return None,
                byte => name.push(byte),
            }
        }
        subsection = Some(String::from_utf8_lossy(&name).into_owned());
    }
    if bytes.next()? != b']' || section.is_empty() {
        return None;
    }
    Some((section.into(), subsection.map(Rc::from)))
}

/// Reads up to the end of the line, and leaves that. A name alone means `true`.
fn read_value(bytes: &mut Bytes<'_>) -> Option<String> {
    skip_blanks(bytes);
    if bytes.next_if(|byte| *byte == b'=').is_none() {
        return bytes.peek().is_none_or(|byte| *byte == b'\n').then(|| "true".to_owned());
    }
    let mut value = Vec::new();
    let mut kept = 0;
    let mut in_quotes = false;
    let mut in_comment = false;
    while let Some(byte) = bytes.next_if(|byte| *byte != b'\n') {
        match byte {
            _ if in_comment => {}
            b'#' | b';' if !in_quotes => in_comment = true,
            b' ' | b'\t' | b'\r' if !in_quotes => {
                if !value.is_empty() {
                    value.push(byte);
                }
            }
            _ => {
                match byte {
                    b'"' => in_quotes = !in_quotes,
                    b'\\' => match bytes.find(|byte| *byte != b'\r')? {
                        b'\n' => {}
                        b'n' => value.push(b'\n'),
                        b't' => value.push(b'\t'),
                        b'b' => value.push(8),
                        escaped @ (b'"' | b'\\') => value.push(escaped),
                        _ => return None,
                    },
                    0 => return None,
                    _ => value.push(byte),
                }
                kept = value.len();
            }
        }
    }
    if in_quotes {
        return None;
    }
    Some(String::from_utf8_lossy(&value[..kept]).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(text: &[u8]) -> Vec<String> {
        parse(text).unwrap().iter().map(|entry| format!("{}={}", entry.key, entry.value)).collect()
    }

    #[test]
    fn entries_are_those_that_git_lists() {
        let text = "\u{feff}# c\r\n[Core] Bare\r\n\thooksPath = a\\\r\n b ; c\n[remote \"Ö \\\"x\"]url=\" a#b \"  \n[a.B]\nc = d\\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let git = std::process::Command::new("git")
            .args(["config", "-z", "--list", "--file"])
            .arg(file.path())
            .current_dir("/")
            .output();
        let git = String::from_utf8(git.unwrap().stdout).unwrap();
        let entry = |entry: &str| {
            entry.split_once('\n').map_or(format!("{entry}=true"), |(key, value)| format!("{key}={value}"))
        };
        assert_eq!(listed(text.as_bytes()), git.split_terminator('\0').map(entry).collect::<Vec<_>>());
        for broken in ["[a", "[a]\nb = \"c", "[a]\nb c", "[core \"fsmonitor\0\"]\nurl = x", "=x"] {
            assert_eq!(parse(broken.as_bytes()), None, "{broken}");
        }
    }

    #[test]
    fn a_value_that_is_written_again_stays_a_value() {
        let entries = parse(b"[b]\nx = \"1\\n[core]\\nfsmonitor = y\"").unwrap();
        assert_eq!(listed(entries[0].written().as_bytes()), ["b.x=1\n[core]\nfsmonitor = y"]);
    }
}
