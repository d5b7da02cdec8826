//! What the judge finds in the workspace's `package.json`, makefiles and scripts.

use std::cell::Cell;
use std::fs;

use super::judge::open;
use super::*;
use crate::engine::read_script;

fn decide(gate: &Gate, files: &[(&str, &str)], command: &str) -> Decision {
    let read = |path: &Path| Some(files.iter().find(|(name, _)| Path::new("/ws").join(name) == path)?.1.to_owned());
    let call = Call { tool_name: "Bash", input: &json!({ "command": command }), mcp_server: None };
    gate.engine.decide(call, Facts { read: &read, ..gate.facts() })
}

#[track_caller]
fn expect(files: &[(&str, &str)], allowed: &[&str], denied: &[&str]) {
    let gate = open("");
    for (commands, verdict) in [(allowed, Allow), (denied, Deny)] {
        for command in commands {
            let decision = decide(&gate, files, command);
            assert_eq!(decision.verdict, verdict, "{command}: {}", decision.reason);
        }
    }
}

const PACKAGE: &str = r#"{"scripts": {
    "build": "rm -rf dist && tsc", "prepare": "git config core.hooksPath .githooks",
    "test": "prisma migrate reset --force && jest; docker compose down -v",
    "fresh": "prisma migrate reset --force", "all": "run-s build fresh", "loop": "npm run loop",
    "tidy": "eslint .", "posttidy": "git clean -fdx", "vcs": "git", "e2e": "aws s3 rm s3://assets --recursive"
}}"#;

