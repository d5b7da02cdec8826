//! Calls that the broker makes do what the kernel would have done.

use super::{snapshot, work};
use crate::world::{Run, World};

fn with_calls() -> World {
    let world = World::new();
    world.host(&format!("cp {} calls.py", world.project("tests/support/file_calls.py").display())).ok();
    world
}

#[test]
fn random_sequences_of_calls_give_the_same_results_inside_and_outside() {
    let world = with_calls();
    let script = |place| {
        format!(
            "p=$PWD; for seed in {{1..30}}; do mkdir -p {place}/$seed; cd {place}/$seed; python3 $p/calls.py $seed 120; done"
        )
    };
    let outside = world.host(&script("$p/outside")).ok().stdout;
    // Before Linux 6.6, a file in memory takes no extended attribute of a user's.
    world.admin(&format!("mkdir {0}/memory; mount -n -t tmpfs -o mode=777 memory {0}/memory", world.home.display()));
    let in_memory = world.host(&script("~/memory/outside")).ok().stdout;
    for (place, outside) in [("$p/inside", &outside), ("~/private", &outside), ("/tmp/own", &in_memory)] {
        let inside = work(&world, &script(place)).ok().stdout;
        let difference =
            outside.lines().zip(inside.lines()).enumerate().find(|(_, (outside, inside))| outside != inside);
        assert_eq!((difference, inside.len()), (None, outside.len()), "{place}");
    }
    world.host("chmod -R u+w .").ok();
}

