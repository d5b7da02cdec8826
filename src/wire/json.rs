//! Reads JSON from a peer that is not trusted, and measures what it costs to keep.

use std::borrow::Cow;

use serde_json::Value;

/// Two bytes of JSON can make a value of over a hundred, so a bound on a text's length does not bound its memory.
pub const MOST_VALUES: usize = 1_000_000;
/// Roughly what a value takes in memory, apart from its text.
const VALUE_BYTES: usize = 128;

/// Refuses JSON that holds more than `most` values, without building any.
pub fn check_values(json: &[u8], most: usize) -> Result<(), String> {
    if json.len() <= most {
        return Ok(());
    }
    let mut values = 0;
    let mut in_string = false;
    let mut rest = json;
    while let [byte, after @ ..] = rest {
        rest = after;
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => rest = rest.get(1..).unwrap_or_default(),
            b',' | b'[' | b'{' if !in_string => values += 1,
            _ => {}
        }
        if values > most {
            return Err(format!("the JSON holds more than {most} values; send it in parts"));
        }
    }
    Ok(())
}

/// Reads JSON as JavaScript and Python write it.
pub fn parse_json(bytes: &[u8]) -> Result<Value, String> {
    check_values(bytes, MOST_VALUES)?;
    let text = str::from_utf8(bytes).map_err(|error| error.to_string())?.trim_start_matches('\u{feff}');
    serde_json::from_str(&without_half_pairs(text)).map_err(|error| error.to_string())
}

/// JavaScript and Python can write half of a surrogate pair, as when a string is cut inside an emoji. A Rust string
/// cannot hold that, so it becomes the replacement character.
fn without_half_pairs(json: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut mended = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(found) = json.get(at..).and_then(|rest| rest.find('\\')) {
        at += found;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 12,
            (Some(0xd800..=0xdfff), _) => {
                mended.to_mut().replace_range(at + 2..at + 6, "fffd");
                6
            }
            _ => 2,
        };
    }
    mended
}

/// Roughly the bytes that a value takes in memory.
pub fn weight(value: &Value) -> usize {
    VALUE_BYTES
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => fields.iter().map(|(name, value)| name.len() + weight(value)).sum(),
            _ => 0,
        }
}
