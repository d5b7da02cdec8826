//! Takes the CLI's requests to the model, and tells those of a hook from the others.

use std::rc::Rc;

use hyper::body::Incoming;
use hyper::{Request, Response};
use tokio::task::JoinSet;

use super::super::Error;
use super::model::forward;
use super::{Agent, hooks};
use crate::audit::NoticeKind;
use crate::claude::providers::Route;
use crate::proxy::model::{self, ADDRESS, Refusal};
use crate::proxy::{AnyBody, accept_each, collect, whole};
use crate::sandbox::SocketKind;
use crate::wire::lines::LONGEST_LINE;

/// Relays the CLI's requests for as long as the returned task is kept.
pub fn serve(agent: &Rc<Agent>) -> Result<JoinSet<()>, Error> {
    if let Some(subscription) = agent.model.subscription() {
        return subscription.serve(agent);
    }
    let listener = agent.cli.sandbox.socket(SocketKind::Listener, ADDRESS)?;
    let relay = |agent: Rc<Agent>, stream| async move {
        model::serve(stream, async |route, request| relay(&agent, &route, request).await).await
    };
    let mut task = JoinSet::new();
    task.spawn_local(
        accept_each(listener, agent.clone(), relay).map_err(Error::system("listen for the agent's requests"))?,
    );
    Ok(task)
}

/// A reply streams through, unless it is to a hook.
async fn relay(agent: &Agent, route: &Route, request: Request<Incoming>) -> Result<Response<AnyBody>, Refusal> {
    let exchange = async {
        let (head, body) = request.into_parts();
        let body = collect(body, "the request to the model", LONGEST_LINE).await.map_err(Refusal::lasting)?;
        let request = Request::from_parts(head, body);
        match hooks::Inquiry::of(agent, request.body()) {
            Some(inquiry) => Ok(inquiry.relay(agent, route, request).await?.map(whole)),
            None => forward(agent, route, request).await,
        }
    };
    exchange.await.inspect_err(|refusal: &Refusal| {
        if agent.model.told.replace(refusal.message.clone()) != refusal.message {
            let kind = if refusal.message.contains("(limits.") { NoticeKind::Limit } else { NoticeKind::Protocol };
            agent.session.log.notice(kind, refusal.message.clone());
        }
    })
}
