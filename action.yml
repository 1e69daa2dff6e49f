name: SignalDB eval gate
description: Block a release when the agent got worse by more than noise.

inputs:
  results:
    description: The candidate's results file. Leave it out to gate a run that was sent over OTLP as `run-id`.
  baseline:
    description: A results file, a run id, `latest:VERSION`, `@previous`, `@pinned` or `@merge-base`. Empty only uploads.
    default: "@pinned"
  url:
    description: The server. Leave it out to gate two files.
  api-key:
    description: A key with `evals:upload`. To pin, it also needs `evals:write`.
  dataset:
    description: By default the tenant's own.
  agent:
    description: The agent tested. By default as the file says.
  set:
    description: The eval set. By default as the file says.
  version:
    description: The agent's version.
    default: ${{ github.event.pull_request.head.sha || github.sha }}
  run-id:
    description: By default made from the agent, set, job, workflow run and attempt.
  policy:
    description: A policy file, in TOML or JSON. By default the agent's stored policy, if the server has one.
  strict:
    description: "`true` lets no case regress."
    default: "false"
  pin-if-pass:
    description: "`true` pins the candidate if it passes, unless a newer run is pinned. It needs `evals:write`."
    default: "false"
  expect-cases:
    description: A candidate with fewer cases is an error.
  wait:
    description: How many seconds an OTLP run has to reach `expect-cases`.
    default: "60"
  allow-inconclusive:
    description: "`true` turns an inconclusive gate into a warning."
    default: "false"
  comment:
    description: "`true` keeps the report in one comment on the pull request. It needs `pull-requests: write`."
    default: "true"
  comment-key:
    description: Tells apart the comments of a matrix's jobs. By default all of the matrix's values.
    default: ${{ toJSON(matrix) }}
  github-token:
    description: The token that writes the comment.
    default: ${{ github.token }}
  python:
    description: The runner's own Python, 3.11 or newer, for a system that actions/setup-python has no build for.

outputs:
  decision:
    description: "`pass`, `fail`, `inconclusive` or `error`; `none` after an upload with no baseline."
    value: ${{ steps.gate.outputs.decision || 'error' }}
  run-id:
    description: The candidate's run id.
    value: ${{ steps.gate.outputs.run-id }}
  reports:
    description: The folder that holds gate.md, gate.xml and gate.json.
    value: ${{ steps.gate.outputs.reports }}

