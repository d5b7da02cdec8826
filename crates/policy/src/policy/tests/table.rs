//! The merge table, row by row. Each case shows lines that the effective policy must have, and some that it must not.

use crate::policy::*;

#[derive(Clone, Copy, Debug)]
enum As {
    Request,
    UnderLock,
    Untrusted,
    Ceiling,
}

fn merged(policy: &str, second: &str, role: As) -> Effective {
    let lock = if matches!(role, As::UnderLock) { "locked = true\n" } else { "" };
    let mut stack = Stack::example(&format!("{lock}{policy}"), matches!(role, As::Ceiling).then_some(second));
    let layer = Layer::parse("second", second).unwrap();
    match role {
        As::Request | As::UnderLock => stack.push_request(layer),
        As::Untrusted => stack.push_workspace(layer, false),
        As::Ceiling => {}
    }
    stack.resolve().unwrap()
}

/// Checks that `policy` with `second` on it is the same as the single policy `expected`.
#[track_caller]
fn check(policy: &str, second: &str, roles: &[As], expected: &str) -> Vec<Note> {
    let mut notes = Vec::new();
    for role in roles {
        let got = merged(policy, second, *role);
        let want = merged(expected, "", *role);
        assert_eq!(got.policy.to_toml(), want.policy.to_toml(), "{role:?}");
        notes = got.notes;
    }
    notes
}

const EVERY: &[As] = &[As::Request, As::UnderLock, As::Untrusted, As::Ceiling];
const NARROWING: &[As] = &[As::UnderLock, As::Untrusted];

const GRANTS: &str = r#"
    permissions.allow = ["Bash(make *)"]
    permissions.additional_directories = ["/a"]
    filesystem = { allow_read = ["/r"], allow_write = ["/w"], toolchains = ["go"], unprotect = ["**/.envrc"] }
    network = { allowed_domains = ["a.test"], host_ports = [1], publish_ports = [2], unix_sockets = ["/s"] }
    env.pass = ["A"]
    mcp.s = { command = "s", env.pass = ["T"], network = { allowed_domains = ["s.test"], unix_sockets = ["/m"] } }
"#;

#[test]
fn denials_are_added_by_every_layer() {
    let denials = r#"
        permissions = { deny = ["Bash(rm *)"], ask = ["Edit"], ask_other = ["Skill"], disallowed_tools = ["WebSearch"] }
        filesystem = { deny_read = ["./a"], deny_write = ["~/*.b"], protect = ["./Makefile"] }
        network.denied_domains = ["*.test"]
        env.deny = ["AWS_*"]
        mcp.s = { deny = ["drop_*"], ask = ["put"], mode = "default", env.deny = ["AWS_*"] }
    "#;
    assert_eq!(check("", denials, EVERY, denials), []);
}

#[test]
fn grants_are_added_by_a_request_and_dropped_aloud_from_layers_that_only_narrow() {
    assert_eq!(check("", GRANTS, &[As::Request], GRANTS), []);
    let notes = check("", GRANTS, NARROWING, "");
    assert_eq!(notes.len(), 12, "{notes:#?}");
    assert!(notes.iter().all(|note| note.kind == NoteKind::Dropped && note.message.contains("corral trust")));
}

#[test]
fn a_ceiling_bounds_only_the_grants_that_it_lists() {
    check(GRANTS, "", &[As::Ceiling], GRANTS);
    let nothing = r#"
        permissions = { allow = [], mcp_servers = [] }
        filesystem = { allow_read = [], allow_write = [], toolchains = [], unprotect = [] }
        network = { allowed_domains = [], host_ports = [], publish_ports = [], unix_sockets = [] }
        env.pass = []
    "#;
    let notes = check(
        GRANTS,
        nothing,
        &[As::Ceiling],
        "permissions.mcp_servers = []\nfilesystem = { unprotect = ['**/.envrc'], protect = ['**/.envrc'] }",
    );
    assert_eq!(notes.len(), 15, "{notes:#?}");
    assert_eq!(
        notes[0].to_string(),
        "policy.toml:2: clipped: permissions.allow: `Bash(make *)`, which the ceiling at ceiling.toml does not allow"
    );
}

