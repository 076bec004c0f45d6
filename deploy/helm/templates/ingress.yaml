{{- $api := .Values.ingress }}
{{- $previews := $api.previews }}
{{- if and $previews.domain (hasSuffix (printf ".%s" $previews.domain | lower) (lower $api.host)) }}
{{- fail "ingress.host must not be under ingress.previews.domain, where every name is a preview's" }}
{{- end }}
{{- $ingresses := list }}
{{- if $api.host }}
{{- $ingresses = append $ingresses (dict "name" .Release.Name "host" $api.host "secret" $api.tlsSecret "annotations" $api.annotations) }}
{{- end }}
{{- if $previews.domain }}
{{- $annotations := merge dict $previews.annotations $api.annotations }}
{{- $ingresses = append $ingresses (dict "name" (print .Release.Name "-previews") "host" (print "*." $previews.domain) "secret" $previews.tlsSecret "annotations" $annotations) }}
{{- end }}
{{- range $ingresses }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ quote .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "towline.selector" $ | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with $api.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .secret }}
  tls: [{hosts: [{{ .host | lower | quote }}], secretName: {{ quote .secret }}}]
  {{- end }}
  rules:
    - host: {{ .host | lower | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ quote $.Release.Name }}, port: {name: api}}}
{{- end }}
