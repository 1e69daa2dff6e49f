global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files: [/etc/prometheus/rules/*.yaml]

alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]

scrape_configs:
  # The server's own health. It needs no key, and names no tenant.
  - job_name: signaldb
    static_configs: [{targets: ["signaldb:3000"]}]

  # One tenant's scores. Copy it for each further tenant or dataset, with `params: {dataset: [NAME]}`.
  - job_name: eval-scores
    metrics_path: /api/v1/evals/metrics
    authorization: {credentials_file: /run/secrets/scores_api_key}
    static_configs: [{targets: ["signaldb:3000"]}]
