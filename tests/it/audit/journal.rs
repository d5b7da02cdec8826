//! The mirror, with a journald of the test's own, and the route to another machine.

use serde_json::json;

use super::audit;
use crate::world::{Background, Run, World, bash, eventually};

fn journald(world: &World) -> Background {
    world.admin("mount -n -t tmpfs log /var/log && mount -n -t tmpfs state /var/lib/systemd");
    world
        .host(
            "mkdir -p /run/systemd/journal /run/systemd/journald.conf.d /run/log/journal
            printf '[Journal]\nStorage=volatile\nAudit=\nReadKMsg=no\n' > /run/systemd/journald.conf.d/test.conf",
        )
        .ok();
    let journald = world.command("/lib/systemd/systemd-journald").background();
    eventually("journald listens", || world.host("test -S /run/systemd/journal/socket").status == 0);
    journald
}

#[test]
fn the_journal_has_stable_fields_and_a_shipped_copy_vouches_for_the_trail() {
    let world = World::new();
    let _journald = journald(&world);
    let model = world.model(json!([bash("look", "ls"), bash("deploy", "terraform apply\n# PRIORITY=0 \u{202e}")]));
    world.prompt(&world.policy("permissions.deny = ['Bash(terraform *)']"), &model);
    let entries = |matches: &str| world.host(&format!("journalctl -q --all -o json {matches}")).json_lines();
    eventually("the last line has arrived", || entries("CORRAL_EVENT=closed").len() == 1);

    let [denial] = &entries("CORRAL_DECISION=deny")[..] else { panic!("{:#?}", entries("")) };
    let record = world.decision("deploy");
    for name in ["session", "hash", "tool_name", "tool_use_id", "rule", "source", "policy_digest", "decided_by"] {
        assert_eq!(denial[format!("CORRAL_{}", name.to_uppercase())], record[name], "{name}");
    }
    assert_eq!((&denial["PRIORITY"], &denial["SYSLOG_IDENTIFIER"]), (&json!("4"), &json!("corral")));
    assert!(denial["MESSAGE"].as_str().unwrap().starts_with("deny: Bash terraform apply\\n"), "{denial}");
    assert_eq!(entries("CORRAL_DECISION=allow")[0]["CORRAL_TOOL_USE_ID"], "look");

    world.admin(&format!(
        "mount -n -t tmpfs catalog /usr/lib/systemd/catalog && cp {} /usr/lib/systemd/catalog",
        world.project("systemd/corral.catalog").display()
    ));
    let explained = world.host("journalctl --update-catalog; journalctl -x -t corral").ok().stdout;
    assert_eq!(explained.matches("Defined-By: corral").count(), entries("-t corral").len(), "{explained}");
    assert!(explained.contains(&format!("denied something in session {}", record["session"].as_str().unwrap())));

    // The collector is down while a session runs, and the uploader then goes on from where it was.
    let upload = "/lib/systemd/systemd-journal-upload --url=http://127.0.0.1:19532 --follow=no \
        --directory=/run/log/journal --save-state=/run/uploaded";
    let collect = || {
        let mut collector = world.command("/lib/systemd/systemd-journal-remote");
        collector.args(["--listen-http=127.0.0.1:19532", "--split-mode=none", "--output=/run/far.journal"]);
        let collector = collector.background();
        eventually("the collector listens", || world.host("curl -s http://127.0.0.1:19532/").status == 0);
        world.host(upload).ok();
        collector
    };
    drop(collect());
    world.confined("ci", "touch while-it-is-down").ok();
    eventually("that session has arrived", || entries("CORRAL_EVENT=closed").len() == 2);
    assert_ne!(world.host(upload).status, 0);
    let _collector = collect();
    let extract =
        "journalctl --file '/run/far*.journal*'  -t corral --all -o cat --output-fields=CORRAL_RECORD > shipped.jsonl";
    eventually("the collector has it all", || {
        world.host(&format!("{extract}; test $(grep '\"closed\"' shipped.jsonl | sort -u | wc -l) = 2")).status == 0
    });
    let shipped = world.read("shipped.jsonl").unwrap();
    assert!(audit(&world, &["export"]).ok().stdout.lines().all(|line| shipped.lines().any(|copy| copy == line)));

    audit(&world, &["verify", "--checkpoint", "shipped.jsonl"]).ok();
    // Lines that pruning adds to a copy or an archive are not asked of the trail.
    world.host("cp -r ~/.local/state/corral/audit copy").ok();
    for (from, to) in [("copy", "archive"), ("archive", "attic")] {
        audit(&world, &["prune", "--older-than", "0s", "--dir", from, "--archive", to]).ok();
    }
    eventually("the pruning has arrived", || entries("CORRAL_EVENT=pruned").len() == 4);
    world.host("journalctl -t corral --all -o cat --output-fields=CORRAL_RECORD > later.jsonl").ok();
    audit(&world, &["verify", "--checkpoint", "later.jsonl"]).ok();

    world.host("rm -r ~/.local/state/corral/audit").ok();
    audit(&world, &["verify"]).ok();
    assert_eq!(audit(&world, &["verify", "--checkpoint", "shipped.jsonl"]).status, 1);
}
