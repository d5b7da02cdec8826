//! Whom the launcher may become. It runs as root, and reads only files that root alone can change.

use std::fs::File;
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::User;

/// The first that exists counts.
const LOGIN_DEFS: [&str; 2] = ["/etc/login.defs", "/usr/etc/login.defs"];
/// What `useradd` takes where `UID_MIN` is not set.
const USUAL_UID_MIN: u32 = 1000;
/// systemd's dynamic service users, `nobody`, and the 16-bit "no user".
const RESERVED_UIDS: [RangeInclusive<u32>; 2] = [61184..=65519, 65534..=65535];
/// The system accounts that may have sessions, such as a CI runner's.
const ADMITTED: &str = "/etc/corral/system-accounts";

/// Refuses a system account that the administrator has not named.
pub fn check(user: &User) -> Result<(), String> {
    let uid = user.uid.as_raw();
    let is_reserved = user.name == "nobody" || RESERVED_UIDS.iter().any(|range| range.contains(&uid));
    if (uid >= uid_min()? && !is_reserved) || is_admitted(&user.name)? {
        return Ok(());
    }
    Err(format!(
        "`{}` (uid {uid}) is a system account. Use an ordinary account, or have root add that name to {ADMITTED}",
        user.name
    ))
}

/// Words a failure with one of the daemon's own files.
pub fn cannot_use(path: &Path) -> impl FnOnce(io::Error) -> String {
    move |cause| format!("cannot use {}: {cause}", path.display())
}

fn uid_min() -> Result<u32, String> {
    for path in LOGIN_DEFS.map(Path::new) {
        match std::fs::read(path) {
            Ok(text) => {
                let malformed = || format!("{}: UID_MIN is not a number. Correct it", path.display());
                return parse_uid_min(&String::from_utf8_lossy(&text)).ok_or_else(malformed);
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            Err(cause) => return Err(cannot_use(path)(cause)),
        }
    }
    Ok(USUAL_UID_MIN)
}

/// As in login.defs(5), a number may be octal or hexadecimal. The last line for a name counts.
fn parse_uid_min(login_defs: &str) -> Option<u32> {
    let mut setting = None;
    for line in login_defs.lines() {
        let mut words = line.split_whitespace();
        if words.next() == Some("UID_MIN") {
            setting = Some(words.next()?.trim_matches('"'));
        }
    }
    match setting {
        None => Some(USUAL_UID_MIN),
        Some(text) if text.starts_with("0x") || text.starts_with("0X") => u32::from_str_radix(&text[2..], 16).ok(),
        Some(text) if text.starts_with('0') => u32::from_str_radix(text, 8).ok(),
        Some(text) => text.parse().ok(),
    }
}

fn is_admitted(name: &str) -> Result<bool, String> {
    let path = Path::new(ADMITTED);
    let mut file = match File::open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(false),
        opened => opened.map_err(cannot_use(path))?,
    };
    for metadata in [file.metadata(), path.with_file_name("").metadata()] {
        let metadata = metadata.map_err(cannot_use(path))?;
        if metadata.uid() != 0 || metadata.mode() & 0o022 != 0 {
            let remedy = "Give it and its directory to root with `chown root`, and run `chmod go-w` on them";
            return Err(format!("{ADMITTED}: users other than root can change this file. {remedy}"));
        }
    }
    let mut text = String::new();
    file.read_to_string(&mut text).map_err(cannot_use(path))?;
    Ok(text.lines().any(|line| line.split('#').next().map(str::trim) == Some(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uid_min_is_read_in_each_form_and_a_malformed_one_is_refused() {
        for (text, expected) in [
            ("#UID_MIN 5\nSYS_UID_MIN 100\n", Some(1000)),
            ("UID_MIN 2000\n  UID_MIN\t\t\"500\"\n", Some(500)),
            ("UID_MIN 0x1f4", Some(500)),
            ("UID_MIN 0764", Some(500)),
            ("UID_MIN many", None),
            ("UID_MIN", None),
        ] {
            assert_eq!(parse_uid_min(text), expected, "{text}");
        }
    }
}
