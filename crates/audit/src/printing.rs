//! Shows text from a user or an agent on a terminal without letting it act there.

/// Returns `text` on one line, with control and direction-changing characters written as escapes.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control()
            || matches!(c, '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Like [`printable`], but keeps line breaks.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// The same JSON, with DEL and the C1 controls escaped like the other controls. A terminal may obey those too.
pub fn printable_json(value: &impl std::fmt::Display) -> String {
    let mut shown = String::new();
    for c in value.to_string().chars() {
        if c.is_control() {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Shortens `text` to `most` characters, marking the cut.
pub fn abridged(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// `1 record`, `2 records`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `text` as one word of a shell command.
pub fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:+@,".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', "'\\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_overrides_become_text_while_accents_stay() {
        assert_eq!(printable("é\x1b[2J\u{202e}\n"), "é\\u{1b}[2J\\u{202e}\\n");
        assert_eq!(printable_lines("a\x07\nb"), "a\\u{7}\nb");
    }

    #[test]
    fn json_keeps_its_value_and_has_no_control_character() {
        let value = serde_json::json!(["é\x1b\x7f\u{9d}"]);
        assert_eq!(printable_json(&value), r#"["é\u001b\u007f\u009d"]"#);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&printable_json(&value)).unwrap(), value);
    }

    #[test]
    fn a_cut_falls_between_characters() {
        assert_eq!(abridged("ééé", 2), "éé…");
        assert_eq!(abridged("ééé", 3), "ééé");
    }
}
