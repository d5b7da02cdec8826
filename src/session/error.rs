//! Why a session could not start, or could not go on.

use std::io;

use crate::{authority, planner, policy, sandbox};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Policy(#[from] policy::Error),
    #[error(transparent)]
    Plan(#[from] planner::Error),
    #[error(transparent)]
    Sandbox(#[from] sandbox::Error),
    #[error(transparent)]
    Authority(#[from] authority::Error),
    #[error(
        "the administrator's ceiling has `require_daemon`, and no system daemon hosts this session. Ask the administrator"
    )]
    DaemonRequired,
    #[error("cannot {step}: {cause}")]
    System { step: String, cause: io::Error },
}

impl Error {
    /// For `map_err`: names the step that a system call belonged to.
    pub fn system<E: Into<io::Error>>(step: impl Into<String>) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { step: step.into(), cause: cause.into() }
    }
}
