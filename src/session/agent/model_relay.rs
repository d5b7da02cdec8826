//! Takes the CLI's requests to the model, and tells those of a hook from the others.

use std::rc::Rc;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::{Request, Response};
use tokio::task::JoinSet;

use super::super::Error;
use super::model::forward;
use super::{Agent, hooks};
use crate::audit::NoticeKind;
use crate::proxy::model::{self, ADDRESS, Refusal};
use crate::proxy::{accept_each, collect};
use crate::sandbox::SocketKind;
use crate::wire::lines::LONGEST_LINE;

/// A reply streams through, unless it is to a hook.
type Reply = Either<Incoming, Full<Bytes>>;

/// Relays the CLI's requests for as long as the returned task is kept.
pub fn serve(agent: &Rc<Agent>) -> Result<JoinSet<()>, Error> {
    if let Some(subscription) = agent.model.subscription() {
        return subscription.serve(agent);
    }
    let listener = agent.cli.sandbox.socket(SocketKind::Listener, ADDRESS)?;
    let relay = |agent: Rc<Agent>, stream| async move {
        model::serve(stream, async |request| relay(&agent, request).await).await
    };
    let mut task = JoinSet::new();
    task.spawn_local(
        accept_each(listener, agent.clone(), relay).map_err(Error::system("listen for the agent's requests"))?,
    );
    Ok(task)
}

async fn relay(agent: &Agent, request: Request<Incoming>) -> Result<Response<Reply>, Refusal> {
    let exchange = async {
        let (head, body) = request.into_parts();
        let body = collect(body, "the request to the model", LONGEST_LINE).await.map_err(Refusal::lasting)?;
        let request = Request::from_parts(head, body);
        match hooks::Inquiry::of(agent, request.body()) {
            Some(inquiry) => Ok(inquiry.relay(agent, request).await?.map(|body| Either::Right(Full::new(body)))),
            None => Ok(forward(agent, request).await?.map(Either::Left)),
        }
    };
    exchange.await.inspect_err(|refusal: &Refusal| {
        if agent.model.told.replace(refusal.message.clone()) != refusal.message {
            agent.session.log.notice(NoticeKind::Protocol, refusal.message.clone());
        }
    })
}
