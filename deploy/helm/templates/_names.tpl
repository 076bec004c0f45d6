{{- define "towline.selector" -}}
app.kubernetes.io/name: towline-frontend
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The name, the namespace and the labels of an object beside the frontend. */}}
{{- define "towline.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "towline.selector" . | nindent 2 }}
{{- end }}

{{- define "towline.sandboxes" -}}
{{- $namespace := .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Name) }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "sandboxes.namespace must not be the release's: whoever makes pods in a namespace can read all of its Secrets" }}
{{- end }}
{{- $namespace }}
{{- end }}
