# Copy to .gitlab-ci.yml, and set ANTHROPIC_API_KEY as a masked variable. docs/ci.md prepares the runner, a plain shell executor.
agent:
  tags: [corral]
  rules:
    - if: $TASK
  variables:
    CORRAL_POLICY: ci
    CORRAL_FAIL_ON_DENIAL: "1"
    GIT_STRATEGY: clone
  script:
    - printf %s "$TASK" | corral claude --junit corral-agent.xml -- -p
    # The agent may have changed the tests, so they are confined too.
    - corral run --junit corral-tests.xml -- make test
  artifacts:
    when: always
    reports:
      junit: corral-*.xml
