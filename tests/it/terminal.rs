//! `corral run` from an interactive shell, in tmux.

use std::time::{Duration, Instant};

use crate::world::net::Net;
use crate::world::{Background, Run, World, eventually};

pub struct Screen<'a> {
    world: &'a World,
    _server: Background,
}

impl<'a> Screen<'a> {
    pub fn new(world: &'a World) -> Self {
        let mut server = world.command("tmux");
        server.args(["-S", "/run/tmux", "-f", "/dev/null", "-D"]);
        let server = server.env("PATH", format!("{}:/usr/bin:/bin", world.root.join("bin").display())).background();
        eventually("tmux listens", || world.host("test -S /run/tmux").status == 0);
        let screen = Self { world, _server: server };
        let shell = format!("PATH={}:$PATH PS1='outer> ' exec bash --norc", world.root.join("bin").display());
        screen.tmux(&["new-session", "-d", "-x", "200", "-y", "50", &shell]);
        screen.shows("outer>");
        screen
    }

    fn tmux(&self, args: &[&str]) -> String {
        self.world.command("tmux").args(["-S", "/run/tmux"]).args(args).run().ok().stdout
    }

    fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", line, "Enter"]);
    }

    /// Waits until the screen has this text, and returns it all.
    #[track_caller]
    fn shows(&self, text: &str) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if screen.contains(text) {
                return screen;
            }
            assert!(Instant::now() < deadline, "no {text:?} in:\n{}", screen.trim_end());
            std::thread::sleep(Duration::from_millis(30));
        }
    }
}

#[test]
fn a_shell_inside_has_job_control_and_follows_the_window() {
    let world = World::new();
    let screen = Screen::new(&world);
    screen.enter("stty -g > before; corral run -- env PS1='in''ner> ' bash --norc; echo status $?; stty -g | cmp - before && echo same$?");
    screen.shows("inner>");
    screen.enter("sh -c 'stty size; exec cat'");
    screen.shows("50 200");
    screen.press("C-z");
    screen.shows("Stopped");
    screen.enter("fg; echo cat ended $?");
    screen.shows("\nsh -c 'stty size; exec cat'");
    screen.enter("twice");
    screen.shows("twice\ntwice");
    screen.press("C-d");
    screen.shows("cat ended 0");
    screen.enter("sh -c 'trap \"stty size; exit\" WINCH; echo waits$?; while :; do sleep 0.1; done'; exit 4");
    screen.shows("waits0");
    screen.tmux(&["resize-window", "-x", "190", "-y", "45"]);
    screen.shows("45 190");
    screen.shows("status 4\nsame0");
}

#[test]
fn ctrl_c_interrupts_the_job_in_a_pipeline_too() {
    let world = World::new();
    let screen = Screen::new(&world);
    for (number, rest) in ["", "| cat", "< /dev/null"].into_iter().enumerate() {
        screen.enter(&format!("clear; corral run -- sh -c 'echo runs$(({number})); exec sleep 600' {rest}"));
        screen.shows(&format!("runs{number}"));
        screen.press("C-c");
        screen.shows("outer>");
        screen.enter("echo status ${PIPESTATUS[0]}");
        screen.shows("status 130");
    }
}

#[test]
fn the_users_shell_suspends_and_resumes_a_job() {
    suspend_and_resume(&Screen::new(&World::new()));
}

pub fn suspend_and_resume(screen: &Screen<'_>) {
    for rest in ["", "| cat"] {
        screen.enter(&format!("clear; corral run -- sh -c 'echo runs$?; read -r word; echo got $word' {rest}"));
        screen.shows("runs0");
        screen.press("C-z");
        screen.shows("Stopped");
        screen.enter("clear; echo back$?; fg");
        screen.shows("back0\ncorral run");
        screen.enter("more");
        screen.shows("got more\nouter>");
    }

    // As an editor does, this one stops itself.
    screen.enter("clear; corral run -- sh -c 'seq 3000; kill -TSTP 0; echo again$?; read -r word; echo got $word'");
    screen.shows("3000\n\n[1]+  Stopped");
    screen.enter("bg");
    screen.shows("again0");
    screen.enter("clear; echo shell$?; fg");
    screen.shows("shell0\ncorral run");
    screen.enter("last");
    screen.shows("got last\nouter>");
}

