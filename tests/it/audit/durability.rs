//! `verify` and `prune`, and a trail that is killed, shared or out of space.

use serde_json::json;

use super::audit;
use crate::world::{Run, World, bash, eventually};

#[test]
fn a_copy_verifies_until_it_is_changed_and_an_archive_verifies_too() {
    let world = World::new();
    for _ in 0..2 {
        world.confined("ci", "curl -s http://files.test/").ok();
    }
    world.write("checkpoint", audit(&world, &["checkpoint"]).ok().stdout);
    let first = world.events("session_start")[0]["session"].as_str().unwrap().to_owned();
    let copy = |change: &str| {
        world.host(&format!("rm -rf copy; cp -r ~/.local/state/corral/audit copy; cd copy; {change}")).ok();
        audit(&world, &["verify", "--dir", "copy", "--checkpoint", "checkpoint"])
    };
    assert!(copy("true").ok().stdout.starts_with("Intact: checked 6 records in 2 sessions"));
    for (change, finding) in [
        (format!("sed -i 's/\"deny\"/\"allow\"/' {first}.jsonl"), format!("{first}.jsonl:2: this record was edited")),
        (format!("rm {first}.jsonl"), format!("{first}.jsonl: this log is missing")),
        ("sed -i '$d' index".into(), "cut or rewritten".into()),
    ] {
        let ran = copy(&change);
        assert!(ran.status == 1 && ran.stdout.contains(&finding), "{change}: {ran:?}");
    }
    audit(&world, &["verify", "--dir", "mistyped"]).fails("holds no audit trail");

    audit(&world, &["prune", "--older-than", "0s", "--everyone"]).fails("keep_audit_days");
    audit(&world, &["prune", "--older-than", "6m"]).fails("months or minutes");
    for age in ["1d", "6mo", "30min", "1h30m"] {
        assert!(audit(&world, &["prune", "--older-than", age]).ok().stdout.starts_with("Removed 0 sessions"));
    }
    copy("sed -i 1d index");
    audit(&world, &["prune", "--older-than", "0s", "--dir", "copy"]).fails("nothing was pruned in copy");
    audit(&world, &["prune", "--older-than", "0s", "--archive", "archive"]).ok();
    world.confined("ci", "true").ok();
    let left = &audit(&world, &["verify", "--json", "--checkpoint", "checkpoint"]).ok().json_lines()[0];
    assert_eq!((&left["sessions"], &left["pruned"]), (&json!(1), &json!(2)));
    assert!(audit(&world, &["verify", "--dir", "archive"]).ok().stdout.contains("6 records in 2 sessions"));
    assert_eq!(audit(&world, &["list", "--dir", "archive", "--json"]).ok().json_lines().len(), 2);
}

#[test]
fn concurrent_sessions_that_are_killed_lose_no_acknowledged_record() {
    let world = World::new();
    // A job writes a line only once it has heard the refusal.
    let script = |job| format!("while curl -s http://job{job}.test/ >/dev/null; do echo >> heard{job}; done");
    let start = |job| world.corral(&["run", "--policy", "ci", "--", "sh", "-c", &script(job)]).background();
    let heard = |job| world.read(format!("heard{job}")).unwrap_or_default().len();
    let jobs: Vec<_> = (0..6).map(start).collect();
    for (job, running) in jobs.into_iter().enumerate() {
        eventually("the job has been refused", || heard(job) >= job);
        drop(running);
        audit(&world, &["verify"]).ok();
    }
    // These die at different points of their start.
    for delay in 0..20 {
        let running = start(6);
        std::thread::sleep(std::time::Duration::from_millis(delay * 2));
        drop(running);
    }
    let counts = (0..7).map(heard).collect::<Vec<_>>();
    let records = world.events("network");
    for (job, heard) in counts.into_iter().enumerate() {
        assert!(records.iter().filter(|record| record["host"] == format!("job{job}.test")).count() >= heard);
    }
    world.confined("ci", "true").ok();
    assert!(audit(&world, &["verify"]).ok().stdout.contains("not closed"));
}

#[test]
fn on_a_full_disk_a_call_is_denied_and_the_log_stays_whole() {
    let world = World::new();
    world.host("mkdir -p space ~/disk ~/.local/state/corral/audit").ok();
    world.admin(&format!(
        "cd {} && mount -n -t tmpfs -o size=256k disk disk && mkdir disk/a disk/b \
        && mount -n --bind disk/a .local/state/corral/audit && mount -n --bind disk/b work/space",
        world.home.display()
    ));
    // It does not fit in what is left of the log's last page.
    let long = format!("touch after # {}", "x".repeat(5000));
    let model = world.model(json!([bash("fill", "touch before; cat /dev/zero > space/fill"), bash("late", &long)]));
    let policy = world.policy("permissions.allow = ['Bash']");
    let ran = world.claude(&policy, &model, &["-p", "MAIN"]).env("CORRAL_JUNIT", "corral.xml").run();
    assert_eq!(ran.fails("No space left").status, 125);
    assert!(world.read("corral.xml").unwrap().contains("failures=\"1\" errors=\"1\""));
    assert!(world.read("before").is_some() && world.read("after").is_none());
    assert!(model.told("late").contains("could not be recorded"));
    assert_eq!(world.decision("fill")["decision"], "allow");
    audit(&world, &["verify"]).ok();

    assert_eq!(world.confined(&policy, "touch ran").fails("No space left").status, 125);
    assert_eq!(world.read("ran"), None);
    world.host("rm space/fill").ok();
    world.confined(&policy, "true").ok();
    audit(&world, &["verify"]).ok();
}
