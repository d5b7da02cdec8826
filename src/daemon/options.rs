//! Reads the `a{sv}` of a launch.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use zbus::Variant;

use super::{Error, Fields, wire};
use crate::printing::abridged;

#[derive(Default)]
pub struct Options {
    /// Standard input, output and error, or none of them.
    pub streams: Vec<OwnedFd>,
    /// The channel on which `corral` sends its request and its signals.
    pub control: Option<OwnedFd>,
    pub env: BTreeMap<String, String>,
    /// The options that are not about how the process starts.
    pub rest: Map<String, Value>,
}

fn wrong_type(name: &str) -> Error {
    Error::InvalidArgs(format!("the option `{}` has a value of the wrong type; see docs/dbus.md", abridged(name, 80)))
}

impl Options {
    pub fn read(mut fields: Fields) -> Result<Self, Error> {
        let mut descriptor = |name: &str| {
            let take = |value: zbus::OwnedVariant| match &*value {
                Variant::Fd(descriptor) => descriptor.as_fd().try_clone_to_owned().map_err(Error::failed),
                _ => Err(wrong_type(name)),
            };
            fields.remove(name).map(take)
        };
        let control = descriptor("control").transpose()?;
        let streams =
            ["stdin", "stdout", "stderr"].into_iter().filter_map(descriptor).collect::<Result<Vec<_>, _>>()?;
        if ![0, 3].contains(&streams.len()) {
            return Err(Error::InvalidArgs("the options `stdin`, `stdout` and `stderr` go together".into()));
        }
        let as_json = |(name, value): (String, zbus::OwnedVariant)| match wire::json(&value) {
            Some(value) => Ok((name, value)),
            None => Err(wrong_type(&name)),
        };
        let rest = fields.into_iter().map(as_json).collect::<Result<_, _>>()?;
        let mut options = Self { streams, control, rest, env: BTreeMap::new() };
        options.env = options.take("env")?;
        Ok(options)
    }

    pub fn take<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T, Error> {
        self.rest.remove(name).map_or(Ok(T::default()), serde_json::from_value).map_err(|_| wrong_type(name))
    }
}