#[test]
fn a_grant_wider_than_the_ceiling_shrinks_to_it() {
    let lists = |rule, path, host, name| {
        format!(
            "permissions.allow = ['{rule}']\nfilesystem.allow_read = ['{path}']\nnetwork.allowed_domains = ['{host}']\nenv.pass = ['{name}']"
        )
    };
    let wide = lists("Bash(git *)", "/data", "*", "CARGO_*");
    let narrow = lists("Bash(git log *)", "/data/a", "*.a.test:443", "CARGO_HOME");
    check(&wide, &narrow, &[As::Ceiling], &narrow);
    assert_eq!(check(&narrow, &wide, &[As::Ceiling], &narrow), []);
}

#[test]
fn writing_is_no_way_round_a_bound_on_reading_nor_asking_round_a_bound_on_hosts() {
    check("filesystem.allow_write = ['/b']", "filesystem.allow_read = []", &[As::Ceiling], "");
    check("network.unlisted = 'ask'", "network.allowed_domains = []", &[As::Ceiling], "");
    check(
        "network.unlisted = 'ask'",
        "network = { allowed_domains = [], unlisted = 'ask' }",
        &[As::Ceiling],
        "network.unlisted = 'ask'",
    );
}

#[test]
fn a_wildcard_in_a_ceiling_admits_no_address() {
    let granted = "network.allowed_domains = ['a.test', '10.0.0.5']";
    check(granted, "network.allowed_domains = ['*']", &[As::Ceiling], "network.allowed_domains = ['a.test']");
    check(granted, "network.allowed_domains = ['*', '10.0.0.0/8']", &[As::Ceiling], granted);
}

#[test]
fn a_commands_grants_merge_like_the_sessions_and_can_have_a_bound_of_their_own() {
    let bare = "commands.c.rules = ['Bash(gh *)']";
    let granted = format!("{bare}\ncommands.c.env.pass = ['T']\ncommands.c.network.unix_sockets = ['/s']");
    check("", &granted, &[As::Request], &granted);
    assert_eq!(check("", &granted, NARROWING, "").len(), 3);
    let general = "env.pass = []\nnetwork.unix_sockets = []";
    check(&granted, general, &[As::Ceiling], bare);
    check(&granted, &format!("{general}\n{granted}"), &[As::Ceiling], &granted);
    check(&granted, "commands.c.rules = []", &[As::Ceiling], "");
}

#[test]
fn a_request_can_shorten_the_wait_for_a_person_but_not_lengthen_it() {
    let [short, long] = ["'10s'", "'1m'"].map(|time| format!("limits.approval_time = {time}"));
    check(&long, &short, EVERY, &short);
    check(&short, &long, EVERY, &short);
}

#[test]
fn restrictions_are_intersected() {
    let keys = |tools, models, sources| {
        format!("[permissions]\ntools = {tools}\nmodels = {models}\nsetting_sources = {sources}")
    };
    let policy = keys("['Bash', 'Task']", "['claude-*']", "['user', 'local']");
    let second = keys("['Agent', 'Edit']", "['claude-haiku-*', 'other']", "['local', 'project']");
    check(&policy, &second, EVERY, &keys("['Agent']", "['claude-haiku-*']", "['local']"));
    let permissions = merged(&policy, &second, As::Request).policy.permissions;
    assert!(permissions.permits_model("claude-haiku-4") && !permissions.permits_model("other"));
}

#[test]
fn the_lower_limit_wins() {
    let policy = "limits = { memory = '1G', wall_time = '2h', max_budget_usd = 1 }";
    let second = "limits = { memory = '2G', wall_time = '1h', max_turns = 3 }";
    check(policy, second, EVERY, "limits = { memory = '1G', wall_time = '1h', max_turns = 3, max_budget_usd = 1.0 }");
}

