{{- $routes := dict
  "http" (list (list "/v1" "acceptor" "otlp-http") (list "/" "query" "api"))
  "grpc" (list (list "/" "acceptor" "otlp-grpc"))
}}
{{- if and .Values.ingress.http.host .Values.ingress.hideMetrics }}
{{- $_ := set $routes "http" (prepend $routes.http (list "/metrics" "nowhere" "http")) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "signaldb.metadata" (dict "root" $ "role" "nowhere") | nindent 2 }}
spec:
  selector:
    {{- include "signaldb.selector" (dict "root" $ "role" "nowhere") | nindent 4 }}
  ports:
    - {name: http, port: 80}
{{- end }}
{{- range $protocol, $paths := $routes }}
{{- $ingress := get $.Values.ingress $protocol }}
{{- if $ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "signaldb.metadata" (dict "root" $ "role" $protocol) | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecretName }}
  tls:
    - secretName: {{ quote . }}
      hosts: [{{ quote $ingress.host }}]
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          {{- range $paths }}
          - path: {{ index . 0 }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "signaldb.name" (dict "root" $ "role" (index . 1)) }}
                port: {name: {{ index . 2 }}}
          {{- end }}
{{- end }}
{{- end }}
