//! Finds and reads the files of a policy: the chosen one, those that it extends, and the ceiling.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::{Group, Uid, User, getgrouplist};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::layer::nearest;
use super::{Anchors, Error, Layer};

/// The most that a policy or a settings file may hold.
pub const LARGEST_FILE: u64 = 1 << 20;
const LONGEST_CHAIN: usize = 16;

const SHIPPED: [(&str, &str); 4] = [
    ("workstation", include_str!("../../../../policies/workstation.toml")),
    ("ci", include_str!("../../../../policies/ci.toml")),
    ("readonly", include_str!("../../../../policies/readonly.toml")),
    ("strict", include_str!("../../../../policies/strict.toml")),
];

/// The user, and the directories in which policies and settings are looked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Places {
    pub uid: u32,
    /// The workspace, free of symlinks.
    pub cwd: PathBuf,
    /// The real home, free of symlinks.
    pub home: PathBuf,
    /// Holds the user's `policies/`.
    pub config_dir: PathBuf,
    pub state_dir: PathBuf,
    /// Holds `ceiling.toml` and the administrator's `policies/`.
    pub system_dir: PathBuf,
    /// Holds the machine's own managed settings for Claude Code.
    pub managed_dir: PathBuf,
    /// What a daemon last loaded from `system_dir`. It stands in for that directory.
    pub installed: Option<Installed>,
    /// A policy file that the caller has read already, as only the caller can if it is a pipe.
    pub passed: Option<Source>,
    /// The caller's variables, which say where its tools and Claude Code's files are.
    #[serde(skip)]
    pub env: BTreeMap<OsString, OsString>,
}

/// The administrator's files, by path.
pub type Installed = BTreeMap<PathBuf, Source>;

impl Places {
    /// The places of this process's user. No variable moves the administrator's directories.
    pub fn from_env() -> Result<Self, Error> {
        let cwd = std::env::current_dir()
            .map_err(|error| Error::new("the working directory", error).remedy("change to one that exists"))?;
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        let home =
            home.ok_or_else(|| Error::new("HOME", "there is no home directory").remedy("set it to an absolute path"))?;
        let mut places = Self::of(Uid::effective().as_raw(), cwd, &home);
        let xdg = |name| std::env::var_os(name).map(PathBuf::from).filter(|dir| dir.is_absolute());
        places.config_dir = xdg("XDG_CONFIG_HOME").map_or(places.config_dir, |dir| dir.join("corral"));
        places.state_dir = xdg("XDG_STATE_HOME").map_or(places.state_dir, |dir| dir.join("corral"));
        places.env = std::env::vars_os().collect();
        Ok(places)
    }

    /// One of the caller's variables, unless it is empty.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// The same, if it holds an absolute path.
    pub fn path_in(&self, name: &str) -> Option<&Path> {
        self.variable(name).map(Path::new).filter(|path| path.is_absolute())
    }

    /// Where plain Claude Code has the user's settings, skills and plugins.
    pub fn claude_dir(&self) -> PathBuf {
        match self.variable("CLAUDE_CONFIG_DIR") {
            Some(directory) => crate::paths::normalize(&self.cwd.join(directory)),
            None => self.home.join(".claude"),
        }
    }

    /// The entry that stands for `key` in one of the state's directories. It is named by a short digest.
    pub fn state_entry(&self, directory: &str, key: &[u8]) -> PathBuf {
        self.state_dir.join(directory).join(hex::encode(&Sha256::digest(key)[..16]))
    }

    /// The usual places of a user with this home.
    pub fn of(uid: u32, cwd: PathBuf, home: &Path) -> Self {
        Self::unresolved(uid, cwd, crate::paths::resolve(home))
    }

    /// Like [`Self::of`], without looking at the home, which a daemon may not.
    pub fn unresolved(uid: u32, cwd: PathBuf, home: PathBuf) -> Self {
        Self {
            uid,
            cwd,
            config_dir: home.join(".config/corral"),
            state_dir: home.join(".local/state/corral"),
            home,
            system_dir: "/etc/corral".into(),
            managed_dir: "/etc/claude-code".into(),
            installed: None,
            passed: None,
            env: BTreeMap::new(),
        }
    }

