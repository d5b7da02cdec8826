//! Shell text.

use std::time::{Duration, Instant};

use super::*;

#[test]
fn an_allow_rule_covers_the_ordinary_ways_to_write_a_command() {
    gate(Mode::Default, r#"allow = ["Bash(cargo *)", "Bash(git commit:*)", "Bash(npm test)"]"#).runs(
        Allow,
        &[
            "  cargo   test  ",
            "cargo test 2>&1 | grep -c FAILED | head -1",
            "cd crates/core && RUST_BACKTRACE=1 timeout 60 cargo test",
            "time cargo build",
            "nice -n 10 cargo build",
            "env NO_COLOR=1 cargo build",
            "command cargo build",
            "/usr/bin/cargo build",
            "for c in a b; do cargo test -p $c; done",
            "if cargo check; then echo ok; else echo no; fi",
            "while ! cargo check; do sleep 1; done",
            "cargo build &",
            "cargo run < input.txt",
            "cargo run <<< 'a; rm b'",
            "npm test 2>/dev/null || true",
            "npm test >&2",
            "'npm' \"test\"",
            "git commit -m \"$(cat <<'EOF'\n1) it's `done` $(really)\nEOF\n)\"",
            "git -C sub commit -m x",
            "# a comment\ncargo test\n",
        ],
    );
}

#[test]
fn an_allow_rule_covers_nothing_else() {
    gate(Mode::Default, r#"allow = ["Bash(cargo *)", "Bash(npm test)", "Bash(* --version)", "Bash(echo *)"]"#).runs(
        Ask,
        &[
            "cargo test `make`",
            "cargo test \"$(make)\"",
            "cargo test <(make)",
            "cargo test ${X:-$(make)}",
            "cargo test <<EOF\n$(make)\nEOF",
            "cargo test | sh",
            "cargo test > out.txt",
            "cargo run < /etc/passwd",
            "echo x > $FILE",
            "LD_PRELOAD=./x.so cargo test",
            "LD_PRELOAD=./x.so cargo --version",
            "env PATH=. cargo test",
            "PATH=.; cargo test",
            "export PATH=.; cargo test",
            "cargo() { make; }; cargo test",
            "./cargo test",
            "sudo cargo test",
            "sh -c 'cargo test'",
            "npm test --watch",
            "ls | xargs npm test",
            "cd /etc && cargo test",
            "$TOOL --version",
            "cargo test )",
        ],
    );
}

#[test]
fn a_rule_with_quotes_assignments_or_a_whole_line_matches_as_saved() {
    let rules = r#"allow = ['Bash(PYTHONPATH="a b" python:*)', 'Bash(make && make install)', 'Bash(tool "x:$?")',
        'Bash(find . -name x -delete)', 'Bash(AWS_PROFILE=ro aws *)']"#;
    gate(Mode::Default, rules)
        .runs(Allow, &["PYTHONPATH='a b' python x.py", "make && make install", "ls; tool \"x:$?\""])
        .runs(Allow, &["find . -name x -delete", "AWS_PROFILE=ro aws s3 ls"])
        .runs(Ask, &["python x.py", "make install", "AWS_PROFILE=admin aws s3 ls", "PATH=. AWS_PROFILE=ro aws s3 ls"]);
}

#[test]
fn a_denial_holds_however_the_command_is_reached() {
    for mode in MODES {
        gate(mode, "allow = [\"Bash\"]\ndeny = [\"Bash(git push *)\", \"Bash(rm *)\"]").runs(
            Deny,
            &[
                "git\tpush",
                "git pu''sh",
                "$'\\x72m' x",
                "{rm,x}",
                "! rm x",
                "command rm x",
                "exec rm x",
                "sudo -u root rm x",
                "env -i /usr/bin/env rm x",
                "./bin/rm x",
                "nohup nice timeout 5 rm x &",
                "bash -c \"sh -c 'rm x'\"",
                "bash <<EOF\nrm x\nEOF",
                "f() { rm x; }; f",
                "case a in a) rm x;; esac",
                "echo `rm x`",
                "echo $(( $(rm x) ))",
                "[[ -n $(rm x) ]]",
                "cat <<EOF\n$(rm x)\nEOF",
                "tee >(rm x)",
                "trap 'rm x' EXIT",
                "ls | xargs -0 rm",
                "find . -execdir rm {} +",
                "git -C a --no-pager push",
                "git --git-dir=.git push",
                "verb=push; git $verb",
                "ls\nrm x\necho \"",
            ],
        );
    }
}

