//! Checks each chain, and holds the logs, the index, the kept policies and a checkpoint against each other.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use serde::Serialize;
use serde_json::Value;

use super::chain::{self, Link};
use super::lines::{Head, Lines};
use super::{Checkpoint, Error, Store, checkpoint, session_of, trail_of};

/// One broken chain tends to break every line after it.
const MOST_PROBLEMS_IN_A_FILE: usize = 10;
const LARGEST_POLICY: u64 = 64 << 20;

#[derive(Debug, Serialize)]
pub struct Problem {
    pub file: String,
    pub line: Option<u64>,
    pub cause: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Findings {
    pub sessions: u64,
    pub records: u64,
    pub pruned: u64,
    /// The sessions that still run, or were killed. Only a checkpoint shows that the tail of one was cut.
    pub unclosed: Vec<String>,
    pub problems: Vec<Problem>,
    /// The last line of each index and of each unclosed log, which together vouch for everything.
    #[serde(skip)]
    pub checkpoint: Vec<Value>,
}

/// What the index says of a session.
#[derive(Clone, Debug, Default)]
pub(super) struct Listing {
    pub uid: u32,
    pub opened: String,
    /// The length and last hash of the log, each time that it was closed.
    pub seals: Vec<(u64, String)>,
    pub pruned: bool,
}

/// A log as it was found.
#[derive(Debug, Default)]
pub(super) struct Found {
    pub end: Link,
    pub last_time: String,
    pub policies: BTreeSet<String>,
    pub is_intact: bool,
}

/// The files that a trail has.
#[derive(Debug, Default)]
pub(super) struct Contents {
    logs: BTreeSet<String>,
    has_policies: bool,
}

/// What is wrong with a trail, besides its logs.
#[derive(Debug)]
pub(super) struct Damage {
    /// The index is broken, or does not list what is there.
    pub index: bool,
    /// The digests of the policies that are edited or missing.
    pub policies: BTreeSet<String>,
}

/// Checks every trail in `store`.
pub fn verify(store: &dyn Store, checkpoint: Checkpoint) -> Result<Findings, Error> {
    let mut verifier = Verifier { store, checkpoint, findings: Findings::default() };
    for (trail, contents) in trails(store)? {
        verifier.trail(&trail, contents, |_, _, _| {});
    }
    let Checkpoint { entries, records } = std::mem::take(&mut verifier.checkpoint);
    for said in entries.into_values().take(MOST_PROBLEMS_IN_A_FILE) {
        let cause = format!("the checkpoint's line that {said} is in no index, so one was cut or rewritten");
        verifier.problem("index", None, cause);
    }
    for session in records.into_keys() {
        verifier.problem(
            &format!("{session}.jsonl"),
            None,
            "the checkpoint has this log, and the trail does not".into(),
        );
    }
    Ok(verifier.findings)
}

/// What is under the prefix of each trail.
pub(super) fn trails(store: &dyn Store) -> Result<BTreeMap<String, Contents>, Error> {
    let mut trails = BTreeMap::<_, Contents>::new();
    for name in store.names().map_err(|cause| Error::Read { path: store.path(""), cause })? {
        let trail = trail_of(&name);
        let session = session_of(&name);
        if let Some(trail) = trail.strip_suffix("policies/") {
            trails.entry(trail.to_owned()).or_default().has_policies = true;
        } else if session.is_some() || name[trail.len()..] == *"index" {
            trails.entry(trail.to_owned()).or_default().logs.extend(session.map(str::to_owned));
        }
    }
    Ok(trails)
}

pub(super) struct Verifier<'a> {
    pub store: &'a dyn Store,
    pub checkpoint: Checkpoint,
    pub findings: Findings,
}

/// A chain while it is being followed.
struct Walk {
    name: String,
    lines: Lines,
    link: Link,
    problems: usize,
}

