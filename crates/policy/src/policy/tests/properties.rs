//! Seeded random stacks: no request or workspace file widens past a lock or a ceiling.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::policy::ceiling::{SiblingBounds, with_implied_bounds};
use crate::policy::document::*;
use crate::policy::items::Reader;
use crate::policy::keys::Section;
use crate::policy::keys::laws::{NAMES, Samples};
use crate::policy::values::{At, granted_path};
use crate::policy::*;
use crate::rule::{Effect, Host, HostPattern, Rule, Wildcard};

type Keys = Vec<(String, Samples)>;

fn keys_of<S: Section>(table: &str) -> Keys {
    S::KEYS.iter().map(|key| (format!("{table}.{}", key.name), (key.laws.samples)())).collect()
}

/// The table's keys for the session's own sandbox.
fn session_keys() -> Keys {
    [
        keys_of::<PermissionKeys>("permissions"),
        keys_of::<FilesystemKeys>("filesystem"),
        keys_of::<NetworkKeys>("network"),
        keys_of::<GitKeys>("git"),
        keys_of::<EnvKeys>("env"),
        keys_of::<LimitKeys>("limits"),
    ]
    .concat()
}

/// The table's keys under a server or a command.
fn sibling_keys(table: &str) -> Keys {
    [
        keys_of::<EnvKeys>(&format!("{table}.env")),
        keys_of::<SiblingNetworkKeys>(&format!("{table}.network")),
        keys_of::<SiblingFilesystemKeys>(&format!("{table}.filesystem")),
    ]
    .concat()
}

const SERVER_MODE: (&str, Samples) = ("mcp.s.mode", Samples::OneOf(&["'default'", "'auto'"]));

/// The keys that are not in the table.
const OTHER_KEYS: [(&str, Samples); 7] = [
    SERVER_MODE,
    (
        "credentials.t",
        Samples::Definitions(&["{ hosts = ['x.a.test'], env = 'AB' }", "{ hosts = ['*'], command = ['c'] }"]),
    ),
    ("mcp.s.allow", Samples::ListOf(NAMES)),
    ("commands.c.rules", Samples::ListOf(&["'Bash(git *)'", "'Bash(git log *)'"])),
    ("mcp.s.command", Samples::Definitions(NAMES)),
    ("classifier.model", Samples::Definitions(NAMES)),
    ("locked", Samples::OneOf(&["true", "false"])),
];

/// A policy file in which about a third of the keys are set.
fn file(keys: Keys) -> BoxedStrategy<String> {
    let mut lines = Vec::new();
    for (key, samples) in keys {
        let line = match samples {
            Samples::ListOf(items) => subsequence(items, 0..=items.len().min(3))
                .prop_map(move |items| format!("{key} = [{}]\n", items.join(", ")))
                .boxed(),
            Samples::OneOf(choices) | Samples::Definitions(choices) => {
                select(choices).prop_map(move |choice| format!("{key} = {choice}\n")).boxed()
            }
        };
        lines.push(proptest::option::weighted(0.35, line));
    }
    lines.prop_map(|lines| lines.into_iter().flatten().collect()).boxed()
}

fn any_layer() -> BoxedStrategy<String> {
    let others = OTHER_KEYS.map(|(key, samples)| (key.to_owned(), samples)).to_vec();
    file([session_keys(), sibling_keys("mcp.s"), sibling_keys("commands.c"), others].concat())
}

/// A ceiling that only bounds, and defines nothing itself.
fn bounding_ceiling() -> BoxedStrategy<String> {
    let mut keys = session_keys();
    keys.retain(|(_, samples)| !matches!(samples, Samples::Definitions(_)));
    keys.push((SERVER_MODE.0.to_owned(), SERVER_MODE.1));
    file(keys)
}

fn valid_policy() -> impl Strategy<Value = String> {
    any_layer().prop_filter("bypass needs its switch", |text| Stack::example(text, None).resolve().is_ok())
}

fn resolved(policy: &str, ceiling: Option<&str>, request: &str, workspace: &str, trusted: bool) -> Policy {
    let mut stack = Stack::example(policy, ceiling);
    stack.push_workspace(Layer::parse("workspace", workspace).unwrap(), trusted);
    stack.push_request(Layer::parse("request", request).unwrap());
    stack.resolve().unwrap().policy
}

