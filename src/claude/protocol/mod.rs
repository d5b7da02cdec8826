//! The messages of the stream-json protocol, as types. Neither side is trusted.
//!
//! A message is parsed once, when it arrives. One that is passed on keeps its JSON, so fields that we do not know travel
//! intact and in their order. A field that is missing, or of the wrong type, reads as empty.

mod call;
mod control;
mod from_cli;
mod from_client;
mod hook_event;
mod initialize;
mod option_change;
mod permissions;

pub use self::call::ToolCall;
pub use self::control::{Reply, Request, Response, Size, cancellation};
pub use self::from_cli::{
    CliMessage, CliRequest, CliRequestKind, Denial, Message, RequestForClient, ResultMessage, ToolResult, ToolUse,
};
pub use self::from_client::{ClientMessage, ClientRequest, ClientRequestKind, FlagSettings, Prompt, SetServers};
pub use self::hook_event::{HookBasics, HookDecision, HookEvent, HookInput, hook_output};
pub use self::initialize::{HookMatcher, Initialize};
pub use self::option_change::OptionChange;
pub use self::permissions::{PermissionQuestion, PermissionResult, rule_for};
