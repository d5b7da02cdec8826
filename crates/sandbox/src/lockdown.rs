//! The last steps of building a sandbox: limits, Landlock, capabilities and seccomp. None can be undone.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::broker::Trees;
use super::plan::{Access, Grant, Plan};
use super::wire::{Error, Step};
use super::{mounts, seccomp};
use crate::sys;
use crate::sys::notify::Listener;

/// The first ABI under which a file can be moved between directories.
const OLDEST_ABI: u32 = 2;
/// The first that can refuse to empty a file.
pub(crate) const ABI_WITH_TRUNCATION: u32 = 3;
/// The first that keeps a job from a Unix socket that it can see.
pub const ABI_WITH_SOCKETS: u32 = 9;

/// The kernel's Landlock ABI version, if Corral can work with it.
pub fn landlock_abi() -> Result<u32, Error> {
    let checked = match sys::landlock_abi() {
        Ok(abi) if abi >= OLDEST_ABI => Ok(abi),
        Ok(abi) => Err(format!("the kernel has ABI {abi}, and {OLDEST_ABI} is needed")),
        Err(cause) => Err(cause.to_string()),
    };
    checked.step("use Landlock").map_err(|error| {
        error.remedy(
            "Run Linux 5.19 or later with `landlock` among its security modules (the lsm= boot parameter); in a \
             container, allow the landlock system calls",
        )
    })
}

/// What holds a sandbox on a kernel with this Landlock ABI.
pub fn features(abi: u32) -> impl Iterator<Item = &'static str> {
    let by_abi = [
        (0, "namespaces"),
        (0, "seccomp"),
        (0, "no capabilities"),
        (2, "landlock files"),
        (ABI_WITH_TRUNCATION, "landlock truncate"),
        (5, "landlock ioctl"),
        (6, "landlock scopes"),
        (ABI_WITH_SOCKETS, "landlock sockets"),
    ];
    by_abi.into_iter().filter(move |(first, _)| abi >= *first).map(|(_, name)| name)
}

/// A lockdown whose first steps are taken. Those leave init able to build the sandbox.
pub(super) struct Lockdown(seccomp::Rest);

impl Lockdown {
    pub fn begin() -> Result<Self, Error> {
        nix::sys::prctl::set_no_new_privs().step("forbid new privileges")?;
        empty_bounding_set().step("drop capabilities")?;
        filtered(seccomp::install_first()).map(Self)
    }

    /// Returns the listener for the file broker, if the plan has work for that.
    pub fn finish(self, plan: &Plan, trees: &Trees, streams: &[OwnedFd]) -> Result<Option<Listener>, Error> {
        if let Some(tasks) = plan.max_tasks {
            // Set inside the user namespace, the limit counts this sandbox alone. The keeper, init and the broker
            // are part of it.
            let tasks = tasks.saturating_add(2 + u64::from(plan.has_broker()));
            setrlimit(Resource::RLIMIT_NPROC, tasks, tasks).step("limit the number of tasks")?;
        }
        if let Some(files) = plan.open_files {
            getrlimit(Resource::RLIMIT_NOFILE)
                .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, files, hard))
                .step("set the limit on open files")?;
        }
        restrict_files(&plan.grants, trees, streams)?;
        // Landlock leaves `mount_setattr` open, so a job with capabilities could lift a read-only mount.
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
            .step("drop capabilities")?;
        if !plan.has_broker() {
            return filtered(self.0.install()).map(|()| None);
        }
        let reads = seccomp::Reads { of_index: plan.replaces_index, in_locker: plan.locker.is_some() };
        let rest = if plan.allows_debuggers { self.0.with_debuggers() } else { self.0 };
        rest.install_with_listener(reads).step("hand the job's changes to the file broker").map(Some)
    }
}

fn filtered<T>(installed: Result<T, seccompiler::Error>) -> Result<T, Error> {
    installed
        .step("install the seccomp filter")
        .map_err(|error| error.remedy("Use a kernel with CONFIG_SECCOMP_FILTER"))
}

fn rights(grant: &Grant, trees: &Trees) -> BitFlags<AccessFs> {
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let rights = match grant.access {
        Access::Read => read,
        Access::Write if trees.is_brokered(&grant.path) => read,
        Access::Write => read | (AccessFs::from_write(ABI::V3) & !(AccessFs::MakeChar | AccessFs::MakeBlock)),
        Access::Device => read | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev,
        Access::Socket => read | AccessFs::ResolveUnix,
    };
    if grant.execute { rights | AccessFs::Execute } else { rights }
}

/// Handles every right that this kernel has. On an older one, mounts and namespaces stand in for the missing ones.
fn restrict_files(grants: &[Grant], trees: &Trees, streams: &[OwnedFd]) -> Result<(), Error> {
    const STEP: &str = "apply the Landlock rules";
    let abi = ABI::from(landlock_abi()? as i32);
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset = ruleset.handle_access(AccessFs::from_all(abi)).step(STEP)?;
    if !Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(abi)).step(STEP)?;
    }
    let mut ruleset = ruleset.create().step(STEP)?;
    let mut allow = |handle: &OwnedFd, rights: BitFlags<AccessFs>| -> io::Result<()> {
        let directory = mounts::file_type(handle)? == FileType::Directory;
        let rights = rights & if directory { AccessFs::from_all(abi) } else { AccessFs::from_file(abi) };
        (&mut ruleset).add_rule(PathBeneath::new(handle, rights)).map(drop).map_err(io::Error::other)
    };

    mounts::open("/".as_ref()).and_then(|root| allow(&root, AccessFs::ReadDir.into())).step(STEP)?;
    for grant in grants {
        match mounts::open(&grant.path).and_then(|handle| allow(&handle, rights(grant, trees))) {
            // A guard has hidden it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => other.step(format_args!("grant {}", grant.path.display()))?,
        }
    }
    for stream in streams {
        if let Some(rights) = reopening_rights(stream).step("pass a standard stream to the job")? {
            // Landlock takes no rule on a file in memory, and does not restrict one either.
            let _ = allow(stream, rights);
        }
    }
    ruleset.restrict_self().map(drop).step(STEP)
}

/// What opening a stream's file again may do: no more than the stream itself.
fn reopening_rights(stream: impl AsFd) -> io::Result<Option<BitFlags<AccessFs>>> {
    match mounts::file_type(&stream)? {
        FileType::Directory => return Err(io::Error::other("it is a directory, which would lead out of the sandbox")),
        FileType::Socket => return Ok(None),
        _ => {}
    }
    let write = AccessFs::WriteFile | AccessFs::Truncate;
    Ok(Some(match rustix::fs::fcntl_getfl(stream)? & OFlags::RWMODE {
        OFlags::WRONLY => write,
        OFlags::RDWR => write | AccessFs::ReadFile,
        _ => AccessFs::ReadFile.into(),
    }))
}

fn empty_bounding_set() -> io::Result<()> {
    for bit in 0..u64::BITS {
        match rustix::thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            // Past the last one that this kernel has.
            Err(Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    Ok(())
}
