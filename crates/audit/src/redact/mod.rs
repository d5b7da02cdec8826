//! Takes secrets and bulk out of an event, before it is hashed and stored.

mod quoting;
mod shapes;
#[cfg(test)]
mod tests;

use std::ops::Range;

use serde_json::{Map, Value};

use self::quoting::Quoting;
use super::{Event, Fields, Record, chain};
use crate::printing::{abridged, printable};
use crate::secret_names::ends_like_secret;

const MARK: &str = "[REDACTED]";
/// In characters.
const LONGEST_TEXT: usize = 8192;
/// How far past the cut a secret is still recognised, so that the cut leaves no part of one.
const MARGIN: usize = 1024;
/// In bytes of JSON, after its strings have been cut.
const LARGEST_FIELD: usize = 64 << 10;
/// A shorter value is no secret worth the name, and would match ordinary text.
const SHORTEST_SECRET: usize = 8;

/// Knows the usual shapes of secrets, and the exact ones of a session.
#[derive(Debug, Default)]
pub struct Redactor {
    secrets: Vec<String>,
}

impl Redactor {
    /// Takes as secrets the values of those variables whose names say that they are.
    pub fn new<'a>(variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let secret = |(name, value): &(&str, &str)| value.len() >= SHORTEST_SECRET && ends_like_secret(name);
        Self { secrets: variables.into_iter().filter(secret).map(|(_, value)| value.to_owned()).collect() }
    }

    /// The event as it is stored. `redacted` lists the fields that lost a secret, and `cut` maps each field that was
    /// shortened to the SHA-256 of its whole JSON.
    pub fn prepare(&self, event: &Event) -> Record {
        let Ok(Value::Object(mut fields)) = serde_json::to_value(event) else { return Map::new() };
        fields.retain(|name, value| !value.is_null() || name == "rule");
        let mut redacted = Vec::new();
        let mut cut = Map::new();
        for (name, value) in &mut fields {
            let mut changes = Changes::default();
            let mut clean = self.clean(value, &mut changes);
            if clean.to_string().len() > LARGEST_FIELD {
                clean = abridged(&clean.to_string(), LONGEST_TEXT).into();
                changes.cut = true;
            }
            if changes.redacted {
                redacted.push(name.clone());
            }
            if changes.cut {
                cut.insert(name.clone(), chain::sha256(value.to_string().as_bytes()).into());
            }
            *value = clean;
        }
        if let Some(category) = Fields::of_event(event).category() {
            fields.insert("category".into(), category.into());
        }
        if !redacted.is_empty() {
            fields.insert("redacted".into(), redacted.into());
        }
        if !cut.is_empty() {
            fields.insert("cut".into(), cut.into());
        }
        fields
    }

    /// `text` without its secrets.
    pub fn text(&self, text: &str) -> String {
        let exact = self.without_own_secrets(text);
        marked(&exact, 0..exact.len(), &shapes::secrets(&exact, Quoting::of_script))
    }

    /// The listing of a policy, without the secrets in any of its strings.
    pub fn policy(&self, toml: &str) -> String {
        let mut clean = String::with_capacity(toml.len());
        let mut rest = toml;
        while let Some(start) = rest.find('"') {
            clean += &rest[..start];
            // A listing uses only the escapes that JSON has too.
            let mut strings = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<String>();
            let Some(Ok(text)) = strings.next() else { return clean + &self.text(&rest[start..]) };
            let hidden = self.text(&text);
            let end = start + strings.byte_offset();
            clean += &if hidden == text { rest[start..end].to_owned() } else { quoted(&hidden) };
            rest = &rest[end..];
        }
        clean + rest
    }

    /// A list of arguments without its secrets.
    pub fn arguments(&self, arguments: &[String]) -> Vec<String> {
        serde_json::from_value(self.clean(&arguments.into(), &mut Changes::default())).unwrap_or_default()
    }

    /// A call's input as another person may see it. Only the session's own secrets go: a pattern could hide the very
    /// part of a command that they must judge.
    pub fn for_approver(&self, input: &Value) -> Value {
        match input {
            Value::String(text) => self.without_own_secrets(text).into(),
            Value::Array(items) => items.iter().map(|item| self.for_approver(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(name, value)| (name.clone(), self.for_approver(value))).collect()
            }
            other => other.clone(),
        }
    }

    fn without_own_secrets(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MARK))
    }

    fn clean(&self, value: &Value, changes: &mut Changes) -> Value {
        match value {
            Value::String(text) => self.clean_text(text, changes).into(),
            Value::Array(items) => match items.iter().map(Value::as_str).collect::<Option<Vec<_>>>() {
                Some(words) => self.clean_words(&words, changes).into(),
                None => items.iter().map(|item| self.clean(item, changes)).collect(),
            },
            Value::Object(fields) => fields
                .iter()
                .map(|(name, value)| {
                    // A path is no name, and where it leads is no secret.
                    let is_secret = ends_like_secret(name) && !name.starts_with('/');
                    let value = if is_secret { self.hide(value, changes) } else { self.clean(value, changes) };
                    (self.clean_text(name, changes), value)
                })
                .collect(),
            other => other.clone(),
        }
    }

    /// Hides every string in `value`.
    fn hide(&self, value: &Value, changes: &mut Changes) -> Value {
        match value {
            Value::String(_) => {
                changes.redacted = true;
                MARK.into()
            }
            Value::Array(items) => items.iter().map(|item| self.hide(item, changes)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(name, value)| (self.clean_text(name, changes), self.hide(value, changes))).collect()
            }
            other => other.clone(),
        }
    }

    /// A list of strings may be a command's arguments, so it is searched as one line.
    fn clean_words(&self, words: &[&str], changes: &mut Changes) -> Vec<String> {
        let heads: Vec<_> = words.iter().map(|word| abridged(word, LONGEST_TEXT + MARGIN)).collect();
        let mut line = String::new();
        let mut places = Vec::new();
        for head in &heads {
            let start = line.len();
            line += &self.without_own_secrets(head);
            places.push(start..line.len());
            line.push(' ');
        }
        let secrets = shapes::secrets(&line, |line| Quoting::of_words(line, places.clone()));
        let cleaned = places.into_iter().map(|place| marked(&line, place, &secrets));
        words.iter().zip(&heads).zip(cleaned).map(|((word, head), clean)| changes.keep(word, head, &clean)).collect()
    }

    fn clean_text(&self, text: &str, changes: &mut Changes) -> String {
        let head = abridged(text, LONGEST_TEXT + MARGIN);
        changes.keep(text, &head, &self.text(&head))
    }
}

/// `text` as a TOML string, in which no character can act on a terminal.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c.to_string() {
        plain if printable(&plain) == plain => plain,
        _ => format!("\\u{:04X}", u32::from(c)),
    };
    Value::from(text).to_string().chars().map(escape).collect()
}

/// A `part` of `text`, with a mark for each of the `secrets` in it.
fn marked(text: &str, part: Range<usize>, secrets: &[Range<usize>]) -> String {
    let mut clean = String::new();
    let mut at = part.start;
    let from_here = &secrets[secrets.partition_point(|secret| secret.end <= part.start)..];
    for secret in from_here.iter().take_while(|secret| secret.start < part.end) {
        clean.extend([&text[at..secret.start.max(at)], MARK]);
        at = secret.end.min(part.end);
    }
    clean + &text[at..part.end]
}

#[derive(Default)]
struct Changes {
    redacted: bool,
    cut: bool,
}

impl Changes {
    /// What is stored of `text`, whose `head` became `clean`.
    fn keep(&mut self, text: &str, head: &str, clean: &str) -> String {
        let kept = abridged(clean, LONGEST_TEXT);
        self.redacted |= clean != head;
        self.cut |= head != text || kept != clean;
        kept
    }
}
