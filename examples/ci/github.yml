# Copy to .github/workflows/evals.yml, and put in your fork or mirror of signaldb-evals below.
name: Evals

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

jobs:
  evals:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5

      - name: Replay the eval set
        run: ./run-evals --output results.jsonl # Your own harness.

      # A push to main only uploads. Approve a run as the baseline with `signaldb-cli evals pin RUN`.
      - id: gate
        uses: your-org/signaldb-evals@main
        with:
          url: ${{ vars.SIGNALDB_URL }}
          api-key: ${{ secrets.SIGNALDB_API_KEY }}
          results: results.jsonl
          agent: support-triage
          set: triage-golden
          run-id: triage-${{ github.run_id }}-${{ github.run_attempt }}
          baseline: ${{ github.event_name == 'pull_request' && '@pinned' || '' }}

      - name: Comment on the pull request
        if: ${{ !cancelled() && github.event_name == 'pull_request' && steps.gate.outputs.reports }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
          REPORTS: ${{ steps.gate.outputs.reports }}
        run: gh pr comment "$NUMBER" --body-file "$REPORTS/gate.md" --edit-last --create-if-none
