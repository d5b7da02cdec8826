//! What a list of grants or denials can hold.

use std::path::PathBuf;

use serde::Serialize;

use super::clipping::Clip;
use crate::policy::choices::Toolchain;
use crate::policy::error::Error;
use crate::policy::items::{Item, Reader, RuleEntry};
use crate::policy::origin::Sourced;
use crate::policy::ports::PortRange;
use crate::policy::values::{List, RuleText, check_path};
use crate::rule::{Anchors, Effect, HostPattern, PathPattern, RequestPattern, Rule, exceptions};

/// The type of a list's entries.
pub trait ListType {
    /// An entry in a file.
    type Written: Clone;
    /// An entry in the effective policy.
    type Item: Item;

    fn read(read: Reader<'_>, list: &List<Self::Written>) -> Result<Vec<Self::Item>, Error>;

    /// Makes each entry stand by itself, so that the list can be joined with another.
    fn detach(_list: &mut List<Self::Written>) {}

    /// The entry as a listing writes it.
    fn shown(item: &Self::Item) -> impl Serialize {
        item.label()
    }

    /// Makes the entry's path absolute, if it has one.
    fn anchor(_entry: &mut Self::Written, _anchors: &Anchors) {}

    /// Whether, as a denial, `wider` is known to stop everything that `item` stops.
    fn covers(wider: &Self::Item, item: &Self::Item) -> bool {
        wider.includes(item)
    }

    /// Keeps the grants inside a ceiling's `bound`, if it sets one.
    fn clip(clip: &mut Clip<'_>, key: &str, grants: &mut Vec<Self::Item>, bound: Option<&[Self::Item]>) {
        if let Some(bound) = bound {
            clip.list(key, grants, bound);
        }
    }
}

/// Rules that approve calls.
pub struct AllowRules;

impl ListType for AllowRules {
    type Written = RuleText;
    type Item = RuleEntry;

    fn read(read: Reader<'_>, list: &List<RuleText>) -> Result<Vec<Self::Item>, Error> {
        read_rules(read, list)
    }

    fn detach(list: &mut List<RuleText>) {
        hand_out_exceptions(list);
    }

    fn shown(entry: &RuleEntry) -> impl Serialize {
        RuleText::from(entry)
    }

    fn anchor(rule: &mut RuleText, anchors: &Anchors) {
        anchor_rule(rule, Effect::Allow, anchors);
    }
}

/// Rules that make calls wait for a person.
pub type AskRules = RestrictingRules<false>;
/// Rules that stop calls.
pub type DenyRules = RestrictingRules<true>;

pub struct RestrictingRules<const DENIES: bool>;

impl<const DENIES: bool> ListType for RestrictingRules<DENIES> {
    type Written = RuleText;
    type Item = RuleEntry;

    fn read(read: Reader<'_>, list: &List<RuleText>) -> Result<Vec<Self::Item>, Error> {
        read_rules(read, list)
    }

    fn detach(list: &mut List<RuleText>) {
        hand_out_exceptions(list);
    }

    fn shown(entry: &RuleEntry) -> impl Serialize {
        RuleText::from(entry)
    }

    fn anchor(rule: &mut RuleText, anchors: &Anchors) {
        anchor_rule(rule, Effect::Deny, anchors);
    }

    fn covers(wider: &RuleEntry, entry: &RuleEntry) -> bool {
        let effect = if DENIES { Effect::Deny } else { Effect::Ask };
        wider.rule.covers(effect, &entry.rule, effect)
    }
}

/// Files and whole trees.
pub struct Paths;

impl ListType for Paths {
    type Written = String;
    type Item = Sourced<PathBuf>;

    fn read(read: Reader<'_>, list: &List<String>) -> Result<Vec<Self::Item>, Error> {
        read.paths(list)
    }

    fn anchor(path: &mut String, anchors: &Anchors) {
        anchor_path(path, anchors);
    }
}

/// Paths that may be globs.
pub struct Patterns;

impl ListType for Patterns {
    type Written = String;
    type Item = Sourced<PathPattern>;

    fn read(read: Reader<'_>, list: &List<String>) -> Result<Vec<Self::Item>, Error> {
        read.patterns(list)
    }

    fn anchor(path: &mut String, anchors: &Anchors) {
        anchor_path(path, anchors);
    }
}

/// Host names, wildcards, addresses and blocks.
pub struct Hosts;

impl ListType for Hosts {
    type Written = String;
    type Item = Sourced<HostPattern>;

    fn read(read: Reader<'_>, list: &List<String>) -> Result<Vec<Self::Item>, Error> {
        read.hosts(list)
    }

