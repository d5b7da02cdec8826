//! Reads records back, one line at a time.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use jiff::Timestamp;

use super::lines::{Head, Lines, Position};
use super::mentions::{WantedFile, hosts_named_by};
use super::record::{self, Body, Stamp};
use super::store::copies;
use super::totals::Sieve;
use super::{Error, Event, SessionStart, Store, session_of};

/// Says whether a name is wanted.
pub type NameTest = Box<dyn Fn(&str) -> bool + Send>;

/// Which records to read. The default is all of them.
#[derive(Default)]
pub struct Filter {
    /// A name or a uid.
    pub user: Option<String>,
    pub machine: Option<NameTest>,
    /// The start of an id.
    pub sessions: Vec<String>,
    pub tool: Option<NameTest>,
    /// Part of a rule.
    pub rule: Option<String>,
    pub decision: Option<String>,
    /// The name of an event.
    pub event: Option<String>,
    /// What went to such a host, and refused calls that name one.
    pub host: Option<NameTest>,
    /// Changes to this file or below this directory, refused ones, and refused calls that name it. A relative path starts at each session's
    /// workspace, or leads into it from above.
    pub file: Option<PathBuf>,
    /// Only what [`super::Totals`] adds up.
    pub counted: bool,
    /// Only decisions on calls and connections.
    pub decided: bool,
    /// With `decided`, also what goes ahead without such a record: each session's start and end, and its use of the model.
    pub with_admitted: bool,
    /// Only what was refused or moved aside.
    pub denied: bool,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Filter {
    fn wants_session(&self, session: &str) -> bool {
        self.sessions.is_empty() || self.sessions.iter().any(|prefix| session.starts_with(prefix))
    }

    fn wants_user(&self, name: &str, uid: u32) -> bool {
        self.user.as_ref().is_none_or(|user| user == name || user.parse() == Ok(uid))
    }

    /// Then a session counts if it has such a record, whatever that adds.
    fn picks_records(&self) -> bool {
        let Self { tool, rule, decision, event, host, file, .. } = self;
        tool.is_some() || rule.is_some() || decision.is_some() || event.is_some() || host.is_some() || file.is_some()
    }

    fn wants(&self, head: &Head<'_>) -> bool {
        let time = || head.time.parse::<Timestamp>().ok();
        let is_refused_call = head.event == "decision" && head.decision == "deny";
        let is_admitted = ["session_start", "usage", "result", "session_end"].contains(&&*head.event);
        (!self.denied || head.decision == "deny" || head.kind == "quarantine")
            && (!self.decided || !head.decision.is_empty() || (self.with_admitted && is_admitted))
            && self.decision.as_ref().is_none_or(|decision| *decision == head.decision)
            && self.event.as_ref().is_none_or(|event| *event == head.event)
            && self.host.as_ref().is_none_or(|host| is_refused_call || (!head.host.is_empty() && host(&head.host)))
            && (self.file.is_none() || is_refused_call || head.event == "changed" || head.event == "file")
            && self.tool.as_ref().is_none_or(|tool| !head.tool_name.is_empty() && tool(&head.tool_name))
            && self.rule.as_ref().is_none_or(|part| head.rule.as_ref().is_some_and(|rule| rule.contains(part)))
            && self.since.is_none_or(|since| time().is_none_or(|time| time >= since))
            && self.until.is_none_or(|until| time().is_none_or(|time| time < until))
    }

    /// Also puts the changed paths that are wanted ahead of the others, since tables show the first.
    fn wants_body(&self, body: &mut Body, start: &SessionStart) -> bool {
        if let (Some(is_wanted), Body::Known(Event::Decision(call))) = (&self.host, &*body)
            && !hosts_named_by(call).iter().any(|host| is_wanted(host))
        {
            return false;
        }
        let Some(file) = self.file.as_ref().map(|file| WantedFile::new(file, start)) else { return true };
        match body {
            Body::Known(Event::Decision(call)) => file.is_named_by(call, start),
            Body::Known(Event::Changed { paths, .. }) => {
                paths.sort_by_key(|path| !file.matches(path));
                paths.first().is_some_and(|path| file.matches(path))
            }
            _ => body.fields().path.is_some_and(|path| file.matches(path)),
        }
    }
}

/// A record that a filter let through.
pub struct Entry {
    /// As it was stored, with any fields that a later version added.
    pub line: String,
    pub stamp: Stamp,
    pub body: Body,
    /// The first record of its session, which names the user, the workspace and the policy. Empty if it is lost.
    pub start: Rc<SessionStart>,
}

/// Yields records session by session, oldest session first. A malformed line is an error, and reading goes on after it.
pub struct Reader<'a> {
    store: &'a dyn Store,
    filter: Filter,
    /// The logs still to be read, last first.
    pending: Vec<String>,
    current: Option<Log>,
    /// Where each log that has been seen goes on, unless nothing more can come of it.
    seen: HashMap<String, Option<Position>>,
}

