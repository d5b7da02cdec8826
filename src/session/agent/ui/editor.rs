//! Runs the user's editor outside the sandbox, on a copy of the prompt or the plan.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::super::super::outside::Outside;
use super::super::Agent;
use crate::planner::AGENT_STATE;
use crate::sandbox::stub::ShellRequest;

/// Without `--wait`, these return at once.
const WINDOWED: [&str; 5] = ["code", "codium", "cursor", "subl", "zed"];

pub async fn edit(agent: &Agent, request: &ShellRequest) -> Result<(), String> {
    let terminal = agent.ui.on_key_press()?;
    let path = Path::new(request.arguments.last().ok_or("no file is named")?);
    let mut file = open(agent, path).map_err(|_| format!("edit {} outside the sandbox", path.display()))?;
    let copy = copy_out(&mut file, &agent.session.places().state_dir)
        .map_err(|error| format!("cannot make a copy to edit: {error}"))?;

    let env = &agent.session.launch.request.env;
    let line = env.get("VISUAL").or(env.get("EDITOR")).unwrap_or("vi");
    let script = format!("{line} {} \"$0\"", if WINDOWED.contains(&line) { "--wait" } else { "" });
    let mut editor = Outside::new(&agent.session.policy(), agent.session.places()).program(&["sh", "-c", &script])?;
    editor.arg(copy.path());
    terminal.release_keyboard();
    // The session may end meanwhile, and must then be the terminal's last holder.
    drop(terminal);
    let status = tokio::process::Command::from(editor).kill_on_drop(true).status().await;
    if let Some(terminal) = agent.ui.terminal.borrow().upgrade() {
        terminal.take_keyboard();
    }
    match status {
        Ok(status) if status.success() => copy_back(copy.path(), &mut file).map_err(|error| error.to_string()),
        Ok(status) => Err(format!("{line} failed ({status})")),
        Err(error) => Err(format!("cannot run {line}: {error}")),
    }
}

/// Only a file of the sandbox's own. One of the host's must be changed through the file broker.
fn open(agent: &Agent, path: &Path) -> io::Result<File> {
    let plans =
        path.strip_prefix(agent.session.places().home.join(AGENT_STATE)).ok().filter(|it| it.starts_with("plans"));
    let (top, below) = match plans {
        Some(below) => (&agent.cli.state, below),
        None => (&agent.cli.scratch, path.strip_prefix("/tmp").map_err(io::Error::other)?),
    };
    let way = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(top, below, flags, Mode::empty(), way)?.into())
}

/// No job can reach `directory`, as it might the caller's temporary one.
fn copy_out(file: &mut File, directory: &Path) -> io::Result<tempfile::NamedTempFile> {
    let text = crate::git::read_open(file.try_clone()?).ok_or(io::ErrorKind::FileTooLarge)?;
    let mut copy = tempfile::Builder::new().prefix("claude-").suffix(".md").tempfile_in(directory)?;
    copy.write_all(&text)?;
    Ok(copy)
}

fn copy_back(copy: &Path, file: &mut File) -> io::Result<()> {
    let text = std::fs::read(copy)?;
    file.set_len(0)?;
    file.rewind()?;
    file.write_all(&text)
}