    fn clip(clip: &mut Clip<'_>, key: &str, grants: &mut Vec<Self::Item>, bound: Option<&[Self::Item]>) {
        clip_hosts(clip, key, grants, bound, |grant| &grant.value);
    }
}

/// A wildcard never reaches a local address, so as a bound it does not admit a grant of one.
pub fn clip_hosts<T: Item>(
    clip: &mut Clip<'_>,
    key: &str,
    grants: &mut Vec<T>,
    bound: Option<&[T]>,
    hosts: fn(&T) -> &HostPattern,
) {
    let mut addresses: Vec<_> = grants.extract_if(.., |grant| hosts(grant).is_address()).collect();
    if let Some(bound) = bound {
        let exact: Vec<_> = bound.iter().filter(|wider| hosts(wider).is_exact()).cloned().collect();
        clip.list(key, &mut addresses, &exact);
        clip.list(key, grants, bound);
    }
    // Under any ceiling the addresses come last, and stored digests depend on that order.
    grants.extend(addresses);
}

/// HTTP requests, by method, host and path.
pub struct Requests;

impl ListType for Requests {
    type Written = String;
    type Item = Sourced<RequestPattern>;

    fn read(read: Reader<'_>, list: &List<String>) -> Result<Vec<Self::Item>, Error> {
        read.requests(list)
    }

    fn clip(clip: &mut Clip<'_>, key: &str, grants: &mut Vec<Self::Item>, bound: Option<&[Self::Item]>) {
        clip_hosts(clip, key, grants, bound, |grant| grant.value.hosts());
    }
}

/// Names of branches, in which `*` stands for any text.
pub struct Branches;

impl ListType for Branches {
    type Written = String;
    type Item = Sourced<String>;

    fn read(read: Reader<'_>, list: &List<String>) -> Result<Vec<Self::Item>, Error> {
        read.branches(list)
    }
}

/// TCP ports.
pub struct Ports;

impl ListType for Ports {
    type Written = PortRange;
    type Item = Sourced<PortRange>;

    fn read(read: Reader<'_>, list: &List<PortRange>) -> Result<Vec<Self::Item>, Error> {
        read.ports(list)
    }

    fn shown(port: &Self::Item) -> impl Serialize {
        port.value
    }
}

/// Names of environment variables, in which `*` stands for any text.
pub struct Variables;

impl ListType for Variables {
    type Written = String;
    type Item = Sourced<String>;

    fn read(read: Reader<'_>, list: &List<String>) -> Result<Vec<Self::Item>, Error> {
        read.variables(list)
    }
}

/// Presets that show a toolchain.
pub struct Toolchains;

impl ListType for Toolchains {
    type Written = Toolchain;
    type Item = Sourced<Toolchain>;

    fn read(read: Reader<'_>, list: &List<Toolchain>) -> Result<Vec<Self::Item>, Error> {
        read.toolchains(list)
    }
}

fn anchor_path(path: &mut String, anchors: &Anchors) {
    // One that is malformed stays as it is, so that the error quotes it.
    if check_path(path).is_ok() {
        *path = PathPattern::from_plain(path, anchors).to_string();
    }
}

fn read_rules(read: Reader<'_>, list: &List<RuleText>) -> Result<Vec<RuleEntry>, Error> {
    if !list.iter().flatten().any(|entry| exceptions::as_exception(&entry.value.rule).is_some()) {
        return read.rules(list);
    }
    let mut list = list.clone();
    hand_out_exceptions(&mut list);
    read.rules(&list)
}

/// Replaces each exception by a clause in the earlier rules of its tool.
fn hand_out_exceptions(list: &mut List<RuleText>) {
    /// Each is copied into every earlier rule. A further one is left as a rule that never matches, and is warned of.
    const MOST: usize = 64;
    let Some(list) = list else { return };
    let mut count = 0;
    for entry in std::mem::take(list) {
        let Some((tool, path)) = exceptions::as_exception(&entry.value.rule).filter(|_| count < MOST) else {
            list.push(entry);
            continue;
        };
        count += 1;
        for earlier in list.iter_mut().map(|earlier| &mut earlier.value.rule) {
            if earlier.split_once('(').is_some_and(|(name, _)| name.trim() == tool) {
                *earlier = exceptions::with_exception(earlier, path);
            }
        }
    }
}

fn anchor_rule(entry: &mut RuleText, effect: Effect, anchors: &Anchors) {
    let anchored = |path: &str| {
        let rule = Rule::parse(&format!("Read({path})"), anchors).ok();
        rule.and_then(|rule| Some(format!("/{}", rule.path(Effect::Allow)?.1))).unwrap_or(path.into())
    };
    if let Some((tool, path)) = exceptions::as_exception(&entry.rule) {
        entry.rule = format!("{tool}(!{})", anchored(path));
        return;
    }
    let written = std::mem::take(&mut entry.rule);
    let (base, paths) = exceptions::split(&written);
    entry.rule = base.into();
    anchor_base(entry, effect, anchors);
    for path in paths {
        entry.rule = exceptions::with_exception(&entry.rule, &anchored(path));
    }
}

fn anchor_base(entry: &mut RuleText, effect: Effect, anchors: &Anchors) {
    // One with a second reading, such as `$HOME/x`, would lose that.
    if let Ok(rule) = Rule::parse(&entry.rule, anchors)
        && rule.readings(effect).count() == 1
        && let Some((_, pattern)) = rule.path(effect)
        && let Some((tool, _)) = entry.rule.split_once('(')
    {
        entry.rule = format!("{tool}(/{pattern})");
    }
}
