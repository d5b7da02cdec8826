//! What a person has allowed in a project for good. It is a policy file in Corral's state, which no sandbox sees.

use std::path::PathBuf;

use toml::{Table, Value};

use super::{LayerReader, Project, Standing};
use crate::claude::mapping::Mapped;
use crate::policy::{Error, Places, Source};
use crate::saving::{lock, save};

pub struct Remembered {
    pub path: PathBuf,
}

impl Remembered {
    pub fn of(places: &Places) -> Self {
        let root = Project::of(places).root;
        Self { path: places.state_entry("allowed", root.as_os_str().as_encoded_bytes()).with_extension("toml") }
    }

    fn failed(&self, cause: impl ToString) -> Error {
        Error::new(self.path.display(), cause.to_string())
    }

    /// Changes the list that a key such as `permissions.allow` names.
    pub fn change(&self, key: &str, change: impl FnOnce(&mut Vec<Value>)) -> Result<(), Error> {
        let _lock = lock(&self.path).map_err(|error| self.failed(error))?;
        let text = Source::found(&self.path)?.map(|file| file.text).unwrap_or("version = 1".into());
        let mut file: Table = text.parse().map_err(|error| self.failed(error))?;
        let (section, name) = key.split_once('.').unwrap_or_default();
        let section = file.entry(section).or_insert(Table::new().into()).as_table_mut();
        let list = section.and_then(|section| section.entry(name).or_insert(Value::Array(Vec::new())).as_array_mut());
        change(list.ok_or_else(|| self.failed(format!("{key} is not a list")).remedy("correct it"))?);
        let changed = Source { name: self.path.display().to_string(), path: None, text: file.to_string() };
        changed.parse()?;
        save(&self.path, changed.text.as_bytes()).map_err(|error| self.failed(error))
    }

    pub fn add(&self, key: &str, entry: Value) -> Result<(), Error> {
        self.change(key, |list| {
            if !list.contains(&entry) {
                list.push(entry);
            }
        })
    }
}

impl LayerReader<'_> {
    pub(super) fn remembered(&mut self) -> Result<(), Error> {
        let path = Remembered::of(self.places).path;
        self.history.own.push(path.clone());
        if let Some(file) = self.text_of(&path, Source::found)? {
            self.push(Mapped::from(file.parse()?), Standing::User);
        }
        Ok(())
    }
}
