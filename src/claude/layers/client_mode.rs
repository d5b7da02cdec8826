//! Keeps a shipped policy's `auto` from allowing more than a program asked for.

use crate::claude::mapping::{self, Mapped};
use crate::claude::sdk_options::SdkOptions;
use crate::policy::{Error, ListedCalls, Mode, Origin, Policy, Sources, Stack};

/// A program that names no mode runs in `default` without Corral. If it has a `canUseTool` callback it relies on being
/// asked, and if it lists allowed tools it relies on the others being refused. A shipped policy's `auto` yields to
/// both. A mode that somebody wrote does not.
///
/// `requests` are the client's layers, and `own_mode` is the policy's mode without them.
pub fn yield_to_client(
    policy: &mut Policy,
    sources: &Sources,
    options: &SdkOptions,
    requests: &[Mapped],
    own_mode: Mode,
) -> Result<(), Error> {
    let mut listed = Stack::new(&Sources::default(), policy.anchors.clone())?;
    for request in requests {
        let mut layer = request.layer.denials();
        layer.document.permissions.allow.clone_from(&request.layer.document.permissions.allow);
        listed.push_request(layer);
    }
    let has_list =
        options.has_allowed_tools || requests.iter().any(|request| request.layer.document.permissions.allow.is_some());
    let has_callback = options.has_callback;

    let permissions = &mut policy.permissions;
    let is_shipped =
        sources.chain.iter().any(|source| source.is_shipped() && *source.name == *permissions.mode.origin.file);
    if (has_callback || has_list) && is_shipped && permissions.mode.value == Mode::Auto {
        let allowed = &permissions.allowed_modes.value;
        // `dontAsk` refuses what `default` would ask about, which serves a list and not a callback.
        let fits = |mode: &Mode| allowed.contains(mode) && (*mode == Mode::Default || !has_callback);
        if let Some(mode) = [Mode::Default, Mode::DontAsk].into_iter().find(fits) {
            permissions.mode.value = mode;
            permissions.mode.origin = Origin { file: mapping::REQUEST.into(), line: None };
        }
    }
    if has_list && permissions.mode.value != own_mode && permissions.mode.value.is_within(own_mode) {
        let rules = listed.resolve()?.policy.permissions.allow;
        permissions.listed_calls = Some(ListedCalls { rules, own_mode });
    }
    Ok(())
}
