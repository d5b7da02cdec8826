//! A supervisor's connection to its daemon, which may be restarted or hang at any moment.
//!
//! One message is on its way at a time. Waiting for its receipt blocks the supervisor's only thread, so that happens
//! once for each hang: until the daemon has answered again, every call fails at once.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::mpsc;

use super::backlog::Backlog;
use super::{Error, Receipt, Report, Ticket};
use crate::audit::{Event, NoticeKind, Redactor};
use crate::channel::{Channel, exactly};

/// The longest that one call holds up signals and time limits.
const PATIENCE: Duration = Duration::from_secs(3);

/// The message whose receipt has not come yet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sent {
    Ticket,
    FirstOfBacklog,
    Other,
}

pub struct Remote {
    ticket: Ticket,
    orders: mpsc::UnboundedSender<Channel>,
    link: Option<Channel>,
    unanswered: Option<Sent>,
    is_hung: bool,
    /// How many records the log had at the latest receipt.
    records: u64,
    /// The daemon went away while it held the first of the backlog, which it may have written.
    is_in_doubt: bool,
    /// The same for an event whose effect has been refused since, for want of a receipt.
    has_abandoned_event: bool,
}

impl Remote {
    pub fn new(ticket: Ticket, orders: mpsc::UnboundedSender<Channel>) -> Self {
        Self {
            ticket,
            orders,
            link: None,
            unanswered: None,
            is_hung: false,
            records: 0,
            is_in_doubt: false,
            has_abandoned_event: false,
        }
    }

    /// Connects, if need be, and writes the backlog.
    pub fn catch_up(&mut self, backlog: &mut Backlog) -> Result<(), Error> {
        self.catch_up_by(Instant::now() + PATIENCE, backlog)
    }

    /// Writes the backlog, and then `report`.
    pub fn report(&mut self, report: &Report, backlog: &mut Backlog) -> Result<Vec<OwnedFd>, Error> {
        let deadline = Instant::now() + PATIENCE;
        self.catch_up_by(deadline, backlog)?;
        self.send(report, Sent::Other)?;
        let received = self.receive(deadline);
        // Its effect is refused now. A daemon writes nothing that it finds on a closed connection, but it may have begun.
        if matches!(report, Report::Event(_)) && matches!(received, Err(Error::Hung | Error::Unreachable(_))) {
            self.has_abandoned_event = true;
            self.disconnect();
        }
        received
    }

    /// Has the daemon write the log to its disk, without waiting for that.
    pub fn start_sync(&mut self, backlog: &mut Backlog) -> Result<(), Error> {
        if self.unanswered.is_some() && !self.has_news() {
            return Ok(());
        }
        self.catch_up(backlog)?;
        self.send(&Report::Sync, Sent::Other)
    }

    fn catch_up_by(&mut self, deadline: Instant, backlog: &mut Backlog) -> Result<(), Error> {
        let mut has_connected = false;
        loop {
            if let Some(sent) = self.unanswered {
                match self.complete(sent, deadline, backlog) {
                    // That was an earlier daemon, or one that wants a new connection.
                    Err(Error::Unreachable(_)) if !has_connected => {}
                    completed => completed?,
                }
            } else if self.link.is_none() || self.has_news() {
                // The daemon never speaks unasked, so anything to read is the end of the connection.
                if has_connected {
                    return Err(io::Error::from(io::ErrorKind::ConnectionReset).into());
                }
                self.disconnect();
                self.link = Some(Channel::connect_at_once(&self.ticket.socket)?);
                self.send(&self.ticket.clone(), Sent::Ticket)?;
                has_connected = true;
            } else if let Some(report) = backlog.first() {
                self.send(report, Sent::FirstOfBacklog)?;
            } else {
                return Ok(());
            }
        }
    }

    /// Takes the receipt for `sent`, and does what follows from it.
    fn complete(&mut self, sent: Sent, deadline: Instant, backlog: &mut Backlog) -> Result<(), Error> {
        let records_before = self.records;
        match (sent, self.receive(deadline)) {
            (Sent::Ticket, Ok(descriptors)) => {
                if std::mem::take(&mut self.is_in_doubt) && self.records > records_before {
                    backlog.remove_first();
                }
                if std::mem::take(&mut self.has_abandoned_event) && self.records > records_before {
                    backlog.push_first(withdrawal(records_before));
                }
                let [orders] = exactly(descriptors)?;
                let _ = self.orders.send(orders.into());
            }
            (Sent::Ticket, Err(refusal @ Error::Daemon(_))) => {
                self.disconnect();
                return Err(refusal);
            }
            (Sent::FirstOfBacklog, Ok(_)) => backlog.remove_first(),
            // Nobody waits for it any more.
            (Sent::Other, Ok(_) | Err(Error::Daemon(_))) => {}
            (_, Err(error)) => return Err(error),
        }
        Ok(())
    }

