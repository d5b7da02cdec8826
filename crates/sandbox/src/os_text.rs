//! Puts paths, arguments and variables, which need not be UTF-8, into messages between Corral's processes.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A string where it can be, and otherwise a list of bytes, which is far slower to write and to read.
pub struct OsText<T = OsString>(pub T);

impl<T: AsRef<OsStr>> Serialize for OsText<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_ref().to_str() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.collect_seq(self.0.as_ref().as_bytes()),
        }
    }
}

impl<'de> Deserialize<'de> for OsText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Either).map(Self)
    }
}

struct Either;

impl<'de> Visitor<'de> for Either {
    type Value = OsString;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string or a list of bytes")
    }

    fn visit_str<E>(self, text: &str) -> Result<OsString, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<OsString, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(OsString::from_vec)
    }
}

/// For `#[serde(with)]`.
pub mod any_path {
    use std::path::{Path, PathBuf};

    use super::*;

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        OsText(path).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsText::deserialize(deserializer).map(|text| text.0.into())
    }
}

/// For `#[serde(with)]`.
pub mod any_words {
    use super::*;

    pub fn serialize<S: Serializer>(words: &[OsString], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(words.iter().map(OsText))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<OsString>, D::Error> {
        Ok(Vec::<OsText>::deserialize(deserializer)?.into_iter().map(|word| word.0).collect())
    }
}

/// For `#[serde(with)]`.
pub mod any_paths {
    use std::path::PathBuf;

    use super::*;

    pub fn serialize<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(paths.iter().map(OsText))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
        Ok(any_words::deserialize(deserializer)?.into_iter().map(PathBuf::from).collect())
    }
}

/// For `#[serde(with)]`, on a map of variables.
pub mod any_variables {
    use std::collections::BTreeMap;

    use super::*;

    type Variables = BTreeMap<OsString, OsString>;

    pub fn serialize<S: Serializer>(variables: &Variables, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(variables.iter().map(|(name, value)| (OsText(name), OsText(value))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Variables, D::Error> {
        let pairs = Vec::<(OsText, OsText)>::deserialize(deserializer)?;
        Ok(pairs.into_iter().map(|(name, value)| (name.0, value.0)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_as_they_were() {
        for (bytes, json) in [(&b"caf\xc3\xa9\n"[..], r#""café\n""#), (b"caf\xe9", "[99,97,102,233]"), (b"", r#""""#)]
        {
            assert_eq!(serde_json::to_string(&OsText(OsStr::from_bytes(bytes))).unwrap(), json);
            assert_eq!(serde_json::from_str::<OsText>(json).unwrap().0.as_bytes(), bytes);
        }
    }
}
