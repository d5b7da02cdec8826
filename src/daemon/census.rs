//! Counts the values in a D-Bus message without building them. Once built, a byte in a variant takes over a hundred.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use zbus::{DynamicType, Message, Signature};

/// How many values the message's arguments hold at any depth, or `most` if that is fewer.
pub fn count(message: &Message, most: usize) -> usize {
    let body = message.body();
    let left = Cell::new(most);
    // What cannot be read here is not built later.
    let _ = body.data().deserialize_with_seed(Census { signature: body.signature(), left: &left });
    most - left.get()
}

#[derive(Clone, Copy)]
struct Census<'a> {
    signature: &'a Signature,
    left: &'a Cell<usize>,
}

impl DynamicType for Census<'_> {
    fn signature(&self) -> Signature {
        self.signature.clone()
    }
}

impl<'de> DeserializeSeed<'de> for Census<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.left.set(self.left.get().checked_sub(1).ok_or_else(|| D::Error::custom("too many values"))?);
        deserializer.deserialize_any(self)
    }
}

macro_rules! leaves {
    ($($visit:ident: $kind:ty),*) => {$(
        fn $visit<E>(self, _: $kind) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Census<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a D-Bus value")
    }

    leaves!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }
}
