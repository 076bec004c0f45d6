{{- $policy := .Values.sandboxes.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ include "towline.sandboxes" . | quote }}
  # Sandboxes outlast the release, and must stay confined.
  annotations: {helm.sh/resource-policy: keep}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: towline-sandbox}
  # There is no ingress rule: everything comes in through the tunnel, which the sandbox dials.
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
          podSelector:
            matchLabels: {{- include "towline.selector" . | nindent 14 }}
      ports: [{port: 8443}]
    {{- range $policy.frontend }}
    - {{ toJson . }}
    {{- end }}
---
# Policies add up. This one gives the rest to every sandbox but those with `network: none`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: {{ printf "%s-network" .Release.Name | quote }}, namespace: {{ include "towline.sandboxes" . | quote }}}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: towline-sandbox}
    matchExpressions: [{key: towline.network, operator: NotIn, values: [none]}]
  policyTypes: [Egress]
  egress:
    {{- with $policy.dns }}
    - to: {{ toJson . }}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- end }}
    {{- if $policy.internet }}
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ toJson $policy.privateRanges }}}
    {{- end }}
    {{- range $policy.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
