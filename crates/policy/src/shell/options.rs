//! Splits a program's arguments into options and operands, in the manner of `getopt_long`.

use serde::Deserialize;

use super::{Word, WordKind};
use crate::rule::sketch::Sketch;

/// A list that a table writes as one string, separated by spaces.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "String")]
pub struct Names(Vec<(String, Sketch)>);

impl From<String> for Names {
    fn from(text: String) -> Self {
        Self(text.split_whitespace().map(|name| (name.to_owned(), Sketch::of_all(name.split('*')))).collect())
    }
}

impl Names {
    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether one of the names, in which `*` stands for any text, is `text`.
    pub fn matches(&self, text: &str) -> bool {
        let whole = Sketch::of(text);
        self.0.iter().any(|(pattern, sketch)| sketch.is_within(whole) && wildcard(pattern, text))
    }

    /// Whether the option `flag` is listed.
    pub fn has(&self, flag: Flag<'_>) -> bool {
        self.iter().any(|name| match flag {
            Flag::Short(letter) => {
                name.len() == 1 + letter.len_utf8() && name.starts_with('-') && name.ends_with(letter)
            }
            Flag::Long(long) => name == long,
        })
    }

    /// Like [`has`](Self::has), but also for the abbreviations that GNU programs and git accept.
    pub fn covers(&self, flag: Flag<'_>) -> bool {
        match flag {
            Flag::Long(long) if long.starts_with("--") => self.iter().any(|name| name.starts_with(long)),
            _ => self.has(flag),
        }
    }
}

/// Whether `text` fits `pattern`, in which `*` stands for any text.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    // Most of a table's names are ruled out by the first or last byte.
    let fits = |ours: Option<u8>, theirs: Option<u8>| ours == theirs || ours == Some(b'*');
    fits(pattern.bytes().next(), text.bytes().next())
        && fits(pattern.bytes().next_back(), text.bytes().next_back())
        && fits_throughout(pattern, text)
}

fn fits_throughout(pattern: &str, text: &str) -> bool {
    let Some(star) = pattern.bytes().position(|byte| byte == b'*') else { return pattern == text };
    let (middle, last) = pattern[star + 1..].rsplit_once('*').unwrap_or(("", &pattern[star + 1..]));
    let rest = text.strip_prefix(&pattern[..star]).and_then(|rest| rest.strip_suffix(last));
    rest.filter(|rest| middle.contains('*') || rest.contains(middle))
        .and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// The name of an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag<'a> {
    Short(char),
    /// With its dashes.
    Long(&'a str),
}

/// An operand or an option's value: the end of a word.
#[derive(Clone, Copy, Debug)]
pub struct Value<'a> {
    pub word: &'a Word,
    pub offset: usize,
}

impl<'a> Value<'a> {
    pub fn whole(word: &'a Word) -> Self {
        Self { word, offset: 0 }
    }

    pub fn text(self) -> &'a str {
        self.word.text.get(self.offset..).unwrap_or_default()
    }

    /// See [`Word::values`].
    pub fn values(self) -> impl Iterator<Item = &'a str> {
        self.word.values().iter().filter_map(move |value| value.get(self.offset..))
    }
}

/// A command's arguments, sorted out.
#[derive(Debug, Default)]
pub struct Arguments<'a> {
    pub options: Vec<(Flag<'a>, Option<Value<'a>>)>,
    pub operands: Vec<&'a Word>,
    /// How many operands came before the `--` that ended the options, if one did.
    pub before_dashes: Option<usize>,
}

/// How a program reads its options.
pub(super) trait OptionSyntax {
    fn takes_value(&self, flag: Flag<'_>) -> bool;

    /// Whether the option takes a value only if that is attached, as in `sed -i.bak`.
    fn takes_suffix(&self, flag: Flag<'_>) -> bool;

    /// Whether options may also start with `+`.
    fn has_plus_options(&self) -> bool;
}

impl<'a> Arguments<'a> {
    /// Sorts out `words`. Options end at `--`, or once there are more than `most_operands` operands.
    pub(super) fn scan(words: &'a [Word], program: &impl OptionSyntax, most_operands: usize) -> Self {
        let takes_value = |flag: Flag<'_>| program.takes_value(flag);
        let mut found = Self::default();
        let mut words = words.iter();
        while found.operands.len() <= most_operands
            && let Some(word) = words.next()
        {
            let text = word.text.as_str();
            if text == "--" {
                found.before_dashes = Some(found.operands.len());
                break;
            }
            if program.has_plus_options() && text.starts_with('+') && found.operands.is_empty() {
                // A shell reads `+o` and `+c` as it does `-o` and `-c`. Anything longer is a name.
                let flag = match text.as_bytes() {
                    [_, letter] => Flag::Short(char::from(*letter)),
                    _ => Flag::Long(text),
                };
                let value = if takes_value(flag) { words.next().map(Value::whole) } else { None };
                found.options.push((flag, value));
                continue;
            }
            if !text.starts_with('-') || text == "-" || word.kind == WordKind::Supplied {
                found.operands.push(word);
                continue;
            }
            let name = text.split('=').next().unwrap_or(text);
            if text.starts_with("--") || (name.len() > 2 && takes_value(Flag::Long(name))) {
                let value = if name.len() < text.len() {
                    Some(Value { word, offset: name.len() + 1 })
                } else if takes_value(Flag::Long(name)) {
                    words.next().map(Value::whole)
                } else {
                    None
                };
                found.options.push((Flag::Long(name), value));
                continue;
            }
            // A cluster of letters, such as `-rf` or `-n5`.
            for (at, letter) in text.char_indices().skip(1) {
                let flag = Flag::Short(letter);
                let offset = at + letter.len_utf8();
                let attached = (offset < text.len()).then_some(Value { word, offset });
                if program.takes_suffix(flag) {
                    found.options.push((flag, attached));
                    break;
                } else if takes_value(flag) {
                    found.options.push((flag, attached.or_else(|| words.next().map(Value::whole))));
                    break;
                }
                found.options.push((flag, None));
            }
        }
        found.operands.extend(words);
        found
    }

    /// Whether one of `names` is given, perhaps abbreviated.
    pub fn has(&self, names: &Names) -> bool {
        self.options.iter().any(|(flag, _)| names.covers(*flag))
    }

    /// The values given to the options in `names`.
    pub fn values(&self, names: &Names) -> impl Iterator<Item = Value<'a>> {
        self.options.iter().filter(|(flag, _)| names.covers(*flag)).filter_map(|(_, value)| *value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, text) in [("a", "a"), ("a*", "a"), ("*.pem", "é.pem"), ("*KEY*", "A_KEY_B"), ("a*b*c", "abbc")] {
            assert!(wildcard(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [("a", "ab"), ("a*a", "a"), ("*KEY*", "KE"), ("a*b*c", "ac")] {
            assert!(!wildcard(pattern, text), "{pattern} {text}");
        }
    }
}