runs:
  using: composite
  steps:
    - id: python
      if: ${{ !inputs.python }}
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    # A runner that brings its own Python also keeps pip's own cache.
    - id: cache
      if: ${{ steps.python.outputs.python-version }}
      uses: actions/cache@v5
      with:
        path: ${{ runner.temp }}/signaldb-pip
        key: >-
          signaldb-evals-cli-0.2.0-${{ runner.os }}-${{ runner.arch }}-${{
          steps.python.outputs.python-version }}-${{ inputs.url && 'server' || 'files' }}

    - id: install
      name: Install signaldb-cli
      shell: bash
      env:
        OWN_PYTHON: ${{ inputs.python }}
        SETUP_PYTHON: ${{ steps.python.outputs.python-path }}
        SIGNALDB_URL: ${{ inputs.url }}
        BASELINE: ${{ inputs.baseline }}
      run: |
        source "$GITHUB_ACTION_PATH/action/python.sh"
        "$python" -I -m venv "$RUNNER_TEMP/signaldb"
        # A file is compared here; stored runs are compared by the server.
        extra=""
        if [[ -z $SIGNALDB_URL || ( -e $BASELINE && ! -d $BASELINE ) ]]; then extra="[local]"; fi
        install_cli "$extra"

    - id: gate
      name: Gate
      shell: bash
      # Inputs travel as variables, so that a branch or file name is never read as shell code.
      env:
        OWN_PYTHON: ${{ inputs.python }}
        SETUP_PYTHON: ${{ steps.python.outputs.python-path }}
        SIGNALDB_URL: ${{ inputs.url }}
        SIGNALDB_API_KEY: ${{ inputs.api-key }}
        SIGNALDB_DATASET_ID: ${{ inputs.dataset }}
        RESULTS: ${{ inputs.results }}
        BASELINE: ${{ inputs.baseline }}
        AGENT: ${{ inputs.agent }}
        SET: ${{ inputs.set }}
        VERSION: ${{ inputs.version }}
        RUN_ID: ${{ inputs.run-id }}
        POLICY: ${{ inputs.policy }}
        STRICT: ${{ inputs.strict }}
        PIN_IF_PASS: ${{ inputs.pin-if-pass }}
        EXPECT_CASES: ${{ inputs.expect-cases }}
        WAIT: ${{ inputs.wait }}
        ALLOW_INCONCLUSIVE: ${{ inputs.allow-inconclusive }}
        COMMENT: ${{ inputs.comment }}
      run: |
        source "$GITHUB_ACTION_PATH/action/python.sh"
        cli="$RUNNER_TEMP/signaldb/bin/signaldb-cli"
        reports=$(mktemp -d "$RUNNER_TEMP/gate.XXXXXX")
        refuse() {
          echo "::error::$*"
          printf '%s\n' "decision=error" "refusal=$*" >> "$GITHUB_OUTPUT"
          printf '\n## 🚫 Eval gate: error\n\n%s\n' "$*" >> "$GITHUB_STEP_SUMMARY"
          exit 2
        }
        for flag in "$STRICT" "$PIN_IF_PASS" "$ALLOW_INCONCLUSIVE" "$COMMENT"; do
          [[ $flag == true || $flag == false ]] ||
            refuse "strict, pin-if-pass, allow-inconclusive and comment are true or false."
        done
        [[ $PIN_IF_PASS == false || -n $BASELINE ]] || refuse "pin-if-pass needs a baseline to pass against."
        [[ -n $RESULTS$RUN_ID ]] || refuse "Give results, or the run-id of a run sent over OTLP."
        if [[ -z $SIGNALDB_API_KEY && ( -n $SIGNALDB_URL || -z $RESULTS || ! -e $BASELINE ) ]]; then
          refuse "Nothing was gated, because api-key is empty. Pull requests from forks and from Dependabot get" \
            "none of the repository's Actions secrets. Run this commit from a branch of the repository, or gate" \
            "two files: leave url out, and give a file that exists as baseline."
        fi
        # With the attempt, a job that is run again makes a run of its own.
        run_id=${RUN_ID:-${AGENT:+$AGENT-}${SET:+$SET-}$GITHUB_JOB-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT}
        [[ $run_id != *$'\n'* ]] || refuse "agent, set and run-id must each be one line."

        named=(${AGENT:+"--agent=$AGENT"} ${SET:+"--set=$SET"})
        rules=(
          "--markdown=$reports/gate.md" "--junit=$reports/gate.xml" "--json-report=$reports/gate.json"
          ${POLICY:+"--policy=$POLICY"} ${EXPECT_CASES:+"--expect-cases=$EXPECT_CASES"}
        )
        if [[ $STRICT == true ]]; then rules+=(--strict); fi
        if [[ $PIN_IF_PASS == true ]]; then rules+=(--pin-if-pass); fi
        if [[ -z $RESULTS ]]; then
          words=(gate "${named[@]}" "${rules[@]}" ${EXPECT_CASES:+"--wait=$WAIT"} -- "$BASELINE" "id:$run_id")
        elif [[ -z $SIGNALDB_URL ]]; then
          words=(gate "${rules[@]}" -- "$BASELINE" "$RESULTS")
        else
          words=(upload "${named[@]}" "--version=$VERSION" "--run-id=$run_id")
          if [[ -n $BASELINE ]]; then words+=(--gate "--compare-to=$BASELINE" "${rules[@]}"); fi
          words+=(-- "$RESULTS")
        fi

        log="$RUNNER_TEMP/signaldb/errors.log"
        attempt() {
          code=0
          { "$cli" evals "${words[@]}" 2>&1 >&3 | tee "$log" >&2; } 3>&1 || code=$?
        }
        attempt
        # Only the server can tell that a file is too large for one request. It has then stored none of it.
        if [[ $code == 2 && ${words[0]} == upload && $(< "$log") == *"signaldb-evals-cli[local]"* ]]; then
          install_cli "[local]" || refuse "signaldb-evals-cli[local] could not be installed."
          attempt
        fi
        case $code in
          0) if [[ -n $BASELINE ]]; then decision=pass; else decision=none; fi ;;
          1) decision=fail ;;
          3) decision=inconclusive ;;
          *) decision=error ;;
        esac
        printf '%s\n' "decision=$decision" "run-id=$run_id" "reports=$reports" >> "$GITHUB_OUTPUT"
        if [[ $decision == inconclusive && $ALLOW_INCONCLUSIVE == true ]]; then
          echo "::warning::The eval gate is inconclusive. The job's summary says why."
          code=0
        fi
        exit "$code"

    - id: comment
      name: Comment on the pull request
      # After a failure too, so that no earlier pass is left standing.
      if: ${{ !cancelled() && inputs.comment == 'true' }}
      shell: bash
      env:
        OWN_PYTHON: ${{ inputs.python }}
        SETUP_PYTHON: ${{ steps.python.outputs.python-path }}
        TOKEN: ${{ inputs.github-token }}
        AGENT: ${{ inputs.agent }}
        SET: ${{ inputs.set }}
        COMMENT_KEY: ${{ inputs.comment-key }}
        DECISION: ${{ steps.gate.outputs.decision }}
        REFUSAL: ${{ steps.gate.outputs.refusal }}
        REPORTS: ${{ steps.gate.outputs.reports }}
      run: |
        source "$GITHUB_ACTION_PATH/action/python.sh"
        "$python" -I "$GITHUB_ACTION_PATH/action/comment.py" ||
          echo "::warning::No comment: this step's log says why. The gate's result stands."
