//! Keeps a project's conversations where plain Claude Code does, so that either can resume them.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags};

use crate::paths::resolve_with_links;
use crate::planner::setup::Finder;
use crate::policy::{Places, Policy};

pub const MEMORY: &str = "memory";
/// The CLI shortens a longer name, by a hash of its own.
const LONGEST_NAME: usize = 200;

/// Where the CLI keeps what belongs to `directory`, below its state.
pub fn project_path(directory: &Path) -> Option<PathBuf> {
    let plain = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    let name: String = directory.to_str()?.encode_utf16().map(plain).collect();
    (name.len() <= LONGEST_NAME).then(|| Path::new("projects").join(name))
}

/// Where plain Claude Code keeps what belongs to `directory`, free of symlinks, or why a session may not use that.
pub fn users_own(policy: &Policy, places: &Places, directory: &Path, part: &str) -> Result<PathBuf, String> {
    let project = project_path(directory).ok_or("the workspace's path is too long")?;
    if places.variable("CLAUDE_CODE_PROJECT_DIR_NAME").is_some() {
        return Err("CLAUDE_CODE_PROJECT_DIR_NAME is set".into());
    }
    shared(policy, places, &project.join(part))
}

/// The same for any `directory` below plain Claude Code's own.
pub fn shared(policy: &Policy, places: &Places, directory: &Path) -> Result<PathBuf, String> {
    let named = places.claude_dir().join(directory);
    let (real, links) = resolve_with_links(&named);
    let finder = Finder::new(policy, places, "");
    let denials = policy.filesystem.deny_read.iter().chain(&policy.filesystem.deny_write);
    if let Some(denial) = denials.into_iter().find(|it| it.value.matches(&named) || it.value.matches(&real)) {
        return Err(format!("their directory is denied at {}", denial.origin));
    }
    if let Some(ceiling) = policy.bounds.excludes_path(&real) {
        return Err(format!("the ceiling at {ceiling} does not let their directory be read"));
    }
    if finder.is_kept_out(&real) || links.iter().chain([&real]).any(|path| finder.a_job_could_write(path)) {
        return Err(format!("{} is Corral's own, or a job could write it", real.display()));
    }
    Ok(real)
}

/// Makes `directory` below `top`. The CLI can write there, so no link is followed.
pub fn make_below(top: &Path, directory: &Path) -> io::Result<PathBuf> {
    let mut path = top.to_owned();
    for name in directory {
        path.push(name);
        let _ = DirBuilder::new().mode(0o700).create(&path);
        if !path.symlink_metadata()?.is_dir() {
            return Err(io::Error::other(format!("{} is not a directory", path.display())));
        }
    }
    Ok(path)
}

/// Makes the user's directory, and moves there the conversations in the private one. None is replaced.
pub fn prepare(private: &Path, users: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(users)?;
    for entry in fs::read_dir(private)? {
        let entry = entry?;
        if entry.file_name() != MEMORY {
            bring(&entry.path(), &users.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// Links stay behind.
fn bring(from: &Path, to: &Path) -> io::Result<()> {
    let kind = match from.symlink_metadata() {
        // Another session has just moved it.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        facts => facts?.file_type(),
    };
    if kind.is_dir() {
        let _ = DirBuilder::new().mode(0o700).create(to);
        for entry in fs::read_dir(from).into_iter().flatten().flatten() {
            bring(&entry.path(), &to.join(entry.file_name()))?;
        }
        let _ = fs::remove_dir(from);
    } else if kind.is_file()
        && rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) == Err(rustix::io::Errno::XDEV)
    {
        let copy = tempfile::NamedTempFile::new_in(to.parent().unwrap_or(to))?;
        fs::copy(from, &copy)?;
        copy.as_file().sync_all()?;
        if copy.persist_noclobber(to).is_ok() {
            fs::remove_file(from)?;
        }
    }
    Ok(())
}
