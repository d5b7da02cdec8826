//! A client's control requests. Each is passed on, put through the policy, or refused.

use std::pin::Pin;
use std::rc::Rc;

use serde_json::{Map, Value, json};

use super::super::cli::mode_for_cli;
use super::super::gate::{Ruling, ToolCall};
use super::super::model;
use super::super::servers::{self, ServerGate};
use super::{OURS, Relay};
use crate::audit::NoticeKind;
use crate::claude::frames::{self, Reply, items, text};
use crate::claude::layers::FLAG_SETTINGS;
use crate::claude::managed::{GATE_TIMEOUT, merge, without_policy_keys};
use crate::claude::requests::{OPTIONS_IN_INITIALIZE, PASSED, PASSED_FIELDS, is_among};
use crate::mcp;
use crate::policy::{Mode, word};
use crate::printing::abridged;

/// The id of our own callback, which only listens.
pub(super) const OWN_HOOK: &str = "corral-overhear";

type Later<T> = Pin<Box<dyn Future<Output = T>>>;

impl Relay {
    /// Carries out a request from the daemon.
    pub async fn control(self: Rc<Self>, request: Value) -> Reply {
        for _ in 0..3000 {
            if self.agent.confirmed.get() {
                let id = format!("bus-{}", text(&self.own_request(&request), "request_id"));
                return frames::reply(&self.handle(&id, request).await);
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        Err("the agent has not started yet".into())
    }

    /// Acts on a request at once, so that requests and prompts keep their order. The future gives the response.
    pub(super) fn handle(self: &Rc<Self>, id: &str, request: Value) -> Later<Value> {
        let (id, subtype) = (id.to_owned(), abridged(text(&request, "subtype"), 80));
        let begun = if id.starts_with(OURS) {
            Err(format!("request ids that start with `{OURS}` are reserved"))
        } else {
            self.begin(&id, request)
        };
        begun.unwrap_or_else(|cause| {
            self.agent.session.log.notice(NoticeKind::Protocol, format!("`{subtype}` was refused: {cause}"));
            Box::pin(std::future::ready(frames::response(&id, Err(format!("corral: {cause}")))))
        })
    }

    /// Passes a request on. `amend` may change a successful reply.
    fn pass(
        self: &Rc<Self>,
        id: &str,
        request: &Value,
        amend: impl FnOnce(&Self, &mut Value) + 'static,
    ) -> Later<Value> {
        let (relay, id, response) = (self.clone(), id.to_owned(), self.to_cli.request(&frames::request(id, request)));
        Box::pin(async move {
            let mut response =
                response.await.unwrap_or_else(|| frames::response(&id, Err("Claude Code has ended".into())));
            if let Some(reply) = response["response"].get_mut("response").filter(|reply| reply.is_object()) {
                amend(&relay, reply);
            }
            response
        })
    }

    fn begin(self: &Rc<Self>, id: &str, mut request: Value) -> Result<Later<Value>, String> {
        let (agent, session) = (&self.agent, &self.agent.session);
        Ok(match text(&request, "subtype") {
            subtype if is_among(PASSED, subtype) => self.pass(id, &request, |_, _| {}),
            "initialize" => {
                // The options were taken from the first one. A client that reconnects sends the same again.
                OPTIONS_IN_INITIALIZE.iter().for_each(|(name, _)| drop(frames::remove(&mut request, name)));
                frames::remove(&mut request, "agents");
                self.prepare_initialize(&mut request);
                self.pass(id, &request, Self::finish_initialize)
            }
            "set_permission_mode" => {
                let mode = serde_json::from_value(request["mode"].clone()).map_err(|error| error.to_string())?;
                self.switch_mode(id, mode)?
            }
            "set_mcp_permission_mode_override" => {
                let mode = serde_json::from_value(request["mode"].clone())
                    .map_err(|_| "the mode must be `default`, `auto` or null")?;
                agent.gate.set_override(session, text(&request, "serverName"), mode);
                // Clearing it in the CLI changes nothing there, and brings its warning about an unknown server.
                request["mode"] = Value::Null;
                self.pass(id, &request, |_, _| {})
            }
            "set_model" => {
                request["model"]
                    .as_str()
                    .map_or(Ok(()), |name| model::check_choice(&session.policy(), name))
                    .map_err(|error| error.to_string())?;
                self.pass(id, &request, |_, _| {})
            }
            "apply_flag_settings" => {
                let settings = request["settings"].as_object().cloned().ok_or("`settings` must be an object")?;
                settings
                    .get("model")
                    .and_then(Value::as_str)
                    .map_or(Ok(()), |name| model::check_choice(&session.policy(), name))
                    .map_err(|error| error.to_string())?;
                session
                    .policies
                    .revise(|options| replace_keys(&mut options[FLAG_SETTINGS], settings))
                    .map_err(|error| error.to_string())?;
                request["settings"] = without_policy_keys(request["settings"].take());
                self.pass(id, &request, |_, _| {})
            }
            "mcp_set_servers" => self.set_servers(id, request)?,
            "mcp_status" => self.pass(id, &request, |relay, reply| {
                for server in reply.get_mut("mcpServers").and_then(Value::as_array_mut).into_iter().flatten() {
                    servers::shown(&relay.agent.session.policy(), text(server, "name"))
                        .into_iter()
                        .for_each(|config| frames::replace(server, "config", config));
                }
            }),
            "mcp_call" => {
                let input = request.get("arguments").cloned().unwrap_or_else(|| json!({}));
                let call = ToolCall {
                    name: text(&request, "tool").into(),
                    input,
                    id: id.into(),
                    by_client: true,
                    ..ToolCall::default()
                };
                self.pass_if_allowed(
                    id,
                    call,
                    json!({"subtype": "mcp_call", "tool": request["tool"], "arguments": request["arguments"]}),
                )
            }
            "read_file" => {
                request["path"] = agent.gate.locate(session, text(&request, "path")).display().to_string().into();
                let input = json!({"file_path": request["path"]});
                self.pass_if_allowed(
                    id,
                    ToolCall { name: "Read".into(), input, id: id.into(), by_client: true, ..ToolCall::default() },
                    request,
                )
            }
            _ => return Err("Corral does not pass this request on; docs/sdk.md lists those that it does".into()),
        })
    }

    fn pass_if_allowed(self: &Rc<Self>, id: &str, call: ToolCall, mut request: Value) -> Later<Value> {
        let (relay, id) = (self.clone(), id.to_owned());
        request.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        Box::pin(async move {
            let asked = call.input.clone();
            match relay.agent.resolve_call(call).await {
                Ruling::Allow(input) if input != asked => {
                    frames::response(&id, Err("an approver cannot rewrite this request".into()))
                }
                Ruling::Allow(_) => relay.pass(&id, &request, |_, _| {}).await,
                Ruling::Deny { message, .. } | Ruling::Ask { reason: message, .. } => {
                    frames::response(&id, Err(message))
                }
            }
        })
    }

    fn switch_mode(self: &Rc<Self>, id: &str, mode: Mode) -> Result<Later<Value>, String> {
        let before = self.agent.gate.mode();
        self.agent.gate.set_mode(&self.agent.session, mode)?;
        let for_cli = mode_for_cli(mode, false);
        // The CLI announces a change of its own mode only.
        if before != mode && mode_for_cli(before, false) == for_cli {
            let (session_id, uuid) =
                (self.event_basics.borrow()["session_id"].clone(), super::super::super::ids::random_uuid());
            self.emit(json!({"type": "system", "subtype": "status", "status": null, "permissionMode": word(&mode), "uuid": uuid, "session_id": session_id}));
        }
        Ok(self.pass(id, &json!({"subtype": "set_permission_mode", "mode": for_cli}), move |_, reply| {
            frames::replace(reply, "mode", word(&mode))
        }))
    }

    fn set_servers(self: &Rc<Self>, id: &str, mut request: Value) -> Result<Later<Value>, String> {
        let asked = request["servers"].as_object().cloned().ok_or("`servers` must be an object")?;
        let mut all = self.client_options.options["mcpServers"].as_object().cloned().unwrap_or_default();
        all.extend(asked.clone());
        let revised = self.agent.session.policies.revise(|options| options["mcpServers"] = all.into());
        let policy = &revised.map_err(|error| error.to_string())?.policy;
        let (mut permitted, mut errors) = (Map::new(), Map::new());
        for (name, config) in asked {
            match servers::stand_ins(policy).find(|(known, _)| *known == name) {
                _ if config["type"] == "sdk" => {
                    drop(permitted.insert(name.clone(), json!({"type": "sdk", "name": name})))
                }
                Some((name, mut stand_in)) => {
                    // The CLI restarts a server whose definition has changed.
                    stand_in["env"]["CORRAL_MCP_DIGEST"] =
                        hex::encode(&<sha2::Sha256 as sha2::Digest>::digest(config.to_string())[..4]).into();
                    permitted.insert(name, stand_in);
                }
                None => drop(errors.insert(name, "Corral's policy does not permit this server".into())),
            }
        }
        request["servers"] = permitted.into();
        Ok(self.pass(id, &request, move |_, reply| merge(reply, json!({"errors": errors}))))
    }

    /// Leaves in an `initialize` request what the CLI may have, and adds our hook.
    pub(super) fn prepare_initialize(&self, request: &mut Value) {
        let Some(fields) = request.as_object_mut() else { return };
        let unknown: Vec<_> = fields
            .iter()
            .filter(|(name, value)| !is_among(PASSED_FIELDS, name) && !value.is_null())
            .map(|(name, _)| abridged(name, 80))
            .collect();
        fields.retain(|name, _| is_among(PASSED_FIELDS, name));
        if !unknown.is_empty() {
            self.agent.session.log.notice(
                NoticeKind::Protocol,
                format!("these fields of `initialize` were not passed on: {}", unknown.join(", ")),
            );
        }
        for (server, manifest) in
            fields.get_mut("sdkMcpServerManifests").and_then(Value::as_object_mut).into_iter().flatten()
        {
            mcp::hide_tools(&ServerGate { agent: &self.agent, server }, manifest.get_mut("toolsListResult"));
        }
        // A request that has hooks replaces them all.
        if let Some(hooks) = fields.get_mut("hooks").filter(|hooks| hooks.is_object()) {
            self.permission_hooks.replace(items(hooks, "PermissionRequest").to_vec());
            frames::remove(hooks, "PermissionRequest");
            // A command may have changed the directory in which the next prompt's mentions are looked up.
            let after_commands = json!([{"matcher": "Bash", "hookCallbackIds": [OWN_HOOK]}]);
            merge(hooks, json!({"PostToolUse": after_commands, "PostToolUseFailure": after_commands}));
            merge(
                hooks,
                json!({"PreToolUse": [{"hookCallbackIds": [OWN_HOOK], "timeout": GATE_TIMEOUT, "onFailure": "block"}]}),
            );
        }
    }

    pub(super) fn finish_initialize(&self, reply: &mut Value) {
        frames::replace(reply, "current_permission_mode", word(&self.agent.gate.mode()));
        self.client_options.confirmations.iter().for_each(|name| merge(reply, json!({*name: true})));
    }
}

/// As `apply_flag_settings` merges: each key replaces the earlier one, and null clears it.
fn replace_keys(held: &mut Value, settings: Map<String, Value>) {
    for (key, value) in settings {
        if value.is_null() { drop(frames::remove(held, &key)) } else { held[key] = value }
    }
}