#[test]
fn random_sequences_of_calls_are_taken_back_whole_and_made_again() {
    let world = with_calls();
    let script = |offset| {
        format!(
            "for n in {{1..20}}; do (mkdir -p $n; cd $n; python3 ../calls.py $((n + {offset})) 150 --no-links); done >/dev/null"
        )
    };
    world.host(&format!("{}; chmod -R u+w .", script(100))).ok();
    let before = snapshot(&world);
    work(&world, &script(200)).ok();
    let after = snapshot(&world);
    let said = world.corral(&["undo", "--yes"]).run().ok().stdout;
    assert_eq!(snapshot(&world), before);
    world.corral(&["undo", "--yes", said.split_whitespace().last().unwrap()]).run().ok();
    assert_eq!(snapshot(&world), after);
    world.host("chmod -R u+w .").ok();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_storm_of_signals_interrupts_no_change() {
    let world = World::new();
    let python = "import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
for _ in range(1000):
    os.mkdir('d'); os.close(os.open('d/f', os.O_CREAT | os.O_EXCL)); os.chmod('d/f', 0o600); os.rename('d/f', 'd/g'); os.unlink('d/g'); os.rmdir('d')
signal.setitimer(signal.ITIMER_REAL, 0)";
    world.write("storm.py", python);
    let node = "const fs = require('fs'); process.on('SIGUSR2', () => {});
        const storm = require('child_process').spawn('sh', ['-c', `while kill -USR2 ${process.pid}; do sleep 0.001; done`]);
        for (let n = 0; n < 1000; n++) { fs.mkdirSync('n'); fs.writeFileSync('n/f', ''); fs.rmSync('n', {recursive: true}); }
        storm.kill();";
    world.write("storm.js", node);
    world.write("storm.sh", "trap : USR1; (while kill -USR1 $$; do sleep 0.001; done) & for n in $(seq 1000); do true & : > s || exit; done; kill $!");
    world.write("Makefile", "all: $(shell seq -f o%g 200)\no%:\n\t@$(file >$@,x)mkdir $@.d");
    let ran = work(&world, "python3 storm.py; node storm.js; sh storm.sh 2>&1 | grep -i interrupt || true; make -s -j8; ls -d o*.d | wc -l").ok();
    assert_eq!((&*ran.stdout, &*ran.warnings()), ("200\n", ""));
}

#[test]
fn a_named_pipe_waits_for_its_reader_and_a_signal_still_interrupts_that() {
    let world = World::new();
    let python = "import os, signal
def stop(*_): raise TimeoutError
signal.signal(signal.SIGALRM, stop)
for pipe in ['p', '/tmp/p']:
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try: os.open(pipe, os.O_WRONLY)
    except TimeoutError: print('interrupted')";
    world.write("wait.py", python);
    let script = "mkfifo p /tmp/p; echo through > p & touch other; cat p; wait; python3 wait.py";
    assert_eq!(work(&world, script).ok().stdout, "through\ninterrupted\ninterrupted\n");
}

#[test]
fn a_program_can_be_run_as_soon_as_it_is_written() {
    let world = World::new();
    let python = "import os, subprocess
for n in range(200):
    file = os.open(f'p{n}', os.O_CREAT | os.O_WRONLY, 0o755); os.write(file, b'#!/bin/true'); os.close(file)
    subprocess.run([f'./p{n}'], check=True)";
    world.write("run.py", python);
    work(&world, "python3 run.py").ok();
}

#[test]
fn standard_streams_mean_the_jobs_own_and_give_no_more_than_they_were_opened_for() {
    let world = World::new();
    world.write("../input", "kept");
    let job = "exec 3> own; echo a > /dev/fd/3; rm own; echo b > /proc/self/fd/3; cat /dev/fd/3 > /dev/stdout
        ! echo x > /dev/stdin; ! chmod 777 /dev/stdin; ! python3 -c \"import os; os.truncate(0, 0)\"; ! ln -L /dev/stdin linked";
    let script = format!(
        "{} run -- bash -c '{job}' < ../input > output 2>/dev/null; cat output ../input; stat -c %a ../input",
        world.program("corral").display()
    );
    world.host("chmod 600 ../input").ok();
    assert_eq!(world.host(&script).ok().stdout, "b\nkept600\n");
}

#[test]
fn a_process_that_closes_itself_to_debuggers_can_still_write() {
    let python =
        "import ctypes, os; ctypes.CDLL(None).prctl(4, 0); os.mkdir('a', dir_fd=os.open('.', 0)); open('a/b', 'w')";
    let world = World::new();
    world.corral(&["run", "--", "python3", "-c", python]).run().ok();
    assert!(world.read("a/b").is_some());
}

#[test]
fn a_program_is_not_led_to_believe_that_its_own_landlock_rules_bind_it() {
    let python =
        "import ctypes; c = ctypes.CDLL(None, use_errno=True); print(c.syscall(444, 0, 0, 1), ctypes.get_errno())";
    assert_eq!(World::new().corral(&["run", "--", "python3", "-c", python]).run().ok().stdout, "-1 38\n");
}

/// A world's own namespace has no id for a colleague, so this runs outside it. `$0` is `corral`.
fn among_colleagues(script: &str) -> String {
    let world = World::new();
    let mut command = std::process::Command::new("setpriv");
    if crate::world::is_root() {
        command.args([format!("--reuid={}", world.uid), format!("--regid={}", world.uid), "--clear-groups".into()]);
    }
    for name in ["corral", "corral-sandbox"] {
        std::fs::copy(std::path::Path::new(env!("CARGO_BIN_EXE_corral")).with_file_name(name), world.root.join(name))
            .unwrap();
    }
    command.args(["sh", "-ec", script]).arg(world.root.join("corral")).current_dir(&world.workspace);
    command.env_clear().env("HOME", &world.home).env("PATH", "/usr/bin:/bin");
    command.run().ok().stdout
}

#[test]
fn an_edit_keeps_a_colleagues_access_and_widens_nobodys() {
    let script = "echo a > f; chmod 640 f; setfacl -m u:1234:rw f; \"$0\" run -- sh -ec 'cp -p f g; sed -i s/a/b/ f'
        getfacl -cn f g; \"$0\" undo --yes >/dev/null; cat f; getfacl -cn f";
    let list = "user::rw-\nuser:1234:rw-\ngroup::r--\nmask::rw-\nother::---\n\n";
    assert_eq!(among_colleagues(script), format!("{list}{list}a\n{list}"));
}

#[test]
fn undo_gives_colleagues_the_access_that_they_had() {
    for job in ["echo x >> d/f; rm d/f", "rm -r d", "setfacl -b d/f d", "ln d/f g; rm d/f"] {
        let script = format!(
            "mkdir -m 700 d d/plain; echo a > d/f; chmod 600 d/f; setfacl -m u:1234:rwx,d:u:1235:r d; setfacl -m u:1234:rw d/f
            getfacl -Rn d; echo; \"$0\" run -- sh -ec '{job}'; \"$0\" undo --yes >/dev/null; echo after; getfacl -Rn d; echo"
        );
        let said = among_colleagues(&script);
        let (before, after) = said.split_once("after\n").unwrap();
        assert_eq!(after, before, "{job}");
    }
}

#[test]
fn giving_a_file_away_is_not_permitted() {
    let world = World::new();
    for owner in ["77", ":77"] {
        work(&world, &format!("touch a; chown {owner} a")).fails("Operation not permitted");
    }
}

#[test]
fn threads_that_race_get_only_the_errors_that_the_kernel_would_give() {
    let world = World::new();
    let race = "
import errno, os, threading
calls = [lambda: os.mkdir('d'), lambda: os.rmdir('d'), lambda: os.mkdir('d/e'), lambda: os.rmdir('d/e'),
    lambda: open('f', 'x').close(), lambda: open('f', 'r+').close(), lambda: os.close(os.open('f', os.O_CREAT)),
    lambda: os.unlink('f'), lambda: os.rename('f', 'g'), lambda: os.link('g', 'f'), lambda: open('d/e/f', 'r+')]
seen = set()
def repeat(call):
    for _ in range(400):
        try: call()
        except OSError as error: seen.add(errno.errorcode[error.errno])
threads = [threading.Thread(target=repeat, args=[call]) for call in calls]
for thread in threads: thread.start()
for thread in threads: thread.join()
print(sorted(seen - {'ENOTEMPTY', 'EEXIST'}))";
    world.write("race.py", race);
    assert_eq!(work(&world, "python3 race.py").ok().stdout, "['ENOENT']\n");
}
