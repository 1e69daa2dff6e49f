# Example Prometheus rules. They expect "signaldb" in the name of each scrape job, as the chart's have.
# To notice one missing pod among several they need kube-state-metrics.
groups:
  - name: signaldb
    rules:
      - alert: SignalDBDown
        # A pod that is pending or gone is no target, so it has no `up` that could be 0.
        expr: >-
          up{job=~".*signaldb.*"} == 0
          or absent(up{job=~".*signaldb.*"})
          or (
            group by (namespace, job) (last_over_time(up{job=~".*signaldb.*"}[1d]))
            unless group by (namespace, job) (up{job=~".*signaldb.*"})
          )
          or group by (namespace, statefulset) (
            kube_statefulset_status_replicas_ready
            < kube_statefulset_replicas{statefulset=~".*signaldb.*-(server|writer)"}
          )
          or group by (namespace, deployment) (
            kube_deployment_status_replicas_available
            < kube_deployment_spec_replicas{deployment=~".*signaldb.*-(acceptor|query)"}
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ or $labels.instance $labels.statefulset $labels.deployment $labels.job "SignalDB" }}
            has a process that is down, pending or gone
          action: If it is a writer, gates may say error until it is back. See docs/recovery.md.

      - alert: SignalDBRestarting
        # Each moment that it is up starts the other rules' waits anew, and resets its counters.
        expr: changes(process_start_time_seconds{job=~".*signaldb.*"}[30m]) > 2
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting"
          action: Read the log of its last start, and see whether it ran out of memory.

      - alert: SignalDBBatchSetAside
        expr: signaldb_quarantined_batches > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} holds acknowledged batches that the store refused"
          action: Fix the cause that its log names, then run `signaldb wal replay`.

      - alert: SignalDBNotStoring
        # A database that hangs makes no commit fail.
        expr: >-
          signaldb_wal_backlog_batches > 0
          and (rate(signaldb_commit_failures_total[2m]) > 0 or rate(signaldb_commit_seconds_count[2m]) == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot commit to the store"
          action: Bring the database back. Senders get 503 after an hour, or once the backlog is full.

      - alert: SignalDBCommitsFailing
        expr: signaldb_commit_failing_seconds > 60
        labels: {severity: critical}
        annotations:
          summary: "Commits on {{ $labels.instance }} fail: {{ $labels.cause }}"
          action: Its /readyz and its log say why and what to do. See docs/recovery.md.

      - alert: SignalDBStoreWentBack
        expr: increase(signaldb_store_went_back_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The database lost commits, which {{ $labels.instance }} replayed"
          action: Results are back, and revoked keys stay revoked. See docs/recovery.md.

      - alert: SignalDBChangesUndone
        expr: increase(signaldb_changes_undone_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A failover undid changes to accounts or settings, as {{ $labels.instance }} found"
          action: Repeat those that the audit logs list as failover.undo. See docs/recovery.md.

      - alert: SignalDBLogKeptShort
        expr: increase(signaldb_wal_early_trims_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps less log than writer.keep_stored_log for a failover"
          action: Raise writer.max_stored_log_bytes and give it the disk for that, or add writers.

      - alert: SignalDBBacklogHigh
        expr: signaldb_wal_backlog_bytes > signaldb_wal_backlog_limit_bytes / 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of {{ $labels.instance }} is over half full"
          action: Look at the database's load, or add writers.

      - alert: SignalDBWriterRefusing
        expr: rate(signaldb_wal_refused_batches_total{reason!="stopping"}[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses batches ({{ $labels.reason }})"
          action: Look at its disk and its backlog. Exporters drop what they cannot send in time.

      - alert: SignalDBWriterUnreachable
        expr: rate(signaldb_writer_call_failures_total[2m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A writer does not take the batches of {{ $labels.instance }}"
          action: The log of this process names the writer and the reason.

      - alert: SignalDBExportsFailing
        expr: rate(signaldb_otlp_refused_requests_total{reason=~"unavailable|internal"}[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot take OTLP exports ({{ $labels.reason }})"
          action: Look at the writers and the database, or add acceptors.

      - alert: SignalDBRecordsRejected
        expr: sum by (namespace, job, reason) (rate(signaldb_otlp_rejected_records_total[5m])) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Records keep being rejected or altered ({{ $labels.reason }})"
          action: Each tenant sees its own at /api/v1/ingest-health.

      - alert: SignalDBApiErrors
        expr: >-
          sum by (namespace, job) (rate(signaldb_api_request_seconds_count{status=~"5.."}[5m]))
          / sum by (namespace, job) (rate(signaldb_api_request_seconds_count[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of API requests fail
          action: Look at the query service's log and at the database.

      - alert: SignalDBSlowDisk
        expr: histogram_quantile(0.99, rate(signaldb_wal_fsync_seconds_bucket[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Log syncs on {{ $labels.instance }} take over half a second"
          action: Every acknowledgement waits for one. Give the writer a faster volume.

      - alert: SignalDBChoreFailing
        expr: increase(signaldb_chore_failures_total[7m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The job {{ $labels.chore }} keeps failing on {{ $labels.instance }}"
          action: The writer's log says why.

      - alert: SignalDBWebhooksGivenUp
        expr: increase(signaldb_webhook_given_up_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} gave up on a webhook's message"
          action: The tenant's admins see why under Settings, Webhooks, and can send it again.

      - alert: SignalDBWebhooksNotArriving
        # One tenant's dead receiver looks the same while no other is sent to.
        expr: >-
          sum by (namespace, job) (increase(signaldb_webhook_attempts_total{outcome=~"no_answer|refused_address"}[30m])) > 0
          and sum by (namespace, job) (increase(signaldb_webhook_attempts_total{outcome="delivered"}[30m])) == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Webhooks are tried, and none arrives
          action: See whether the writers can reach the internet, and what webhooks.allowed_hosts allows.

      - alert: SignalDBWebhooksBehind
        expr: signaldb_webhook_overdue_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has more webhooks to send than threads"
          action: Many receivers are slow at once. Add writers.
