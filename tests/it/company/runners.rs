//! Jobs under `ci`, with the variables and files that GitHub's and GitLab's runners give them.

use serde_json::json;

use crate::setup::{after, agent, confined, prepare, prepared};
use crate::world::{Run, World};

const GITHUB: &str = "export CORRAL_POLICY=ci GITHUB_ACTIONS=true GITHUB_SERVER_URL=https://github.test \
    GITHUB_REPOSITORY=team/app GITHUB_SHA=abc RUNNER_TEMP=~/temp RUNNER_TOOL_CACHE=/opt/tools \
    GITHUB_OUTPUT=~/temp/output GITHUB_ENV=~/temp/env GITHUB_PATH=~/temp/path GITHUB_STEP_SUMMARY=~/temp/summary \
    ACTIONS_RUNTIME_TOKEN=s3cret GITHUB_TOKEN=s3cret";

fn runner() -> World {
    prepared("put ~/temp/output earlier=1; touch ~/temp/{env,path}; put /opt/tools/node/version 22")
}

#[test]
fn a_step_sets_outputs_and_no_later_steps_variables() {
    let world = runner();
    let step = r#"echo "answer=$GITHUB_SHA-$(cat $RUNNER_TOOL_CACHE/node/version)" >> $GITHUB_OUTPUT
        echo '# Done' >> $GITHUB_STEP_SUMMARY; touch $RUNNER_TEMP/own; env"#;
    assert!(!confined(&world, GITHUB, step).ok().stdout.contains("s3cret"));
    assert_eq!(world.host("cat ~/temp/*").stdout, "earlier=1\nanswer=abc-22\n# Done\n");

    let step = "echo LD_PRELOAD=x >> $GITHUB_ENV; echo /tmp >> $GITHUB_PATH; ln -sf /etc/hostname $GITHUB_OUTPUT";
    let ran =
        confined(&world, &format!("{GITHUB} CORRAL_FAIL_ON_DENIAL=1"), step).fails("$GITHUB_ENV: A job cannot set");
    assert!(ran.status == 123 && ran.stderr.contains("$GITHUB_OUTPUT is not passed on"), "{}", ran.stderr);
    assert_eq!(world.host("cat ~/temp/{env,path,output}").stdout, "earlier=1\nanswer=abc-22\n");
}

#[test]
fn the_runners_login_in_the_checkout_is_not_shown_and_stays() {
    let world = runner();
    prepare(
        &world,
        "git remote add origin https://gitlab-ci-token:s3cret@git.test/app.git; git init -q --bare .git/modules/lib/x
        git init -q tools/second; for file in .git/config .git/modules/lib/x/config tools/second/.git/config; do
            git config -f $file http.https://github.test/.extraheader 'AUTHORIZATION: basic s3cret'; done",
    );
    let step = "git config user.name Job; git commit -q --allow-empty -m x; git log -1 --format=%an; git remote get-url origin
        git -C tools/second config user.name Job; ! grep -Rs s3cret . /.corral/git-config; ! git config core.fsmonitor x; ! git config http.https://evil.test/.extraheader ''
        ! echo '[alias]' >> .git/config";
    assert_eq!(confined(&world, GITHUB, step).ok().stdout, "Job\nhttps://git.test/app.git\n");
    let kept = world.read(".git/config").unwrap();
    assert!(kept.matches("s3cret").count() == 2 && kept.contains("Job") && !kept.contains("evil"), "{kept}");
    assert!(!kept.contains("fsmonitor") && !kept.contains("alias") && world.read(".git/config.lock").is_none());
    assert!(["s3cret", "Job"].iter().all(|text| world.read("tools/second/.git/config").unwrap().contains(text)));
}

