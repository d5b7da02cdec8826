//! ssh's settings.
#![no_main]

#[path = "../../src/session/lending/ssh_lines.rs"]
mod ssh_lines;

use ssh_lines::{Lead, leads};

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert_eq!(leads(text), leads(&text.replace('\n', "\r\n")));
    // Nothing hides a later line.
    assert_eq!(leads(&format!("{text}\nProxyCommand run")).last(), Some(&Lead::Command("run")));
});
