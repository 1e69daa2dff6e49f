# Example Prometheus rules for production scores, as /api/v1/evals/metrics gives them. See docs/observability.md.
# Every query process gives the same figures, so each rule takes the `max` over instances before any `sum`.
groups:
  - name: signaldb-scores
    rules:
      - record: evaluator:signaldb_evals_results:sum
        expr: >-
          sum without (version) (max by (tenant, dataset, agent, evaluator, version, window) (signaldb_evals_results))

      - record: evaluator:signaldb_evals_verdicts:sum
        expr: >-
          sum without (version) (
            max by (tenant, dataset, agent, evaluator, version, window) (signaldb_evals_passes + signaldb_evals_fails)
          )

      - record: evaluator:signaldb_evals_pass_rate:ratio
        expr: >-
          sum without (version) (max by (tenant, dataset, agent, evaluator, version, window) (signaldb_evals_passes))
          / (evaluator:signaldb_evals_verdicts:sum > 0)

      - record: evaluator:signaldb_evals_judge_errors:ratio
        expr: >-
          sum without (version) (
            max by (tenant, dataset, agent, evaluator, version, window) (signaldb_evals_judge_errors)
          )
          / (evaluator:signaldb_evals_results:sum > 0)

      - alert: EvalMonitorFiring
        # The monitor has ruled out noise already, so there is no wait. One failed scrape must not resolve it.
        expr: >-
          max by (tenant, dataset, agent, evaluator, figure) (
            last_over_time(signaldb_evals_alerts_firing{muted="false"}[3m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} got worse in production: {{ $labels.evaluator }} {{ $labels.figure }}"
          action: Open /evals/alerts, which names the version or category and leads to its traces.

      - alert: EvalPassRateLow
        # A monitor sees changes, and this sees what was never good. Set the floor that your product needs.
        expr: >-
          evaluator:signaldb_evals_pass_rate:ratio{window="2h"} < 0.5
          and evaluator:signaldb_evals_verdicts:sum >= 100
          unless on (tenant, dataset, agent, evaluator) signaldb_evals_pass_rate_in_doubt
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.agent }} passes {{ $labels.evaluator }} {{ $value | humanizePercentage }} of the time"
          action: Open /evals/traces for its failing traces.

      - alert: EvalJudgeFailing
        expr: >-
          evaluator:signaldb_evals_judge_errors:ratio{window="2h"} > 0.25
          and evaluator:signaldb_evals_results:sum >= 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.evaluator }}'s results on {{ $labels.agent }} are errors"
          action: Errors count as neither a pass nor a failure. Look at the judge's provider and its limits.

      - alert: EvalScoresLeftOut
        expr: max by (tenant, dataset) (signaldb_evals_left_out) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.tenant }}/{{ $labels.dataset }} has more agents and evaluators than its metrics hold"
          action: See whether a name holds an id. Else spread the agents over more datasets.

      - alert: EvalScoresNotScraped
        # Silence it after you stop scraping a dataset.
        expr: >-
          group by (tenant, dataset) (last_over_time(signaldb_evals_left_out[1d]))
          unless group by (tenant, dataset) (signaldb_evals_left_out)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The scores of {{ $labels.tenant }}/{{ $labels.dataset }} no longer reach Prometheus"
          action: See whether the scrape's API key has expired or was revoked.
