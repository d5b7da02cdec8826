//! Corral's programs, which stand in one directory and start each other.
//!
//! Whoever starts another passes its own version as the first argument, and the other refuses any but its own.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// The large program: the command line, the daemon and the supervisors.
pub const CORRAL: &str = "corral";
/// The launcher, and the way into the daemon.
pub const DAEMON: &str = "corrald";
/// The way into `corral claude` for an SDK.
pub const CLAUDE: &str = "corral-claude";
/// The keeper, the file broker, init and the stub.
pub const SANDBOX: &str = "corral-sandbox";
pub const ALL: [&str; 4] = [CORRAL, DAEMON, CLAUDE, SANDBOX];
/// The name under which [`CORRAL`] is a session's supervisor.
pub const SUPERVISOR: &str = "corral-supervisor";

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("CORRAL_SOURCE"));
const VERSION_OPTION: &str = "--started-by=";
const REMEDY: &str = "Install corral, corrald, corral-claude and corral-sandbox of one version in one directory";

/// The path of one of the programs, which need not exist.
pub fn path(name: &str) -> io::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

/// Says which program could not be started.
pub fn cannot_start(path: &Path, cause: &io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot run {}: {cause}. {REMEDY}", path.display()))
}

/// A command that runs `program` under the name `role`.
pub fn command(program: &Path, role: &str) -> Command {
    let mut command = Command::new(program);
    command.arg0(role).arg(format!("{VERSION_OPTION}{VERSION}"));
    command
}

/// Replaces this process with the large program in `role`. It returns only if that fails.
pub fn become_corral(role: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) -> io::Error {
    match path(CORRAL) {
        Ok(program) => cannot_start(&program, &prepare(&mut command(&program, role)).exec()),
        Err(error) => error,
    }
}

/// A command that starts a keeper. The file stays open from the first call on, so that the sandboxes which a session
/// makes after an upgrade are still of its own version.
pub fn sandbox_helper() -> io::Result<Command> {
    static HELPER: OnceLock<File> = OnceLock::new();
    let helper = match HELPER.get() {
        Some(helper) => helper,
        None => {
            let path = path(SANDBOX)?;
            let opened = File::options().read(true).custom_flags(libc::O_PATH).open(&path);
            let file = opened.map_err(|cause| cannot_start(&path, &cause))?;
            HELPER.get_or_init(|| file)
        }
    };
    Ok(command(format!("/proc/self/fd/{}", helper.as_raw_fd()).as_ref(), SANDBOX))
}

/// Whether `argument` is how one of Corral's programs starts another.
pub fn is_version_argument(argument: &OsString) -> bool {
    argument.as_encoded_bytes().starts_with(VERSION_OPTION.as_bytes())
}

/// Checks the first argument of the program `name`.
pub fn check_caller(name: &str, argument: Option<OsString>) -> Result<(), String> {
    let argument = argument.unwrap_or_default();
    match argument.to_string_lossy().strip_prefix(VERSION_OPTION) {
        Some(VERSION) => Ok(()),
        Some(other) => {
            Err(format!("{name} is of version {VERSION}, and its caller of {}. {REMEDY}", other.escape_debug()))
        }
        None => Err(format!("{name} is for Corral itself to start. Use `corral run`")),
    }
}

/// Gives this process the name that `ps` and the journal show.
pub fn set_name(name: &str) {
    if let Ok(name) = CString::new(name) {
        let _ = nix::sys::prctl::set_name(&name);
    }
}
