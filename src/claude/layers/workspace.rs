//! Finds the project's files that are layers of a policy, as Claude Code finds its own.

use std::path::{Path, PathBuf};

use crate::claude::mapping::{self, Mapped};
use crate::git::{self, Repository};
use crate::policy::{Anchors, Error, Layer, Places, SettingSource, Source, Trust};

const SETTINGS: &str = ".claude/settings.json";
const LOCAL_SETTINGS: &str = ".claude/settings.local.json";
const SERVERS: &str = ".mcp.json";
const POLICY: &str = ".corral.toml";

/// The directories of the project that a session starts in.
pub struct Project {
    /// From the top of the work tree down to the workspace. Outside a repository, the workspace alone.
    pub directories: Vec<PathBuf>,
    /// Where the repository's local settings are: the top of its main work tree.
    pub root: PathBuf,
}

impl Project {
    pub fn of(places: &Places) -> Self {
        let top = git::work_tree_of(&places.cwd, &places.home, places.uid).unwrap_or(&places.cwd);
        let mut directories: Vec<_> =
            places.cwd.ancestors().take_while(|above| above.starts_with(top)).map(Path::to_owned).collect();
        directories.reverse();
        let main = Repository::at(&top.join(".git"))
            .filter(|repository| repository.git_dir != repository.common_dir && repository.owns(top))
            .filter(|repository| repository.common_dir.ends_with(".git"))
            .and_then(|repository| Some(repository.common_dir.parent()?.to_owned()))
            .filter(|main| !places.home.starts_with(main));
        Self { directories, root: main.unwrap_or_else(|| top.to_owned()) }
    }

    /// Where its files may be, in the order in which they are applied.
    pub fn locations(&self) -> Vec<Location> {
        let mut locations = Vec::new();
        for name in [SETTINGS, SERVERS, LOCAL_SETTINGS, POLICY] {
            let mut directories: Vec<_> = self.directories.iter().collect();
            if name == LOCAL_SETTINGS {
                directories.retain(|directory| **directory != self.root);
                directories.push(&self.root);
            }
            for directory in directories {
                // Claude Code passes over the other settings above the workspace. A job can read what they deny there.
                let is_read = self.directories.last() == Some(directory)
                    || (name == LOCAL_SETTINGS && *directory == self.root)
                    || [SERVERS, POLICY].contains(&name);
                locations.push(Location { directory: directory.clone(), name, only_denies: !is_read });
            }
        }
        locations
    }
}

/// A place where a project may have a file.
#[derive(Clone, Debug)]
pub struct Location {
    pub directory: PathBuf,
    name: &'static str,
    /// Nothing but its denials counts.
    pub only_denies: bool,
}

impl Location {
    pub fn path(&self) -> PathBuf {
        self.directory.join(self.name)
    }

    /// The setting source that it belongs to.
    pub fn kind(&self) -> Option<SettingSource> {
        match self.name {
            POLICY => None,
            LOCAL_SETTINGS => Some(SettingSource::Local),
            _ => Some(SettingSource::Project),
        }
    }

    /// Whether Claude Code loads it as settings.
    pub fn is_settings(&self) -> bool {
        [SETTINGS, LOCAL_SETTINGS].contains(&self.name) && !self.only_denies
    }

    pub fn defines_servers(&self) -> bool {
        self.name == SERVERS
    }

    /// Reads the file that is there now.
    pub fn read(&self, places: &Places) -> Result<Option<WorkspaceFile>, Error> {
        Source::found(&self.path())?.map(|source| self.load(source, places)).transpose()
    }

    pub fn load(&self, source: Source, places: &Places) -> Result<WorkspaceFile, Error> {
        let anchors = places.anchors();
        let mut mapped = match self.name {
            POLICY => Mapped::from(source.parse()?),
            SERVERS => mapping::servers(&source, &anchors)?,
            _ => mapping::settings(&source, None, &anchors)?,
        };
        let mut denials_there = None;
        // A linked worktree has the same files as the main one, so the main one's paths are meant for the workspace.
        if self.directory != places.cwd && places.cwd.starts_with(&self.directory) {
            let there = Anchors { workspace: self.directory.clone(), ..anchors };
            let mut layer = mapped.layer.clone();
            layer.anchor_at(&there);
            // Claude Code starts the paths of the root's local settings at the workspace.
            if self.is_settings() {
                denials_there = Some(layer.denials());
            } else {
                mapped.layer = layer;
            }
        }
        if self.only_denies {
            mapped = Mapped::from(mapped.layer.denials());
        }
        let trusted = Trust::covers(places, &self.directory, &source)?;
        Ok(WorkspaceFile { source, mapped, denials_there, trusted })
    }
}

/// A file of the project that is a layer of the policy.
#[derive(Debug)]
pub struct WorkspaceFile {
    pub source: Source,
    pub mapped: Mapped,
    /// Its denials again, for the directory that it lies in.
    pub denials_there: Option<Layer>,
    /// `corral trust` has recorded this exact content.
    pub trusted: bool,
}

/// The project's files that `corral trust` records.
pub fn workspace_files(places: &Places) -> Result<Vec<WorkspaceFile>, Error> {
    let mut files = Vec::new();
    for location in Project::of(places).locations().iter().filter(|location| !location.only_denies) {
        files.extend(location.read(places)?);
    }
    Ok(files)
}
