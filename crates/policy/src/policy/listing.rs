//! Writes TOML that is safe to print, with or without the origin of each value.

use std::fmt::Write;

use serde::Serialize;

use super::items::Item;
use super::origin::Origin;
use crate::printing::printable;

const HIDDEN: &str = "(hidden)";

/// `value` as TOML on one line, in which no character can act on a terminal.
pub fn inline(value: &impl Serialize) -> String {
    fn write(value: &serde_json::Value) -> String {
        use serde_json::Value;
        match value {
            Value::String(text) => quoted(text),
            Value::Array(items) => format!("[{}]", items.iter().map(write).collect::<Vec<_>>().join(", ")),
            Value::Object(keys) => {
                let pairs = keys.iter().map(|(name, value)| format!("{} = {}", key(name), write(value)));
                format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
            }
            other => other.to_string(),
        }
    }
    write(&serde_json::json!(value))
}

fn quoted(text: &str) -> String {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte) && !b"\"\\".contains(&byte)) {
        return format!("\"{text}\"");
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' | '\n' | '\t' => c.escape_default().to_string(),
        _ if printable(c.encode_utf8(&mut [0; 4])).len() > c.len_utf8() => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// `name` as a TOML key.
pub fn key(name: &str) -> String {
    let bare = !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c));
    if bare { name.to_owned() } else { quoted(name) }
}

/// A TOML file that is being written.
#[derive(Default)]
pub struct Listing {
    text: String,
    /// The heading of the current table, until a key is written under it.
    heading: Option<String>,
    with_origins: bool,
}

impl Listing {
    /// A listing that has each value's file and line in a comment.
    pub fn annotated() -> Self {
        Self { with_origins: true, ..Self::default() }
    }

    pub fn table(&mut self, name: &str) {
        self.heading = Some(format!("\n[{name}]\n"));
    }

    pub fn line(&mut self, line: &str, origin: Option<&Origin>) {
        self.text.extend(self.heading.take());
        let _ = match origin {
            Some(origin) if self.with_origins => writeln!(self.text, "{line:<55} # {}", printable(&origin.to_string())),
            _ => writeln!(self.text, "{line}"),
        };
    }

    pub fn value(&mut self, key: &str, value: &impl Serialize, origin: &Origin) {
        self.line(&format!("{key} = {}", inline(value)), Some(origin));
    }

    /// Writes a list with one entry on each line, unless it is empty. `written` gives an entry's TOML.
    pub fn list<T: Item>(&mut self, key: &str, items: &[T], written: impl Fn(&T) -> String) {
        if items.is_empty() {
            return;
        }
        self.line(&format!("{key} = ["), None);
        for item in items {
            self.line(&format!("    {},", written(item)), Some(item.origin()));
        }
        self.line("]", None);
    }

    pub fn into_text(self) -> String {
        self.text
    }
}

/// The value of a variable or header, unless its name marks it as a secret and it is not a `${…}` reference.
pub fn shown<'a>(name: &str, value: &'a str) -> &'a str {
    if crate::audit::secret_names::mentions_secret(name) && !value.contains("${") { HIDDEN } else { value }
}
