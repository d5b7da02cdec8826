//! Runs the hooks that ask a server: those of the types `http` and `mcp_tool`.

use bytes::Bytes;
use http_body_util::Full;
use hyper::Request;
use serde_json::Value;

use super::super::{Agent, servers};
use super::answer::{Answer, Obstacle};
use crate::claude::frames::prose;
use crate::claude::hook_handler::{HttpHook, McpToolHook};
use crate::claude::hooks::{Hook, joined_list};
use crate::claude::layers::Standing;
use crate::planner::MODEL_VARIABLES;
use crate::policy::endpoint;
use crate::proxy::{Direction, collect};
use crate::wire::lines::LONGEST_LINE;

/// Posts the event. A hook's definition is its grant, within the ceiling and the denied hosts.
pub async fn post(agent: &Agent, hook: &Hook, http: &HttpHook, event: &Value) -> Result<Answer, Obstacle> {
    let session = &agent.session;
    let url = &http.url;
    let policy = session.policy();
    let (host, port) = endpoint(url).ok_or("its `url` is not an address")?;
    if hook.standing != Standing::Machine {
        let bounds = &policy.bounds;
        let ceiling =
            if host.is_loopback() { bounds.excludes_host_port(port) } else { bounds.excludes_host(&host, port) };
        if let Some(ceiling) = ceiling {
            return Err(format!("the ceiling at {ceiling} does not allow {host}:{port}. Ask the administrator"));
        }
    }
    if let Some(cause) =
        servers::refusal_of_address(session, url, &hook.origin, None).map_err(|error| error.to_string())?
    {
        return Err(cause);
    }
    let mut request = Request::post(url).header("content-type", "application/json");
    for (name, value) in &http.headers {
        request = request.header(name, with_variables(agent, http, value)?);
    }
    let text = Bytes::from(event.to_string());
    let request = request.body(Full::new(text.clone())).map_err(|error| error.to_string())?;
    // It is the hook's own, and no call's.
    let tally = session.effects.tally(None, &host);
    tally.add_request();
    tally.add_head(&request);
    tally.add_bytes(Direction::Out, text.len());
    let response = session.network.upstream.send(request).await.map_err(|error| error.to_string())?;
    if !response.status().is_success() {
        return Err(format!("its server answered {}", response.status()));
    }
    let body = collect(response, "its answer", LONGEST_LINE).await?;
    tally.add_bytes(Direction::In, body.len());
    // Only JSON counts. Other text would be taken for context.
    Ok(Answer {
        output: if body.trim_ascii().starts_with(b"{") { body.into() } else { Vec::new() },
        ..Answer::default()
    })
}

/// Fills in `$NAME` and `${NAME}`. As in Claude Code, a variable that the hook does not list is empty.
fn with_variables(agent: &Agent, http: &HttpHook, header: &str) -> Result<String, Obstacle> {
    let session = &agent.session;
    let layered = agent.session.policies.layered();
    let policy = session.policy();
    let permitted = joined_list(&layered, "httpHookAllowedEnvVars");
    let mut parts = header.split('$');
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = match part.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
            Some(braced) => braced,
            None => part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len())),
        };
        let is_listed = http.allowed_variables.iter().any(|allowed| allowed == name)
            && permitted.as_ref().is_none_or(|permitted| permitted.contains(&name));
        if is_listed && (MODEL_VARIABLES.contains(&name) || policy.env.denies(name)) {
            return Err(format!("its header needs {name}, which no hook may have"));
        }
        if name.is_empty() {
            filled.push('$');
        } else if is_listed {
            let set = policy.env.set.get(name).map(|value| value.value.as_str());
            filled += set.or(session.launch.request.env.get(name)).unwrap_or_default();
        }
        filled += rest;
    }
    Ok(filled)
}

pub async fn call_tool(agent: &Agent, hook: &McpToolHook, event: &Value) -> Result<Answer, Obstacle> {
    let server = hook.server.as_str();
    if agent.session.policy().mcp.get(server).is_none_or(|server| server.transport.is_none()) {
        return Err(format!("the session has no MCP server `{server}` that Corral starts or reaches"));
    }
    let mut arguments = hook.input.clone();
    fill_in(&mut arguments, event);
    let result = agent.hooks.calls_to(server).call(&hook.tool, arguments).await?;
    if result["isError"] == true {
        return Err(format!("its tool failed: {}", prose(&result)));
    }
    Ok(Answer { output: prose(&result).into(), ..Answer::default() })
}

/// Replaces each `${a.b}` in the strings of `value` by that part of the event.
fn fill_in(value: &mut Value, event: &Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                fill_in(item, event);
            }
        }
        Value::Object(members) => {
            for member in members.values_mut() {
                fill_in(member, event);
            }
        }
        Value::String(template) => {
            let mut filled = String::new();
            let mut rest = template.as_str();
            while let Some((before, (path, after))) =
                rest.split_once("${").and_then(|(before, inner)| Some((before, inner.split_once('}')?)))
            {
                filled += before;
                match path.split('.').fold(event, |part, name| &part[name]) {
                    Value::Null => {}
                    Value::String(text) => filled += text,
                    other => filled += &other.to_string(),
                }
                rest = after;
            }
            *template = filled + rest;
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_input_takes_parts_of_the_event_once() {
        let mut input = json!({"a": ["${tool_input.command} in ${cwd}${none}"], "b": "${tool_input}", "c": 1});
        fill_in(&mut input, &json!({"cwd": "/w", "tool_input": {"command": "${cwd}"}}));
        assert_eq!(input, json!({"a": ["${cwd} in /w"], "b": r#"{"command":"${cwd}"}"#, "c": 1}));
    }
}
