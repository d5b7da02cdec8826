//! The small types that a policy's values are written in: sizes, durations, paths and rules with reasons.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use crate::rule::Anchors;

/// A list whose items each have a line. In a ceiling, a missing list sets no bound and an empty one allows nothing.
pub type List<T> = Option<Vec<At<T>>>;

/// A value and the bytes of its file that it came from.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct At<T> {
    pub value: T,
    #[serde(skip)]
    pub span: Option<Range<usize>>,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = toml::Spanned::<T>::deserialize(deserializer)?;
        Ok(Self { span: Some(spanned.span()), value: spanned.into_inner() })
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// A rule, alone or with the reason that the agent is told.
#[derive(Clone, Debug, Default)]
pub struct RuleText {
    pub rule: String,
    pub reason: Option<String>,
}

/// A rule and the reason that the agent is told.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ExplainedRule {
    rule: String,
    reason: Option<String>,
}

impl Serialize for RuleText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.reason {
            Some(_) => ExplainedRule { rule: self.rule.clone(), reason: self.reason.clone() }.serialize(serializer),
            None => self.rule.serialize(serializer),
        }
    }
}

// An untagged enum would hide a misspelt key behind "did not match any variant".
impl<'de> Deserialize<'de> for RuleText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = RuleText;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(r#"a rule such as "Bash(git *)", or { rule = "…", reason = "…" }"#)
            }

            fn visit_str<E: de::Error>(self, rule: &str) -> Result<RuleText, E> {
                Ok(RuleText { rule: rule.to_owned(), reason: None })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<RuleText, A::Error> {
                let ExplainedRule { rule, reason } =
                    Deserialize::deserialize(de::value::MapAccessDeserializer::new(map))?;
                Ok(RuleText { rule, reason })
            }
        }
        deserializer.deserialize_any(Either)
    }
}

impl JsonSchema for RuleText {
    fn schema_name() -> Cow<'static, str> {
        "Rule".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<ExplainedRule>()] })
    }
}

/// A size such as "512M" or "4G". The units K, M, G and T are powers of 1024.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Size(pub u64);

const UNITS: [(&str, u64); 5] = [("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10), ("", 1)];

impl TryFrom<String> for Size {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        UNITS
            .iter()
            .find_map(|(unit, bytes)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(*bytes))
            .filter(|bytes| *bytes > 0)
            .map(Self)
            .ok_or(r#"a size is a whole number above zero and one of K, M, G or T, such as "4G""#)
    }
}

impl From<Size> for String {
    fn from(Size(size): Size) -> Self {
        let (unit, bytes) = UNITS.into_iter().find(|(_, bytes)| size % bytes == 0).unwrap_or(("", 1));
        format!("{}{unit}", size / bytes)
    }
}

/// A share of the processors, such as "200%" for two.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct CpuShare(pub u32);

impl TryFrom<String> for CpuShare {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let percent = text.strip_suffix('%').and_then(|digits| digits.parse().ok());
        percent.filter(|percent| *percent > 0).map(Self).ok_or(r#"a share is a percentage above zero, such as "200%""#)
    }
}

impl From<CpuShare> for String {
    fn from(share: CpuShare) -> Self {
        format!("{}%", share.0)
    }
}

/// A duration such as "90s", "45m" or "1h 30m".
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

/// Keeps deadlines far from where clock arithmetic overflows.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

impl TryFrom<String> for Span {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
        duration
            .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
            .map(Self)
            .ok_or(r#"a duration is above zero, at most ten years, and in h, m, s or ms, such as "1h 30m""#)
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        format!("{:#}", jiff::SignedDuration::try_from(span.0).unwrap_or(jiff::SignedDuration::MAX))
    }
}

/// An amount of US dollars.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Budget(pub f64);

impl TryFrom<f64> for Budget {
    type Error = &'static str;

    fn try_from(dollars: f64) -> Result<Self, Self::Error> {
        if dollars.is_finite() && dollars > 0.0 { Ok(Self(dollars)) } else { Err("a budget is a number above zero") }
    }
}

/// Checks the name of an environment variable, or a pattern of names.
pub fn variable_name(name: &str) -> Result<String, String> {
    if name.is_empty() || name.contains(|c: char| c == '=' || c == '$' || c.is_whitespace() || c.is_control()) {
        return Err(format!(
            "`{name}` is not the name of a variable: write the name alone, without `$`, `=` or spaces"
        ));
    }
    Ok(name.to_owned())
}

/// Refuses the spellings of a path that would silently mean something else.
pub fn check_path(text: &str) -> Result<(), String> {
    if text.is_empty() || text.contains('\0') {
        return Err("this is not a path: write /absolute, ~/under-home or ./under-the-workspace".to_owned());
    }
    if text.starts_with('$') || (text.starts_with('~') && text != "~" && !text.starts_with("~/")) {
        return Err(format!("`{text}` is not expanded: write ~/ for your home, or an absolute path"));
    }
    Ok(())
}

/// Makes the path of a grant absolute. A grant covers a whole tree, so the only glob that it takes is a final `/**`.
pub fn granted_path(text: &str, anchors: &Anchors) -> Result<PathBuf, String> {
    check_path(text)?;
    let tree = text.strip_suffix("**").filter(|tree| tree.ends_with('/')).unwrap_or(text);
    if tree.contains(['*', '?']) {
        return Err(format!("`{text}` is a glob, but the sandbox grants whole trees: name the directory or the file"));
    }
    Ok(without_dots(&match tree.strip_prefix('~') {
        Some(rest) => anchors.home.join(rest.trim_start_matches('/')),
        None => anchors.workspace.join(tree),
    }))
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    plain
}

/// The word that a policy file uses for one of an enum's variants.
pub fn word(variant: &impl Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(serde_json::Value::String(word)) => word,
        Ok(other) => other.to_string(),
        Err(error) => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_back_as_they_are_written() {
        for text in ["4G", "1536M", "1T", "1001"] {
            assert_eq!(String::from(Size::try_from(text.to_owned()).unwrap()), text);
        }
        assert_eq!(Span::try_from("1h 30m".to_owned()).unwrap().0, Duration::from_secs(5400));
        assert_eq!(String::from(Span(Duration::from_secs(5400))), "1h 30m");
        assert_eq!(CpuShare::try_from("250%".to_owned()).unwrap().0, 250);
    }

    #[test]
    fn zero_negative_and_overflowing_quantities_are_refused() {
        for text in ["0", "0G", "-1G", "G", "4 G", "99999999999T", ""] {
            assert!(Size::try_from(text.to_owned()).is_err(), "{text}");
        }
        for text in ["0s", "-5m", "5", "9999999h"] {
            assert!(Span::try_from(text.to_owned()).is_err(), "{text}");
        }
        assert!(CpuShare::try_from("2".to_owned()).is_err());
        assert!(Budget::try_from(f64::NAN).is_err());
    }

    #[test]
    fn a_grant_is_anchored_and_loses_its_dots() {
        let anchors = Anchors { workspace: "/w/é".into(), home: "/h".into() };
        let path = |text| granted_path(text, &anchors);
        for (text, expected) in [("./", "/w/é"), ("../x", "/w/x"), ("~", "/h"), ("~//a/**", "/h/a"), ("/../a", "/a")] {
            assert_eq!(path(text).unwrap(), Path::new(expected));
        }
        for text in ["", "~root/x", "$HOME/x", "/a/*.txt"] {
            assert!(path(text).is_err(), "{text}");
        }
    }
}
