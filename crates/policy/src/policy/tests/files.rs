//! Finding and reading the files of a policy.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use nix::unistd::{Group, Uid, User};

use crate::policy::scratch::Scratch;
use crate::policy::*;

fn resolve(scratch: &Scratch, choice: Option<&str>) -> Result<Policy, String> {
    let places = &scratch.places;
    let effective = Sources::load(choice, places).and_then(|sources| Stack::new(&sources, places.anchors())?.resolve());
    effective.map(|effective| effective.policy).map_err(|error| error.to_string())
}

fn refusal(scratch: &Scratch, choice: &str) -> String {
    resolve(scratch, Some(choice)).unwrap_err()
}

#[test]
fn the_shipped_default_extends_nothing() {
    let sources = Sources::load(None, &Scratch::new().places).unwrap();
    assert!(sources.chain[0].is_shipped());
    assert!(sources.chain[0].parse().unwrap().document.extends.is_none());
}

#[test]
fn shipped_policies_load_without_notes_and_ask_nothing_that_may_be_unenforceable() {
    let scratch = Scratch::new();
    for name in scratch.places.policy_names() {
        let sources = Sources::load(Some(&name), &scratch.places).unwrap();
        let Effective { policy, notes } = Stack::new(&sources, scratch.places.anchors()).unwrap().resolve().unwrap();
        assert_eq!(notes, [], "{name}");
        assert!(
            policy.limits.memory_bytes.is_none()
                && policy.limits.tasks.is_none()
                && policy.limits.cpu_percent.is_none()
        );
        assert!(policy.mcp.is_empty() && policy.filesystem.workspace.value == WorkspaceView::Live);
    }
    assert_eq!(resolve(&scratch, None).unwrap().name, "workstation");
}

#[test]
fn extends_adds_lists_replaces_the_rest_and_is_relative_to_its_file() {
    let scratch = Scratch::new();
    let base =
        scratch.write("ws/é/base.toml", "[permissions]\ndeny = ['Read']\ntools = ['Read']\n[limits]\nmax_turns = 5");
    let top = "extends = 'base.toml'\n[permissions]\ndeny = ['Edit']\ntools = ['Bash']\n[limits]\nmax_turns = 9";
    let top = scratch.write("ws/é/top.toml", top);
    let policy = resolve(&scratch, Some("é/top.toml")).unwrap();
    let origins: Vec<_> = policy.permissions.deny.iter().map(|entry| entry.origin.to_string()).collect();
    assert_eq!(origins, [format!("{}:2", base.display()), format!("{}:3", top.display())]);
    assert_eq!(policy.permissions.tools.unwrap().value, ["Bash"]);
    assert_eq!(policy.limits.max_turns.unwrap().value, 9);
    assert_eq!(Sources::load(Some("é/top.toml"), &scratch.places).unwrap().files(), [top, base]);
}

#[test]
fn a_circle_and_a_missing_base_are_named_at_the_line_that_extends() {
    let scratch = Scratch::new();
    scratch.write("ws/a.toml", "extends = './b.toml'");
    scratch.write("ws/b.toml", "\nextends = '../ws/a.toml'");
    scratch.write("ws/c.toml", "extends = 'worksation'");
    assert!(refusal(&scratch, "a.toml").contains("b.toml:2: `extends` goes in a circle"));
    assert!(refusal(&scratch, "c.toml").ends_with("did you mean `workstation`?"));
}

#[test]
fn a_users_policy_can_adjust_the_shipped_one_of_its_name() {
    let scratch = Scratch::new();
    scratch.write("home/.config/corral/policies/workstation.toml", "extends = 'workstation'\nenv.set.A = 'b'");
    let policy = resolve(&scratch, None).unwrap();
    assert_eq!((policy.permissions.mode.value, policy.env.set["A"].value.as_str()), (Mode::Auto, "b"));
}