#[test]
fn the_stricter_switch_wins_except_where_a_request_has_the_sdks_own() {
    let strict = "permissions.settings_hooks = false\nnetwork.unlisted = 'deny'\nfilesystem = { home = 'ephemeral', workspace = 'overlay' }";
    let loose = "permissions.settings_hooks = true\nnetwork.unlisted = 'ask'\nfilesystem = { home = 'persistent', workspace = 'live' }";
    check(strict, loose, EVERY, strict);
    check(loose, strict, EVERY, strict);
    let sdk = "permissions = { allow_bypass = true, auto_allow_bash = true }";
    check("", sdk, &[As::Request], sdk);
    check("", sdk, &[As::UnderLock, As::Untrusted, As::Ceiling], "");
}

#[test]
fn a_mode_is_granted_by_the_list_or_by_being_stricter() {
    use Mode::*;
    let listed = "allowed_modes = ['default', 'auto']";
    for (policy, second, role, expected) in [
        ("", "mode = 'auto'", As::Request, Auto),
        (listed, "mode = 'acceptEdits'", As::Request, Default),
        ("", "mode = 'bypassPermissions'", As::Request, Default),
        ("", "mode = 'bypassPermissions'\nallow_bypass = true", As::Request, BypassPermissions),
        ("", "mode = 'auto'", As::UnderLock, Default),
        ("", "mode = 'auto'\nallowed_modes = ['auto']", As::UnderLock, Plan),
        (listed, "mode = 'auto'", As::UnderLock, Auto),
        (listed, "mode = 'plan'", As::UnderLock, Plan),
        (listed, "mode = 'auto'", As::Untrusted, Default),
        ("mode = 'auto'", "mode = 'dontAsk'", As::Untrusted, DontAsk),
        ("mode = 'auto'", "allowed_modes = ['plan', 'default']", As::Ceiling, Default),
        ("mode = 'plan'", "allowed_modes = ['auto']", As::Ceiling, Plan),
        ("mode = 'dontAsk'", "allowed_modes = ['plan', 'auto']", As::Request, DontAsk),
        ("mode = 'auto'\nallowed_modes = ['plan', 'auto']", "mode = 'dontAsk'", As::Ceiling, DontAsk),
        ("mode = 'bypassPermissions'\nallow_bypass = true", "allow_bypass = false", As::Ceiling, Default),
    ] {
        let permissions =
            merged(&format!("[permissions]\n{policy}"), &format!("[permissions]\n{second}"), role).policy.permissions;
        assert_eq!(permissions.mode.value, expected, "{policy} / {second} / {role:?}");
        assert!(permissions.allowed_modes.value.contains(&expected));
        assert_eq!(permissions.allowed_modes.value.contains(&BypassPermissions), expected == BypassPermissions);
    }
}

#[test]
fn rules_about_paths_and_hosts_reach_the_sandboxs_lists_with_their_origin() {
    let text = r#"[permissions]
        allow = ["WebFetch(domain:a.test)", "Read(//data/**)", "Edit(~/notes)", "Edit(src/**)", "Read(~/**/*.md)"]
        deny = ["WebFetch(domain:b.test)", "Read(.env)", "Write(/dist)"]"#;
    let Effective { policy: Policy { filesystem, network, .. }, notes } = merged(text, "", As::Request);
    fn shown<T: items::Item>(items: &[T]) -> Vec<String> {
        items.iter().map(|item| format!("{} {}", item.label(), item.origin())).collect()
    }
    assert_eq!(shown(&network.allowed_domains), ["a.test policy.toml:2"]);
    assert_eq!(shown(&filesystem.allow_read), ["/data policy.toml:2"]);
    assert_eq!(shown(&filesystem.allow_write), ["/home/u/notes policy.toml:2"]);
    assert_eq!(shown(&network.denied_domains), ["b.test policy.toml:3"]);
    assert_eq!(shown(&filesystem.deny_read), ["/ws/**/.env policy.toml:3"]);
    assert_eq!(shown(&filesystem.deny_write), ["/ws/dist policy.toml:3"]);
    assert!(matches!(&notes[..], [note] if note.message.contains("whole home")), "{notes:?}");

    let clipped = merged(text, "network.allowed_domains = []\nfilesystem.allow_read = []", As::Ceiling).policy;
    assert!(clipped.network.allowed_domains.is_empty() && clipped.filesystem.allow_read.is_empty());
}

