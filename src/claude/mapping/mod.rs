//! Translates Claude's settings, `.mcp.json` files and SDK options into a policy's keys, and back.
//!
//! `corral policy import` and a live session use this one mapping, which `docs/claude-settings.md` lists. Every key
//! is either mapped or named in a note. A denial or a restriction of the wrong type is an error.

mod export;
mod import;
mod json;
mod network;
mod options;
mod sandbox;
mod servers;
mod settings;
#[cfg(test)]
mod tests;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::settings::{idleness, refusal};
pub use export::{Exported, export_options, export_settings};
pub use import::import;
use json::Node;
pub use servers::ServerRefusal;

use super::hook_handler::Handler;
use crate::policy::document::{Document, List};
use crate::policy::values::{At, RuleText};
use crate::policy::{Anchors, Error, Layer, Note, NoteKind, Origin, Source, Text};
use crate::rule::Rule;

/// What origins call the SDK's options.
pub const REQUEST: &str = "client request";

/// What an error says a mode must be.
const MODES: &str = "default, acceptEdits, plan, dontAsk, auto or bypassPermissions";

/// Settings, translated.
#[derive(Clone, Debug)]
pub struct Mapped {
    pub layer: Layer,
    /// What these settings, if they are managed ones, close to other layers.
    pub locks: Locks,
    pub hooks: Vec<Hook>,
    pub refused_servers: Vec<(ServerRefusal, Origin)>,
    /// By server: the keys of its definition that a policy lacks.
    pub server_options: Value,
    pub notes: Vec<Note>,
    /// The settings as they were written, if that is what they were.
    pub settings: Option<Value>,
}

impl From<Layer> for Mapped {
    fn from(layer: Layer) -> Self {
        Self {
            layer,
            server_options: Value::Null,
            locks: Locks::default(),
            hooks: Vec::new(),
            refused_servers: Vec::new(),
            notes: Vec::new(),
            settings: None,
        }
    }
}

/// The `allowManaged…Only` switches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Locks {
    pub rules: bool,
    pub domains: bool,
    pub read_paths: bool,
    pub hooks: bool,
}

/// A hook, as settings, a plugin or front matter define it.
#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    /// Such as `PreToolUse`.
    pub event: String,
    pub matcher: Option<String>,
    pub handler: Handler,
    pub origin: Origin,
}

/// Translates SDK options, in TypeScript's spelling. `settings` and `managedSettings` must be objects by now.
pub fn request(options: &Value, anchors: &Anchors) -> Result<Mapped, Error> {
    translate(Text::new(REQUEST, &options.to_string()).without_lines(), None, anchors, Mapper::options)
}

/// Translates settings that a client gave as a value.
pub fn inline_settings(settings: &Value, anchors: &Anchors) -> Result<Mapped, Error> {
    translate(Text::new(REQUEST, &settings.to_string()).without_lines(), None, anchors, Mapper::whole_settings)
}

/// Translates a settings file. `root`, a plain path, is where its relative paths start, if not in the workspace.
pub fn settings(file: &Source, root: Option<&str>, anchors: &Anchors) -> Result<Mapped, Error> {
    translate(Text::new(&file.name, &file.text), root, anchors, Mapper::whole_settings)
}

/// Reads the value of a `hooks` key that the file `name` has outside any settings.
pub fn hooks(name: &str, hooks: &Value, anchors: &Anchors) -> Result<Mapped, Error> {
    translate(Text::new(name, &hooks.to_string()).without_lines(), None, anchors, Mapper::hooks)
}

/// Translates a file in the form of `.mcp.json`.
pub fn servers(file: &Source, anchors: &Anchors) -> Result<Mapped, Error> {
    translate(Text::new(&file.name, &file.text), None, anchors, Mapper::server_file)
}

fn translate<'a>(
    text: Text,
    root: Option<&'a str>,
    anchors: &'a Anchors,
    read: impl FnOnce(&mut Mapper<'a>, &Node<'_>) -> Result<(), Error>,
) -> Result<Mapped, Error> {
    let mapped = Mapped::from(Layer { text: text.clone(), document: Document::default() });
    let mut mapper = Mapper { mapped, root, anchors };
    // Claude Code takes an empty file for one with no settings.
    if !text.content().trim().is_empty() {
        let top = Node::root(text.content()).map_err(|error| syntax_error(&text, &error))?;
        read(&mut mapper, &top)?;
    }
    Ok(mapper.mapped)
}

fn syntax_error(text: &Text, error: &serde_json::Error) -> Error {
    let earlier_lines = text.content().split_inclusive('\n').take(error.line().saturating_sub(1));
    let offset = earlier_lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    text.error(Some(offset..offset + 1), format!("not JSON: {error}"))
        .remedy("correct it; JSON has no comments and no comma after a last item")
}

/// Whether a list gives or takes away.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Grants,
    Denies,
}

/// One translation in progress.
struct Mapper<'a> {
    mapped: Mapped,
    root: Option<&'a str>,
    anchors: &'a Anchors,
}