#[test]
fn a_ceilings_list_of_policies_shuts_out_paths_and_a_users_files_of_the_same_name() {
    let scratch = Scratch::new();
    scratch.write("etc/corral/ceiling.toml", "policies = ['team', 'strict']");
    scratch.write("etc/corral/policies/team.toml", "extends = 'readonly'");
    for name in ["team", "strict", "readonly"] {
        scratch.write(&format!("home/.config/corral/policies/{name}.toml"), "locked = false");
    }
    scratch.write("ws/own.toml", "");
    assert_eq!(resolve(&scratch, None).unwrap().name, "team");
    assert!(resolve(&scratch, None).unwrap().locked && resolve(&scratch, Some("strict")).unwrap().locked);
    for choice in ["./own.toml", "workstation"] {
        assert!(refusal(&scratch, choice).contains("choose one of [team, strict]"));
    }
}

#[test]
fn a_group_adds_to_the_ceiling_for_its_members_only() {
    let scratch = Scratch::new();
    let own = User::from_uid(Uid::effective()).unwrap().and_then(|user| Group::from_gid(user.gid).unwrap());
    let ceiling = |group: &str| format!("policies = ['strict']\n[group.'{group}']\npolicies = ['ci']");
    scratch.write("etc/corral/ceiling.toml", &ceiling("corral-test-no-such-group"));
    assert!(refusal(&scratch, "ci").contains("does not let you choose"));
    // A uid without an entry in the user database is in no group.
    if let Some(group) = own {
        scratch.write("etc/corral/ceiling.toml", &ceiling(&group.name));
        assert_eq!(resolve(&scratch, Some("ci")).unwrap().name, "ci");
    }
}

#[test]
fn a_system_file_that_others_can_change_is_refused() {
    for (path, mode) in [("ceiling.toml", 0o664), ("policies/ci.toml", 0o646), ("policies", 0o777), ("", 0o775)] {
        let scratch = Scratch::new();
        scratch.write("etc/corral/ceiling.toml", "");
        scratch.write("etc/corral/policies/ci.toml", "");
        assert!(resolve(&scratch, Some("ci")).is_ok());
        fs::set_permissions(scratch.places.system_dir.join(path), fs::Permissions::from_mode(mode)).unwrap();
        assert!(refusal(&scratch, "ci").contains("chmod go-w"), "{path}");
    }
}

#[test]
fn a_broken_ceiling_stops_every_policy() {
    let scratch = Scratch::new();
    let ceiling = scratch.write("etc/corral/ceiling.toml", "[netwrok]");
    assert!(refusal(&scratch, "strict").contains("ceiling.toml:1: unknown key"));
    fs::remove_file(&ceiling).unwrap();
    symlink("moved.toml", &ceiling).unwrap();
    assert!(refusal(&scratch, "strict").contains("ceiling.toml: cannot be read"));
}

#[test]
fn files_that_are_too_large_or_not_text_are_refused() {
    let scratch = Scratch::new();
    scratch.write("ws/large.toml", &"#".repeat((1 << 20) + 1));
    scratch.write("ws/deep.toml", &format!("a = {}", "[".repeat(100_000)));
    fs::write(scratch.places.cwd.join("wide.toml"), b"\xff\xfea\0").unwrap();
    assert!(refusal(&scratch, "large.toml").contains("larger than 1 MiB"));
    assert!(refusal(&scratch, "deep.toml").contains("deep.toml:1:"));
    assert!(refusal(&scratch, "wide.toml").contains("save it as UTF-8"));
}

#[test]
fn a_link_inside_a_ceilings_bound_does_not_carry_a_grant_outside_it() {
    let scratch = Scratch::new();
    scratch.write("etc/corral/ceiling.toml", "filesystem.allow_write = ['~/data']");
    scratch.write("home/data/real/file", "");
    symlink(&scratch.places.system_dir, scratch.places.home.join("data/link")).unwrap();
    scratch.write("ws/p.toml", "filesystem.allow_write = ['~/data/link/new', '~/data/real']");
    let granted = resolve(&scratch, Some("p.toml")).unwrap().filesystem.allow_write;
    assert_eq!(
        granted.into_iter().map(|grant| grant.value).collect::<Vec<_>>(),
        [scratch.places.home.join("data/real")]
    );
}