#[test]
fn a_server_that_the_ceiling_defines_replaces_the_users_and_shuts_out_the_others() {
    let policy = "mcp.s = { command = 'mine', env.set.LD_PRELOAD = 'x' }\nmcp.other.command = 'o'";
    let official = "mcp.s = { command = 'official', env.pass = ['TOKEN'] }";
    check(policy, &format!("env.pass = []\n{official}"), &[As::Ceiling], official);
}

#[test]
fn a_remote_server_must_be_on_a_host_that_the_ceiling_allows() {
    let inside = "mcp.a.url = 'https://mcp.corp.test/${TEAM}'";
    let policy = format!("{inside}\nmcp.b.url = 'https://b.test'\nmcp.c.url = '${{BASE}}/mcp'");
    check(&policy, "network.allowed_domains = ['*.corp.test']", &[As::Ceiling], inside);
}

#[test]
fn a_groups_additions_widen_its_members_ceiling() {
    let ceiling = "network.host_ports = [1]\nlimits.tasks = 5
        group.members = { network.host_ports = [2], limits.tasks = 9, env.pass = [] }\ngroup.others.network.host_ports = [3]";
    let expected = "network.host_ports = [1, 2]\nlimits.tasks = 9\nenv.pass = ['A']";
    check("network.host_ports = [1, 2, 3]\nenv.pass = ['A']", ceiling, &[As::Ceiling], expected);
}

#[test]
fn a_denied_variable_is_neither_passed_nor_set() {
    let env = Policy::example("[env]\npass = ['A*']\ndeny = ['AWS_*']\nset = { AWS_X = '1', B = '2' }").env;
    assert!(env.passes("AB") && !env.passes("AWS_KEY") && !env.passes("B"));
    assert_eq!(env.set.keys().collect::<Vec<_>>(), ["B"]);
}

#[test]
fn the_listing_loads_again_as_the_same_policy_and_hides_secrets() {
    let more = r#"
        permissions.deny = [{ rule = "Read(.env)", reason = "é \"quoted\"\n\u001b\u202e" }]
        env.set = { "A.B" = "1", API_TOKEN = "hunter2" }
        limits = { memory = "1536M", cpu = "50%", wall_time = "90m", max_budget_usd = 2 }
        classifier.model = "m"
        mcp."my server" = { url = "https://a.test", headers.Authorization = "Bearer hunter2", deny = ["x"] }
    "#;
    let policy = Policy::example(&format!("{GRANTS}{more}"));
    let listing = policy.to_toml();
    assert!(!listing.contains("hunter2") && !listing.contains(['\u{1b}', '\u{202e}']), "{listing}");
    assert_eq!(Policy::example(&listing).to_toml(), listing);
    assert_eq!(Policy::example(&policy.to_annotated_toml()).digest(), policy.digest());
    assert_ne!(Policy::example(GRANTS).digest(), policy.digest());
}

#[test]
fn a_bad_value_is_refused_at_its_line() {
    for (text, cause) in [
        ("permissions.deny = ['Bash(rm']", "does not end with `)`"),
        ("permissions.mode = 'bypassPermissions'", "allow_bypass = true"),
        ("filesystem.allow_read = ['/a/*.txt']", "is a glob"),
        ("filesystem.deny_read = ['$HOME/.ssh']", "write ~/"),
        ("network.denied_domains = ['https://a.test']", "leave out the scheme"),
        ("env.pass = ['A=b']", "not the name of a variable"),
        ("mcp.s = { command = 'a', url = 'https://a.test' }", "remove one"),
        ("commands.c.rules = ['Read(a)']", "rules about commands"),
        ("mcp.s.deny = ['mcp__s__drop']", "own tool names"),
    ] {
        let error = Stack::example(&format!("\n{text}"), None).resolve().unwrap_err().to_string();
        assert!(error.starts_with("policy.toml:2: ") && error.contains(cause), "{error}");
    }
    let error = crate::policy::Layer::parse("policy.toml", "\nnetwork.host_ports = [0]").unwrap_err().to_string();
    assert!(error.starts_with("policy.toml:2: a port is a number from 1 to 65535"), "{error}");
}
