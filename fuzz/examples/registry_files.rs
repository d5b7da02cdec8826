//! The settings of package managers, each of which gets the same text.
#![no_main]

#[path = "../../src/session/lending/logins.rs"]
mod logins;
#[path = "../../src/session/lending/registry_files.rs"]
mod registry_files;

use corral_policy::rule;
use registry_files::{of_addresses, of_cargo, of_maven, of_netrc, of_npmrc, of_yarnrc};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let variables = &|name: &str| (name == "SET").then(|| "set".to_owned());
    let by_line = |text: &str| [of_npmrc(text, variables), of_netrc(text), of_addresses(text)];
    if !text.contains('\r') {
        assert_eq!(by_line(text), by_line(&text.replace('\n', "\r\n")));
    }
    let others = [of_yarnrc(text, variables), of_cargo(text, text), of_maven(text, variables)];
    for token in by_line(text).into_iter().chain(others).flatten() {
        // No file adds a header of its own to a request.
        assert!(token.login.header().is_none_or(|header| !header.as_bytes().contains(&b'\n')));
    }
});
