//! The wildcard `*` in free text.

use crate::rule::sketch::Sketch;

/// Text in which `*` stands for anything, and `\*` for a star.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wildcard {
    /// The literal text around the stars. There is always at least one piece.
    pieces: Vec<String>,
}

impl Wildcard {
    pub fn new(pattern: &str) -> Self {
        let mut pieces = Vec::new();
        let mut piece = String::new();
        let mut chars = pattern.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '\\' if chars.next_if_eq(&'*').is_some() => piece.push('*'),
                '*' => pieces.push(std::mem::take(&mut piece)),
                _ => piece.push(c),
            }
        }
        pieces.push(piece);
        Self { pieces }
    }

    pub fn matches(&self, text: &str) -> bool {
        let [first, middle @ .., last] = self.pieces.as_slice() else {
            return self.head() == text;
        };
        // An empty string has no memory behind it, which makes the C library's comparison very slow with AVX-512.
        let rest = if first.is_empty() { Some(text) } else { text.strip_prefix(first.as_str()) };
        let between = if last.is_empty() { rest } else { rest.and_then(|rest| rest.strip_suffix(last.as_str())) };
        between.is_some_and(|between| {
            // `contains` rules most texts out, several times faster than a search for a position does.
            middle.iter().all(|piece| between.contains(piece.as_str()))
                && middle.iter().try_fold(between, |rest, piece| Some(rest.split_once(piece.as_str())?.1)).is_some()
        })
    }

    /// The text before the first star.
    pub fn head(&self) -> &str {
        self.pieces.first().map_or("", String::as_str)
    }

    pub(super) fn sketch(&self) -> Sketch {
        Sketch::of_all(&self.pieces)
    }

    pub(super) fn pieces(&self) -> &[String] {
        &self.pieces
    }

    pub fn is_literal(&self) -> bool {
        self.pieces.len() == 1
    }

    /// Whether this matches everything that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        // Only a star matches a character that no pattern holds.
        self.matches(&other.pieces.join("\0"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_spans_any_text_and_the_ends_do_not_overlap() {
        let matches = |pattern, text| Wildcard::new(pattern).matches(text);
        assert!(matches("a*b*c", "a x b y c") && matches("*", "") && matches("é*", "éa"));
        assert!(!matches("ab*ba", "aba") && !matches("a.c", "abc"));
        assert!(matches(r"a\*", "a*") && !matches(r"a\*", "ab"));
    }
}