    /// The file that a choice of policy names, unless it is a policy's name.
    pub fn policy_path(&self, choice: &str, from: &Path) -> Option<PathBuf> {
        let path = choice.strip_prefix("~/").map_or_else(|| from.join(choice), |rest| self.home.join(rest));
        if choice.contains('/') || choice.ends_with(".toml") { Some(path.components().collect()) } else { None }
    }

    fn administered(&self, path: &Path) -> Result<Option<Source>, Error> {
        match &self.installed {
            Some(installed) if path.starts_with(&self.system_dir) => {
                Ok(installed.get(&crate::paths::normalize(path)).cloned())
            }
            _ => Source::administered(path),
        }
    }

    /// `ceiling.toml`, and then the drop-in files by their names. Each comes from the first of `directories` that has it.
    fn ceilings_in(&self, directories: &[&Path]) -> Result<Vec<Source>, Error> {
        let mut drop_ins = BTreeSet::new();
        for directory in directories {
            drop_ins.extend(self.drop_ins_of(directory)?);
        }
        let mut found = Vec::new();
        for name in ["ceiling.toml".into()].into_iter().chain(drop_ins) {
            let first = directories.iter().find_map(|directory| self.administered(&directory.join(&name)).transpose());
            found.extend(first.transpose()?);
        }
        Ok(found)
    }

    /// Their paths below `directory`.
    fn drop_ins_of(&self, directory: &Path) -> Result<Vec<PathBuf>, Error> {
        let drop_ins = directory.join("ceiling.d");
        let mut paths: Vec<_> = match (&self.installed, fs::read_dir(&drop_ins)) {
            (Some(installed), _) => installed.keys().filter(|path| path.parent() == Some(&drop_ins)).cloned().collect(),
            (None, Err(error)) if error.kind() == io::ErrorKind::NotFound && !drop_ins.is_symlink() => Vec::new(),
            (None, entries) => entries
                .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
                .map_err(|error| unreadable(&drop_ins, &error))?,
        };
        let counts = |name: &[u8]| name.ends_with(b".toml") && !name.starts_with(b".");
        paths.retain(|path| counts(path.file_name().unwrap_or_default().as_encoded_bytes()));
        Ok(paths.iter().filter_map(|path| Some(path.strip_prefix(directory).ok()?.to_owned())).collect())
    }

    pub fn anchors(&self) -> Anchors {
        Anchors { workspace: self.cwd.clone(), home: self.home.clone() }
    }

    /// The names that [`Sources::load`] can find, whatever the ceiling says of them.
    pub fn policy_names(&self) -> BTreeSet<String> {
        let dirs = [&self.system_dir, &self.config_dir].map(|dir| fs::read_dir(dir.join("policies")));
        let entries = dirs.into_iter().flatten().flatten().flatten();
        let installed = entries.filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
        installed.chain(SHIPPED.map(|(name, _)| name.to_owned())).collect()
    }
}

/// The text of one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// What origins call it: its path, or the name of a shipped policy.
    pub name: String,
    pub path: Option<PathBuf>,
    pub text: String,
}

impl Source {
    /// Reads a file that the user named. It may be a pipe, as with `<(…)`.
    pub fn named(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|error| unreadable(path, &error))?;
        Self::from_file(path, file)
    }

    /// Reads a file that Corral looks for by itself. Whoever can write its directory must not be able to hang a launch.
    pub fn found(path: &Path) -> Result<Option<Self>, Error> {
        open_regular(path)?.map(|(file, _)| Self::from_file(path, file)).transpose()
    }

    /// Reads a file that the user named, and that is read again later. A pipe would be empty then.
    pub fn regular(path: &Path) -> Result<Self, Error> {
        Self::found(path)?.ok_or_else(|| unreadable(path, &io::ErrorKind::NotFound.into()))
    }

    /// Like [`Source::found`], for a file that speaks for the administrator.
    pub fn administered(path: &Path) -> Result<Option<Self>, Error> {
        let Some((file, metadata)) = open_regular(path)? else { return Ok(None) };
        check_owner(path, &metadata)?;
        if let Some(dir) = path.parent() {
            check_owner(dir, &dir.metadata().map_err(|error| unreadable(dir, &error))?)?;
        }
        Self::from_file(path, file).map(Some)
    }

    fn from_file(path: &Path, file: File) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        file.take(LARGEST_FILE + 1).read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(Error::new(path.display(), "the file is larger than 1 MiB").remedy("shorten it"));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            Error::new(path.display(), format!("not UTF-8 text ({error})")).remedy("save it as UTF-8")
        })?;
        Ok(Self { name: path.display().to_string(), path: path.canonicalize().ok(), text })
    }

    /// Whether it is one of the policies that are compiled in.
    pub fn is_shipped(&self) -> bool {
        self.path.is_none() && SHIPPED.iter().any(|(name, _)| *name == self.name)
    }

    pub fn parse(&self) -> Result<Layer, Error> {
        Layer::parse(&self.name, &self.text)
    }
}

