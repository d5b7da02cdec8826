//! Limits a session's memory, tasks and processor time with control groups, of either version, and freezes it.
//!
//! A group is only ever made below the one that this process is in, so outer limits go on holding.

use std::path::{Path, PathBuf};
use std::{fs, io};

const MOUNT: &str = "/sys/fs/cgroup";
const PERIOD_MICROSECONDS: u64 = 100_000;
const PREFIX: &str = "corral-";

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    MemoryBytes(u64),
    Tasks(u64),
    CpuPercent(u32),
}

impl Limit {
    fn controller(self) -> &'static str {
        match self {
            Self::MemoryBytes(_) => "memory",
            Self::Tasks(_) => "pids",
            Self::CpuPercent(_) => "cpu",
        }
    }

    /// The files to write, in order. The first must exist; a kernel that does not count swap lacks the second.
    fn settings(self, unified: bool) -> Vec<(&'static str, String)> {
        let quota = |percent: u32| u64::from(percent) * PERIOD_MICROSECONDS / 100;
        // The kernel rounds down to whole pages, of which these are the largest.
        let pages = |bytes: u64| (bytes & !0xffff).to_string();
        match (self, unified) {
            (Self::MemoryBytes(bytes), true) => vec![("memory.max", pages(bytes)), ("memory.swap.max", "0".into())],
            (Self::MemoryBytes(bytes), false) => {
                vec![("memory.limit_in_bytes", pages(bytes)), ("memory.memsw.limit_in_bytes", pages(bytes))]
            }
            (Self::Tasks(tasks), _) => vec![("pids.max", tasks.to_string())],
            (Self::CpuPercent(percent), true) => vec![("cpu.max", format!("{} {PERIOD_MICROSECONDS}", quota(percent)))],
            (Self::CpuPercent(percent), false) => vec![("cpu.cfs_quota_us", quota(percent).to_string())],
        }
    }
}

/// The directory of this process's group for a controller, and whether that is in the unified hierarchy.
fn own_group(controller: &str) -> io::Result<(PathBuf, bool)> {
    let listed = fs::read_to_string("/proc/self/cgroup")?;
    let entries = || listed.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    let found = match entries().find(|(names, _)| names.split(',').any(|name| name == controller)) {
        Some((_, path)) => Some((Path::new(MOUNT).join(controller).join(path), false)),
        None => entries().find(|(names, _)| names.is_empty()).map(|(_, path)| (Path::new(MOUNT).join(path), true)),
    };
    let holds_us =
        |(directory, _): &(PathBuf, bool)| lists(&directory.join("cgroup.procs"), &std::process::id().to_string());
    found
        .filter(holds_us)
        .ok_or_else(|| io::Error::other(format!("no control group with the {controller} controller is mounted")))
}

fn lists(file: &Path, word: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|text| text.split_whitespace().any(|listed| listed == word))
}

fn write(file: &Path, value: &str) -> io::Result<()> {
    fs::write(file, value).map_err(|cause| naming(file, &cause))
}

fn naming(path: &Path, cause: &io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}

/// Makes this process's child group in `parent`, after removing those whose processes were killed.
fn make_child(parent: &Path) -> io::Result<PathBuf> {
    for entry in fs::read_dir(parent)?.flatten() {
        let owner = entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse::<u32>().ok());
        if owner.is_some_and(|pid| !Path::new("/proc").join(pid.to_string()).exists()) {
            remove(&entry.path());
        }
    }
    let child = parent.join(format!("{PREFIX}{}", std::process::id()));
    fs::create_dir_all(&child).map_err(|cause| naming(&child, &cause)).map(|()| child)
}

/// The kernel refuses while a process is left in the group.
fn remove(group: &Path) {
    for entry in fs::read_dir(group).into_iter().flatten().flatten() {
        if entry.path().is_dir() {
            remove(&entry.path());
        }
    }
    let _ = fs::remove_dir(group);
}

/// The groups that hold a session's sandboxes. They are removed when this is dropped.
#[derive(Debug, Default)]
pub struct Groups(Vec<PathBuf>);

impl Groups {
    /// Sets each limit, and reads it back.
    pub fn new(limits: &[Limit]) -> io::Result<Self> {
        let places = limits.iter().map(|limit| own_group(limit.controller())).collect::<io::Result<Vec<_>>>()?;
        let mut groups = Self::default();
        for (limit, (parent, unified)) in limits.iter().zip(places) {
            if unified {
                enable(&parent, limit.controller())?;
            }
            let group = make_child(&parent)?;
            if !groups.0.contains(&group) {
                groups.0.push(group.clone());
            }
            for (rank, (name, value)) in limit.settings(unified).into_iter().enumerate() {
                let file = group.join(name);
                if rank == 0 || file.exists() {
                    write(&file, &value)?;
                    if fs::read_to_string(&file)?.trim() != value {
                        return Err(io::Error::other(format!("{} did not keep the value {value}", file.display())));
                    }
                }
            }
        }
        Ok(groups)
    }

