//! Puts a policy's limits in force, or refuses to start.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use super::error::Error;
use super::launch::Request;
use crate::cgroup::{Groups, Limit};
use crate::planner::Environment;
use crate::policy::{Origin, Places, Policy};

#[derive(Default)]
pub struct Limits {
    groups: RefCell<Groups>,
    /// Those that the groups enforce, with their keys.
    by_groups: Vec<(&'static str, Limit, Origin)>,
    /// Without control groups, the kernel can still count each sandbox's tasks.
    pub tasks_by_rlimit: Option<u64>,
}

impl Limits {
    pub fn are_wanted(policy: &Policy) -> bool {
        !Self::of(policy).is_empty()
    }

    fn of(policy: &Policy) -> Vec<(&'static str, Limit, Origin)> {
        let from = &policy.limits;
        let by_groups = [
            from.memory_bytes
                .as_ref()
                .map(|limit| ("limits.memory", Limit::MemoryBytes(limit.value), limit.origin.clone())),
            from.cpu_percent.as_ref().map(|limit| ("limits.cpu", Limit::CpuPercent(limit.value), limit.origin.clone())),
            from.tasks.as_ref().map(|limit| ("limits.tasks", Limit::Tasks(limit.value), limit.origin.clone())),
        ];
        by_groups.into_iter().flatten().collect()
    }

    pub async fn set(policy: &Policy, request: &Request) -> Result<Self, Error> {
        let by_groups = Self::of(policy);
        let Some((key, first, origin)) = by_groups.first().cloned() else { return Ok(Self::default()) };
        let wanted: Vec<_> = by_groups.iter().map(|(_, limit, _)| *limit).collect();
        match (make_groups(&wanted, &request.places, &request.env).await, first) {
            (Ok(groups), _) => Ok(Self { groups: groups.into(), by_groups, tasks_by_rlimit: None }),
            // The kernel does not count root's tasks.
            (Err(_), Limit::Tasks(tasks)) if request.places.uid != 0 => {
                Ok(Self { tasks_by_rlimit: Some(tasks), ..Self::default() })
            }
            (Err(cause), _) => Err(Error::Unenforceable { key, origin, cause }),
        }
    }

    pub fn admit(&self, pid: u32) -> io::Result<()> {
        self.groups.borrow().admit(pid)
    }

    pub fn enforced(&self) -> impl Iterator<Item = &'static str> + use<> {
        let keys: Vec<_> = self.by_groups.iter().map(|(key, ..)| *key).collect();
        keys.into_iter().chain(self.tasks_by_rlimit.map(|_| "limits.tasks by rlimit"))
    }

    /// Says which limits the session ran into.
    pub fn hits(&self) -> Vec<String> {
        let mut messages = Vec::new();
        for (key, limit, origin) in &self.by_groups {
            let effect = match limit {
                Limit::MemoryBytes(_) => "a process was killed for want of memory",
                Limit::Tasks(_) => "a new process or thread was refused",
                Limit::CpuPercent(_) => "the session was slowed down",
            };
            if self.groups.borrow().has_hit(*limit) {
                messages.push(format!("{effect} ({key}, {origin})"));
            }
        }
        messages
    }

    /// Removes the groups, which are empty by now.
    pub fn release(&self) {
        self.groups.take();
    }
}

async fn make_groups(wanted: &[Limit], places: &Places, env: &Environment) -> io::Result<Groups> {
    match Groups::new(wanted) {
        Err(_) if enter_own_scope(places, env).await.is_ok() => Groups::new(wanted),
        made => made,
    }
}

/// Sets a limit on nothing, to learn whether an embedded session could.
pub fn try_limit(limit: Limit, places: &Places, env: &Environment) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(make_groups(&[limit], places, env)).map(drop)
}

/// Asks the user's service manager, or root's, for a control group that is ours to divide.
async fn enter_own_scope(places: &Places, env: &Environment) -> Result<(), Box<dyn std::error::Error>> {
    let bus = match env.get("XDG_RUNTIME_DIR") {
        _ if places.uid == 0 => zbus::connection::Builder::system(),
        Some(directory) => zbus::connection::Builder::address(&*format!("unix:path={directory}/bus")),
        None => return Err("there is no user session".into()),
    };
    let bus = bus.build().await?;
    let pid = std::process::id();
    let name = format!("corral-{pid}.scope");
    let properties: Vec<(&str, zbus::Variant<'_>)> =
        vec![("PIDs", vec![pid].into()), ("Delegate", true.into()), ("CollectMode", "inactive-or-failed".into())];
    let others: Vec<(&str, Vec<(&str, zbus::Variant<'_>)>)> = Vec::new();
    let manager = Some("org.freedesktop.systemd1.Manager");
    bus.call_method(
        Some("org.freedesktop.systemd1"),
        "/org/freedesktop/systemd1",
        manager,
        "StartTransientUnit",
        &(&name, "fail", properties, others),
    )
    .await?;
    for _ in 0..500 {
        if std::fs::read_to_string("/proc/self/cgroup")?.contains(&name) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Err("the scope did not start".into())
}
