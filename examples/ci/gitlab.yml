# Add to .gitlab-ci.yml. Set SIGNALDB_URL and, masked, SIGNALDB_API_KEY in the project's CI/CD variables.
# The key needs only the scope evals:upload.
# Do not protect them: a merge request's pipeline gets no protected variables.
.evals:
  image: python:3.12
  variables:
    # A retried job gets a new CI_JOB_ID, so each attempt is a run of its own.
    RUN_ID: triage-$CI_PIPELINE_ID-$CI_JOB_ID
    PIP_CACHE_DIR: $CI_PROJECT_DIR/.cache/pip
  cache:
    key: signaldb-evals-cli
    paths: [.cache/pip]
  before_script:
    - |
      if [ -z "$SIGNALDB_URL" ] || [ -z "$SIGNALDB_API_KEY" ]; then
        echo "Nothing was gated: SIGNALDB_URL or SIGNALDB_API_KEY is empty, as in a fork's pipeline." >&2
        exit 2
      fi
    # Your own harness. Its exit code must not be taken for the gate's.
    - ./run-evals --output results.jsonl || exit 2
    # From your fork or mirror, and apart from the Python of your harness or of a shell runner's host.
    - python3 -m venv .signaldb
    # Write signaldb-evals-cli[local] if the baseline is a file, or the results are too large for one request.
    - >-
      .signaldb/bin/pip install
      "signaldb-evals-cli @ git+https://gitlab.example.com/your-org/signaldb-evals.git#subdirectory=cli" || exit 2

eval-gate:
  extends: .evals
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - >-
      .signaldb/bin/signaldb-cli evals upload results.jsonl --agent support-triage --set triage-golden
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
      .signaldb/bin/signaldb-cli evals upload results.jsonl --agent support-triage --set triage-golden
      --version "$CI_COMMIT_SHA" --run-id "$RUN_ID"
