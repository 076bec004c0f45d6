{{- $sandboxes := include "towline.sandboxes" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "towline.metadata" . | nindent 2 }}
{{- if .Values.sandboxes.createNamespace }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $sandboxes }}
  # Every sandbox's files would go with it.
  annotations: {helm.sh/resource-policy: keep}
  labels:
    # So that not even a frontend that was taken over can make a pod that reaches into its node.
    pod-security.kubernetes.io/enforce: baseline
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ .Release.Name | quote }}, namespace: {{ quote $sandboxes }}}
rules:
  - apiGroups: [""]
    resources: [pods, secrets, persistentvolumeclaims]
    verbs: [create, delete, get, list]
  # These say why a sandbox failed, or why it waits.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ .Release.Name | quote }}, namespace: {{ quote $sandboxes }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
