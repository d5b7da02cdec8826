//! Denials inside a tree that is otherwise open.

use std::process::Command;

use super::{DENIED, MOUNTED, READ_ONLY, Shell, all_fail_inside, all_refused, all_refused_only, extended};
use crate::world::{Run, World, eventually, is_root};

#[test]
fn paths_globs_and_rules_hold_by_every_name() {
    let world = World::new();
    let files = "a/b/.env keys/x.pem keys/x.pub private/note real/target conf/deep/prod.yml conf/dev.yml docs/a.lock";
    for file in files.split(' ') {
        world.write(file, "text");
    }
    world
        .host("ln -s real/target alias; ln a/b/.env hard; ln conf/deep/prod.yml hard.yml; ln -s ../private a/link")
        .ok();
    let policy = extended(
        &world,
        "permissions.deny = ['Read(.env)', 'Edit(*.lock)']\n[filesystem]
         deny_read = ['./keys/*.pem', './private', './alias']\ndeny_write = ['./conf/deep/prod.yml']",
    );
    let reads = [
        "cat a/b/.env",
        "cat keys/x.pem",
        "ls private",
        "cat a/link/note",
        "cat alias",
        "cat real/target",
        "cat hard",
        "cat /proc/self/cwd/a/b/.env",
    ];
    all_refused_only(&world, &policy, "workstation", DENIED, &reads);
    let changes = [
        "chmod 644 a/b/.env",
        "echo x > docs/a.lock",
        "echo x > hard.yml",
        "echo x > conf/deep/prod.yml",
        "chmod 777 conf/deep/prod.yml",
    ];
    all_refused_only(&world, &policy, "workstation", DENIED, &changes);
    let moves = [
        "mv a/b/.env new",
        "mv a/b a/c",
        "mv a z",
        "mv conf z",
        "mv conf/deep z",
        "sed -i s/t/x/ conf/deep/prod.yml",
        "rm conf/deep/prod.yml",
    ];
    all_refused_only(&world, &policy, "workstation", DENIED, &moves);
    all_refused_only(&world, &policy, "workstation", MOUNTED, &["rm alias"]);
    all_refused_only(&world, &policy, "workstation", DENIED, &["ln a/b/.env new", "touch docs/new.lock"]);
    // These paths exist only in a sandbox.
    all_fail_inside(&world, &policy, DENIED, &["ls /.corral/closed/pins"]);
    all_fail_inside(&world, &policy, READ_ONLY, &["chmod 700 /.corral/closed"]);
    world
        .confined(&policy, "cat keys/x.pub docs/a.lock conf/deep/prod.yml; sed -i s/t/x/ conf/dev.yml; touch a/b/new")
        .ok();
    assert_eq!(world.host(&format!("cat {}", files.replace("conf/dev.yml", ""))).ok().stdout, "text".repeat(7));
}

#[test]
fn a_denial_holds_inside_a_grant_outside_the_workspace() {
    let world = World::new();
    for file in ["../data/open", "../data/deep/x.key", "../out/kept"] {
        world.write(file, "text");
    }
    let grants = "[filesystem]\nallow_read = ['~/data']\nallow_write = ['~/out']";
    let without = world.write(world.root.join("grants.toml"), grants).display().to_string();
    let policy =
        world.policy(&format!("{grants}\ndeny_read = ['~/**/*.key', '/etc/grou*']\ndeny_write = ['~/out/kept']"));
    all_refused_only(&world, &policy, &without, DENIED, &["cat ~/data/deep/x.key", "cat /etc/group"]);
    all_refused(&world, &policy, READ_ONLY, &["touch ~/data/new"]);
    all_refused_only(&world, &policy, &without, DENIED, &["rm ~/out/kept"]);
    world.confined(&policy, "cp ~/data/open ~/out/new").ok();
    assert_eq!(world.read("../out/new").unwrap(), "text");
}

