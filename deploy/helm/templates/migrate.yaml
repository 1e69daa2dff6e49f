{{- if and (eq .Values.mode "postgres") .Values.migrate.enabled }}
{{- $this := dict "root" $ "role" "migrate" "args" (prepend .Values.migrate.extraArgs "migrate") }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "signaldb.metadata" $this | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    {{- /* A Job that failed stays, for its log. */}}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    {{- include "signaldb.pod" $this | nindent 4 }}
{{- end }}
