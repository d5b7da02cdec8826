//! The network of a sandbox, against servers that each test starts in its own namespace.

mod chain;
mod direct;
mod ports;
mod proxy;

const A_TEST: &str = "allowed_domains = ['*.a.test']";

/// A shell command that runs Python with `socket` imported.
fn python(code: &str) -> String {
    format!("/usr/bin/python3 - <<'END'\nimport socket\n{code}\nEND\n")
}
