//! Patterns over the text of one shell command.

use super::wildcard::Wildcard;

/// The specifier of a `Bash` or `Monitor` rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandPattern {
    whole: Wildcard,
    /// With a final ` *` or `:*`, what stands before it: the command may also end there.
    stem: Option<Wildcard>,
}

impl CommandPattern {
    pub(super) fn new(text: &str) -> Self {
        let text = if text.contains(['"', '\'', '\n']) {
            text.to_owned()
        } else {
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        // After a space the colon is an argument's own, as in `git push * :*`.
        let stem = text.strip_suffix(" *").or_else(|| text.strip_suffix(":*").filter(|stem| !stem.ends_with(' ')));
        match stem {
            Some(stem) => Self { whole: Wildcard::new(&format!("{stem} *")), stem: Some(Wildcard::new(stem)) },
            None => Self { whole: Wildcard::new(&text), stem: None },
        }
    }

    pub fn matches(&self, command: &str) -> bool {
        self.whole.matches(command) || self.stem.as_ref().is_some_and(|stem| stem.matches(command))
    }

    /// Whether the pattern has no wildcard.
    pub fn is_exact(&self) -> bool {
        self.whole.is_literal()
    }

    /// The text that every match starts with.
    pub fn head(&self) -> &str {
        self.stem.as_ref().unwrap_or(&self.whole).head()
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        let forms = || [Some(&self.whole), self.stem.as_ref()].into_iter().flatten();
        [Some(&other.whole), other.stem.as_ref()]
            .into_iter()
            .flatten()
            .all(|theirs| forms().any(|ours| ours.covers(theirs)))
    }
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
            ("npm  test", "npm test", true),
            ("npm test", "npm test x", false),
        ] {
            assert_eq!(CommandPattern::new(pattern).matches(command), expected, "{pattern} / {command}");
        }
    }
}
