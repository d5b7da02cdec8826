//! A deny or ask rule holds however a variable is set, whatever runs the command, and however the rule was typed.

use super::*;
use crate::rule::{Anchors, Effect, Rule};

fn permissive(rules: &str) -> Gate {
    gate(Mode::Default, &format!("allow = ['Bash']\n{rules}"))
}

#[test]
fn an_assignment_that_does_not_last_hides_no_earlier_value() {
    let passing = [
        "F=ok true;",
        "F=ok env;",
        "env F=ok true;",
        "F=ok :;",
        "F=ok eval true;",
        "(F=ok);",
        "F=ok | cat;",
        "F=ok &",
        "echo $(F=ok);",
        "sh -c 'F=ok';",
        "nice export F=ok;",
        "false && F=ok;",
        "true || F=ok;",
        "false && F=$(name);",
        "if false; then F=ok; fi;",
        "case a in b) F=ok;; esac;",
        "while false; do F=ok; done;",
        "for F in $NONE; do :; done;",
        "f() { F=ok; };",
        "trap 'F=ok' EXIT;",
        "F[1]=ok;",
    ];
    let gate = permissive("deny = ['Read(.env)']");
    for between in passing {
        gate.runs(Deny, &[&format!("F=.env; {between} cat $F")]);
    }
    gate.runs(Allow, &["F=.env; F=ok; cat $F", "F=ok; F=.env true; cat $F", "F=ok; (F=.env); cat $F"]);
    gate.runs(Allow, &["F=ok; F=.env cat $F", "F=.env; a && F=ok && cat $F", "F=.env; export F=ok; cat $F"]);
}

#[test]
fn an_assignment_reaches_whatever_the_shell_would_give_it_to() {
    permissive("deny = ['Read(.env)', 'Bash(git push *)']")
        .runs(Deny, &["F=.env; F=ok cat $F", "F=.env sh -c 'cat $F'", "F=.env eval 'cat $F'", "F=.env $NONE; cat $F"])
        .runs(Deny, &["A=.env B=$A; cat $B", "A=.env B=$A sh -c 'cat $B'", "A=1 export F=.env; cat $F"])
        .runs(
            Deny,
            &["F=.e; F+=nv; cat $F", "F=.e; export F+=nv; cat $F", ": ${F:=.env}; cat $F", "F=; cat ${F:-.env}"],
        )
        .runs(Deny, &["f() { cat $F; }; F=.env f", "function f { cat $1; }; f .env", "f() { F=.env; }; F=a; f; cat $F"])
        .runs(Deny, &["V=push; V=log true; git $V", "PAGER='git push' git log", "export EDITOR='git push'; git commit"])
        .runs(Allow, &["f() { cat $1; }; f a", "f() { f; }; f", "PAGER=cat git log", "NOTE='git push' make"]);
}

#[test]
fn auto_does_not_take_one_of_a_variables_values_for_all_of_them() {
    let auto = gate(Mode::Auto, "");
    auto.runs(Allow, &["d=build; make && d=dist; rm -rf $d"]);
    for command in ["d=~; d=build true; rm -rf $d", "d=build; make && d=$OTHER; rm -rf $d", "c=ls; a && c=$X; $c"] {
        assert_ne!(auto.decide("Bash", &json!({ "command": command })).verdict, Allow, "{command}");
    }
}

const BEHIND_RUNNERS: &[&str] = &[
    "anything run -- git push",
    "anything run git push origin main",
    "anything git push",
    "anything --with test git push",
    "anything exec test -- git push",
    "anything -- other -- git push",
    "./tools/anything run -- /usr/bin/git -C web push",
    "anything run -- timeout 5 env A=1 git push",
    "anything -c 'make && git push'",
    "anything --command='git push'",
    "anything run -- 'git push'",
    "anything run sh -c 'other -- git push'",
    "C='git push'; anything run -- $C",
    "sudo anything run -- git push",
    "python -m anything run -- git push",
    "perl anything.pl -- git push",
    "mise exec -- git push",
    "mise exec node@20 python@3 -- git push",
    "mise x -c 'git push'",
    "aws-vault exec work --duration 1h -- git push",
    "docker run --unheard-of value image git push",
    "docker run --rm git push",
    "kubectl run job --image=i -- git push",
    "cargo watch -- git push",
    "yarn git push",
    "nix develop .#ci -c git push",
    "fd . -x git push",
    "hyperfine true 'git push'",
    "git -c 'alias.p=!git push' p",
];

