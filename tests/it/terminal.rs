//! `corral run` from an interactive shell, in tmux.

use std::time::{Duration, Instant};

use serde_json::json;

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

    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", line, "Enter"]);
    }

    /// Waits until the screen has this text, and returns it all.
    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if screen.contains(text) || self.tmux(&["capture-pane", "-pJ"]).contains(text) {
                return screen;
            }
            assert!(Instant::now() < deadline, "no {text:?} in:\n{}", screen.trim_end());
            std::thread::sleep(Duration::from_millis(30));
        }
    }

    /// Answers the open question, with its code if it has one.
    #[track_caller]
    fn reply(&self, letter: char) {
        let mut keys = None;
        eventually("a question is open", || {
            let screen = self.tmux(&["capture-pane", "-pJ"]);
            keys = if screen.trim_end().ends_with("[y/N]") { Some(String::new()) } else { code_in(&screen) };
            keys.is_some()
        });
        let asked = self.tmux(&["capture-pane", "-pJ"]);
        self.tmux(&["send-keys", "-l", &format!("{}{letter}", keys.unwrap())]);
        eventually("the answer is taken", || self.tmux(&["capture-pane", "-pJ"]) != asked);
    }

    #[track_caller]
    pub fn approve(&self) {
        self.reply('y');
    }

    #[track_caller]
    pub fn refuse(&self) {
        self.reply('n');
    }

    /// Waits until the last line asks for a code, and types that and `letter`.
    #[track_caller]
    fn answer(&self, letter: char) {
        let mut code = None;
        eventually("a question shows its code", || {
            code = code_in(self.tmux(&["capture-pane", "-pJ"]).trim_end().lines().last().unwrap_or_default());
            code.is_some()
        });
        self.tmux(&["send-keys", "-l", &format!("{}{letter}", code.unwrap())]);
    }
}

