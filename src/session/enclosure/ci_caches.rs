//! Keeps a CI job's stores of packages for later jobs, in scopes that a pull request cannot reach out of.
//!
//! Each job reads what the jobs of protected branches have left. Any other job's changes stay with its own scope.

use std::fs::File;

use super::super::ci::Job;
use super::super::{Job as Work, Session};
use super::homes::{self, CACHES, HOMES};
use crate::planner::caches;
use crate::policy::Policy;
use crate::sandbox::Plan;

/// Whether this session or an earlier one of its run has an agent, under any policy. Later steps execute what that has changed.
pub fn note_agent(session: &Session) -> bool {
    let Some(job) = Job::of(&session.launch.request.env) else { return false };
    let mark = session.places().state_entry(HOMES, ["agent", &job.repository, &job.run].join("\0").as_bytes());
    let is_agent = matches!(session.launch.request.job, Work::Agent { .. });
    if is_agent {
        homes::hold_entry(&mark, job.repository.as_ref());
    }
    is_agent || mark.exists()
}

/// Returns the locks on the directories in use.
pub fn add(session: &Session, policy: &Policy, has_agent: bool, plan: &mut Plan) -> Option<[File; 4]> {
    let job = Job::of(&session.launch.request.env).filter(|job| job.repository.len() > 1)?;
    let entry = |scope: &str| {
        let key = ["ci", &session.launch.sources.name, &job.repository, scope].join("\0");
        session.places().state_entry(HOMES, key.as_bytes())
    };
    let protected = entry("protected");
    let own = match &job.branch {
        Some(_) if job.is_protected && !has_agent => protected.clone(),
        Some(branch) if !has_agent => entry(&format!("branch {branch}")),
        _ => entry(&format!("run {}", job.run)),
    };
    let [shared_lock, own_lock] = [&protected, &own].map(|entry| homes::hold_entry(entry, job.repository.as_ref()));
    std::fs::create_dir_all(protected.join("base")).ok()?;
    let base = protected.join("base").canonicalize().ok()?;
    let base_lock = File::open(&base).ok()?;
    caches::gather_changes(&protected.join(CACHES), &base, base_lock.try_lock().is_err());
    base_lock.lock_shared().ok()?;
    let found = caches::of_earlier_jobs(policy, plan, &base);
    let slot_lock = homes::mount_caches(session, found, &own.join(CACHES), plan)?;
    Some([shared_lock?, own_lock?, base_lock, slot_lock])
}
