//! The lexer's state, and its ways of moving through the text. `lexer` and `quoting` build on them.

use super::tokens::RawWord;
use super::{Gap, MAX_DEPTH};

/// A here-document whose body starts after the next line break.
pub struct Pending {
    pub index: usize,
    pub delimiter: String,
    pub quoted: bool,
    pub strip_tabs: bool,
}

/// What the lexers of one text and of its backquotes and here-documents have in common.
#[derive(Default)]
pub struct Shared {
    pub bodies: Vec<RawWord>,
    pub gap: Option<Gap>,
    pub depth: usize,
    pub items: usize,
    /// How often `((` turned out to open two subshells and was read again.
    pub rereads: usize,
}

pub struct Lexer<'a> {
    /// The text that is still to be read.
    pub rest: &'a str,
    pub shared: &'a mut Shared,
    pub pending: Vec<Pending>,
    pub in_substitution: bool,
}

pub fn is_delimiter(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>')
}

impl<'a> Lexer<'a> {
    pub fn new(rest: &'a str, shared: &'a mut Shared) -> Self {
        Self { rest, shared, pending: Vec::new(), in_substitution: false }
    }

    /// Records `gap` and stops reading.
    pub fn fail(&mut self, gap: Gap) {
        gap.record(&mut self.shared.gap);
        self.rest = "";
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.after(prefix) else { return false };
        self.rest = rest;
        true
    }

    /// What follows `prefix`, if the text starts with it. Prefixes are too short for `memcmp` to pay.
    fn after(&self, prefix: &str) -> Option<&'a str> {
        let is_next = prefix.bytes().zip(self.rest.bytes()).all(|(wanted, found)| wanted == found);
        if is_next { self.rest.get(prefix.len()..) } else { None }
    }

    pub fn eat_any(&mut self, prefixes: &[&'static str]) -> Option<&'static str> {
        prefixes.iter().copied().find(|prefix| self.eat(prefix))
    }

    /// Takes the text before the first character for which `stop` holds.
    pub fn take_until(&mut self, stop: impl Fn(char) -> bool) -> &'a str {
        self.take_to(self.rest.find(stop))
    }

    /// The same for one character, which is found much faster in a long text.
    pub fn take_before(&mut self, stop: char) -> &'a str {
        self.take_to(self.rest.find(stop))
    }

    fn take_to(&mut self, end: Option<usize>) -> &'a str {
        let (taken, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Runs `read` one level deeper. Past the limit it finds no text left.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.descend();
        let result = read(self);
        self.shared.depth -= 1;
        result
    }

    pub fn descend(&mut self) {
        self.shared.depth += 1;
        if self.shared.depth > MAX_DEPTH {
            self.fail(Gap::TooDeep);
        }
    }

    /// Skips spaces, line continuations and a comment.
    pub fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest.starts_with('#') {
            self.take_until(|c| c == '\n');
        }
    }

    pub fn at_word(&self, word: &str) -> bool {
        self.after(word).is_some_and(|rest| rest.chars().next().is_none_or(is_delimiter))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.at_word(word) && self.eat(word)
    }
}
