//! Makes a caller's umask the broker's, so that the kernel applies it as it would have.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::Mode;
use rustix::io::{Errno, Result};

use super::caller::{Caller, Status, errno};

/// Keeps the last caller's `status` open, since opening it costs as much as reading it. Once that thread has ended, the
/// file cannot be read, whoever has its number by then.
#[derive(Default)]
pub struct Umask(Option<(u32, File)>);

impl Umask {
    pub fn adopt(&mut self, caller: Caller) -> Result<()> {
        if let Some((thread, status)) = &self.0
            && *thread == caller.thread
            && adopt_from(status).is_ok()
        {
            return Ok(());
        }
        let status = caller.status_file()?;
        adopt_from(&self.0.insert((caller.thread, status)).1)
    }
}

fn adopt_from(status: &File) -> Result<()> {
    // It is the second line, after the thread's name.
    let mut start = [0; 128];
    let length = status.read_at(&mut start, 0).map_err(errno)?;
    let mask = Status::of(&start[..length]).number("Umask", 8)?;
    rustix::process::umask(Mode::from_raw_mode(u32::try_from(mask).map_err(|_| Errno::SRCH)?));
    Ok(())
}
