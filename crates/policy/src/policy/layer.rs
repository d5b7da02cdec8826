//! One layer of a policy: a document, and the text that its values point into.

use std::fmt;

use super::document::{Document, json_schema};
use super::values::At;
use super::{Error, Origin, Text};

/// A policy file, or settings that were translated into the same keys.
#[derive(Clone, Debug)]
pub struct Layer {
    pub text: Text,
    pub document: Document,
}

impl Layer {
    /// Reads TOML. Rules, paths and hosts are checked later, when the workspace is known.
    pub fn parse(name: &str, content: &str) -> Result<Self, Error> {
        let text = Text::new(name, content);
        let document: Document = toml::from_str(text.content()).map_err(|error| explain(&text, &error))?;
        let layer = Self { text, document };
        match &layer.document.version {
            Some(version) if version.value != 1 => Err(unknown_version(&layer.text, version)),
            _ => Ok(layer),
        }
    }

    pub fn origin<T>(&self, at: &At<T>) -> Origin {
        self.text.origin(at.span.as_ref())
    }

    pub fn error<T>(&self, at: &At<T>, cause: impl fmt::Display) -> Error {
        self.text.error(at.span.clone(), cause)
    }

    /// Whether it has a key that only a ceiling may have.
    pub fn has_ceiling_keys(&self) -> bool {
        self.document.policies.is_some() || self.document.require_daemon.is_some() || !self.document.group.is_empty()
    }
}

fn unknown_version(text: &Text, version: &At<u32>) -> Error {
    text.error(version.span.clone(), format!("this Corral reads version 1 of the format, not {}", version.value))
        .remedy("upgrade Corral, or write `version = 1`")
}

/// Rewrites serde's list of what it expected as the one name that was probably meant.
fn explain(text: &Text, error: &toml::de::Error) -> Error {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: At<u32>,
    }
    // A later format has keys that this one lacks, and its version is the real cause.
    if let Ok(Versioned { version }) = toml::from_str(text.content())
        && version.value != 1
    {
        return unknown_version(text, &version);
    }
    if error.message().contains("recursion depth") {
        return text.error(error.span(), "keys or values nest more than 80 deep").remedy("flatten them");
    }
    let unknown = [("unknown field `", "key"), ("unknown variant `", "value")]
        .into_iter()
        .find_map(|(prefix, noun)| Some((noun, error.message().strip_prefix(prefix)?.rsplit_once("`, expected ")?)));
    let Some((noun, (found, expected))) = unknown else {
        let plain = text.error(error.span(), error.message());
        return match text.content().trim_start().starts_with('{') {
            true => plain.remedy("this looks like JSON, which `corral policy import` turns into a policy"),
            false => plain,
        };
    };
    let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    let section = if noun == "key" { section_of(found) } else { None };
    let remedy = match (section, nearest(found, &known)) {
        (Some(section), _) => format!("`{found}` belongs {section}"),
        (None, Some(nearest)) => format!("did you mean `{nearest}`?"),
        (None, None) => format!("write one of {}", known.join(", ")),
    };
    text.error(error.span(), format!("unknown {noun} `{found}`")).remedy(remedy)
}

/// Where a known key should have been written.
fn section_of(key: &str) -> Option<String> {
    let schema = json_schema();
    let sections = [
        ("permissions", "PermissionKeys"),
        ("filesystem", "FilesystemKeys"),
        ("network", "NetworkKeys"),
        ("limits", "LimitKeys"),
        ("env", "EnvKeys"),
    ];
    let section = sections.iter().find(|(_, keys)| schema["definitions"][keys]["properties"].get(key).is_some());
    let top = schema["properties"].get(key).map(|_| "at the top level, outside any [section]".to_owned());
    section.map(|(name, _)| format!("under [{name}]")).or(top)
}

/// The known name that is most like `found`, if any is close.
pub fn nearest<'a>(found: &str, known: &[&'a str]) -> Option<&'a str> {
    let plain = |name: &str| name.chars().take(64).filter(|c| !"_-".contains(*c)).collect::<String>().to_lowercase();
    let scored = known.iter().map(|name| (strsim::jaro_winkler(&plain(found), &plain(name)), *name));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(content: &str) -> String {
        Layer::parse("p.toml", content).unwrap_err().to_string()
    }

    #[test]
    fn an_unknown_key_names_its_line_and_the_nearest_known_one() {
        assert_eq!(refusal("[permissions]\n\ndney = []"), "p.toml:3: unknown key `dney`; did you mean `deny`?");
        assert!(refusal("[network]\nallowedDomains = []").ends_with("did you mean `allowed_domains`?"));
        assert!(refusal("[permissions]\ndeny = [{ rule = 'Bash', raeson = '' }]").ends_with("did you mean `reason`?"));
        assert!(refusal("[permissions]\nmode = 'acceptedits'").ends_with("did you mean `acceptEdits`?"));
    }

    #[test]
    fn a_key_in_the_wrong_section_is_sent_to_the_right_one() {
        assert!(refusal("deny = []").ends_with("`deny` belongs under [permissions]"));
        assert!(refusal("[network]\nlocked = true").contains("at the top level"));
    }

    #[test]
    fn a_later_version_is_named_before_its_new_keys() {
        assert!(refusal("version = 2\nnovelty = 1").starts_with("p.toml:1: this Corral reads version 1"));
        assert!(refusal("version = 2").contains("not 2"));
    }

    #[test]
    fn a_byte_order_mark_and_crlf_change_neither_values_nor_lines() {
        let layer = Layer::parse("p", "\u{feff}[classifier]\r\nmodel = 'm'\r\nguidance = '''\r\né\r\n'''\r\n").unwrap();
        assert_eq!(layer.document.classifier.unwrap().value.guidance, "é\n");
        assert!(refusal("\u{feff}\r\n\r\nlockde = true\r\n").starts_with("p.toml:3:"));
    }

    #[test]
    fn a_rendered_error_quotes_the_line_without_its_control_characters() {
        let shown = Layer::parse("p.toml", "[limits]\nmemory = \"é\u{1b}[2J\"").unwrap_err().render();
        assert!(shown.contains("p.toml:2:") && shown.contains("memory = ") && !shown.contains('\u{1b}'), "{shown}");
    }
}
