{{- if .Values.maintenance.claim }}
{{- $this := dict "root" $ "role" "maintenance" "args" .Values.maintenance.args "claim" .Values.maintenance.claim }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "signaldb.metadata" $this | nindent 2 }}
spec:
  backoffLimit: 0
  template:
    {{- include "signaldb.pod" $this | nindent 4 }}
{{- end }}
