//! Carries out what the daemon asks of a running session.

use std::rc::Rc;

use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::task::spawn_local;

use super::Session;
use super::agent::Relay;
use crate::audit::Event;
use crate::authority::Order;
use crate::channel::Channel;

/// Serves orders from now on. Only an agent whose messages pass through a `relay` can be steered.
pub fn obey(session: &Rc<Session>, relay: Option<Rc<Relay>>) {
    let (session, Some(mut connections)) = (session.clone(), session.orders.take()) else { return };
    spawn_local(async move {
        while let Some(daemon) = connections.recv().await {
            while let Ok(Some((order, reply))) = daemon.next::<Order>().await {
                let (session, relay) = (session.clone(), relay.clone());
                spawn_local(async move {
                    let outcome = carry_out(&session, relay, order).await;
                    reply.into_iter().for_each(|reply| drop(Channel::from(reply).send(&outcome, &[])));
                });
            }
        }
    });
}

async fn carry_out(session: &Session, relay: Option<Rc<Relay>>, order: Order) -> Result<Value, String> {
    let relay = relay.ok_or("only an agent that runs without a terminal takes prompts and control requests");
    match order {
        Order::Stop => session.signals.send(Signal::SIGTERM).await,
        Order::Evict(message) => session.fail(crate::authority::Error::Daemon(message).into()),
        Order::Pause(paused) => {
            session.each_sandbox(|sandbox| sandbox.pause(paused));
            session.note(&Event::Pause { paused });
        }
        Order::Reload(installed) => {
            return session.reload(installed).map(Value::from).map_err(|error| error.to_string());
        }
        Order::Send(prompt) => relay?.submit(&prompt)?,
        Order::Control(request) => return relay?.control(request).await,
    }
    Ok(Value::Null)
}
