//! Undo tells the writes of a session from those of other programs, however close they come.

use serde_json::json;

use super::undo::undo;
use super::{Shell, repository, snapshot, work};
use crate::world::{Run, bash, call, eventually};

#[test]
fn an_edit_while_the_job_is_busy_is_the_users_and_is_not_listed() {
    let world = repository("");
    let mut shell = Shell::open(&world, "workstation");
    assert!(shell.succeeds("while :; do echo x > busy; done >/dev/null 2>&1 & echo first >> file; sleep 1"));
    world.host("echo mine >> file").ok();
    assert!(shell.succeeds("echo second >> file"));
    shell.close();
    let shown = world.corral(&["changes"]).run().ok().stdout;
    assert!(shown.contains("+second") && !shown.contains("+mine"), "{shown}");
    assert_eq!(undo(&world, &[]).status, 1);
    assert_eq!(world.read("file").unwrap(), "one\nfirst\nmine\n");
}

#[test]
fn a_file_with_another_writer_is_left_and_one_that_only_the_job_holds_open_is_not() {
    let world = repository("for name in before during later alone saved; do echo old > $name; done");
    let hold = |name: &str| {
        let script = format!("exec 3>>{name}; while echo ready; read -r; do echo mine >&3; done");
        let mut writer = world.command("bash").args(["-c", &script]).background();
        writer.line();
        writer
    };
    let mut earlier = hold("before");
    let mut shell = Shell::open(&world, "workstation");
    assert!(
        shell.succeeds(
            "echo job >> before; exec 3>>during 4>>alone 5>>saved; echo job >&5; sleep 999 >/dev/null 2>&1 &"
        )
    );
    assert!(shell.succeeds("exec 3>>later; sleep 999 >/dev/null 2>&1 & echo $! > /tmp/holder; sleep 1"));
    let mut later = hold("later");
    assert!(
        shell.succeeds(
            "for n in 1 2 3; do echo job >> alone; truncate -s 9 alone; done; kill $(cat /tmp/holder); sleep 2"
        )
    );
    world.host("echo mine >> during; sed -i s/job/mine/ saved").ok();
    for writer in [&mut earlier, &mut later] {
        writer.send("");
        writer.line();
    }
    shell.close();
    let ran = undo(&world, &[]);
    assert!(ran.status == 1 && ran.stdout.matches("writing to it too").count() == 3, "{ran:?}");
    assert_eq!(
        world.host("cat before during later saved alone | xargs").stdout,
        "old job mine old mine old mine old mine old\n"
    );
    let kept = ran.stdout.lines().find_map(|line| line.strip_prefix("The old version of before is ")).unwrap();
    assert_eq!(world.host(&format!("cat {kept}")).stdout, "old\n");
}

