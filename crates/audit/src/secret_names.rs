//! The one list of words that mark a name as a secret's, and three ways to look for them. Case does not matter.

use self::Place::{Anywhere, End, Word};

/// Where in a name a word counts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    End,
    /// Between underscores.
    Word,
    Anywhere,
}

const WORDS: &[(&str, &[Place])] = &[
    ("token", &[End, Word, Anywhere]),
    ("secret", &[End, Word, Anywhere]),
    ("password", &[End, Word]),
    ("passwd", &[End, Word]),
    ("passphrase", &[End]),
    ("pass", &[Word, Anywhere]),
    ("pwd", &[Word]),
    ("credential", &[End, Anywhere]),
    ("credentials", &[End, Word]),
    ("authorization", &[End]),
    ("auth", &[Word, Anywhere]),
    ("cookie", &[End]),
    ("session", &[Word]),
    ("apikey", &[End, Word]),
    ("api_key", &[End]),
    ("api-key", &[End]),
    ("accesskey", &[End]),
    ("access_key", &[End]),
    ("access-key", &[End]),
    ("secretkey", &[End]),
    ("secret_key", &[End]),
    ("secret-key", &[End]),
    ("privatekey", &[End]),
    ("private_key", &[End]),
    ("private-key", &[End]),
    ("key", &[Word, Anywhere]),
    ("keys", &[Word]),
    ("pat", &[Word]),
    ("dsn", &[Word]),
    ("webhook", &[Word, Anywhere]),
];

fn words(place: Place) -> impl Iterator<Item = &'static str> {
    WORDS.iter().filter(move |(_, places)| places.contains(&place)).map(|(word, _)| *word)
}

/// The endings that [`ends_like_secret`] knows, in lower case.
pub(crate) fn endings() -> impl Iterator<Item = &'static str> {
    words(End)
}

/// The narrowest test, for redaction, where a wrong match would take evidence out of the trail.
pub fn ends_like_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    endings().any(|ending| name.ends_with(ending))
}

/// For a variable that a program may need: `AUTH_HEADER` matches, and `GIT_AUTHOR_NAME` does not.
pub fn has_secret_word(name: &str) -> bool {
    let lower = name.to_lowercase();
    ends_like_secret(name) || lower.split('_').any(|part| words(Word).any(|word| word == part))
}

/// For a setting or a header, whose name may run its words together, as `npmAuthIdent` does.
pub fn mentions_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    words(Anywhere).any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_test_looks_for_a_word_in_its_own_place() {
        for (name, expected) in [
            ("GITHUB_TOKEN", [true, true, true]),
            ("X-Api-Key", [true, true, true]),
            ("AUTH_HEADER", [false, true, true]),
            ("SENTRY_DSN", [false, true, false]),
            ("npmAuthIdent", [false, false, true]),
            ("GIT_AUTHOR_NAME", [false, false, true]),
            ("PATH", [false, false, false]),
            ("index-url", [false, false, false]),
        ] {
            assert_eq!([ends_like_secret(name), has_secret_word(name), mentions_secret(name)], expected, "{name}");
        }
    }
}
