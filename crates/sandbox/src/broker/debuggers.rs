//! Has the keeper let go of a thread that one of the job's own is about to trace. The kernel decides whether it may.

use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::context::Reply;
use crate::channel::Channel;
use crate::sys::trace::RESTART_ALWAYS;

/// How long a thread may take to stop. After that, the debugger is refused.
const PATIENCE: Duration = Duration::from_secs(1);

/// A thread, by its number outside the sandbox or inside.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Thread {
    Outside(u32),
    Inside(u64),
}

pub fn attach(keeper: &Channel, caller: Caller, [request, target, ..]: [u64; 6]) -> Result<Reply> {
    let is_kept = |thread: Thread| keeper.call::<bool>(&thread, &[]).map(|(is_kept, _)| is_kept).map_err(|_| Errno::IO);
    if request == libc::PTRACE_TRACEME as u64 {
        // It cannot stop while it waits here. It does on its way out, and then makes the call again.
        let again = Errno::from_raw_os_error(RESTART_ALWAYS);
        return if is_kept(Thread::Outside(caller.thread))? { Err(again) } else { Ok(Reply::LeaveToKernel) };
    }
    let deadline = Instant::now() + PATIENCE;
    let is_itself = caller.status()?.number("NSpid", 10)? == target;
    while !is_itself && is_kept(Thread::Inside(target))? && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(Reply::LeaveToKernel)
}
