//! Which of a stub's variables the real program gets.

use super::super::Session;
use super::super::enclosure::Enclosure;
use crate::planner::Environment;

/// What the CLI sets for its children and they may have. Its socket, token and placeholder are not among them, nor
/// is anything that runs code.
const FOR_CHILDREN: &str = "CLAUDECODE AI_AGENT CLAUDE_PROJECT_DIR CLAUDE_ENV_FILE CLAUDE_EFFORT CLAUDE_PLUGIN_* \
    CLAUDE_CODE_ENTRYPOINT CLAUDE_CODE_SESSION_ID CLAUDE_CODE_EXECPATH CLAUDE_CODE_TMPDIR GIT_OPTIONAL_LOCKS \
    GIT_TERMINAL_PROMPT GIT_LITERAL_PATHSPECS GIT_INDEX_FILE GIT_AUTHOR_* GIT_COMMITTER_* COREPACK_ENABLE_AUTO_PIN";

/// The variables of a program that runs in `enclosure` in place of a stub, which had `stubs_env`.
pub fn for_program(enclosure: &Enclosure, stubs_env: &Environment) -> Environment {
    let mut env = stubs_env.matching(FOR_CHILDREN.split_whitespace());
    env.set("GIT_EDITOR", "true");
    // An outermost bash whose input is a socket, as the CLI's is, would run `~/.bashrc` before each command.
    env.set("SHLVL", "1");
    env.extend(enclosure.env.clone());
    env.set("SHELL", "/bin/bash");
    env
}

/// Adds the caller's variables that the policy has come to pass since the launch, and removes those that it no longer does.
pub fn follow_policy(env: &mut Environment, session: &Session) {
    let (first, current) = (&session.policies.first.env, &session.policy().env);
    let callers =
        session.launch.request.env.matching(first.pass.iter().chain(&current.pass).map(|it| it.value.as_str()));
    for (name, value) in callers.iter() {
        match (first.passes(name), current.passes(name)) {
            (false, true) if env.get(name).is_none() => env.set(name, value),
            (true, false) if env.get(name) == Some(value) && !current.denies(name) => env.remove(name),
            _ => {}
        }
    }
}
