{{- $sandboxes := .Values.sandboxes }}
{{- $previews := .Values.ingress.previews }}
{{- $own := dict
  "listen" "0.0.0.0:8888"
  "tunnel_listen" "0.0.0.0:8443"
  "ssh_listen" "0.0.0.0:2222"
  "metrics_listen" "0.0.0.0:9888"
  "state_dir" "/var/lib/towline"
  "database_url" ""
  "node_address" ""
  "launcher" "kubernetes"
  "launcher_namespace" (include "towline.sandboxes" .)
  "launcher_executor_image" .Values.image
  "launcher_pull_secrets" $sandboxes.pullSecrets
  "launcher_volume_size" $sandboxes.volumeSize
  "launcher_volume_class" $sandboxes.storageClass
  "launcher_templates" ($sandboxes.templates | empty | ternary "" "/etc/towline/templates.toml")
  "launcher_enforced_policies" (and $sandboxes.networkPolicy.enabled $sandboxes.networkPolicy.enforced)
  "gateway" (.Values.gateway.file | empty | ternary "" "/etc/towline/gateway.toml")
}}
{{- if and $sandboxes.pullSecrets (not .Values.settings.launcher_images) }}
{{- fail "sandboxes.pullSecrets needs settings.launcher_images, or every tenant could run every image that they open" }}
{{- end }}
{{- $settings := dict "advertise" (printf "%s.%s.svc:8443" .Release.Name .Release.Namespace) }}
{{- if gt (int .Values.replicas) 1 }}
{{- $_ := set $settings "shutdown_delay" "5s" }}
{{- end }}
{{- if $previews.domain }}
{{- $_ := set $settings "preview_url" (printf "%s://%s" ($previews.tlsSecret | empty | ternary "http" "https") $previews.domain) }}
{{- end }}
{{- range $name, $value := .Values.settings }}
{{- $name = $name | lower | replace "-" "_" }}
{{- if hasKey $own $name }}
{{- fail (printf "settings.%s is the chart's to set; see values.yaml" $name) }}
{{- end }}
{{- $_ := set $settings $name $value }}
{{- end }}
{{- range $name, $value := $own }}
{{- if $value }}
{{- $_ := set $settings $name $value }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "towline.metadata" . | nindent 2 }}
data:
  frontend.toml: {{ toToml $settings | toJson }}
  {{- with .Values.gateway.file }}
  gateway.toml: {{ . | trimPrefix "\ufeff" | toJson }}
  {{- end }}
  {{- with $sandboxes.templates }}
  templates.toml: {{ . | trimPrefix "\ufeff" | toJson }}
  {{- end }}
