//! Claude Code's built-in tools, and what a call to each one does.

/// What a tool does, which determines how its calls are judged and what its rules' specifiers mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolKind {
    /// Runs shell text.
    Shell,
    /// Reads one file.
    Read,
    /// Searches below a directory.
    Search,
    /// Writes one file.
    Edit,
    /// Fetches a URL from this machine.
    Fetch,
    /// Sends a query to the model's provider.
    WebSearch,
    /// Starts a subagent, whose own calls are each decided.
    Agent,
    /// Loads a skill's instructions.
    Skill,
    /// Reads what an MCP server offers as resources.
    McpResource,
    /// Needs an answer from a person.
    Question,
    /// Touches nothing but the conversation and the session's own tasks.
    Bookkeeping,
    /// Arranges further work or changes where it is done.
    Orchestration,
}

/// A built-in tool.
#[derive(Debug, PartialEq, Eq)]
pub struct Tool {
    pub name: &'static str,
    pub kind: ToolKind,
    /// The input field that a specifier is matched against; empty if there is none.
    pub subject: &'static str,
    /// The other fields, for tools whose specifiers could be mistaken for `field:value`.
    pub(super) parameters: &'static [&'static str],
}

const fn tool(name: &'static str, kind: ToolKind, subject: &'static str, parameters: &'static [&'static str]) -> Tool {
    Tool { name, kind, subject, parameters }
}

const fn plain(name: &'static str, kind: ToolKind) -> Tool {
    tool(name, kind, "", &[])
}

/// Every built-in tool that Corral knows.
pub const TOOLS: &[Tool] = {
    use ToolKind::*;
    &[
        tool("Bash", Shell, "command", &["timeout", "description", "run_in_background", "dangerouslyDisableSandbox"]),
        tool("Monitor", Shell, "command", &["description", "timeout_ms", "persistent"]),
        tool("Read", Read, "file_path", &["offset", "limit", "pages", "allow_large"]),
        tool("NotebookRead", Read, "notebook_path", &["cell_id"]),
        tool("LSP", Read, "filePath", &["operation"]),
        tool("Glob", Search, "path", &["pattern"]),
        tool("Grep", Search, "path", &["pattern", "glob", "type", "output_mode", "multiline"]),
        tool("Edit", Edit, "file_path", &["old_string", "new_string", "replace_all"]),
        tool("Write", Edit, "file_path", &["content"]),
        tool("MultiEdit", Edit, "file_path", &[]),
        tool("NotebookEdit", Edit, "notebook_path", &["cell_id", "new_source", "cell_type", "edit_mode"]),
        tool("WebFetch", Fetch, "url", &["prompt", "offset"]),
        plain("WebSearch", WebSearch),
        tool(
            "Agent",
            Agent,
            "subagent_type",
            &["subagent_type", "mode", "isolation", "prompt", "description", "model", "run_in_background", "name"],
        ),
        tool("Skill", Skill, "skill", &["skill", "args"]),
        plain("ListMcpResourcesTool", McpResource),
        plain("ReadMcpResourceTool", McpResource),
        plain("ReadMcpResourceDirTool", McpResource),
        plain("AskUserQuestion", Question),
        plain("ExitPlanMode", Question),
        plain("EnterPlanMode", Bookkeeping),
        plain("StructuredOutput", Bookkeeping),
        plain("ToolSearch", Bookkeeping),
        plain("TodoWrite", Bookkeeping),
        plain("TaskCreate", Bookkeeping),
        plain("TaskGet", Bookkeeping),
        plain("TaskList", Bookkeeping),
        plain("TaskUpdate", Bookkeeping),
        plain("TaskOutput", Bookkeeping),
        plain("TaskStop", Bookkeeping),
        plain("ListAgents", Bookkeeping),
        plain("SendMessage", Bookkeeping),
        plain("ReportFindings", Bookkeeping),
        plain("WaitForMcpServers", Bookkeeping),
        plain("CronList", Bookkeeping),
        plain("CronDelete", Bookkeeping),
        plain("ScheduleWakeup", Bookkeeping),
        plain("CronCreate", Orchestration),
        plain("EnterWorktree", Orchestration),
        plain("ExitWorktree", Orchestration),
        tool("Workflow", Orchestration, "name", &["name", "script", "scriptPath"]),
    ]
};

impl Tool {
    /// Looks up a tool by its name, present or former.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = current_name(name);
        TOOLS.iter().find(|tool| tool.name == name)
    }

    /// The tool whose rules also speak for this one: `Edit` stands for every tool that writes files, `Read` for every
    /// one that reads them, and `Bash` for every one that runs commands.
    pub fn family(&self) -> Option<&'static str> {
        match self.kind {
            ToolKind::Shell => Some("Bash"),
            ToolKind::Read | ToolKind::Search => Some("Read"),
            ToolKind::Edit => Some("Edit"),
            _ => None,
        }
    }
}

/// The name that a tool has today.
pub fn current_name(name: &str) -> &str {
    match name {
        "Task" => "Agent",
        "KillShell" | "KillBash" => "TaskStop",
        "BashOutput" | "AgentOutput" => "TaskOutput",
        _ => name,
    }
}

/// An MCP server's name as it appears in the names of its tools.
pub fn mangled(server: &str) -> String {
    server.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}

#[test]
fn the_log_names_a_call_by_the_field_that_rules_match() {
    for tool in TOOLS {
        if matches!(tool.kind, ToolKind::Shell | ToolKind::Read | ToolKind::Edit | ToolKind::Fetch) {
            let input = serde_json::json!({tool.subject: "x"});
            assert_eq!(crate::audit::call_subject(tool.name, &input), format!("{} x", tool.name));
        }
    }
}