struct Log {
    name: String,
    lines: Lines,
    sieve: Option<Sieve>,
    start: Rc<SessionStart>,
    ended: bool,
}

impl<'a> Reader<'a> {
    pub fn new(store: &'a dyn Store, filter: Filter) -> Result<Self, Error> {
        let mut reader = Self { store, filter, pending: Vec::new(), current: None, seen: HashMap::new() };
        reader.refresh().map(|()| reader)
    }

    /// Once the reader has run dry, makes it yield what has been written since.
    pub fn refresh(&mut self) -> Result<(), Error> {
        let mut logs = self.store.names().map_err(|cause| Error::Read { path: self.store.path(""), cause })?;
        logs.retain(|name| session_of(name).is_some_and(|session| self.filter.wants_session(session)));
        for copy in copies(self.store, &logs) {
            self.seen.entry(copy).or_default();
        }
        logs.retain(|name| self.seen.get(name).is_none_or(Option::is_some));
        logs.sort_by_cached_key(|name| {
            let started =
                || Some(Head::parse(Lines::open(self.store, name).ok()?.next().ok()??.1).ok()?.time.into_owned());
            std::cmp::Reverse((started(), name.clone()))
        });
        self.pending = logs;
        Ok(())
    }

    fn open(&mut self, name: &str) -> io::Result<Option<Log>> {
        let position = self.seen.get(name).copied().flatten().unwrap_or_default();
        let mut lines = match Lines::open(self.store, name) {
            // It has been pruned since it was listed.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            lines => lines?,
        };
        let Some((_, first)) = lines.next()? else { return Ok(None) };
        let mut start = SessionStart::default();
        if let Ok((stamp, body)) = record::parse(first) {
            if let Body::Known(Event::SessionStart(stored)) = body {
                start = *stored;
            }
            let is_on_machine = self.filter.machine.as_ref().is_none_or(|machine| machine(&start.machine));
            if !is_on_machine || !self.filter.wants_user(&start.user, stamp.uid) {
                self.seen.insert(name.to_owned(), None);
                return Ok(None);
            }
        }
        let mut lines = lines.widened();
        lines.go_to(position)?;
        let sieve = (self.filter.counted && !self.filter.picks_records()).then(Sieve::new);
        Ok(Some(Log { name: name.to_owned(), lines, sieve, start: start.into(), ended: false }))
    }

    fn give_up(&mut self, name: String, cause: io::Error) -> Error {
        let path = self.store.path(&name);
        self.seen.insert(name, None);
        Error::Read { path, cause }
    }
}

impl Log {
    /// The next wanted record, or why the next line is none.
    fn next(&mut self, filter: &Filter) -> io::Result<Option<Result<Entry, String>>> {
        while let Some((_, line)) = self.lines.next()? {
            if self.sieve.as_ref().is_some_and(|sieve| !sieve.passes(line)) {
                continue;
            }
            let head = match Head::parse(line) {
                Ok(head) => head,
                Err(cause) => return Ok(Some(Err(cause))),
            };
            self.ended = head.event == "session_end";
            if filter.wants(&head) {
                let mut body = match Body::parse(line) {
                    Ok(body) => body,
                    Err(cause) => return Ok(Some(Err(cause.to_string()))),
                };
                if !filter.wants_body(&mut body, &self.start) {
                    continue;
                }
                let line = String::from_utf8_lossy(line).trim_end().to_owned();
                return Ok(Some(Ok(Entry { line, stamp: head.into_stamp(), body, start: self.start.clone() })));
            }
        }
        Ok(None)
    }
}

impl Iterator for Reader<'_> {
    type Item = Result<Entry, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Some(mut log) = self.current.take() else {
                let name = self.pending.pop()?;
                match self.open(&name) {
                    Ok(log) => self.current = log,
                    Err(cause) => return Some(Err(self.give_up(name, cause))),
                }
                continue;
            };
            match log.next(&self.filter) {
                Ok(Some(entry)) => {
                    let line = log.lines.position.line;
                    let entry =
                        entry.map_err(|cause| Error::Malformed { path: self.store.path(&log.name), line, cause });
                    self.current = Some(log);
                    return Some(entry);
                }
                Ok(None) => {
                    let position = if log.ended { None } else { Some(log.lines.position) };
                    self.seen.insert(log.name, position);
                }
                Err(cause) => return Some(Err(self.give_up(log.name, cause))),
            }
        }
    }
}
