{{- $database := .Values.database }}
{{- if and (gt (int .Values.replicas) 1) (not $database.secret) }}
{{- fail "several replicas need PostgreSQL: set database.secret" }}
{{- end }}
apiVersion: apps/v1
# SQLite takes one frontend, and a StatefulSet never runs a second beside it.
kind: {{ $database.secret | empty | ternary "StatefulSet" "Deployment" }}
metadata: {{- include "towline.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "towline.selector" . | nindent 6 }}
  {{- if $database.secret }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- else }}
  serviceName: {{ .Release.Name | quote }}
  # In order, an upgrade would wait for ever behind a pod that a bad setting keeps from starting.
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ $database.size | quote }}}}
        {{- with $database.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
  template:
    metadata:
      labels: {{- include "towline.selector" . | nindent 8 }}
      annotations:
        # So that a change of the settings restarts it.
        checksum/settings: {{ include (print .Template.BasePath "/settings.yaml") . | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      # Its variables, such as TOWLINE_PORT, would look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 8443
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "towline.selector" . | nindent 14 }}
      containers:
        - name: frontend
          image: {{ required "set image to one that examples/frontend.Containerfile has built" .Values.image | quote }}
          env:
            - {name: TOWLINE_CONFIG, value: /etc/towline/frontend.toml}
            {{- if $database.secret }}
            - name: TOWLINE_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ quote $database.secret }}, key: {{ quote $database.key }}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: TOWLINE_NODE_ADDRESS, value: "$(POD_IP):8443"}
            {{- end }}
          {{- with .Values.gateway.secret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: api, containerPort: 8888}
            - {name: tunnel, containerPort: 8443}
            - {name: ssh, containerPort: 2222}
            - {name: metrics, containerPort: 9888}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: settings, mountPath: /etc/towline}
            - {name: state, mountPath: /var/lib/towline}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ .Release.Name | quote }}}}
        - {name: tmp, emptyDir: {}}
        {{- if $database.secret }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "towline.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "towline.selector" . | nindent 4 }}
  ports:
    - {name: api, port: 8888}
    - {name: tunnel, port: 8443}
    - {name: ssh, port: 2222}
    {{- with .Values.settings.e2b_listen }}
    - {name: e2b, port: {{ toString . | splitList ":" | last }}}
    {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "towline.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "towline.selector" . | nindent 6 }}
{{- end }}
