//! Remembers what the user chooses in the terminal UI, such as `/model`. Their own settings file is never written.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::policy::Places;
use crate::saving::save;

/// None of these names a program, a file or an address.
const KEYS: &str = "model effortLevel alwaysThinkingEnabled fastMode theme editorMode outputStyle language verbose viewMode \
    tui autoCompactEnabled autoScrollEnabled spinnerTipsEnabled syntaxHighlightingDisabled prefersReducedMotion \
    showTurnDuration showMessageTimestamps showThinkingSummaries terminalProgressBarEnabled promptSuggestionEnabled \
    maxProseWidth timeFormat respectGitignore";
const SETTINGS: &str = "settings.json";

fn read(path: &Path) -> Option<Map<String, Value>> {
    serde_json::from_slice(&crate::git::read(path).filter(|_| !path.is_symlink())?).ok()
}

fn write(path: &Path, content: &Value) -> io::Result<()> {
    save(path, content.to_string().as_bytes())
}

pub struct Preferences {
    /// Each choice, with the user's own setting that it was made over.
    store: PathBuf,
    /// The CLI's private state.
    state: PathBuf,
    users: Value,
    /// The policy permits every model.
    chooses_model: bool,
}

impl Preferences {
    pub fn new(places: &Places, state: &Path, users: Value, chooses_model: bool) -> Self {
        let store = places.state_entry("preferences", places.claude_dir().as_os_str().as_encoded_bytes());
        Self { store, state: state.into(), users, chooses_model }
    }

    /// What the CLI's file held when it was last looked at. No sandbox sees it.
    fn last_seen(&self) -> PathBuf {
        self.state.with_file_name(SETTINGS)
    }

    /// The user's settings with the choices. One that they have since changed outside wins.
    pub fn settings(&self) -> Value {
        let mut settings = self.users.as_object().cloned().unwrap_or_default();
        for (key, choice) in read(&self.store).unwrap_or_default() {
            if choice["over"] == self.users[&key] && (key != "model" || self.chooses_model) {
                settings.insert(key, choice["value"].clone());
            }
        }
        settings.retain(|_, value| !value.is_null());
        settings.into()
    }

    /// Gives the CLI a file that it can change.
    pub fn hand_out(&self) -> io::Result<()> {
        let settings = self.settings();
        write(&self.state.join(SETTINGS), &settings)?;
        write(&self.last_seen(), &settings)
    }

    /// Stores the choices that the CLI has made in that file.
    pub fn collect(&self) -> io::Result<()> {
        let before = read(&self.last_seen()).unwrap_or_default();
        let now = read(&self.state.join(SETTINGS)).unwrap_or_else(|| before.clone());
        let stored = read(&self.store).unwrap_or_default();
        let mut choices = stored.clone();
        choices.retain(|key, choice| choice["over"] == self.users[key]);
        for key in KEYS.split_whitespace().filter(|key| now.get(*key) != before.get(*key)) {
            choices.insert(key.into(), json!({"over": self.users[key], "value": now.get(key)}));
        }
        if choices != stored {
            write(&self.store, &choices.into())?;
        }
        if now != before {
            write(&self.last_seen(), &now.into())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::scratch::Scratch;

    #[test]
    fn only_a_preference_is_kept_and_only_until_the_user_changes_it_outside() {
        let scratch = Scratch::new();
        let state = scratch.places.home.join("agent");
        let over = |model| Preferences::new(&scratch.places, &state, json!({"model": model, "theme": "dark"}), true);
        over("a").hand_out().unwrap();
        write(&state.join(SETTINGS), &json!({"model": "b", "statusLine": {"command": "x"}})).unwrap();
        over("a").collect().unwrap();
        assert_eq!([over("a").settings(), over("c").settings()], [json!({"model": "b"}), json!({"model": "c"})]);
        over("c").collect().unwrap();
        assert_eq!(over("a").settings()["model"], "a");
    }
}
