//! Remembers the exact content of the workspace files that the user has trusted.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Error, Places, Source};

/// One workspace's record, kept under the user's state directory, which no sandbox shows.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Trust {
    version: u32,
    /// For a person who reads the record. The record's own name is what ties it to the workspace.
    workspace: String,
    /// The SHA-256 of each file, by its path.
    files: BTreeMap<String, String>,
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn directory(places: &Places) -> PathBuf {
    places.state_dir.join("trust")
}

impl Trust {
    /// Where the record of `workspace` is kept.
    pub fn path(places: &Places, workspace: &Path) -> PathBuf {
        directory(places).join(format!("{}.json", sha256(workspace.as_os_str().as_bytes())))
    }

    /// Whether `file`, which belongs to the directory `owner`, was trusted there or in the workspace.
    pub fn covers(places: &Places, owner: &Path, file: &Source) -> Result<bool, Error> {
        Ok(Self::load(places, &places.cwd)?.holds(file)
            || (owner != places.cwd && Self::load(places, owner)?.holds(file)))
    }

    fn load(places: &Places, workspace: &Path) -> Result<Self, Error> {
        let Some(record) = Source::found(&Self::path(places, workspace))? else { return Ok(Self::default()) };
        serde_json::from_str(&record.text).map_err(|error| {
            Error::new(&record.name, format!("the trust record is damaged: {error}"))
                .remedy("run `corral trust --revoke`")
        })
    }

    fn holds(&self, file: &Source) -> bool {
        self.files.get(&file.name).is_some_and(|digest| *digest == sha256(file.text.as_bytes()))
    }

    /// Trusts `files` as they were read, and no others, in the workspace.
    pub fn record<'a>(places: &Places, files: impl IntoIterator<Item = &'a Source>) -> Result<(), Error> {
        let files = files.into_iter().map(|file| (file.name.clone(), sha256(file.text.as_bytes()))).collect();
        let record = Self { version: 1, workspace: places.cwd.display().to_string(), files };
        record.save(places).map_err(|error| {
            Error::new(directory(places).display(), format!("cannot be written: {error}"))
                .remedy("check its permissions, or set XDG_STATE_HOME")
        })
    }

    fn save(&self, places: &Places) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(directory(places))?;
        let mut draft = tempfile::NamedTempFile::new_in(directory(places))?;
        draft.write_all(&serde_json::to_vec_pretty(self)?)?;
        draft.as_file().sync_all()?;
        draft.persist(Self::path(places, &places.cwd))?;
        Ok(())
    }
}
