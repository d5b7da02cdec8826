//! What holds for any text given as a rule. A ceiling relies on `covers`, so that is checked against `matches`.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;

fn joined(scraps: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(select(scraps), 0..=most).prop_map(|scraps| scraps.concat())
}

const TOOL_NAMES: &[&str] = &["Bash", "Read", "Edit", "WebFetch", "Agent", "Skill", "mcp__a", "*", "", "é"];

#[rustfmt::skip]
const SCRAPS: &[&str] = &[
    "(", ")", "\\", "*", "**", ":", ":*", " ", "/", "//", "~", ".", "..", "[", "]", "!", "?", "{", "}", ",", "-", "|", "'",
    "domain:", "a", "1", "é", "\n", "\0",
];

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn a_rule_is_refused_or_reads_back_as_itself(tool in select(TOOL_NAMES), inside in joined(SCRAPS, 8), closed: bool) {
        let text = format!("{tool}({inside}{}", if closed { ")" } else { "" });
        if let Ok(rule) = Rule::parse(&text, &Anchors::example()) {
            let _ = [Effect::Allow, Effect::Ask, Effect::Deny].map(|effect| rule.lint(effect));
            prop_assert_eq!(Rule::parse(&rule.to_string(), &Anchors::example()).ok(), Some(rule));
        }
    }

    #[test]
    fn a_command_pattern_that_covers_another_matches_all_that_it_does(
        patterns in prop::array::uniform2(joined(&["a", "b", " ", "*", " *", ":*"], 4)),
        commands in prop::collection::vec(joined(&["a", "b", " ", ":"], 5), 30),
    ) {
        let rules = patterns.map(|text| Rule::parse(&format!("Bash({text})"), &Anchors::example()));
        if let [Ok(wide), Ok(narrow)] = &rules
            && let (Specifier::Command(wide), Specifier::Command(narrow)) = (wide.specifier(), narrow.specifier())
            && wide.covers(narrow)
        {
            prop_assert_eq!(commands.iter().find(|command| narrow.matches(command) && !wide.matches(command)), None);
        }
    }

    #[test]
    fn a_path_pattern_that_covers_another_matches_all_that_it_does(
        patterns in prop::array::uniform2(joined(&["/a", "/b", "/*", "/**", "/a*", "/?", "/[ab]", "/ab"], 3)),
        paths in prop::collection::vec(joined(&["/a", "/b", "/ab", "/c"], 4), 30),
    ) {
        let [wide, narrow] = patterns.map(|text| PathPattern::from_plain(&format!("/d{text}"), &Anchors::example()));
        let escapes = |path: &Path| narrow.matches(path) && !wide.matches(path);
        prop_assert!(!wide.covers(&narrow) || !paths.iter().any(|path| escapes(&Path::new("/d").join(path.trim_start_matches('/')))));
    }

    #[test]
    fn a_sketch_never_rules_out_a_match(
        pattern in joined(&["a", "b", "ab", "/", "*", "**", "?", "[", "]", "[ab]", "\\", " ", " *", "'", "é"], 5),
        texts in prop::collection::vec(joined(&["a", "b", "ab", "/", "*", "[", "]", "\\", " ", "'", "é"], 4), 200),
    ) {
        let command = CommandPattern::new(&pattern);
        let path = PathPattern::from_plain(&format!("/d/{pattern}"), &Anchors::example());
        for text in texts {
            prop_assert!(command.sketch().is_within(Sketch::of(&text)) || !command.matches(&text));
            let text = format!("/d/{text}");
            prop_assert!(path.sketch().is_within(Sketch::of(&text)) || !path.matches(text.as_ref()));
        }
    }

    #[test]
    fn a_host_pattern_that_covers_another_matches_all_that_it_does(
        patterns in prop::array::uniform2(joined(&["*", "*.", "a.", "b.", "test", ":443", "10.0.0.0", "/8", "/24"], 3)),
    ) {
        if let [Ok(wide), Ok(narrow)] = patterns.map(|text| HostPattern::parse(&text))
            && wide.covers(&narrow)
        {
            for host in ["test", "a.test", "b.a.test", "a.b", "atest", "10.0.0.0", "10.1.0.0"] {
                let host = Host::parse(host).unwrap();
                prop_assert!([80, 443].iter().all(|port| !narrow.matches(&host, *port) || wide.matches(&host, *port)));
            }
        }
    }
}
