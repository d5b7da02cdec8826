//! MCP tools, and the per-server override.

use super::judge::Subject;
use super::{Case, Decision, Facts, Verdict};
use crate::policy::{McpMode, Mode, RuleEntry};
use crate::rule::{Effect, mangled};

fn tool_prefix(server: &str) -> String {
    format!("mcp__{}__", mangled(server))
}

impl Case<'_> {
    /// The call is decided in the session's mode and in that of each override, and the strictest answer stands.
    pub(super) fn mcp_tool(self) -> Decision {
        let servers = self.policy.mcp.iter().filter(|(name, _)| self.call.tool_name.starts_with(&tool_prefix(name)));
        let from_policy = servers.filter_map(|(name, server)| {
            let mode = server.mode.as_ref()?;
            Some((mode.value, format!("mcp.{name}.mode"), Some(&mode.origin)))
        });
        let from_client = self.facts.mcp_override.map(|mode| (mode, "the client's override".to_owned(), None));
        from_policy.chain(from_client).fold(self.mcp_tool_in_mode(), |decision, (mode, key, origin)| {
            let mode = match mode {
                McpMode::Default => Mode::Default,
                McpMode::Auto => Mode::Auto,
            };
            let overridden = Self { facts: Facts { mode, ..self.facts }, ..self }.mcp_tool_in_mode();
            decision.or_stricter(overridden.citing(key, origin))
        })
    }

    fn mcp_tool_in_mode(self) -> Decision {
        let name = self.call.tool_name;
        if self.facts.mode == Mode::Plan {
            return Decision::needs_approval(&format!("{} in plan mode, as it may make changes", self.use_of_tool()));
        }
        // A server called `a__b` must not pass for the server `a`.
        let prefix = self.call.mcp_server.map(tool_prefix).filter(|prefix| name.starts_with(prefix));
        let same_server = |entry: &&RuleEntry| prefix.as_ref().is_none_or(|own| entry.rule.tool().starts_with(own));
        if let Some(entry) = self.rules_on_tool(&self.engine.allow).find(same_server) {
            return Decision::by_rule(Effect::Allow, entry, name);
        }
        let tool = prefix.and_then(|prefix| name.strip_prefix(&prefix)).or_else(|| name.splitn(3, "__").nth(2));
        let subject = Subject::Mcp { tool: tool.unwrap_or(name), input: self.call.input };
        self.decide_by_mode(&self.use_of_tool(), || self.judge(subject))
    }

    /// Resources are only read, but a rule about a whole server covers them too.
    pub(super) fn mcp_resource(self, server: Option<&str>) -> Decision {
        let restriction = server.and_then(|server| {
            let every_tool = tool_prefix(server) + "*";
            [&self.engine.deny, &self.engine.ask].into_iter().find_map(|rules| {
                let entry = rules.for_tool(&every_tool, None).find(|entry| entry.rule.is_whole_tool())?;
                Some(Decision::by_rule(rules.effect, entry, server))
            })
        });
        restriction.unwrap_or_else(|| Decision::by_mode(Verdict::Allow, "It only reads an MCP server's resources."))
    }
}
