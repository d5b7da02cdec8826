//! Grants while a session runs.

use serde_json::json;

use super::{Job, allow};
use crate::agent::terminal::Screen;
use crate::setup::{after, agent, confined, notices, prepare, prepared};
use crate::world::{Run, World, bash, call, eventually};

#[test]
fn a_path_is_granted_to_a_running_job_remembered_and_revoked() {
    let world = prepared("put ~/data/a one; put /opt/deep/b two; put ~/file three; ln -s /opt/deep ~/link");
    let mut job = Job::start(&world, "");
    assert!(job.run("cat ~/data/a").contains("No such file"));
    for path in ["~/data", "~/link", "../file"] {
        assert!(allow(&world, &format!("read {path}")).ok().stdout.contains("holds there now"));
    }
    assert_eq!(job.run("cat ~/data/a /opt/deep/b ~/link/b ~/file"), "one two two three");
    assert!(job.run("echo x > ~/data/a").contains("Read-only"));
    assert_eq!(confined(&world, "", "cat ~/data/a").ok().stdout, "one\n");
    assert_eq!(allow(&world, "--list").ok().stdout.lines().count(), 3);
    assert_eq!(confined(&world, "mkdir ../other; cd ../other", "cat ~/data/a").status, 1);

    let mut later = Job::start(&world, "");
    allow(&world, "--revoke read ~/data").ok();
    for job in [&mut job, &mut later] {
        assert!(job.run("cat ~/data/a ~/file").ends_with("No such file or directory three"));
    }
    allow(&world, "--revoke read ~/data").fails("was not granted");
    later.end();
    allow(&world, "--session --revoke read ~/file").fails("is remembered");
    world.host("echo four > ~/new; mv ~/new ~/file").ok();
    allow(&world, "--revoke read ~/file").ok();
    assert!(job.run("cat ~/file").ends_with("Permission denied"));
    let recorded = notices(&world, "grant");
    assert!(recorded.contains("data is allowed in this project from now on") && recorded.contains("data is revoked"));
}

#[test]
fn a_revocation_gives_the_sandbox_back_what_it_had() {
    let world = prepared("put ~/.cache/pip/a stored; put ~/.cache/users/b users; put /opt/data/deep/c deep");
    let mut job = Job::start(&world, "");
    job.run("mkdir ~/.cache/own; echo own > ~/.cache/own/d");
    for access in ["read", "write"] {
        allow(&world, &format!("--session {access} ~/.cache")).ok();
        assert_eq!(job.run("touch ~/.cache/pip/added; cat ~/.cache/*/?"), "stored users");
        allow(&world, &format!("--revoke {access} ~/.cache")).ok();
        assert_eq!(job.run("rm ~/.cache/pip/added; cat ~/.cache/*/?"), "own stored");
        assert_eq!(job.run("touch ~/.cache/own/d").is_empty(), access == "read");
    }
    for words in ["read /opt/data", "--revoke read /opt/data", "read /opt/data/deep"] {
        allow(&world, &format!("--session {words}")).ok();
    }
    assert_eq!(job.run("cat /opt/data/deep/c"), "deep");
}

#[test]
fn a_grant_that_could_not_hold_is_refused() {
    let world = prepared("");
    allow(&world, "port 1-65535").fails("more than 512 ports");
    allow(&world, &format!("--policy {} port 4100", world.policy("network.publish_ports = [4100]"))).fails("itself");
    allow(&world, "write ~/new.txt").fails("seems to be a file");
    let mut job = Job::start(&world, "");
    job.run("python3 -m http.server 7002 >/dev/null 2>&1 & until curl -s localhost:7002; do sleep 0.05; done");
    allow(&world, "--session port 7002").fails("listens on that port");
    allow(&world, "--session variable STAGE").fails("has started");
    assert_eq!(allow(&world, "--list").ok().stdout, "");
}

#[test]
fn a_tree_that_becomes_writable_is_guarded_and_undone_like_the_workspace() {
    for start in ["", "mkdir -p /opt/project; cd /opt/project"] {
        let world = prepared("put ~/lib/old old; put ~/lib/secret s3cret; mkdir ~/lib/sub");
        let policy = world.policy("extends = 'workstation'\nfilesystem.deny_read = ['~/lib/secret']");
        let mut job = Job::start(&world, &format!("export CORRAL_POLICY={policy}; {start}"));
        let corral = |words: &str| prepare(&world, &format!("{start}\n$CORRAL {words}"));
        job.run("touch first");
        corral("allow --session write ~/lib");
        assert_eq!(job.run("cd ~/lib/sub; echo new > ../old; touch made; ls"), "made");
        assert_eq!(
            job.run("touch ../.envrc; mkdir -p .claude; touch .claude/settings.json; cat ../secret")
                .matches("denied")
                .count(),
            3
        );
        corral("allow --revoke write ~/lib");
        assert_eq!(job.run("touch later ~/lib/later").matches("cannot touch").count(), 2);
        job.end();
        assert_eq!(
            world.host("cd ~/lib; cat old; find . -type f | sort | xargs").stdout,
            "new\n./old ./secret ./sub/made\n"
        );
        corral("undo --yes");
        assert_eq!(world.read("../lib/old").unwrap(), "old\n");
        assert_eq!(corral("allow --list").stdout, "");
    }
}

