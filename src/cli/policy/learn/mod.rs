//! `corral policy learn`: drafts the narrowest policy under which recorded sessions would have worked.

mod needs;
mod restrictions;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::rc::Rc;

use self::needs::{Learner, Need};
use self::restrictions::Restrictions;
use crate::audit::{Fields, Reader, SessionStart, kept_policy};
use crate::cli::Outcome;
use crate::cli::audit::{Selection, each};
use crate::policy::{Anchors, Policy, inline, key};
use crate::printing::{abridged, counted, printable};
use crate::rule::Tool;
use crate::session::trial::anchors_of;

/// What the draft keeps of the sessions' own policies: their denials, and the toolchains that commands ran from.
const KEPT: [&str; 10] = [
    "permissions.ask",
    "permissions.ask_other",
    "permissions.deny",
    "permissions.disallowed_tools",
    "filesystem.toolchains",
    "filesystem.deny_read",
    "filesystem.deny_write",
    "filesystem.protect",
    "network.denied_domains",
    "env.deny",
];
/// The grants whose use leaves no record.
const UNSEEN: [&str; 5] =
    ["filesystem.allow_read", "filesystem.allow_write", "network.unix_sockets", "network.publish_ports", "env.pass"];

#[derive(clap::Args)]
#[command(after_help = "The draft goes to standard output. What is risky is left out, and listed at its end.")]
pub struct Learn {
    #[command(flatten)]
    selection: Selection,
}

#[derive(Default)]
struct Draft {
    sessions: u64,
    /// For each key, its values as TOML, each with what a reviewer should know.
    lists: BTreeMap<&'static str, BTreeMap<String, Option<String>>>,
    restrictions: Restrictions,
    /// What was left out, and why.
    flagged: BTreeMap<String, String>,
}

impl Learn {
    pub fn run(self) -> Outcome {
        let store = self.selection.trail.store()?;
        let mut draft = Draft::default();
        let mut digests = BTreeSet::new();
        let mut session: Option<(Rc<SessionStart>, Learner)> = None;
        let status = each(&mut Reader::new(&*store, self.selection.filter())?, |entry| {
            let start = &entry.start;
            let learner = match &mut session {
                Some((current, learner)) if Rc::ptr_eq(current, start) => learner,
                session => {
                    draft.sessions += 1;
                    let lost = || format!("session {} has lost its first record", entry.stamp.session);
                    &mut session.insert((start.clone(), Learner::new(anchors_of(start).ok_or_else(lost)?)?)).1
                }
            };
            let digest = &entry.stamp.policy_digest;
            if digests.insert(digest.clone()) {
                draft.keep(
                    &kept_policy(&*store, digest)
                        .and_then(|text| text.parse().ok())
                        .ok_or_else(|| format!("the policy {digest} cannot be read; run `corral audit verify`"))?,
                    &learner.anchors,
                )?;
            }
            draft.add(&entry.body.fields(), learner.need(&entry));
            Ok(())
        })?;
        if draft.sessions == 0 {
            return Err("no recorded session matches; `corral audit list --all` shows what there is".into());
        }
        io::stdout().write_all(draft.to_toml().as_bytes())?;
        if !draft.flagged.is_empty() {
            writeln!(
                io::stderr(),
                "corral: {} flagged and not granted; see the end of the draft",
                counted(draft.flagged.len() as u64, "item")
            )?;
        }
        Ok(status)
    }
}

/// The value of a dotted key.
fn lookup<'a>(policy: &'a toml::Table, key: &str) -> Option<&'a toml::Value> {
    key.split_once('.').map_or_else(|| policy.get(key), |(table, name)| policy.get(table)?.get(name))
}