fn open_regular(path: &Path) -> Result<Option<(File, Metadata)>, Error> {
    let file = match File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            // A link to nothing is a file that went missing, which is not the same as having none.
            let is_dangling = |name: &Path| name.is_symlink() && !name.exists();
            let is_lost = is_dangling(path) || path.parent().is_some_and(is_dangling);
            return if is_lost { Err(unreadable(path, &error)) } else { Ok(None) };
        }
        opened => opened.map_err(|error| unreadable(path, &error))?,
    };
    let metadata = file.metadata().map_err(|error| unreadable(path, &error))?;
    if !metadata.is_file() {
        return Err(Error::new(path.display(), "not a regular file").remedy("remove it, or put a file there"));
    }
    Ok(Some((file, metadata)))
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    Error::new(path.display(), format!("cannot be read: {error}")).remedy("check the path and its permissions")
}

fn check_owner(path: &Path, metadata: &Metadata) -> Result<(), Error> {
    if [0, Uid::effective().as_raw()].contains(&metadata.uid()) && metadata.mode() & 0o022 == 0 {
        return Ok(());
    }
    Err(Error::new(path.display(), "users other than root can change this system policy")
        .remedy("give it to root with `chown root`, and run `chmod go-w` on it"))
}

/// Everything that was read to build a policy. A daemon can hand it to a supervisor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sources {
    /// The name or path by which the policy was chosen.
    pub name: String,
    /// The chosen policy, then each one that it extends.
    pub chain: Vec<Source>,
    /// Each of them binds.
    pub ceilings: Vec<Source>,
    /// Their groups that the user is in.
    pub groups: Vec<String>,
    /// The ceiling refuses sessions that the system daemon does not host.
    pub require_daemon: bool,
}

impl Sources {
    /// The policy that is used when none is chosen.
    pub const DEFAULT: &str = "workstation";

    /// Reads the policy that `choice` names, or the default one, under the machine's ceiling.
    pub fn load(choice: Option<&str>, places: &Places) -> Result<Self, Error> {
        Self::load_under(places.ceilings_in(&[&places.system_dir])?, choice, places)
    }

    /// The same, with the file at `candidate` in place of the machine's ceiling and its drop-in files.
    pub fn load_to_try(choice: Option<&str>, candidate: Option<&Path>, places: &Places) -> Result<Self, Error> {
        match candidate {
            Some(path) => Self::load_under(vec![Source::named(path)?], choice, places),
            None => Self::load(choice, places),
        }
    }

    /// Fails if a candidate ceiling would refuse the choice of a past session's policy. Where that policy can no longer
    /// be read, what `kept` gives stands for it. `None` if that is nothing.
    pub fn load_past(
        name: &str,
        candidate: &Path,
        places: &Places,
        kept: impl FnOnce() -> Option<String>,
    ) -> Result<Option<Self>, Error> {
        let (chosen, administered) = Self::choose(vec![Source::named(candidate)?], Some(name), places)?;
        let chain = Finder { places, administered, chain: Vec::new() }.follow(name).ok();
        let chain = chain.or_else(|| Some(vec![Source { name: name.to_owned(), path: None, text: kept()? }]));
        Ok(chain.map(|chain| Self { chain, ..chosen }))
    }

    fn load_under(ceilings: Vec<Source>, choice: Option<&str>, places: &Places) -> Result<Self, Error> {
        let (chosen, administered) = Self::choose(ceilings, choice, places)?;
        let chain = Finder { places, administered, chain: Vec::new() }.follow(&chosen.name)?;
        Ok(Self { chain, ..chosen })
    }

