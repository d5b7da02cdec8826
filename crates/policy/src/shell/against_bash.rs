//! Compares the analysis with what bash runs, on generated text.
//!
//! The text names programs that do not exist, and bash is given a `PATH` with none but itself. Its handler for a
//! missing command reports each one.

use std::process::Stdio;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;

/// A report has no line break, since bash writes line by line and the reports of a pipeline would mingle.
const HANDLER: &str = r#"() { local IFS=$'\x1f'; local all="$*"; printf '%s\x1e' "${all//$'\n'/$'\x1d'}" >&9; }"#;

#[rustfmt::skip]
const PROGRAMS: &[&str] = &["m1", "m2", "m3", "'m'4", "\\m5", "m\"6\"", "$'m\\x37'", "m\\\n8", "{m9,a}", "V=1 m0"];

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "a", "'b c'", "\"d;e\"", "f\\ g", "$'h\\ti'", "''", "j#k", "{l,n}o", "{1..3}", "'$(n1)'", "\"\\$(n2)\"", "\\`", "$V",
    "\"${V:-p}\"", "\")\"", "é", "q\\\nr", "\"'\"", "2>&1", "\\;", "$\"s\"", "{t}", "=",
];

/// Each `@` stands for a further script, `%` for one in single quotes, and `^` for a number that none of them uses.
/// There is no `while`, because once bent it might not end.
#[rustfmt::skip]
const FORMS: &[&str] = &[
    "@; @", "@ && @", "{ @; } || @", "@ | { @; }", "@\n@", "{ @; } & wait", "( @ )", "! { @; }", "time { @; }",
    "if @; then @; else @; fi", "for v in a; do @; done", "case a in b) @;; a|c) @;; esac",
    "case a in (a) @;& *) @;; esac", "f() { @; }; f", "m1 $( @ )", "m2 \"$( @ )\"", "V=$( @ )", "m3 <( @ )",
    "m1 ${U:-$( @ )}", "m2 \"${U:-\"$( @ )\"}\"", "m3 $(( $( @ ) + 1 ))", "[[ -n $( @ ) ]]", "a=( $( @ ) )",
    "m1 <<< \"$( @ )\"", "{ m2 <<E^\n$( @ )\nE^\n}", "{ m3 <<'Q'\n$(n3) '\nQ\n}; @", "{ m1 # $(n4) '\n}; @", "m2 `m3 a`; @",
    "eval %", "bash -c %", "command eval %", "trap % EXIT", "export V=$( @ )",
];

/// What is spliced into a script to bend its syntax. None of it can name a file outside the working directory.
#[rustfmt::skip]
const SCRAPS: &[&str] = &[
    " ", "\n", ";", "'", "\"", "`", "\\", "\\\n", "#", "$", "(", ")", "{", "}", "$(", "${", "<<", "|", "&", "[", "]", "=",
    "!", ",", "\t", "m7",
];

fn scripts() -> impl Strategy<Value = String> {
    let simple = (select(PROGRAMS), prop::collection::vec(select(WORDS), 0..3))
        .prop_map(|(program, words)| [&[program], &words[..]].concat().join(" "));
    simple.prop_recursive(3, 12, 3, |inner| {
        (select(FORMS), prop::collection::vec(inner, 3)).prop_map(|(form, mut parts)| {
            let unique = parts[0].len();
            let mut filled = |c| match c {
                '@' => parts.remove(0),
                '%' => format!("'{}'", parts.remove(0).replace('\'', r"'\''")),
                '^' => unique.to_string(),
                _ => c.to_string(),
            };
            form.chars().map(&mut filled).collect()
        })
    })
}

