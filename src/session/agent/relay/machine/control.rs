//! The control requests of a client or the daemon. Each is passed on, put through the policy, or refused.

use serde_json::Value;

use super::events::Action;
use super::waiting::{Amendment, ForCli, ForGate, Origin, Requester, RevisingRequest, Revision, TaskId};
use super::{OWN_ID_PREFIX, Step};
use crate::claude::protocol::{
    ClientRequest, ClientRequestKind, FlagSettings, OptionChange, Request, Response, SetServers, ToolCall,
};
use crate::policy::Mode;
use crate::printing::abridged;
use crate::session::agent::cli::mode_for_cli;
use crate::session::agent::gate::Ruling;
use crate::session::agent::{model_rules, servers};

impl Step<'_> {
    pub(super) fn on_daemon_request(&mut self, task: TaskId, request: Value) {
        let id = format!("bus-{}", self.state.new_id());
        self.on_control_request(ClientRequest::parse(id, request), Origin::Daemon(task));
    }

    pub(super) fn on_control_request(&mut self, ClientRequest { id, subtype, kind }: ClientRequest, origin: Origin) {
        let requester = Requester { id, subtype: abridged(&subtype, 80), origin };
        if requester.id.starts_with(OWN_ID_PREFIX) {
            return self.refuse(requester, &format!("request ids that start with `{OWN_ID_PREFIX}` are reserved"));
        }
        match kind {
            Ok(kind) => self.begin(requester, kind),
            Err(cause) => self.refuse(requester, &cause),
        }
    }

    fn begin(&mut self, requester: Requester, kind: ClientRequestKind) {
        match kind {
            ClientRequestKind::Harmless(request) => self.pass(requester, request, Amendment::None),
            ClientRequestKind::Initialize(mut initialize) => {
                // The options were taken from the first one. A client that reconnects sends the same again.
                initialize.remove_options_and_agents();
                self.send_initialize(initialize, ForCli::Requester(requester, Amendment::Initialize));
            }
            ClientRequestKind::SetPermissionMode(mode) => self.set_mode(requester, mode),
            ClientRequestKind::SetMcpMode { server, mode, request } => {
                self.gate.set_mcp_mode(&server, mode);
                self.pass(requester, request, Amendment::None);
            }
            ClientRequestKind::SetModel { model, request } => match self.check_model(model.as_deref()) {
                Ok(()) => self.pass(requester, request, Amendment::None),
                Err(cause) => self.refuse(requester, &cause),
            },
            ClientRequestKind::ApplyFlagSettings(settings) => self.apply_flag_settings(requester, settings),
            ClientRequestKind::SetServers(servers) => self.set_servers(requester, servers),
            ClientRequestKind::McpStatus(request) => self.pass(requester, request, Amendment::ServerDefinitions),
            ClientRequestKind::McpCall { tool, input, request } => {
                let call = ToolCall { name: tool, input, id: requester.id.clone(), ..ToolCall::default() };
                self.decide(requester, call, request);
            }
            ClientRequestKind::ReadFile(read) => {
                let path = self.gate.locate(&read.path, &self.state.settings.home);
                let call = ToolCall::read(&requester.id, &path);
                let request = read.into_request(&requester.id, &path);
                self.decide(requester, call, request);
            }
        }
    }

    fn pass(&mut self, requester: Requester, request: Request, amendment: Amendment) {
        self.request_from_cli(request, ForCli::Requester(requester, amendment));
    }

    fn refuse(&mut self, requester: Requester, cause: &str) {
        self.actions.push(Action::Notice(format!("`{}` was refused: {cause}", requester.subtype)));
        self.respond_with_error(requester, format!("corral: {cause}"));
    }

    fn respond_with_error(&mut self, requester: Requester, error: String) {
        let response = Response::new(&requester.id, Err(error));
        self.respond(requester, response);
    }

    fn respond(&mut self, requester: Requester, response: Response) {
        self.actions.push(match requester.origin {
            Origin::Client(share) => Action::AnswerClient { response, share },
            Origin::Daemon(task) => Action::AnswerDaemon { task, reply: response.reply() },
        });
    }

    pub(super) fn return_clis_response(
        &mut self,
        requester: Requester,
        amendment: Amendment,
        response: Option<Response>,
    ) {
        let Some(mut response) = response else {
            return self.respond_with_error(requester, "Claude Code has ended".into());
        };
        match amendment {
            Amendment::None => {}
            Amendment::Initialize => response.complete_initialize(self.gate.mode(), &self.state.settings.confirmations),
            Amendment::Mode(mode) => response.show_mode(mode),
            Amendment::ServerDefinitions => response.show_server_definitions(|name| servers::shown(self.policy, name)),
            Amendment::ServerErrors(errors) => response.add_server_errors(errors),
        }
        self.respond(requester, response);
    }

    fn check_model(&self, name: Option<&str>) -> Result<(), String> {
        match name {
            Some(name) => model_rules::check_choice(self.policy, name).map_err(|error| error.to_string()),
            None => Ok(()),
        }
    }

    fn set_mode(&mut self, requester: Requester, mode: Mode) {
        let before = self.gate.mode();
        if let Err(cause) = self.gate.set_mode(self.policy, mode) {
            return self.refuse(requester, &cause);
        }
        let for_cli = mode_for_cli(mode, false);
        // The CLI announces a change of its own mode only.
        if before != mode && mode_for_cli(before, false) == for_cli {
            self.actions.push(Action::PrintMode { mode, session_id: self.state.hook_basics.session_id() });
        }
        let request = Request::set_permission_mode(&requester.id, for_cli);
        self.pass(requester, request, Amendment::Mode(mode));
    }

    fn apply_flag_settings(&mut self, requester: Requester, request: FlagSettings) {
        if let Err(cause) = self.check_model(request.model()) {
            return self.refuse(requester, &cause);
        }
        let change = OptionChange::FlagSettings(request.settings.clone());
        let revision = Revision { requester, request: RevisingRequest::FlagSettings(request) };
        self.actions.push(Action::RevisePolicy { change, revision });
    }

    fn set_servers(&mut self, requester: Requester, request: SetServers) {
        let mut all = self.state.settings.first_servers.clone();
        all.extend(request.servers.clone());
        let revision = Revision { requester, request: RevisingRequest::Servers(request) };
        self.actions.push(Action::RevisePolicy { change: OptionChange::Servers(all), revision });
    }

    pub(super) fn on_policy_revised(&mut self, Revision { requester, request }: Revision, outcome: Result<(), String>) {
        if let Err(cause) = outcome {
            return self.refuse(requester, &cause);
        }
        match request {
            RevisingRequest::FlagSettings(settings) => {
                let request = settings.into_request(&requester.id);
                self.pass(requester, request, Amendment::None);
            }
            RevisingRequest::Servers(asked) => {
                let stand_in = |name: &str| {
                    servers::stand_ins(self.policy).find(|(known, _)| known == name).map(|(_, stand_in)| stand_in)
                };
                let (request, refused) = asked.into_request(&requester.id, stand_in);
                let errors =
                    refused.into_iter().map(|name| (name, "Corral's policy does not permit this server".into()));
                self.pass(requester, request, Amendment::ServerErrors(errors.collect()));
            }
        }
    }

    /// `request` makes the CLI run `call`.
    fn decide(&mut self, requester: Requester, mut call: ToolCall, request: Request) {
        call.by_client = true;
        let waiter = ForGate::Requester { requester, input: call.input.clone(), request };
        self.request_from_gate(call, waiter);
    }

    pub(super) fn pass_if_allowed(&mut self, requester: Requester, asked: &Value, request: Request, ruling: Ruling) {
        match ruling {
            Ruling::Allow(input) if input == *asked => self.pass(requester, request, Amendment::None),
            Ruling::Allow(_) => self.respond_with_error(requester, "an approver cannot rewrite this request".into()),
            Ruling::Deny { message, .. } | Ruling::Ask { reason: message, .. } => {
                self.respond_with_error(requester, message);
            }
        }
    }
}
