//! The gateway between the agent CLI and an MCP server, whichever way that is reached. Neither side is trusted.

pub mod authorization;
mod events;
mod message;
mod oauth;
mod remote;
mod routing;
mod side;
mod traffic;

use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

pub use self::message::Ends;
use self::message::{Message, Method, from_server, result_mut, retain_tools};
pub use self::oauth::LoginFile;
pub use self::remote::Remote;
pub use self::side::SideCalls;
pub use self::traffic::Traffic;
use crate::wire::json::parse_json;
use crate::wire::lines::next_line;

/// How many messages may wait for a slow side. Each may be as long as a line.
const QUEUE: usize = 1;

/// What the gate knows about one server.
pub trait ServerPolicy {
    /// Whether no call to this tool could be allowed.
    fn hides(&self, tool: &str) -> bool;
    /// Uses up the gate's approval of exactly this call, if there is one.
    fn redeem(&self, id: Option<&Value>, tool: &str, arguments: &Value) -> bool;
    /// The server has not run the call with this id, and wants it again once its user has answered.
    fn renew(&self, id: &Value);
    /// Why the server's resources may not be read.
    fn bars_resources(&self) -> Option<String>;
}

/// Our own reply to a message that must not reach the server.
pub fn refusal(server_policy: &impl ServerPolicy, json: &Value) -> Option<Value> {
    let message = Message::parse(json);
    if !json.is_object() {
        return Some(message.failure("a message must be one JSON object"));
    }
    match message.method? {
        Method::CallTool if !server_policy.redeem(message.id, message.params.name, message.params.arguments) => {
            Some(message.failure("the gate has not approved this call"))
        }
        Method::ReadResource => Some(message.failure(&server_policy.bars_resources()?)),
        _ => None,
    }
}

/// Lets a call be repeated, if `json` is an answer that asks for that.
pub fn note_answer(server_policy: &impl ServerPolicy, json: &Value) {
    const URL_ELICITATION_REQUIRED: i64 = -32042;
    if json["result"]["resultType"] == "input_required" || json["error"]["code"] == URL_ELICITATION_REQUIRED {
        server_policy.renew(&json["id"]);
    }
}

/// Takes the denied tools out of a server's list.
pub fn hide_tools(server_policy: &impl ServerPolicy, result: Option<&mut Value>) {
    if let Some(result) = result {
        retain_tools(result, |tool| !server_policy.hides(tool.name));
    }
}

/// Carries messages between the CLI's streams and `server`, until either has gone. `side` gets to make calls too.
pub async fn serve(
    server_policy: &impl ServerPolicy,
    mut from_agent: impl AsyncBufRead + Unpin,
    to_agent: impl AsyncWrite + Unpin,
    side: &SideCalls,
    server: impl AsyncFnOnce(Ends),
) {
    let (to_server, for_server) = mpsc::channel(QUEUE);
    let (answers, mut answered) = mpsc::channel::<Value>(QUEUE);
    let own_answers = answers.downgrade();
    let inward = async move {
        while let Ok(Some(line)) = next_line(&mut from_agent).await {
            let message = parse_json(&line).unwrap_or_default();
            side.note_connection(&Message::parse(&message), &to_server);
            match refusal(server_policy, &message) {
                Some(refusal) => own_answers.upgrade()?.send(refusal).await.ok()?,
                None => to_server.send(message).await.ok()?,
            }
        }
        Some(())
    };
    let outward = write_each(to_agent, async || {
        loop {
            if let Some(mut message) = side.take_own(answered.recv().await?) {
                note_answer(server_policy, &message);
                hide_tools(server_policy, result_mut(&mut message));
                return Some(message);
            }
        }
    });
    tokio::select! {
        // The server is told by its closed input, and then has a moment to end.
        () = async { inward.await; tokio::time::sleep(std::time::Duration::from_secs(2)).await } => {}
        _ = async { tokio::join!(server((for_server, answers)), outward) } => {}
    }
}

async fn write_each(mut to: impl AsyncWrite + Unpin, mut next: impl AsyncFnMut() -> Option<Value>) {
    while let Some(message) = next().await
        && to.write_all(format!("{message}\n").as_bytes()).await.is_ok()
    {}
}

/// Speaks to a server on its standard streams, until it closes its output. Lines that are no message are dropped.
pub async fn speak_stdio(
    (mut requests, answers): Ends,
    input: impl AsyncWrite + Unpin,
    mut output: impl AsyncBufRead + Unpin,
) -> std::io::Result<()> {
    let read = async {
        while let Some(line) = next_line(&mut output).await? {
            let message = from_server(&line);
            drop(line);
            if let Some(message) = message
                && answers.send(message).await.is_err()
            {
                break;
            }
        }
        Ok(())
    };
    let write = async {
        write_each(input, async || requests.recv().await).await;
        std::future::pending().await
    };
    futures_lite::future::or(read, write).await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    struct OneGrant(std::cell::Cell<bool>);

    impl ServerPolicy for OneGrant {
        fn hides(&self, tool: &str) -> bool {
            tool == "drop"
        }

        fn renew(&self, _: &Value) {
            self.0.set(true);
        }

        fn redeem(&self, _: Option<&Value>, tool: &str, arguments: &Value) -> bool {
            tool == "get" && *arguments == json!({"n": 1}) && self.0.take()
        }

        fn bars_resources(&self) -> Option<String> {
            None
        }
    }

    #[test]
    fn only_the_approved_call_is_forwarded_and_only_once() {
        let server_policy = OneGrant(true.into());
        let call = |n| json!({"id": 7, "method": "tools/call", "params": {"name": "get", "arguments": {"n": n}}});
        assert!(refusal(&server_policy, &call(2)).is_some() && refusal(&server_policy, &json!([call(1)])).is_some());
        assert_eq!(refusal(&server_policy, &call(1)), None);
        assert_eq!(refusal(&server_policy, &call(1)).unwrap()["id"], 7);
        assert_eq!(refusal(&server_policy, &json!({"method": "tools/list"})), None);
        for (result, is_repeated) in [("complete", false), ("input_required", true)] {
            note_answer(&server_policy, &json!({"id": 7, "result": {"resultType": result}}));
            assert_eq!(refusal(&server_policy, &call(1)).is_none(), is_repeated);
        }
    }

    #[test]
    fn an_answer_past_the_bounds_fails_its_call_and_other_such_lines_are_dropped() {
        let deep = "[".repeat(9999) + &"]".repeat(9999);
        let wide = format!("[{}0]", "0,".repeat(1_000_000));
        for (value, cause) in [(deep, "recursion limit"), (wide, "more than 1000000 values")] {
            let answer = from_server(format!(r#"{{"result":{value},"id":7}}"#).as_bytes()).unwrap();
            assert!(answer["id"] == 7 && answer["error"]["message"].as_str().unwrap().contains(cause), "{answer}");
            assert_eq!(from_server(format!(r#"{{"id":7,"method":"m","params":{value}}}"#).as_bytes()), None);
        }
        assert_eq!(from_server(b"listening"), None);
    }
}
