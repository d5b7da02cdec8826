//! Keeps what a person has allowed in this project for good.

use super::{Error, Session};
use crate::audit::{Event, NoticeKind};
use crate::claude::layers::Remembered;

impl Session {
    /// They count from the next call, as far as the ceiling admits them.
    pub fn remember_rules(&self, rules: &[String]) -> Result<(), Error> {
        let remembered = Remembered::of(self.places());
        for rule in rules {
            let message = format!("{rule} is allowed in this project from now on");
            self.record(&Event::Notice { kind: NoticeKind::Grant, message })?;
            remembered.add("permissions.allow", rule.as_str().into())?;
        }
        Ok(())
    }
}
