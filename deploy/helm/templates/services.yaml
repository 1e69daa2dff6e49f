{{- $split := eq .Values.mode "postgres" }}
{{- $listeners := include "signaldb.listeners" . | fromYaml }}
{{- $roles := include "signaldb.roles" . | fromYaml }}
{{- /* Clients use the acceptor and query Services in both modes, so that a move to Postgres changes no address. */}}
{{- range $role := list "acceptor" "query" ($split | ternary "writer" "server") }}
{{- $service := (get $.Values $role).service }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "signaldb.metadata" (dict "root" $ "role" $role) | nindent 2 }}
  {{- with ($service).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if $service }}
  type: {{ $service.type }}
  {{- else }}
  {{- /* Headless: a comparison has to ask every writer, so the name must list them all. */}}
  clusterIP: None
  {{- end }}
  selector:
    {{- include "signaldb.selector" (dict "root" $ "role" ($split | ternary $role "server")) | nindent 4 }}
  ports:
    {{- range $listener := get $roles $role }}
    {{- $s := include "signaldb.s" (list $ $listener) }}
    {{- with get $listeners $listener }}
    - name: {{ .name }}
      port: {{ .port }}
      targetPort: {{ .name }}
      appProtocol: {{ if $s }}https{{ else if has $listener (list "api" "otlp_http") }}http{{ else }}kubernetes.io/h2c{{ end }}
    {{- end }}
    {{- end }}
{{- end }}
