# Copy to .github/workflows/evals.yml, and put in your fork or mirror of signaldb-evals below.
name: Evals

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write # For the action's comment.

jobs:
  # A pull request from a fork gets no secrets, so this job fails there and says why. Do not skip it with
  # `if`: a skipped job satisfies a required check. docs/ci.md shows a gate that works on forks.
  evals:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5

      - name: Replay the eval set
        run: ./run-evals --output results.jsonl # Your own harness.

      # A push to main only uploads. Approve a run as the baseline with `signaldb-cli evals pin RUN`.
      - uses: your-org/signaldb-evals@main
        with:
          url: ${{ vars.SIGNALDB_URL }}
          api-key: ${{ secrets.SIGNALDB_API_KEY }} # With the scope evals:upload.
          results: results.jsonl
          agent: support-triage
          set: triage-golden
          run-id: triage-${{ github.run_id }}-${{ github.run_attempt }}
          baseline: ${{ github.event_name == 'pull_request' && '@pinned' || '' }}
