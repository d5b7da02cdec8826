//! Finds the links that lead out of the distribution's files, such as a `/usr/bin/java` that is in `/opt`.
//!
//! `/usr/bin` has hundreds of links, and reading them would take a tenth of a launch. So the result is kept until the
//! directory or the alternatives change. A link cannot be changed without changing its directory.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::super::walk::{Gaps, walk};
use super::finder::is_systems;
use crate::paths::normalize;
use crate::policy::{FileStamp, Places};

/// How many entries of one directory on `PATH` are looked at.
pub const MOST_ENTRIES: usize = 20_000;

const DIRECTORY: &str = "links";
const ALTERNATIVES: &str = "/etc/alternatives";
/// The clock that stamps files moves in steps, so a directory that has just changed may change again unnoticed.
const CLOCK_STEP: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Scan {
    stamps: [Option<FileStamp>; 2],
    links: Vec<PathBuf>,
}

pub fn leading_out(directory: &Path, places: &Places) -> Vec<PathBuf> {
    let file = places.state_entry(DIRECTORY, directory.as_os_str().as_bytes());
    let stamps = [FileStamp::of(directory), FileStamp::of(ALTERNATIVES.as_ref())];
    if let Ok(bytes) = fs::read(&file)
        && let Ok(scan) = serde_json::from_slice::<Scan>(&bytes)
        && scan.stamps == stamps
    {
        return scan.links;
    }
    let mut scan = Scan { stamps, links: Vec::new() };
    walk(directory, 1, MOST_ENTRIES, &mut Gaps::default(), |entry| {
        if entry.kind == FileType::Symlink && !stays_in_system(&entry.path()) {
            scan.links.push(entry.path());
        }
        false
    });
    if stamps.iter().flatten().all(|stamp| stamp.is_older_than(CLOCK_STEP)) {
        // Without it the next launch scans again.
        let _ = save(&scan, &file, places);
    }
    scan.links
}

/// A reader takes half a file for none.
fn save(scan: &Scan, file: &Path, places: &Places) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(places.state_dir.join(DIRECTORY))?;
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
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;
    use crate::policy::scratch::Scratch;

    #[test]
    fn a_scan_is_kept_until_the_directory_changes() {
        let scratch = Scratch::new();
        let places = &scratch.places;
        symlink("/usr/bin/true", places.cwd.join("inside")).unwrap();
        symlink("/opt/tool", places.cwd.join("outside")).unwrap();
        assert_eq!(leading_out(&places.cwd, places), [places.cwd.join("outside")]);
        assert!(!places.state_dir.join("links").exists());

        std::thread::sleep(CLOCK_STEP + Duration::from_millis(1100));
        for _ in 0..2 {
            assert_eq!(leading_out(&places.cwd, places), [places.cwd.join("outside")]);
        }
        assert_eq!(fs::read_dir(places.state_dir.join("links")).unwrap().count(), 1);
        assert_eq!(places.state_dir.metadata().unwrap().mode() & 0o777, 0o700);
        fs::rename(places.cwd.join("outside"), places.cwd.join("other")).unwrap();
        assert_eq!(leading_out(&places.cwd, places), [places.cwd.join("other")]);
    }
}
