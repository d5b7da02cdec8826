//! Carries out what the daemon asks of a session.

use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::launch::Launch;
use super::{Error, Session, policies};
use crate::audit::Event;
use crate::authority::{Authority, Order};
use crate::channel::Channel;
use crate::wire::waiting::Receive;

/// How often a session that waits to start looks for its daemon. Most have started before the first time.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// An order's answer, or why it failed.
pub type Reply = Result<Value, String>;
/// Carries out a prompt or a control request.
pub type Steering = Rc<dyn Fn(Steer) -> Pin<Box<dyn Future<Output = Reply>>>>;

pub enum Steer {
    Prompt(String),
    Control(Value),
}

/// Serves orders while `wait` holds up a session's start. It returns `None` if the session is stopped.
pub async fn obey_before_start<T>(
    launch: &mut Launch,
    wait: impl Future<Output = Result<T, Error>>,
) -> Result<Option<T>, Error> {
    let Some(ticket) = launch.host.as_ref().map(|host| host.ticket.clone()) else { return wait.await.map(Some) };
    let (sender, mut connections) = mpsc::unbounded_channel();
    let authority = Authority::remote(ticket, sender);
    let serve = async {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let caught_up = authority.catch_up();
            let Ok(daemon) = connections.try_recv() else { continue };
            if caught_up.is_err() {
                continue;
            }
            while let Ok(Some((order, reply))) = daemon.next::<Order>().await {
                match order {
                    Order::Stop | Order::Evict(_) => {
                        answer(reply, &Ok(Value::Null));
                        return Ok(None);
                    }
                    // Nothing is built yet, so it starts as a new session would, or not at all.
                    Order::Reload(installed) => {
                        let places = &mut launch.request.places;
                        places.installed = places.installed.as_ref().and(Some(installed));
                        launch.sources = policies::load_again(launch.request.policy.as_deref(), places)?;
                        answer(reply, &Ok(false.into()));
                    }
                    _ => answer(reply, &Err("the session is still starting. Try again".into())),
                }
            }
        }
    };
    futures_lite::future::or(async { wait.await.map(Some) }, serve).await
}

fn answer(reply: Vec<OwnedFd>, outcome: &Result<Value, String>) {
    for reply in reply {
        let _ = Channel::from(reply).send(outcome, &[]);
    }
}

/// Serves orders from now on. Only an agent whose messages pass through the relay has a `steering`.
pub fn obey(session: &Rc<Session>, steering: Option<Steering>) {
    let Some(mut connections) = session.orders.take() else { return };
    let session = session.clone();
    spawn_local(async move {
        while let Some(daemon) = connections.recv().await {
            while let Ok(Some((order, reply))) = daemon.next::<Order>().await {
                let session = session.clone();
                let steering = steering.clone();
                spawn_local(async move {
                    answer(reply, &carry_out(&session, steering, order).await);
                });
            }
        }
    });
}

async fn carry_out(session: &Session, steering: Option<Steering>, order: Order) -> Reply {
    let steering = steering.ok_or("only an agent that runs without a terminal takes prompts and control requests");
    match order {
        Order::Stop => session.signals.send(Signal::SIGTERM).await,
        Order::Evict(message) => session.failure.set(crate::authority::Error::Daemon(message).into()),
        Order::Pause(paused) => {
            session
                .sandboxes
                .set_paused(paused)
                .map_err(|cause| format!("cannot thaw the session: {cause}. Stop it"))?;
            session.log.note(&Event::Pause { paused });
        }
        Order::Reload(installed) => {
            return session.policies.reload(installed).map(Value::from).map_err(|error| error.to_string());
        }
        Order::Send(prompt) => return steering?(Steer::Prompt(prompt)).await,
        Order::Control(request) => return steering?(Steer::Control(request)).await,
    }
    Ok(Value::Null)
}