#[test]
fn a_rule_holds_behind_a_runner_that_no_table_describes() {
    permissive("deny = ['Bash(git push *)']").runs(Deny, BEHIND_RUNNERS);
    permissive("ask = ['Bash(git push *)']").runs(Ask, BEHIND_RUNNERS);
    permissive("deny = ['Bash(git fetch *)']").runs(Allow, BEHIND_RUNNERS);
    gate(Mode::BypassPermissions, "deny = ['Bash(git push *)']").runs(Deny, BEHIND_RUNNERS);
    permissive("deny = ['Bash(terraform apply*)', 'Bash(rm *)', 'Read(.env)']")
        .runs(Deny, &["op run -- terraform apply", "doppler run -- terraform apply", "op run -- rm x", "op -c 'rm x'"])
        .runs(Deny, &["op run -- cat .env", "op run cat .env", "op run -- sh -c 'x < .env'"])
        .runs(Ask, &["op run -- terraform $VERB"])
        .runs(Allow, &["op run -- terraform plan", "op run --env-file .env -- cat a"]);
}

#[test]
fn words_that_may_or_may_not_be_a_command_are_asked_about_until_an_allow_rule_spells_them_out() {
    let unclear = ["anything rm x", "anything run rm x", "anything 'make' 'git push'", "at now <<< 'git push'"];
    let deny = "deny = ['Bash(git push *)', 'Bash(rm *)']";
    gate(Mode::BypassPermissions, deny).runs(Ask, &unclear).runs(Ask, &["ssh host <<E\ngit push\nE"]);
    gate(Mode::Default, &format!("{deny}\nallow = ['Bash(anything *)']"))
        .runs(Ask, &unclear)
        .runs(Allow, &["anything 'a; rm x'"]);
    permissive(deny).runs(Ask, &["anything 'a; rm x'"]);
    gate(Mode::Default, &format!("{deny}\nallow = ['Bash(anything rm *)', 'Bash(anything git push)']"))
        .runs(Allow, &["anything rm x"])
        .runs(Deny, &["anything git push", "anything rm -- rm x"]);
}

#[test]
fn mentioning_a_restricted_command_is_not_running_it() {
    let deny =
        "deny = ['Bash(git push *)', 'Bash(rm *)', 'Bash(rm -f *)', 'Bash(curl *)', 'Bash(format *)', 'Bash(env)']";
    permissive(deny).runs(
        Allow,
        &[
            "echo git push",
            "grep 'git push' f",
            "rg -e 'git push' -- rm",
            "ag 'git push'",
            "man git push",
            "which git push",
            "command -v curl rm",
            "git commit -m 'git push'",
            "git -C web commit -m 'git push'",
            "git -C web log -- rm",
            "git stash push -m 'git push'",
            "git help push",
            "gh pr create --title 'git push fails' --body 'rm x; git push'",
            "anything --message 'git push'",
            "anything 'what does git push do'",
            "anything run -- echo git push",
            "anything run echo git push",
            "anything run -- git commit -m 'git push'",
            "anything src/format",
            "docker rm -f box",
            "docker run curl --version",
            "kubectl logs -c curl pod",
            "npm run format",
            "aws s3 rm s3://a/b",
            "sudo apt-get install -y curl",
            "anything install curl",
            "python -m venv env",
            "make format",
        ],
    );
}

#[test]
fn a_runner_with_too_much_to_check_is_asked_about() {
    let many = format!("anything {} git push", "cat ".repeat(3000));
    let decision = permissive("deny = ['Bash(git push *)']").decide("Bash", &json!({ "command": many }));
    assert_eq!((decision.verdict, decision.basis), (Ask, Basis::Rule));
}

/// Spellings of `Bash(git push *)`, each with whether it gets a warning.
const COMMAND_RULES: &[(&str, bool)] = &[
    ("Bash(git\u{a0}push *)", true),
    ("Bash(git push\u{2003}*)", true),
    ("Bash(git pu\u{200b}sh *)", true),
    ("\u{feff}Bash(git push *)", true),
    ("Bash(git push *)\u{200b}", true),
    ("Bash\u{ff08}git push \u{ff0a}\u{ff09}", true),
    ("Bash(\u{201c}git push *\u{201d})", true),
    ("Bash(git \u{2018}push\u{2019} *)", true),
    ("bash(git push *)", true),
    ("BASH(git push:*)", true),
    ("Bash(command:git push *)", true),
    ("Bash(git:push:*)", true),
    ("Bash(git\tpush\t*)", false),
    (" Bash ( git  push  * ) ", false),
    ("Bash('git push *')", false),
    ("Bash(`git push *`)", false),
    ("Bash(git push: *)", false),
    ("Bash(git push **)", false),
    ("Bash(/usr/bin/git push *)", false),
];

fn listed(list: &str, rule: &str) -> String {
    format!("{list} = [{}]", json!(rule))
}

fn is_warned_about(rule: &str, effect: Effect) -> bool {
    Rule::parse(rule, &Anchors::example()).unwrap().lint(effect).is_some()
}

