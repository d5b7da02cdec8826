//! Judges an MCP tool by the verb in its name, and by what its input names.

use std::path::Path;

use serde_json::Value;

use super::pattern::changes_data;
use super::tables::{Risk, TABLES};
use super::terms::{spaced, terms};
use super::{Judge, web};
use crate::paths::normalize;
use crate::shell::Access;

impl Judge<'_> {
    pub(super) fn mcp_risk(self, tool: &str, input: &Value) -> Option<Risk> {
        let terms: Vec<_> = terms(&spaced(tool)).collect();
        let is_query = terms.iter().any(|term| matches!(term.as_str(), "query" | "sql"));
        // Each half of a name such as `find_and_delete` has its own verb.
        let by_name = terms.split(|term| matches!(term.as_str(), "and" | "or" | "then")).map(verb_risk).max().flatten();
        let fields = input.as_object().into_iter().flatten();
        by_name.max(fields.map(|(key, value)| self.field_risk(key, value, is_query)).max().flatten())
    }

    fn field_risk(self, key: &str, value: &Value, is_query: bool) -> Option<Risk> {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let risk = |text: &str| match text.strip_prefix("~/") {
            Some(below) => self.path_risk(Access::Read, &normalize(&self.policy.anchors.home.join(below))),
            None if text.starts_with('/') && text.len() > 1 => {
                self.path_risk(Access::Read, &normalize(Path::new(text)))
            }
            None if (is_query || key == "sql") && changes_data(text) => Some(Risk::RemoteData),
            None if key == "method" && !text.eq_ignore_ascii_case("get") && !text.starts_with("get_") => {
                Some(Risk::Remote)
            }
            None => web::url_risk(&text.parse().ok()?),
        };
        values.iter().filter_map(Value::as_str).map(risk).max()?
    }
}

/// The first term that is a verb we know decides, so that `get_deploy_status` only reads.
fn verb_risk(terms: &[String]) -> Option<Risk> {
    let mcp = &TABLES.mcp;
    let risk = |term: &String| mcp.verbs.iter().filter(|(_, verbs)| verbs.matches(term)).map(|(risk, _)| *risk).max();
    for term in terms {
        if mcp.reading.matches(term) {
            // In `query_delete`, the first word was the noun.
            let last = terms.last().and_then(risk).filter(|&risk| risk == Risk::RemoteData);
            return terms.iter().any(|term| mcp.secrets.matches(term)).then_some(Risk::Credentials).or(last);
        } else if let Some(risk) = risk(term) {
            return Some(risk);
        }
    }
    Some(Risk::Remote)
}
