//! Says what of a user's Claude Code would come along into a session, and what would not.

use super::super::Error;
use super::hooks::Hooks;
use super::options::ClientOptions;
use super::{conversations, plugins, telemetry, users_files};
use crate::claude::arguments::Invocation;
use crate::claude::hooks::{refused_approvals, refused_servers};
use crate::claude::sdk_options::SdkOptions;
use crate::claude::{blocks, checkout, gateway, layers, mapping};
use crate::planner::Environment;
use crate::policy::{NoteKind, Places, Sources};

/// The layers of a session that is started here with no options, the servers of plugins among them.
pub fn layers_here(sources: &Sources, places: &Places) -> Result<layers::Layered, Error> {
    let mut client_options = ClientOptions::gather(Invocation::default(), None, places)?;
    let layered = layers::effective(sources, places, &SdkOptions::parse(&client_options.options))?;
    let plugins = plugins::find(&layered, places, &client_options)?;
    plugins::add_to_client(&plugins, &layered, places, &mut client_options)?;
    let mut layered = layers::effective(sources, places, &SdkOptions::parse(&client_options.options))?;
    plugins::show(&plugins, &mut layered, places);
    Ok(layered)
}

/// One line for each thing, with the reason. An error would stop a launch too.
pub fn left_behind(sources: &Sources, places: &Places) -> Result<Vec<String>, Error> {
    let client_options = ClientOptions::gather(Invocation::default(), None, places)?;
    let options = SdkOptions::parse(&client_options.options);
    let mut layered = layers::effective(sources, places, &options)?;
    let plugins = plugins::find(&layered, places, &client_options)?;
    plugins::show(&plugins, &mut layered, places);
    users_files::find(&mut layered, places, true);
    Hooks::find(&mut layered, places, &client_options)?;
    let mut env = Environment::of(places);
    gateway::apply(&mut env, &layered, places, &options)?;
    telemetry::find(&env, &mut layered);

    let of_definitions = [refused_servers(&layered, places), refused_approvals(&layered, places)].concat();
    let notes = [layered.notes.clone(), checkout::notes(&layered), blocks::notes(&layered), of_definitions].concat();
    let lost = notes.iter().filter(|note| matches!(note.kind, NoteKind::Dropped | NoteKind::Clipped));
    let mut lines: Vec<_> = lost.map(ToString::to_string).collect();
    lines.extend(users_files::left_out_of_project(&layered, places));
    for settings in layered.obeyed() {
        for (key, value) in settings.value.as_object().into_iter().flatten() {
            lines.extend(
                mapping::idleness(key, value).map(|cause| format!("{}: {key} has no effect: {cause}", settings.name)),
            );
        }
    }
    if let Err(cause) = conversations::users_own(&layered.policy, places, &places.cwd, "") {
        lines.push(format!("your conversations and memory are not shared: {cause}"));
    }
    Ok(lines)
}
