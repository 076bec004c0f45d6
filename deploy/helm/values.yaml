# The image that examples/frontend.Containerfile builds. Sandboxes take their executor from it too.
image: ""
# Secrets in the release's namespace with which to pull it. Sandboxes need sandboxes.pullSecrets.
pullSecrets: []

# More than one needs database.secret.
replicas: 1

database:
  # A Secret in the release's namespace that holds a postgres:// URL. Without it the registry is SQLite.
  secret: ""
  key: url
  # The claim for SQLite. An empty class is the cluster's default.
  size: 1Gi
  storageClass: ""

# Any other settings of the frontend, as in its TOML file: {launcher_images: [...], max_tenant_instances: 50}.
settings: {}

gateway:
  # The text of the gateway's file: --set-file gateway.file=gateway.toml. It goes into a ConfigMap, so put no key in it.
  file: ""
  # A Secret in the release's namespace whose entries become the variables that the file names.
  secret: ""

resources:
  requests: {cpu: 100m, memory: 128Mi}
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
# For files that settings name, such as a database's certificate authority.
volumes: []
volumeMounts: []

service:
  # The API is plain HTTP, so expose it through the ingress, or with settings.tls_cert.
  type: ClusterIP
  annotations: {}

ingress:
  # The API's host name. Without one there is no Ingress.
  host: ""
  tlsSecret: ""
  className: ""
  # These are for ingress-nginx. Any controller must pass WebSockets, and neither buffer nor limit bodies.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
  previews:
    # Every name under this domain is a preview's. Without one there are no previews.
    domain: ""
    # Its certificate is for *.DOMAIN.
    tlsSecret: ""
    # Added to the annotations above.
    annotations:
      # A link's secret is in its query.
      nginx.ingress.kubernetes.io/enable-access-log: "false"
      nginx.ingress.kubernetes.io/proxy-buffer-size: 32k

sandboxes:
  # RELEASE-sandboxes by default. The frontend can read every Secret there, so it must hold nothing else.
  namespace: ""
  # Uninstalling keeps it. Deleting it deletes every sandbox and its files.
  createNamespace: true
  # Each sandbox's claim. With an empty size there is none, and sandboxes cannot be stopped.
  volumeSize: 10Gi
  storageClass: ""
  # Secrets in the sandboxes' namespace with which to pull images. They need settings.launcher_images.
  pullSecrets: []
  # The text of the templates file: --set-file sandboxes.templates=templates.toml
  templates: ""
  networkPolicy:
    enabled: true
    # Your word that the cluster enforces NetworkPolicies. Without it, `network: none` is refused.
    enforced: false
    # Whether sandboxes may reach addresses outside privateRanges.
    internet: true
    # These must cover the cluster's pods, Services and nodes, and the cloud's metadata service.
    privateRanges:
      - 10.0.0.0/8
      - 100.64.0.0/10
      - 169.254.0.0/16
      - 172.16.0.0/12
      - 192.168.0.0/16
    # Who answers DNS, as a NetworkPolicy's peers.
    dns:
      - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
        podSelector: {matchLabels: {k8s-app: kube-dns}}
    # Egress rules for every sandbox, by which to reach a settings.advertise that is not the Service.
    frontend: []
    # More egress rules, as in a NetworkPolicy.
    egress: []
