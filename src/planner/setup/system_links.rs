//! Finds the links that lead out of the distribution's files, such as a `/usr/bin/java` that is in `/opt`.
//!
//! `/usr/bin` has hundreds of links, and reading them would take a tenth of a launch. So the result is kept until the
//! directory or the alternatives change. A link cannot be changed without changing its directory.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::finder::is_systems;
use crate::paths::normalize;
use crate::policy::Places;

const ALTERNATIVES: &str = "/etc/alternatives";
/// The clock that stamps files moves in steps, so a directory that has just changed may change again unnoticed.
const CLOCK_STEP: Duration = Duration::from_secs(2);

/// A directory's device, inode and time of change.
type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Serialize, Deserialize)]
struct Scan {
    stamps: [Stamp; 2],
    links: Vec<PathBuf>,
}

pub fn leading_out(directory: &Path, places: &Places) -> Vec<PathBuf> {
    let name = hex::encode(&Sha256::digest(directory.as_os_str().as_bytes())[..16]);
    let file = places.state_dir.join("links").join(name);
    let stamps = [stamp(directory), stamp(ALTERNATIVES.as_ref())];
    if let Ok(bytes) = fs::read(&file)
        && let Ok(scan) = serde_json::from_slice::<Scan>(&bytes)
        && scan.stamps == stamps
    {
        return scan.links;
    }
    let mut scan = Scan { stamps, links: Vec::new() };
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) && !stays_in_system(&entry.path()) {
            scan.links.push(entry.path());
        }
    }
    let long_ago = (SystemTime::now() - CLOCK_STEP).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    if stamps.iter().flatten().all(|(_, _, changed, _)| *changed < long_ago.as_secs().cast_signed()) {
        // Without it the next launch scans again.
        let _ = save(&scan, &file);
    }
    scan.links
}

fn stamp(directory: &Path) -> Stamp {
    let metadata = directory.metadata().ok()?;
    Some((metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
}

/// A reader takes half a file for none.
fn save(scan: &Scan, file: &Path) -> io::Result<()> {
    // This fails if the state directory is missing, and so never makes that with the wrong mode.
    let _ = file.parent().map(fs::create_dir);
    fs::write(file, serde_json::to_vec(scan)?)
}

fn stays_in_system(link: &Path) -> bool {
    let step = |link: &Path| Some(normalize(&link.parent()?.join(fs::read_link(link).ok()?)));
    match step(link) {
        Some(target) if target.starts_with(ALTERNATIVES) => step(&target).is_none_or(|real| is_systems(&real)),
        target => target.is_none_or(|real| is_systems(&real)),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::policy::scratch::Scratch;

    #[test]
    fn a_scan_is_kept_until_the_directory_changes() {
        let scratch = Scratch::new();
        let places = &scratch.places;
        fs::create_dir_all(&places.state_dir).unwrap();
        symlink("/usr/bin/true", places.cwd.join("inside")).unwrap();
        symlink("/opt/tool", places.cwd.join("outside")).unwrap();
        assert_eq!(leading_out(&places.cwd, places), [places.cwd.join("outside")]);
        assert!(!places.state_dir.join("links").exists());

        std::thread::sleep(CLOCK_STEP + Duration::from_millis(1100));
        for _ in 0..2 {
            assert_eq!(leading_out(&places.cwd, places), [places.cwd.join("outside")]);
        }
        assert_eq!(fs::read_dir(places.state_dir.join("links")).unwrap().count(), 1);
        fs::rename(places.cwd.join("outside"), places.cwd.join("other")).unwrap();
        assert_eq!(leading_out(&places.cwd, places), [places.cwd.join("other")]);
    }
}
