//! Compiles the table of system calls into seccomp filters.

mod table;

use std::collections::{BTreeMap, HashMap};

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use syscalls::Sysno;

use self::table::{ALLOWED, REFUSED, When};

/// Filters this process and all that it starts.
pub(super) fn install() -> Result<(), seccompiler::Error> {
    filters()?.iter().try_for_each(|filter| seccompiler::apply_filter(filter))
}

/// A filter has one action for all its matches, so there are two. The kernel runs both, and a failure wins.
fn filters() -> Result<[BpfProgram; 2], BackendError> {
    let known: HashMap<&str, i64> = Sysno::iter().map(|call| (call.name(), call.id().into())).collect();
    let numbers = |names: &'static str| names.split_whitespace().filter_map(|name| known.get(name).copied());

    let mut refused = BTreeMap::new();
    for refusal in REFUSED {
        let rules = rules(&refusal.when)?;
        refused.extend(numbers(refusal.calls).map(|number| (number, rules.clone())));
    }
    let listed = ALLOWED.iter().flat_map(|names| numbers(names)).chain(refused.keys().copied());
    let listed = listed.map(|number| (number, Vec::new())).collect();

    let arch = std::env::consts::ARCH.try_into()?;
    let fail = |errno: libc::c_int| SeccompAction::Errno(errno as u32);
    Ok([
        SeccompFilter::new(listed, fail(libc::ENOSYS), SeccompAction::Allow, arch)?.try_into()?,
        SeccompFilter::new(refused, SeccompAction::Allow, fail(libc::EPERM), arch)?.try_into()?,
    ])
}

/// A call matches if it meets every condition of any one rule, or if there is no rule.
fn rules(when: &When) -> Result<Vec<SeccompRule>, BackendError> {
    let condition = |index, operator, value| SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value);
    let alone = |index, operator, value| SeccompRule::new(vec![condition(index, operator, value)?]);
    match *when {
        When::Always => Ok(Vec::new()),
        When::AnyFlag(index, flags) => {
            flags.iter().map(|&flag| alone(index, SeccompCmpOp::MaskedEq(flag as u64), flag as u64)).collect()
        }
        When::OneOf(index, values) => {
            values.iter().map(|&value| alone(index, SeccompCmpOp::Eq, value.into())).collect()
        }
        When::NoneOf(index, values) => {
            let conditions = values.iter().map(|&value| condition(index, SeccompCmpOp::Ne, value.into()));
            Ok(vec![SeccompRule::new(conditions.collect::<Result<_, _>>()?)?])
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn names() -> impl Iterator<Item = &'static str> {
        ALLOWED.iter().copied().chain(REFUSED.iter().map(|refusal| refusal.calls)).flat_map(str::split_whitespace)
    }

    #[test]
    fn every_name_is_a_system_call_and_is_listed_once() {
        let mut seen = HashSet::new();
        for name in names() {
            let known =
                name.parse::<syscalls::x86_64::Sysno>().is_ok() || name.parse::<syscalls::aarch64::Sysno>().is_ok();
            assert!(known, "{name} is not a system call");
            assert!(seen.insert(name), "{name} is listed twice");
        }
    }

    #[test]
    fn aarch64_spells_no_listed_call_in_a_way_that_the_table_lacks() {
        let listed: HashSet<_> = names().collect();
        let unlisted = syscalls::aarch64::Sysno::iter()
            .map(|call| call.name())
            .filter(|name| !listed.contains(name) && name.parse::<syscalls::x86_64::Sysno>().is_err())
            // Numbers that only 32-bit architectures use.
            .filter(|name| !name.ends_with("time64"));
        assert_eq!(unlisted.collect::<Vec<_>>(), Vec::<&str>::new());
    }

    #[test]
    fn the_manual_gives_every_refusal_with_its_reason() {
        let manual = include_str!("../../../docs/system-calls.md");
        for refusal in REFUSED {
            let calls: Vec<_> = refusal.calls.split_whitespace().map(|name| format!("`{name}`")).collect();
            let row = format!("| {} | {} |", calls.join(", "), refusal.reason);
            assert!(manual.contains(&row), "missing row: {row}");
        }
    }
}