impl Verifier<'_> {
    fn problem(&mut self, name: &str, line: Option<u64>, cause: String) {
        self.findings.problems.push(Problem { file: self.store.path(name).display().to_string(), line, cause });
    }

    fn begin(&self, name: &str) -> io::Result<Walk> {
        Ok(Walk { name: name.into(), lines: Lines::open(self.store, name)?, link: Link::default(), problems: 0 })
    }

    /// Follows a chain to its present end. `visit` may object to a record.
    fn follow(&mut self, walk: &mut Walk, mut visit: impl FnMut(&Head<'_>) -> Option<String>) {
        loop {
            let (number, line) = match walk.lines.next() {
                Ok(Some(next)) => next,
                Ok(None) => return,
                Err(cause) => return self.problem(&walk.name, None, format!("it cannot be read: {cause}")),
            };
            let cause = match Head::parse(line) {
                Ok(head) => {
                    let broken = break_at(line, &head, &walk.link);
                    let objection = visit(&head);
                    walk.link = Link { seq: head.seq.saturating_add(1), prev: head.hash.into_owned() };
                    broken.or(objection)
                }
                Err(cause) => {
                    walk.link = Link { seq: walk.link.seq.saturating_add(1), prev: String::new() };
                    Some(format!("this is not an audit record: {cause}"))
                }
            };
            walk.problems += usize::from(cause.is_some());
            if let Some(cause) = cause
                && walk.problems <= MOST_PROBLEMS_IN_A_FILE
            {
                self.problem(&walk.name, Some(number), cause);
            }
        }
    }

    /// Reads on in an index.
    fn index(&mut self, walk: &mut Walk, listings: &mut BTreeMap<String, Listing>) -> Option<Value> {
        let mut expected = std::mem::take(&mut self.checkpoint.entries);
        let mut last = None;
        self.follow(walk, |head| {
            expected.remove(&*head.hash);
            last = Some(checkpoint::line(head));
            let listing = listings.entry(head.session.to_string()).or_default();
            if listing.opened.is_empty() {
                listing.uid = head.uid;
                listing.opened = head.time.to_string();
            }
            match &*head.event {
                "closed" | "archived" => listing.seals.push((head.records, head.head.to_string())),
                "pruned" => listing.pruned = true,
                _ => {}
            }
            None
        });
        self.checkpoint.entries = expected;
        last
    }

    /// Checks one trail, while sessions and pruning may go on in it. `visit` is shown each log.
    pub fn trail(&mut self, trail: &str, contents: Contents, mut visit: impl FnMut(&str, &Listing, Found)) -> Damage {
        let Contents { logs: present, has_policies } = contents;
        let name = format!("{trail}index");
        let mut listings = BTreeMap::new();
        let mut index = self.begin(&name);
        let problems_before = self.findings.problems.len();
        let last = index.as_mut().ok().and_then(|walk| self.index(walk, &mut listings));
        let is_index_broken = self.findings.problems.len() > problems_before;
        self.findings.checkpoint.extend(last);
        let sessions: BTreeSet<_> = present.iter().chain(listings.keys()).cloned().collect();

        let mut strays = Vec::new();
        let mut missing = Vec::new();
        let mut policies = BTreeSet::new();
        for session in sessions {
            let listing = listings.get(&session).cloned();
            let is_listed = listing.is_some();
            let listing = listing.unwrap_or_default();
            match self.log(trail, &session, &listing) {
                Ok(mut found) => {
                    // A log is made just before its line in the index.
                    if !is_listed && found.end.seq > 0 {
                        strays.push(session.clone());
                    }
                    found.is_intact &= is_listed;
                    policies.extend(found.policies.iter().cloned());
                    visit(&session, &listing, found);
                }
                Err(cause) => missing.push((session, cause)),
            }
        }

        let problems_before = self.findings.problems.len();
        match &mut index {
            Ok(walk) => {
                self.index(walk, &mut listings);
                // A policy is stored only once its session is in the index.
                if has_policies && listings.is_empty() {
                    self.problem(&name, None, "the index lists no session, but policies were kept for some".into());
                }
            }
            Err(cause) if has_policies || !strays.is_empty() || cause.kind() != io::ErrorKind::NotFound => {
                strays.clear();
                self.problem(&name, None, format!("the index cannot be read, so no log is vouched for: {cause}"));
            }
            Err(_) => {}
        }
        for session in strays.into_iter().filter(|session| !listings.contains_key(session)) {
            let cause = "the index does not list this log, so the log was added or the index was cut";
            self.problem(&format!("{trail}{session}.jsonl"), None, cause.into());
        }
        let is_index_damaged = self.findings.problems.len() > problems_before || is_index_broken;
        for (session, cause) in missing {
            let cause = match listings.get(&session) {
                _ if cause.kind() != io::ErrorKind::NotFound && present.contains(&session) => {
                    format!("it cannot be read: {cause}")
                }
                Some(listing) if listing.pruned => {
                    self.findings.pruned += 1;
                    continue;
                }
                Some(listing) => {
                    format!("this log is missing; the index says that it was opened at {}", listing.opened)
                }
                None => continue,
            };
            self.problem(&format!("{trail}{session}.jsonl"), None, cause);
        }
        policies.retain(|digest| !self.is_policy_intact(trail, digest));
        Damage { index: is_index_damaged, policies }
    }

    fn log(&mut self, trail: &str, session: &str, listing: &Listing) -> io::Result<Found> {
        let name = format!("{trail}{session}.jsonl");
        let problems_before = self.findings.problems.len();
        let mut vouched = self.checkpoint.records.remove(session).unwrap_or_default();
        vouched.sort_unstable();

        let mut walk = self.begin(&name)?;
        let mut found = Found::default();
        let mut last = Vec::new();
        self.follow(&mut walk, |head| {
            if !head.policy_digest.is_empty() && !found.policies.contains(&*head.policy_digest) {
                found.policies.insert(head.policy_digest.to_string());
            }
            found.last_time.replace_range(.., &head.time);
            if listing.seals.is_empty() {
                last = vec![checkpoint::line(head)];
            }
            if head.session != session {
                return Some(format!("this record belongs to session {}", head.session));
            }
            let is_other =
                |(records, hash): &(u64, String)| records.checked_sub(1) == Some(head.seq) && *hash != head.hash;
            let from_here = vouched[vouched.partition_point(|(seq, _)| *seq < head.seq)..].iter();
            let mut given = from_here.take_while(|(seq, _)| *seq == head.seq);
            let witness = if listing.seals.iter().any(is_other) {
                "index"
            } else if given.any(|(_, hash)| chain::decode(&head.hash) != Some(*hash)) {
                "checkpoint"
            } else {
                return None;
            };
            Some(format!("the {witness} has another hash for this record, so the log was rewritten at or before it"))
        });

        let length = walk.link.seq;
        let lines = walk.lines.position.line;
        let sealed = listing.seals.iter().map(|(records, _)| (*records, "index"));
        let mut lengths = sealed.chain(vouched.last().map(|(seq, _)| (seq.saturating_add(1), "checkpoint")));
        // A log whose last lines are out of order has been reported, and was not cut.
        if let Some((records, witness)) = lengths.find(|(records, _)| *records > length.max(lines)) {
            self.problem(
                &name,
                Some(lines + 1),
                format!("the tail was cut: the {witness} counts {records} records, and {lines} are left"),
            );
        } else if let Some((records, _)) =
            listing.seals.last().filter(|(records, _)| length > *records || walk.lines.is_torn())
        {
            self.problem(&name, Some(records.saturating_add(1)), "this was added after the log was closed".into());
        }
        self.findings.sessions += 1;
        self.findings.records += lines;
        if listing.seals.is_empty() {
            self.findings.unclosed.push(session.to_owned());
        }
        self.findings.checkpoint.extend(last);
        Ok(Found { end: walk.link, is_intact: self.findings.problems.len() == problems_before, ..found })
    }

    fn is_policy_intact(&mut self, trail: &str, digest: &str) -> bool {
        let name = format!("{trail}policies/{digest}.toml");
        let mut text = Vec::new();
        match self.store.open(&name).and_then(|file| file.take(LARGEST_POLICY).read_to_end(&mut text)) {
            Ok(_) if chain::sha256(&text) == digest => return true,
            Ok(_) => self.problem(&name, None, "this policy was edited: it does not have its digest".into()),
            Err(cause) => {
                self.problem(&name, None, format!("records name this policy, and it cannot be read: {cause}"))
            }
        }
        false
    }
}

/// Why `line` does not stand where `expected` says.
fn break_at(line: &[u8], head: &Head<'_>, expected: &Link) -> Option<String> {
    if line.ends_with(b"\r") {
        Some("its line ending was changed to CRLF; copy the file again as binary".into())
    } else if !chain::is_sealed(line, &head.hash) {
        Some("this record was edited: it does not have its hash".into())
    } else if head.seq > expected.seq {
        Some(format!(
            "record {} should be here, and this is record {}: records were removed or reordered",
            expected.seq, head.seq
        ))
    } else if head.seq < expected.seq {
        Some(format!(
            "record {} should be here, and this is record {}: records were reordered or repeated",
            expected.seq, head.seq
        ))
    } else if head.prev != expected.prev && !expected.prev.is_empty() {
        Some("this record does not follow the one before it, so one of the two was replaced".into())
    } else {
        None
    }
}
