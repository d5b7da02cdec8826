//! A temporary machine for tests: a workspace, a home and the administrator's directories.
#![expect(clippy::new_without_default, reason = "it makes directories")]
#![expect(clippy::unwrap_used, reason = "only tests use it")]

use std::fs;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;

use super::Places;

pub struct Scratch {
    pub places: Places,
    root: PathBuf,
    _removed_on_drop: tempfile::TempDir,
}

impl Scratch {
    /// Makes `ws`, with `home`, `etc/corral` and `etc/claude-code` to come beside it.
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        fs::create_dir(root.join("ws")).unwrap();
        let places = Places {
            system_dir: root.join("etc/corral"),
            managed_dir: root.join("etc/claude-code"),
            ..Places::of(nix::unistd::geteuid().as_raw(), root.join("ws"), &root.join("home"))
        };
        Self { places, root, _removed_on_drop: dir }
    }

    /// Writes a file that only its owner can change, whatever the umask is.
    pub fn write(&self, relative: &str, text: &str) -> PathBuf {
        let path = self.root.join(relative);
        fs::DirBuilder::new().recursive(true).mode(0o755).create(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        path
    }
}
