//! The user's stores of packages, what a job installs, and `corral prune`.

use super::Job;
use crate::setup::{confined, prepare, prepared};
use crate::world::{Run, World};

const STORES: &str = "put ~/.npm/_cacache/content/a users; put ~/.npm/_logs/log s3cret; put ~/.cargo/git/db/x s3cret
    put ~/go/pkg/mod/cache/vcs/x/config s3cret; put ~/go/pkg/mod/cache/download/m users; put ~/.cache/uv/git-v0/x s3cret
    put /opt/cargo/registry/cache/c users";

#[test]
fn a_job_reads_the_users_stores_and_changes_them_for_nobody_else() {
    let world = prepared(STORES);
    let read = "cat ~/.npm/_cacache/content/a ~/go/pkg/mod/cache/download/m";
    let mut first = Job::start(&world, "export CARGO_HOME=/opt/cargo");
    assert_eq!(first.run(&format!("{read} ~/.cargo/registry/cache/c; grep -rs s3cret ~")), "users users users");
    assert_eq!(first.run(&format!("echo poison > ~/.npm/_cacache/content/a; {read}")), "poison users");
    assert_eq!(first.run("cd ~/go/pkg/mod/cache; mkdir vcs; rmdir vcs; mkdir vcs; ls vcs"), "");
    assert_eq!(Job::start(&world, "").run(read), "users users");
    first.end();
    assert_eq!(confined(&world, "", &format!("{read}; ! grep -rs s3cret ~")).ok().stdout, "poison\nusers\n");
    assert_eq!(confined(&world, "mkdir ../other; cd ../other", read).ok().stdout, "users\nusers\n");
    assert_eq!(world.host(read).stdout, "users\nusers\n");
}

#[test]
fn changes_to_a_store_are_dropped_if_the_machine_went_down_while_they_were_made() {
    let world = prepared(STORES);
    let file = "~/.npm/_cacache/content/a";
    let marks = "(find ~/.local/state/corral/homes -name in-use -path '*/work/*' 2>/dev/null || true)";
    let mut job = Job::start(&world, "");
    job.run(&format!("echo torn > {file}"));
    world.host(&format!("{marks} > ~/marks; test -s ~/marks")).ok();
    job.end();
    assert_eq!(world.host(marks).stdout, "");
    assert_eq!(confined(&world, "", &format!("cat {file}")).ok().stdout, "torn\n");
    world.host("for mark in $(cat ~/marks); do echo earlier > $mark; done").ok();
    assert_eq!(confined(&world, "", &format!("cat {file}")).ok().stdout, "users\n");
}

#[test]
fn a_lock_a_denial_and_a_ceiling_keep_the_stores_out() {
    let world = prepared(STORES);
    let under = |policy: &str| world.confined(policy, "cat ~/.npm/_cacache/content/a").stdout;
    assert_eq!(
        [under("ci"), under(&world.policy("extends = 'workstation'\nfilesystem.deny_read = ['~/.npm']"))],
        ["", ""]
    );
    prepare(&world, "echo 'filesystem.allow_read = []' > /etc/corral/ceiling.toml");
    assert_eq!(under("workstation"), "");
    world.confined("workstation", "mkdir -p ~/.npm/_cacache/content; echo own > ~/.npm/_cacache/content/a").ok();
    prepare(&world, "rm /etc/corral/ceiling.toml");
    assert_eq!(under("workstation"), "own\n");
}

#[test]
fn cargo_npm_and_pip_install_into_the_private_home() {
    let world = World::with_rust();
    prepare(
        &world,
        r#"program ~/.local/bin/own 'echo own'; put "$(python3 -m site --user-site)/users.py" 'X = "users"'
        put crate/Cargo.toml '[package]
name = "by-cargo"
version = "1.0.0"'; put crate/src/main.rs 'fn main() { println!("cargo") }'
        put node/package.json '{"name": "n", "version": "1.0.0", "bin": {"by-npm": "n.js"}}'; program node/n.js 'echo npm'
        put wheel/w.py 'import users
def main(): print("pip", users.X)'; cd wheel; info=w-1.dist-info
        put $info/METADATA 'Metadata-Version: 2.1
Name: w
Version: 1'; touch $info/RECORD
        put $info/WHEEL 'Wheel-Version: 1.0
Root-Is-Purelib: true
Tag: py3-none-any'
        put $info/entry_points.txt '[console_scripts]
by-pip = w:main'; python3 -m zipfile -c ../w-1-py3-none-any.whl *"#,
    );
    let line = "PATH=~/.cargo/bin:~/.local/bin:/usr/bin:/usr/local/bin";
    let install = "cargo install -q --offline --path crate; npm i -g --offline ./node
        /usr/bin/python3 $(echo /usr/share/python-wheels/pip-*)/pip install -q --user --no-index --break-system-packages w-1*.whl";
    let ran = confined(&world, line, install);
    assert_eq!(ran.status, 0, "{}", &ran.stderr[ran.stderr.len().saturating_sub(500)..]);
    assert_eq!(confined(&world, line, "by-cargo; by-npm; by-pip; own").ok().stdout, "cargo\nnpm\npip users\nown\n");
    assert_eq!(world.host("ls ~/.local/bin ~/.cargo/bin | grep by-").stdout, "");
}

