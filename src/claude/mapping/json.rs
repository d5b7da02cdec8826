//! JSON values that know their key and their place in the text, so that settings have origins as policies do.

use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// One value in a JSON text.
#[derive(Clone)]
pub struct Node<'a> {
    /// The keys that lead to it, abridged and joined by dots.
    pub key: String,
    raw: &'a RawValue,
    whole: &'a str,
}

impl<'a> Node<'a> {
    pub fn root(text: &'a str) -> serde_json::Result<Self> {
        Ok(Self { key: String::new(), raw: serde_json::from_str(text)?, whole: text })
    }

    pub fn span(&self) -> Range<usize> {
        let start = self.raw.get().as_ptr().addr() - self.whole.as_ptr().addr();
        start..start + self.raw.get().len()
    }

    pub fn get<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.raw.get()).ok()
    }

    pub fn is_null(&self) -> bool {
        self.raw.get() == "null"
    }

    /// Whether it asks for nothing: `false`, `null` or an empty list.
    pub fn is_off(&self) -> bool {
        self.is_null() || self.raw.get() == "false" || self.get::<[(); 0]>().is_some()
    }

    /// An object's members in order, without the null ones. A repeated key is kept, so that no denial is lost.
    pub fn members(&self) -> Option<Vec<(String, Self)>> {
        let Members(members) = serde_json::from_str(self.raw.get()).ok()?;
        let member = |(name, raw): (String, &'a RawValue)| {
            // Everything below it carries a copy.
            let shown = crate::printing::abridged(&name, 80);
            let key = if self.key.is_empty() { shown } else { format!("{}.{shown}", self.key) };
            (name, Self { key, raw, whole: self.whole })
        };
        Some(members.into_iter().map(member).filter(|(_, node)| !node.is_null()).collect())
    }

    pub fn member(&self, name: &str) -> Option<Self> {
        self.members()?.into_iter().rev().find(|(found, _)| found == name).map(|(_, node)| node)
    }

    /// A list's items. Anything else is taken as a list of one.
    pub fn items(&self) -> Vec<Self> {
        let items: Vec<&RawValue> = serde_json::from_str(self.raw.get()).unwrap_or_else(|_| vec![self.raw]);
        items.into_iter().map(|raw| Self { key: self.key.clone(), raw, whole: self.whole }).collect()
    }
}

impl fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::printing::abridged(self.raw.get(), 120))
    }
}

struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