    /// All but the chain, and whether only the administrator's policies count.
    fn choose(ceilings: Vec<Source>, choice: Option<&str>, places: &Places) -> Result<(Self, bool), Error> {
        let groups = groups_of(places.uid, &ceilings)?;
        let mut choosable: Option<(Vec<String>, &Source)> = None;
        let mut require_daemon = false;
        for source in &ceilings {
            let document = super::groups::for_members(source.parse()?, &groups)?.document;
            require_daemon |= document.require_daemon.is_some_and(|at| at.value);
            if let Some(listed) = document.policies {
                let is_in_all = |name: &String| choosable.as_ref().is_none_or(|(earlier, _)| earlier.contains(name));
                choosable = Some((listed.into_iter().map(|name| name.value).filter(is_in_all).collect(), source));
            }
        }
        let name = choice.unwrap_or(match choosable.as_ref().map(|(names, _)| names.as_slice()) {
            Some(names @ [first, ..]) if names.iter().all(|name| name != Self::DEFAULT) => first,
            _ => Self::DEFAULT,
        });
        if let Some((names, source)) = choosable.as_ref().filter(|(names, _)| names.iter().all(|it| it != name)) {
            return Err(Error::new(&source.name, format!("the ceiling does not let you choose the policy `{name}`"))
                .remedy(format!("choose one of [{}], or ask the administrator", names.join(", "))));
        }
        let (name, administered) = (name.to_owned(), choosable.is_some());
        Ok((Self { name, chain: Vec::new(), ceilings, groups, require_daemon }, administered))
    }

    /// The same policy, under the ceiling that `places` has now.
    pub fn under_ceiling(self, places: &Places) -> Result<Self, Error> {
        self.under(places.ceilings_in(&[&places.system_dir])?, places)
    }

    fn under(self, ceilings: Vec<Source>, places: &Places) -> Result<Self, Error> {
        Ok(Self { groups: groups_of(places.uid, &ceilings)?, ceilings, ..self })
    }

    /// The candidate to run in the shadow of these: the policy that `choice` names, and whatever the administrator's
    /// `shadow` directory has in place of the ceiling's files or of this policy. `None` if there is no candidate.
    pub fn shadow(&self, choice: Option<&str>, places: &Places) -> Result<Option<Self>, Error> {
        let directory = places.system_dir.join("shadow");
        let is_named = places.policy_path(&self.name, &places.cwd).is_none();
        let file = directory.join(format!("policies/{}.toml", self.name));
        let installed = if is_named { places.administered(&file)? } else { None };
        let choice = choice.or(installed.as_ref().map(|source| source.name.as_str()));
        let has_ceiling = !places.ceilings_in(&[&directory])?.is_empty();
        if choice.is_none() && !has_ceiling {
            return Ok(None);
        }
        let chosen = choice.map_or_else(|| Ok(self.clone()), |choice| Self::alone(choice, places))?;
        let ceilings =
            if has_ceiling { places.ceilings_in(&[&directory, &places.system_dir])? } else { self.ceilings.clone() };
        chosen.under(ceilings, places).map(Some)
    }

    /// Why these ceilings would refuse a launch that chooses the policy `name`.
    pub fn refusal_of(&self, name: &str, places: &Places) -> Option<String> {
        match Self::choose(self.ceilings.clone(), Some(name), places) {
            Ok((chosen, _)) if chosen.require_daemon && places.installed.is_none() => {
                Some("the ceiling has `require_daemon`, and no system daemon hosts this session".into())
            }
            Ok(_) => None,
            Err(refusal) => Some(refusal.to_string()),
        }
    }

    /// Reads a policy without the ceiling, to examine the policy itself. Sessions use [`Sources::load`].
    pub fn alone(choice: &str, places: &Places) -> Result<Self, Error> {
        let chain = Finder { places, administered: false, chain: Vec::new() }.follow(choice)?;
        Ok(Self { name: choice.to_owned(), chain, ..Self::default() })
    }

    /// The paths that were read, free of symlinks. A sandbox must not let them be changed.
    pub fn files(&self) -> Vec<PathBuf> {
        self.chain.iter().chain(&self.ceilings).filter_map(|source| source.path.clone()).collect()
    }
}

