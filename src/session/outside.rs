//! Runs the user's own programs outside the sandbox: helpers, ssh and signers. None gets a program, a script,
//! a `PATH` entry or a working directory from where a job can write.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::paths::resolve_with_links;
use crate::planner::setup::{Finder, is_program, read_script};
use crate::policy::{Places, Policy};
use crate::printing::abridged;
use crate::sys;

/// It may wait for a person to unlock a key.
const PATIENCE: Duration = Duration::from_secs(120);
/// Of git's variables, only these say nothing about a repository.
const GITS_KEPT: [&str; 3] = ["GIT_ASKPASS", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];

pub struct Outside<'a> {
    finder: Finder<'a>,
    places: &'a Places,
}

impl<'a> Outside<'a> {
    pub fn new(policy: &'a Policy, places: &'a Places) -> Self {
        Self { finder: Finder::new(policy, places, ""), places }
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.finder.a_job_could_write(path) || path.starts_with(&self.places.state_dir)
    }

    /// Whether a job could have made a link on the way to `path`.
    pub fn could_redirect(&self, path: &Path) -> bool {
        resolve_with_links(path).1.iter().any(|link| self.is_writable(link))
    }

    pub fn could_write(&self, path: &Path) -> bool {
        let (real, links) = resolve_with_links(path);
        links.iter().chain([&real]).any(|name| self.is_writable(name))
    }

    fn search_path(&self) -> Vec<PathBuf> {
        let listed = self.places.variable("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref());
        std::env::split_paths(listed).filter(|entry| entry.is_absolute() && !self.could_write(entry)).collect()
    }

    /// The path that a word spells from the home, as a shell or ssh would read it.
    pub fn in_home(&self, word: &str) -> Option<PathBuf> {
        let rest = ["~/", "$HOME/", "${HOME}/", "%d/"].iter().find_map(|start| word.strip_prefix(start))?;
        Some(self.places.home.join(rest))
    }

    fn spelled_paths(&self, text: &str) -> Vec<PathBuf> {
        words(text)
            .filter_map(|word| self.in_home(word).or_else(|| word.starts_with('/').then(|| word.into())))
            .collect()
    }

    /// Refuses a line of the user's settings that names a file or a program which a job could have written.
    pub fn check(&self, text: &str) -> Result<(), String> {
        let mut paths = self.spelled_paths(text);
        let search_path = self.search_path();
        for name in words(text).filter(|word| !word.contains('/')) {
            paths.extend(search_path.iter().map(|directory| directory.join(name)).find(|path| is_program(path)));
        }
        for script in paths.clone().iter().filter(|path| is_program(path)).filter_map(|path| read_script(path)) {
            paths.extend(self.spelled_paths(script.lines().next().unwrap_or_default()));
        }
        paths.iter().try_for_each(|path| self.check_path(path))
    }

    pub fn check_path(&self, path: &Path) -> Result<(), String> {
        if self.could_write(path) {
            let path = path.display();
            return Err(format!(
                "a job could have written {path}, so it is not used outside the sandbox. Move it elsewhere"
            ));
        }
        Ok(())
    }

    /// The command has no terminal, and is killed when it is dropped.
    pub fn command(&self, words: &[&str]) -> Result<Command, String> {
        let mut program = self.program(words)?;
        sys::detach(program.env("GIT_TERMINAL_PROMPT", "0"));
        let mut command = Command::from(program);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        Ok(command)
    }

    /// It starts at the root.
    pub fn program(&self, words: &[&str]) -> Result<std::process::Command, String> {
        let (program, arguments) = words.split_first().ok_or("no program is named")?;
        self.check(&words.join(" "))?;
        let in_home =
            |word: &str| word.strip_prefix("~/").map_or_else(|| word.into(), |rest| self.places.home.join(rest));
        // A path may have blanks in it.
        for path in words.iter().map(|word| in_home(word)).filter(|path| path.is_absolute()) {
            self.check_path(&path)?;
        }
        let mut command = std::process::Command::new(in_home(program));
        command.args(arguments.iter().map(|word| in_home(word))).current_dir("/").env_clear();
        for (name, value) in &self.places.env {
            let is_gits = name.as_encoded_bytes().starts_with(b"GIT_") && !GITS_KEPT.iter().any(|kept| name == kept);
            if !is_gits && !self.spelled_paths(&value.to_string_lossy()).iter().any(|path| self.could_write(path)) {
                command.env(name, value);
            }
        }
        command.env("PATH", std::env::join_paths(self.search_path()).unwrap_or_default());
        Ok(command)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\"'`=:;,()<>|&!".contains(c)).filter(|word| !word.is_empty())
}

/// What a program prints when it is given `input`. The error has nothing of that, or of its complaints.
pub async fn output(mut command: Command, input: &[u8]) -> Result<Vec<u8>, String> {
    let name = abridged(&command.as_std().get_program().to_string_lossy(), 100);
    let mut child = command.stdin(Stdio::piped()).spawn().map_err(|error| format!("cannot run {name}: {error}"))?;
    let stdin = child.stdin.take();
    let feed = async { stdin?.write_all(input).await.ok() };
    let run = async { tokio::join!(feed, child.wait_with_output()).1 };
    match tokio::time::timeout(PATIENCE, run).await {
        Ok(Ok(output)) if output.status.success() => Ok(output.stdout),
        Ok(Ok(output)) => Err(format!("{name} failed ({}). Run it yourself to see why", output.status)),
        Ok(Err(error)) => Err(format!("cannot run {name}: {error}")),
        Err(_) => Err(format!("{name} gave no answer in {} seconds", PATIENCE.as_secs())),
    }
}
