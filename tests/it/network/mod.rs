//! The network of a sandbox, against servers that each test starts in its own namespace.

mod chain;
mod clients;
mod credentials;
mod direct;
mod downloads;
mod gh;
mod git;
mod lfs;
mod ports;
mod proxy;
mod readme;
mod requests;
mod signing;

const A_TEST: &str = "allowed_domains = ['*.a.test']";

/// A shell command that runs Python with `socket` imported.
fn python(code: &str) -> String {
    format!("/usr/bin/python3 - <<'END'\nimport socket\n{code}\nEND\n")
}

/// Git's login is lent without a question.
const LENDS: &str = "git.credentials = 'allow'";

/// A script that prints the status of curl's reply for each set of arguments.
fn statuses(calls: &[&str]) -> String {
    calls.iter().map(|call| format!("curl -so /dev/null -w '%{{http_code}} ' {call} || true\n")).collect()
}
