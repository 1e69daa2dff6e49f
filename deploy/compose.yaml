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
    # Single sign-on stays off while these are empty.
    SIGNALDB_OIDC__ISSUER: ${SIGNALDB_OIDC__ISSUER:-}
    SIGNALDB_OIDC__CLIENT_ID: ${SIGNALDB_OIDC__CLIENT_ID:-}
    SIGNALDB_OIDC__CLIENT_SECRET: ${SIGNALDB_OIDC__CLIENT_SECRET:-}
    SIGNALDB_OIDC__NAME: ${SIGNALDB_OIDC__NAME:-}
    SIGNALDB_OIDC__SCOPES: ${SIGNALDB_OIDC__SCOPES:-}
    SIGNALDB_OIDC__GROUPS_CLAIM: ${SIGNALDB_OIDC__GROUPS_CLAIM:-}
    SIGNALDB_OIDC__RULES: ${SIGNALDB_OIDC__RULES:-}
    SIGNALDB_OIDC__RECHECK_AFTER: ${SIGNALDB_OIDC__RECHECK_AFTER:-}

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

volumes:
  postgres:
  log:
