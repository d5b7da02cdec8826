// An Agent SDK program under Corral. The only line that is particular to Corral names the executable.
// Usage: npx tsx agent.ts "Fix the failing test"
import { query } from "@anthropic-ai/claude-agent-sdk";

const messages = query({
  prompt: process.argv[2] ?? "Describe this project.",
  options: {
    pathToClaudeCodeExecutable: "corral-claude",
    permissionMode: "acceptEdits",
    allowedTools: ["Bash(npm test *)"],
    // Called only for what the policy leaves open.
    canUseTool: async (tool) => ({ behavior: "deny", message: `This program does not approve ${tool}.` }),
  },
});

for await (const message of messages) {
  if (message.type === "result") {
    console.log(message.subtype === "success" ? message.result : message.subtype);
    for (const denial of message.permission_denials) console.log("denied:", denial.tool_name);
  }
}
