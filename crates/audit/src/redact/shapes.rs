//! Finds secrets by their shape, or by the name or flag before them.

use std::ops::Range;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::quoting::{Quoting, closing_quote, is_name_part, opening_quote};
use crate::secret_names;

#[rustfmt::skip]
const TOKEN_STARTS: [&str; 21] = [
    "sk-", "ant-", "proj-", "live_", "k_test_", "k-test_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_",
    "glpat-", "npm_", "pypi-", "hf_", "xox", "aiza", "akia", "asia", "eyj",
];

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\b(?:(?:sk|rk|pk)[-_](?:ant-|proj-|live_|test_)[\w-]{8,}|sk-[A-Za-z0-9]{20,}|(?:gh[pousr]_|github_pat_|glpat-|npm_|pypi-|hf_|xox[abprs]-|AIza)[\w-]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)";
    Regex::new(pattern).expect("the pattern is constant, and tested")
});

/// It is named like a secret, and says only whether a login is lent.
const POLICY_KEY: &str = "git.credentials";

const BLANKS: [char; 2] = [' ', '\t'];

type Found = Vec<Range<usize>>;

/// One shape of secret.
pub struct Shape {
    /// Whether a text in lower case has what every secret of this shape comes with. Most text is not searched further.
    has_clue: fn(&str) -> bool,
    /// Takes the text, and the same in lower case.
    find: fn(&Quoting<'_>, &str, &mut Found),
}

static SHAPES: [Shape; 6] = [
    Shape { has_clue: |text| text.contains("private key"), find: private_keys },
    Shape { has_clue: |text| contains_any(text, TOKEN_STARTS), find: tokens },
    Shape { has_clue: |text| text.contains('@'), find: url_passwords },
    Shape { has_clue: |text| text.contains("bearer"), find: bearers },
    Shape { has_clue: |text| contains_any(text, secret_names::endings()), find: named_values },
    Shape { has_clue: |text| contains_any(text, ["curl", "sshpass", "mysql", "mariadb"]), find: short_flags },
];

fn contains_any(text: &str, clues: impl IntoIterator<Item = &'static str>) -> bool {
    clues.into_iter().any(|clue| text.contains(clue))
}

/// The shapes that a text in lower case could hold.
pub fn candidates(lower: &str) -> impl Iterator<Item = &'static Shape> {
    SHAPES.iter().filter(|shape| (shape.has_clue)(lower))
}

/// The places of the secrets in `text`, in order and apart.
pub fn secrets<'a>(text: &'a str, quoting: impl FnOnce(&'a str) -> Quoting<'a>) -> Found {
    let lower = text.to_ascii_lowercase();
    let mut found = Found::new();
    let mut shapes = candidates(&lower).peekable();
    if shapes.peek().is_some() {
        let quoting = quoting(text);
        for shape in shapes {
            (shape.find)(&quoting, &lower, &mut found);
        }
    }
    found.retain(|place| !place.is_empty());
    found.sort_by_key(|place| place.start);
    found.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
        overlaps
    });
    found
}

/// The place after each `needle` in `text`.
fn after<'a>(text: &'a str, needle: &'a str) -> impl Iterator<Item = usize> + 'a {
    text.match_indices(needle).map(|(at, needle)| at + needle.len())
}

/// The place of the first character from `at` on that is not `passed`.
fn skip(text: &str, at: usize, passed: impl Fn(char) -> bool) -> usize {
    text.len() - text[at..].trim_start_matches(passed).len()
}

fn skip_blanks(text: &str, at: usize) -> usize {
    skip(text, at, |c| BLANKS.contains(&c))
}

fn tokens(quoting: &Quoting<'_>, _: &str, found: &mut Found) {
    found.extend(TOKEN.find_iter(quoting.text).map(|token| token.range()));
}

