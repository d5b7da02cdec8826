//! What a person has allowed: for one session, or in a project for good. The latter is a policy file in Corral's state,
//! which no sandbox sees.

use std::path::PathBuf;

use toml::{Table, Value};

use super::{LayerReader, Project, Standing};
use crate::claude::mapping::Mapped;
use crate::policy::{Allowance, AllowanceKind, Error, Places, Source};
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

    fn read(&self) -> Result<Table, Error> {
        let text = Source::found(&self.path)?.map(|file| file.text).unwrap_or("version = 1".into());
        text.parse().map_err(|error| self.failed(error))
    }

    pub fn list(&self) -> Result<Vec<Allowance>, Error> {
        let file = Value::from(self.read()?);
        let mut all = Vec::new();
        for kind in AllowanceKind::ALL {
            let list = kind.key().split('.').try_fold(&file, |table, name| table.get(name));
            for entry in list.and_then(Value::as_array).into_iter().flatten() {
                all.push(Allowance::new(kind, entry.as_str().map_or_else(|| entry.to_string(), str::to_owned)));
            }
        }
        Ok(all)
    }

    /// Adds or removes it. Returns whether it was there before.
    pub fn set(&self, allowance: &Allowance, is_allowed: bool) -> Result<bool, Error> {
        let _lock = lock(&self.path).map_err(|error| self.failed(error))?;
        let mut file = self.read()?;
        let key = allowance.kind.key();
        let (section, name) = key.split_once('.').unwrap_or_default();
        let section = file.entry(section).or_insert(Table::new().into()).as_table_mut();
        let list = section.and_then(|section| section.entry(name).or_insert(Value::Array(Vec::new())).as_array_mut());
        let list = list.ok_or_else(|| self.failed(format!("{key} is not a list")).remedy("correct it"))?;
        let was_there = list.extract_if(.., |entry| *entry == allowance.entry()).count() > 0;
        if is_allowed {
            list.push(allowance.entry());
        }
        if was_there != is_allowed {
            let changed = Source { name: self.path.display().to_string(), path: None, text: file.to_string() };
            changed.parse()?;
            save(&self.path, changed.text.as_bytes()).map_err(|error| self.failed(error))?;
        }
        Ok(was_there)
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

    pub(super) fn allowed_for_session(&mut self) -> Result<(), Error> {
        for allowance in &self.history.allowed {
            self.stack.push_request(allowance.layer()?);
        }
        Ok(())
    }
}
