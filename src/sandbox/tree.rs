//! Builds the file tree that a sandbox sees, and leaves the host's behind.

use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::mount::{MntFlags, MsFlags};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::guards;
use super::keeper::NEEDS_USER_NAMESPACES;
use super::mounts::{self, NO_DEVICES, NO_SETUID, READ_ONLY};
use super::plan::{Access, Mount, OWN_DIR, Source};
use super::wire::{Error, Step};
use crate::sys;

/// Moves into a new root that holds `plan`, on top of `base` if there is one. Returns the plan's listeners.
pub(super) fn build(plan: &[Mount], base: Option<OwnedFd>) -> Result<Vec<OwnedFd>, Error> {
    nix::mount::mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
        .step("detach from the host's mounts")
        .map_err(|error| error.remedy(NEEDS_USER_NAMESPACES))?;
    // Every source is taken while the host's tree is in view, and placed once it is gone, so that no target can
    // lead back into it.
    let sources = plan.iter().map(take).collect::<Result<Vec<_>, _>>()?;
    let mut tree = Tree::enter(base).step("enter the sandbox's root")?;
    for (mount, source) in plan.iter().zip(sources) {
        tree.add(mount, source).map_err(|cause| cannot_place(&mount.target, &cause))?;
    }
    tree.unsealed.iter().try_for_each(sys::seal_mount).step("make the sandbox's root read-only")?;
    Ok(tree.listeners)
}

fn cannot_place(target: &Path, cause: &io::Error) -> Error {
    let error = Error::new(format_args!("mount {} in the sandbox", target.display()), cause);
    match Errno::from_io_error(cause) {
        Some(Errno::LOOP | Errno::NOTDIR | Errno::INVAL) => error.remedy(
            "A link or file is in the way, most likely one that an earlier job left in the private home; remove it there",
        ),
        _ => error,
    }
}

/// Takes the part of a mount that needs the host's tree.
fn take(mount: &Mount) -> Result<Option<OwnedFd>, Error> {
    let tree = match &mount.source {
        Source::Host(path, access) => {
            take_host(path, *access).step(format_args!("show {} in the sandbox", path.display()))?
        }
        // The kernel grants a new /proc only while the old one is in view. Read-only, because its files obey their
        // owner, and root's job would be that owner.
        Source::Proc => mounts::create("proc", &[], READ_ONLY | NO_DEVICES | MountAttrFlags::MOUNT_ATTR_NOEXEC)
            .step("mount /proc in the sandbox")
            .map_err(|error| {
                error.remedy(
                    "Parts of this machine's /proc are covered; in Docker, add `--security-opt systempaths=unconfined`",
                )
            })?,
        _ => return Ok(None),
    };
    Ok(Some(tree))
}

fn take_host(path: &Path, access: Access) -> io::Result<OwnedFd> {
    let tree = mounts::copy(mounts::open(path)?)?;
    let attributes = match access {
        Access::Read | Access::Socket => READ_ONLY | NO_DEVICES,
        Access::Write => NO_DEVICES,
        // A device on a read-only mount still takes writes; its owner and mode do not.
        Access::Device => READ_ONLY,
    };
    sys::restrict_mount(&tree, attributes | NO_SETUID)?;
    Ok(tree)
}

#[derive(Default)]
struct Tree {
    /// Mounts that become read-only once everything is in place.
    unsealed: Vec<OwnedFd>,
    listeners: Vec<OwnedFd>,
    texts: usize,
}

impl Tree {
    fn enter(base: Option<OwnedFd>) -> io::Result<Self> {
        let root = base.map_or_else(|| mounts::create_memory(0o755), Ok)?;
        mounts::attach(&root, mounts::open("/".as_ref())?)?;
        rustix::process::fchdir(&root)?;
        nix::unistd::pivot_root(".", ".")?;
        nix::mount::umount2(".", MntFlags::MNT_DETACH)?;
        std::env::set_current_dir("/")?;

        let own = mounts::create_memory(0o755)?;
        mounts::place(&own, OWN_DIR.as_ref())?;
        guards::make_masks()?;
        Ok(Self { unsealed: vec![root, own], ..Self::default() })
    }

    fn add(&mut self, mount: &Mount, taken: Option<OwnedFd>) -> io::Result<()> {
        let target = &mount.target;
        let tree = match &mount.source {
            Source::Host(..) | Source::Proc => taken.ok_or(Errno::BADF)?,
            Source::Memory { mode } => mounts::create_memory(*mode)?,
            Source::Terminals => mounts::create("devpts", &[("ptmxmode", "666"), ("mode", "600")], NO_SETUID)?,
            Source::Text(text) => self.text(text)?,
            Source::Mirror => return self.mirror(target),
            Source::Symlink(to) => return symlink(to, target),
            Source::Listener => return self.listen(target),
        };
        mounts::place(tree, target)
    }

    fn text(&mut self, text: &str) -> io::Result<OwnedFd> {
        self.texts += 1;
        let path = PathBuf::from(format!("{OWN_DIR}/text-{}", self.texts));
        fs::write(&path, text)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o444))?;
        let tree = mounts::copy(mounts::open(&path)?)?;
        sys::restrict_mount(&tree, READ_ONLY)?;
        Ok(tree)
    }

    fn mirror(&mut self, directory: &Path) -> io::Result<()> {
        let original = mounts::open(directory)?;
        let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        let mirror = mounts::create_memory(0o755)?;
        mounts::attach(&mirror, &original)?;
        self.unsealed.push(mirror);
        for name in names {
            match mounts::open_in(&original, name.as_ref()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                entry => mounts::place(mounts::copy(entry?)?, &directory.join(name))?,
            }
        }
        Ok(())
    }

    fn listen(&mut self, path: &Path) -> io::Result<()> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        rustix::net::listen(&socket, libc::SOMAXCONN)?;
        self.listeners.push(socket);
        Ok(())
    }
}

/// Makes a link, unless the name is taken: a private home may hold it from an earlier session.
fn symlink(to: &Path, link: &Path) -> io::Result<()> {
    let (parent, name) = link.parent().zip(link.file_name()).ok_or(Errno::INVAL)?;
    match rustix::fs::symlinkat(to, mounts::open_or_make(parent, FileType::Directory)?, name) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
