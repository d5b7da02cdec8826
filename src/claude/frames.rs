//! Reads the lines of stream-json, and the fields of Claude's JSON. The `protocol` module gives the messages their types.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::rule::agent_paths::is_js_space;
use crate::wire::json::parse_json;

/// Reads one line, which must be an object with a `type`.
pub fn parse(line: &[u8]) -> Result<Value, String> {
    let frame = parse_json(String::from_utf8_lossy(line).as_bytes())?;
    // Claude Code passes over such a line.
    Ok(if frame["type"].is_string() { frame } else { serde_json::json!({"type": "none"}) })
}

/// A field's text; empty if it is missing or something else.
pub fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_default()
}

/// A field's items; none if it is missing or something else.
pub fn items<'a>(value: &'a Value, field: &str) -> &'a [Value] {
    value[field].as_array().map_or(&[], Vec::as_slice)
}

/// Replaces a field, if `value` is an object that has it.
pub fn replace(value: &mut Value, field: &str, new: impl Into<Value>) {
    if let Some(old) = value.get_mut(field) {
        *old = new.into();
    }
}

/// Takes a field out, if `value` is an object that has it.
pub fn remove(value: &mut Value, field: &str) -> Option<Value> {
    value.as_object_mut()?.shift_remove(field).filter(|removed| !removed.is_null())
}

/// The text of a message or a tool result, whose `content` is a string or a list of blocks.
pub fn prose(holder: &Value) -> String {
    let blocks =
        items(holder, "content").iter().filter(|block| block["type"] == "text").map(|block| text(block, "text"));
    holder["content"].as_str().into_iter().chain(blocks).collect::<Vec<_>>().join("\n")
}

/// Every name that the CLI might expand from an `@name` in a prompt. It errs on the side of too many, and gives `None`
/// if they are more than `most`, or overlap too much.
pub fn mentions(prompt: &str, most: usize) -> Option<BTreeSet<&str>> {
    let mut names = BTreeSet::new();
    let mut looked_at = 0;
    for (at, _) in prompt.match_indices('@') {
        if prompt[..at].ends_with(|c: char| c.is_ascii_alphanumeric() || c == '@') {
            continue;
        }
        let rest = &prompt[at + 1..];
        let quoted = rest.strip_prefix('"').and_then(|rest| rest.split('"').next());
        for whole in quoted.into_iter().chain(rest.split(is_js_space).next()) {
            // A line range or the sentence's punctuation may follow the name.
            for name in [whole, whole.split('#').next().unwrap_or(whole)] {
                let bare = name.trim_end_matches(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                names.extend([name, bare].into_iter().filter(|name| !name.is_empty()));
            }
            looked_at += whole.len();
        }
        // One long word of mentions would be read again for each of them.
        if names.len() > most || looked_at > 2 * prompt.len() + (1 << 20) {
            return None;
        }
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_surrogate_pair_does_not_lose_the_line() {
        let frame = parse(br#"{"type":"a","x":"\ud83d\ude00 \ud83d \\ud83d \ude00\ud83d"}"#).unwrap();
        assert_eq!(frame["x"], "😀 \u{fffd} \\ud83d \u{fffd}\u{fffd}");
    }

    #[test]
    fn a_line_is_an_object_with_a_type_however_it_was_saved() {
        assert_eq!(parse(b"\xef\xbb\xbf{\"type\":\"user\"}\r\n").unwrap()["type"], "user");
        assert_eq!(parse(b"[]").unwrap()["type"], "none");
        for line in [&b"\xff"[..], b"{\"type\":\"\\", &b"[".repeat(100_000)] {
            assert!(parse(line).is_err());
        }
    }

    #[test]
    fn mentions_are_found_in_each_form_and_addresses_are_not() {
        let found = mentions("see @a.txt, @\"b c\" and\u{3000}@/etc/d#L1-2; mail me@example.com", 9).unwrap();
        assert!(["a.txt", "b c", "/etc/d"].iter().all(|name| found.contains(name)), "{found:?}");
        assert!(!found.contains(&"example.com"));
    }

    const SCRAPS: &[&str] = &[
        "\\", "\\\\", "\\u", "\\ud83d", "\\ude00", "d8", "00", "+", "\"", "{", "}", "[", ",", ":", "@", "#", " ", "é",
        "😀",
    ];

    proptest::proptest! {
        #![proptest_config(crate::seeded(4000))]

        #[test]
        fn mending_leaves_valid_json_as_it_is_and_nothing_causes_a_panic(
            scraps in proptest::collection::vec(proptest::sample::select(SCRAPS), 0..10),
        ) {
            let line = format!(r#"{{"type":"{}"}}"#, scraps.concat());
            let parsed = parse(line.as_bytes());
            if let Ok(valid) = serde_json::from_str::<Value>(&line) {
                proptest::prop_assert_eq!(parsed, Ok(valid));
            }
            proptest::prop_assert!(mentions(&line, 99).unwrap().iter().all(|name| !name.is_empty()));
        }
    }
}