/// The words of each command that bash tries to run.
fn run_by_bash(text: &str) -> Vec<Vec<String>> {
    let scratch = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/bin/bash", scratch.path().join("bash")).unwrap();
    let output = std::process::Command::new("/bin/bash")
        .args(["-c", r#"exec bash --norc -c "$0" 9>&1 >/dev/null"#, text])
        .env_clear()
        .envs([("BASH_FUNC_command_not_found_handle%%", HANDLER), ("FUNCNEST", "4"), ("LC_ALL", "C.UTF-8")])
        .envs([("PATH", scratch.path()), ("HOME", scratch.path())])
        .current_dir(scratch.path())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stdout).replace('\x1d', "\n");
    log.split_terminator('\x1e').map(|command| command.split('\x1f').map(str::to_owned).collect()).collect()
}

/// A command that bash ran and that `script` lacks. Words are compared up to the first that is not literal.
fn missed(script: &Script, ran: Vec<Vec<String>>) -> Option<Vec<String>> {
    let fits = |command: &Command, words: &[String]| {
        let known = command.words.iter().take_while(|word| word.kind == WordKind::Literal);
        let known: Vec<_> = known.map(|word| word.text.clone()).collect();
        if known.len() == command.words.len() { words == known } else { !known.is_empty() && words.starts_with(&known) }
    };
    // After a wrapper, `a=b` is taken for an assignment. No `PATH` has a program of such a name.
    ran.into_iter().find(|words| !words[0].contains('=') && !script.commands.iter().any(|command| fits(command, words)))
}

fn analyzed(text: &str) -> Script {
    analyze(text, Path::new("/ws"), Path::new("/home/u"))
}

#[test]
fn bash_reports_what_it_runs() {
    assert_eq!(run_by_bash("m1 'a b' $(m2); bash -c m3"), [vec!["m2"], vec!["m1", "a b"], vec!["m3"]]);
    assert_eq!(run_by_bash("m1 'a\nb'"), [["m1", "a\nb"]]);
}

#[test]
fn arithmetic_that_bash_runs_as_a_subshell_has_a_gap() {
    let text = "m1 $(( $(case a in b) ;; esac); m2 ))";
    assert!(run_by_bash(text).contains(&vec!["m2".to_owned()]) && analyzed(text).gap.is_some());
    assert_eq!(analyzed("m1 $(( ($(m2 'a' | m3) + ${#x}) * $((1 + (2))) ))").gap, None);
}

#[test]
fn a_case_may_end_a_subshell() {
    for text in ["( case a in a) m1;; esac )", "(case a in a) m1;; esac | m2)"] {
        let script = analyzed(text);
        assert_eq!((&script.gap, missed(&script, run_by_bash(text))), (&None, None), "{text}");
    }
}

/// Whether bash takes `text` for valid syntax. It runs none of it.
fn is_valid_to_bash(text: &str) -> bool {
    let mut bash = std::process::Command::new("/bin/bash");
    bash.args(["--norc", "-n", "-c", text]).env_clear().stdin(Stdio::null()).output().unwrap().status.success()
}

#[test]
fn the_grammar_accepts_and_refuses_what_bash_does() {
    #[rustfmt::skip]
    let texts = [
        "", "\n\n", ";", "m1;", "m1;;", "m1; ;", "m1 &", "m1 & ;", "m1 & m2", "m1 &&", "m1 &&\n\nm2", "&& m1", "m1 |",
        "m1 |\nm2", "m1 |& m2", "m1 | | m2", "m1 | ! m2", "! ! m1", "!", "!; m1", "! && m1", "( ! )", "( )", "(m1", "m1)",
        "(m1) m2", "(m1) (m2)", "(m1) >f", "{ }", "{ m1 }", "{ m1; }", "{ m1 & }", "{ (m1) }", "{ m1; } }", "{ m1; )",
        "[[ a ]] m1", "{ [[ a ]] }", "if [[ a ]] then m1; fi", "while (( 0 )) do m1; done", "if m1; then fi",
        "if then m1; fi", "if m1; then m2; elif m3; then m4; else m5; fi", "if m1; then m2; else fi",
        "if m1; then m2; else m3; elif m4; then m5; fi", "if m1; then m2; done", "until m1; do m2; done <f",
        "while m1; do done", "for v do m1; done", "for v in a\n\ndo m1; done", "for v in a; m1; done",
        "for v in a & do m1; done", "for ((;;)) do m1; done", "select v in a; do m1; done", "case a in esac",
        "case a in a) esac", "case a in a) ;; b) m1;& c) m2;;& esac", "case a in a) m1; b) m2;; esac",
        "case a in a m1;; esac", "case a a) m1;; esac", "case a in a) m1;; ;; esac", "case a in a) m1;;", "f()", "f() m1",
        "f()\n{ m1; } >f", "f() (m1)", "function f { m1; }", "function f() if m1; then m2; fi", "f() g() { m1; }",
    ];
    for text in texts {
        assert_eq!(analyzed(text).gap.is_none(), is_valid_to_bash(text), "{text:?}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn well_formed_text_parses_and_yields_every_command_that_bash_runs(text in scripts()) {
        let script = analyzed(&text);
        prop_assert!(!matches!(script.gap, Some(Gap::Syntax(_))), "{:?}", script.gap);
        if !matches!(script.gap, Some(Gap::Evaluated(_))) {
            prop_assert_eq!(missed(&script, run_by_bash(&text)), None);
        }
    }

    #[test]
    fn bent_text_has_a_gap_or_yields_every_command_that_bash_runs(
        text in scripts(), edits in prop::collection::vec((any::<Index>(), 0..2_usize, select(SCRAPS)), 1..4),
    ) {
        let mut letters: Vec<char> = text.chars().collect();
        for (place, removed, scrap) in edits {
            let at = place.index(letters.len());
            letters.splice(at..at + removed, scrap.chars());
        }
        let text = String::from_iter(letters);
        let script = analyzed(&text);
        if script.gap.is_none() {
            prop_assert_eq!(missed(&script, run_by_bash(&text)), None, "in {:?}", text);
        }
    }
}
