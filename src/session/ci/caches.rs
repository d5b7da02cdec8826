//! Keeps a CI job's stores of packages for later jobs, in scopes that a pull request cannot reach out of.
//!
//! Each job reads what the jobs of protected branches have left. Any other job's changes stay with its own scope.

use std::fs::File;

use super::super::enclosure::homes::{self, CACHES, HOMES};
use super::super::{Job as Work, Session};
use super::Job;
use crate::planner::caches;
use crate::policy::Policy;
use crate::sandbox::Plan;

/// Returns the locks on the directories in use.
pub fn add(session: &Session, policy: &Policy, plan: &mut Plan) -> Option<[File; 3]> {
    let job = Job::of(&session.launch.request.env).filter(|job| job.repository.len() > 1)?;
    let entry = |scope: &str| {
        let key = ["ci", &session.launch.sources.name, &job.repository, scope].join("\0");
        session.places().state_entry(HOMES, key.as_bytes())
    };
    let (protected, of_run) = (entry("protected"), entry(&format!("run {}", job.run)));
    // What an agent has changed, the run's later steps execute.
    let has_agent = matches!(session.launch.request.job, Work::Agent { .. }) || of_run.exists();
    let own = match &job.branch {
        Some(_) if job.is_protected && !has_agent => protected.clone(),
        Some(branch) if !has_agent => entry(&format!("branch {branch}")),
        _ => of_run,
    };
    let [shared_lock, own_lock] = [&protected, &own].map(|entry| homes::hold_entry(entry, job.repository.as_ref()));
    std::fs::create_dir_all(protected.join("base")).ok()?;
    let base = protected.join("base").canonicalize().ok()?;
    caches::gather_changes(&protected.join(CACHES), &base);
    let found = caches::of_earlier_jobs(policy, plan, &base);
    let slot_lock = homes::mount_caches(session, found, &own.join(CACHES), plan)?;
    Some([shared_lock?, own_lock?, slot_lock])
}