#[test]
fn a_file_that_the_host_replaces_or_makes_is_held_again() {
    let world = World::new();
    for file in ["conf/secret", "conf/frozen", ".envrc"] {
        world.write(file, "old");
    }
    let lists =
        "[filesystem]\ndeny_read = ['./conf/secret', './later']\ndeny_write = ['./conf/frozen', './later.lock']";
    let mut shell = Shell::open(&world, &extended(&world, lists));
    let held = "test ! -r conf/secret; grep -q new conf/frozen";
    for save in [
        "for f in conf/secret conf/frozen .envrc; do echo new > tmp; mv tmp $f; done",
        "mv conf conf.old; cp -r conf.old conf",
        "rm -r conf .envrc; cp -r conf.old conf; echo new > .envrc",
    ] {
        world.host(save).ok();
        eventually(save, || shell.succeeds(held));
        for change in ["mv conf moved", "touch conf/frozen", "touch .envrc"] {
            shell.fails(change, DENIED);
        }
        assert!(shell.succeeds("touch conf/other"));
    }
    world.host("touch later later.lock").ok();
    eventually("new files are held", || shell.succeeds("test ! -r later -a -r later.lock"));
    shell.fails("touch later.lock", DENIED);
    shell.close();
}

#[test]
fn links_in_odd_places_stop_no_launch() {
    let world = World::new();
    world.write("../dotfiles/settings.json", "{}");
    world.write("shared/mcp.json", "{}");
    let links = "mkdir .claude; ln -s ~/dotfiles/settings.json .claude/; ln -s shared/mcp.json .mcp.json
        ln -s nowhere .envrc; ln -s loop loop; ln -s ~/dotfiles outside";
    world.host(links).ok();
    let policy = extended(&world, "filesystem.deny_read = ['./loop', './outside', './missing/file']");
    let changes = [
        "rm .claude/settings.json",
        "ln -sf x .envrc",
        "echo x > .mcp.json",
        "echo x > shared/mcp.json",
        "echo x > nowhere",
    ];
    all_refused(&world, &policy, DENIED, &changes);
}

#[test]
fn corrals_own_policies_and_state_stay_out_under_a_grant_of_the_home() {
    let world = World::new();
    world.write("../notes/a", "text");
    world.write("../.config/other", "text");
    world.confined("workstation", "true").ok();
    let policy = world.policy("filesystem.allow_write = ['~']");
    all_refused(&world, &policy, DENIED, &["ls ~/.local/state/corral/audit", "mkdir -p ~/.config/corral/policies"]);
    all_refused(&world, &policy, DENIED, &["mv ~/.local/state ~/.local/x"]);
    world.confined(&policy, "echo more >> ~/notes/a; cat ~/.config/other").ok();
    assert_eq!(world.read("../notes/a").unwrap(), "textmore\n");
}

#[test]
fn a_large_tree_is_searched_fully_for_what_may_not_be_read() {
    let world = World::new();
    world.host("mkdir -p d{1..80} z/y/x; touch z/y/x/.env").ok();
    all_refused_only(&world, "strict", "workstation", DENIED, &["cat z/y/x/.env"]);
}

#[test]
fn policy_show_says_what_holds_a_file_that_matches_later() {
    let shown = World::new().corral(&["policy", "show", "strict"]).run().ok().stdout;
    assert!(shown.contains("matches one later is held by the gate only"), "{shown}");
}

#[test]
fn roots_job_gains_none_of_roots_files() {
    if !is_root() {
        return assert!(std::env::var_os("CORRAL_TEST_EXPECT_ROOT").is_none(), "this test needs root");
    }
    let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
    // In namespaces of its own, /etc gets files that only root may read.
    let setup = r#"mount -t tmpfs run /run; mkdir -p upper work home/work; echo secret > home/secret
        mount -t overlay etc -o "lowerdir=/etc,upperdir=$PWD/upper,workdir=$PWD/work" /etc
        echo open > /etc/made-open; umask 077; mkdir /etc/made-dir; echo secret | tee /etc/made-file > /etc/made-dir/a
        umask 022; export HOME=$PWD/home; cd home/work; exec "$0" run -- bash -c "$1""#;
    let job = r"cat /etc/made-open /etc/made-file /etc/made-dir/a ~/secret; chmod 644 /etc/made-file && echo changed
        find /etc /var /home /root /run /dev /proc -maxdepth 3 -regex '/proc/\([0-9]+\|sys\|tty\)' -prune -o \
            -path ~ -prune -o ! -type l ! -perm -o=r -readable -print
        find /etc /usr/bin /proc/sys /sys -maxdepth 3 ! -type l -writable -print; touch made && echo wrote";
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "sh", "-ec", setup, env!("CARGO_BIN_EXE_corral"), job]);
    let ran = command.env_clear().env("PATH", "/usr/bin:/bin").current_dir(&scratch).run().ok();
    assert_eq!(ran.stdout, "open\nwrote\n");
}