#[test]
fn a_grant_around_the_workspace_leaves_that_as_it_was() {
    let world = prepared("put ~/all/other/x one; put ~/all/own/.env s3cret");
    let policy = world.policy("extends = 'workstation'\nfilesystem.deny_read = ['./.env']");
    let mut job = Job::start(&world, &format!("export CORRAL_POLICY={policy}; cd ~/all/own"));
    for (words, seen) in [("read", true), ("--revoke read", false), ("write", true), ("--revoke write", false)] {
        prepare(&world, &format!("cd ~/all/own; $CORRAL allow --session {words} ~/all"));
        let said = job.run("cd ~/all/own; touch made .envrc; cat .env ../other/x");
        assert_eq!((said.matches("denied").count(), said.ends_with("one")), (2, seen), "{words}: {said}");
        world.host("rm ~/all/own/made").ok();
    }
}

#[test]
fn a_port_and_a_socket_are_granted_to_a_running_job() {
    let world = prepared("");
    let model = world.model(json!({"/": ["there"]}));
    let port = model.url.rsplit(':').next().unwrap();
    let serve = "import socket\ns = socket.create_server('/opt/socket', family=socket.AF_UNIX)\nprint(flush=True)
while True: s.accept()[0].sendall(b'served')";
    let mut server = world.command("python3").args(["-c", serve]).background();
    server.line();
    let connect = "python3 -c \"import socket; s = socket.socket(1); s.connect('/opt/socket'); print(s.recv(9))\"";
    let mut job = Job::start(&world, "");
    let mut reaches =
        || [job.run(&format!("curl -s localhost:{port}")).contains("there"), job.run(connect) == "b'served'"];
    assert_eq!(reaches(), [false; 2]);
    for (flag, expected) in [("", true), ("--revoke", false)] {
        allow(&world, &format!("{flag} port {port}")).ok();
        allow(&world, &format!("{flag} socket /opt/socket")).ok();
        assert_eq!(reaches(), [expected; 2]);
    }
}

#[test]
fn no_grant_lifts_a_lock_a_denial_or_the_ceiling_and_no_job_makes_one() {
    let world = prepared("put ~/data/a one; ln -s ~/data planted; $CORRAL run true");
    let policy = world.policy("filesystem.deny_read = ['~/data']\nnetwork.denied_domains = ['*.a.test']");
    allow(&world, &format!("--policy {policy} read ~/data/a")).fails("no grant lifts");
    allow(&world, &format!("--policy {policy} host www.a.test")).fails("no grant lifts");
    allow(&world, "write .git/hooks").fails("filesystem.protect");
    allow(&world, "--policy ci read ~/data").fails("locked");
    allow(&world, "read planted").fails("is a link");
    allow(&world, "read ~/.local/state/corral").fails("no sandbox may see");
    allow(&world, "port 0").fails("from 1 to 65535");
    allow(&world, "--session read ~/data").fails("no such session");
    prepare(&world, "cp $CORRAL .");
    confined(&world, "", "./corral allow read /etc").fails("cannot grant itself");
    confined(&world, "", "env -u CORRAL_SESSION ./corral allow port 80");
    prepare(&world, "echo 'filesystem.allow_read = []' > /etc/corral/ceiling.toml");
    allow(&world, "read ~/data").fails("ceiling");
    let _job = Job::start(&world, "");
    allow(&world, "--session read ~/data").fails("ceiling");
    assert_eq!(allow(&world, "--list").ok().stdout, "");
}

/// Runs an agent whose call `wait` ends once `act` has run.
fn interrupted(world: &World, model: &crate::world::Model, act: impl FnOnce()) {
    let mut command = after(world, "export STAGE=test");
    let mut session =
        command.arg(world.program("corral")).args(["claude", "-p", "MAIN"]).envs(model.env()).background();
    drop(session.child.stdin.take());
    eventually("it waits", || world.read("waiting").is_some());
    act();
    world.write("go", "");
    assert!(session.child.wait().unwrap().success());
}

const WAIT: &str = "touch waiting; until test -e go; do sleep 0.05; done";

