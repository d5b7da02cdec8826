//! What has happened, and is not in the log yet.

use std::collections::VecDeque;

use super::Report;

const MOST_REPORTS: usize = 10_000;
const MOST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Backlog {
    reports: VecDeque<Report>,
    bytes: usize,
}

impl Backlog {
    pub fn push(&mut self, report: Report) {
        self.bytes += report.weight();
        self.reports.push_back(report);
    }

    /// Puts `report` before all the others.
    pub fn push_first(&mut self, report: Report) {
        self.bytes += report.weight();
        self.reports.push_front(report);
    }

    pub fn first(&self) -> Option<&Report> {
        self.reports.front()
    }

    pub fn remove_first(&mut self) {
        if let Some(report) = self.reports.pop_front() {
            self.bytes -= report.weight();
        }
    }

    pub fn is_overfull(&self) -> bool {
        self.reports.len() > MOST_REPORTS || self.bytes > MOST_BYTES
    }
}
