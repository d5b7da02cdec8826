//! Says which repository and commit a directory is a checkout of.

use std::path::Path;

use super::address::Address;
use super::{Repository, config, read};

pub struct Checkout {
    /// The host and path of its first remote, or else its top directory.
    pub repository: String,
    pub commit: Option<String>,
}

impl Checkout {
    pub fn at(top: &Path) -> Option<Self> {
        let found = Repository::at(&top.join(".git"))?;
        let entries = read(&found.common_dir.join("config")).and_then(|text| config::parse(&text)).unwrap_or_default();
        let remotes = || entries.iter().filter(|entry| entry.key.is("remote", "url"));
        let remote = remotes().find(|entry| entry.key.subsection.as_deref() == Some("origin")).or(remotes().next());
        let address = remote.and_then(|entry| Address::parse(&entry.value));
        let named = address.map(|address| format!("{}/{}", address.host, address.repository()));
        Some(Self { repository: named.unwrap_or_else(|| top.display().to_string()), commit: commit(&found) })
    }
}

fn commit(repository: &Repository) -> Option<String> {
    let text = |path: &Path| String::from_utf8(read(path)?).ok();
    let head = text(&repository.git_dir.join("HEAD"))?;
    let id = match head.trim_end().strip_prefix("ref: ") {
        Some(name) => text(&repository.common_dir.join(name)).or_else(|| {
            let packed = text(&repository.common_dir.join("packed-refs"))?;
            packed.lines().find_map(|line| line.split_once(' ').filter(|(_, of)| *of == name)).map(|(id, _)| id.into())
        })?,
        None => head,
    };
    let id = id.trim_end();
    ([40, 64].contains(&id.len()) && id.bytes().all(|digit| digit.is_ascii_hexdigit())).then(|| id.to_owned())
}
