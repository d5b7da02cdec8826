//! The one list of words that mark a name as a secret's, and the ways to look for them. Case does not matter.

use self::Place::{Anywhere, End, Parameter, Tool, Variable, Word};

/// Where in a name a word counts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    End,
    /// Between underscores.
    Word,
    Anywhere,
    /// For the judge, which denies a call for a match: in the name of a shell variable, in these forms.
    Variable(&'static str),
    /// The same, in the name of a URL's parameter.
    Parameter(&'static str),
    /// The same, as a word in the name of an MCP tool.
    Tool(&'static str),
}

/// In a form, `@` stands for the word and `*` for any text.
const WORDS: &[(&str, &[Place])] = &[
    ("token", &[End, Word, Anywhere, Variable("*@ *@_*"), Parameter("@ *_@"), Tool("@")]),
    ("secret", &[End, Word, Anywhere, Variable("*@*"), Parameter("@ *_@ *@_*"), Tool("@ @s")]),
    ("password", &[End, Word, Variable("*@*"), Parameter("@"), Tool("@ @s")]),
    ("passwd", &[End, Word, Variable("*@*"), Parameter("@")]),
    ("passphrase", &[End, Variable("*@*")]),
    ("pass", &[Word, Anywhere, Variable("@ *_@")]),
    ("pwd", &[Word, Variable("*_@")]),
    ("credential", &[End, Anywhere, Variable("*@*"), Tool("@")]),
    ("credentials", &[End, Word, Parameter("@"), Tool("@")]),
    ("creds", &[Parameter("@")]),
    ("authorization", &[End]),
    ("auth", &[Word, Anywhere, Variable("@ *_@")]),
    ("cookie", &[End]),
    ("session", &[Word]),
    ("apikey", &[End, Word, Variable("*@*"), Parameter("@")]),
    ("api_key", &[End, Parameter("*@")]),
    ("api-key", &[End]),
    ("accesskey", &[End]),
    ("access_key", &[End, Parameter("*@*")]),
    ("access-key", &[End]),
    ("secretkey", &[End]),
    ("secret_key", &[End]),
    ("secret-key", &[End]),
    ("privatekey", &[End]),
    ("private_key", &[End, Parameter("@")]),
    ("private-key", &[End]),
    ("key", &[Word, Anywhere, Variable("@ *_@ *_@_*")]),
    ("keys", &[Word]),
    ("pat", &[Word, Variable("*_@")]),
    ("dsn", &[Word, Variable("*_@")]),
    ("webhook", &[Word, Anywhere, Variable("*@*")]),
    ("vault", &[Tool("@")]),
];

/// Lists of wildcards, separated by spaces.
#[derive(Default)]
pub struct Wildcards {
    /// In upper case. The others are in lower case.
    pub variables: String,
    pub parameters: String,
    pub tool_words: String,
}

/// The names that the judge takes for a secret's.
pub fn wildcards() -> Wildcards {
    let mut lists = Wildcards::default();
    for (word, places) in WORDS {
        let spelled = |forms: &str| forms.replace('@', word) + " ";
        for place in *places {
            match place {
                Variable(forms) => lists.variables += &spelled(forms).to_uppercase(),
                Parameter(forms) => lists.parameters += &spelled(forms),
                Tool(forms) => lists.tool_words += &spelled(forms),
                End | Word | Anywhere => {}
            }
        }
    }
    lists
}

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