#[test]
fn an_agent_gets_a_grant_for_one_call_a_variable_and_one_call_that_the_judge_denied() {
    let world = prepared(
        "put ~/data/a one; put ~/pic two; git branch old; git init -q --bare ../origin; git remote add origin ../origin",
    );
    let read = |id| call(id, "Read", json!({"file_path": world.home.join("pic")}));
    let risky = "git push --force origin main";
    let model = world.model(json!([
        read("unseen"),
        bash("denied", risky),
        bash("wait", WAIT),
        bash("once", "cat ~/data/a; echo $STAGE"),
        bash("twice", "cat ~/data/a"),
        read("seen"),
        bash("overruled", risky),
        bash("again", risky),
    ]));
    interrupted(&world, &model, || {
        for words in ["--once read ~/data", "--session read ~/pic", "--session variable STAGE", "call"] {
            allow(&world, words).ok();
        }
        allow(&world, "call").fails("no such call");
    });
    assert!(model.told("unseen").contains(&format!("`corral allow read {}/pic`", world.home.display())));
    assert!(model.told("denied").contains("`corral allow call`"));
    assert_eq!(model.told("once"), "one\ntest");
    assert!(model.told("twice").contains("No such file") && model.told("seen").contains("two"));
    let outcomes = ["denied", "overruled", "again"].map(|id| world.decision(id)["decision"].clone());
    assert_eq!(
        (outcomes, &world.decision("overruled")["decided_by"]),
        (["deny", "allow", "deny"].map(|it| json!(it)), &json!("terminal"))
    );
}

#[test]
fn a_granted_file_that_an_editor_replaces_is_the_new_one_at_the_next_call() {
    let world = prepared("put ~/notes old; $CORRAL allow write ~/notes; $CORRAL allow rule 'Bash(sh add)'");
    world.write("add", "echo more >> ~/notes");
    let model = world.model(json!([bash("wait", WAIT), bash("add", "sh add")]));
    interrupted(&world, &model, || drop(world.host("echo new > ~/saved; mv ~/saved ~/notes").ok()));
    assert_eq!(world.read("../notes").unwrap(), "new\nmore\n", "{}", model.told("add"));
}

#[test]
fn a_clients_program_is_never_asked_to_widen_the_sandbox() {
    let world = prepared("put ~/pic s3cret");
    let model = world.model(json!([call("read", "Read", json!({"file_path": world.home.join("pic")}))]));
    world.typescript("workstation", &model, "await run({canUseTool: allow()})").run().ok();
    assert!(!model.heard().contains("s3cret"));
    agent(&world, &model, "export CORRAL_POLICY=ci", &[]).ok();
    assert!(!model.told("read").contains("corral allow"));
}

#[test]
fn in_the_ui_a_person_is_asked_about_a_file_and_add_dir_is_a_grant() {
    let world = prepared("put ~/pic/a one; put ~/library/b two");
    let read = |id| call(id, "Read", json!({"file_path": world.home.join("pic/a")}));
    let write = call("write", "Write", json!({"file_path": world.home.join("library/c"), "content": "three"}));
    let model = world.model(json!([read("asked"), bash("look", "cat ~/library/b"), write, "All over."]));
    let screen = Screen::start(&world, &model, "", "workstation");
    screen.enter(&format!("/add-dir {}/library", world.home.display()));
    screen.wait_for("No, leave it out");
    eventually("it is added", || {
        let shown = screen.tmux(&["capture-pane", "-p"]);
        if shown.contains("to confirm") || shown.contains("Yes,") {
            screen.tmux(&["send-keys", if shown.contains("❯ No") { "Down" } else { "Enter" }]);
        }
        std::thread::sleep(std::time::Duration::from_millis(300));
        notices(&world, "grant").contains("directory /")
    });
    screen.enter("MAIN");
    let shown = screen.wait_for("p for the project");
    let code = &shown[shown.find("p for the project").unwrap() - 4..][..4];
    screen.tmux(&["send-keys", "-l", &format!("{code}p")]);
    screen.wait_for("All over.");
    assert!(model.told("asked").contains("one") && model.told("look") == "two");
    assert_eq!(world.read("../library/c").unwrap(), "three");
    assert!(allow(&world, "--list").stdout.starts_with(&format!("read {}/pic/a\n", world.home.display())));
}

#[test]
fn a_session_that_has_ended_offers_no_overruling() {
    let world = crate::setup::prepared("");
    let model = world.model(json!([bash("risky", "git reset --hard; git push --force")]));
    let ran = crate::setup::agent(&world, &model, "", &[]).ok();
    assert!(model.told("risky").contains("corral allow call"));
    assert!(ran.stderr.contains("1 denial") && !ran.stderr.contains("corral allow"), "{}", ran.stderr);
}