#[test]
fn with_no_shell_above_it_a_job_that_stops_is_continued() {
    let world = World::new();
    let screen = Screen::new(&world);
    screen.enter("exec corral run -- sh -c 'kill -TSTP 0; echo again$?; read -r _'");
    screen.shows("again0");
}

#[test]
fn a_job_cannot_type_into_the_users_shell() {
    let world = World::new();
    world.write(
        "probe.py",
        "import fcntl, os, termios
print('device', os.fstat(0).st_dev, os.listdir('/dev/pts'))
for terminal in 0, os.open('/dev/tty', os.O_RDWR):
    try: fcntl.ioctl(terminal, termios.TIOCSTI, b'#')
    except OSError as error: print(error.strerror)",
    );
    let screen = Screen::new(&world);
    screen.enter("stat -Lc %d /dev/stdin > outer; corral run -- /usr/bin/python3 probe.py");
    let shown = screen.shows("['0', 'ptmx']\nOperation not permitted\nOperation not permitted\nouter>");
    assert!(!shown.contains(&format!("device {} ", world.read("outer").unwrap().trim())), "{shown}");
}

#[test]
fn redirected_streams_stay_apart_and_no_output_is_lost() {
    let world = World::new();
    let screen = Screen::new(&world);
    screen.enter("corral run -- sh -c 'echo asks$? >&2; cat' > out; echo piped | corral run -- sh -c 'seq 20000; cat'");
    screen.shows("asks0");
    screen.enter("typed");
    screen.press("C-d");
    screen.shows("19999\n20000\npiped\nouter>");
    assert_eq!(world.read("out").unwrap(), "typed\n");
}

#[test]
fn with_piped_input_a_job_gets_keys_only_when_it_asks_its_terminal() {
    let world = World::new();
    let screen = Screen::new(&world);
    screen.enter("echo piped | corral run -- sh -c 'read -r a; echo asks$?; read -r b < /dev/tty; echo got $a $b'");
    screen.shows("asks0");
    screen.enter("typed");
    screen.shows("got piped typed\nouter>");
    screen.enter("clear; (until [ -e go ]; do sleep 0.1; done; head -1 /dev/tty) | corral run -- sh -c 'echo runs$?; sed s/^/via-/'");
    screen.shows("runs0");
    screen.enter("first");
    screen.shows("first");
    std::thread::sleep(Duration::from_millis(200));
    world.write("go", "");
    screen.shows("via-first\nouter>");
}

#[test]
fn a_job_in_the_background_runs_and_leaves_the_keyboard_alone() {
    let world = World::new();
    let screen = Screen::new(&world);
    screen.enter(
        "corral run -- sh -c 'echo runs$?; until [ -e go ]; do sleep 0.1; done; echo ends$?; read -r x; echo got $x' &",
    );
    screen.shows("runs0");
    screen.enter("touch go");
    screen.shows("ends0");
    screen.enter("clear; fg");
    screen.enter("more");
    screen.shows("got more");
}

#[test]
fn closing_the_terminal_ends_the_session() {
    let world = World::new();
    let screen = Screen::new(&world);
    screen.enter("corral run -- sh -c 'echo runs$?; exec sleep 600'");
    screen.shows("runs0");
    screen.tmux(&["kill-session"]);
    eventually("the session has ended", || world.events("session_end").first().is_some_and(|end| end["status"] == 129));
}

#[test]
fn an_unlisted_host_is_put_to_the_person_once() {
    let net = Net::new();
    let screen = Screen::new(&net.world);
    screen.enter("corral run -- sh -c 'curl -s yes.test yes.test; curl -s 10.9.0.1 no.test no.test; echo end$?'");
    for (host, key, echo) in [("yes.test", "y", "[y/N] yes"), ("no.test", "n", "[y/N] no")] {
        screen.shows(&format!(
            "{host}:80 is not in network.allowed_domains. An approval lasts for this session. Allow it?"
        ));
        screen.press(key);
        screen.shows(echo);
    }
    assert_eq!(screen.shows("end0").matches("Allow it?").count(), 2);
    let deciders: Vec<_> = net
        .world
        .events("network")
        .iter()
        .map(|event| format!("{} {}", event["decision"], event["decided_by"]).replace('"', ""))
        .collect();
    assert_eq!(deciders, ["allow terminal", "deny policy", "deny terminal", "deny terminal"]);
}
