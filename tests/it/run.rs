//! `corral run`: statuses, the environment, and what it refuses to start.

use crate::world::{Run, World};

#[test]
fn the_status_is_the_programs_own() {
    let world = World::new();
    let policy = world.policy("");
    assert_eq!(world.confined(&policy, "echo hello > made; cat made").ok().stdout, "hello\n");
    assert_eq!(world.read("made").unwrap(), "hello\n");
    assert_eq!(world.confined(&policy, "exit 7").status, 7);
    assert_eq!(world.confined(&policy, "kill -KILL $$").status, 137);
    assert_eq!(world.corral(&["run", "--", "no-such-program"]).run().fails("no-such-program").status, 127);
    let statuses: Vec<_> = world.events("session_end").iter().map(|end| end["status"].clone()).collect();
    assert_eq!(statuses, [0, 7, 137, 127]);
}

#[test]
fn only_whitelisted_variables_get_in_and_the_model_key_never_does() {
    let world = World::new();
    let env = |policy: &str| {
        let mut command = world.corral(&["run", "--policy", &world.policy(policy), "--", "env"]);
        command
            .envs([("DEPLOY_TOKEN", "t"), ("CARGO_X", "c"), ("LANG", "C"), ("ANTHROPIC_API_KEY", "dummy")])
            .run()
            .ok()
            .stdout
    };
    let listed = env("[env]\npass = ['CARGO_*']\nset = { MODE = 'on' }");
    assert!(["CARGO_X=c\n", "MODE=on\n", "LANG=C\n"].iter().all(|line| listed.contains(line)), "{listed}");
    assert!(!listed.contains("DEPLOY_TOKEN"));
    let all = env("[env]\npass = ['*']");
    assert!(all.contains("DEPLOY_TOKEN") && !all.contains("dummy"), "{all}");
}

#[test]
fn a_broken_policy_runs_nothing() {
    let world = World::new();
    let ran = world.confined(&world.policy("[permissions]\ndenny = []"), "touch ran").fails("policy.toml:2");
    assert!(ran.status == 125 && ran.stderr.contains("deny"), "{ran:?}");
    assert_eq!(world.read("ran"), None);
}

#[test]
fn a_workspace_that_holds_the_home_is_refused() {
    let world = World::new();
    for directory in [&world.home, &world.root] {
        let ran = world.command_in(directory, world.program("corral")).args(["run", "--", "true"]).run();
        assert_eq!(ran.fails("is or contains your home").status, 125);
    }
}

#[test]
fn a_kernel_without_user_namespaces_runs_nothing() {
    let world = World::new();
    world.confined("workstation", "true").ok();
    world.admin("echo 0 > /proc/sys/user/max_user_namespaces");
    assert_eq!(world.confined("workstation", "touch ran").fails("user namespaces").status, 125);
    assert_eq!(world.read("ran"), None);
}

#[test]
fn the_time_limit_ends_a_session_and_says_so() {
    let world = World::new();
    let ran = world.confined(&world.policy("limits.wall_time = '1s'"), "sleep 600");
    assert_eq!(ran.fails("limits.wall_time").status, 124);
}

#[test]
fn a_restriction_that_can_never_match_is_named_at_launch() {
    let world = World::new();
    let policy = world.policy(
        "[permissions]
        deny = ['bash(touch *)', 'Read($HOME/x)', 'Read(/etc/passwd)', 'Read(**/.ssh/**)', 'Bash(rm *)']
        ask_other = ['WebFetch(a.test)']
        allow = ['Bash', 'Bash(ls)', 'Write(a/**)']",
    );
    let told = world.confined(&policy, "true").ok().stderr;
    let rules: Vec<_> = told.lines().map(|line| line.split('`').nth(1).unwrap()).collect();
    assert_eq!(rules, ["bash(touch *)", "Read($HOME/x)", "Read(/etc/passwd)", "WebFetch(a.test)"]);
    let validated = world.corral(&["policy", "validate", &policy]).run().ok().stderr;
    assert!(told.lines().all(|line| validated.contains(line.strip_prefix("corral: ").unwrap())), "{told}{validated}");
    for shipped in ["workstation", "ci", "readonly", "strict"] {
        assert_eq!(world.confined(shipped, "true").ok().stderr, "", "{shipped}");
    }
}