/// How `wider` exceeds `own`, apart from the modes that are no looser than one that `own` allows.
fn excess(wider: &Policy, own: &Policy) -> Vec<String> {
    let is_allowed = |mode: &Mode| own.permissions.allowed_modes.value.iter().any(|allowed| mode.is_within(*allowed));
    let mut changes = wider.widenings(own);
    if wider.permissions.allowed_modes.value.iter().all(is_allowed) {
        changes.retain(|change| change.key != "permissions.allowed_modes");
    }
    changes.iter().map(ToString::to_string).collect()
}

/// Checks `policy` against the ceiling's own text, by what it lets through rather than by how it was clipped.
fn assert_within(policy: &Policy, ceiling: &Document) {
    let Policy { permissions, filesystem, network, anchors, .. } = policy;
    let server = policy.mcp.get("s");
    let commands = policy.commands.values().map(|command| &command.grants);
    let siblings: Vec<_> = server.map(|server| &server.grants).into_iter().chain(commands).collect();
    let texts = |list: &Option<Vec<At<String>>>| list.iter().flatten().map(|at| at.value.clone()).collect::<Vec<_>>();
    if ceiling.network.allowed_domains.is_some() {
        let bound: Vec<_> =
            texts(&ceiling.network.allowed_domains).iter().map(|text| HostPattern::parse(text).unwrap()).collect();
        let hosts = ["x.a.test", "y.a.test", "b.test", "c.test", "10.0.0.5", "10.0.0.6"];
        for (host, port) in hosts.into_iter().flat_map(|host| [(host, 80), (host, 443)]) {
            let host = Host::parse(host).unwrap();
            let mut granted =
                network.allowed_domains.iter().chain(siblings.iter().flat_map(|grants| &grants.allowed_domains));
            let reaches = |pattern: &HostPattern| {
                pattern.matches(&host, port) && (pattern.is_exact() || !matches!(host, Host::Ip(_)))
            };
            assert!(!granted.any(|grant| reaches(&grant.value)) || bound.iter().any(reaches));
            // A ceiling from before the later keys binds those too.
            if ceiling.network.fetch_domains.is_none() && ceiling.network.allow_requests.is_none() {
                let lent = policy.credentials.values().flat_map(|credential| &credential.hosts);
                let others = siblings.iter().flat_map(|grants| &grants.fetch_domains).chain(lent).map(|it| &it.value);
                assert!(!network.granted_hosts().chain(others).any(reaches) || bound.iter().any(reaches));
            }
        }
        assert!(
            network.unlisted.value == Unlisted::Deny
                || ceiling.network.unlisted.as_ref().is_some_and(|at| at.value == Unlisted::Ask)
        );
    }
    let is_under = |path: &Path, roots: &[String]| {
        path.starts_with(&anchors.workspace)
            || roots.iter().any(|root| path.starts_with(granted_path(root, anchors).unwrap()))
    };
    let writable =
        [texts(&ceiling.filesystem.allow_write), texts(&ceiling.permissions.additional_directories)].concat();
    let readable = [texts(&ceiling.filesystem.allow_read), writable.clone()].concat();
    let written = filesystem
        .allow_write
        .iter()
        .chain(&permissions.additional_directories)
        .chain(siblings.iter().flat_map(|grants| &grants.allow_write));
    assert!(ceiling.filesystem.allow_write.is_none() || written.clone().all(|grant| is_under(&grant.value, &writable)));
    assert!(
        ceiling.filesystem.allow_read.is_none()
            || written.chain(&filesystem.allow_read).all(|grant| is_under(&grant.value, &readable))
    );
    if ceiling.network.unix_sockets.is_some() {
        let bound = texts(&ceiling.network.unix_sockets);
        let mut sockets = network.unix_sockets.iter().chain(siblings.iter().flat_map(|grants| &grants.unix_sockets));
        let is_listed = |path: &Path| bound.iter().any(|root| path.starts_with(granted_path(root, anchors).unwrap()));
        assert!(sockets.all(|socket| is_listed(&socket.value)));
    }

    for name in ["AB", "AX", "C", "D"] {
        let lists = |list| texts(list).iter().any(|pattern| Wildcard::new(pattern).matches(name));
        let passed = policy.env.passes(name) || siblings.iter().any(|grants| grants.env.passes(name));
        assert!(!passed || (!lists(&ceiling.env.deny) && (ceiling.env.pass.is_none() || lists(&ceiling.env.pass))));
        let models = ceiling.permissions.models.as_ref();
        assert!(
            !permissions.permits_model(name)
                || models.is_none_or(|at| at.value.iter().any(|pattern| Wildcard::new(pattern).matches(name)))
        );
    }
    let rule = |text: &str| Rule::parse(text, anchors).unwrap();
    if let Some(bound) = &ceiling.permissions.allow {
        let is_listed = |entry: &RuleEntry| {
            bound.iter().any(|at| rule(&at.value.rule).covers(Effect::Allow, &entry.rule, Effect::Allow))
        };
        assert!(permissions.allow.iter().all(is_listed));
    }
    for (written, held) in
        [(&ceiling.permissions.deny, &permissions.deny), (&ceiling.permissions.ask_other, &permissions.ask_other)]
    {
        assert!(written.iter().flatten().all(|at| held.iter().any(|entry| entry.rule == rule(&at.value.rule))));
    }
    let waits = policy.limits.approval_time.as_ref().map(|limit| limit.value);
    assert!(ceiling.limits.approval_time.as_ref().is_none_or(|at| waits.unwrap() <= at.value.0));
    if let Some(bound) = &ceiling.permissions.allowed_modes {
        let is_listed = |mode: &Mode| *mode == Mode::Plan || bound.value.iter().any(|listed| mode.is_within(*listed));
        assert!(permissions.allowed_modes.value.iter().chain([&permissions.mode.value]).all(is_listed));
    }
    let forbids = |switch: &Option<At<bool>>| switch.as_ref().is_some_and(|at| !at.value);
    assert!(
        !forbids(&ceiling.permissions.allow_bypass)
            || !permissions.allowed_modes.value.contains(&Mode::BypassPermissions)
    );
    assert!(!forbids(&ceiling.permissions.auto_allow_bash) || !permissions.auto_allow_bash.value);
    assert!(
        ceiling
            .limits
            .max_turns
            .as_ref()
            .is_none_or(|at| policy.limits.max_turns.as_ref().unwrap().value <= at.value.get())
    );
    let admits_server = ceiling
        .permissions
        .mcp_servers
        .as_ref()
        .is_none_or(|at| at.value.iter().any(|name| Wildcard::new(name).matches("s")));
    assert!(admits_server || server.is_none_or(|server| server.transport.is_none()));
}

