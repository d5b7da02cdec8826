//! Rules for requests. The first line is a rule, and the second a request's path or another rule.
#![no_main]

use corral_policy::rule::{Host, RequestLine, RequestPath, RequestPattern};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (rule, subject) = text.split_once('\n').unwrap_or((text, "/"));
    let Ok(pattern) = RequestPattern::parse(rule) else { return };
    assert_eq!(RequestPattern::parse(&pattern.to_string()).as_ref(), Ok(&pattern));
    if let Ok(other) = RequestPattern::parse(subject) {
        pattern.covers(&other);
    }
    let Ok(path) = RequestPath::parse(subject) else { return };
    // What is sent on means what was decided.
    assert_eq!(RequestPath::parse(path.as_str()).unwrap().segments(), path.segments());
    assert!(path.segments().iter().all(|segment| segment != ".."));
    let request = RequestLine { method: "POST", host: &Host::parse("a.test").unwrap(), port: 443, path: &path };
    assert!(!pattern.allows(request) || pattern.restricts(request));
});
