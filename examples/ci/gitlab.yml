# Add to .gitlab-ci.yml. Set SIGNALDB_URL and, masked, SIGNALDB_API_KEY in the project's CI/CD variables.
.evals:
  image: python:3.12
  variables:
    # A retried job gets a new CI_JOB_ID, so each attempt is a run of its own.
    RUN_ID: triage-$CI_PIPELINE_ID-$CI_JOB_ID
  before_script:
    - pip install git+https://gitlab.example.com/your-org/signaldb-evals.git # Your fork or mirror.
    - ./run-evals --output results.jsonl # Your own harness.

eval-gate:
  extends: .evals
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - >-
      signaldb-cli evals upload results.jsonl --agent support-triage --set triage-golden
      --version "$CI_COMMIT_SHA" --run-id "$RUN_ID"
      --compare-to @pinned --gate --junit gate.xml --markdown gate.md
  # To let an inconclusive gate through with a warning:
  # allow_failure: {exit_codes: [3]}
  artifacts:
    when: always
    expose_as: Eval gate
    paths: [gate.md]
    reports:
      junit: gate.xml

# Approve one of these runs as the baseline with `signaldb-cli evals pin RUN`.
eval-upload:
  extends: .evals
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - >-
      signaldb-cli evals upload results.jsonl --agent support-triage --set triage-golden
      --version "$CI_COMMIT_SHA" --run-id "$RUN_ID"
