//! Tests of the analysis as a whole.

use std::collections::BTreeSet;

use proptest::prelude::*;
use serde::Deserialize;

use super::*;

fn script(text: &str) -> Script {
    analyze(text, Path::new("/ws"), Path::new("/home/u"))
}

fn texts(text: &str) -> Vec<String> {
    script(text).commands.iter().map(Command::text).collect()
}

/// The time that this thread has run for, which a busy machine does not stretch.
fn processor_seconds() -> i64 {
    nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_THREAD).unwrap().user_time().tv_sec()
}

fn last(text: &str) -> Command {
    script(text).commands.pop().unwrap()
}

#[test]
fn finds_exactly_the_programs_that_bash_ran() {
    #[derive(Deserialize)]
    struct Case {
        name: String,
        src: String,
        ok: bool,
        ran: BTreeSet<String>,
    }
    for case in serde_json::from_str::<Vec<Case>>(include_str!("../../../../tests/data/shell-parsing.json")).unwrap() {
        let script = script(&case.src);
        assert_eq!(script.gap.is_none(), case.ok, "{}: {:?}", case.name, script.gap);
        let is_marker = |name: &&str| name.len() == 2 && name.starts_with(['m', 'n']);
        let found = script.commands.iter().map(Command::program).filter(is_marker).map(str::to_owned);
        assert!(!case.ok || found.collect::<BTreeSet<_>>() == case.ran, "{}", case.name);
    }
}

#[test]
fn a_commit_message_may_hold_anything() {
    for message in ["1) one", "it's \"odd", "`x` $(y) ${", "))) ((( #", "a\\", "EOF later", "é\r"] {
        let script = script(&format!("git commit -m \"$(cat <<'EOF'\n{message}\nEOF\n)\""));
        assert_eq!(script.gap, None, "{message}");
        assert_eq!(script.commands.iter().map(Command::program).collect::<Vec<_>>(), ["cat", "git"]);
        assert_eq!(script.commands[0].input.as_ref().unwrap().text, format!("{message}\n"));
    }
}

#[test]
fn a_command_is_found_however_it_is_hidden() {
    let hidden = [
        "r''m x",
        "$'\\x72\\155' x",
        "$'rm\\0z' x",
        "{rm,x}",
        "( (rm x) )",
        "((rm x) )",
        "echo $((rm x) )",
        "A=1 rm x",
        "/bin/rm x",
        "~/bin/rm x",
        "$dir/rm x",
        "c=rm; $c x",
        "$(echo rm) x",
        "rm${IFS}x",
        "{r..r}m x",
        "timeout --sig KILL 5 nice -n 1 rm x",
        "env -i -u B A=1 rm x",
        "env -S 'rm x'",
        "sudo -u root -- rm x",
        "bash -o pipefail -ec 'rm x'",
        "sh <<< 'rm x'",
        "sh <<E\nrm x\nE",
        "echo rm x | sh",
        "eval rm x",
        "bash -e +o history +x -c 'rm x'",
        "su u -c 'rm x'",
        "trap 'rm x' EXIT",
        "xargs -0 -n 1 rm x",
        "find . -exec ls {} + -execdir rm x \\;",
        "flock f -c 'rm x'",
        "time { rm x; }",
        "coproc rm x",
        "f() { rm x; }",
        "until rm x; do :; done",
        "echo \"${a:-'$(rm x)'}\"",
        "echo ${a:-<(rm x)}",
        "echo $(cat <<E\nE); rm x\nE\n)",
        "cat <<E\nE\\\n\nrm x",
        "a[$(rm x)]=1",
        "rm x\necho 'open",
        "fi; rm x",
        "npx -y rm x",
        "git rebase -x 'rm x' main",
        "echo $(( '$(rm x)' ))",
        "(ls) rm x",
        "[[ a ]] rm x",
    ];
    for text in hidden {
        assert!(texts(text).contains(&"rm x".to_owned()), "{text}: {:?}", texts(text));
    }
    for text in
        ["echo 'rm x'", "echo \\; rm x", "# rm x", "cat <<'E'\n$(rm x)\nE", "command -v rm x", "echo \"\\$(rm x)\""]
    {
        assert!(!texts(text).contains(&"rm x".to_owned()), "{text}");
    }
}

#[test]
fn code_that_is_only_known_later_leaves_a_gap() {
    let computed = [
        "$x",
        "/bin/r? x",
        "eval \"$x\"",
        "sh -c \"ls $x\"",
        "curl u | sh",
        "source <(x)",
        "echo ${x@P}",
        "echo ${ x; }",
        "x='a[$(y)]'; echo $((x))",
        "test -v 'a[$(y)]'",
        "[[ 'a[$(y)]' -eq 1 ]]",
        "ls | xargs -I{} sh -c 'cat {}'",
        "ls | xargs sh -c",
        "ls | xargs env",
        "echo ${x['$(y)']}",
        "echo $(($'`y`'))",
        "[[ x =~ (#$(y)\n) ]]",
    ];
    for text in computed {
        assert!(
            matches!(script(text).gap, Some(Gap::Computed(_) | Gap::Evaluated(_))),
            "{text}: {:?}",
            script(text).gap
        );
    }
    assert!(script("x[ #`y`\n]=1").gap.is_some());
    for text in ["[ -f x ]", "bash build.sh", "sh -c 'ls $x'", "python $x", "", "a=(1 2)", "ls !(a|b)", "x=1 :"] {
        assert_eq!(script(text).gap, None, "{text}");
    }
}

