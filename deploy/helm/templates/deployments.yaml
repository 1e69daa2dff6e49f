{{- if eq .Values.mode "postgres" }}
{{- range $role := list "acceptor" "query" }}
{{- $this := dict "root" $ "role" $role "args" (list "serve" "--role" $role) }}
{{- $values := get $.Values $role }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "signaldb.metadata" $this | nindent 2 }}
spec:
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "signaldb.selector" $this | nindent 6 }}
  template:
    {{- include "signaldb.pod" $this | nindent 4 }}
{{- end }}
{{- end }}
