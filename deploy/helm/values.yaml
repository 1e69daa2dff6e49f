# docs/deployment.md explains how to install, upgrade and scale.

# duckdb: one pod with every role and an embedded store, set up under `server`.
# postgres: `acceptor`, `writer` and `query` pods, on a database that you provide.
mode: duckdb

image:
  # Where you pushed the image that deploy/Dockerfile builds. Required.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The start of every object's name. By default RELEASE-signaldb, or RELEASE if that holds "signaldb".
fullnameOverride: ""

# Keys of Secrets that exist before the install. The chart makes none.
secrets:
  # postgresql://USER:PASSWORD@HOST:5432/DATABASE. Required in postgres mode.
  databaseUrl: {name: "", key: database-url}
  # The PEM certificate of the private authority that signed the database's. Without it,
  # ?sslmode=verify-full trusts the public ones. With it, verify-full is the default.
  databaseCa: {name: "", key: ca.crt}
  # 16 or more characters, which writers ask of the other pods. Required in postgres mode.
  clusterKey: {name: "", key: cluster-key}
  # Enables the admin routes.
  adminKey: {name: "", key: admin-key}
  # For `oidc`, unless the provider knows this server as a public client.
  oidcClientSecret: {name: "", key: oidc-client-secret}

# Where browsers reach the pages, like https://evals.example.com: for single sign-on, and the links in
# invitations and webhooks.
publicUrl: ""
# Single sign-on, as in docs/single-sign-on.md. What is left empty keeps the server's default.
oidc:
  issuer: ""
  clientId: ""
  name: ""
  scopes: []
  groupsClaim: ""
  # Like group:ml-team=default:editor. Without a rule, nobody gets in.
  rules: []
  recheckAfter: ""

# As in docs/webhooks.md. The writers send them.
webhooks:
  enabled: true
  # What every tenant may reach besides public addresses, like hooks.internal:8080 or 10.1.0.0/16.
  allowedHosts: []

# Links each trace to Jaeger or Tempo, with a url like https://jaeger.example.com/trace/{trace_id}.
traceLink: {url: "", name: ""}

# Where every listener binds. Use "::" on an IPv6 or dual-stack cluster.
host: 0.0.0.0
# How long a stopping writer may take to store its backlog. The pods' grace period follows from it.
drainSeconds: 60

tls:
  # A kubernetes.io/tls Secret. Turns TLS on.
  secretName: ""
  # Its key with the authority that signed the certificate; "" to trust the public roots.
  caKey: ca.crt
  listeners: [api, otlp_http, otlp_grpc, writer]

# For every pod. extraEnv takes the SIGNALDB_* variables of docs/configuration.md.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podLabels: {}
podAnnotations: {}
serviceAccountName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Each role's pods prefer to differ in these node labels.
spreadOver: [kubernetes.io/hostname, topology.kubernetes.io/zone]
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}

# duckdb mode only.
server:
  # Kubernetes does not let an upgrade change these.
  volume: {size: 20Gi, storageClassName: ""}
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}
  extraEnv: []

# Takes OTLP. In duckdb mode only `service` applies.
acceptor:
  replicas: 2
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 10, cpuPercent: 75}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  service: {type: ClusterIP, annotations: {}}
  resources:
    requests: {cpu: "1", memory: 512Mi}
    limits: {memory: 2Gi}
  extraEnv: []

# Logs batches and stores them. Never autoscaled: each holds acknowledged data on its own volume.
writer:
  replicas: 2
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  # Kubernetes does not let an upgrade change these. By default the log takes up to 3 GiB:
  # writer.max_backlog_bytes that await the database, and writer.max_stored_log_bytes kept for a failover.
  volume: {size: 5Gi, storageClassName: ""}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  extraEnv: []

# Serves the API. In duckdb mode only `service` applies.
query:
  replicas: 2
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 10, cpuPercent: 75}
  disruptionBudget: {enabled: true, maxUnavailable: 1}
  service: {type: ClusterIP, annotations: {}}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  extraEnv: []

# Runs `signaldb migrate` before each install and upgrade in postgres mode.
migrate:
  enabled: true
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  extraEnv: []

# A one-off `signaldb` command on a stopped writer's volume. For `helm template`, not for a release.
maintenance:
  claim: ""
  args: [wal, inspect]
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  extraEnv: []

ingress:
  # The API, with OTLP/HTTP under /v1. A host turns it on.
  http: {host: "", className: "", tlsSecretName: "", annotations: {}}
  # OTLP/gRPC. It is apart because controllers choose the backend's protocol for a whole Ingress.
  grpc: {host: "", className: "", tlsSecretName: "", annotations: {}}
  # /metrics needs no key, so the Ingress sends it to a Service without pods.
  hideMetrics: true

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  # Tenants whose production scores to scrape. Each names a Secret's key that holds one of its API keys, as in
  # {name: acme-scores, key: api-key, dataset: production}. Without `dataset`, it is the tenant's default.
  scores: []
