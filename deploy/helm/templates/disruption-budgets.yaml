{{- /* None in duckdb mode: a budget for one pod would protect nothing, or block every node's drain. */}}
{{- if eq .Values.mode "postgres" }}
{{- range $role := list "acceptor" "writer" "query" }}
{{- $this := dict "root" $ "role" $role }}
{{- $budget := (get $.Values $role).disruptionBudget }}
{{- if $budget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "signaldb.metadata" $this | nindent 2 }}
spec:
  maxUnavailable: {{ $budget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "signaldb.selector" $this | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