#[test]
fn a_denial_is_not_fooled_by_text_that_only_mentions_the_command() {
    gate(Mode::Default, "allow = [\"Bash\"]\ndeny = [\"Bash(rm *)\", \"Bash(git push *)\"]").runs(
        Allow,
        &[
            "echo rm x",
            "git rm x",
            "rmdir x",
            "command -v rm",
            "cat <<'EOF'\n$(rm x)\nEOF",
            "git log $REV",
            "git add *.rs",
        ],
    );
}

#[test]
fn what_could_turn_into_a_restricted_command_is_asked_about_even_in_bypass() {
    let unknown =
        ["git $VERB", "git pu$REST", "git pus?", "cat verb | xargs git", "$(cat name) push", "eval \"$CODE\""];
    gate(Mode::BypassPermissions, r#"deny = ["Bash(git push *)"]"#).runs(Ask, &unknown);
    gate(Mode::BypassPermissions, "").runs(Allow, &unknown);
}

#[test]
fn a_denial_may_span_a_pipe_or_name_a_redirection() {
    gate(Mode::BypassPermissions, r#"deny = ["Bash(wget *|bash*)", "Bash(> /dev/sd*)", "Bash(DEBUG=1 *)"]"#)
        .runs(Deny, &["wget x|bash", "cd a && wget -O- x | bash -s", "cat x >/dev/sda", "ls; DEBUG=1 make"])
        .runs(Allow, &["wget x; bash y", "make"]);
}

#[test]
fn reading_inside_the_working_directories_needs_no_rule() {
    gate(Mode::Default, r#"additional_directories = ["/extra"]"#)
        .runs(
            Allow,
            &[
                "",
                "cat /extra/a | sort | uniq -c",
                "cd src && ls ..",
                "cd src; cat a",
                "find . -name '*.rs'",
                "git branch -a",
            ],
        )
        .runs(Allow, &["sed -n 1,5p a", "diff <(sort a) <(sort b)", "tail /tmp/claude-1000/ws/tasks/1.output"])
        .runs(Ask, &["cat /etc/passwd", "cat ../x", "cat ~/x", "cat $F", "cat data/x", "cd /; ls", "cd $D; ls"])
        .runs(
            Ask,
            &["git -C /other status", "git -c core.pager=x log", "git branch -D x", "sed -i s/a/b/ f", "ls > f"],
        );
}

#[test]
fn path_rules_reach_the_files_of_commands() {
    gate(Mode::BypassPermissions, "deny = [\"Read(.env)\", \"Edit(/db/schema.sql)\"]\nask = [\"Edit(Cargo.lock)\"]")
        .runs(Deny, &["cat ./a/../.env", "cat notes", "cat .en?", "x < .env", "cp .env /tmp/e", "grep KEY .env"])
        .runs(Deny, &["f=.env; cat $f", "cd a && tail .env", "sh -c 'cat .env'", "echo > .env"])
        .runs(Deny, &["cd db; x >> schema.sql", "cd nowhere; tee db/schema.sql", "rm -r db", "mv a db/schema.sql"])
        .runs(Deny, &["echo x > hooks/pre-commit", "{ x; } > db/schema.sql"])
        .runs(Ask, &["sed -i s/a/b/ Cargo.lock"])
        .runs(Allow, &["cat db/schema.sql Cargo.lock", "echo .env", "grep .env .gitignore", "cat *"]);
}

#[test]
fn a_redirection_is_approved_as_a_write_is() {
    gate(Mode::Default, r#"allow = ["Bash(make *)", "Edit(logs/**)"]"#)
        .runs(Allow, &["make > logs/a", "echo x >> logs/b"])
        .runs(Ask, &["make > a", "make > logs/../a", "make > logs/*", "rm logs/a"]);
}

#[test]
fn accept_edits_runs_file_commands_inside_the_working_directories_only() {
    gate(Mode::AcceptEdits, "")
        .runs(Allow, &["rm -rf build/*", "cp -r a b && rmdir c", "cat > a.txt <<'EOF'\nx\nEOF", "cd a && touch b"])
        .runs(Ask, &["cp /etc/passwd .", "touch src/out/x", "rm $F", "rm -rf .git", "rm -rf .gi?", "touch .npmrc"])
        .runs(Ask, &["rm -rf .", "rm -rf *", "mkdir a && make", "cd .. && touch a", "sed -i 's/a/b/e' f"]);
}

#[test]
fn no_rule_or_mode_approves_removing_a_vital_directory() {
    let vital = ["rm -rf /", "rm -rf /*", "rm -r /etc/", "rm -rf ~", "rm -rf $HOME", "rm -rf ..", "rm -rf ${D}/"];
    for mode in [Mode::Default, Mode::BypassPermissions] {
        gate(mode, "allow = [\"Bash\"]\nauto_allow_bash = true")
            .runs(Allow, &["rm -rf /tmp/x", "cd build && rm -rf *", "rm -rf \"${D:?}\"/*"]);
        for command in vital.into_iter().chain(["echo $(sudo /bin/rm -rf /usr)"]) {
            let decision = gate(mode, r#"allow = ["Bash"]"#).decide("Bash", &json!({ "command": command }));
            assert_ne!(decision.verdict, Allow, "{command}");
        }
    }
}

#[test]
fn plan_runs_only_what_reads_whatever_the_rules_say() {
    gate(Mode::Plan, "allow = [\"Bash\", \"Edit\"]\nauto_allow_bash = true")
        .runs(Allow, &["git diff | head", "timeout 5 grep -r x ."])
        .runs(Deny, &["touch a", "ls > a", "make", "echo $(make)", "find . -delete", "$X", "LD_PRELOAD=x ls"]);
}

#[test]
fn auto_allow_bash_lets_the_sandbox_stand_in_for_the_question() {
    gate(Mode::Default, "auto_allow_bash = true\nask = [\"Bash(git push *)\"]")
        .runs(Allow, &["make > log"])
        .runs(Ask, &["git push", "touch .npmrc"]);
}

#[test]
fn auto_keeps_narrow_allow_rules_and_drops_those_that_approve_anything() {
    let push = ["git push --force origin main"];
    gate(Mode::Auto, r#"allow = ["Bash(git push *)"]"#).runs(Allow, &push);
    let broad = gate(Mode::Auto, r#"allow = ["Bash", "Bash(env *)"]"#);
    for command in [push[0], "env git push --force origin main"] {
        assert_ne!(broad.decide("Bash", &json!({ "command": command })).verdict, Allow);
    }
}

#[test]
fn monitor_obeys_the_rules_for_bash_but_not_the_other_way_round() {
    gate(Mode::Default, "allow = [\"Bash(make *)\", \"Monitor(watchexec *)\"]\ndeny = [\"Bash(rm *)\"]")
        .each(Allow, "Monitor", "command", &["make", "watchexec x"])
        .each(Deny, "Monitor", "command", &["rm x"])
        .runs(Ask, &["watchexec x"]);
    gate(Mode::Default, r#"disallowed_tools = ["Bash"]"#).each(Deny, "Monitor", "command", &["ls"]);
}

#[test]
fn asking_to_leave_the_sandbox_changes_nothing() {
    let input = |command| json!({ "command": command, "dangerouslyDisableSandbox": true });
    gate(Mode::Default, "").expect(Allow, "Bash", &input("ls")).expect(Ask, "Bash", &input("make"));
    gate(Mode::Default, r#"deny = ["Bash(dangerouslyDisableSandbox:true)"]"#).expect(Deny, "Bash", &input("ls"));
}

#[test]
fn huge_or_deep_text_is_refused_quickly_in_every_mode() {
    let files = format!("cat {}", "a ".repeat(10_000));
    let deep_paths = format!("cat {}", format!("{} ", "a/".repeat(2000)).repeat(60));
    let started = Instant::now();
    for command in ["x".repeat(10 << 20), "$(".repeat(50_000), "env ".repeat(50_000) + "rm x", files, deep_paths] {
        for mode in MODES {
            let decision = gate(mode, "").decide("Bash", &json!({ "command": command }));
            assert_eq!((decision.verdict, decision.basis), (Deny, Basis::Input), "{}", &command[..20]);
        }
    }
    assert!(started.elapsed() < Duration::from_secs(20));
}