/// The lines of base64 that follow a PEM header, up to the first thing that is none.
fn private_keys(quoting: &Quoting<'_>, _: &str, found: &mut Found) {
    let text = quoting.text;
    for label in after(text, "-----BEGIN ") {
        let end = skip(text, label, |c| c.is_ascii_uppercase() || c == ' ');
        if !text[label..end].contains("PRIVATE KEY") || !text[end..].starts_with("-----") {
            continue;
        }
        let mut at = next_key_line(text, end + "-----".len());
        loop {
            let end = skip(text, at, |c| c.is_ascii_alphanumeric() || "+/=".contains(c));
            let line = &text[at..end];
            let next = next_key_line(text, end);
            let is_last = text[next..].starts_with("-----END") || text[next..].starts_with('=');
            let could_be_command = line.bytes().all(|c| c.is_ascii_lowercase() || c == b'/');
            if could_be_command || (line.len() < 16 && !is_last) {
                break;
            }
            found.push(at..end);
            at = next;
        }
    }
}

/// Passes over what stands between the lines of a key in a file, a JSON string or source code.
fn next_key_line(text: &str, mut at: usize) -> usize {
    loop {
        at = skip(text, at, |c| c.is_whitespace() || "\"',".contains(c));
        let rest = &text[at..];
        if rest.starts_with('\\') {
            at = skip(text, at, |c| c == '\\');
            at += usize::from(text[at..].starts_with(['n', 'r']));
        } else if rest.starts_with("+ ") || (rest.starts_with("+\n") && text[..at].ends_with(' ')) {
            at += 1;
        } else if ["Proc-Type: ", "DEK-Info: ", "Version: ", "Comment: "].iter().any(|name| rest.starts_with(name)) {
            at = skip(text, at, |c| c != '\n' && c != '\\');
        } else {
            return at;
        }
    }
}

fn url_passwords(quoting: &Quoting<'_>, _: &str, found: &mut Found) {
    let text = quoting.text;
    for start in after(text, "://") {
        let authority = &text[start..skip(text, start, |c| !c.is_whitespace() && !"/\"'".contains(c))];
        if let Some((colon, end)) = authority.find(':').zip(authority.rfind('@')).filter(|(colon, end)| colon < end) {
            found.extend(quoting.within(start + colon + 1..start + end));
        }
    }
}

/// The credentials that follow a scheme such as `Basic`, which ends at `at`.
fn after_scheme(quoting: &Quoting<'_>, at: usize) -> Option<Range<usize>> {
    let start = skip_blanks(quoting.text, at);
    quoting.word(start).filter(|word| start > at && word.len() >= 6)
}

fn bearers(quoting: &Quoting<'_>, lower: &str, found: &mut Found) {
    let is_whole = |end: &usize| !lower[..end - "bearer".len()].ends_with(is_name_part);
    found.extend(after(lower, "bearer").filter(is_whole).filter_map(|end| after_scheme(quoting, end)));
}

/// What follows a secret's name as an assignment, a flag, a header or a key.
fn named_values(quoting: &Quoting<'_>, lower: &str, found: &mut Found) {
    for name in secret_names::endings() {
        let mut covered = 0;
        for end in after(lower, name) {
            if end <= covered || lower[end..].starts_with(is_name_part) || lower[..end].ends_with(POLICY_KEY) {
                continue;
            }
            let is_flag = lower[lower[..end].trim_end_matches(is_name_part).len()..].starts_with("--");
            let Some(at) = value_start(lower, end, is_flag) else { continue };
            if list_items(quoting, at, found) {
                continue;
            }
            let is_argument = |literal: &Range<usize>| lower[literal.start..end].chars().all(is_name_part);
            let is_variable = !quoting.text[end - name.len()..end].contains(char::is_lowercase);
            let fills_argument =
                (is_flag || is_variable) && at == end + 1 && quoting.literal(end).is_some_and(is_argument);
            let Some(value) = quoting.value(at, fills_argument) else { continue };
            covered = value.end;
            match name {
                "authorization" if lower[value.clone()].bytes().all(|c| c.is_ascii_alphabetic()) => {
                    found.extend(after_scheme(quoting, value.end));
                }
                "cookie" => further_cookies(quoting, value.end, found),
                _ => {}
            }
            found.push(value);
        }
    }
}

