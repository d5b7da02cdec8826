//! The four programs: what the small ones are made of, and how they find each other.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::world::{Run, World, bash, eventually};

const SMALL: [&str; 3] = ["corrald", "corral-claude", "corral-sandbox"];
/// Everything that is linked into what runs as root or inside a sandbox. A reviewer has to read what is added here.
const TRUSTED: &str = "bitflags cfg-if enumflags2 equivalent foldhash hashbrown indexmap itoa landlock libc \
    linux-raw-sys memchr memoffset nix rustix seccompiler serde serde_core serde_json syscalls thiserror zmij";

#[test]
fn the_trusted_base_has_only_the_listed_dependencies() {
    // With the large program in the same tree, the features are those of a real build.
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--locked", "--offline", "--edges=normal,no-proc-macro", "--prefix=none", "--no-dedupe"])
        .args(["--format={p}", "--package=corral-sandbox", "--package=corrald"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .run()
        .ok()
        .stdout;
    let own = tree.split("\n\n").find(|tree| tree.starts_with("corral-sandbox ")).unwrap();
    let linked: BTreeSet<_> = own.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(linked, TRUSTED.split_whitespace().collect());
}

#[test]
fn the_small_programs_link_nothing_of_the_large_one() {
    let directory = Path::new(env!("CARGO_BIN_EXE_corral")).parent().unwrap();
    let holds = |program: &str, name: &str| {
        Command::new("grep").args(["--quiet", "--fixed-strings", name]).arg(directory.join(program)).run().status == 0
    };
    for name in ["tokio", "rustls", "zbus", "clap_builder", "corral_policy", "corral_audit"] {
        assert!(holds("corral", name), "{name}");
        for program in SMALL {
            assert!(!holds(program, name), "{program} has {name}");
        }
    }
}

/// A world with copies of the programs in `~/installed`.
fn with_copies() -> World {
    let world = World::new();
    let programs = world.program("").display().to_string();
    world.host(&format!("mkdir ~/installed; cp {programs}/corral{{,d,-claude,-sandbox}} ~/installed")).ok();
    world
}

#[test]
fn a_missing_program_is_named() {
    let world = with_copies();
    world.host("~/installed/corral run -- true; ~/installed/corrald --version").ok();
    let ran = world.host("rm ~/installed/corral-sandbox; ~/installed/corral run -- touch made");
    let ran = ran.fails("installed/corral-sandbox: No such file or directory");
    assert!(ran.status == 125 && ran.stderr.contains("in one directory") && world.read("made").is_none());
    world.host("rm ~/installed/corral; ~/installed/corral-claude -p hello").fails("installed/corral: No such file");
    world.host("~/installed/corrald --user").fails("installed/corral: No such file");
}

#[test]
fn a_program_of_another_version_is_refused() {
    let world = with_copies();
    let version = concat!(env!("CARGO_PKG_VERSION"), "+");
    let other = format!("{}-", env!("CARGO_PKG_VERSION"));
    for program in SMALL {
        let path = world.home.join("installed").join(program);
        let mut bytes = fs::read(&path).unwrap();
        let places: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(version.as_bytes())).collect();
        assert!(!places.is_empty());
        for at in places {
            bytes[at..at + other.len()].copy_from_slice(other.as_bytes());
        }
        // Written by another process, so that no child of this one has the file open when it is run.
        let changed = world.write("changed", bytes);
        world.host(&format!("cp {} {}", changed.display(), path.display())).ok();
    }
    world.host("~/installed/corral run -- touch made").fails(&format!("corral-sandbox is of version {other}"));
    assert!(world.read("made").is_none());
    world.host("~/installed/corral-claude -p hello").fails(&format!("and its caller of {other}"));
    world.host("~/installed/corrald --user").fails(&format!("and its caller of {other}"));
}

#[test]
fn a_session_goes_on_and_makes_new_sandboxes_after_its_files_are_replaced() {
    let world = with_copies();
    // The hooks' sandbox is made when the first hook runs.
    let hooks = json!({"PostToolUse": [{"hooks": [{"type": "command", "command": "echo ran >> hooked"}]}]});
    world.write("../.claude/settings.json", json!({"hooks": hooks}).to_string());
    let waiting = bash("first", "touch started; until test -e replaced; do sleep 0.05; done");
    let model = world.model(json!([waiting, bash("second", "touch later")]));
    let mut command = world.command(world.home.join("installed/corral-claude"));
    let mut session = command.args(["-p", "MAIN"]).envs(model.env()).background();
    drop(session.child.stdin.take());
    eventually("the first command runs", || world.read("started").is_some());
    world.host("for old in ~/installed/*; do cp /bin/false new; mv new $old; done; touch replaced").ok();
    assert!(session.child.wait().unwrap().success());
    assert!(world.read("later").is_some());
    assert_eq!(world.read("hooked").unwrap(), "ran\nran\n");
}
