//! Says how much of a text may be hidden as one value without hiding anything that a shell would do.
//!
//! That is one plain word, or a part of one line that is certainly inside quotes and that no shell reads again.

use std::ops::Range;

/// In bytes. The search for a closing quote ends here.
const LONGEST_QUOTED: usize = 4096;

/// Commands that join their arguments and run them as shell text.
const EVALUATORS: [&str; 5] = ["ssh", "watch", "trap", "alias", "parallel"];
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "fish"];

/// A text that may be a command.
pub struct Quoting<'a> {
    pub text: &'a str,
    /// What is certainly between quotes, in order.
    literals: Vec<Range<usize>>,
    /// From here on, quoted text may be run too.
    evaluated_from: usize,
}

impl<'a> Quoting<'a> {
    pub fn of_script(text: &'a str) -> Self {
        Self::of_words(text, literals(text))
    }

    /// For a text whose `words` no shell has to split.
    pub fn of_words(text: &'a str, words: Vec<Range<usize>>) -> Self {
        Self { text, literals: words, evaluated_from: evaluated_from(text) }
    }

    /// The quoted text that the byte at `at` is part of.
    pub fn literal(&self, at: usize) -> Option<&Range<usize>> {
        self.literals.get(self.literals.partition_point(|range| range.end <= at)).filter(|range| range.start <= at)
    }

    fn is_inert(&self, part: &Range<usize>) -> bool {
        let text = &self.text[part.clone()];
        part.end <= self.evaluated_from
            && self.literal(part.start).is_some_and(|literal| part.end <= literal.end)
            && !text.contains(['\n', '`'])
            && !text.contains("$(")
    }

    /// All of `part` if that is inert, and otherwise its first word.
    pub fn within(&self, part: Range<usize>) -> Option<Range<usize>> {
        if self.is_inert(&part) && !self.text[part.clone()].starts_with('$') {
            return Some(part).filter(|part| !part.is_empty());
        }
        self.word(part.start).map(|word| word.start..word.end.min(part.end))
    }

    /// The plain word at `start`. One that starts with `$` names a secret without showing it.
    pub fn word(&self, start: usize) -> Option<Range<usize>> {
        let rest = &self.text[start..];
        let ends_it = |&(at, c): &(usize, char)| match c {
            '$' => at == 0 || rest[at + 1..].starts_with(['(', '{', '[']) || rest[at + 1..].starts_with("IFS"),
            _ => c.is_whitespace() || ";&|<>()`'\"\\".contains(c),
        };
        let word = &rest[..rest.char_indices().find(ends_it).map_or(rest.len(), |(at, _)| at)];
        // A rule's wildcard says what the rule covers.
        let word = word.strip_suffix(":*").or(word.strip_suffix('*')).unwrap_or(word);
        (!word.is_empty() && !self.follows_assignment(start)).then_some(start..start + word.len())
    }

    /// In `A=token: rm`, the second word is the command.
    fn follows_assignment(&self, start: usize) -> bool {
        let before = &self.text[..start];
        if !before.ends_with([' ', '\t']) || self.is_inert(&(start..start)) {
            return false;
        }
        let previous = before.trim_end_matches([' ', '\t']).rsplit(|c: char| c.is_whitespace() || ";&|(".contains(c));
        previous.take(1).filter_map(|word| word.split_once('=')).any(|(name, value)| {
            let is_variable = name.trim_start_matches(['"', '\'']).chars().all(|c| is_name_part(c) && c != '-');
            is_variable && value.matches(['"', '\'']).count().is_multiple_of(2)
        })
    }

