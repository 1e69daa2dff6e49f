{{- if .Values.serviceMonitor.enabled }}
{{- $listeners := include "signaldb.listeners" . | fromYaml }}
{{- $roles := include "signaldb.roles" . | fromYaml }}
{{- /* In duckdb mode three Services lead to the one pod, and only one may be scraped. */}}
{{- range $role := eq .Values.mode "postgres" | ternary (list "acceptor" "writer" "query") (list "query") }}
{{- $this := dict "root" $ "role" $role }}
{{- $listener := first (get $roles $role) }}
{{- $s := include "signaldb.s" (list $ $listener) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (include "signaldb.metadata" $this | fromYaml) (dict "labels" $.Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "signaldb.selector" $this | nindent 6 }}
  endpoints:
    {{- range $number, $scores := concat (list dict) (eq $role "query" | ternary ($.Values.serviceMonitor.scores | default list) list) }}
    - port: {{ (get $listeners $listener).name }}
      {{- if $scores }}
      path: /api/v1/evals/metrics
      authorization:
        credentials: {name: {{ quote $scores.name }}, key: {{ quote $scores.key }}}
      {{- with $scores.dataset }}
      params: {dataset: [{{ quote . }}]}
      {{- end }}
      # A job of its own, so that a revoked key does not look like a process that is down.
      relabelings:
        - targetLabel: job
          replacement: {{ printf "eval-scores-%d" $number }}
      {{- else }}
      path: /metrics
      {{- end }}
      scheme: http{{ $s }}
      interval: {{ $.Values.serviceMonitor.interval }}
      {{- if $s }}
      tlsConfig:
        serverName: {{ include "signaldb.address" $this }}
        {{- with $.Values.tls.caKey }}
        ca:
          secret: {name: {{ quote $.Values.tls.secretName }}, key: {{ quote . }}}
        {{- end }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
