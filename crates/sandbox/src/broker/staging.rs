//! Files whose content is judged before they appear.
//!
//! The job writes to a file in memory. Its descriptor has one of a few numbers whose `close` and `fstat` come to the
//! broker, which then seals it, has it judged, and installs its bytes as a new file.

use std::ffi::OsStr;
use std::fs::{File, FileTimes};
use std::io::{self, Seek};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::{Errno, Result};
use rustix::rand::{GetRandomFlags, getrandom};

use super::call::Open;
use super::caller::{Caller, errno, own};
use super::context::{Context, Reply, Verdict};
use super::protocol::{Change, Operation};
use super::resolve::Entry;
use super::versions::Effect;
use crate::sys::notify::Giving;

/// The highest numbers under the usual limit on open files.
pub const STAGING_NUMBERS: Range<i32> = 1020..1024;
/// How the name of a file that is being installed starts. No job may touch such a name.
pub const STAGED_PREFIX: &str = ".corral-staged-";
const NAME_IN_MEMORY: &str = "corral-staged";
/// A program that exits without closing leaves one behind.
const MOST_STAGED: usize = 64;

/// Puts a new file with the bytes, mode and time of `content` in the place of `name`. Returns it, open for reading.
pub fn install(directory: impl AsFd, name: &OsStr, mut content: &File) -> io::Result<File> {
    let mut random = [0; 8];
    getrandom(&mut random, GetRandomFlags::empty())?;
    let temporary = format!("{STAGED_PREFIX}{:x}", u64::from_ne_bytes(random));
    let create = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(&directory, &temporary, create, Mode::RUSR | Mode::WUSR)?);
    let mut fill = || {
        let wanted = content.metadata()?;
        content.rewind()?;
        io::copy(&mut content, &mut file)?;
        rustix::fs::fchmod(&file, Mode::RUSR | Mode::from_raw_mode(wanted.mode() & 0o777))?;
        file.set_times(FileTimes::new().set_modified(wanted.modified()?))?;
        let read = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let installed = rustix::fs::openat(&directory, &temporary, read, Mode::empty())?;
        rustix::fs::renameat(&directory, &temporary, &directory, name)?;
        Ok(installed.into())
    };
    fill().inspect_err(|_| _ = rustix::fs::unlinkat(&directory, &temporary, AtFlags::empty()))
}

struct Staged {
    content: File,
    inode: (u64, u64),
    path: PathBuf,
    at_stat: bool,
    close_on_exec: bool,
}

#[derive(Default)]
pub struct StagedFiles(Vec<Staged>);

impl StagedFiles {
    pub fn begin(
        &mut self,
        context: &Context,
        caller: Caller,
        entry: Entry,
        open: &Open,
        at_stat: bool,
    ) -> Result<Reply> {
        let number = STAGING_NUMBERS.into_iter().find(|number| self.is_free(caller, *number)).ok_or(Errno::MFILE)?;
        let mut content =
            File::from(rustix::fs::memfd_create(NAME_IN_MEMORY, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        let umask = rustix::process::umask(Mode::empty());
        rustix::fs::fchmod(
            &content,
            entry.found.map_or(open.mode - umask, |found| Mode::from_raw_mode(found.st_mode)),
        )?;
        if entry.found.is_some() && !open.flags.contains(OFlags::TRUNC) {
            io::copy(&mut File::from(entry.open(OFlags::RDONLY, Mode::empty())?), &mut content).map_err(errno)?;
            content.rewind().map_err(errno)?;
        }
        rustix::fs::fcntl_setfl(&content, open.flags & OFlags::APPEND)?;
        let close_on_exec = open.flags.contains(OFlags::CLOEXEC);
        let given = context.listener.give(caller.id, content.as_fd(), Giving::InPlaceOf(number), close_on_exec);
        // The caller's limit on open files is lower than that number.
        given.map_err(|_| Errno::MFILE)?;
        if self.0.len() == MOST_STAGED {
            self.0.remove(0);
        }
        let found = rustix::fs::fstat(&content)?;
        self.0.push(Staged { content, inode: (found.st_dev, found.st_ino), path: entry.path, at_stat, close_on_exec });
        Ok(Reply::Value(number.into()))
    }

    /// A `close` that we failed has left a refused file there, which its owner has forgotten.
    fn is_free(&self, caller: Caller, number: i32) -> bool {
        let Ok(file) = caller.descriptor(number) else { return true };
        let is_ours = |name: PathBuf| name.to_string_lossy().starts_with(&format!("/memfd:{NAME_IN_MEMORY} "));
        self.position(caller, number).is_none() && std::fs::read_link(own(&file)).is_ok_and(is_ours)
    }

    fn position(&self, caller: Caller, number: i32) -> Option<usize> {
        self.0.first()?;
        let found = rustix::fs::fstat(caller.descriptor(number).ok()?).ok()?;
        self.0.iter().position(|staged| staged.inode == (found.st_dev, found.st_ino))
    }

    pub fn on_close(&mut self, context: &mut Context, caller: Caller, number: i32) -> Result<Reply> {
        if let Some(position) = self.position(caller, number) {
            finish(context, caller, &self.0.remove(position))?;
        }
        Ok(Reply::LeaveToKernel)
    }

    /// Git examines a file that it has written, and puts the result in its index. So it must see the installed one.
    pub fn on_stat(&mut self, context: &mut Context, caller: Caller, number: i32) -> Result<Reply> {
        if let Some(position) = self.position(caller, number)
            && self.0[position].at_stat
        {
            let staged = self.0.remove(position);
            if let Ok(Some(installed)) = finish(context, caller, &staged) {
                let _ = context.listener.give(
                    caller.id,
                    installed.as_fd(),
                    Giving::InPlaceOf(number),
                    staged.close_on_exec,
                );
            }
        }
        Ok(Reply::LeaveToKernel)
    }
}

/// Returns the new file, if one was installed. From now on, a write to the staged file fails.
fn finish(context: &mut Context, caller: Caller, staged: &Staged) -> Result<Option<File>> {
    rustix::fs::fcntl_add_seals(&staged.content, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
    let entry = Entry::at(staged.path.clone())?;
    let change = Change {
        operation: Operation::Install,
        path: entry.path.clone(),
        climbs_out: false,
        is_after_checkpoint: false,
    };
    let Verdict::Allow = context.refer(caller, change, &[staged.content.as_fd()])? else { return Ok(None) };
    // Through the job's descriptor, another thread could move the position that we read from.
    let content = File::open(own(&staged.content)).map_err(errno)?;
    context
        .change(caller, &entry, Effect::Replace, || install(&entry.directory, entry.name(), &content).map_err(errno))
        .map(Some)
}
