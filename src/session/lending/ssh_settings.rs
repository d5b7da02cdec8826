//! Makes sure that the user's ssh, which runs outside, reads and runs nothing that a job could have written.

use std::path::{Path, PathBuf};

use super::ssh_lines::{Lead, leads};
use crate::git;
use crate::session::outside::Outside;

const MOST_FILES: usize = 256;

/// The files that a pattern could match. A part with a glob or a variable stands for every name there.
fn candidates(outside: &Outside<'_>, pattern: &Path) -> Result<Vec<PathBuf>, String> {
    let mut found = vec![PathBuf::new()];
    for part in pattern {
        if !part.to_string_lossy().contains(['*', '?', '[', '%', '$']) {
            found.iter_mut().for_each(|path| path.push(part));
            continue;
        }
        for directory in std::mem::take(&mut found) {
            outside.check_path(&directory)?;
            found.extend(std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    Ok(found)
}

/// Checks every file of settings, with those that they include. `line` is the user's command for ssh.
pub fn check_files(outside: &Outside<'_>, home: &Path, line: &str) -> Result<(), String> {
    let (own, systems) = (home.join(".ssh"), Path::new("/etc/ssh"));
    let placed = |word: &str, directory: &Path| {
        let word = word.trim_matches(['"', '\'']);
        outside.in_home(word).unwrap_or_else(|| directory.join(word))
    };
    let mut pending = vec![(own.join("config"), &*own), (systems.join("ssh_config"), systems)];
    for named in line.split(" -F").skip(1).filter_map(|rest| rest.split_whitespace().next()) {
        pending.push((placed(named, Path::new("/")), &own));
    }
    for _ in 0..MOST_FILES {
        let Some((file, directory)) = pending.pop() else { return Ok(()) };
        outside.check_path(&file)?;
        for lead in leads(&String::from_utf8_lossy(&git::read(&file).unwrap_or_default())) {
            match lead {
                Lead::Command(line) => outside.check(line)?,
                Lead::Include(pattern) => {
                    let included = candidates(outside, &placed(pattern, directory))?;
                    pending.extend(included.into_iter().map(|file| (file, directory)));
                }
            }
        }
    }
    Err(format!("its settings include more than the limit of {MOST_FILES} files"))
}
