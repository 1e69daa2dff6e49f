{{/* A container's variables. Each role gets only the secrets that it uses. */}}
{{- define "signaldb.environment" -}}
{{- $values := .root.Values -}}
{{- $listeners := include "signaldb.listeners" . | fromYaml -}}
{{- $open := get (include "signaldb.roles" . | fromYaml) .role -}}
{{- $plain := dict "SIGNALDB_DATA_DIR" "/var/lib/signaldb" -}}
{{- $secret := dict -}}

{{- if eq $values.mode "postgres" -}}
  {{- range $name := list "databaseUrl" "clusterKey" -}}
    {{- if not (get $values.secrets $name).name -}}
      {{- fail (printf "postgres mode needs secrets.%s.name: give the name of a Secret" $name) -}}
    {{- end -}}
  {{- end -}}
  {{- $_ := set $secret "SIGNALDB_DATABASE_URL" $values.secrets.databaseUrl -}}
  {{- if ($values.secrets.databaseCa).name -}}
    {{- $_ := set $plain "PGSSLROOTCERT" "/etc/signaldb/database/ca.crt" -}}
    {{- /* libpq's own default would fall back to no TLS when the certificate is wrong. */ -}}
    {{- $_ := set $plain "PGSSLMODE" "verify-full" -}}
  {{- end -}}
  {{- if $open -}}
    {{- $_ := set $secret "SIGNALDB_CLUSTER_KEY" $values.secrets.clusterKey -}}
  {{- end -}}
{{- else if $values.secrets.databaseUrl.name -}}
  {{- fail "duckdb mode would ignore secrets.databaseUrl: set mode to postgres" -}}
{{- else if ($values.secrets.databaseCa).name -}}
  {{- fail "duckdb mode would ignore secrets.databaseCa: set mode to postgres" -}}
{{- end -}}

{{- if and $values.secrets.adminKey.name (has .role (list "server" "query")) -}}
  {{- $_ := set $secret "SIGNALDB_ADMIN_KEY" $values.secrets.adminKey -}}
{{- end -}}

{{- if has .role (list "server" "query" "writer") -}}
  {{- with $values.publicUrl -}}
    {{- $_ := set $plain "SIGNALDB_PUBLIC_URL" . -}}
  {{- end -}}
  {{- /* An upgrade with --reuse-values has no `webhooks`. */ -}}
  {{- if eq (toString ($values.webhooks).enabled) "false" -}}
    {{- $_ := set $plain "SIGNALDB_WEBHOOKS__ENABLED" "false" -}}
  {{- end -}}
  {{- with ($values.webhooks).allowedHosts -}}
    {{- $_ := set $plain "SIGNALDB_WEBHOOKS__ALLOWED_HOSTS" (join "," .) -}}
  {{- end -}}
{{- end -}}

{{- if has .role (list "server" "query") -}}
  {{- range $name, $value := $values.traceLink -}}
    {{- if $value -}}
      {{- $_ := set $plain (printf "SIGNALDB_TRACE_LINK__%s" (upper $name)) $value -}}
    {{- end -}}
  {{- end -}}
  {{- range $name, $value := $values.oidc -}}
    {{- if $value -}}
      {{- $_ := set $plain (printf "SIGNALDB_OIDC__%s" (snakecase $name | upper)) (join "," $value) -}}
    {{- end -}}
  {{- end -}}
  {{- if ($values.secrets.oidcClientSecret).name -}}
    {{- $_ := set $secret "SIGNALDB_OIDC__CLIENT_SECRET" $values.secrets.oidcClientSecret -}}
  {{- end -}}
{{- end -}}

{{- if has .role (list "acceptor" "query") -}}
  {{- $writers := include "signaldb.address" (dict "root" .root "role" "writer") -}}
  {{- $_ := set $plain "SIGNALDB_WRITER_URLS" (printf "grpc%s://%s:%v" (include "signaldb.s" (list .root "writer")) $writers $listeners.writer.port) -}}
{{- end -}}

{{- if $open -}}
  {{- $_ := set $plain "SIGNALDB_HOST" $values.host -}}
  {{- $_ := set $plain "SIGNALDB_DRAIN_TIMEOUT" (printf "%ds" (int $values.drainSeconds)) -}}
  {{- range $open -}}
    {{- $_ := set $plain (get $listeners .).variable (get $listeners .).port -}}
  {{- end -}}
  {{- if $values.tls.secretName -}}
    {{- $_ := set $plain "SIGNALDB_TLS__CERT_FILE" "/etc/signaldb/tls/tls.crt" -}}
    {{- $_ := set $plain "SIGNALDB_TLS__KEY_FILE" "/etc/signaldb/tls/tls.key" -}}
    {{- $_ := set $plain "SIGNALDB_TLS__LISTENERS" (join "," $values.tls.listeners) -}}
    {{- if and $values.tls.caKey (hasPrefix "grpcs:" (get $plain "SIGNALDB_WRITER_URLS")) -}}
      {{- $_ := set $plain "SIGNALDB_TLS__CA_FILE" (printf "/etc/signaldb/tls/%s" $values.tls.caKey) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- $all := list -}}
{{- range $name, $value := $plain -}}
  {{- $all = append $all (dict "name" $name "value" (toString $value)) -}}
{{- end -}}
{{- range $name, $reference := $secret -}}
  {{- $all = append $all (dict "name" $name "valueFrom" (dict "secretKeyRef" $reference)) -}}
{{- end -}}
{{- $taken := concat (keys $plain) (keys $secret) -}}
{{- range concat ($values.extraEnv | default list) (get $values .role).extraEnv -}}
  {{- if has .name $taken -}}
    {{- fail (printf "extraEnv sets %s, which the chart or another entry already sets: remove it" .name) -}}
  {{- end -}}
  {{- $taken = append $taken .name -}}
  {{- $all = append $all . -}}
{{- end -}}
{{- toYaml $all -}}
{{- end -}}
