//! Builds the file tree that a sandbox sees, and leaves the host's behind.

use std::ffi::OsStr;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::mount::{MntFlags, MsFlags};
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;

use super::guards;
use super::mounts::{self, NO_DEVICES, NO_SETUID, READ_ONLY};
use super::plan::{Access, Mount, OWN_DIR, Source};
use super::wire::NEEDS_USER_NAMESPACES;
use super::wire::{Error, Step};
use crate::channel;
use crate::sys;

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
fn take(
    mount: &Mount,
    borrowed: &mut impl Iterator<Item = OwnedFd>,
    spare_proc: &mut Option<OwnedFd>,
) -> Result<Option<OwnedFd>, Error> {
    let tree = match &mount.source {
        Source::Borrowed(access) => {
            const STEP: &str = "borrow another sandbox's files";
            let tree = borrowed.next().ok_or(Errno::BADF).step(STEP)?;
            if *access != Access::Write {
                sys::restrict_mount(&tree, READ_ONLY).step(STEP)?;
            }
            tree
        }
        Source::Host(path, access) => {
            take_host(path, *access).step(format_args!("show {} in the sandbox", path.display()))?
        }
        Source::Proc => spare_proc.take().map_or_else(create_proc, Ok)
            .step("mount /proc in the sandbox")
            .map_err(|error| {
                error.remedy(
                    "In a container, uncover /proc, as with Docker's `--security-opt systempaths=unconfined`, and use the seccomp profile in docs/containers.md",
                )
            })?,
        // It is not flushed, which would make each session's end wait for the whole disk.
        Source::Cache { lower, store } => return Ok(take_overlay(lower, store, &[("volatile", "")]).ok()),
        Source::Overlay(store) => take_overlay(&mount.target, store, &[])
            .step(format_args!("make a copy-on-write view of {}", mount.target.display()))
            .map_err(|error| {
                error.remedy(
                    "It needs overlayfs, no mount inside the workspace, and a state directory with extended attributes; or set `filesystem.workspace = \"live\"`",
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

/// The layers are named through descriptors, because a comma or colon in a path would end the option.
fn take_overlay(lower: &Path, store: &Path, more: &[(&str, &str)]) -> io::Result<OwnedFd> {
    let layers = [mounts::open(lower)?, mounts::open(&store.join("upper"))?, mounts::open(&store.join("work"))?];
    let [lower, upper, work] = layers.each_ref().map(|layer| format!("/proc/self/fd/{}", layer.as_raw_fd()));
    let options = [("lowerdir", &*lower), ("upperdir", &*upper), ("workdir", &*work), ("userxattr", "")];
    mounts::create("overlay", &[&options, more].concat(), NO_DEVICES)
}

#[derive(Default)]
pub(super) struct Tree {
    /// Mounts that become read-only once everything is in place.
    unsealed: Vec<OwnedFd>,
    listeners: Vec<OwnedFd>,
    texts: usize,
    /// File systems that were made while the plan was.
    spare_memory: Vec<OwnedFd>,
    spare_terminals: Option<OwnedFd>,
    spare_proc: Option<OwnedFd>,
}

/// Most sandboxes have these in memory: the root, two for Corral, the agent's state and three scratch directories.
const USUAL_MEMORIES: usize = 7;

/// The kernel grants a new /proc only while the old one is in view. It is read-only, because its files obey their owner,
/// and root's job would be that owner.
fn create_proc() -> io::Result<OwnedFd> {
    mounts::create("proc", &[], READ_ONLY | NO_DEVICES | MountAttrFlags::MOUNT_ATTR_NOEXEC)
}

fn create_terminals() -> io::Result<OwnedFd> {
    mounts::create("devpts", &[("ptmxmode", "666"), ("mode", "600")], NO_SETUID)
}

impl Tree {
    pub fn begin() -> Result<Self, Error> {
        nix::mount::mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
            .step("detach from the host's mounts")
            .map_err(|error| error.remedy(NEEDS_USER_NAMESPACES))?;
        // A failure is reported when the plan asks for one.
        let spare_memory = (0..USUAL_MEMORIES).flat_map(|_| mounts::create_memory(0o755)).collect();
        Ok(Self {
            spare_memory,
            spare_terminals: create_terminals().ok(),
            spare_proc: create_proc().ok(),
            ..Self::default()
        })
    }

    fn memory(&mut self, mode: u32) -> io::Result<OwnedFd> {
        let Some(memory) = self.spare_memory.pop() else { return mounts::create_memory(mode) };
        rustix::fs::chmodat(&memory, ".", Mode::from_raw_mode(mode), AtFlags::empty())?;
        Ok(memory)
    }

    /// Moves into a new root that holds `plan`, whose `borrowed` trees are given in order. Returns the plan's listeners.
    pub fn build(mut self, plan: &[Mount], borrowed: Vec<OwnedFd>) -> Result<Vec<OwnedFd>, Error> {
        // Every source is taken while the host's tree is in view, and placed once it is gone, so that no target can
        // lead back into it.
        let mut borrowed = borrowed.into_iter();
        let sources = plan.iter().map(|mount| Ok((mount, take(mount, &mut borrowed, &mut self.spare_proc)?)));
        let mut sources = sources.collect::<Result<Vec<_>, _>>()?.into_iter().peekable();
        let root = sources.next_if(|(mount, _)| mount.target == Path::new("/")).and_then(|(_, root)| root);
        self.enter(root).step("enter the sandbox's root")?;
        for (mount, source) in sources {
            self.add(mount, source).map_err(|cause| cannot_place(&mount.target, &cause))?;
        }
        for mount in &self.unsealed {
            sys::seal_mount(mount).step("make the sandbox's root read-only")?;
        }
        Ok(self.listeners)
    }

    fn enter(&mut self, base: Option<OwnedFd>) -> io::Result<()> {
        let root = base.map_or_else(|| self.memory(0o755), Ok)?;
        mounts::attach(&root, mounts::open("/".as_ref())?)?;
        rustix::process::fchdir(&root)?;
        nix::unistd::pivot_root(".", ".")?;
        nix::mount::umount2(".", MntFlags::MNT_DETACH)?;
        std::env::set_current_dir("/")?;

        let own = self.memory(0o755)?;
        mounts::place(&own, OWN_DIR.as_ref())?;
        guards::make_masks(self.memory(0o700)?)?;
        self.unsealed = vec![root, own];
        Ok(())
    }

    fn add(&mut self, mount: &Mount, taken: Option<OwnedFd>) -> io::Result<()> {
        let target = &mount.target;
        let tree = match &mount.source {
            Source::Host(..) | Source::Proc | Source::Borrowed(_) | Source::Overlay(_) => taken.ok_or(Errno::BADF)?,
            Source::Cache { .. } => {
                // A job may have left a file in its place, and then goes without.
                let _ = taken.map(|tree| mounts::place(tree, target));
                return Ok(());
            }
            Source::Directory => {
                // A job may have put something else there.
                let _ = mounts::open_or_make(target, FileType::Directory);
                return Ok(());
            }
            Source::Memory { mode } => self.memory(*mode)?,
            Source::Terminals => self.spare_terminals.take().map_or_else(create_terminals, Ok)?,
            // Our own directory is sealed in the end, so a file there needs no mount.
            Source::Text(text) if target.starts_with(OWN_DIR) => return write_text(target, text),
            Source::Text(text) => self.text(text)?,
            Source::Inside(path) => mounts::copy(mounts::open(path)?)?,
            Source::NoExec => {
                let tree = mounts::copy(mounts::open(target)?)?;
                sys::restrict_mount(&tree, MountAttrFlags::MOUNT_ATTR_NOEXEC)?;
                tree
            }
            Source::Seed(text) => return seed(text, target, Mode::RUSR | Mode::WUSR),
            Source::Script(text) => return seed(text, target, Mode::RWXU),
            Source::Mirror { without } => return self.mirror(target, without.as_deref()),
            Source::Symlink(to) => return symlink(to, target),
            Source::Listener => return self.listen(target),
        };
        mounts::place(tree, target)
    }

    fn text(&mut self, text: &str) -> io::Result<OwnedFd> {
        self.texts += 1;
        let path = PathBuf::from(format!("{OWN_DIR}/text-{}", self.texts));
        write_text(&path, text)?;
        let tree = mounts::copy(mounts::open(&path)?)?;
        sys::restrict_mount(&tree, READ_ONLY)?;
        Ok(tree)
    }

    fn mirror(&mut self, directory: &Path, without: Option<&OsStr>) -> io::Result<()> {
        let original = mounts::open(directory)?;
        let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        let mirror = mounts::create_memory(0o755)?;
        mounts::attach(&mirror, &original)?;
        self.unsealed.push(mirror);
        for name in names.into_iter().filter(|name| Some(&**name) != without) {
            match mounts::open_in(&original, name.as_ref()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                entry => mounts::place(mounts::copy(entry?)?, &directory.join(name))?,
            }
        }
        Ok(())
    }

    fn listen(&mut self, path: &Path) -> io::Result<()> {
        self.listeners.push(channel::listen(path)?);
        Ok(())
    }
}

/// Makes a link. In a private home an earlier session may have left something else under its name: an older link is
/// replaced, and anything else is renamed.
pub(super) fn symlink(to: &Path, link: &Path) -> io::Result<()> {
    let (parent, name) = link.parent().zip(link.file_name()).ok_or(Errno::INVAL)?;
    let parent = mounts::open_or_make(parent, FileType::Directory)?;
    // Sessions that share a private home race to do the same, so a name may come or go at any step.
    let cleared = match rustix::fs::readlinkat(&parent, name, Vec::new()) {
        Ok(present) if present.as_bytes() == to.as_os_str().as_encoded_bytes() => return Ok(()),
        Ok(_) => rustix::fs::unlinkat(&parent, name, AtFlags::empty()),
        Err(Errno::INVAL) => {
            let inode = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_ino;
            rustix::fs::renameat(
                &parent,
                name,
                &parent,
                Path::new(name).with_added_extension(format!("private-{inode}")),
            )
        }
        Err(errno) => Err(errno),
    };
    match cleared {
        Ok(()) | Err(Errno::NOENT) => {}
        // It is part of a tree that was borrowed, or that is read-only.
        Err(Errno::ROFS | Errno::BUSY) => return Ok(()),
        Err(errno) => return Err(errno.into()),
    }
    match rustix::fs::symlinkat(to, &parent, name) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

fn seed(text: &str, path: &Path, mode: Mode) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    match rustix::fs::openat(mounts::open_or_make(parent, FileType::Directory)?, name, flags, mode) {
        Ok(file) => fs::File::from(file).write_all(text.as_bytes()),
        Err(Errno::EXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

fn write_text(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o555))
}