impl Draft {
    fn keep(&mut self, policy: &toml::Table, anchors: &Anchors) -> Result<(), Box<dyn std::error::Error>> {
        let empty: toml::Table = Policy::empty(String::new(), anchors.clone()).to_toml().parse()?;
        self.restrictions.tighten(policy, &empty)?;
        let list = |policy, key| lookup(policy, key).and_then(toml::Value::as_array).map_or(&[][..], Vec::as_slice);
        for key in KEPT {
            for value in list(policy, key).iter().filter(|value| !list(&empty, key).contains(value)) {
                let path = value.as_str().filter(|path| key.starts_with("filesystem.") && path.starts_with('/'));
                let value = path
                    .map_or_else(|| inline(value), |path| inline(&anchors.portable(path.as_ref(), ["./", "~/", "/"])));
                let doubt = if value.contains("[REDACTED]") {
                    Some("it lost a secret; copy it from the policy".into())
                } else {
                    None
                };
                self.lists.entry(key).or_default().insert(value, doubt);
            }
        }
        let unseen = "The sessions had this grant. The log does not show whether their programs used it.";
        for key in UNSEEN.into_iter().filter(|key| !list(policy, key).is_empty()) {
            self.flagged.insert(format!("{key} = {}", inline(&list(policy, key))), unseen.into());
        }
        for (table, why) in [
            ("env.set", unseen),
            ("mcp", "A server runs code of its own. Copy its table if it is needed."),
            ("commands", "These commands had grants of their own. Copy the table if it is needed."),
        ] {
            let names = lookup(policy, table).and_then(toml::Value::as_table).into_iter().flat_map(toml::Table::keys);
            for name in names.map(|name| format!("{table}.{}", key(name))) {
                self.flagged.insert(if table == "env.set" { name } else { format!("[{name}]") }, why.into());
            }
        }
        Ok(())
    }

    fn add(&mut self, fields: &Fields<'_>, need: Need) {
        match need {
            Need::Flag(why) => {
                self.flagged.insert(abridged(&fields.subject(), 200), why);
            }
            Need::Note(what) => {
                self.flagged.insert(what, "Grant it only if the command needs it.".into());
            }
            Need::Grants(grants, doubt) => {
                for (key, value) in grants {
                    let known = self.lists.entry(key).or_default().entry(inline(&value)).or_default();
                    *known = known.take().or(doubt.clone());
                }
                if let Some(tool) = fields.tool_name.and_then(Tool::named) {
                    self.lists.entry("permissions.tools").or_default().entry(inline(&tool.name)).or_default();
                }
            }
        }
    }

    fn to_toml(&self) -> String {
        let mut text =
            format!("# A draft from {}. Read it before you use it.\nversion = 1\n", counted(self.sessions, "session"));
        let mut restrictions = self.restrictions.keys();
        // The tools that were used are fewer than those that could be.
        restrictions.retain(|(key, _)| !self.lists.contains_key(key.as_str()));
        text.extend(
            restrictions.iter().filter(|(key, _)| !key.contains('.')).map(|(key, value)| format!("{key} = {value}\n")),
        );
        for table in ["permissions", "filesystem", "network", "env", "limits", "mcp"] {
            let line =
                |(key, value): &(String, String)| Some(format!("{} = {value}\n", &key.strip_prefix(table)?[1..]));
            let mut body: String = restrictions.iter().filter_map(line).collect();
            for (key, values) in &self.lists {
                let Some(key) = key.strip_prefix(table).map(|rest| &rest[1..]) else { continue };
                let line = |(value, doubt): (&String, &Option<String>)| {
                    format!(
                        "    {value},{}\n",
                        doubt.as_ref().map(|doubt| format!(" # review: {}", printable(doubt))).unwrap_or_default()
                    )
                };
                body += &format!("{key} = [\n{}]\n", values.iter().map(line).collect::<String>());
            }
            if !body.is_empty() {
                text += &format!("\n[{table}]\n{body}");
            }
        }
        if !self.flagged.is_empty() {
            text += "\n# Flagged, and not granted:\n";
        }
        self.flagged
            .iter()
            .fold(text, |text, (what, why)| format!("{text}#\n# {}\n#     {}\n", printable(what), printable(why)))
    }
}
