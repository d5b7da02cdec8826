name: Corral
description: Runs a step, or an agent, in Corral's sandbox
inputs:
  run:
    description: The commands, for bash
    default: ""
  prompt:
    description: A prompt for Claude Code, in place of commands
    default: ""
  policy:
    description: A policy's name or path
    default: ci
  pass:
    description: The names of the step's variables that the job gets
    default: ""
  services:
    description: "The job's services, whose ports it may reach. Give it the expression toJSON(job.services)"
    default: ""
  fail-on-denial:
    description: Fail the step if anything was denied
    default: "true"
outputs:
  json:
    description: What the commands have written to GITHUB_OUTPUT, as one JSON object
    value: ${{ toJSON(steps.confined.outputs) }}
runs:
  using: composite
  steps:
    - id: confined
      shell: bash
      run: '"$GITHUB_ACTION_PATH/run"'
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_PASS: ${{ inputs.pass }}
        INPUT_SERVICES: ${{ inputs.services }}
        CORRAL_FAIL_ON_DENIAL: ${{ inputs.fail-on-denial }}