#[test]
fn only_a_protected_branch_fills_the_caches_that_other_jobs_read() {
    let world = runner();
    let variables = |run: u32, event: &str, name: &str| {
        let is_protected = name == "heads/main";
        format!(
            "{GITHUB} GITHUB_RUN_ID={run} GITHUB_EVENT_NAME={event} GITHUB_REF=refs/{name} GITHUB_REF_PROTECTED={is_protected}"
        )
    };
    let job = |line: String, adds: &str| {
        let step = format!("cd ~/.npm/_cacache; echo *; mkdir -p {adds}/inner; chmod 555 {adds}");
        confined(&world, &line, &step).ok().stdout.trim().to_owned()
    };
    assert_eq!(job(variables(1, "push", "heads/main"), "a"), "*");
    assert_eq!(job(variables(2, "pull_request", "pull/7/merge"), "b"), "a");
    assert_eq!(job(variables(3, "pull_request", "pull/7/merge"), "c"), "a b");
    assert_eq!(job(variables(4, "pull_request_target", "heads/main"), "d"), "a");
    assert_eq!(job(variables(5, "push", "heads/topic"), "e"), "a");
    agent(&world, &world.model(json!([])), &(variables(6, "push", "heads/main") + " CORRAL_POLICY=strict"), &[]).ok();
    assert_eq!(job(variables(6, "push", "heads/main"), "f"), "a");
    assert_eq!(job(variables(7, "push", "heads/main"), "g"), "a");
    assert_eq!(job(variables(8, "pull_request", "pull/8/merge"), "h"), "a g");
    let mut reader = crate::setup::after(&world, &variables(12, "push", "heads/slow"));
    let step = "echo started; read -r _; ls ~/.npm/_cacache/a";
    let mut reader = reader.arg(world.program("corral")).args(["run", "--", "sh", "-c", step]).background();
    assert_eq!(reader.line(), "started");
    confined(&world, &variables(7, "push", "heads/main"), "chmod 755 ~/.npm/_cacache/a; rm -r ~/.npm/_cacache/a").ok();
    assert_eq!(job(variables(13, "push", "heads/meanwhile"), "h"), "a g");
    reader.send(json!("go on"));
    assert_eq!(reader.line(), "inner");
    assert!(reader.child.wait().unwrap().success());
    assert_eq!(job(variables(8, "push", "heads/other"), "h"), "g");
    assert_eq!(job(variables(9, "push", "heads/main") + " GITHUB_REPOSITORY=other/app", "i"), "*");
    assert!(prepare(&world, "$CORRAL prune --older-than 0").stdout.contains("github.test/team/app"));
    assert_eq!(job(variables(10, "push", "heads/main"), "j"), "*");
    prepare(&world, r#"put /etc/corral/ceiling.toml 'filesystem.home = "ephemeral"'"#);
    confined(&world, &variables(11, "push", "heads/main"), "test ! -e ~/.npm/_cacache").ok();
}

#[test]
fn an_overlay_is_exported_as_an_exact_patch() {
    let world = prepared(
        r"printf 'a\r\nb' > crlf; put gone x; put becomes-link x; printf '\0\1' > binary; put run x; touch empty; put dir/x x
        git add .; git commit -qm more; git clone -q . ../copy; git clone -q . ../plain",
    );
    let edits = r#"printf 'a\r\nc\r\n' > crlf; rm -r gone becomes-link empty dir; ln -s a becomes-link; seq 999 | gzip -n > binary
        chmod +x run; mkdir new; printf '\033[2J caf\351' > 'new/é "x'; touch new/empty; echo two >> a; echo file > dir"#;
    let policy = world.policy("extends = 'ci'\nfilesystem.workspace = 'overlay'");
    confined(&world, &format!("export CORRAL_POLICY={policy}"), &format!("{edits}; git commit -qam edits")).ok();
    let tree = |name| format!("cd ../{name}; git add -A; git write-tree");
    let applied = prepare(
        &world,
        &format!("$CORRAL diff --patch ../changes.patch; git -C ../copy apply ../changes.patch; {}", tree("copy")),
    );
    assert_eq!(applied.stdout, prepare(&world, &format!("cd ../plain; {edits}; {}", tree("plain"))).stdout);
    assert!(!world.read("../changes.patch").unwrap().contains('\u{1b}'));

    // The next job on the runner works in a subdirectory.
    let job = format!("mkdir -p ~/temp; {GITHUB} GITHUB_RUN_ID=2 CORRAL_POLICY={policy}; cd dir");
    confined(&world, &job, "echo changed > x").ok();
    prepare(&world, &format!("{job}; $CORRAL diff --patch ~/next.patch; git apply ~/next.patch"));
    assert_eq!(world.read("dir/x").unwrap(), "changed\n");
}

#[test]
fn the_steps_of_a_job_share_one_overlay_which_may_be_empty() {
    let world = prepared("put ~/temp/x x; put dir/old x");
    let policy = world.policy("extends = 'ci'\nfilesystem.workspace = 'overlay'");
    let job = |run: u32| format!("{GITHUB} GITHUB_RUN_ID={run} CORRAL_POLICY={policy}");
    let export =
        |run| prepare(&world, &format!("{}; $CORRAL diff --patch ~/p; $CORRAL discard >&2; cat ~/p", job(run)));
    confined(&world, &job(1), "true").ok();
    assert_eq!(export(1).stdout, "");

    confined(&world, &job(2), "echo first > one; echo x > key.pem; rm -r dir").ok();
    confined(&world, &job(3), "test ! -e one").ok();
    let stricter = |rules: &str| {
        let file = world.write("../stricter.toml", format!("extends = '{policy}'\n{rules}"));
        format!("{} CORRAL_POLICY={}", job(2), file.display())
    };
    confined(&world, &stricter("filesystem.deny_read = ['**/*.pem']"), "cat key.pem").fails("may not read");
    let second =
        confined(&world, &stricter("filesystem.deny_read = ['./a']"), "cat one; test ! -e dir && echo x > two");
    assert_eq!(second.ok().stdout, "first\n");
    let patch = export(2).stdout;
    assert!(["b/one", "b/two", "a/dir/old"].iter().all(|name| patch.contains(name)), "{patch}");
    assert_eq!(world.read("one"), None);

    for (run, first) in [(4, "true"), (5, "touch other")] {
        confined(&world, &job(run), first).ok();
        prepare(&world, "echo unconfined >> a");
        confined(&world, &job(run), "echo confined >> a").ok();
        assert!(export(run).stdout.contains(" unconfined\n+confined\n"));
    }
    confined(&world, &job(6), "true").ok();
    confined(&world, &format!("{}; cd dir", job(6)), "touch new").ok();
    confined(&world, &job(6), "true").fails("Start this step there");
    assert!(export(6).stdout.contains("b/dir/new"));

    confined(&world, &job(7), "echo confined >> a").ok();
    prepare(&world, "echo unconfined >> a");
    confined(&world, &job(7), "true").ok();
    let conflicting = prepare(&world, &format!("{}; $CORRAL diff --patch ~/p || echo failed", job(7)));
    assert!(conflicting.stdout == "failed\n" && conflicting.stderr.contains("conflict"), "{conflicting:?}");
}

#[test]
fn gitlabs_executor_passes_on_every_variable_that_is_read_of_a_job() {
    let source = include_str!("../../../src/session/ci/mod.rs");
    let passed: Vec<_> = include_str!("../../../examples/ci/gitlab-step").split([' ', ';', '\n']).collect();
    let names: Vec<_> =
        source.split('"').filter(|text| text.starts_with("CI_") || text.starts_with("GITLAB_")).collect();
    assert!(names.contains(&"CI_COMMIT_TAG") && names.iter().all(|name| passed.contains(name)), "{names:?}");
}

#[test]
fn the_action_runs_a_step_with_its_services_and_variables() {
    let world = runner();
    let server = world.model(json!({"/": ["there"]}));
    let port = server.url.rsplit(':').next().unwrap();
    let mut step = after(&world, &format!("{GITHUB} PATH={}:$PATH STAGE=test OTHER=x", world.program("").display()));
    step.arg(world.project("action/run")).envs([
        (
            "INPUT_RUN",
            &*format!("echo \"got=$(curl -s localhost:{port}) $STAGE$OTHER\" >> $GITHUB_OUTPUT; false; touch after"),
        ),
        ("INPUT_POLICY", "ci"),
        ("INPUT_PASS", "STAGE,\n UNSET"),
        ("INPUT_SERVICES", &format!("{:#}", json!({"db": {"id": "123", "ports": {"5432": port}, "network": "n"}}))),
    ]);
    assert_eq!((step.run().status, world.read("after")), (1, None));
    assert_eq!(world.read("../temp/output").unwrap(), "earlier=1\ngot=\"there\" test\n");
}

#[test]
fn gitlabs_steps_are_confined_without_its_token_and_the_runners_own_are_not() {
    let world = prepared("put ~/private x");
    let (project, home) = (world.workspace.display(), world.home.display());
    // In the form that the runner gives its scripts.
    let script = format!(
        "#!/usr/bin/env bash\nset -o errexit\n: | eval $'export CI_JOB_TOKEN=s3cret-token\\nexport STAGE=test\\n\
         mkdir -p \"{project}.tmp\"\\ncd \"{project}\"\\necho $STAGE $CI_JOB_TOKEN\\ncat {home}/private\\n'\nexit 0\n"
    );
    let script = world.write("../script", script);
    let stage = |name: &str| {
        let variables = "CUSTOM_ENV_CI_JOB_TOKEN=s3cret-token CUSTOM_ENV_GITLAB_CI=true CUSTOM_ENV_CI_JOB_NAME=test \
            CUSTOM_ENV_CORRAL_POLICY=none CUSTOM_ENV_CI_PROJECT_DIR=$PWD BUILD_FAILURE_EXIT_CODE=41 SYSTEM_FAILURE_EXIT_CODE=42";
        let mut command =
            after(&world, &format!("export PATH={}:$PATH {variables}; cd /", world.program("").display()));
        let ran = command.arg(world.project("examples/ci/gitlab-step")).arg("ci").arg(&script).arg(name).run();
        (ran.status, ran.stdout)
    };
    for name in ["step_script", "after_script", "new_in_a_later_runner"] {
        assert_eq!(stage(name), (41, "test withheld-by-corral\n".into()), "{name}");
    }
    assert_eq!(stage("get_sources"), (0, "test s3cret-token\nx\n".into()));
    assert_eq!(world.events("session_start")[0]["ci"]["job"], "test");
}