    /// The value at `at`, which may be in quotes. With `fills_argument`, it runs to the end of the argument it is in.
    pub fn value(&self, at: usize, fills_argument: bool) -> Option<Range<usize>> {
        let Some(quote) = opening_quote(&self.text[at..]) else {
            return match self.literal(at).filter(|literal| fills_argument || literal.start == at) {
                Some(literal) => self.within(at..literal.end),
                None => self.word(at),
            };
        };
        let start = at + quote.len();
        // Within other quotes, an odd one closes a string.
        let opens = |literal: &Range<usize>| {
            literal.start >= at || self.text[literal.start..at].matches(quote).count().is_multiple_of(2)
        };
        let part = closing_quote(&self.text[start..], quote).map(|length| start..start + length);
        match part.filter(|part| self.is_inert(part) && self.literal(start).is_some_and(opens)) {
            Some(part) if quote == "'" => Some(part).filter(|part| !part.is_empty()),
            Some(part) => self.within(part),
            None => self.word(start),
        }
    }
}

pub fn is_name_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// The quote that `text` starts with, and the backslashes that escape it.
pub fn opening_quote(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches('\\');
    rest.starts_with(['"', '\'']).then(|| &text[..text.len() - rest.len() + 1])
}

/// Where `quote` next stands, without a further escape.
pub fn closing_quote(text: &str, quote: &str) -> Option<usize> {
    let text = &text[..text.floor_char_boundary(LONGEST_QUOTED)];
    text.match_indices(quote).map(|(at, _)| at).find(|&at| quote == "'" || !text[..at].ends_with('\\'))
}

/// The insides of a script's quotes, up to the first construct that has quoting rules of its own.
fn literals(text: &str) -> Vec<Range<usize>> {
    let bytes = text.as_bytes();
    let mut found = Vec::new();
    let mut at = 0;
    // A here-document's quotes may count or not. That makes no difference while each is closed on its line.
    let mut after_document = false;
    while at < bytes.len() {
        match bytes[at..] {
            [b'\\', b'\n', ..] if at > 0 && matches!(bytes[at - 1], b'<' | b'$') => break,
            [b'\\', ..] => at += 1,
            [b'`', ..] | [b'$', b'\'', ..] => break,
            [b'<', b'<', ..] => after_document = true,
            [b'#', ..] if text[at..].lines().next().is_some_and(|line| line.contains(['"', '\'', '\\'])) => break,
            [quote @ (b'"' | b'\''), ..] => {
                let Some(length) = literal_length(&bytes[at + 1..], quote) else { break };
                let inside = at + 1..at + 1 + length;
                if after_document && text[inside.clone()].contains(['\n', '`', '(', '{', '[']) {
                    break;
                }
                found.push(inside);
                at += length + 1;
            }
            _ => {}
        }
        at += 1;
    }
    found
}

/// `None` if the quote is not closed, or holds a substitution that may have quotes of its own.
fn literal_length(bytes: &[u8], quote: u8) -> Option<usize> {
    let mut at = 0;
    while *bytes.get(at)? != quote {
        match &bytes[at..] {
            _ if quote == b'\'' => {}
            [b'\\', ..] => at += 1,
            [b'`', ..] | [b'$', b'(' | b'[' | b'\\', ..] => return None,
            [b'$', b'{', name @ ..] if name.iter().find(|c| !is_name_part(char::from(**c))) != Some(&b'}') => {
                return None;
            }
            _ => {}
        }
        at += 1;
    }
    Some(at)
}

/// Where the text first hands its arguments to a shell. With `eval`, or input to a shell, any part may get there.
fn evaluated_from(text: &str) -> usize {
    let fed_from = if text.contains("<<") { 0 } else { text.find('|').unwrap_or(text.len()) };
    let mut first = text.len();
    let mut at = 0;
    for word in text.as_bytes().split(|c| !is_name_part(char::from(*c)) && *c != b'.') {
        let is_one_of = |names: &[&str]| names.iter().any(|name| name.as_bytes() == word);
        if word == b"eval" || (at >= fed_from && (is_one_of(&SHELLS) || is_one_of(&EVALUATORS))) {
            return 0;
        }
        if is_one_of(&EVALUATORS) || matches!(word, [b'-', b'c'] | [b'-', b'a'..=b'z', .., b'c']) {
            first = first.min(at);
        }
        at += word.len() + 1;
    }
    first
}
