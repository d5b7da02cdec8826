//! Compiles the table of system calls into seccomp filters.

mod table;

use std::collections::BTreeMap;
use std::io;
use std::num::TryFromIntError;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch, sock_filter,
};
use syscalls::Sysno;

use self::table::{ALLOWED, BROKERED, Brokered, DEBUGGING, REFUSED, When};
use crate::broker::{CHANGING_FLAGS, LOCKER_FLAG, STAGING_NUMBERS};
use crate::sys::notify::Listener;

/// What the filter that goes by number does with a call.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Allow,
    Fail(libc::c_int),
    Broker(Brokered),
}

/// The filter that refuses mounts, among much else, by each call's number.
pub(super) struct Rest(BTreeMap<i64, Answer>);

/// Which calls of `open` go to the broker although they only read.
#[derive(Clone, Copy, Default)]
pub(super) struct Reads {
    /// Those that have no flag at all, as git's of its index.
    pub of_index: bool,
    /// Those that have [`LOCKER_FLAG`].
    pub in_locker: bool,
}

fn own_number(name: &str) -> Option<i64> {
    name.parse::<Sysno>().ok().map(|call| call.id().into())
}

/// Filters this process and all that it starts, as far as that leaves it able to build a sandbox.
pub(super) fn install_first() -> Result<Rest, seccompiler::Error> {
    let (rest, by_arguments) = filters(std::env::consts::ARCH.try_into()?, own_number)?;
    seccompiler::apply_filter(&by_arguments).map(|()| rest)
}

pub(super) fn may_be_brokered(call: &str) -> bool {
    call == "ptrace" || BROKERED.iter().any(|(names, _)| names.split_whitespace().any(|name| name == call))
}

/// Whether the calling thread can have a listener. If so, it has one for the rest of its life.
pub(super) fn try_listener() -> io::Result<()> {
    Listener::install(&[give(libc::SECCOMP_RET_ALLOW)]).map(drop)
}

impl Rest {
    pub fn install(self) -> Result<(), seccompiler::Error> {
        seccompiler::apply_filter(&self.compile(Reads::default())?)
    }

    pub fn install_with_listener(self, reads: Reads) -> io::Result<Listener> {
        Listener::install(&self.with_broker(own_number).compile(reads).map_err(io::Error::other)?)
    }

    /// This needs the listener.
    pub fn with_debuggers(mut self) -> Self {
        self.0.extend(DEBUGGING.split_whitespace().filter_map(own_number).map(|number| (number, Answer::Allow)));
        self.0.extend(own_number("ptrace").map(|number| (number, Answer::Broker(Brokered::Attaching))));
        self
    }

    fn with_broker(mut self, number: impl Fn(&str) -> Option<i64>) -> Self {
        for (names, when) in BROKERED {
            self.0.extend(names.split_whitespace().filter_map(&number).map(|number| (number, Answer::Broker(*when))));
        }
        self
    }

    /// A binary search among the runs of numbers that share an answer. The kernel compiles a filter and runs it for every
    /// number when it is installed, which takes over a millisecond with seccompiler's five instructions a number.
    fn compile(&self, reads: Reads) -> Result<BpfProgram, BackendError> {
        let highest = self.0.last_key_value().map_or(0, |(number, _)| *number);
        let mut runs = Vec::<Run>::new();
        let mut answers = BpfProgram::new();
        let mut starts = Vec::<(Answer, usize)>::new();
        for number in 0..=highest + 1 {
            let answer = self.0.get(&number).copied().unwrap_or(Answer::Fail(libc::ENOSYS));
            let start = match starts.iter().find(|(known, _)| *known == answer) {
                Some((_, start)) => *start,
                None => {
                    let start = answers.len();
                    starts.push((answer, start));
                    answers.extend(answer.instructions(reads));
                    start
                }
            };
            if runs.last().is_none_or(|run| run.answer != start) {
                runs.push(Run { first: number as u32, answer: start });
            }
        }
        // The number is the first field of `seccomp_data`.
        let mut program = vec![load(0)];
        search(&runs, runs.len(), &mut program).map_err(|_| BackendError::FilterTooLarge(runs.len()))?;
        program.extend(answers);
        Ok(program)
    }
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn give(action: u32) -> sock_filter {
    sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: action }
}

/// Skips `jt` instructions if the test holds, and `jf` if not.
fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (libc::BPF_JMP | test | libc::BPF_K) as u16, jt, jf, k }
}

