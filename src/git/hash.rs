//! The ids that git gives to objects.

use std::path::Path;

use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::git;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectFormat {
    Sha1,
    Sha256,
}

impl ObjectFormat {
    pub fn of_repository(git_dir: &Path) -> Self {
        let text = git::read(&git_dir.join("config")).unwrap_or_default();
        let entries = git::config::parse(&text).unwrap_or_default();
        let is_sha256 =
            entries.iter().any(|entry| entry.key.is("extensions", "objectformat") && entry.value == "sha256");
        if is_sha256 { Self::Sha256 } else { Self::Sha1 }
    }

    /// The length of an id in bytes.
    pub fn length(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }

    /// Whether `text` names an object. Git writes zeros for none.
    pub fn is_id(self, text: &str) -> bool {
        text.len() == 2 * self.length()
            && text.bytes().all(|digit| digit.is_ascii_hexdigit())
            && text.bytes().any(|digit| digit != b'0')
    }

    pub fn id_of_blob(self, content: &[u8]) -> String {
        self.id_of("blob", content)
    }

    pub fn id_of(self, kind: &str, content: &[u8]) -> String {
        hex::encode(self.digest(&[format!("{kind} {}\0", content.len()).as_bytes(), content].concat()))
    }

    pub fn digest(self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::Sha1 => Sha1::digest(bytes).to_vec(),
            Self::Sha256 => Sha256::digest(bytes).to_vec(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_blob_gets_the_id_that_git_gives_it() {
        let scratch = tempfile::tempdir().unwrap();
        for length in [0, 1000] {
            let content = vec![b'x'; length];
            std::fs::write(scratch.path().join("blob"), &content).unwrap();
            let mut git = Command::new("git");
            let output = git.args(["hash-object", "--no-filters", "blob"]).current_dir(&scratch).output().unwrap();
            assert_eq!(ObjectFormat::Sha1.id_of_blob(&content), String::from_utf8(output.stdout).unwrap().trim());
        }
    }
}
