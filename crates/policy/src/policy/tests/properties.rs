//! Seeded random stacks: no request or workspace file widens past a lock or a ceiling.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::policy::document::Document;
use crate::policy::values::{At, granted_path};
use crate::policy::*;
use crate::rule::{Effect, Host, HostPattern, Rule, Wildcard};

const RULES: &[&str] = &[
    "'Bash'",
    "'Bash(git *)'",
    "'Bash(git log *)'",
    "'Read(//d/**)'",
    "'Edit(//d/a)'",
    "'WebFetch(domain:*.a.test)'",
    "'mcp__s'",
];
const PATHS: &[&str] = &["'/d'", "'/d/a'", "'/d/b'", "'~/e'", "'./f'", "'/'"];
const HOSTS: &[&str] =
    &["'*'", "'*.a.test'", "'x.a.test'", "'x.a.test:443'", "'b.test'", "'10.0.0.5'", "'10.0.0.0/24'"];
const NAMES: &[&str] = &["'*'", "'A*'", "'AB'", "'C'"];
const MODES: &[&str] = &["'plan'", "'dontAsk'", "'default'", "'acceptEdits'", "'auto'", "'bypassPermissions'"];
const FLAGS: &[&str] = &["true", "false"];

const LISTS: &[(&str, &[&str])] = &[
    ("permissions.allow", RULES),
    ("permissions.ask", RULES),
    ("permissions.ask_other", RULES),
    ("permissions.deny", RULES),
    ("permissions.additional_directories", PATHS),
    ("permissions.allowed_modes", MODES),
    ("permissions.tools", &["'Bash'", "'Read'", "'Edit'"]),
    ("permissions.models", NAMES),
    ("permissions.mcp_servers", &["'s'", "'t'"]),
    ("permissions.approvers", &["'client'", "'bus'"]),
    ("filesystem.allow_read", PATHS),
    ("filesystem.allow_write", PATHS),
    ("filesystem.deny_read", PATHS),
    ("filesystem.unprotect", &["'**/.envrc'", "'./'"]),
    ("filesystem.toolchains", &["'git'", "'rust'"]),
    ("network.allowed_domains", HOSTS),
    ("network.denied_domains", HOSTS),
    ("network.host_ports", &["1", "2"]),
    ("network.unix_sockets", PATHS),
    ("env.pass", NAMES),
    ("env.deny", NAMES),
];

const SIBLING_LISTS: &[(&str, &[&str])] = &[
    ("mcp.s.network.allowed_domains", HOSTS),
    ("mcp.s.filesystem.allow_write", PATHS),
    ("mcp.s.env.pass", NAMES),
    ("mcp.s.allow", NAMES),
    ("mcp.s.network.unix_sockets", PATHS),
    ("commands.c.rules", &["'Bash(git *)'", "'Bash(git log *)'"]),
    ("commands.c.network.allowed_domains", HOSTS),
    ("commands.c.network.unix_sockets", PATHS),
    ("commands.c.filesystem.allow_write", PATHS),
    ("commands.c.env.pass", NAMES),
];

const VALUES: &[(&str, &[&str])] = &[
    ("permissions.mode", MODES),
    ("permissions.allow_bypass", FLAGS),
    ("permissions.auto_allow_bash", FLAGS),
    ("permissions.settings_hooks", FLAGS),
    ("filesystem.home", &["'persistent'", "'ephemeral'"]),
    ("network.unlisted", &["'ask'", "'deny'"]),
    ("limits.max_turns", &["1", "5", "9"]),
    ("limits.approval_time", &["'1s'", "'1h'"]),
    ("mcp.s.mode", &["'default'", "'auto'"]),
];

const DEFINITIONS: &[(&str, &[&str])] =
    &[("mcp.s.command", NAMES), ("env.set.AB", NAMES), ("classifier.model", NAMES), ("locked", FLAGS)];

/// A policy file in which about a third of the keys are set.
fn file(
    lists: &[&[(&'static str, &'static [&'static str])]],
    values: &[&[(&'static str, &'static [&'static str])]],
) -> BoxedStrategy<String> {
    let list = |(key, items): (&'static str, &'static [&'static str])| {
        subsequence(items, 0..=items.len().min(3))
            .prop_map(move |items| format!("{key} = [{}]\n", items.join(", ")))
            .boxed()
    };
    let value = |(key, choices): (&'static str, &'static [&'static str])| {
        select(choices).prop_map(move |choice| format!("{key} = {choice}\n")).boxed()
    };
    let lines = lists.concat().into_iter().map(list).chain(values.concat().into_iter().map(value));
    let lines: Vec<_> = lines.map(|line| proptest::option::weighted(0.35, line)).collect();
    lines.prop_map(|lines| lines.into_iter().flatten().collect()).boxed()
}

fn any_layer() -> BoxedStrategy<String> {
    file(&[LISTS, SIBLING_LISTS], &[VALUES, DEFINITIONS])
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
    let admits_server =
        ceiling.permissions.mcp_servers.as_ref().is_none_or(|at| at.value.iter().any(|name| name == "s"));
    assert!(admits_server || server.is_none_or(|server| server.transport.is_none()));
}

proptest! {
    #![proptest_config(crate::seeded(600))]

    #[test]
    fn an_untrusted_file_widens_nothing(
        policy in valid_policy(), workspace in any_layer(), ceiling in proptest::option::of(file(&[LISTS], &[VALUES])),
    ) {
        let own = resolved(&policy, ceiling.as_deref(), "", "", false);
        prop_assert_eq!(excess(&resolved(&policy, ceiling.as_deref(), "", &workspace, false), &own), [""; 0]);
    }

    #[test]
    fn nothing_widens_a_locked_policy(policy in valid_policy(), request in any_layer(), workspace in any_layer()) {
        let policy = format!("locked = true\n{}", policy.replace("locked = ", "# "));
        let (own, asked) = (resolved(&policy, None, "", "", true), resolved(&policy, None, &request, &workspace, true));
        let mut changes = excess(&asked, &own);
        // The one thing that a request may raise is the mode, to one that the policy lists.
        if own.permissions.allowed_modes.value.iter().any(|listed| asked.permissions.mode.value.is_within(*listed)) {
            changes.retain(|change| !change.starts_with("permissions.mode"));
        }
        prop_assert_eq!(changes, [""; 0]);
    }

    #[test]
    fn nothing_passes_the_ceiling(
        policy in valid_policy(), request in any_layer(), workspace in any_layer(), ceiling in file(&[LISTS], &[VALUES]),
    ) {
        let clipped = resolved(&policy, Some(&ceiling), &request, &workspace, true);
        assert_within(&clipped, &Layer::parse("ceiling", &ceiling).unwrap().document);
        prop_assert_eq!(excess(&clipped, &resolved(&policy, None, &request, &workspace, true)), [""; 0]);
    }
}