/// The keys of one section in which `after` exceeds the ceiling, or is wider than `before`.
fn faults<S: Section>(table: &str, read: Reader<'_>, ceiling: &S, before: &S::Held, after: &S::Held) -> Vec<String> {
    let mut faults = Vec::new();
    for key in S::KEYS {
        if !(key.laws.obeys)(read, before, ceiling) || !(key.laws.obeys)(read, after, ceiling) {
            faults.push(format!("{table}.{} exceeds the ceiling", key.name));
        }
        if !(key.laws.is_no_wider)(before, after) {
            faults.push(format!("{table}.{} was widened", key.name));
        }
    }
    faults
}

/// The same for every key of the table.
fn all_faults(ceiling: &Layer, before: &Policy, after: &Policy) -> Vec<String> {
    let read = Reader { text: &ceiling.text, anchors: &after.anchors };
    let ceiling = with_implied_bounds(&ceiling.document);
    let mut found = vec![
        faults("permissions", read, &ceiling.permissions, &before.permissions, &after.permissions),
        faults("filesystem", read, &ceiling.filesystem, &before.filesystem, &after.filesystem),
        faults("network", read, &ceiling.network, &before.network, &after.network),
        faults("git", read, &ceiling.git, &before.git, &after.git),
        faults("env", read, &ceiling.env, &before.env, &after.env),
        faults("limits", read, &ceiling.limits, &before.limits, &after.limits),
    ];
    let CommandKeys { env, network, filesystem, .. } = &CommandKeys::default();
    let bounds = SiblingBounds::new(GrantKeys { env, network, filesystem }, &ceiling);
    // A sandbox that did not exist had no grants, and the ceiling's denials.
    let mut absent = Grants::default();
    absent.env.deny = read.variables(&ceiling.env.deny).unwrap();
    let siblings = [before, after].map(|policy| {
        [policy.mcp.get("s").map(|server| &server.grants), policy.commands.get("c").map(|command| &command.grants)]
    });
    for (index, table) in ["mcp.s", "commands.c"].into_iter().enumerate() {
        let [before, after] = siblings.map(|grants| grants[index].unwrap_or(&absent));
        found.push(faults(&format!("{table}.env"), read, &bounds.env, &before.env, &after.env));
        found.push(faults(&format!("{table}.network"), read, &bounds.network, before, after));
        found.push(faults(&format!("{table}.filesystem"), read, &bounds.filesystem, before, after));
    }
    found.concat()
}

