# Copy to .github/workflows/. docs/ci.md prepares the runner.
name: Claude
on:
  workflow_dispatch:
    inputs:
      task:
        description: What the agent should do
        required: true
permissions:
  contents: read
jobs:
  agent:
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: anthropics/claude-code-action@v1
        env:
          # It is locked, so it starts none of the action's own MCP servers.
          CORRAL_POLICY: ci
        with:
          path_to_claude_code_executable: /usr/bin/corral-claude
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }}
          prompt: ${{ inputs.task }}
          claude_args: --permission-mode acceptEdits --allowedTools "Bash(make test),Bash(git add:*),Bash(git commit:*)"
