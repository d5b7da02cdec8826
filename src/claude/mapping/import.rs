//! Writes settings, a server file or SDK options as a commented policy.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::{Error, Mapped, Mapper, Node, Note, NoteKind, options, translate};
use crate::policy::document::json_schema;
use crate::policy::values::At;
use crate::policy::{Anchors, Mode, Source, Sources, Stack, Text, inline, key};
use crate::printing::printable;

/// The policy that means what `file` means, and notes on all that could not be carried over as it was.
///
/// `root` is as in [`super::settings`]. The kind of file is told from its keys.
pub fn import(file: &Source, root: Option<&str>, anchors: &Anchors) -> Result<(String, Vec<Note>), Error> {
    let mut mapped = translate(Text::new(&file.name, &file.text), root, anchors, Mapper::any_kind)?;
    stand_alone(&mut mapped);
    let Mapped { layer, mut notes, .. } = mapped;
    let document = serde_json::json!(layer.document);
    // Resolving the layer finds its dead and over-wide rules, at their lines in the imported file.
    let mut stack = Stack::new(&Sources::default(), anchors.clone())?;
    stack.push_request(layer);
    notes.extend(stack.resolve()?.notes.into_iter().filter(|note| note.kind == NoteKind::Warning));
    notes.sort_by_key(|note| note.origin.line);

    let mut writer = Writer { text: String::new(), schema: json_schema() };
    writer.comment(&format!("Imported from {} by `corral policy import`.", file.name));
    writer.comment(
        "It grants only what that file did. For toolchains and package registries, add `extends = \"workstation\"`.",
    );
    writer.text.push_str("version = 1\n");
    writer.document(&document);
    if !notes.is_empty() {
        writer.text.push('\n');
        writer.comment("What was left out or changed, by line of the imported file:");
    }
    for Note { kind, origin, message } in &notes {
        writer.comment(&format!("  {}: {}: {message}", origin.line.unwrap_or(1), crate::policy::word(kind)));
    }
    Ok((writer.text, notes))
}

impl Mapper<'_> {
    fn any_kind(&mut self, file: &Node<'_>) -> Result<(), Error> {
        let members = self.members(file)?;
        let has_options = members.iter().any(|(name, _)| options::is_distinctive(name));
        if has_options && file.member("permissions").is_none() {
            return self.options(file);
        }
        for (name, node) in &members {
            if name == "mcpServers" || options::is_distinctive(name) {
                self.option(name, node)?;
            } else {
                self.setting(name, node)?;
            }
        }
        Ok(())
    }
}

/// Adds what the translation needs in order to be a whole policy rather than a layer on one.
fn stand_alone(mapped: &mut Mapped) {
    let Mapped { layer, locks, notes, .. } = mapped;
    let whole_file = layer.text.origin(None);
    let mut note =
        |kind, message: &str| notes.push(Note { kind, origin: whole_file.clone(), message: message.to_owned() });
    let permissions = &mut layer.document.permissions;
    if permissions.mode.as_ref().is_some_and(|mode| mode.value == Mode::BypassPermissions) {
        let allowed = permissions.allow_bypass.get_or_insert(At { value: true, span: None }).value;
        if allowed {
            note(NoteKind::Info, "bypassPermissions needs `allow_bypass`; the sandbox and deny rules stay on");
        } else {
            permissions.mode = None;
            note(NoteKind::Dropped, "the mode bypassPermissions, which the same file forbids");
        }
    }
    if locks.hooks {
        permissions.settings_hooks = Some(At { value: false, span: None });
        note(
            NoteKind::Info,
            "allowManagedHooksOnly: it is `settings_hooks = false`; the machine's managed hooks still run",
        );
    }
    let named = [
        ("allowManagedPermissionRulesOnly", locks.rules),
        ("allowManagedDomainsOnly", locks.domains),
        ("allowManagedReadPathsOnly", locks.read_paths),
    ];
    for (name, _) in named.iter().filter(|(_, on)| *on) {
        layer.document.locked = Some(At { value: true, span: None });
        note(
            NoteKind::Info,
            &format!("{name}: it is `locked = true`; to bind every policy, put the list in the ceiling"),
        );
    }
}

struct Writer {
    text: String,
    /// The source of the comment above each key.
    schema: Value,
}

impl Writer {
    fn comment(&mut self, comment: &str) {
        self.text += &format!("# {}\n", printable(comment));
    }

    fn document(&mut self, document: &Value) {
        if document["locked"] == true {
            self.text.push_str("locked = true\n");
        }
        for table in ["permissions", "filesystem", "network", "env", "limits"] {
            let keys = flattened(&document[table]);
            if !keys.is_empty() {
                self.text += &format!("\n[{table}]\n");
            }
            for (name, value) in keys {
                if let Some(description) = self.description(table, &name) {
                    self.comment(&description);
                }
                self.entry(&name, &value);
            }
        }
        for table in ["credentials", "mcp"] {
            for (own_name, keys) in document[table].as_object().into_iter().flatten() {
                self.text += &format!("\n[{table}.{}]\n", key(own_name));
                let is_said = |value: &Value| *value != false && value.as_array().is_none_or(|list| !list.is_empty());
                for (name, value) in flattened(keys).into_iter().filter(|(_, value)| is_said(value)) {
                    self.text += &format!("{name} = {}\n", inline(&value));
                }
            }
        }
    }

    fn description(&self, table: &str, name: &str) -> Option<String> {
        let reference = self.schema["properties"][table]["allOf"][0]["$ref"].as_str()?;
        Some(self.schema.pointer(reference.strip_prefix('#')?)?["properties"][name]["description"].as_str()?.to_owned())
    }

    fn entry(&mut self, name: &str, value: &Value) {
        let one_line = format!("{name} = {}\n", inline(value));
        match value.as_array() {
            Some(items) if one_line.len() > 100 => {
                let mut seen = HashSet::new();
                let lines = items
                    .iter()
                    .map(|item| format!("    {},\n", inline(item)))
                    .filter(|line| seen.insert(line.clone()));
                self.text += &format!("{name} = [\n{}]\n", lines.collect::<String>());
            }
            _ => self.text += &one_line,
        }
    }
}

/// A table's values under dotted keys, without those that are not set.
fn flattened(table: &Value) -> Map<String, Value> {
    let mut keys = Map::new();
    for (name, value) in table.as_object().into_iter().flatten() {
        match value {
            Value::Null => {}
            Value::Object(_) => keys
                .extend(flattened(value).into_iter().map(|(inner, value)| (format!("{}.{inner}", key(name)), value))),
            _ => keys.extend([(key(name), value.clone())]),
        }
    }
    keys
}