impl Answer {
    fn instructions(self, reads: Reads) -> BpfProgram {
        let argument = |index: u8| load(16 + 8 * u32::from(index));
        let allow = give(libc::SECCOMP_RET_ALLOW);
        let notify = give(libc::SECCOMP_RET_USER_NOTIF);
        match self {
            Self::Allow => vec![allow],
            Self::Fail(errno) => vec![give(libc::SECCOMP_RET_ERRNO | errno as u32)],
            Self::Broker(Brokered::Absent) => Self::Fail(libc::ENOSYS).instructions(reads),
            Self::Broker(Brokered::Always) => vec![notify],
            Self::Broker(Brokered::Opening(flags)) => {
                let wanted = if reads.in_locker { CHANGING_FLAGS | LOCKER_FLAG } else { CHANGING_FLAGS };
                let changes = jump(libc::BPF_JSET, wanted as u32, 2, 0);
                let has_no_flag = jump(libc::BPF_JEQ, 0, u8::from(reads.of_index), 0);
                vec![argument(flags), changes, has_no_flag, allow, notify]
            }
            Self::Broker(Brokered::Attaching) => {
                let is = |request, skipped| jump(libc::BPF_JEQ, request, skipped, 0);
                let [trace_me, attach, seize] = [libc::PTRACE_TRACEME, libc::PTRACE_ATTACH, libc::PTRACE_SEIZE];
                vec![argument(0), is(trace_me as _, 3), is(attach as _, 2), is(seize as _, 1), allow, notify]
            }
            Self::Broker(Brokered::OnStagedFile) => {
                let is_above = jump(libc::BPF_JGE, STAGING_NUMBERS.end as u32, 1, 0);
                let is_within = jump(libc::BPF_JGE, STAGING_NUMBERS.start as u32, 1, 0);
                vec![argument(0), is_above, is_within, allow, notify]
            }
        }
    }
}

/// One filter goes by a call's number, and one by its architecture and arguments. The kernel runs both, and a failure wins.
fn filters(arch: TargetArch, number: impl Fn(&str) -> Option<i64>) -> Result<(Rest, BpfProgram), BackendError> {
    let numbers = |names: &'static str| names.split_whitespace().filter_map(&number);
    let allowed = ALLOWED.iter().flat_map(|names| numbers(names));
    let mut answers: BTreeMap<_, _> = allowed.map(|number| (number, Answer::Allow)).collect();
    let mut conditional = BTreeMap::new();
    for refusal in REFUSED {
        let rules = rules(&refusal.when)?;
        for number in numbers(refusal.calls) {
            if rules.is_empty() {
                answers.insert(number, Answer::Fail(libc::EPERM));
            } else {
                answers.insert(number, Answer::Allow);
                conditional.insert(number, rules.clone());
            }
        }
    }
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    Ok((Rest(answers), SeccompFilter::new(conditional, SeccompAction::Allow, refuse, arch)?.try_into()?))
}

/// The numbers from `first` to the next run's, and where among the filter's answers theirs starts.
struct Run {
    first: u32,
    answer: usize,
}

