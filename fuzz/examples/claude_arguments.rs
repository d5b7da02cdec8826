//! The agent CLI's command line, with one argument on each line.
#![no_main]

#[expect(dead_code, reason = "only the parser is fuzzed")]
#[path = "../../src/claude/arguments.rs"]
mod arguments;

use corral_audit::printing;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let words: Vec<String> = text.lines().map(str::to_owned).collect();
    for word in &words {
        arguments::without_json(word);
    }
    let Ok(invocation) = arguments::Invocation::parse(&words) else { return };
    // What is passed on must not be able to set an option that the policy decides.
    let again = arguments::Invocation::parse(&invocation.passed).expect("what is passed on can be read");
    assert!(again.options.is_empty() && again.prompt.is_none());
    assert_eq!(again.passed, invocation.passed);
});