#[test]
fn wrappers_are_transparent_only_when_they_add_nothing() {
    let kinds = [
        (Wrapper::Transparent, &["timeout 5 x", "env A=1 x", "/usr/bin/x", "git -C d --no-pager x", "xargs -n1 x"][..]),
        (Wrapper::Opaque, &["sudo x", "sh -c x", "/tmp/x", "git -c a=b x", "timeout $t x", "env -S x", "time -o f x"]),
        (Wrapper::ExactOnly, &["watch x", "setsid x", "find -delete", "find -exec x {} +"]),
        (Wrapper::None, &["x", "git x", "env", "command -v x", "find . -name x", "git rebase main"]),
    ];
    for (kind, texts) in kinds {
        for text in texts {
            assert_eq!(script(text).commands[0].wrapper, kind, "{text}");
        }
    }
    assert_eq!(texts("git -C d -c a=b push -f"), ["git -C d -c a=b push -f", "git push -f"]);
    assert_eq!(last("env PATH=. x").assignments[0].name, "PATH");
}

#[test]
fn the_directory_follows_cd() {
    let places = [
        ("cd a && x", Some("/ws/a"), None),
        ("cd a; x", Some("/ws/a"), Some("/ws")),
        ("cd a && y; x", Some("/ws/a"), Some("/ws")),
        ("cd a/b && cd ../c && x", Some("/ws/a/c"), None),
        ("cd && x", Some("/home/u"), None),
        ("(cd a); cd b | y; cd c & x", Some("/ws"), None),
        ("git -C ~/r x", Some("/home/u/r"), None),
        ("builtin cd /a && x", Some("/a"), None),
        ("cd $d && x", None, Some("/ws")),
        ("d=/a; cd $d && x", None, Some("/a")),
        ("if y; then cd a; fi; x", None, Some("/ws/a")),
        ("cd a && cd - && x", None, Some("/ws")),
    ];
    for (text, cwd, fallback) in places {
        let command = last(text);
        let found = (command.cwd.as_deref(), command.fallback_cwd.as_deref());
        assert_eq!(found, (cwd.map(Path::new), fallback.map(Path::new)), "{text}");
    }
    for text in ["while :; do x; cd ..; done", "f() { :; x; }; cd /; f"] {
        assert_eq!(script(text).commands[1].cwd, None, "{text}");
    }
}

#[test]
fn effects_depend_on_options() {
    let read_only = [
        "ls -la",
        "sort -k2 a",
        "sed -n 1p a",
        "git log -3",
        "git branch -a",
        "git branch --list 'a*'",
        "find src/* -name a",
        "command -v x",
        "read -r line",
        "printf '%s' \"$x\"",
        "git config --get a.b",
        "grep -r a $d",
        "set -eo pipefail",
        ":",
    ];
    let other = [
        "x",
        "sort -uo a b",
        "sort --out=a",
        "sort $x",
        "sed 'w f' a",
        "sed -f s a",
        "git diff --output=a",
        "git branch a",
        "git branch -D a",
        "git stash",
        "git config a.b c",
        "find -delete",
        "find *",
        "find -fprint f",
        "rg --pre x a",
        "uniq a b",
        "export PATH=.",
        "printf -v PATH .",
        "./ls",
        "awk '{system(1)}'",
        "env",
        "git reflog expire",
        "sed -i'../*' s/a/b/ f",
    ];
    let edit = ["mkdir -p a", "sed -i s/a/b/ f", "sed -Ei.bak -e s/a/b/ f", "mv a b", "rm -rf a"];
    for (effect, texts) in [(Effect::ReadOnly, &read_only[..]), (Effect::Other, &other), (Effect::Edit, &edit)] {
        for text in texts {
            assert_eq!(script(text).commands[0].effect(), effect, "{text}");
        }
    }
}

