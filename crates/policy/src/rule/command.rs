//! Patterns over the text of one shell command.

use super::wildcard::Wildcard;
use crate::rule::sketch::Sketch;

/// The specifier of a `Bash` or `Monitor` rule, or a name that may be followed by arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandPattern {
    /// The texts that it accepts. The first has the shortest head, and no quotes.
    forms: Vec<Wildcard>,
}

impl CommandPattern {
    pub(super) fn new(text: &str) -> Self {
        // After a space the colon is an argument's own, as in `git push * :*`.
        let stem = text.strip_suffix(" *").or_else(|| text.strip_suffix(":*").filter(|stem| !stem.ends_with(' ')));
        let written = stem.unwrap_or(text).trim_end();
        let mut spellings = vec![unquoted(written), written.to_owned()];
        spellings.dedup();
        let forms = spellings.iter().flat_map(|spelling| {
            [Some(Wildcard::new(spelling)), stem.map(|_| Wildcard::new(&format!("{spelling} *")))]
        });
        Self { forms: forms.flatten().collect() }
    }

    /// Names ignore case, and `plugin:*` is every name in that plugin.
    pub(super) fn for_name(text: &str) -> Self {
        let text = text.trim_start_matches('/').to_lowercase();
        let mut pattern = Self::new(&text);
        pattern.forms.push(Wildcard::new(&text));
        pattern
    }

    pub fn matches(&self, command: &str) -> bool {
        self.forms.iter().any(|form| form.matches(command))
    }

    /// What every match holds.
    pub fn sketch(&self) -> Sketch {
        self.forms.iter().map(Wildcard::sketch).reduce(Sketch::or).unwrap_or_default()
    }

    /// Whether the pattern has no wildcard.
    pub fn is_exact(&self) -> bool {
        self.forms.iter().all(Wildcard::is_literal)
    }

    /// The text that a match starts with, once its quotes are removed.
    pub fn head(&self) -> &str {
        self.forms.first().map_or("", Wildcard::head)
    }

    /// The first word of every match, if they all have the same.
    pub fn program(&self) -> Option<&str> {
        let mut words = self.forms.iter().map(|form| match form.head().split_once(' ') {
            Some((word, _)) => Some(word),
            None if form.is_literal() => Some(form.head()),
            None => None,
        });
        let first = words.next()?;
        if words.all(|word| word == first) { first } else { None }
    }

    /// Whether the pattern starts with a program's name, and `word` could be that name.
    pub fn could_start_with(&self, word: &str) -> bool {
        self.forms.iter().any(|form| match form.head().split_once(' ') {
            Some((program, _)) => program == word,
            None if form.is_literal() => form.head() == word,
            None => !form.head().is_empty() && word.starts_with(form.head()),
        })
    }

    /// Whether a word that is no option follows the program, as in `git push`.
    pub fn names_subcommand(&self) -> bool {
        self.head().split(' ').nth(1).is_some_and(|word| word.starts_with(char::is_alphabetic))
    }

    pub fn spans_pipe(&self) -> bool {
        self.forms.iter().flat_map(Wildcard::pieces).any(|piece| piece.contains('|'))
    }

    /// Whether the pattern spells out an assignment to `variable`.
    pub fn sets(&self, variable: &str) -> bool {
        let words = self.forms.iter().flat_map(Wildcard::pieces).flat_map(|piece| piece.split(' '));
        words.filter_map(|word| word.split_once('=')).any(|(name, _)| name == variable)
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        other.forms.iter().all(|theirs| self.forms.iter().any(|ours| ours.covers(theirs)))
    }
}

/// The pattern as the shell would pass it on: without quotes, and with one space between words.
fn unquoted(pattern: &str) -> String {
    let mut plain = String::with_capacity(pattern.len());
    let mut quote = None;
    let mut chars = pattern.chars().peekable();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            (None, '\\') => plain.push(chars.next_if(|&next| next != '*').unwrap_or(c)),
            (Some('"'), '\\') => plain.push(chars.next_if(|next| "\"\\$`".contains(*next)).unwrap_or(c)),
            (None, ' ' | '\t') if plain.ends_with(' ') => {}
            (None, '\t') => plain.push(' '),
            _ => plain.push(c),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_final_wildcard_needs_a_word_boundary_unless_it_is_glued() {
        for (pattern, command, expected) in [
            ("ls *", "ls", true),
            ("ls *", "lsof", false),
            ("ls*", "lsof", true),
            ("bar run test:*", "bar run test -v", true),
            ("bar run test:*", "bar run test:unit", false),
            ("git:* push", "git push", false),
            ("python*-c:*", "python3 -c x", true),
            ("git push * --force *", "git push origin --force", true),
            ("git push * :*", "git push origin :old", true),
            ("git push * :*", "git push origin main", false),
            (r#"echo "EXIT:$?""#, "echo EXIT:$?", true),
            (r"find . -exec wc {} \;", "find . -exec wc {} ;", true),
            ("npm  test", "npm test", true),
            ("npm test", "npm test x", false),
        ] {
            assert_eq!(CommandPattern::new(pattern).matches(command), expected, "{pattern} / {command}");
        }
    }
}
