//! The ids that git gives to objects.

use std::path::Path;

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
        let object = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
        match self {
            Self::Sha1 => sha1(object),
            Self::Sha256 => hex::encode(Sha256::digest(object)),
        }
    }
}

/// SHA-1, as in RFC 3174. It only ever tells whether one of the user's own files is what their index says.
fn sha1(mut message: Vec<u8>) -> String {
    let bits = message.len() as u64 * 8;
    message.push(0x80);
    message.resize((message.len() + 8).next_multiple_of(64) - 8, 0);
    message.extend(bits.to_be_bytes());

    let mut state: [u32; 5] = [0x6745_2301, 0xefcd_ab89, 0x98ba_dcfe, 0x1032_5476, 0xc3d2_e1f0];
    for block in message.as_chunks::<64>().0 {
        let mut words = [0; 80];
        for (word, bytes) in words.iter_mut().zip(block.as_chunks::<4>().0) {
            *word = u32::from_be_bytes(*bytes);
        }
        for round in 16..80 {
            words[round] = (words[round - 3] ^ words[round - 8] ^ words[round - 14] ^ words[round - 16]).rotate_left(1);
        }
        let [mut a, mut b, mut c, mut d, mut e] = state;
        for (round, word) in words.into_iter().enumerate() {
            let (mixed, constant) = match round {
                0..20 => ((b & c) | (!b & d), 0x5a82_7999),
                20..40 => (b ^ c ^ d, 0x6ed9_eba1),
                40..60 => ((b & c) | (b & d) | (c & d), 0x8f1b_bcdc),
                _ => (b ^ c ^ d, 0xca62_c1d6),
            };
            let next = a.rotate_left(5).wrapping_add(mixed).wrapping_add(e).wrapping_add(constant).wrapping_add(word);
            [a, b, c, d, e] = [next, a, b.rotate_left(30), c, d];
        }
        for (sum, part) in state.iter_mut().zip([a, b, c, d, e]) {
            *sum = sum.wrapping_add(part);
        }
    }
    hex::encode(state.map(u32::to_be_bytes).as_flattened())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_blob_gets_the_id_that_git_gives_it_at_every_boundary_of_a_block() {
        let scratch = tempfile::tempdir().unwrap();
        for length in [0, 47, 48, 55, 56, 57, 1000] {
            let content = vec![b'x'; length];
            std::fs::write(scratch.path().join("blob"), &content).unwrap();
            let mut git = Command::new("git");
            let output = git.args(["hash-object", "--no-filters", "blob"]).current_dir(&scratch).output().unwrap();
            assert_eq!(ObjectFormat::Sha1.id_of_blob(&content), String::from_utf8(output.stdout).unwrap().trim());
        }
    }
}