#[test]
fn a_command_rule_restricts_what_it_plainly_means() {
    for &(rule, warns) in COMMAND_RULES {
        for (list, verdict) in [("deny", Deny), ("disallowed_tools", Deny), ("ask", Ask)] {
            let gate = permissive(&listed(list, rule));
            gate.runs(verdict, &["git push", "git push origin", "op run -- git push"]).runs(Allow, &["git pull"]);
            assert_eq!(gate.decide("Bash", &json!({ "command": "git push" })).rule.unwrap(), rule.trim());
        }
        assert_eq!(is_warned_about(rule, Effect::Deny), warns, "{rule:?}");
    }
    permissive("deny = ['Bash(git push \u{2014}force *)', 'Bash(rm \u{2013}rf *)']")
        .runs(Deny, &["git push --force", "rm -rf x"])
        .runs(Allow, &["git push", "rm x"]);
}

#[test]
fn an_allow_rule_gains_nothing_from_how_it_was_meant() {
    for &(rule, _) in COMMAND_RULES.iter().filter(|(_, warns)| *warns) {
        gate(Mode::Default, &listed("allow", rule)).runs(Ask, &["git push", "git push origin"]);
        assert!(is_warned_about(rule, Effect::Allow), "{rule:?}");
    }
    gate(Mode::Default, "allow = ['bash', 'edit', 'Edit(*.{a,b})', 'mcp__DB', 'WebFetch(a.test)']")
        .runs(Ask, &["make"])
        .writes(Ask, &["/ws/x.a"])
        .expect(Ask, "mcp__db__drop", &json!({}));
}

#[test]
fn a_path_rule_restricts_what_it_plainly_means() {
    let cases = [
        ("Read($HOME/x)", "/home/u/x"),
        ("Read(${HOME}/x/**)", "/home/u/x/a"),
        ("Read(\"$HOME\"/x)", "/home/u/x"),
        ("Read(~u/x)", "/home/u/x"),
        ("Read(/home/u/x)", "/home/u/x"),
        ("Read($CLAUDE_PROJECT_DIR/x)", "/ws/x"),
        ("read(x)", "/ws/x"),
        ("Read(x\u{200b})", "/ws/x"),
        ("Read(my\u{a0}x)", "/ws/my x"),
        ("Read(my\u{a0}x)", "/ws/my\u{a0}x"),
        ("Read(\"my x\")", "/ws/my x"),
        ("Read(file_path:x)", "/ws/x"),
        ("Read(*.{pem,k{e,a}y})", "/ws/a.key"),
        ("Read(keys\\x)", "/ws/keys/x"),
        ("Read(.env:*)", "/ws/.env.local"),
    ];
    for (rule, path) in cases {
        let gate = permissive(&listed("deny", rule));
        gate.runs(Deny, &[&format!("cat '{path}'")]).runs(Allow, &["cat other"]);
        assert_eq!(gate.decide("Read", &json!({ "file_path": path })).rule.as_deref(), Some(rule));
        assert!(is_warned_about(rule, Effect::Deny), "{rule:?}");
    }
}

#[test]
fn a_tool_or_host_rule_restricts_what_it_plainly_means() {
    for rule in ["mcp__DB", "MCP__db__drop", "mcp__db__Dr*", "mcp__db\u{200b}"] {
        for list in ["deny", "disallowed_tools"] {
            gate(Mode::BypassPermissions, &listed(list, rule)).expect(Deny, "mcp__db__drop", &json!({})).expect(
                Allow,
                "mcp__other__drop",
                &json!({}),
            );
        }
    }
    gate(Mode::BypassPermissions, "disallowed_tools = ['bash']\ndeny = ['web_search', 'task(Explore)']")
        .runs(Deny, &["ls"])
        .expect(Deny, "WebSearch", &json!({}))
        .each(Deny, "Agent", "subagent_type", &["Explore"]);
    for rule in
        ["WebFetch(a.test)", "WebFetch(https://a.test/*)", "webfetch(Domain:a.test)", "WebFetch(domain:.a.test)"]
    {
        gate(Mode::BypassPermissions, &format!("{}\n[network]\nallowed_domains = ['*']", listed("deny", rule)))
            .fetches(Deny, &["https://a.test/x"])
            .fetches(Allow, &["https://b.test/x"]);
    }
}

#[test]
fn a_rule_that_cannot_be_made_to_match_is_warned_about_and_a_sound_one_is_not() {
    for rule in ["Bash(^git push.*)", "Read($XDG_DATA_HOME/x)", "Read(//home/$USER/x)", "Read(~other/x)", "Shell(rm *)"]
    {
        assert!(is_warned_about(rule, Effect::Deny), "{rule}");
    }
    assert!(is_warned_about("WebFetch(https://a.test/only/this)", Effect::Deny));
    for rule in
        ["Read(app/$slug.tsx)", "Read(Zoë’s notes)", "Bash(echo \"a\u{a0}— b\")", "Bash(npm run a:b)", "Read(~$*)"]
    {
        assert!(!is_warned_about(rule, Effect::Deny), "{rule}");
    }
}
