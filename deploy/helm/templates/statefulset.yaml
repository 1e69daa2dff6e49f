{{- $split := eq .Values.mode "postgres" }}
{{- $role := $split | ternary "writer" "server" }}
{{- $this := dict "root" $ "role" $role "args" ($split | ternary (list "serve" "--role" "writer") (list "serve")) }}
{{- $volume := (get .Values $role).volume }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "signaldb.metadata" $this | nindent 2 }}
spec:
  serviceName: {{ include "signaldb.name" $this }}
  replicas: {{ $split | ternary .Values.writer.replicas 1 }}
  {{- if $split }}
  {{- /* Cluster DNS often caches for 30 seconds. A writer's new address must be known before the next stops. */}}
  minReadySeconds: 35
  {{- end }}
  {{- /* A drain can run out of time, and then the volume holds the only copy of acknowledged batches. */}}
  persistentVolumeClaimRetentionPolicy: {whenScaled: Retain, whenDeleted: Retain}
  selector:
    matchLabels:
      {{- include "signaldb.selector" $this | nindent 6 }}
  template:
    {{- include "signaldb.pod" $this | nindent 4 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $volume.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ $volume.size }}