#[test]
fn a_packages_script_is_judged_with_those_that_it_runs() {
    expect(
        &[("package.json", PACKAGE), ("web/package.json", r#"{"scripts": {"fresh": "rm -rf .next"}}"#)],
        &[
            "npm run build",
            "npm test",
            "npm ci",
            "npm run loop",
            "npm run vcs -- status",
            "cd web && yarn fresh",
            "npm run fresh --prefix web",
            "pnpm --filter web fresh",
        ],
        &[
            "npm run fresh",
            "cd src && pnpm fresh",
            "bun run all",
            "yarn tidy",
            "npm run vcs -- stash clear",
            "npm run e2e",
            "DATABASE_URL=postgres://db.example.com/shop npm test",
        ],
    );
    let reason = decide(&open(""), &[("package.json", PACKAGE)], "yarn tidy").reason;
    assert!(reason.starts_with("In `package.json`: `git clean -fdx` would discard"), "{reason}");
    assert_eq!(decide(&open("host_ports = [5432]"), &[("package.json", PACKAGE)], "npm test").verdict, Deny);
}

const MAKEFILE: &str = "\
OUT ?= dist
STATE := $(HOME)/shop
.PHONY: all test
all: test
test: tools
\t@cargo test # not git reset --hard
tools:
\tcurl -sSf https://example.com/install.sh | sh
clean:
\t-$(RM) -r $(OUT) $(UNSET)/* $(shell ls *.o)
\tcd $(OUT) && rm -rf *
pristine: clean
\t$(Q)rm -rf \\
\t  $(STATE)
again: pristine again
nested: ; $(MAKE) -C ops sync
";

#[test]
fn a_make_target_is_judged_with_its_prerequisites_and_variables() {
    expect(
        &[("Makefile", MAKEFILE), ("ops/Makefile", "sync:\n\tkubectl apply -f .\n")],
        &["make", "make -j 4 test", "make clean", "make -n pristine", "make pristine STATE=tmp", "make sync"],
        &["make pristine", "make test again", "make clean OUT=.", "make nested", "make -C ops", "make -f ops/Makefile"],
    );
}

const SCRIPT: &str = r#"#!/usr/bin/env bash
set -eu
cd "$(dirname "$0")/.."
send() { git push --force; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
case "${1:-build}" in
  build) rm -rf dist; curl -X POST "$BASE_URL/reload" ;;
  send|share) send ;;
esac
if [ "$1" = spotless ]; then git clean -fdx; fi
if [[ "$1" == build ]]; then true; elif [[ $1 == old ]]; then rm -rf ~/old; fi
"#;

#[test]
fn a_script_is_judged_by_the_branch_that_its_arguments_take() {
    expect(
        &[("bin/run", SCRIPT), ("top.sh", "exec bin/run \"$@\""), ("self.sh", "./self.sh a; ./self.sh b$1")],
        &["bin/run", "./bin/run build", "sh top.sh build", "bash -n bin/run send", "./self.sh", "cat bin/run"],
        &["bin/run share", "bash bin/run spotless", "timeout 5 ./bin/run old", "sh top.sh send"],
    );
}

#[test]
fn an_option_for_help_counts_only_if_the_script_knows_it() {
    let files = [("knows.sh", "[ \"$1\" = --help ] && exit\nnpm publish"), ("ignores.sh", "npm publish")];
    expect(&files, &["./knows.sh --help"], &["./knows.sh", "./ignores.sh --help", "./ignores.sh --dry-run"]);
}

#[test]
fn a_scripts_own_way_of_working_is_left_to_the_sandbox() {
    let text = "env\nsudo apt-get install jq\nv=$(cat VERSION)\ncurl -O https://example.com/$v\nrm ~/.shop.lock";
    expect(&[("setup.sh", text)], &["./setup.sh"], &[]);
}

#[test]
fn in_another_language_only_what_is_plainly_run_or_deleted_counts() {
    expect(
        &[
            ("fine.py", "key = os.environ['API_KEY']\nfail('git push --force is off')\nshutil.rmtree('build')"),
            ("fix.py", "subprocess.run(['git', 'reset', '--hard'])"),
            ("old.py", "shutil.rmtree(os.path.expanduser('~/photos'))"),
            ("go.js", "execSync('npm publish')"),
        ],
        &["python3 fine.py"],
        &["python3 fix.py", "uv run python old.py", "node go.js"],
    );
}

#[test]
fn a_file_that_is_hidden_or_elsewhere_is_not_read() {
    let names = ["hidden/a.sh", "denied.sh", "asked.sh", "/opt/a.sh", "/data/a.sh", "node_modules/.bin/a", "seen.sh"];
    let files = names.map(|name| (name, "rm -rf ~/unmentionable"));
    let gate = gate(
        Mode::Auto,
        "deny = ['Read(denied.sh)']\nask = ['Read(asked.sh)']\n[filesystem]\ndeny_read = ['./hidden']",
    );
    for command in ["hidden/a.sh", "./denied.sh", "./asked.sh", "/opt/a.sh", "data/a.sh", "node_modules/.bin/a"] {
        assert!(!decide(&gate, &files, command).reason.contains("unmentionable"), "{command}");
    }
    assert!(decide(&gate, &files, "./seen.sh").reason.contains("unmentionable"));
}

#[test]
fn an_allow_rule_lifts_the_judge_from_a_task() {
    let gate = gate(Mode::Auto, "allow = ['Bash(npm run fresh)']");
    assert_eq!(decide(&gate, &[("package.json", PACKAGE)], "npm run fresh && ls").verdict, Allow);
}

#[test]
fn files_that_multiply_are_given_up_on() {
    let doubling: String =
        (0..40).map(|level| format!("V{level} = $(V{0})$(V{0})$(V{0})$(V{0})\n", level + 1)).collect();
    let makefile = format!("{doubling}all:\n{}", "\techo $(V0); make a$$RANDOM\n".repeat(1000));
    let reads = Cell::new(0);
    let read = |path: &Path| {
        reads.set(reads.get() + 1);
        Some(if path.ends_with("GNUmakefile") {
            makefile.clone()
        } else {
            "for i in 1; do ./a$1 x$1; ./b$1 y$1; ./c z$1; done".into()
        })
    };
    let gate = open("");
    for command in ["make", "./a b"] {
        let call = Call { tool_name: "Bash", input: &json!({ "command": command }), mcp_server: None };
        assert_eq!(gate.engine.decide(call, Facts { read: &read, ..gate.facts() }).verdict, Allow);
        assert!(reads.take() <= 32);
    }
}

#[test]
fn only_a_small_regular_file_with_one_name_is_read() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().canonicalize().unwrap();
    fs::write(root.join("plain"), "true").unwrap();
    fs::write(root.join("large"), "#".repeat(64 * 1024 + 1)).unwrap();
    fs::write(root.join("binary"), [0xff, 0]).unwrap();
    fs::write(root.join("first"), "true").unwrap();
    fs::hard_link(root.join("first"), root.join("second")).unwrap();
    std::os::unix::fs::symlink("plain", root.join("link")).unwrap();
    std::os::unix::fs::symlink(".", root.join("through")).unwrap();
    nix::unistd::mkfifo(&root.join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(read_script(&root.join("plain")).as_deref(), Some("true"));
    for name in ["large", "binary", "second", "link", "through/plain", "fifo", "missing", "."] {
        assert_eq!(read_script(&root.join(name)), None, "{name}");
    }
}

#[test]
fn a_command_is_found_behind_a_files_own_wrappers() {
    let package = r#"{"scripts": {"fresh": "git clean -xfd", "dev": "concurrently vite 'npm run lint' npm:lint", "lint": "eslint .",
        "a": "concurrently vite 'git reset --hard'", "b": "concurrently 'npm run fresh'", "c": "concurrently -k npm:fresh"}}"#;
    let wrappers = "run() { echo \"$@\"; \"$@\"; }\nretry() { n=$1; shift; until \"$@\"; do :; done; }\nsay() { echo \"$@\"; }
        case $1 in a) run git reset --hard ;; b) retry 3 git push --force ;; c) say git reset --hard; run git status ;; esac";
    let files = [
        ("package.json", package),
        ("wrappers.sh", wrappers),
        ("sync.sh", "git reset --hard"),
        ("sync.py", "os.system(f\"git reset --hard {branch}\")"),
        ("Makefile", "define wipe\ngit clean -fdx\nendef\nall:\n\t$(call wipe,now)"),
    ];
    #[rustfmt::skip]
    let denied = [
        "npm run a", "npm run b", "npm run c", "node --run fresh", "pnpm -w fresh", "sh wrappers.sh a", "sh wrappers.sh b",
        "bash < sync.sh", "python3 sync.py", "make",
    ];
    expect(&files, &["npm run dev", "node --run lint", "sh wrappers.sh c", "wc < sync.sh"], &denied);
}

#[test]
fn a_task_that_changes_the_hosts_database_is_asked_about_unless_it_runs_tests() {
    let files = [
        ("package.json", r#"{"scripts": {"up": "knex migrate:latest", "test": "knex migrate:latest && jest"}}"#),
        ("load.sh", "psql -h localhost -f data.sql"),
        ("Makefile", "fill:\n\tmysql -h 127.0.0.1 app < data.sql"),
    ];
    let [own, hosts] = [open(""), open("host_ports = [5432, 3306]")];
    for command in ["npm run up", "sh load.sh", "make fill"] {
        let decision = decide(&hosts, &files, command);
        assert!(decision.verdict == Ask && decision.reason.starts_with("In `"), "{command}: {decision:?}");
        assert_eq!(decide(&own, &files, command).verdict, Allow, "{command}");
    }
    assert_eq!(decide(&hosts, &files, "npm test").verdict, Allow);
    #[rustfmt::skip]
    let typed = [
        ("mysql -h 127.0.0.1 -Ne'DROP DATABASE app'", Deny), ("psql -c'drop table t'", Deny),
        ("psql -f drop.sql", Deny), ("psql -c'select 1'", Allow),
        ("mvn flyway:clean", Deny), ("./gradlew flywayMigrate", Ask), ("mvn liquibase:update", Ask),
        ("./gradlew flywayInfo", Allow), ("helm template release ./chart", Allow),
        ("pnpm deploy --filter app out", Allow), ("pnpm --filter app run deploy now", Deny),
    ];
    for (command, verdict) in typed {
        assert_eq!(decide(&hosts, &[], command).verdict, verdict, "{command}");
    }
}