#[test]
fn the_jobs_own_ways_of_sharing_an_open_file_are_all_taken_back() {
    let world =
        repository("mkdir d e; for name in log linked d/moved locked given; do echo old > $name; done; touch e/x");
    let before = snapshot(&world);
    let script = "(for n in {1..30}; do echo $n; sleep .05; done >> log & sleep 1; echo again >> log; wait) &
        (exec 3>>linked; echo a >&3; sleep 1; ln linked other; echo b >> other; echo c >> other; sleep 1) &
        (exec 3>>d/moved; mv -T d e; sleep .3; echo a >&3; echo b >> d/moved; sleep 1) 2>/dev/null &
        (exec 3>>locked; chmod 200 locked; sleep .7; chmod 644 locked; echo b >> locked; sleep 1) &
        echo warning >> /dev/stdout; wait";
    let corral = world.program("corral").display().to_string();
    world.host(&format!("{corral} run -- bash -c '{script}' >> given")).ok();
    undo(&world, &[]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_hook_that_writes_to_a_commands_open_file_is_no_other_writer() {
    let world = repository("echo old > log");
    let hooks =
        json!({"PostToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "echo hook >> log"}]}]});
    world.write("../.claude/settings.json", json!({"hooks": hooks}).to_string());
    let logging =
        json!({"command": "for n in 1 2 3 4 5 6 7 8 9; do echo $n; sleep .2; done >> log", "run_in_background": true});
    let model = world.model(json!([call("log", "Bash", logging), bash("wait", "sleep 1"), bash("more", "sleep 1")]));
    world.prompt("workstation", &model);
    assert!(world.read("log").is_some_and(|log| log.contains("hook") && log.contains('9')));
    undo(&world, &[]).ok();
    assert_eq!(world.read("log").unwrap(), "old\n");
}

#[test]
fn an_edit_right_after_the_jobs_is_left_however_either_is_made() {
    let jobs = [
        "echo job >> NAME",
        "echo job > NAME.new; mv NAME.new NAME",
        "rm NAME; echo job > NAME",
        "echo job >> NAME; sleep .2; chmod +x NAME",
    ];
    let users = ["echo mine >> NAME", "echo mine > NAME.own; mv NAME.own NAME", "rm NAME; echo mine > NAME"];
    let world = repository("for n in {0..11}; do echo old > $n; done; echo old > alone");
    let (mut job, mut user) = ("echo job >> alone".to_owned(), String::new());
    for n in 0..12 {
        job += &format!("; {}; echo", jobs[n / 3].replace("NAME", &n.to_string()));
        user += &format!("read -r; {}; ", users[n % 3].replace("NAME", &n.to_string()));
    }
    world.host(&format!("{} run -- bash -c '{job}; sleep .3' | {{ {user} }}", world.program("corral").display())).ok();
    let ran = undo(&world, &[]);
    assert_eq!(world.host("tail -qn1 {0..11} alone | xargs").stdout, format!("{}old\n", "mine ".repeat(12)), "{ran:?}");
    assert_eq!(ran.status, 1);
}

#[test]
fn an_edit_between_two_quick_changes_of_the_jobs_is_left() {
    let world = repository("mkfifo go; echo old > other");
    let job =
        "exec 3>>held; echo job | tee -a other >> file; echo; read -r < go; sed -i s/job/JOB/ file held; echo >> other";
    let user = "read -r; echo mine | tee -a held >> file; sed -i s/job/mine/ other; echo > go";
    world.host(&format!("{} run -- bash -c '{job}' | {{ {user}; }}", world.program("corral").display())).ok();
    assert_eq!(undo(&world, &[]).status, 1);
    assert_eq!(world.host("grep -l mine file held other | xargs").stdout, "file held other\n");
}

#[test]
fn a_program_that_opens_a_file_after_the_job_and_outlasts_it_keeps_its_writes() {
    let world = repository("");
    let corral = world.program("corral").display().to_string();
    let job = "exec 3>>file; echo job >&3; echo; sleep .2";
    world
        .host(&format!("{corral} run -- sh -c '{job}' | {{ read -r; exec 3>>file; echo mine >&3; cat; sleep 2; }}"))
        .ok();
    assert!(undo(&world, &[]).stdout.contains("writing to it too"));
    assert_eq!(world.read("file").unwrap(), "one\njob\nmine\n");
}

#[test]
fn a_third_writer_is_told_from_a_command_and_a_hook() {
    let world = repository("echo old > log; echo old > own");
    let hook = json!({"type": "command", "command": "echo hook | tee -a log >> own"});
    world.write("../.claude/settings.json", json!({"hooks": {"PostToolUse": [{"hooks": [hook]}]}}).to_string());
    let waits = "until test -e written; do echo job | tee /dev/fd/3; sleep .1; done >> log 3>> own";
    let model = world.model(json!([
        call("log", "Bash", json!({"command": waits, "run_in_background": true})),
        bash("ask", "touch now; until test -e written; do sleep .1; done; sleep .3"),
    ]));
    let user = "until test -e now; do sleep .05; done; echo mine >> log; touch written";
    let _user = world.command("bash").args(["-c", user]).background();
    world.prompt("workstation", &model);
    let ran = undo(&world, &[]);
    assert!(world.read("log").unwrap().contains("mine"), "{ran:?}");
    assert_eq!(world.read("own").unwrap(), "old\n");
}

#[test]
fn a_formatter_that_follows_each_edit_at_once_is_taken_back_with_it() {
    let world = repository("");
    let hook = json!({"type": "command", "command": "echo formatted >> a; sed -i s/job/JOB/ b; mv c moved; true"});
    world.write("../.claude/settings.json", json!({"hooks": {"PostToolUse": [{"hooks": [hook]}]}}).to_string());
    let before = snapshot(&world);
    let write = |name: &str| call(name, "Write", json!({"file_path": world.workspace.join(name), "content": "job\n"}));
    let all = bash("all", "for name in a b c; do echo job >> $name; done");
    world.prompt("workstation", &world.model(json!([write("a"), write("b"), write("c"), all])));
    undo(&world, &[]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn an_idle_session_holds_no_inotify_instance() {
    let world = repository("");
    world.admin("echo 1 > /proc/sys/user/max_inotify_instances");
    let is_free = || world.host("python3 -c 'import ctypes; exit(ctypes.CDLL(None).inotify_init() < 0)'").status == 0;
    let mut shell = Shell::open(&world, "workstation");
    assert!(shell.succeeds("exec 3>>file; sleep 999 >/dev/null 2>&1 & echo $! > /tmp/holder; sleep .5") && !is_free());
    assert!(shell.succeeds("kill $(cat /tmp/holder)"));
    eventually("it is given up", is_free);
}

#[test]
fn without_inotify_a_jobs_changes_are_taken_back_and_a_later_edit_is_not() {
    let world = repository("echo old > later");
    world.admin("echo 0 > /proc/sys/user/max_inotify_instances");
    work(&world, "echo job >> later; exec 3>>file; sleep .2; echo job >&3; echo new > a; mv a b").ok();
    world.host("echo mine >> later").ok();
    assert_eq!(undo(&world, &[]).status, 1);
    assert_eq!(world.host("git status -s").stdout, " M later\n");
}

#[test]
fn a_write_to_a_file_that_the_job_has_open_is_left_whatever_becomes_of_that() {
    let (closes, holds) = ("echo mine >> d/f", "exec 3>>d/f; echo mine >&3");
    for (user, job, redirection) in [
        (closes, "mv d e", ""),
        (holds, "mv d e", ""),
        (holds, "sed -i s/job/JOB/ d/f", ""),
        (closes, "true", "2>> d/f"),
        ("chmod 600 d/f", "true", ""),
    ] {
        let world = repository("mkdir d; echo old > d/f; mkfifo go");
        let job = format!("exec 3>>d/f; echo job >&3; echo; read -r < go; {job}; sleep .2");
        let corral = world.program("corral").display().to_string();
        world
            .host(&format!("{corral} run -- bash -c '{job}' {redirection} | {{ read -r; {user}; echo > go; cat; }}"))
            .ok();
        let ran = undo(&world, &[]);
        assert!(ran.status == 1 && world.read("d/f").unwrap() != "old\n", "{user} {job}: {ran:?}");
    }
}

#[test]
fn the_jobs_changes_through_a_descriptor_or_another_name_are_its_own() {
    for job in [
        "cp -al d e; sleep .2; echo x >> d/f",
        "cp -al d e; sleep .2; touch d/f; chmod -R go-r e",
        "chmod 640 d/f; cp -p d/f copy; install -m 755 d/f program; tar c d | tar x --one-top-level=e",
        "cp -al d e; mv d old; sleep .2; echo x >> e/f",
        "cp -al d e; mv e new; sleep .2; echo x >> d/f",
        "ln d/f link; chmod 600 d/f",
        "echo a > x; ln x y; chmod 200 x",
        "chmod 700 d/f; sleep .2; chmod 600 d/f; echo x >> d/f",
        "echo 1 > n; ln n m; sleep .2; echo 2 >> m",
        "cp -al d e; echo x >> e/f; sleep .2; echo y >> d/f; rm -r e",
        "exec 3>>d/f; echo x >&3; rm d/f; sleep .2; echo y >> /dev/fd/3; truncate -s1 /dev/fd/3",
    ] {
        let world = repository("mkdir d; echo old > d/f");
        let before = snapshot(&world);
        work(&world, job).ok();
        let ran = undo(&world, &[]);
        assert!(ran.status == 0 && snapshot(&world) == before, "{job}: {ran:?}");
        assert_eq!(world.host("stat -c %h d/f").stdout, "1\n", "{job}");
    }
}

#[test]
fn what_the_user_wrote_stays_when_the_job_renames_it_or_has_just_made_something_there() {
    for (job, user, later) in [
        ("exec 3>>out; echo job >&3", "echo mine >> out", "exec 3>&-; sleep .2; mv out done"),
        ("exec 3>>file; echo job >&3", "echo mine >> file", "exec 3>&-; mv file file.1"),
        ("ln -s x link", "rm link; echo mine > link", "true"),
        ("mkdir made", "rmdir made; echo mine > made", "true"),
    ] {
        let world = repository("mkfifo go");
        let run = format!("{} run -- bash -c '{job}; echo; read -r < go; {later}'", world.program("corral").display());
        world.host(&format!("{run} | {{ read -r; {user}; echo > go; }}")).ok();
        let ran = undo(&world, &[]);
        assert!(world.host("grep -rq mine -D skip --exclude-dir .git .").status == 0, "{job}: {ran:?}");
    }
}
