//! Holds each user's audit trail to its quota.

use std::path::Path;
use std::time::{Duration, Instant};

use super::{Daemon, lock};

/// Measuring looks at every log of the user's, which is too much for each launch.
const MEASURE_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
pub struct TrailSize {
    /// What was measured, with an estimate of what has been written since.
    bytes: u64,
    measured: Option<Instant>,
}

fn size_of_tree(directory: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some(if metadata.is_dir() { size_of_tree(&entry.path()) } else { metadata.len() })
    };
    std::fs::read_dir(directory).into_iter().flatten().flatten().filter_map(size).sum()
}

impl Daemon {
    /// Fails if the user's trail is full. One that is more than half so is always measured, since it may have been pruned.
    pub(super) fn check_room_in_trail(&self, uid: u32) -> Result<(), String> {
        let known = lock(&self.trail_sizes).get(&uid).copied().unwrap_or_default();
        let is_recent = known.measured.is_some_and(|time| time.elapsed() < MEASURE_EVERY);
        if is_recent && self.check_audit_quota(known.bytes.saturating_mul(2)).is_ok() {
            return Ok(());
        }
        let bytes = size_of_tree(&self.audit_dir(uid));
        lock(&self.trail_sizes).insert(uid, TrailSize { bytes, measured: Some(Instant::now()) });
        self.check_audit_quota(bytes)
    }

    /// Has each trail measured again at its user's next launch.
    pub(super) fn doubt_trail_sizes(&self) {
        for size in lock(&self.trail_sizes).values_mut() {
            size.measured = None;
        }
    }

    /// Returns the trail's size with these further bytes.
    pub(super) fn grow_trail(&self, uid: u32, bytes: u64) -> u64 {
        let mut sizes = lock(&self.trail_sizes);
        let size = sizes.entry(uid).or_default();
        size.bytes += bytes;
        size.bytes
    }

    pub(super) fn check_audit_quota(&self, used: u64) -> Result<(), String> {
        let most = self.loaded().settings.max_audit_mib;
        if used < most.saturating_mul(1 << 20) {
            return Ok(());
        }
        let remedy = "Ask the administrator to archive old logs, or to raise the limit";
        Err(format!("your audit trail has reached {most} MiB (max_audit_mib in daemon.toml). {remedy}"))
    }
}
