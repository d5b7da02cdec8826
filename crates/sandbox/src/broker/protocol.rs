//! What the file broker and its supervisor say to each other. The broker waits for each answer, and makes no other
//! change meanwhile.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::watch::Watch;
use crate::os_text::any_path;

/// From the broker.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Request {
        number: u64,
        caller: Program,
        request: Request,
    },
    /// The caller has been killed, so the request with this number needs no answer.
    Withdraw(u64),
    /// A program is about to listen on a socket.
    Listening,
}

/// Who made a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    pub thread: u32,
    /// The path of its executable.
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The first change to the host's files is about to be made. [`Order::Watch`] must come before the answer.
    Prepare,
    Change(Change),
    /// For [`Answer::Room`] in the store of old versions.
    Room {
        bytes: u64,
        is_expendable: bool,
    },
    /// May this file be changed, though its old version cannot be kept?
    GoWithout {
        #[serde(with = "any_path")]
        path: PathBuf,
        cause: String,
    },
    /// A file named `index` is being opened for reading. [`Answer::Install`] carries what to open in its place.
    ReadIndex(#[serde(with = "any_path")] PathBuf),
    /// Carries two files. The second is to get something of the first that names ids which the sandbox lacks.
    Copy(Ownership),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Ownership {
    Acl,
    Group,
    /// Both, as its content.
    Description,
}

/// Its paths are absolute, and lead through no symlink.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub operation: Operation,
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// The caller named it by a relative path that leaves one of the host's trees.
    pub climbs_out: bool,
    /// This is the second request for it, after [`Answer::Checkpoint`].
    pub is_after_checkpoint: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// Opens a new file for writing.
    Create,
    /// Opens a file that exists for writing.
    Write,
    Truncate,
    /// Changes its mode, owner, times or attributes.
    Metadata,
    /// Does that to a directory, in a way that may keep its owner from looking inside.
    MakeUnsearchable,
    MakeDirectory,
    /// Makes a named pipe, a socket or a link to a file that has no name.
    MakeNode,
    Symlink(#[serde(with = "any_path")] PathBuf),
    /// Gives the file at this other path a second name.
    Link(#[serde(with = "any_path")] PathBuf),
    /// Moves what is at this other path.
    Rename(#[serde(with = "any_path")] PathBuf),
    Exchange(#[serde(with = "any_path")] PathBuf),
    Remove,
    RemoveDirectory,
    /// A staged file is complete. The request carries it, sealed.
    Install,
}

/// From the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Watch(Watch),
    /// Carries the directory of the journal.
    Keep(Keeping),
    /// Carries a file. Each change adds its call's id and its path to that, each ended by a zero.
    List,
    /// Further changes belong to this tool call.
    Call(String),
    Answer(u64, Answer),
    /// One of the host's trees is about to be mounted writable, or to be covered. The broker closes the descriptor that
    /// this carries once it has heard.
    Tree {
        #[serde(with = "any_path")]
        path: PathBuf,
        is_writable: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Keeping {
    /// Sets this broker's entries apart from those of the session's others.
    pub broker: u32,
    /// Whose changes go into the journal. `None` is everybody's.
    pub threads: Option<Vec<u32>>,
    pub build_output: BuildOutput,
}

/// The directories whose content can be made again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildOutput {
    pub names: Vec<String>,
    /// Those with such a name that hold sources.
    pub except: BTreeSet<String>,
}

impl BuildOutput {
    /// The outermost one below `root` that `path` is in.
    pub fn around(&self, path: &Path, root: &Path) -> Option<PathBuf> {
        let mut directory = root.to_owned();
        // A branch may be called `build/x`.
        for name in path.parent()?.strip_prefix(root).ok()?.iter().take_while(|name| *name != ".git") {
            directory.push(name);
            if self.names.iter().any(|output| name == &**output) && !self.except.contains(&*directory.to_string_lossy())
            {
                return Some(directory);
            }
        }
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Allow,
    /// With this error number.
    Refuse(i32),
    /// The call succeeds, and changes nothing.
    Pretend,
    /// The caller gets a file in memory, which is complete when the caller closes it or, with `at_stat`, examines it.
    Stage {
        at_stat: bool,
    },
    /// Carries the content, mode and time for a new file that takes the path.
    Install,
    /// Bring the journal up to date, and ask again. With `keep_anew`, no earlier record covers a later change.
    Checkpoint {
        keep_anew: bool,
    },
    Room(u64),
}
