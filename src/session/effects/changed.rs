//! Turns the brokers' list of changes into records of a bounded size.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, MemfdFlags, OFlags, fallocate, fcntl_setfl, memfd_create};

use super::super::log::Log;
use crate::audit::{Event, is_listed_in_git};
use crate::undo::BUILD_DIRECTORIES;

/// Past this many paths in a call, a directory of build output stands for all that is in it.
const MOST_OF_BUILDS: usize = 100;
/// Past this many, the root stands for any other path.
const MOST_PATHS: usize = 20_000;
/// Redaction would cut a longer list.
const BYTES_IN_A_RECORD: usize = 8 << 10;

#[derive(Default)]
pub struct Changed {
    /// With a slash. It may itself be in a directory that is named like build output.
    workspace: String,
    /// The brokers add a call's id and a path to it, each ended by a zero. Unlike a message, that never waits for us.
    list: OnceCell<File>,
    read: Cell<u64>,
    /// The latest call, and its paths so far.
    known: RefCell<(String, HashSet<String>)>,
    unrecorded: RefCell<Vec<(String, Vec<String>)>>,
}

impl Changed {
    pub fn new(workspace: &std::path::Path) -> Self {
        Self { workspace: format!("{}/", workspace.display()), ..Self::default() }
    }

    pub fn list(&self) -> io::Result<&File> {
        if let Some(list) = self.list.get() {
            return Ok(list);
        }
        let list = memfd_create("changed", MemfdFlags::CLOEXEC)?;
        fcntl_setfl(&list, OFlags::APPEND)?;
        Ok(self.list.get_or_init(|| list.into()))
    }

    pub(super) fn take_in(&self) -> Option<()> {
        let list = self.list.get()?;
        let mut bytes = vec![0; (list.metadata().ok()?.len() - self.read.get()) as usize];
        list.read_exact_at(&mut bytes, self.read.get()).ok()?;
        let mut parts = bytes.split_inclusive(|byte| *byte == 0).map_while(|part| part.strip_suffix(&[0]));
        while let Some((call, path)) = parts.next().zip(parts.next()) {
            self.read.set(self.read.get() + (call.len() + path.len() + 2) as u64);
            self.add(&String::from_utf8_lossy(call), &String::from_utf8_lossy(path));
        }
        fallocate(list, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, self.read.get()).ok()
    }

    fn add(&self, call: &str, path: &str) {
        let (latest, known) = &mut *self.known.borrow_mut();
        if latest != call {
            (*latest, *known) = (call.into(), HashSet::new());
        }
        let path = standing_for(path, &self.workspace, known.len());
        if known.insert(path.into()) {
            let mut unrecorded = self.unrecorded.borrow_mut();
            match unrecorded.last_mut() {
                Some((last, paths)) if last == call => paths.push(path.into()),
                _ => unrecorded.push((call.into(), vec![path.into()])),
            }
        }
    }

    pub(super) fn record(&self, log: &Log) {
        self.take_in();
        for (call, mut rest) in self.unrecorded.take() {
            while !rest.is_empty() {
                let paths = take_some(&mut rest);
                log.note(&Event::Changed { tool_use_id: Some(call.clone()).filter(|id| !id.is_empty()), paths });
            }
        }
    }
}

fn take_some(paths: &mut Vec<String>) -> Vec<String> {
    let (mut count, mut bytes) = (0, 0);
    while count < paths.len() && bytes < BYTES_IN_A_RECORD {
        bytes += paths[count].len();
        count += 1;
    }
    paths.drain(..count).collect()
}

/// `path`, or a directory that it is in, with a slash. The call has `so_far` others.
fn standing_for<'a>(path: &'a str, workspace: &str, so_far: usize) -> &'a str {
    if so_far >= MOST_PATHS {
        return "/";
    }
    if let Some((top, inside)) = path.split_once("/.git/") {
        return if is_listed_in_git(inside) { path } else { &path[..top.len() + "/.git/".len()] };
    }
    let mut directories =
        path.match_indices('/').map(|(place, _)| &path[..=place]).filter(|it| !workspace.starts_with(it));
    let is_output = |directory: &&str| BUILD_DIRECTORIES.contains(&directory.rsplit('/').nth(1).unwrap_or_default());
    if so_far >= MOST_OF_BUILDS { directories.find(is_output).unwrap_or(path) } else { path }
}
