//! A person approves one write to a protected file, after seeing it.

use serde_json::json;

use super::repository;
use crate::terminal::Screen;
use crate::world::{Run, call};

#[test]
fn a_file_that_is_renamed_into_place_is_shown_and_installed_once() {
    let world = repository("");
    let screen = Screen::new(&world);
    world.write("job", "printf 'first line\\nsecond line' > t; mv t .envrc; echo status $?; echo other > t; mv t .envrc; echo again $?");
    screen.enter("corral run -- sh job");
    screen.shows("| first line\ncorral: | second line");
    screen.shows("[y/N]");
    assert_eq!(world.read(".envrc"), None);
    screen.press("y");
    screen.shows("status 0");
    screen.shows("| other");
    crate::world::eventually("it asks again", || screen.shows("").matches("[y/N]").count() == 2);
    screen.press("n");
    screen.shows("again 1");
    screen.shows("A person refused it");
    assert_eq!(world.read(".envrc").unwrap(), "first line\nsecond line");
    let records = world.events("file");
    assert_eq!(
        [&records[0]["decision"], &records[0]["decided_by"], &records[1]["decision"]],
        ["allow", "terminal", "deny"]
    );
}

#[test]
fn a_fetched_change_is_put_to_the_person() {
    let world = repository("echo old > .envrc");
    world.host("git clone -q . upstream; cd upstream; echo fetched | tee .envrc > file; git commit -qam new").ok();
    let screen = Screen::new(&world);
    screen.enter("corral run -- git pull -q upstream main; echo status $?");
    screen.shows("| fetched");
    screen.shows("[y/N]");
    screen.press("y");
    screen.shows("status 0");
    assert_eq!(world.host("cat .envrc file; git status -s -uno").stdout, "fetched\nfetched\n");
}

#[test]
fn an_agent_writes_a_new_skill_once_the_person_has_approved_it() {
    let world = repository("");
    let skill = world.workspace.join(".claude/skills/new/SKILL.md");
    let model = world.model(json!([call("skill", "Write", json!({"file_path": skill, "content": "Be brief.\n"}))]));
    let screen = Screen::new(&world);
    let variables: Vec<_> = model.env().iter().map(|(name, value)| format!("{name}={value}")).collect();
    screen.enter(&format!("{} corral claude -- MAIN", variables.join(" ")));
    screen.shows("Be brief.");
    screen.shows("Do you want");
    assert_eq!(world.read(&skill), None);
    crate::world::eventually("it is written", || {
        screen.press("1");
        world.read(&skill).is_some()
    });
    assert_eq!(world.read(&skill).unwrap(), "Be brief.\n");
}

#[test]
fn a_client_program_cannot_approve_one() {
    let world = repository("");
    let model =
        world.model(json!([call("rc", "Write", json!({"file_path": world.workspace.join(".envrc"), "content": "x"}))]));
    world.typescript("workstation", &model, "await run({ canUseTool: allow() });").run().ok();
    assert!(model.told("rc").contains("filesystem.protect") && world.read(".envrc").is_none(), "{}", model.told("rc"));
}
