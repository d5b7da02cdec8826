//! Takes secrets and bulk out of an event, before it is hashed and stored.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Map, Value};

use super::{Event, chain};
use crate::text::abridged;

const MARK: &str = "[REDACTED]";
/// In characters.
const LONGEST_TEXT: usize = 8192;
/// How far past the cut a secret is still recognised, so that the cut leaves no part of one.
const MARGIN: usize = 1024;
/// In bytes of JSON, after its strings have been cut.
const LARGEST_FIELD: usize = 64 << 10;
/// A shorter value is no secret worth the name, and would match ordinary text.
const SHORTEST_SECRET: usize = 8;

/// How the name of a variable, flag, header or key ends when it holds a secret.
#[rustfmt::skip]
const SECRET_NAMES: [&str; 21] = [
    "token", "secret", "password", "passwd", "passphrase", "credential", "credentials", "authorization", "cookie",
    "apikey", "api_key", "api-key", "accesskey", "access_key", "access-key",
    "secretkey", "secret_key", "secret-key", "privatekey", "private_key", "private-key",
];

/// A value that starts with `$` names a secret without showing it.
const VALUE: &str = r#"(?:"[^"$][^"]*"|'[^']+'|[^\s"'$&;|=][^\s"'&;|]*)"#;

/// One shape of secret. The first and second groups are context that stays, and the rest of the match goes.
struct Shape {
    /// Every match holds one of these, in lower case. Most text holds none, and so costs no compiling or matching.
    clues: &'static [&'static str],
    pattern: LazyLock<Regex>,
}

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constant, and tested")
}

