//! Finds the lines of ssh's settings that lead to other files.

/// These load code, and may do so for a host on the way, or while the settings are being read.
const RUNNING: [&str; 7] = [
    "match",
    "proxycommand",
    "localcommand",
    "knownhostscommand",
    "pkcs11provider",
    "securitykeyprovider",
    "xauthlocation",
];

#[derive(Debug, PartialEq)]
pub enum Lead<'a> {
    Command(&'a str),
    /// A pattern of further files of settings.
    Include(&'a str),
}

/// This errs towards too many: a quoted pattern comes whole, and word by word too.
pub fn leads(text: &str) -> Vec<Lead<'_>> {
    let mut found = Vec::new();
    for line in text.lines() {
        let Some((key, value)) = line.trim().split_once([' ', '\t', '\r', '=']) else { continue };
        let key = key.replace('"', "").to_lowercase();
        let value = value.trim_start_matches([' ', '\t', '\r', '=']);
        if RUNNING.contains(&key.as_str()) {
            found.push(Lead::Command(value));
        } else if key == "include" {
            found.extend(value.split_whitespace().map(Lead::Include));
            for quote in ['"', '\''] {
                found.extend(value.split(quote).skip(1).step_by(2).map(Lead::Include));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keyword_counts_in_each_spelling_that_ssh_takes() {
        for line in ["ProxyCommand run", " proxycommand\t= run\r\n", "PROXYCOMMAND=run", "\"ProxyCommand\" run"] {
            assert_eq!(leads(line), [Lead::Command("run")], "{line}");
        }
        for line in ["Include \"a b\"", "include='a b'"] {
            assert!(leads(line).contains(&Lead::Include("a b")), "{line}");
        }
        assert_eq!(leads("# Include a\nHostName include"), []);
    }
}
