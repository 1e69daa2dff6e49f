name: SignalDB eval gate
description: Block a release when the agent got worse by more than noise.

inputs:
  results:
    description: The candidate's results file. Leave it out to gate a run that was sent over OTLP as `run-id`.
  baseline:
    description: A results file, a run id, `latest:VERSION`, `@previous` or `@pinned`. Empty only uploads.
    default: "@pinned"
  url:
    description: The server. Leave it out to gate two files.
  api-key:
    description: A key with `evals:read`, and `evals:write` to upload.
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
    description: A policy file, in TOML or JSON.
  strict:
    description: "`true` lets no case regress."
    default: "false"
  expect-cases:
    description: A candidate with fewer cases is an error.
  wait:
    description: How many seconds an OTLP run has to reach `expect-cases`.
    default: "60"
  allow-inconclusive:
    description: "`true` turns an inconclusive gate into a warning."
    default: "false"

outputs:
  decision:
    description: "`pass`, `fail`, `inconclusive` or `error`; `none` after an upload with no baseline."
    value: ${{ steps.gate.outputs.decision }}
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
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install signaldb-cli
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/signaldb"
        "$RUNNER_TEMP/signaldb/bin/pip" install --quiet -c "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"

    - id: gate
      name: Gate
      shell: bash
      # Inputs travel as variables, so that a branch or file name is never read as shell code.
      env:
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
        EXPECT_CASES: ${{ inputs.expect-cases }}
        WAIT: ${{ inputs.wait }}
        ALLOW_INCONCLUSIVE: ${{ inputs.allow-inconclusive }}
      run: |
        cli="$RUNNER_TEMP/signaldb/bin/signaldb-cli"
        reports=$(mktemp -d "$RUNNER_TEMP/gate.XXXXXX")
        refuse() { echo "::error::$1"; echo "decision=error" >> "$GITHUB_OUTPUT"; exit 2; }
        for flag in "$STRICT" "$ALLOW_INCONCLUSIVE"; do
          [[ $flag == true || $flag == false ]] || refuse "strict and allow-inconclusive are true or false"
        done
        [[ -n $RESULTS$RUN_ID ]] || refuse "give results, or the run-id of a run sent over OTLP"
        # With the attempt, a job that is run again makes a run of its own.
        run_id=${RUN_ID:-${AGENT:+$AGENT-}${SET:+$SET-}$GITHUB_JOB-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT}
        [[ $run_id != *$'\n'* ]] || refuse "agent, set and run-id must each be one line"

        named=(${AGENT:+"--agent=$AGENT"} ${SET:+"--set=$SET"})
        rules=(
          "--markdown=$reports/gate.md" "--junit=$reports/gate.xml" "--json-report=$reports/gate.json"
          ${POLICY:+"--policy=$POLICY"} ${EXPECT_CASES:+"--expect-cases=$EXPECT_CASES"}
        )
        if [[ $STRICT == true ]]; then rules+=(--strict); fi
        if [[ -z $RESULTS ]]; then
          words=(gate "${named[@]}" "${rules[@]}" ${EXPECT_CASES:+"--wait=$WAIT"} -- "$BASELINE" "id:$run_id")
        elif [[ -z $SIGNALDB_URL ]]; then
          words=(gate "${rules[@]}" -- "$BASELINE" "$RESULTS")
        else
          words=(upload "${named[@]}" "--version=$VERSION" "--run-id=$run_id")
          if [[ -n $BASELINE ]]; then words+=(--gate "--compare-to=$BASELINE" "${rules[@]}"); fi
          words+=(-- "$RESULTS")
        fi

        code=0
        "$cli" evals "${words[@]}" || code=$?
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
