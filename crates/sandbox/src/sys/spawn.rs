//! Starts a program in a child that borrows this process's memory until then. `Command` would fork, to run the steps
//! that we need, and copying the page tables costs as much as the program's own start.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal};
use nix::unistd::Pid;

/// In bytes, for our own frames and the C library's.
const STACK: usize = 64 << 10;

/// A program to start, with default signal handling and a new session.
pub struct Spawn<'a> {
    /// The files that it may be, each with a slash in its path. They are tried as `execvp` tries those on `PATH`.
    pub files: &'a [PathBuf],
    pub argv: &'a [OsString],
    /// Each is `NAME=value`.
    pub env: &'a [OsString],
    pub cwd: &'a Path,
    /// None may itself be one of this process's standard streams.
    pub streams: [BorrowedFd<'a>; 3],
    /// This process's controlling terminal, if the program is to be the foreground job there. It then gets only a new
    /// process group, because Ctrl-Z stops no session's leader.
    pub terminal: Option<BorrowedFd<'a>>,
}

impl Spawn<'_> {
    pub fn start(&self) -> io::Result<Pid> {
        let files = c_strings(self.files)?;
        let argv = c_strings(self.argv)?;
        let env = c_strings(self.env)?;
        let argv = pointers(&argv);
        let env = pointers(&env);
        let cwd = CString::new(self.cwd.as_os_str().as_bytes())?;
        let mut failure = None;
        let mut child = || failure = Some(self.prepare(&cwd).err().unwrap_or_else(|| execute(&files, &argv, &env)));
        // For a script without `#!`, the C library copies the arguments to the stack.
        let pid = run_in_child(&mut child, STACK + 2 * size_of_val(&argv[..]))?;
        let Some(errno) = failure else { return Ok(pid) };
        let _ = nix::sys::wait::waitpid(pid, None);
        Err(errno.into())
    }

    /// Runs in the child, so it must neither allocate nor panic.
    fn prepare(&self, cwd: &CStr) -> nix::Result<()> {
        let [stdin, stdout, stderr] = self.streams;
        nix::unistd::dup2_stdin(stdin).and(nix::unistd::dup2_stdout(stdout)).and(nix::unistd::dup2_stderr(stderr))?;
        nix::unistd::chdir(cwd)?;
        if let Some(terminal) = self.terminal {
            nix::unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
            nix::unistd::tcsetpgrp(terminal, nix::unistd::getpid())?;
        } else {
            nix::unistd::setsid()?;
        }
        for signal in Signal::iterator().filter(|signal| !matches!(signal, Signal::SIGKILL | Signal::SIGSTOP)) {
            // SAFETY: the default action runs none of our code.
            unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }?;
        }
        SigSet::empty().thread_set_mask()
    }
}

/// Returns only if none of `files` can be run. It too runs in the child.
fn execute(files: &[CString], argv: &[*const c_char], env: &[*const c_char]) -> Errno {
    let mut failure = Errno::ENOENT;
    for file in files {
        // SAFETY: each list holds pointers to live strings, and ends with a null one.
        unsafe { libc::execvpe(file.as_ptr(), argv.as_ptr(), env.as_ptr()) };
        match Errno::last() {
            errno @ (Errno::EACCES
            | Errno::ENOENT
            | Errno::ENOTDIR
            | Errno::ESTALE
            | Errno::ENODEV
            | Errno::ETIMEDOUT) => {
                failure = if failure == Errno::EACCES { failure } else { errno };
            }
            other => return other,
        }
    }
    failure
}

/// Returns when the child has started a program, or has exited because `work` returned. Its signals start blocked.
fn run_in_child(mut work: &mut dyn FnMut(), stack_bytes: usize) -> nix::Result<Pid> {
    extern "C" fn enter(work: *mut c_void) -> c_int {
        // SAFETY: this is the pointer given to `clone`, whose thread is suspended and so does not use it.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        127
    }
    // Its elements have the alignment that a stack needs.
    let mut stack = Vec::<u128>::with_capacity(stack_bytes / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, and runs none of our signal handlers. `CLONE_VFORK` suspends this thread
    // until the child has left our memory, so `stack` and `work` outlive their use.
    let pid = Errno::result(unsafe { libc::clone(enter, top.cast(), flags, (&raw mut work).cast()) });
    mask.thread_set_mask()?;
    pid.map(Pid::from_raw)
}

fn c_strings(texts: &[impl AsRef<OsStr>]) -> io::Result<Vec<CString>> {
    texts.iter().map(|text| Ok(CString::new(text.as_ref().as_bytes())?)).collect()
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}
