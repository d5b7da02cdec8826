//! However a path is spelled, the gate decides on the file that the CLI would open.

use serde_json::json;

use crate::world::{Run, World, call};

fn guarded() -> (World, String) {
    let world = World::new();
    for name in ["guarded.txt", "at 1.00\u{202f}PM.png"] {
        world.write(name, "Guarded words.");
    }
    let policy = world.policy("permissions.ask = ['Read(guarded.txt)', 'Read(at 1.00\u{202f}PM.png)']");
    (world, policy)
}

#[test]
fn in_a_mention() {
    let (world, policy) = guarded();
    let model = world.model(json!([]));
    let long = "./".repeat(3000) + "guarded.txt";
    for mention in [
        "\" guarded.txt \"",
        "\"\u{feff}guarded.txt\"",
        "\"guarded.txt /\"",
        "\"at 1.00 PM.png\"",
        "guarded.txt\u{feff}x",
        "a\u{85}/../guarded.txt",
        "a\0/../guarded.txt",
        "~//work/guarded.txt",
        &long,
    ] {
        let ran = world.claude(&policy, &model, &["-p"]).run_with(format!("see @{mention} now")).ok();
        assert!(ran.stderr.contains("were not expanded") && !model.heard().contains("Guarded words."), "{mention:?}");
    }
    let ran = world.claude(&policy, &model, &["-p"]).run_with("@property @a\0b @\"no such\" @~/none").ok();
    assert!(!ran.stderr.contains("were not expanded"), "{}", ran.stderr);
}

#[test]
fn in_a_call() {
    let (world, policy) = guarded();
    world.host("ln -s guarded.txt $'link\\xc2\\x85'").ok();
    let paths = ["\u{feff}guarded.txt", "link\u{85}", "~//work/guarded.txt", "at 1.00 PM.png"];
    let read = |n: usize| call(&n.to_string(), "Read", json!({"file_path": paths[n]}));
    let model = world.model((0..paths.len()).map(read).collect());
    world.prompt(&policy, &model);
    for (n, path) in paths.iter().enumerate() {
        assert!(model.told(&n.to_string()).contains("needs approval under the rule"), "{path:?}");
    }
}
