{{/* Helpers that concern one role take (dict "root" $ "role" NAME). */}}

{{/* At most 43 characters: a StatefulSet's name may have 52, and the longest suffix has 9. */}}
{{- define "signaldb.fullname" -}}
{{- $name := .Values.fullnameOverride | default (contains "signaldb" .Release.Name | ternary .Release.Name (printf "%s-signaldb" .Release.Name)) -}}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,42}$" $name) -}}
{{- fail (printf "%q cannot start a Service's name: set fullnameOverride to a letter and up to 42 more letters, digits or dashes" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "signaldb.name" -}}
{{ include "signaldb.fullname" .root }}-{{ .role }}
{{- end -}}

{{- define "signaldb.address" -}}
{{ include "signaldb.name" . }}.{{ .root.Release.Namespace }}.svc
{{- end -}}

{{- define "signaldb.selector" -}}
app.kubernetes.io/name: signaldb
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .role }}
{{- end -}}

{{- define "signaldb.labels" -}}
{{ include "signaldb.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "signaldb.metadata" -}}
name: {{ include "signaldb.name" . }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "signaldb.labels" . | nindent 2 }}
{{- end -}}

{{/* "s" if a listener serves TLS, to follow "http" or "grpc". Takes (list $ LISTENER). */}}
{{- define "signaldb.s" -}}
{{- $tls := (first .).Values.tls -}}
{{- if and $tls.secretName (has (last .) $tls.listeners) }}s{{ end -}}
{{- end -}}

{{/* Each listener's port, its name in manifests, and the variable that sets it. */}}
{{- define "signaldb.listeners" -}}
api: {port: 3000, name: api, variable: SIGNALDB_PORT}
otlp_http: {port: 4318, name: otlp-http, variable: SIGNALDB_OTLP_HTTP_PORT}
otlp_grpc: {port: 4317, name: otlp-grpc, variable: SIGNALDB_OTLP_GRPC_PORT}
writer: {port: 4319, name: writer, variable: SIGNALDB_WRITER_PORT}
{{- end -}}

{{/* The listeners of each role that serves. The first answers probes and scrapes. */}}
{{- define "signaldb.roles" -}}
server: [api, otlp_http, otlp_grpc]
acceptor: [otlp_http, otlp_grpc]
writer: [api, writer]
query: [api]
{{- end -}}
