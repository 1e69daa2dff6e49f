route:
  receiver: team
  group_by: [alertname, tenant, dataset, agent]

receivers:
  # Until you give it slack_configs, email_configs or the like, alerts show only on Alertmanager's page.
  - name: team
