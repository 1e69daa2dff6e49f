apiVersion: 1
providers:
  - {name: signaldb, type: file, options: {path: /etc/grafana/dashboards}}
