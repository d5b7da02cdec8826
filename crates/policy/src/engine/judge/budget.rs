//! Bounds the work that one call can cause beyond its own text.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;

use crate::shell::Script;

/// How many files may be looked for.
const MOST_FILES: usize = 32;
/// How many bytes of recipes and scripts may be analysed.
const MOST_BYTES: usize = 128 * 1024;
/// How many words they may expand to. Each may be a path to resolve.
const MOST_WORDS: usize = 8192;
/// A longer word counts as several.
const WORD_BYTES: usize = 64;
/// What a piece of shell text counts as before any of its words.
const WORDS_FOR_A_SCRIPT: usize = 8;

/// What has been spent on one call.
#[derive(Default)]
pub struct Budget {
    files: Cell<usize>,
    bytes: Cell<usize>,
    words: Cell<usize>,
    /// The tasks that have been looked into, by file and name.
    tasks: RefCell<foldhash::HashSet<(PathBuf, String)>>,
}

fn spend(spent: &Cell<usize>, amount: usize, most: usize) -> bool {
    spent.set(spent.get().saturating_add(amount));
    spent.get() <= most
}

impl Budget {
    pub fn is_spent(&self) -> bool {
        self.words.get() > MOST_WORDS
    }

    pub fn afford_file(&self) -> bool {
        spend(&self.files, 1, MOST_FILES)
    }

    pub fn afford_text(&self, text: &str) -> bool {
        !self.is_spent() && spend(&self.bytes, text.len(), MOST_BYTES)
    }

    pub fn afford(&self, script: &Script) -> bool {
        let mut count = WORDS_FOR_A_SCRIPT;
        for command in &script.commands {
            let targets = command.redirects.iter().map(|redirect| &redirect.target);
            let values = command.assignments.iter().map(|assignment| &assignment.value);
            for word in command.words.iter().chain(targets).chain(values).chain(&command.input) {
                count += word.guesses.iter().chain([&word.text]).map(|text| 1 + text.len() / WORD_BYTES).sum::<usize>();
            }
        }
        // Text that is past a limit has cost the most that any can.
        if script.gap.as_ref().is_some_and(|gap| gap.is_limit()) {
            count = usize::MAX;
        }
        spend(&self.words, count, MOST_WORDS)
    }

    /// Whether this is the first time that the call gets to the task.
    pub fn is_new_task(&self, file: PathBuf, name: String) -> bool {
        self.tasks.borrow_mut().insert((file, name))
    }
}
