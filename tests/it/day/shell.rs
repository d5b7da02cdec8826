//! The user's shell, aliases and functions.

use serde_json::json;

use crate::setup::{agent, prepared};
use crate::world::bash;

const START_UP: &str = r#"put ~/.lib/more.sh 'g() { echo sourced; }'; put look.sh 'env; cat ~/.*shrc ~/.claude/shell-snapshots/*'; put job.sh 'h() { echo planted $API_TOKEN; }'
    for file in ~/.bashrc ~/.zshrc; do put $file 'export API_TOKEN=s3cret-s3cret OTHER=private
alias t="echo alias" leak="echo $API_TOKEN"
f() { echo function $API_TOKEN$OTHER; }
. ~/.lib/more.sh; . ~/work/job.sh'; done
    printf '\xef\xbb\xbfexport SIGNING_PRIVATE_KEY="-----BEGIN PRIVATE KEY-----\r\ns3cret\r\n-----END"\r\nif true; then\r\nexport DB_PASSWORD=s3cret-too\r\nfi\r\nexport STAGE=test\r\n' > ~/project.env"#;

#[test]
fn aliases_and_functions_come_along_and_what_the_files_export_stays_out() {
    for (shell, version) in [("bash", "BASH_VERSION"), ("zsh", "ZSH_VERSION")] {
        let world = prepared(START_UP);
        let model = world.model(json!([
            bash("own", &format!("t; f; g; echo $STAGE ${{{version}:+{shell}}}")),
            bash("kept", "leak; h; sh look.sh"),
            bash("denied", "noglob repeat 1 rm a"),
            bash("equals", "=rm a"),
        ]));
        let policy = world.policy("extends = 'workstation'\npermissions.deny = ['Bash(rm *)']");
        let line = format!("export SHELL=/bin/{shell} CLAUDE_ENV_FILE=~/project.env CORRAL_POLICY={policy}");
        let ran = agent(&world, &model, &line, &[]).ok();
        assert_eq!(model.told("own"), format!("alias\nfunction\nsourced\ntest {shell}"), "{}", ran.stderr);
        let kept = model.told("kept");
        let is_secret = |line: &&str| ["s3cret", "planted", "=private"].iter().any(|text| line.contains(text));
        assert_eq!((kept.contains("HOME="), kept.lines().find(is_secret)), (true, None));
        assert!(ran.stderr.contains("commands lack leak:") && world.read("a").is_some(), "{}", ran.stderr);
    }
}

#[test]
fn a_locked_policy_takes_none_of_them() {
    let world = prepared(START_UP);
    let model = world.model(json!([bash("own", "type f; echo [$STAGE]")]));
    let ran = agent(&world, &model, "export CLAUDE_ENV_FILE=~/project.env CORRAL_POLICY=ci", &[]).ok();
    assert!(model.told("own").ends_with("not found\n[]") && ran.stderr.contains("commands lack CLAUDE_ENV_FILE"));
}

#[test]
fn what_a_command_adds_to_the_start_up_file_does_not_run_before_the_next() {
    let world = prepared(r#"put install.sh 'echo "echo installed" | tee -a ~/.bashrc'"#);
    let model = world.model(json!([bash("add", "sh install.sh"), bash("next", "echo own")]));
    agent(&world, &model, "true", &["--allowedTools", "Bash"]).ok();
    assert_eq!((model.told("add").as_str(), model.told("next").as_str()), ("echo installed", "own"));
}
