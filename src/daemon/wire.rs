//! The names, errors and dictionaries of the D-Bus interface.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::{Map, Value};
use zbus::{ObjectPath, OwnedObjectPath, OwnedVariant, Signature, Type, Variant};

use super::turns::Turn;

pub const NAME: &str = "org.corrald.Host1";
pub const PATH: &str = "/org/corrald/Host1";
pub const SESSION_INTERFACE: &str = "org.corrald.Session1";
/// The system bus drops whoever sends a message of more than 32 MiB.
pub const LARGEST_REPLY: usize = 24 << 20;

/// An `a{sv}`, as a caller sent it.
pub type Fields = HashMap<String, OwnedVariant>;
/// An `a{sv}`, as the daemon sends it.
pub type Row = BTreeMap<String, Variant<'static>>;

#[derive(Debug, zbus::DBusError)]
#[zbus(prefix = "org.corrald.Error")]
pub enum Error {
    #[zbus(error)]
    Bus(zbus::Error),
    AccessDenied(String),
    InvalidArgs(String),
    InvalidPolicy(String),
    LaunchFailed(String),
    NotFound(String),
    NotRunning(String),
    QuotaExceeded(String),
    Refused(String),
    Failed(String),
}

impl Error {
    pub(super) fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }

    /// The message, without the error's name.
    pub fn message(&self) -> String {
        match self {
            Self::Bus(error) => error.to_string(),
            _ => zbus::DBusError::description(self).unwrap_or_default().to_owned(),
        }
    }
}

/// A session's id is hexadecimal, so it is a valid part of a path.
pub fn session_path(id: &str) -> OwnedObjectPath {
    ObjectPath::from_string_unchecked(format!("{PATH}/session/{id}")).into()
}

/// D-Bus strings cannot hold NUL, and a bus drops whoever sends one.
pub fn string(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// Turns a JSON object into a dictionary. What is null is left out, and what is nested becomes JSON text.
pub fn row(object: &Value) -> Row {
    let entry = |(name, value): (&String, &Value)| {
        let value = match value {
            Value::Null => return None,
            Value::Bool(value) => Variant::from(*value),
            Value::Number(number) => number.as_u64().map(Variant::from).or(number.as_f64().map(Variant::from))?,
            Value::String(text) => string(text).into(),
            nested => nested.to_string().into(),
        };
        Some((name.clone(), value))
    };
    object.as_object().into_iter().flatten().filter_map(entry).collect()
}

/// A reply that may be long. It keeps its turn until it has been sent, so that few are in memory at once.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Listing<T> {
    items: Vec<T>,
    #[serde(skip)]
    _turn: Option<Turn>,
}

impl<T> Listing<T> {
    pub fn new(items: Vec<T>, turn: Option<Turn>) -> Self {
        Self { items, _turn: turn }
    }
}

impl<T: Type> Type for Listing<T> {
    const SIGNATURE: &'static Signature = Vec::<T>::SIGNATURE;
}

/// Turns rows into a reply that the bus will carry, and keeps their order.
///
/// If some must be left out, they are those of the users who take the most room, and among these the highest in `rank`.
pub fn listing<T: Serialize, R: Ord>(rows: &[T], user: impl Fn(&T) -> &str, rank: impl Fn(usize, &T) -> R) -> Vec<Row> {
    /// More than the lengths, signature and padding of an entry, with a number as its value.
    const FRAME: usize = 32;
    let size = |row: &Row| -> usize {
        let text = |value: &Variant<'_>| if let Variant::Str(text) = value { text.len() } else { 0 };
        row.iter().map(|(name, value)| FRAME + name.len() + text(value)).sum()
    };
    let mut ranked: Vec<_> = rows.iter().enumerate().collect();
    ranked.sort_by_key(|(place, value)| rank(*place, value));
    let mut shares = HashMap::<&str, usize>::new();
    let mut measured = Vec::new();
    for (place, value) in ranked {
        let row = row(&serde_json::to_value(value).unwrap_or_default());
        let share = shares.entry(user(value)).or_default();
        *share += size(&row);
        measured.push((*share, place, row));
    }
    measured.sort_by_key(|(share, ..)| *share);
    let mut total = 0;
    measured.retain(|(.., row)| {
        total += size(row);
        total <= LARGEST_REPLY
    });
    measured.sort_by_key(|(_, place, _)| *place);
    measured.into_iter().map(|(.., row)| row).collect()
}

/// A descriptor, a structure or a dictionary whose keys are not text has no JSON form.
pub fn json(variant: &Variant<'_>) -> Option<Value> {
    Some(match variant {
        Variant::Bool(value) => (*value).into(),
        Variant::U8(value) => (*value).into(),
        Variant::I16(value) => (*value).into(),
        Variant::U16(value) => (*value).into(),
        Variant::I32(value) => (*value).into(),
        Variant::U32(value) => (*value).into(),
        Variant::I64(value) => (*value).into(),
        Variant::U64(value) => (*value).into(),
        Variant::F64(value) => (*value).into(),
        Variant::Str(text) => text.as_str().into(),
        Variant::ObjectPath(path) => path.as_str().into(),
        Variant::Variant(inner) => json(inner)?,
        Variant::Array(items) => items.iter().map(json).collect::<Option<_>>()?,
        Variant::Dict(entries) => entries
            .iter()
            .map(|(key, value)| Some((json(key)?.as_str()?.to_owned(), json(value)?)))
            .collect::<Option<Map<_, _>>>()?
            .into(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_that_is_too_long_loses_the_last_rows_of_its_largest_user() {
        let long = |number: u64| serde_json::json!({"user": "a", "n": number, "text": "x".repeat(1 << 20)});
        let rows: Vec<_> = (0..40).map(long).chain([serde_json::json!({"user": "b", "n": 40})]).collect();
        let listed = listing(&rows, |row| row["user"].as_str().unwrap(), |place, _| place);
        let kept: Vec<_> = listed.iter().filter_map(|row| json(&row["n"])).collect();
        assert_eq!(kept, (0..23).chain([40]).collect::<Vec<u64>>());
    }
}
