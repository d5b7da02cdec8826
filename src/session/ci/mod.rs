//! What a session knows of the CI job that it is part of, from its runner's variables.

mod step_files;

pub use self::step_files::StepFiles;
use crate::audit::CiJob;
use crate::planner::Environment;

pub struct Job {
    pub about: CiJob,
    pub repository: String,
    /// What the jobs of its pipeline have in common, and no others.
    pub run: String,
    /// The branch or request whose own code it runs, if its event says that much.
    pub branch: Option<String>,
    /// It runs what has been pushed to a protected branch or tag.
    pub is_protected: bool,
}

/// What tells the CI job that has these variables from others.
pub fn ci_run(env: &Environment) -> Option<String> {
    // Only the second differs between the jobs of a matrix. At GitLab, each try has an address of its own.
    let [attempt, worker] = ["GITHUB_RUN_ATTEMPT", "RUNNER_TRACKING_ID"].map(|name| env.get(name).unwrap_or_default());
    Job::of(env).map(|job| format!("{} {} {} {attempt} {worker}", job.run, job.about.job, job.about.url))
}

impl Job {
    pub fn of(env: &Environment) -> Option<Self> {
        let get = |name: &str| env.get(name).unwrap_or_default().to_owned();
        let about = |system: &str, job, url, actor| CiJob { system: system.into(), job, url, actor };
        if get("GITHUB_ACTIONS") == "true" {
            let repository = format!("{}/{}", get("GITHUB_SERVER_URL"), get("GITHUB_REPOSITORY"));
            let url = format!("{repository}/actions/runs/{}", get("GITHUB_RUN_ID"));
            // Under any other event, such as `pull_request_target`, the main branch's job may run a stranger's code.
            let is_own = ["push", "schedule"].contains(&&*get("GITHUB_EVENT_NAME"));
            return Some(Self {
                about: about(
                    "github",
                    format!("{}/{}", get("GITHUB_WORKFLOW"), get("GITHUB_JOB")),
                    url.clone(),
                    get("GITHUB_ACTOR"),
                ),
                branch: (is_own
                    || get("GITHUB_EVENT_NAME") == "pull_request" && get("GITHUB_REF").starts_with("refs/pull/"))
                .then(|| get("GITHUB_REF")),
                is_protected: is_own && get("GITHUB_REF_PROTECTED") == "true",
                repository,
                run: url,
            });
        }
        if get("GITLAB_CI") == "true" {
            let is_own = ["push", "schedule"].contains(&&*get("CI_PIPELINE_SOURCE"));
            let request = env.get("CI_MERGE_REQUEST_IID").map(|number| format!("request {number}"));
            let tag = env.get("CI_COMMIT_TAG").map(|name| format!("tag {name}"));
            return Some(Self {
                about: about("gitlab", get("CI_JOB_NAME"), get("CI_JOB_URL"), get("GITLAB_USER_LOGIN")),
                branch: request.or_else(|| is_own.then(|| tag.unwrap_or_else(|| get("CI_COMMIT_REF_NAME")))),
                is_protected: is_own && get("CI_COMMIT_REF_PROTECTED") == "true",
                repository: get("CI_PROJECT_URL"),
                run: get("CI_PIPELINE_ID"),
            });
        }
        let url = env.get("JENKINS_URL").map(|_| get("BUILD_URL"))?;
        let actor = env.get("BUILD_USER_ID").or(env.get("CHANGE_AUTHOR")).unwrap_or_default().to_owned();
        let about = about("jenkins", get("JOB_NAME"), url.clone(), actor);
        Some(Self { about, repository: get("JOB_URL"), run: url, branch: None, is_protected: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_try_or_another_job_of_a_matrix_is_another_job() {
        for (system, name) in [("GITLAB_CI", "CI_JOB_URL"), ("GITHUB_ACTIONS", "RUNNER_TRACKING_ID")] {
            let mut env = Environment::default();
            env.set(system, "true");
            env.set(name, "1");
            let first = ci_run(&env);
            env.set(name, "2");
            assert_ne!(ci_run(&env), first);
        }
    }

    #[test]
    fn a_tag_at_gitlab_is_not_the_branch_of_its_name() {
        let mut env = Environment::default();
        for (name, value) in [("GITLAB_CI", "true"), ("CI_PIPELINE_SOURCE", "push"), ("CI_COMMIT_REF_NAME", "main")] {
            env.set(name, value);
        }
        assert_eq!(Job::of(&env).unwrap().branch.unwrap(), "main");
        env.set("CI_COMMIT_TAG", "main");
        assert_eq!(Job::of(&env).unwrap().branch.unwrap(), "tag main");
    }
}