#[rustfmt::skip]
static SHAPES: [Shape; 6] = [
    Shape {
        clues: &["private key"],
        pattern: LazyLock::new(|| compiled(r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----)[^-]*(?:-[^-]+)*")),
    },
    Shape {
        clues: &[
            "sk-", "ant-", "proj-", "live_", "k_test_", "k-test_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_",
            "glpat-", "npm_", "pypi-", "hf_", "xox", "aiza", "akia", "asia", "eyj",
        ],
        pattern: LazyLock::new(|| compiled(r"()\b(?:(?:sk|rk|pk)[-_](?:ant-|proj-|live_|test_)[\w-]{8,}|sk-[A-Za-z0-9]{20,}|(?:gh[pousr]_|github_pat_|glpat-|npm_|pypi-|hf_|xox[abprs]-|AIza)[\w-]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)")),
    },
    Shape { clues: &["@"], pattern: LazyLock::new(|| compiled(r"(://[^\s/:@]*:)[^\s/@]+(@)")) },
    Shape {
        clues: &["bearer", "authorization"],
        pattern: LazyLock::new(|| compiled(r#"(?i)(\b(?:bearer|authorization["']?:\s*["']?\w+)\s+)[^\s"'$][^\s"']{5,}"#)),
    },
    Shape {
        clues: &SECRET_NAMES,
        pattern: LazyLock::new(|| {
            let name = SECRET_NAMES.join("|");
            compiled(&format!(r#"(?i)((?:{name})["']?\s*[=:]\s*|--[\w-]*(?:{name})\s+){VALUE}"#))
        }),
    },
    Shape {
        clues: &["curl", "sshpass", "mysql"],
        pattern: LazyLock::new(|| compiled(r#"(\bcurl\b[^|;&\n]*\s(?:-u|--user)[\s=]*["']?[^\s:"']+:|\bsshpass\s+-p\s*|\bmysql\w*\b[^|;&\n]*\s-p)[^\s"'$]+"#)),
    },
];

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_NAMES.iter().any(|ending| name.ends_with(ending))
}

/// The shapes that `text` could hold.
fn candidates(text: &str) -> impl Iterator<Item = &'static Shape> + use<> {
    let lower = text.to_ascii_lowercase();
    SHAPES.iter().filter(move |shape| shape.clues.iter().any(|clue| lower.contains(clue)))
}

/// Knows the usual shapes of secrets, and the exact ones of a session.
#[derive(Debug, Default)]
pub struct Redactor {
    secrets: Vec<String>,
}

impl Redactor {
    /// Takes as secrets the values of those variables whose names say that they are.
    pub fn new<'a>(variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let secret = |(name, value): &(&str, &str)| value.len() >= SHORTEST_SECRET && is_secret_name(name);
        Self { secrets: variables.into_iter().filter(secret).map(|(_, value)| value.to_owned()).collect() }
    }

    /// The event as it is stored. `redacted` lists the fields that lost a secret, and `cut` maps each field that was
    /// shortened to the SHA-256 of its whole JSON.
    pub fn prepare(&self, event: &Event) -> Map<String, Value> {
        let Ok(Value::Object(mut fields)) = serde_json::to_value(event) else { return Map::new() };
        fields.retain(|name, value| !value.is_null() || name == "rule");
        let (mut redacted, mut cut) = (Vec::new(), Map::new());
        for (name, value) in &mut fields {
            let mut changes = Changes::default();
            let mut clean = self.clean(value, &mut changes);
            if clean.to_string().len() > LARGEST_FIELD {
                (clean, changes.cut) = (abridged(&clean.to_string(), LONGEST_TEXT).into(), true);
            }
            redacted.extend(changes.redacted.then(|| Value::from(name.as_str())));
            cut.extend(changes.cut.then(|| (name.clone(), chain::sha256(value.to_string().as_bytes()).into())));
            *value = clean;
        }
        fields.extend((!redacted.is_empty()).then(|| ("redacted".into(), redacted.into())));
        fields.extend((!cut.is_empty()).then(|| ("cut".into(), cut.into())));
        fields
    }

    /// `text` without its secrets.
    pub fn text(&self, text: &str) -> String {
        let exact = self.without_own_secrets(text);
        let replacement = format!("${{1}}{MARK}${{2}}");
        candidates(&exact).fold(exact, |text, shape| shape.pattern.replace_all(&text, &replacement).into_owned())
    }

    /// A list of arguments without its secrets.
    pub fn arguments(&self, arguments: &[String]) -> Vec<String> {
        serde_json::from_value(self.clean(&arguments.into(), &mut Changes::default())).unwrap_or_default()
    }

    /// A call's input as another person may see it. Only the session's own secrets go: a pattern could hide the very
    /// part of a command that they must judge.
    pub fn for_approver(&self, input: &Value) -> Value {
        match input {
            Value::String(text) => self.without_own_secrets(text).into(),
            Value::Array(items) => items.iter().map(|item| self.for_approver(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(name, value)| (name.clone(), self.for_approver(value))).collect()
            }
            other => other.clone(),
        }
    }

    fn without_own_secrets(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MARK))
    }

    fn clean(&self, value: &Value, changes: &mut Changes) -> Value {
        match value {
            Value::String(text) => self.clean_text(text, changes).into(),
            Value::Array(items) => {
                // In a list of arguments, a flag's value is the next item.
                let flag =
                    |item: &Value| item.as_str().is_some_and(|flag| flag.starts_with("--") && is_secret_name(flag));
                let after_flag = [false].into_iter().chain(items.iter().map(flag));
                items.iter().zip(after_flag).map(|(item, secret)| self.clean_named(item, secret, changes)).collect()
            }
            Value::Object(fields) => fields
                .iter()
                .map(|(name, value)| {
                    (self.clean_text(name, changes), self.clean_named(value, is_secret_name(name), changes))
                })
                .collect(),
            other => other.clone(),
        }
    }

    fn clean_named(&self, value: &Value, named_secret: bool, changes: &mut Changes) -> Value {
        if named_secret && value.is_string() {
            changes.redacted = true;
            return MARK.into();
        }
        self.clean(value, changes)
    }

    fn clean_text(&self, text: &str, changes: &mut Changes) -> String {
        let head = abridged(text, LONGEST_TEXT + MARGIN);
        let clean = self.text(&head);
        let kept = abridged(&clean, LONGEST_TEXT);
        changes.redacted |= clean != head;
        changes.cut |= head != text || kept != clean;
        kept
    }
}

#[derive(Default)]
struct Changes {
    redacted: bool,
    cut: bool,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::audit::NoticeKind;

    #[test]
    fn secrets_of_each_shape_go_and_their_context_stays() {
        let token = format!("ghp_{}", "a1".repeat(18));
        for (text, secret, context) in [
            (format!("echo {token} > f"), token.as_str(), "> f"),
            ("KEY=sk-ant-api03-abcdefgh make".into(), "abcdefgh", "make"),
            ("psql postgres://me:hunter2@db/x".into(), "hunter2", "@db/x"),
            ("curl -H 'Authorization: Basic dXNlcjpwYXNz' h".into(), "dXNlcjpwYXNz", "curl -H"),
            ("curl -H \"Authorization: Bearer abc.def.ghi\" h".into(), "abc.def", "curl -H"),
            ("DB_PASSWORD='two words' ./run".into(), "words", "./run"),
            ("login --api-key hunter2 now".into(), "hunter2", "now"),
            (r#"{"client_secret": "hunter2"}"#.into(), "hunter2", "client_secret"),
            ("curl -s -u me:hunter2 h".into(), "hunter2", "-u me:"),
            ("mysql -u me -phunter2 db".into(), "hunter2", "db"),
            ("-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----".into(), "MIIE", "END RSA"),
        ] {
            let clean = Redactor::default().text(&text);
            assert!(!clean.contains(secret) && clean.contains(context), "{text} became {clean}");
        }
    }

    #[test]
    fn every_kind_of_token_has_a_clue() {
        let prefixes = "sk- sk-ant- rk_live_ pk-test_ sk_test_ pk-proj- ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- npm_ \
            pypi- hf_ xoxb- AIza AKIA ASIA eyJabcdefgh.abcdefgh.";
        for prefix in prefixes.split_whitespace() {
            assert!(
                !Redactor::default().text(&format!("x {prefix}{}", "Q7".repeat(12))).contains("Q7Q7Q7Q7Q7"),
                "{prefix}"
            );
        }
    }

    #[test]
    fn an_ordinary_launch_needs_no_pattern() {
        for text in ["/home/me/src/app", "cargo test --workspace", "--output-format", "landlock", "workstation"] {
            assert_eq!(candidates(text).count(), 0, "{text}");
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        for text in
            ["cargo test tokenizer", "export API_TOKEN=$FROM_CI", "if token == other:", "git clone ssh://git@h:22/r"]
        {
            assert_eq!(Redactor::default().text(text), text);
        }
    }

    #[test]
    fn a_sessions_own_secrets_go_whatever_they_look_like() {
        let redactor = Redactor::new([("DEPLOY_TOKEN", "plain-looking"), ("EDITOR", "emacsclient")]);
        assert_eq!(redactor.text("emacsclient plain-looking"), "emacsclient [REDACTED]");
    }

    #[test]
    fn keys_and_flags_mark_the_values_after_them() {
        let value = json!({"apiKey": "a", "max_tokens": 5, "argv": ["x", "--password", "b", "c"]});
        let clean = Redactor::default().clean(&value, &mut Changes::default());
        assert_eq!(clean, json!({"apiKey": MARK, "max_tokens": 5, "argv": ["x", "--password", MARK, "c"]}));
    }

    #[test]
    fn a_cut_leaves_a_digest_and_no_part_of_a_secret() {
        let message = format!("{} ghp_{}{}", "é".repeat(LONGEST_TEXT - 12), "z".repeat(36), " x".repeat(1 << 20));
        let digest = chain::sha256(json!(message).to_string().as_bytes());
        let stored = Redactor::default().prepare(&Event::Notice { kind: NoticeKind::Policy, message });
        assert!(!stored["message"].as_str().unwrap().contains("ghp_"));
        assert_eq!((&stored["cut"], &stored["redacted"]), (&json!({"message": digest}), &json!(["message"])));
    }
}
