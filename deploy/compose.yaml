# One server with Postgres. docs/deployment.md says how to start it.
name: signaldb

x-signaldb: &signaldb
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    SIGNALDB_DATABASE_URL: postgresql://signaldb@postgres:5432/signaldb
    # Apart from the URL, so that no character of it needs escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    SIGNALDB_ADMIN_KEY: ${SIGNALDB_ADMIN_KEY:-}
    SIGNALDB_PUBLIC_URL: ${SIGNALDB_PUBLIC_URL:-}
    SIGNALDB_WEBHOOKS__ENABLED: ${SIGNALDB_WEBHOOKS__ENABLED:-}
    SIGNALDB_WEBHOOKS__ALLOWED_HOSTS: ${SIGNALDB_WEBHOOKS__ALLOWED_HOSTS:-}
    SIGNALDB_TRACE_LINK__URL: ${SIGNALDB_TRACE_LINK__URL:-}
    SIGNALDB_TRACE_LINK__NAME: ${SIGNALDB_TRACE_LINK__NAME:-}
    # Single sign-on stays off while these are empty.
    SIGNALDB_OIDC__ISSUER: ${SIGNALDB_OIDC__ISSUER:-}
    SIGNALDB_OIDC__CLIENT_ID: ${SIGNALDB_OIDC__CLIENT_ID:-}
    SIGNALDB_OIDC__CLIENT_SECRET: ${SIGNALDB_OIDC__CLIENT_SECRET:-}
    SIGNALDB_OIDC__NAME: ${SIGNALDB_OIDC__NAME:-}
    SIGNALDB_OIDC__SCOPES: ${SIGNALDB_OIDC__SCOPES:-}
    SIGNALDB_OIDC__GROUPS_CLAIM: ${SIGNALDB_OIDC__GROUPS_CLAIM:-}
    SIGNALDB_OIDC__RULES: ${SIGNALDB_OIDC__RULES:-}
    SIGNALDB_OIDC__RECHECK_AFTER: ${SIGNALDB_OIDC__RECHECK_AFTER:-}

x-observability: &observability
  profiles: [observability]
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: signaldb
      POSTGRES_DB: signaldb
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets up a new volume listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=signaldb]
      interval: 2s
      retries: 60

  migrate:
    <<: *signaldb
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}

  signaldb:
    <<: *signaldb
    command: [serve]
    restart: unless-stopped
    depends_on:
      migrate: {condition: service_completed_successfully}
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:3000:3000
      - ${BIND_ADDRESS:-127.0.0.1}:4317:4317
      - ${BIND_ADDRESS:-127.0.0.1}:4318:4318
    # The writer's log, which holds what is acknowledged and not yet in Postgres.
    volumes: ["log:/var/lib/signaldb"]
    # A drain may take one and a half times drain_timeout.
    stop_grace_period: 45s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import http.client as h; c = h.HTTPConnection("127.0.0.1", 3000); c.request("GET", "/readyz");
          raise SystemExit(c.getresponse().status != 200)
      interval: 10s
      timeout: 10s
      start_period: 60s

  # Of these four only Grafana asks for a password, so the others stay on loopback whatever BIND_ADDRESS says.
  prometheus:
    <<: *observability
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    secrets: [scores_api_key]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./observability/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ./alerts.yaml:/etc/prometheus/rules/alerts.yaml:ro
      - ./score-rules.yaml:/etc/prometheus/rules/score-rules.yaml:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *observability
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yaml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./observability/alertmanager.yaml:/etc/alertmanager/alertmanager.yaml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *observability
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana_password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/signaldb.json
    secrets: [grafana_password]
    ports: ["${BIND_ADDRESS:-127.0.0.1}:3001:3000"]
    volumes:
      - ./observability/grafana-datasources.yaml:/etc/grafana/provisioning/datasources/signaldb.yaml:ro
      - ./observability/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/signaldb.yaml:ro
      - ./grafana-dashboard.json:/etc/grafana/dashboards/signaldb.json:ro
      - grafana:/var/lib/grafana

  # It keeps traces in memory, and takes OTLP on ports of its own.
  jaeger:
    <<: *observability
    image: jaegertracing/jaeger:2.9.0
    ports: ["127.0.0.1:16686:16686", "127.0.0.1:14317:4317", "127.0.0.1:14318:4318"]

# Only the observability profile needs these.
secrets:
  scores_api_key: {environment: SCORES_API_KEY}
  grafana_password: {environment: GRAFANA_PASSWORD}

volumes:
  postgres:
  log:
  prometheus:
  alertmanager:
  grafana:
