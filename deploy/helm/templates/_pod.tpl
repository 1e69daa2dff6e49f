{{/* The pod template of every workload. Besides root and role it takes `args`, and a Job's `claim`. */}}
{{- define "signaldb.pod" -}}
{{- $values := .root.Values -}}
{{- $listeners := include "signaldb.listeners" . | fromYaml -}}
{{- $open := get (include "signaldb.roles" . | fromYaml) .role -}}
{{- $tls := and $open $values.tls.secretName -}}
{{- $databaseCa := $values.secrets.databaseCa | default dict -}}
{{- $pause := 5 -}}
{{- $image := required "set image.repository to where you pushed the image of deploy/Dockerfile" $values.image.repository -}}
metadata:
  labels:
    {{- merge (include "signaldb.labels" . | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- range $field := list "imagePullSecrets" "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
  {{- with get $values $field }}
  {{- dict $field . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  securityContext:
    {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- if $open }}
  {{- /* Requests in flight get half of drainSeconds, and then the writer gets all of it. */}}
  terminationGracePeriodSeconds: {{ add $pause (div (mul $values.drainSeconds 3) 2) 15 }}
  {{- if and $values.spreadOver (ne .role "server") }}
  topologySpreadConstraints:
    {{- range $values.spreadOver }}
    - topologyKey: {{ quote . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "signaldb.selector" $ | nindent 10 }}
    {{- end }}
  {{- end }}
  {{- else }}
  restartPolicy: Never
  {{- end }}
  containers:
    - name: {{ .role }}
      {{- if $values.image.digest }}
      image: {{ printf "%s@%s" $image $values.image.digest | quote }}
      {{- else }}
      image: {{ printf "%s:%s" $image ($values.image.tag | default .root.Chart.AppVersion) | quote }}
      {{- end }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [signaldb]
      args: {{ toJson .args }}
      env:
        {{- include "signaldb.environment" . | nindent 8 }}
      {{- if $open }}
      ports:
        {{- range $open }}
        - name: {{ (get $listeners .).name }}
          containerPort: {{ (get $listeners .).port }}
        {{- end }}
      {{- $port := (get $listeners (first $open)).name }}
      {{- $scheme := printf "http%s" (include "signaldb.s" (list .root (first $open))) | upper }}
      {{- /* Ten minutes, since a start may first check a long log or migrate the embedded store. */}}
      startupProbe:
        httpGet: {path: /healthz, port: {{ $port }}, scheme: {{ $scheme }}}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 300
      livenessProbe:
        httpGet: {path: /healthz, port: {{ $port }}, scheme: {{ $scheme }}}
        periodSeconds: 10
        timeoutSeconds: 10
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: {{ $port }}, scheme: {{ $scheme }}}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 3
      {{- end }}
      {{- if has .role (list "acceptor" "query") }}
      {{- /* SIGTERM closes the ports at once, and a Service takes a moment to stop sending to them. */}}
      lifecycle:
        preStop:
          exec:
            command: [sleep, {{ quote $pause }}]
      {{- end }}
      resources:
        {{- toYaml (get $values .role).resources | nindent 8 }}
      securityContext:
        {{- toYaml $values.securityContext | nindent 8 }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if or .claim (has .role (list "server" "writer")) }}
        - {name: data, mountPath: /var/lib/signaldb}
        {{- end }}
        {{- if $tls }}
        - {name: tls, mountPath: /etc/signaldb/tls, readOnly: true}
        {{- end }}
        {{- if $databaseCa.name }}
        - {name: database-ca, mountPath: /etc/signaldb/database, readOnly: true}
        {{- end }}
        {{- with $values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: tmp
      emptyDir: {}
    {{- with .claim }}
    - name: data
      persistentVolumeClaim: {claimName: {{ quote . }}}
    {{- end }}
    {{- if $tls }}
    - name: tls
      secret: {secretName: {{ quote $values.tls.secretName }}}
    {{- end }}
    {{- if $databaseCa.name }}
    - name: database-ca
      secret:
        secretName: {{ quote $databaseCa.name }}
        {{- /* Only this key, since the Secret may also hold the authority's private key. */}}
        items: [{key: {{ quote $databaseCa.key }}, path: ca.crt}]
    {{- end }}
    {{- with $values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end -}}
