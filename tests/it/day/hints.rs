//! A failure that the sandbox has caused says so.

use serde_json::json;

use crate::setup::{agent, confined, prepared};
use crate::world::bash;

#[test]
fn the_model_and_the_person_hear_of_the_grant_that_is_missing() {
    let world = prepared("put needs.sh ': ${DEPLOY_TOKEN?}'; put ~/flag ''");
    let service = world.model(json!([]));
    let port = service.url.rsplit(':').next().unwrap();
    let model = world.model(json!([
        bash("silent", "test -e ~/flag"),
        bash("variable", "test -n \"$STAGE\""),
        bash("complaint", "sh needs.sh"),
        bash("port", &format!("curl -sS localhost:{port}")),
        bash("own", "test -e ~/missing || test -n \"$UNSET\" || curl -s localhost:9"),
    ]));
    let ran = agent(&world, &model, "export STAGE=test DEPLOY_TOKEN=s3cret", &[]).ok();
    for (id, words) in [
        ("silent", format!("read {}/flag", world.home.display())),
        ("variable", "variable STAGE".into()),
        ("complaint", "variable DEPLOY_TOKEN".into()),
        ("port", format!("port {port}")),
    ] {
        let command = format!("`corral allow {words}`");
        assert!(model.told(id).contains(&command) && ran.stderr.contains(&command), "{id}: {}", model.told(id));
    }
    assert!(!model.told("own").contains("corral") && !model.heard().contains("s3cret"));
    confined(&world, "", "cat ~/flag").fails("`corral allow read ");
    assert!(!confined(&world, "export CORRAL_POLICY=ci", "cat ~/flag").stderr.contains("corral allow"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_program_that_the_filter_kills_is_named() {
    let world = prepared(
        r#"echo 'int main(void) { __asm__("mov $20, %eax; int $0x80"); }' > old.c; cc old.c -o old-tool
        ./old-tool || touch no-emulation"#,
    );
    let said = confined(&world, "", "./old-tool || true").ok().stderr;
    // A kernel without 32-bit calls ends it before the filter sees any.
    assert_eq!(
        said.contains("corral: old-tool was killed for a system call"),
        world.read("no-emulation").is_none(),
        "{said}"
    );
}

#[test]
fn what_a_log_had_before_the_job_gives_no_hint() {
    let world = prepared("put ~/data/a one; ! $CORRAL run cat ~/data/a 2>../log; ! $CORRAL run false 2>>../log; true");
    assert_eq!(world.read("../log").unwrap().matches("inferred").count(), 1);
}

#[test]
fn a_file_that_is_a_mount_is_offered_no_grant() {
    let world = crate::setup::prepared("");
    let policy = world.policy("extends = 'workstation'\nfilesystem.allow_read = ['~']");
    let told = world
        .host(&format!(
            "{} run --policy {policy} -- git config --global a.b c 2>../told || cat ../told",
            world.program("corral").display()
        ))
        .stdout;
    assert!(told.contains(".gitconfig by itself") && !told.contains("corral allow"), "{told}");
}
