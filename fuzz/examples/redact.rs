//! Text, through redaction and through the escaping for terminals.
#![no_main]

use corral_audit::Redactor;
use corral_audit::printing::printable;

const SECRET: &str = "0f9e8d7c6b5a4321";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let redactor = Redactor::new([("API_TOKEN", SECRET)]);
    assert!(!redactor.text(&text.replace('\0', SECRET)).contains(SECRET));
    redactor.policy(text);
    let arguments: Vec<String> = text.split(' ').map(str::to_owned).collect();
    redactor.arguments(&arguments);
    assert!(!printable(text).contains(['\x1b', '\r', '\n']));
});