#[test]
fn what_a_passed_variable_names_is_there_and_var_run_resolves() {
    let world = prepared(
        "put ~/lib/m.py 'X = 1'; put ~/lib/.env s3cret; put ~/headers/h.h ''; put ~/key.json s3cret; put ~/other/x x",
    );
    let policy = world.policy("extends = 'workstation'\nenv.pass = ['PYTHONPATH', 'APP_CREDENTIALS', 'O*']");
    let line = format!(
        "export CORRAL_POLICY={policy} PYTHONPATH=~/lib CPATH=~/headers APP_CREDENTIALS=~/key.json OTHER=~/other"
    );
    let script = "python3 -c 'import m'; echo '#include <h.h>' | cc -E - >/dev/null; realpath -e /var/run
        cat ~/lib/.env $APP_CREDENTIALS $OTHER/x || true";
    assert_eq!(confined(&world, &line, script).ok().stdout, "/run\n");
}

#[test]
fn prune_frees_what_is_old_or_too_much_and_nothing_in_use() {
    let world = prepared(&format!("{STORES}; mkdir ../old ../busy"));
    let fill = "head -c 3M /dev/zero > ~/big; cp ~/big ~/.npm/_cacache; mkdir ~/shut; chmod 0 ~/shut; touch made";
    for line in ["", "cd ../old"] {
        confined(&world, line, fill).ok();
    }
    let mut busy = Job::start(&world, "cd ../busy");
    busy.run(fill);
    let homes = "~/.local/state/corral/homes";
    prepare(
        &world,
        &format!(
            "for home in {homes}/*; do put $home/agent/memory kept
        [ $(readlink $home/workspace) = ~/work ] || touch -d '40 days ago' $home; done"
        ),
    );
    let freed = |flags: &[&str]| {
        let items = world.corral(&["prune", "--json"]).args(flags).run().ok().json_lines();
        let name = |item: &serde_json::Value| {
            format!("{}:{}", item["kind"], item["workspace"].as_str().unwrap().rsplit('/').next().unwrap())
        };
        items.iter().filter(|item| item["freed"] == true).map(|item| name(item).replace('"', "")).collect::<Vec<_>>()
    };
    assert_eq!(freed(&["--dry-run"]), ["cache:old", "home:old"]);
    assert!(world.corral(&["prune"]).run().ok().stdout.contains("in use"));
    assert_eq!(freed(&["--max-size", "11M"]), ["cache:work"]);
    assert_eq!(freed(&["--older-than", "0"]), ["undo:work", "undo:old", "home:work"]);
    assert_eq!(busy.run("ls ~/big ~/.npm/_cacache/big | wc -l"), "2");
    assert_eq!(world.host(&format!("cat {homes}/*/agent/memory")).stdout, "kept\n".repeat(3));
    world.corral(&["audit", "verify"]).run().ok();
    confined(&world, "", "! test -e ~/big").ok();
}

#[test]
fn what_sessions_at_once_have_added_comes_together_and_an_old_grant_changes_nothing() {
    let world =
        prepared("put ~/.m2/repository/users/a one; $CORRAL allow read ~/.m2/repository/users; $CORRAL run true");
    super::allow(&world, "--revoke read ~/.m2/repository/users").ok();
    let mut first = super::Job::start(&world, "");
    first.run("echo two > ~/.m2/repository/users/b");
    confined(&world, "", "echo three > ~/.m2/repository/users/c").ok();
    first.end();
    assert_eq!(confined(&world, "", "cat ~/.m2/repository/users/*").ok().stdout, "one\ntwo\nthree\n");
}

#[test]
fn an_asdf_shim_finds_the_version_that_the_user_has_chosen() {
    let world = prepared(
        r#"put ~/.tool-versions 'tool 1.2'; program ~/.asdf/installs/tool/1.2/bin/tool 'echo chosen'
        program ~/.asdf/shims/tool 'exec ~/.asdf/installs/tool/$(cut -d" " -f2 ~/.tool-versions)/bin/tool'"#,
    );
    assert_eq!(confined(&world, "export PATH=~/.asdf/shims:$PATH", "tool").ok().stdout, "chosen\n");
}