/// Appends the tests that tell `runs` apart, which are one fewer than those. The answers start at `answers`.
fn search(runs: &[Run], answers: usize, program: &mut BpfProgram) -> Result<(), TryFromIntError> {
    let (low, high) = runs.split_at(runs.len() / 2);
    if low.is_empty() {
        return Ok(());
    }
    let next = program.len() + 1;
    let distance = |half: &[Run], to_tests| match half {
        [run] => u8::try_from(answers + run.answer - next),
        _ => u8::try_from(to_tests),
    };
    program.push(jump(libc::BPF_JGE, high[0].first, distance(high, low.len() - 1)?, distance(low, 0)?));
    search(low, answers, program).and_then(|()| search(high, answers, program))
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
    use std::collections::{HashMap, HashSet};

    use super::*;

    fn names() -> impl Iterator<Item = &'static str> {
        ALLOWED.iter().copied().chain(REFUSED.iter().map(|refusal| refusal.calls)).flat_map(str::split_whitespace)
    }

    /// Runs a filter as the kernel would, for the few instructions that ours have.
    fn run(filter: &BpfProgram, call: [u32; 16]) -> u32 {
        let mut at = 0;
        let mut held = 0;
        loop {
            let step = &filter[at];
            let jump = |taken| usize::from(if taken { step.jt } else { step.jf });
            at += 1;
            match step.code {
                0x20 => held = call[step.k as usize / 4],
                0x54 => held &= step.k,
                0x05 => at += step.k as usize,
                0x15 => at += jump(held == step.k),
                0x35 => at += jump(held >= step.k),
                0x45 => at += jump(held & step.k != 0),
                0x06 => return step.k,
                code => panic!("unknown instruction {code:#x}"),
            }
        }
    }

    #[test]
    fn the_filters_of_both_architectures_do_what_the_table_says() {
        const AUDIT_ARCH_I386: u32 = 0x4000_0003;
        const X32: u32 = 0x4000_0000;
        let x86_64: HashMap<_, i64> =
            syscalls::x86_64::Sysno::iter().map(|call| (call.name(), call.id().into())).collect();
        let aarch64 = syscalls::aarch64::Sysno::iter().map(|call| (call.name(), call.id().into())).collect();
        let [allow, eperm, enosys] = [
            libc::SECCOMP_RET_ALLOW,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
            libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
        ];
        for (arch, mark, known) in
            [(TargetArch::x86_64, 0xc000_003e, x86_64), (TargetArch::aarch64, 0xc000_00b7, aarch64)]
        {
            let (rest, by_arguments) = filters(arch, |name| known.get(name).copied()).unwrap();
            let filters = [rest.compile(Reads::default()).unwrap(), by_arguments];
            let brokered = rest.with_broker(|name| known.get(name).copied());
            for (of_index, in_locker) in [(false, false), (true, false), (false, true)] {
                let filter = brokered.compile(Reads { of_index, in_locker }).unwrap();
                let asks = |name, first: i32, third: i32| {
                    let call =
                        [known[name] as u32, mark, 0, 0, first as u32, 0, 0, 0, third as u32, 0, 0, 0, 0, 0, 0, 0];
                    run(&filter, call) == libc::SECCOMP_RET_USER_NOTIF
                };
                assert!(
                    [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC]
                        .iter()
                        .all(|flag| asks("openat", 0, *flag))
                );
                assert!(!asks("openat", 0, libc::O_CLOEXEC | libc::O_DIRECTORY) && !asks("write", 0, 0));
                assert_eq!([asks("openat", 0, 0), asks("openat", 0, LOCKER_FLAG)], [of_index, in_locker]);
                assert!(asks("fchmod", 0, 0) && asks("renameat2", 0, 0) && asks("bind", 0, 0));
                assert!((-200..2000).all(|number| asks("close", number, 0) == STAGING_NUMBERS.contains(&number)));
            }
            let verdict = |mark, number, first, second| {
                let call = [number, mark, 0, 0, first, 0, second, 0, 0, 0, 0, 0, 0, 0, 0, 0];
                filters.iter().map(|filter| run(filter, call)).min_by_key(|action| *action as i32).unwrap()
            };
            let of = |name, first, second| verdict(mark, known[name] as u32, first, second);
            let always = REFUSED.iter().filter(|refusal| matches!(refusal.when, When::Always));
            for name in
                always.flat_map(|refusal| refusal.calls.split_whitespace()).filter(|name| known.contains_key(name))
            {
                assert_eq!(of(name, 0, 0), eperm, "{name}");
            }
            assert_eq!(
                [of("read", 0, 0), of("clone", libc::SIGCHLD as u32, 0), of("socket", 2, 0), of("ioctl", 0, 0)],
                [allow; 4]
            );
            assert_eq!(
                [of("clone", libc::CLONE_NEWUSER as u32, 0), of("socket", 40, 0), of("ioctl", 0, 0x5412)],
                [eperm; 3]
            );
            assert_eq!([of("clone3", 0, 0), verdict(mark, 9999, 0, 0)], [enosys; 2]);
            let listed: HashSet<_> = names().filter_map(|name| known.get(name)).map(|number| *number as u32).collect();
            assert!((0..600).all(|number| (verdict(mark, number, 0, 0) != enosys) == listed.contains(&number)));
            let allowed = ALLOWED.iter().flat_map(|names| names.split_whitespace());
            assert!(allowed.filter(|name| known.contains_key(name)).all(|name| of(name, 0, 0) == allow));
            assert!((0..600).all(|number| verdict(mark, X32 | number, 0, 0) == enosys));
            assert_eq!(verdict(AUDIT_ARCH_I386, 0, 0, 0), libc::SECCOMP_RET_KILL_PROCESS);
        }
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
        for name in BROKERED.iter().flat_map(|(names, _)| names.split_whitespace()) {
            assert!(seen.contains(name), "{name} is brokered, and not allowed");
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
        let manual = include_str!("../../../../docs/system-calls.md");
        for refusal in REFUSED {
            let calls: Vec<_> = refusal.calls.split_whitespace().map(|name| format!("`{name}`")).collect();
            let row = format!("| {} | {} |", calls.join(", "), refusal.reason);
            assert!(manual.contains(&row), "missing row: {row}");
        }
    }
}