#[test]
fn files_come_from_redirections_and_known_arguments() {
    let cases = [
        ("x <a >b 2>&1 &>/dev/null >&c", "Read /ws/a, Write /ws/b, Write /ws/c"),
        ("grep -A 3 p a ~/b", "Read /ws/a, Read /home/u/b"),
        ("grep -e p a", "Read /ws/a"),
        ("cp a{1,2} /b", "Read /ws/a1, Read /ws/a2, Write /b"),
        ("mv -t d a", "Write /ws/d, Read /ws/a, Delete /ws/a"),
        ("sed -i.safe s/a/b/ f", "Read /ws/f, Write /ws/f"),
        ("dd if=~/a of=b", "Read /home/u/a, Write /ws/b"),
        ("cat '~/a' <(x) -", "Read /ws/~/a"),
        ("for f in a b; do cat $f; done", "Read ?, Read /ws/a?, Read /ws/b?"),
        ("find /d -name '*.o' | sort | xargs rm", "Delete ?, Delete /d/*.o?"),
        ("cd /d; cat a", "Read /d/a, Read /ws/a?"),
    ];
    for (text, expected) in cases {
        let show = |file: &FileUse<'_>| {
            let path = file.path.as_ref().map_or("?".into(), |path| path.to_string_lossy());
            format!("{:?} {path}{}", file.access, if file.guessed { "?" } else { "" })
        };
        assert_eq!(last(text).files().iter().map(show).collect::<Vec<_>>().join(", "), expected, "{text}");
    }
}

#[test]
fn words_and_pipelines_remember_where_data_comes_from() {
    let script = script("t=$TOKEN$(a); b | c | d \"$t\"");
    let command = script.commands.last().unwrap();
    assert_eq!((command.upstream.clone(), command.words[1].sources.clone()), (2..4, 0..1));
    assert_eq!(command.words[1].variables, ["TOKEN"]);
}

#[test]
fn only_listed_and_plain_lower_case_variables_are_harmless() {
    let harmless = |text| last(text).assignments[0].is_harmless();
    assert!(["LC_ALL=C x", "NODE_ENV=test x", "count=1"].into_iter().all(harmless));
    assert!(!["PATH=. x", "LD_PRELOAD=a x", "https_proxy=a x", "Path=1"].into_iter().any(harmless));
    assert_eq!(script("for PATH in .; do x; done").commands[0].assignments[0].name, "PATH");
}

/// Test threads have 2 MiB of stack, and a debug build's frames are the largest.
#[test]
fn deep_or_explosive_input_is_refused_quickly() {
    let nests = [
        ("$(", ")"),
        ("( ", " )"),
        ("(", " )"),
        ("{ ", "; }"),
        ("\"${a:-", "}\""),
        ("$((", "))"),
        ("$((x;", ") )"),
        ("<(", ")"),
        ("a=(", ")"),
        ("if ", "; then x; fi"),
        ("case a in a) ", "\nesac"),
        ("f() { ", "; }"),
        ("env ", ""),
        ("eval ", ""),
        ("{a,b}", ""),
        ("x;", ""),
        ("x|", ""),
        ("$[", "]"),
        ("eval \"$(", ")\""),
        ("cat <<E\n$(", ")"),
    ];
    for (open, close) in nests {
        for levels in (1..=MAX_DEPTH + 1).chain([5000]) {
            let start = processor_seconds();
            let gap = script(&format!("{}x{}", open.repeat(levels), close.repeat(levels))).gap;
            assert!(levels < 5000 || gap.as_ref().is_some_and(Gap::is_limit), "{open}: {gap:?}");
            script(&format!("{}x && && y", open.repeat(levels)));
            assert!(processor_seconds() - start < 5, "{open} {levels}");
        }
    }
    assert_eq!(script(&"x".repeat(MAX_BYTES + 1)).gap, Some(Gap::TooLong));
    assert_eq!(script(&format!("echo {} 99999999999>x ~99999999999999999999", "x".repeat(MAX_BYTES / 2))).gap, None);
}

#[test]
fn a_path_that_looks_like_an_assignment_counts_as_a_program_except_to_env() {
    assert!(texts("nice CI=bin/x ls").contains(&"CI=bin/x".to_owned()));
    assert_eq!(texts("env CI=bin/x ls"), ["env CI=bin/x ls", "ls"]);
}

const SCRAPS: &[&str] = &[
    " ", " ", " ", "\n", ";", ";;", "&", "|", "(", ")", "{", "}", ",", "..", "[", "]", "[[ ", " ]]", "'", "\"", "`",
    "\\", "$", "$(", "${", "$'", "<", ">", "<<", "=", "~", "/", "-", "#", "*", "é", "a", "1", "\\c", "\\x", ":-",
    "if ", "then ", "fi", "for ", " in ", "do ", "done", "case ", "esac", "cd ", "env ", "sh -c ", "eval ", "find ",
    "-exec ", "xargs ", "-I", "sed ", "git ", "dd if=",
];

proptest! {
    #![proptest_config(crate::seeded(4000))]

    #[test]
    fn no_text_causes_a_panic_or_a_stray_index(scraps in prop::collection::vec(prop::sample::select(SCRAPS), 0..24)) {
        let script = script(&scraps.concat());
        for (index, command) in script.commands.iter().enumerate() {
            let _ = (command.effect(), command.files());
            prop_assert!(command.parent.is_none_or(|parent| parent < index) && command.upstream.end <= index);
            prop_assert!(command.words.iter().all(|word| word.sources.end <= index));
        }
    }
}
