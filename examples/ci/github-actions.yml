# Copy to .github/workflows/. docs/ci.md prepares the runner.
name: Agent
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
    timeout-minutes: 130
    steps:
      - uses: actions/checkout@v4
      - name: Run the agent
        env:
          # Corral adds the key outside the sandbox.
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          TASK: ${{ inputs.task }}
        run: printf %s "$TASK" | corral claude --policy ci --fail-on-denial -- -p
      - name: Run the tests
        # The agent may have changed them, so they are confined too.
        run: corral run --policy ci --fail-on-denial -- make test