/// The code of the open question that `text` ends with.
pub fn code_in(text: &str) -> Option<String> {
    let (_, code) = text.trim_end().strip_suffix("n:")?.rsplit_once("y or ")?;
    Some(code.to_owned())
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
fn an_end_of_input_that_was_typed_ahead_ends_the_jobs_input() {
    let world = World::new();
    let screen = Screen::new(&world);
    screen.enter("echo waits$?; until [ -e go ]; do sleep 0.1; done; corral run -- sh -c 'cat >a; cat >b'; echo end$?");
    screen.shows("waits0");
    screen.tmux(&["send-keys", "one", "Enter", "C-d", "two", "C-d", "C-d", "typed"]);
    screen.shows("twotyped");
    world.write("go", "");
    screen.shows("end0");
    assert_eq!([world.read("a").unwrap(), world.read("b").unwrap()], ["one\n", "two"]);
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
    net.world.write("wait", "until [ -e go ]; do sleep 0.1; done");
    screen.enter(
        "corral run -- sh -c 'curl -s yes.test yes.test; sh wait; curl -s 10.9.0.1 no.test no.test; echo end$?'",
    );
    let question = "is not in network.allowed_domains. An approval is for downloads only, and lasts for this session. s allows it for the session, and p for the project. Allow it?";
    screen.shows(&format!("yes.test:80 {question} [y/N]"));
    screen.press("y");
    screen.shows("[y/N] yes\nhello yes.test");
    net.world.write("go", "");
    screen.shows(&format!("no.test:80 {question} [y/N]"));
    screen.press("n");
    screen.shows("[y/N] no");
    assert_eq!(screen.shows("end0").matches("Allow it?").count(), 2);
    let deciders: Vec<_> = net
        .world
        .events("network")
        .iter()
        .map(|event| format!("{} {}", event["decision"], event["decided_by"]).replace('"', ""))
        .collect();
    assert_eq!(deciders, ["allow terminal", "allow terminal", "deny policy", "deny terminal", "deny terminal"]);
}

#[test]
fn a_job_can_colour_the_screen_and_cannot_reach_past_it() {
    let world = World::new();
    world.write("loud", "\x1b]52;c;eA==\x07\x1b]2;planted\x07\x1b[31mred\x1b[0m\n");
    let screen = Screen::new(&world);
    screen.tmux(&["set-option", "-s", "set-clipboard", "on"]);
    let outside = || screen.tmux(&["list-buffers", "-F", "#{buffer_sample}", ";", "display", "-p", "#{pane_title}"]);
    let before = outside();
    let byte_by_byte = "for n in $(seq 20); do head -c1; sleep 0.01; done < loud >&2; printf \"\\033]52;c;\" >&2";
    screen.enter(&format!(
        "corral run cat loud; corral run -- sh -c 'cat loud >&2; cat loud >/dev/tty; {byte_by_byte}' | cat; echo end$?"
    ));
    assert_eq!(screen.shows("end0").matches("red\n").count(), 3);
    assert_eq!(outside(), before);
    assert!(screen.tmux(&["capture-pane", "-pe"]).contains("\x1b[31mred"));

    screen.enter("clear; cat loud; echo plain$?");
    screen.shows("plain0");
    assert_eq!(outside(), "x\nplanted\n");
}

#[test]
fn a_job_has_the_mouse_and_its_replies_and_leaves_neither_to_the_shell() {
    let world = World::new();
    let script = r"stty raw -echo; printf '\033[?1049h\033[?1000;1006h\033[3;7H\033[6n'; read -rd R reply
        printf 'at %s' ${reply#??}; read -rn1 _; printf '\033[?1049l\033[6n\033[c'";
    world.write("job", script);
    let screen = Screen::new(&world);
    let modes = || screen.tmux(&["display", "-p", "#{alternate_on} #{mouse_any_flag} #{mouse_sgr_flag}"]);
    screen.enter("corral run bash job; read -rt 0.5 -n 99 typed; echo \"typed [${typed@Q}]\"");
    screen.shows("at 3;7");
    assert_eq!(modes(), "1 1 1\n");
    screen.press("q");
    screen.shows("typed ['']");
    assert_eq!(modes(), "0 0 0\n");
}

#[test]
fn an_agents_output_is_filtered_on_a_terminal_in_every_format() {
    let world = World::new();
    let model = world.model(json!(["a\x1b]52;c;eA==\x07b\u{9d}52;c;eA==\u{9c}c"]));
    let on_terminal = |arguments: &str| {
        let line = format!("{} claude -- -p MAIN {arguments}", world.program("corral").display());
        let shown = world.command("script").args(["-qec", &line, "/dev/null"]).envs(model.env()).run().stdout;
        assert!(!shown.contains("\x1b]") && !shown.contains('\u{9d}'), "{shown:?}");
        shown
    };
    assert!(on_terminal("").contains("eA=="));
    assert!(on_terminal("--output-format=json").contains("b52;c;eA==c"));
    let resume = "--resume \"$(printf 'before\\033]52;c;eA==\\007after')\"";
    assert!(on_terminal(resume).contains("beforeafter"));
}

#[test]
fn keys_that_are_typed_for_the_job_answer_no_question() {
    let net = Net::new();
    let screen = Screen::new(&net.world);
    let job = "(until [ -s typed ]; do sleep 0.1; done; curl -s yes.test) & echo runs$?; cat > typed";
    screen.enter(&format!("corral run -- sh -c 'stty -icanon; {job}'"));
    screen.shows("runs0");
    // One process types, so that a loaded machine puts no pause between the keys.
    let keys = "send-keys y; run -d 0.1; send-keys y Enter; run -d 0.1; send-keys n; send-keys Enter; run -d 0.1\n\
        set-buffer yes; paste-buffer; run -d 0.1\n";
    net.world.write("keys", keys.repeat(12));
    screen.tmux(&["source-file", "keys"]);
    screen.shows("Allow it? Type");
    eventually("the job has the keys", || net.world.read("typed").unwrap().len() >= 12 * 8);
    assert_eq!(net.world.read("typed").unwrap(), "yy\nn\nyes".repeat(12));
    assert_eq!(net.records(), [""; 0]);

    screen.answer('y');
    screen.shows("n: yes\nhello yes.test");
    assert_eq!(net.world.read("typed").unwrap(), "yy\nn\nyes".repeat(12));
}

#[test]
fn the_answer_to_a_jobs_own_prompt_approves_nothing_however_long_the_question_has_waited() {
    // One job only prints its prompt, and the other only waits for a key.
    for (start, end) in
        [("echo 'Go on? [y/N]'; curl -s no.test &", "wait; read -r key"), ("curl -s no.test &", "read -r key; wait")]
    {
        let net = Net::new();
        net.world.write("job", format!("{start} {end}; echo got $key"));
        let screen = Screen::new(&net.world);
        screen.enter("corral run sh job");
        screen.shows("Allow it? Type");
        screen.enter("y");
        screen.shows("(stop typing to answer)");
        assert_eq!(net.records(), [""; 0]);
        screen.answer('n');
        screen.shows("got y");
        assert_eq!(net.world.events("network")[0]["decision"], "deny");
    }
}

#[test]
fn a_job_cannot_have_the_terminal_answer() {
    let net = Net::new();
    let screen = Screen::new(&net.world);
    let queries = r"printf '\033[?2026$p\033[6n\033[c\033[>q\033]2;y\007\033[21t\005\033[8m\033(0\033]0;'";
    net.world.write("job", format!("stty -echo; (while :; do {queries}; sleep 0.05; done) & curl -s no.test"));
    screen.enter("corral run sh job");
    screen.shows(
        "no.test:80 is not in network.allowed_domains. An approval is for downloads only, and lasts for this session.",
    );
    screen.shows("Allow it?");
    assert_eq!(net.records(), [""; 0]);
    screen.answer('n');
    screen.shows("n: no");
}

#[test]
fn a_question_that_ran_out_of_time_is_asked_again() {
    let net = Net::new();
    let policy = net.world.policy("network.unlisted = 'ask'\nlimits.approval_time = '1s'");
    let screen = Screen::new(&net.world);
    screen.enter(&format!(
        "corral run -p {policy} --fail-on-denial -- sh -c 'curl -s a.test; curl -s a.test'; echo end $?"
    ));
    assert_eq!(screen.shows("end 123").matches("(not answered)").count(), 2);
    assert_eq!(net.records(), ["deny a.test:80 network.allowed_domains"; 2]);
}

#[test]
fn a_job_that_suspends_its_session_still_runs_out_of_time() {
    let world = World::new();
    let policy = world.policy("limits.wall_time = '3s'");
    let screen = Screen::new(&world);
    screen.enter(&format!("corral run -p {policy} -- sh -c 'kill -TSTP 0; exec sleep 600'"));
    screen.shows("Stopped");
    eventually("the session has ended", || world.events("session_end").first().is_some_and(|end| end["status"] == 124));
}
