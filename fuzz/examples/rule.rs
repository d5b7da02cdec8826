//! Rules, and command, path and host patterns. The first line is the pattern, and the rest is matched against it.
#![no_main]

use std::path::Path;

use corral_policy::rule::sketch::Sketch;
use corral_policy::rule::{Anchors, Effect, Host, HostPattern, PathPattern, Rule, Specifier};

fn check_rule(text: &str, other: &str, anchors: &Anchors) {
    let Ok(rule) = Rule::parse(text, anchors) else { return };
    assert_eq!(Rule::parse(&rule.to_string(), anchors).as_ref(), Ok(&rule));
    let other = Rule::parse(other, anchors);
    for effect in [Effect::Allow, Effect::Ask, Effect::Deny] {
        rule.lint(effect);
        if let Ok(other) = &other {
            rule.covers(effect, other, Effect::Allow);
        }
    }
}

fn check_command(text: &str, command: &str, anchors: &Anchors) {
    if let Ok(rule) = Rule::parse(&format!("Bash({text})"), anchors)
        && let Specifier::Command(pattern) = rule.specifier()
        && pattern.matches(command)
    {
        assert!(pattern.sketch().is_within(Sketch::of(command)));
    }
}

fn check_path(text: &str, name: &str, anchors: &Anchors) {
    let pattern = PathPattern::from_plain(text, anchors);
    assert_eq!(PathPattern::from_plain(&pattern.to_string(), anchors), pattern);
    let path = corral_sandbox::paths::normalize(&Path::new("/ws").join(name));
    pattern.matches_expansion(&path);
    if pattern.matches(&path) {
        assert!(pattern.sketch().is_within(Sketch::of(path.as_os_str().as_encoded_bytes())));
    }
}

fn check_host(text: &str, name: &str) {
    let Ok(pattern) = HostPattern::parse(text) else { return };
    assert_eq!(HostPattern::parse(&pattern.to_string()).as_ref(), Ok(&pattern));
    let Ok(host) = Host::parse(name) else { return };
    assert_eq!(Host::parse(&host.to_string()).as_ref(), Ok(&host));
    assert_eq!(pattern.matches(&host, 443), pattern.covers(&HostPattern::exactly(host, Some(443))));
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (pattern, subject) = text.split_once('\n').unwrap_or((text, ""));
    let anchors = Anchors::example();
    check_rule(pattern, subject, &anchors);
    check_command(pattern, subject, &anchors);
    check_path(pattern, subject, &anchors);
    check_host(pattern, subject);
});
