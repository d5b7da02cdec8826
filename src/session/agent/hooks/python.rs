//! Keeps what a job has written out of the imports of a guard in Python. `sitecustomize.py` does that in each
//! interpreter, and this tells it where a job can write.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use super::super::super::Session;
use super::answer::Obstacle;
use crate::paths::resolve;
use crate::planner::Environment;
use crate::planner::setup::{HookCode, read_script};
use crate::sandbox::{OWN_DIR, Plan, Source};

fn own_directory() -> PathBuf {
    Path::new(OWN_DIR).join("python")
}

pub fn add_import_check(plan: &mut Plan) {
    plan.mount(own_directory().join("sitecustomize.py"), Source::Text(include_str!("sitecustomize.py").into()));
}

/// Refuses a guard that starts Python so that it ignores the check, and still imports from where it is run.
pub fn check_options(argv: &[String], code: &HookCode) -> Result<(), Obstacle> {
    let scripts = code.scripts.iter().filter_map(|script| read_script(script));
    if scripts.chain([argv.join(" ")]).any(|text| text.lines().any(ignores_environment)) {
        return Err(
            "it starts Python with -E, which would let it import what a job has written. Use -I, or neither".into()
        );
    }
    Ok(())
}

fn ignores_environment(line: &str) -> bool {
    let is_python = |word: &str| word.rsplit('/').next().is_some_and(|name| name.starts_with("python"));
    let after = line.split_whitespace().skip_while(|word| !is_python(word)).skip(1);
    let options: String = after.take_while(|word| word.starts_with('-') && !word.starts_with("--")).collect();
    options.contains('E') && !options.contains(['I', 'P'])
}

/// `launch` is a time before the job could write anything.
pub fn guard_imports(env: &mut Environment, code: &HookCode, session: &Session, launch: SystemTime) {
    let policy = &session.policies.first;
    let mut writable: Vec<_> = policy.filesystem.allow_write.iter().map(|grant| resolve(&grant.value)).collect();
    writable.push(policy.anchors.workspace.clone());
    // The hooks share that with the job.
    writable.push("/tmp".into());
    let is_writable = |path: &Path| writable.iter().any(|tree| path.starts_with(tree));
    let is_protected = |path: &Path| policy.filesystem.protected.iter().any(|it| it.value.matches(path));

    // Python imports from `PYTHONPATH` before it loads the check, so that holds only what no job can write.
    let mut early = vec![own_directory()];
    let mut late = Vec::new();
    let mut fixed = Vec::new();
    for script in &code.scripts {
        let Some(directory) = script.parent() else { continue };
        if is_protected(directory) {
            fixed.push(directory.to_owned());
        } else if session.policies.frozen.contains(script) {
            fixed.push(script.clone());
        }
        let may_be_python = script.extension().is_none_or(|ending| ending == "py");
        if may_be_python
            && (!is_writable(directory) || is_protected(directory))
            && !early.iter().any(|it| it == directory)
        {
            early.push(directory.to_owned());
        }
    }
    for entry in env.get("PYTHONPATH").into_iter().flat_map(std::env::split_paths) {
        if entry.is_relative() || is_writable(&entry) || is_writable(&resolve(&entry)) {
            late.push(Path::new(".").join(entry));
        } else {
            early.push(entry);
        }
    }

    env.set("PYTHONSAFEPATH", "1");
    early.retain(|entry| !entry.as_os_str().as_bytes().contains(&b':'));
    env.set("PYTHONPATH", std::env::join_paths(early).unwrap_or_default());
    env.set("CORRAL_GUARD_PYTHONPATH", encoded(&late));
    env.set("CORRAL_GUARD_WRITABLE", encoded(&writable));
    env.set("CORRAL_GUARD_FIXED", encoded(&fixed));
    env.set("CORRAL_GUARD_LAUNCH", launch.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().to_string());
}

/// A path may hold any separator.
fn encoded(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| hex::encode(path.as_os_str().as_bytes())).collect::<Vec<_>>().join(" ")
}