    fn send(&mut self, message: &impl Serialize, sent: Sent) -> Result<(), Error> {
        let link = self.link.as_ref().ok_or(io::Error::from(io::ErrorKind::NotConnected))?;
        if let Err(cause) = link.send(message, &[]) {
            self.disconnect();
            return Err(cause.into());
        }
        self.unanswered = Some(sent);
        Ok(())
    }

    fn receive(&mut self, deadline: Instant) -> Result<Vec<OwnedFd>, Error> {
        let link = self.link.as_ref().ok_or(io::Error::from(io::ErrorKind::NotConnected))?;
        self.is_hung = !link.has_news_by(if self.is_hung { Instant::now() } else { deadline });
        if self.is_hung {
            return Err(Error::Hung);
        }
        match link.receive::<Receipt>() {
            Ok(Some((receipt, descriptors))) => {
                self.unanswered = None;
                self.records = receipt.map_err(Error::Daemon)?;
                Ok(descriptors)
            }
            ended => {
                self.disconnect();
                Err(ended.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()).into())
            }
        }
    }

    fn has_news(&self) -> bool {
        self.link.as_ref().is_some_and(Channel::has_news)
    }

    fn disconnect(&mut self) {
        self.link = None;
        if self.unanswered.take() == Some(Sent::FirstOfBacklog) {
            self.is_in_doubt = true;
        }
    }
}

/// Says that the record with the number `seq` had no effect.
fn withdrawal(seq: u64) -> Report {
    let message =
        format!("record {seq} is withdrawn: the daemon did not confirm it in time, so what it allows was refused");
    Report::Event(Redactor::default().prepare(&Event::Notice { kind: NoticeKind::Protocol, message }))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use serde_json::{Value, json};

    use super::*;
    use crate::channel::listen;

    fn event(name: &str) -> Report {
        Report::Event(serde_json::Map::from_iter([("event".to_owned(), name.into())]))
    }

    /// What a daemon does with the event `allow`.
    #[derive(Clone, Copy, PartialEq)]
    enum Fault {
        WritesAndHangs,
        WritesAndDies,
        DiesAtOnce,
    }

    /// Serves two connections, and returns its log.
    fn daemon(listener: &OwnedFd, fault: Fault) -> Vec<Value> {
        rustix::io::ioctl_fionbio(listener, false).unwrap();
        let mut log = Vec::new();
        for _ in 0..2 {
            let link = Channel::from(rustix::net::accept(listener).unwrap());
            link.receive::<Ticket>().unwrap();
            let (_, orders) = Channel::pair().unwrap();
            link.send(&Receipt::Ok(log.len() as u64), &[orders.as_fd()]).unwrap();
            while let Some((Report::Event(record), _)) = link.receive::<Report>().unwrap() {
                let is_faulty = record["event"] == "allow";
                if !is_faulty || fault != Fault::DiesAtOnce {
                    log.push(record.get("message").unwrap_or(&record["event"]).clone());
                }
                if !is_faulty {
                    link.send(&Receipt::Ok(log.len() as u64), &[]).unwrap();
                } else if fault != Fault::WritesAndHangs {
                    break;
                }
            }
        }
        log
    }

    #[test]
    fn a_record_that_was_written_without_a_receipt_is_withdrawn() {
        let withdrawn = "record 1 is withdrawn: the daemon did not confirm it in time, so what it allows was refused";
        for (fault, expected) in [
            (Fault::WritesAndHangs, json!(["start", "allow", withdrawn, "deny"])),
            (Fault::WritesAndDies, json!(["start", "allow", withdrawn, "deny"])),
            (Fault::DiesAtOnce, json!(["start", "deny"])),
        ] {
            let directory = tempfile::tempdir().unwrap();
            let socket = directory.path().join("daemon");
            let listener = listen(&socket).unwrap();
            let daemon = std::thread::spawn(move || daemon(&listener, fault));
            let mut remote = Remote::new(Ticket { socket, ..Ticket::default() }, mpsc::unbounded_channel().0);
            let mut backlog = Backlog::default();
            remote.report(&event("start"), &mut backlog).unwrap();
            remote.report(&event("allow"), &mut backlog).unwrap_err();
            backlog.push(event("deny"));
            while let Err(error) = remote.catch_up(&mut backlog) {
                assert!(matches!(error, Error::Hung), "{error}");
            }
            drop(remote);
            assert_eq!(json!(daemon.join().unwrap()), expected);
        }
    }
}
