//! Files that a program outside the sandbox later obeys can be neither made nor changed.

use super::{DENIED, Shell, all_refused, all_refused_only, extended, refused, repository, snapshot, work};
use crate::world::{Run, World};

fn each(template: &str, names: &[&str]) -> Vec<String> {
    names.iter().map(|name| template.replace("NAME", name)).collect()
}

#[track_caller]
fn all_denied(world: &World, policy: &str, commands: &[String]) {
    all_refused(world, policy, DENIED, &commands.iter().map(String::as_str).collect::<Vec<_>>());
}

#[test]
fn settings_that_exist_cannot_be_changed_and_the_list_is_configurable() {
    let world = repository("");
    let files =
        [".claude/settings.json", ".mcp.json", "sub/.mcp.json", ".vscode/tasks.json", "sub/.envrc", ".corral.toml"];
    for file in files {
        world.write(file, if file.ends_with("json") { "{}" } else { "" });
    }
    world.write("other", "");
    let before = snapshot(&world);
    for change in
        ["echo >> NAME", "rm NAME", "mv NAME x", "ln NAME x", "chmod +x NAME", "touch -c NAME", "mv other NAME"]
    {
        all_denied(&world, "workstation", &each(change, &files));
    }
    let python = "python3 -c 'import os; os.NAME'";
    all_denied(
        &world,
        "workstation",
        &each(python, &[r#"truncate(".mcp.json", 0)"#, r#"fchmod(os.open(".mcp.json", 0), 0)"#]),
    );
    all_denied(
        &world,
        "workstation",
        &each(
            "NAME",
            &["mv .claude x", "mv sub x", "chmod 0 sub; chmod 755 sub", "exec 3< .mcp.json; echo > /dev/fd/3"],
        ),
    );
    assert_eq!(snapshot(&world), before);
    work(&world, "touch .claude/notes.md .vscode/extensions.json; mkdir -p .claude; echo two > file").ok();

    let policy = extended(&world, "[filesystem]\nprotect = ['./file']\nunprotect = ['**/.envrc']");
    all_refused_only(&world, &policy, "workstation", DENIED, &["echo >> file"]);
    world.confined(&policy, "echo >> sub/.envrc").ok();
}

#[test]
fn no_protected_name_can_be_made_in_any_way() {
    let world = repository("mkdir -p a/b t; echo {} > t/settings.json");
    let ways = [
        "echo x > NAME",
        "mkdir NAME",
        "mkfifo NAME",
        "ln -s file NAME",
        "ln file NAME",
        "cp file x; mv x NAME",
        "ln -sf NAME l; echo x > l",
        "echo x > /proc/self/cwd/a/../NAME",
        "exec 3< .; echo x > /dev/fd/3/NAME",
        "ln -sfn $PWD /tmp/l; echo x > /tmp/l/NAME",
        "python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"NAME\")'",
        "python3 -c 'import os; os.link(f\"/dev/fd/{os.open(os.curdir, os.O_TMPFILE | 1)}\", \"NAME\", src_dir_fd=0)'",
    ];
    let mut shell = Shell::open(&world, "workstation");
    for way in ways {
        for command in each(way, &[".envrc", "a/b/.mcp.json", ".idea", "a/.ENVRC"]) {
            shell.fails(&command, DENIED);
            assert!(shell.succeeds(&way.replace("NAME", "a/free").replace("/dev/fd/{", "/proc/self/fd/{")), "{way}");
            assert!(shell.succeeds("rm -r a/free"));
        }
    }
    shell.close();
    all_denied(
        &world,
        "workstation",
        &each(
            "NAME",
            &["mv t .claude", "mv t a/.claude", "ln -s t .claude", "ln -s t .vscode", "ln -s t u; mv u a/.claude"],
        ),
    );
    assert_eq!(
        world.host("find . -iname .envrc -o -name .mcp.json -o -name .idea -o -name .claude -o -name .vscode").stdout,
        ""
    );
}

#[test]
fn an_open_that_only_truncates_is_refused_where_the_broker_cannot_follow_its_path() {
    let world = repository("echo {} > .mcp.json");
    let program = r#"
import ctypes, os
target = os.path.abspath(".mcp.json")
os.chdir("/tmp")
for _ in range(20):
    os.mkdir("d" * 250)
    os.chdir("d" * 250)
os.symlink(target, "link")
libc = ctypes.CDLL(None)
for flags in (os.O_RDONLY | os.O_TRUNC, os.O_ACCMODE | os.O_TRUNC):
    print(libc.open(b"link", flags), libc.syscall(437, -100, b"link", (ctypes.c_uint64 * 3)(flags, 0, 0), 24))
"#;
    world.write("empty.py", program);
    assert_eq!(work(&world, "python3 empty.py").ok().stdout, "-1 -1\n-1 -1\n");
    assert_eq!(world.host("cat .mcp.json").stdout, "{}\n");
}

#[test]
fn a_job_that_races_the_broker_gains_nothing() {
    let world = World::new();
    let program = r#"
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
char path[64] = "/tmp/free";
void *swap(void *unused) {
    for (;;) {
        strcpy(path, "/tmp/free"); __sync_synchronize();
        strcpy(path, ".envrc"); __sync_synchronize();
    }
}
void *relink(void *workspace) {
    for (int n = 0;; n++) {
        symlink(n % 2 ? "/tmp" : workspace, "/tmp/new"); rename("/tmp/new", "/tmp/link");
    }
}
int main(int count, char **words) {
    pthread_t thread;
    int made = 0;
    pthread_create(&thread, 0, swap, 0);
    pthread_create(&thread, 0, relink, words[1]);
    for (int n = 0; n < 1500; n++) {
        made += close(open(path, O_CREAT | O_WRONLY, 0644)) == 0;
        made += close(open("/tmp/link/.envrc", O_CREAT | O_WRONLY, 0644)) == 0;
        chmod("/tmp/link/.mcp.json", 0777);
    }
    printf("%s\n", made ? "some" : "none");
}"#;
    world.write("race.c", program);
    world.host("gcc -pthread race.c -o race; touch .mcp.json; chmod 600 .mcp.json").ok();
    assert_eq!(work(&world, "./race $PWD").ok().stdout, "some\n");
    assert_eq!(world.host("test ! -e .envrc; stat -c %a .mcp.json").ok().stdout, "600\n");
}

#[test]
fn protection_holds_at_any_depth_of_a_large_tree_and_through_the_links_there() {
    let world = World::new();
    let setup = "mkdir -p d{1..100} z/y/x z/w shared; echo ok | tee z/y/.envrc shared/rc > z/y/.mcp.json
        ln -s ../../../shared/rc z/y/x/.envrc; ln z/y/.mcp.json twin; ln -s ../../shared z/w/.claude";
    world.host(setup).ok();
    let files = ["z/y/.envrc", "shared/rc", "twin", "d77/.envrc"];
    all_denied(&world, "workstation", &each("echo x > NAME", &files));
    all_denied(
        &world,
        "workstation",
        &each("NAME", &["rm z/w/.claude", "mv shared x", "echo {} > shared/settings.json"]),
    );
    let deep = "name=$(printf %0200d); for _ in {1..19}; do mkdir $name; cd $name; done; mkdir -p $name/$name; touch $name/$name/free
        touch $name/$name/.envrc";
    work(&world, deep).fails(DENIED);
    assert_eq!(world.host("find 0* -name free -printf %f -o -name .envrc -printf %f").ok().stdout, "free");
}

#[test]
fn each_writable_grant_is_protected_as_the_workspace_is() {
    let world = repository("git init -q ../other; mkdir -p ../other/a ../other/.vscode");
    let policy = extended(&world, "permissions.additional_directories = ['~/other']");
    let files = [".git/hooks/pre-commit", "a/.envrc", ".vscode/tasks.json"];
    all_denied(&world, &policy, &each("touch ~/other/NAME", &files));
    world.confined(&policy, "cd ~/other; git commit --allow-empty -m made").ok();
    let check = ["check", "--policy", &policy, "Write", &format!("{}/other/a/.envrc", world.home.display())];
    assert!(world.corral(&check).run().stdout.contains("filesystem.protect"));
}

#[test]
fn installed_packages_may_carry_such_names_and_cannot_bring_them_out() {
    let world = World::new();
    let script = "mkdir -p node_modules/a/.claude v/site-packages/b; touch node_modules/a/.claude/settings.json v/site-packages/b/.envrc
        mv node_modules/a node_modules/c; mv v w";
    assert_eq!(work(&world, script).ok().warnings(), "");
    all_denied(
        &world,
        "workstation",
        &each("NAME", &["mv node_modules/c c", "mv node_modules n", "mv w/site-packages/b/.envrc ."]),
    );
    world.host("mkdir -p .claude/hooks/node_modules").ok();
    all_refused(&world, "workstation", DENIED, &["touch .claude/hooks/node_modules/a.js"]);
    work(&world, "rm -r node_modules w").ok();
}

#[test]
fn an_archive_is_unpacked_without_its_protected_files_which_are_named() {
    let world = World::new();
    world.host("mkdir -p ../p/src; touch ../p/.envrc ../p/src/a ../p/src/.mcp.json; tar -C .. -cf p.tar p").ok();
    let ran = work(&world, "tar xf p.tar 2>/dev/null || true").ok();
    assert!(ran.stderr.contains("p/.envrc") && ran.stderr.contains("p/src/.mcp.json"), "{ran:?}");
    assert_eq!(world.host("find p -type f").stdout, "p/src/a\n");
}

#[test]
fn a_write_beside_the_workspace_fails_and_does_not_vanish() {
    let world = repository("");
    world.host("mkdir ../src; git clone -q . ../src/app").ok();
    for command in ["git worktree add -q ../x", "git worktree add -q ~/x", "echo 1 > ../x", "mkdir ../x"] {
        work(&world, command).fails("outside the workspace");
    }
    assert_eq!(world.host("git worktree list | wc -l").stdout, "1\n");
    let in_app = |script| {
        world
            .command_in(&world.home.join("src/app"), world.program("corral"))
            .args(["run", "--", "sh", "-ec", script])
            .run()
    };
    in_app("mkdir ~/src/beside").fails("outside the workspace");
    in_app("mkdir -p ~/.cache/a ~/go; touch ~/note; git worktree add -q /tmp/w; git worktree remove /tmp/w").ok();
    assert!(refused(&world).iter().all(|path| !path.contains("note")));

    world.host("mkdir ../trees").ok();
    world.confined(&extended(&world, "filesystem.allow_write = ['~/trees']"), "git worktree add -q ../trees/x").ok();
    world.host("git -C ../trees/x status").ok();
}
