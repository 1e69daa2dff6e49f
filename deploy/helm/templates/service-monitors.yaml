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
    - port: {{ (get $listeners $listener).name }}
      path: /metrics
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