/// Where the value starts, if the name that ends at `end` is given one.
fn value_start(text: &str, end: usize, is_flag: bool) -> Option<usize> {
    let closed = end + opening_quote(&text[end..]).map_or(0, str::len);
    let sign = skip_blanks(text, closed);
    match text.as_bytes()[sign..] {
        [b'=', b'=', ..] | [b':', b':', ..] => None,
        // After `TOKEN= `, the next word is a command.
        [b'=', ..] if sign == end => Some(sign + 1),
        [b':', b'=', ..] | [b'=', b'>', ..] => Some(skip_blanks(text, sign + 2)),
        [b'=' | b':', ..] => Some(skip_blanks(text, sign + 1)),
        _ if is_flag && sign > closed => Some(sign),
        _ => None,
    }
}

/// The strings of a list at `at`. Returns false if neither a list nor an object starts there.
fn list_items(quoting: &Quoting<'_>, mut at: usize, found: &mut Found) -> bool {
    let text = quoting.text;
    let is_nested = text[at..].starts_with(['[', '{']) && !text[at + 1..].starts_with(is_name_part);
    while is_nested && text[at..].starts_with(['[', ',']) {
        let item = skip(text, at + 1, char::is_whitespace);
        let Some(quote) = opening_quote(&text[item..]) else { break };
        let Some(length) = closing_quote(&text[item + quote.len()..], quote) else { break };
        at = skip(text, item + length + 2 * quote.len(), char::is_whitespace);
        if text[at..].starts_with([',', ']']) {
            found.extend(quoting.value(item, false));
        }
    }
    is_nested
}

/// The value of each `; name=value` from `at` on.
fn further_cookies(quoting: &Quoting<'_>, mut at: usize, found: &mut Found) {
    let text = quoting.text;
    while text[at..].starts_with(';') {
        let sign = skip(text, skip_blanks(text, at + 1), |c| is_name_part(c) || c == '.');
        if !text[sign..].starts_with('=') {
            return;
        }
        let value = quoting.word(sign + 1);
        at = value.as_ref().map_or(sign + 1, |value| value.end);
        found.extend(value);
    }
}

/// The passwords that some programs take after a flag whose name does not say so.
fn short_flags(quoting: &Quoting<'_>, _: &str, found: &mut Found) {
    let text = quoting.text;
    let mut program = "";
    let mut end = 0;
    for piece in text.split_inclusive(char::is_whitespace) {
        let start = end;
        let word = piece.trim_end();
        end += piece.len();
        let next = skip_blanks(text, start + word.len());
        let is_user_flag = |flag: &str| {
            let letters = flag.strip_prefix('-').filter(|letters| letters.bytes().all(|c| c.is_ascii_alphabetic()));
            letters.is_some_and(|letters| letters.ends_with(['u', 'U'])) || ["--user", "--proxy-user"].contains(&flag)
        };
        match program {
            "curl" if is_user_flag(word) => found.extend(after_user(quoting, next)),
            "curl" if ["-u", "-U", "--user=", "--proxy-user="].iter().any(|flag| word.starts_with(flag)) => {
                found.extend(after_user(quoting, start));
            }
            "sshpass" if word.starts_with("-p") => {
                found.extend(quoting.value(if word == "-p" { next } else { start + 2 }, true));
                program = "";
            }
            "mysql" if word.starts_with("-p") && word != "-p" => found.extend(quoting.value(start + 2, true)),
            _ => {}
        }
        let ends_command = word.ends_with([';', '|', '&']) || (piece.ends_with('\n') && !word.ends_with('\\'));
        program = match word.rsplit(|c| !is_name_part(c)).next().unwrap_or_default() {
            _ if ends_command && quoting.literal(end - 1).is_none() => "",
            name @ ("curl" | "sshpass") => name,
            name if program != "curl" && (name.starts_with("mysql") || name.starts_with("mariadb")) => "mysql",
            // The flags that follow are those of the command that it runs.
            "ssh" | "scp" | "sftp" | "rsync" if program == "sshpass" => "",
            _ => program,
        };
    }
}

/// The password of the `user:password` at `at`.
fn after_user(quoting: &Quoting<'_>, at: usize) -> Option<Range<usize>> {
    let colon = skip(quoting.text, at, |c| !c.is_whitespace() && !":;&|".contains(c));
    if quoting.text[colon..].starts_with(':') { quoting.value(colon + 1, true) } else { None }
}
