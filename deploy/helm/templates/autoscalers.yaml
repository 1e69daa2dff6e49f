{{- range $role := list "acceptor" "query" }}
{{- $this := dict "root" $ "role" $role }}
{{- $scaling := (get $.Values $role).autoscaling }}
{{- if $scaling.enabled }}
{{- if ne $.Values.mode "postgres" }}
{{- fail (printf "duckdb mode is one pod: turn %s.autoscaling off, or set mode to postgres" $role) }}
{{- end }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail (printf "%s.autoscaling.minReplicas is above maxReplicas: lower it" $role) }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "signaldb.metadata" $this | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "signaldb.name" $this }}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $scaling.cpuPercent }}}
{{- end }}
{{- end }}