/// The groups that `ceilings` name and the user is in, according to the user database.
fn groups_of(uid: u32, ceilings: &[Source]) -> Result<Vec<String>, Error> {
    let mut member_of = Vec::new();
    for source in ceilings {
        let ceiling = source.parse()?;
        for (name, additions) in &ceiling.document.group {
            let member = is_member(uid, name).map_err(|error| {
                ceiling
                    .error(additions, format!("cannot look up the group `{name}`: {error}"))
                    .remedy("check the user database")
            })?;
            if member {
                member_of.push(name.clone());
            }
        }
    }
    Ok(member_of)
}

fn is_member(uid: u32, group: &str) -> io::Result<bool> {
    let (Some(user), Some(group)) = (User::from_uid(uid.into())?, Group::from_name(group)?) else { return Ok(false) };
    Ok(getgrouplist(&CString::new(user.name)?, user.gid)?.contains(&group.gid))
}

/// Follows `extends` from one policy to the next.
struct Finder<'a> {
    places: &'a Places,
    /// Set once the administrator has chosen a policy, so that a user's file cannot stand in for what it extends.
    administered: bool,
    chain: Vec<Source>,
}

impl Finder<'_> {
    fn follow(mut self, choice: &str) -> Result<Vec<Source>, Error> {
        let mut source = self.find(choice, &self.places.cwd)?;
        loop {
            // Most chains end in this one, and it need not be parsed to learn that it extends nothing.
            if source.is_shipped() && source.name == Sources::DEFAULT {
                self.chain.push(source);
                return Ok(self.chain);
            }
            let layer = source.parse()?;
            let dir = source.path.as_deref().and_then(Path::parent).unwrap_or(&self.places.cwd).to_owned();
            self.chain.push(source);
            let Some(extends) = &layer.document.extends else { return Ok(self.chain) };
            source = self.find(&extends.value, &dir).map_err(|error| layer.error(extends, error))?;
            if self.has(&source) || self.chain.len() == LONGEST_CHAIN {
                let cause = format!("`extends` goes in a circle, or through more than {LONGEST_CHAIN} policies");
                return Err(layer.error(extends, cause).remedy("remove this line"));
            }
        }
    }

    fn has(&self, source: &Source) -> bool {
        self.chain
            .iter()
            .any(|earlier| earlier.name == source.name || (source.path.is_some() && earlier.path == source.path))
    }

    fn find(&mut self, choice: &str, dir: &Path) -> Result<Source, Error> {
        let Some(path) = self.places.policy_path(choice, dir) else { return self.by_name(choice) };
        if self.administered || path.starts_with(&self.places.system_dir) {
            self.administered = true;
            return self.places.administered(&path)?.ok_or_else(|| unreadable(&path, &io::ErrorKind::NotFound.into()));
        }
        let passed = self.places.passed.clone().filter(|source| Path::new(&source.name) == path);
        passed.map_or_else(|| Source::named(&path), Ok)
    }

    /// A file that extends its own name gets the next policy of that name, which is how a shipped one is adjusted.
    fn by_name(&mut self, name: &str) -> Result<Source, Error> {
        let file = format!("policies/{name}.toml");
        let system = self.places.administered(&self.places.system_dir.join(&file))?;
        if let Some(source) = system.clone().filter(|source| !self.has(source)) {
            self.administered = true;
            return Ok(source);
        }
        let own = if self.administered { None } else { Source::found(&self.places.config_dir.join(&file))? };
        let shipped = SHIPPED.iter().find(|(shipped, _)| *shipped == name);
        let shipped = shipped.map(|(_, text)| Source { name: name.to_owned(), path: None, text: (*text).to_owned() });
        own.clone().filter(|source| !self.has(source)).or(shipped).or(own).or(system).ok_or_else(|| self.unknown(name))
    }

    fn unknown(&self, name: &str) -> Error {
        let names = self.places.policy_names();
        let names: Vec<&str> = names.iter().map(String::as_str).filter(|known| *known != name).collect();
        Error::new(name, "there is no policy of this name").remedy(match nearest(name, &names) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => format!("choose one of {}, or give a path such as ./{name}", names.join(", ")),
        })
    }
}
