//! Passes a daemon's prompts and control requests to the relay.

use std::rc::Rc;

use serde_json::Value;

use super::super::super::orders::{Steer, Steering};
use super::driver::Relay;

pub fn through(relay: Rc<Relay>) -> Steering {
    Rc::new(move |steer| {
        let relay = relay.clone();
        Box::pin(async move {
            match steer {
                Steer::Prompt(prompt) => relay.submit(&prompt).map(|()| Value::Null),
                Steer::Control(request) => relay.control(request).await,
            }
        })
    })
}