fn at<T>(node: &Node<'_>, value: T) -> At<T> {
    At { value, span: Some(node.span()) }
}

fn add<T>(list: &mut List<T>, items: impl IntoIterator<Item = At<T>>) {
    for item in items {
        list.get_or_insert_default().push(item);
    }
}

impl Mapper<'_> {
    fn document(&mut self) -> &mut Document {
        &mut self.mapped.layer.document
    }

    fn origin(&self, node: &Node<'_>) -> Origin {
        self.mapped.layer.text.origin(Some(&node.span()))
    }

    fn note(&mut self, kind: NoteKind, node: &Node<'_>, message: impl std::fmt::Display) {
        self.mapped.notes.push(Note { kind, origin: self.origin(node), message: format!("{}: {message}", node.key) });
    }

    /// Names a key that has no counterpart. That matters only if it asks for something.
    fn unmapped(&mut self, kind: NoteKind, node: &Node<'_>, reason: &str) {
        self.note(if node.is_off() { NoteKind::Info } else { kind }, node, reason);
    }

    /// Names a key from a table of those with no counterpart, or as unknown.
    fn explain(&mut self, table: &[(&str, NoteKind, &str)], name: &str, node: &Node<'_>) {
        match table.iter().find(|(names, ..)| names.split(' ').any(|known| known == name)) {
            Some((_, kind, reason)) => self.unmapped(*kind, node, reason),
            None if name.starts_with(['_', '$', '/']) => self.note(NoteKind::Info, node, "a comment"),
            None => {
                self.note(NoteKind::Dropped, node, "Corral does not know this key; check its spelling and its level")
            }
        }
    }

    fn wrong_type(&self, node: &Node<'_>, expected: &str) -> Error {
        let subject = if node.key.is_empty() { "the file".to_owned() } else { format!("`{}`", node.key) };
        self.mapped
            .layer
            .text
            .error(Some(node.span()), format!("{subject} holds {node}"))
            .remedy(format!("write {expected}"))
    }

    fn value<T: DeserializeOwned>(&self, node: &Node<'_>, expected: &str) -> Result<At<T>, Error> {
        node.get().map(|value| at(node, value)).ok_or_else(|| self.wrong_type(node, expected))
    }

    fn flag(&self, node: &Node<'_>) -> Result<At<bool>, Error> {
        self.value(node, "true or false")
    }

    fn members<'n>(&self, node: &Node<'n>) -> Result<Vec<(String, Node<'n>)>, Error> {
        node.members().ok_or_else(|| self.wrong_type(node, "an object"))
    }

    /// The strings of a list, as `convert` rewrites them. One that it refuses is named in a note.
    fn strings<T>(
        &mut self,
        list: &Node<'_>,
        direction: Direction,
        convert: impl Fn(&Self, &str) -> Result<T, String>,
    ) -> Result<Vec<At<T>>, Error> {
        let mut converted = Vec::new();
        for item in list.items() {
            let text = item.get::<String>();
            if text.is_none() && direction == Direction::Denies && !item.is_null() {
                return Err(self.wrong_type(&item, "a list of strings"));
            }
            match text.ok_or_else(|| "it is not a string".to_owned()).and_then(|text| convert(self, &text)) {
                Ok(value) => converted.push(at(&item, value)),
                Err(cause) => self.note(NoteKind::Dropped, &item, format_args!("{item}: {cause}")),
            }
        }
        Ok(converted)
    }

    fn rules(&mut self, list: &Node<'_>, direction: Direction) -> Result<Vec<At<RuleText>>, Error> {
        // Dropping one would let through what it was written to stop.
        if direction == Direction::Denies {
            for item in list.items() {
                if let Some(text) = item.get::<String>()
                    && !text.trim().is_empty()
                    && let Err(cause) = self.rule(text.trim())
                {
                    return Err(self.mapped.layer.text.error(Some(item.span()), format!("{item}: {cause}")));
                }
            }
        }
        self.strings(list, direction, |mapper, text| Ok(RuleText { rule: mapper.rule(text.trim())?, reason: None }))
    }

    /// In a policy, `/x` in a rule is in the workspace. In settings it is under the file's own root.
    fn rule(&self, text: &str) -> Result<String, String> {
        if let Some((tool, path)) = crate::rule::exceptions::as_exception(text) {
            return Ok(self.rule(&format!("{tool}({path})"))?.replacen('(', "(!", 1));
        }
        let rule = Rule::parse(text, self.anchors).map_err(|error| error.to_string())?;
        let is_path = matches!(rule.specifier(), crate::rule::Specifier::Path { .. });
        Ok(match (self.root, text.split_once('(')) {
            (Some(root), Some((tool, path))) if is_path && path.starts_with('/') && !path.starts_with("//") => {
                format!("{tool}({}{root}{path}", if root.starts_with('/') { "/" } else { "" })
            }
            _ => text.to_owned(),
        })
    }
}
