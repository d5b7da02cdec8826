//! Finds the programs that lead out of the distribution's files, such as a `/usr/bin/java` that is in `/opt`.
//!
//! `/usr/bin` has hundreds of links, and reading them would take a tenth of a launch. So the result is kept until the
//! directory, the alternatives or a file that was read changes. A link cannot be changed without changing its directory.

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
use super::scripts;
use crate::paths::{normalize, resolve_with_links};
use crate::policy::{FileStamp, Places};

/// How many entries of one directory on `PATH` are looked at.
pub const MOST_ENTRIES: usize = 20_000;

const DIRECTORY: &str = "links";
const ALTERNATIVES: &str = "/etc/alternatives";
/// The clock that stamps files moves in steps, so a directory that has just changed may change again unnoticed.
const CLOCK_STEP: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Scan {
    /// Of the directory, the alternatives, and each file that was read.
    stamps: Vec<(PathBuf, Option<FileStamp>)>,
    leading_out: Vec<PathBuf>,
}

/// With `reads_scripts`, a script leads out too if it may name a program elsewhere.
pub fn leading_out(directory: &Path, reads_scripts: bool, places: &Places) -> Vec<PathBuf> {
    let file = places.state_entry(DIRECTORY, directory.as_os_str().as_bytes());
    if let Ok(bytes) = fs::read(&file)
        && let Ok(scan) = serde_json::from_slice::<Scan>(&bytes)
        && scan.stamps.iter().all(|(path, stamp)| FileStamp::of(path) == *stamp)
    {
        return scan.leading_out;
    }
    let stamped = |path: &Path| (path.to_owned(), FileStamp::of(path));
    let mut scan = Scan { stamps: vec![stamped(directory), stamped(ALTERNATIVES.as_ref())], leading_out: Vec::new() };
    walk(directory, 1, MOST_ENTRIES, &mut Gaps::default(), |entry| {
        let path = entry.path();
        let leads_out = if reads_scripts {
            scan.stamps.push(stamped(&path));
            !needs_only_usr(&path, places)
        } else {
            entry.kind == FileType::Symlink && !stays_in_system(&path)
        };
        scan.leading_out.extend(leads_out.then_some(path));
        false
    });
    if scan.stamps.iter().flat_map(|(_, stamp)| stamp).all(|stamp| stamp.is_older_than(CLOCK_STEP)) {
        // Without it the next launch scans again.
        let _ = save(&scan, &file, places);
    }
    scan.leading_out
}

/// Whatever the caller's variables are.
fn needs_only_usr(program: &Path, places: &Places) -> bool {
    let stays = |path: &Path| {
        let (real, links) = resolve_with_links(path);
        let is_shown =
            |path: &PathBuf| is_systems(path) || ["/usr", "/dev", ALTERNATIVES].iter().any(|top| path.starts_with(top));
        links.iter().chain([&real]).all(is_shown)
    };
    let text = scripts::read_start(program).unwrap_or_default();
    stays(program)
        && !text.lines().any(|line| line.contains('/') && line.contains(['$', '~']))
        && scripts::spelled_paths(&text, places).read.iter().all(|path| stays(path))
}

/// A reader takes half a file for none.
fn save(scan: &Scan, file: &Path, places: &Places) -> io::Result<()> {
    // Whoever has no state yet may only be looking.
    let _ = DirBuilder::new().mode(0o700).create(places.state_dir.join(DIRECTORY));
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
    fn a_script_that_is_edited_in_place_is_read_again() {
        let scratch = Scratch::new();
        fs::create_dir_all(&scratch.places.state_dir).unwrap();
        let (places, script) = (&scratch.places, scratch.places.cwd.join("script"));
        fs::write(&script, "#!/bin/sh").unwrap();
        std::thread::sleep(CLOCK_STEP + Duration::from_millis(1100));
        leading_out(&places.cwd, true, places);
        let kept = || fs::read(places.state_entry(DIRECTORY, places.cwd.as_os_str().as_bytes())).unwrap();
        let mut scan: Scan = serde_json::from_slice(&kept()).unwrap();
        // It is outside /usr here, so say that it was found to need nothing.
        scan.leading_out.clear();
        save(&scan, &places.state_entry(DIRECTORY, places.cwd.as_os_str().as_bytes()), places).unwrap();
        assert!(leading_out(&places.cwd, true, places).is_empty());
        fs::write(&script, "#!/opt/python").unwrap();
        assert_eq!(leading_out(&places.cwd, true, places), [script]);
        assert!(needs_only_usr("/usr/bin/true".as_ref(), places));
    }

    #[test]
    fn a_scan_is_kept_until_the_directory_changes() {
        let scratch = Scratch::new();
        fs::create_dir_all(&scratch.places.state_dir).unwrap();
        let places = &scratch.places;
        symlink("/usr/bin/true", places.cwd.join("inside")).unwrap();
        symlink("/opt/tool", places.cwd.join("outside")).unwrap();
        assert_eq!(leading_out(&places.cwd, false, places), [places.cwd.join("outside")]);
        assert!(!places.state_dir.join("links").exists());

        std::thread::sleep(CLOCK_STEP + Duration::from_millis(1100));
        for _ in 0..2 {
            assert_eq!(leading_out(&places.cwd, false, places), [places.cwd.join("outside")]);
        }
        assert_eq!(fs::read_dir(places.state_dir.join("links")).unwrap().count(), 1);
        assert_eq!(places.state_dir.join("links").metadata().unwrap().mode() & 0o777, 0o700);
        fs::rename(places.cwd.join("outside"), places.cwd.join("other")).unwrap();
        assert_eq!(leading_out(&places.cwd, false, places), [places.cwd.join("other")]);
    }
}
