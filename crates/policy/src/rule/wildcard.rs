//! The two kinds of wildcard in rules: `*` in free text, and a glob for one file name.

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

/// Whether `name` has glob syntax.
pub fn is_glob(name: &str) -> bool {
    name.contains(['*', '?', '[', '\\'])
}

/// Matches one file name against a glob with `*`, `?`, `[set]` and backslash escapes.
pub fn glob_matches(mut glob: &str, mut name: &str) -> bool {
    let mut last_star = None;
    loop {
        if let Some(after) = glob.strip_prefix('*') {
            glob = after;
            last_star = Some((glob, name));
            continue;
        }
        let Some((c, rest)) = split_first(name) else { return glob.is_empty() };
        if let Some(after) = consume(glob, c) {
            glob = after;
            name = rest;
            continue;
        }
        let Some((after_star, (_, rest))) = last_star.and_then(|(glob, name)| Some((glob, split_first(name)?))) else {
            return false;
        };
        glob = after_star;
        name = rest;
        last_star = Some((glob, name));
    }
}

fn split_first(text: &str) -> Option<(char, &str)> {
    let mut chars = text.chars();
    Some((chars.next()?, chars.as_str()))
}

/// The rest of `glob`, if its first element matches `c`.
fn consume(glob: &str, c: char) -> Option<&str> {
    let (first, rest) = split_first(glob)?;
    let (matched, rest) = match first {
        '?' => (true, rest),
        '\\' => split_first(rest).map_or((c == '\\', rest), |(escaped, rest)| (c == escaped, rest)),
        '[' => in_set(rest, c).unwrap_or((c == '[', rest)),
        _ => (c == first, rest),
    };
    matched.then_some(rest)
}

/// Tests `c` against the set that opens `text`, and returns what follows it. `None` if the set is never closed.
fn in_set(text: &str, c: char) -> Option<(bool, &str)> {
    let negated = text.strip_prefix(['!', '^']);
    let text = negated.unwrap_or(text);
    let (end, _) = text.char_indices().skip(1).find(|&(_, member)| member == ']')?;
    let mut set = &text[..end];
    let mut found = false;
    while let Some((low, rest)) = split_first(set) {
        let (high, rest) = rest.strip_prefix('-').and_then(split_first).unwrap_or((low, rest));
        found |= (low..=high).contains(&c);
        set = rest;
    }
    Some((found != negated.is_some(), &text[end + 1..]))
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

    #[test]
    fn globs_know_sets_ranges_and_escapes() {
        for (glob, name) in [("*.env", ".env"), ("a?c", "aéc"), ("[a-c]x", "bx"), ("[!a]", "b"), ("[]]", "]")] {
            assert!(glob_matches(glob, name), "{glob} {name}");
        }
        assert!(glob_matches(r"\[id\]", "[id]") && glob_matches("a[", "a[") && glob_matches("*a*b", "aabab"));
        for (glob, name) in [("*.env", "a.envy"), ("a?", "a"), ("[a-c]", "d"), ("[!a]", "a"), (r"\*", "a")] {
            assert!(!glob_matches(glob, name), "{glob} {name}");
        }
    }
}
