//! Learns what an agent CLI can do from its executable, which is searched once for each version.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::claude::managed::SKILL_COMMAND_EVENT;
use crate::policy::{FileStamp, Places};
use crate::saving::save;

pub fn announces_skill_commands(executable: &Path, places: &Places) -> bool {
    let note = places.state_entry("cli", executable.as_os_str().as_encoded_bytes());
    let found_in = serde_json::to_vec(&FileStamp::of(executable)).unwrap_or_default();
    if std::fs::read(&note).is_ok_and(|noted| noted == found_in) {
        return true;
    }
    let has_it = File::open(executable).and_then(|file| holds(file, SKILL_COMMAND_EVENT.as_bytes())).unwrap_or(false);
    if has_it {
        // Without the note, the next launch searches again.
        let _ = save(&note, &found_in);
    }
    has_it
}

const PIECE: u64 = 256 << 10;

fn holds(mut file: impl Read, word: &[u8]) -> io::Result<bool> {
    let mut window = Vec::new();
    while file.by_ref().take(PIECE).read_to_end(&mut window)? > 0 {
        if memchr::memmem::find(&window, word).is_some() {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(word.len()));
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_found_across_two_pieces() {
        let text = [&vec![0; PIECE as usize - 2][..], b"word"].concat();
        assert!(holds(&text[..], b"word").unwrap() && !holds(&text[..], b"words").unwrap());
    }
}
