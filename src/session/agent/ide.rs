//! Connects the CLI to the IDE that has this workspace open. Commands reach neither its port nor its token.

use std::path::Path;

use serde_json::Value;

use crate::claude::frames::items;
use crate::claude::layers::Layered;
use crate::planner::Environment;
use crate::policy::{Error, Note, NoteKind, Origin, Places, Sourced};
use crate::rule::HostPattern;

/// An IDE sets it in its own terminals.
pub const PORT_VARIABLE: &str = "CLAUDE_CODE_SSE_PORT";
/// It runs code in the IDE's notebook, outside every sandbox.
pub const RUNNING_TOOL: &str = "mcp__ide__executeCode";

pub struct Ide {
    pub port: u16,
    /// What the IDE has published for the CLI to find.
    pub lock: Value,
}

impl Ide {
    /// `is_asked_for` is the flag `--ide`. Without that, only the IDE whose terminal this is counts.
    pub fn find(
        env: &Environment,
        places: &Places,
        layered: &mut Layered,
        is_asked_for: bool,
    ) -> Result<Option<Self>, Error> {
        let own_port = env.get(PORT_VARIABLE).and_then(|port| port.parse::<u16>().ok());
        if own_port.is_none() && !is_asked_for {
            return Ok(None);
        }
        let files = std::fs::read_dir(places.claude_dir().join("ide")).into_iter().flatten().flatten();
        let mut all: Vec<_> = files
            .filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, Self::read(&file.path())?)))
            .collect();
        all.retain(|(_, ide)| own_port.map_or_else(|| ide.has_open(&places.cwd), |port| port == ide.port));
        let Some((_, ide)) = all.into_iter().max_by_key(|(modified, _)| *modified) else { return Ok(None) };
        let origin = Origin { file: "--ide".into(), line: None };
        let policy = &mut layered.policy;
        let is_granted = policy.network.host_port_entry(ide.port).is_some();
        if !is_granted && (policy.locked || policy.bounds.excludes_host_port(ide.port).is_some()) {
            let message = format!("your IDE is not connected: add its port, {}, to network.host_ports", ide.port);
            layered.notes.push(Note { kind: NoteKind::Dropped, origin, message });
            return Ok(None);
        }
        let hosts =
            HostPattern::parse(&format!("127.0.0.1:{}", ide.port)).map_err(|error| Error::new(&origin, error))?;
        policy.setup.clis_hosts.push(Sourced { value: hosts, origin });
        Ok(Some(ide))
    }

    fn read(path: &Path) -> Option<Self> {
        let port = path.file_name()?.to_str()?.strip_suffix(".lock")?.parse().ok()?;
        let mut lock: Value = serde_json::from_slice(&crate::git::read(path)?).ok()?;
        // The CLI passes over an IDE whose process it cannot find, and its sandbox has none of the host's.
        lock.as_object_mut()?.remove("pid");
        Some(Self { port, lock })
    }

    fn has_open(&self, workspace: &Path) -> bool {
        items(&self.lock, "workspaceFolders")
            .iter()
            .filter_map(Value::as_str)
            .any(|folder| workspace.starts_with(folder))
    }
}
