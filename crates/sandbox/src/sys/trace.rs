//! The few requests of ptrace(2) that the keeper makes. The wrappers in nix cannot pass on a real-time signal.

use nix::errno::Errno;
use nix::unistd::Pid;

/// The kernel's result for a call that a signal has interrupted. It becomes `EINTR` unless the handler has `SA_RESTART`.
pub const RESTART_IF_ASKED: i32 = 512;
/// The same, for a call that is made again whatever the handler's flags.
pub const RESTART_ALWAYS: i32 = 513;

fn request(request: libc::c_uint, thread: Pid, address: usize, data: usize) -> nix::Result<()> {
    // SAFETY: each request that comes here takes `address` and `data` as numbers, and writes no memory of ours.
    Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, thread.as_raw(), address, data) }).map(drop)
}

/// Traces `process` and all that it starts, without stopping it.
pub fn seize(process: Pid) -> nix::Result<()> {
    let options = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
    request(libc::PTRACE_SEIZE as _, process, 0, options as usize)
}

/// Lets a stopped thread go on, and delivers `signal` unless that is 0.
pub fn resume(thread: Pid, signal: i32) -> nix::Result<()> {
    request(libc::PTRACE_CONT as _, thread, 0, signal as usize)
}

/// Has a traced thread stop soon.
pub fn interrupt(thread: Pid) -> nix::Result<()> {
    request(libc::PTRACE_INTERRUPT as _, thread, 0, 0)
}

/// Like [`resume`], and ends the tracing.
pub fn detach(thread: Pid, signal: i32) -> nix::Result<()> {
    request(libc::PTRACE_DETACH as _, thread, 0, signal as usize)
}

/// Leaves a thread stopped until it gets `SIGCONT`.
pub fn leave_stopped(thread: Pid) -> nix::Result<()> {
    request(libc::PTRACE_LISTEN as _, thread, 0, 0)
}

/// The number and first arguments of the call that the signal for which `thread` has stopped will interrupt.
#[cfg(target_arch = "x86_64")]
pub fn interrupted_call(thread: Pid) -> Option<(i32, [u64; 2])> {
    let mut registers = std::mem::MaybeUninit::<libc::user_regs_struct>::zeroed();
    // SAFETY: this request fills a `user_regs_struct`, which is valid as zeros too.
    let registers = unsafe {
        libc::syscall(libc::SYS_ptrace, libc::PTRACE_GETREGS, thread.as_raw(), 0, registers.as_mut_ptr());
        registers.assume_init()
    };
    let is_interrupted = registers.rax.cast_signed() == -i64::from(RESTART_IF_ASKED);
    is_interrupted.then_some((registers.orig_rax as i32, [registers.rdi, registers.rsi]))
}

/// Has that call made again after the signal's handler, whatever the handler's flags.
#[cfg(target_arch = "x86_64")]
pub fn restart_call(thread: Pid) -> nix::Result<()> {
    let result = std::mem::offset_of!(libc::user_regs_struct, rax);
    request(libc::PTRACE_POKEUSER as _, thread, result, (-RESTART_ALWAYS as isize).cast_unsigned())
}

/// Other architectures decide about a restart before a tracer sees the signal.
#[cfg(not(target_arch = "x86_64"))]
pub fn interrupted_call(_: Pid) -> Option<(i32, [u64; 2])> {
    None
}

#[cfg(not(target_arch = "x86_64"))]
pub fn restart_call(_: Pid) -> nix::Result<()> {
    Err(Errno::ENOSYS)
}