#[test]
fn each_order_in_the_table_names_keys_that_exist_and_has_a_place_for_new_ones() {
    fn check<S: Section>() {
        for order in [S::ORDER.merge, S::ORDER.clip, S::ORDER.diff, S::ORDER.show] {
            let names = order.split_ascii_whitespace();
            let unknown: Vec<_> = names.filter(|name| S::KEYS.iter().all(|key| key.name != *name)).collect();
            assert_eq!(unknown, [".."], "{order}");
        }
    }
    check::<PermissionKeys>();
    check::<FilesystemKeys>();
    check::<NetworkKeys>();
    check::<GitKeys>();
    check::<EnvKeys>();
    check::<LimitKeys>();
    check::<SiblingNetworkKeys>();
    check::<SiblingFilesystemKeys>();
}

proptest! {
    #![proptest_config(crate::seeded(600))]

    #[test]
    fn no_key_exceeds_the_ceiling_or_is_widened_by_an_untrusted_file(
        policy in valid_policy(), request in any_layer(), untrusted in any_layer(), ceiling in file(session_keys()),
    ) {
        let mut stack = Stack::example(&policy, Some(&ceiling));
        stack.push_request(Layer::parse("request", &request).unwrap());
        let before = stack.resolve().unwrap().policy;
        stack.push_workspace(Layer::parse("untrusted", &untrusted).unwrap(), false);
        let after = stack.resolve().unwrap().policy;
        prop_assert_eq!(all_faults(&Layer::parse("ceiling", &ceiling).unwrap(), &before, &after), [""; 0]);
    }

    #[test]
    fn an_untrusted_file_widens_nothing(
        policy in valid_policy(), workspace in any_layer(), ceiling in proptest::option::of(bounding_ceiling()),
    ) {
        let own = resolved(&policy, ceiling.as_deref(), "", "", false);
        prop_assert_eq!(excess(&resolved(&policy, ceiling.as_deref(), "", &workspace, false), &own), [""; 0]);
    }

    #[test]
    fn nothing_widens_a_locked_policy(policy in valid_policy(), request in any_layer(), workspace in any_layer()) {
        let policy = format!("locked = true\n{}", policy.replace("locked = ", "# "));
        let own = resolved(&policy, None, "", "", true);
        let asked = resolved(&policy, None, &request, &workspace, true);
        let mut changes = excess(&asked, &own);
        // The one thing that a request may raise is the mode, to one that the policy lists.
        if own.permissions.allowed_modes.value.iter().any(|listed| asked.permissions.mode.value.is_within(*listed)) {
            changes.retain(|change| !change.starts_with("permissions.mode"));
        }
        prop_assert_eq!(changes, [""; 0]);
    }

    #[test]
    fn nothing_passes_the_ceiling(
        policy in valid_policy(), request in any_layer(), workspace in any_layer(), ceiling in bounding_ceiling(),
    ) {
        let clipped = resolved(&policy, Some(&ceiling), &request, &workspace, true);
        assert_within(&clipped, &Layer::parse("ceiling", &ceiling).unwrap().document);
        prop_assert_eq!(excess(&clipped, &resolved(&policy, None, &request, &workspace, true)), [""; 0]);
    }
}