    pub fn admit(&self, pid: u32) -> io::Result<()> {
        for group in &self.0 {
            write(&group.join("cgroup.procs"), &pid.to_string())?;
        }
        Ok(())
    }

    /// Whether a process was killed, refused or slowed for this limit.
    pub fn has_hit(&self, limit: Limit) -> bool {
        let (files, counter): (&[&str], _) = match limit {
            Limit::MemoryBytes(_) => (&["memory.events", "memory.oom_control"], "oom_kill "),
            Limit::Tasks(_) => (&["pids.events"], "max "),
            Limit::CpuPercent(_) => (&["cpu.stat"], "nr_throttled "),
        };
        let mut texts =
            self.0.iter().flat_map(|group| files.iter().filter_map(|name| fs::read_to_string(group.join(name)).ok()));
        texts.any(|text| text.lines().any(|line| line.strip_prefix(counter).is_some_and(|count| count != "0")))
    }
}

impl Drop for Groups {
    fn drop(&mut self) {
        for group in &self.0 {
            remove(group);
        }
    }
}

/// A group whose processes stand still, whatever signals they get. It is removed when this is dropped.
///
/// Only the second version will do: what the first has frozen cannot be killed, and would outlive its supervisor.
#[derive(Debug)]
pub struct Freezer(PathBuf);

impl Freezer {
    /// Makes a frozen group below that of a process, whose limits go on holding there.
    pub fn below(pid: u32) -> io::Result<Self> {
        let listed = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
        let path = listed.lines().find_map(|line| line.strip_prefix("0::/")).ok_or(io::ErrorKind::Unsupported)?;
        let holds_it = |group: &PathBuf| {
            group.join("cgroup.controllers").exists() && lists(&group.join("cgroup.procs"), &pid.to_string())
        };
        let parent = ["", "unified"].map(|name| Path::new(MOUNT).join(name).join(path)).into_iter().find(holds_it);
        let freezer = Self(make_child(&parent.ok_or(io::ErrorKind::Unsupported)?)?);
        freezer.set(true).map(|()| freezer)
    }

    pub fn admit(&self, pid: u32) -> io::Result<()> {
        write(&self.0.join("cgroup.procs"), &pid.to_string())
    }

    pub fn set(&self, frozen: bool) -> io::Result<()> {
        write(&self.0.join("cgroup.freeze"), if frozen { "1" } else { "0" })
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

/// A group that hands a controller down may hold no process itself, so we step aside if we are alone in it.
fn enable(group: &Path, controller: &str) -> io::Result<()> {
    let control = group.join("cgroup.subtree_control");
    let us = std::process::id().to_string();
    if lists(&control, controller) {
        return Ok(());
    }
    if !lists(&group.join("cgroup.controllers"), controller) {
        return Err(io::Error::other(format!("{} lacks the {controller} controller", group.display())));
    }
    if fs::read_to_string(group.join("cgroup.procs"))?.split_whitespace().any(|pid| pid != us) {
        return Err(io::Error::other(format!("{} is shared with other programs", group.display())));
    }
    let aside = group.join("supervisor");
    fs::create_dir_all(&aside).map_err(|cause| naming(&aside, &cause))?;
    write(&aside.join("cgroup.procs"), &us)?;
    write(&control, &format!("+{controller}"))
}

const CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];

/// Lets a user make groups below this process's own. Unless those are `ours_alone`, it first moves into new ones.
///
/// Where that fails, a session with a limit will refuse to start, and say why.
pub fn delegate(uid: u32, gid: u32, ours_alone: bool) {
    let mut groups: Vec<_> = CONTROLLERS.iter().filter_map(|controller| Some(own_group(controller).ok()?.0)).collect();
    groups.dedup();
    for group in groups {
        let enter = |child: PathBuf| write(&child.join("cgroup.procs"), "0").map(|()| child);
        // Where a service's group has no controller of its own, it shares its parent's.
        let is_own =
            ours_alone && fs::read_to_string(group.join("cgroup.procs")).is_ok_and(|pids| pids.lines().count() == 1);
        let Ok(group) = (if is_own { Ok(group) } else { make_child(&group).and_then(enter) }) else { continue };
        for name in ["", "cgroup.procs", "cgroup.subtree_control"] {
            let _ = std::os::unix::fs::chown(group.join(name), Some(uid), Some(gid));
        }
    }
}

/// Removes the groups that [`delegate`] made for a child of this process.
pub fn withdraw(pid: u32) {
    for controller in CONTROLLERS {
        if let Ok((group, _)) = own_group(controller) {
            remove(&group.join(format!("{PREFIX}{pid}")));
        }
    }
}
