# Copy to .gitlab-ci.yml, and set ANTHROPIC_API_KEY as a masked variable. docs/ci.md prepares the runner.
agent:
  tags: [corral]
  rules:
    - if: $TASK
  variables:
    CORRAL_POLICY: ci
    CORRAL_FAIL_ON_DENIAL: "1"
    GIT_STRATEGY: clone
  before_script:
    # The runner's remote may hold the job's token, where a confined command could read it.
    - git remote set-url origin "$CI_PROJECT_URL"
  script:
    - printf %s "$TASK" | corral claude --junit corral-agent.xml -- -p
    # The agent may have changed the tests, so they are confined too.
    - corral run --junit corral-tests.xml -- make test
  artifacts:
    when: always
    reports:
      junit: corral-*.xml
