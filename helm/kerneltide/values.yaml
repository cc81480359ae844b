# docs/deploy.md explains these, and values.schema.json checks them.

nameOverride: ""
fullnameOverride: ""
commonLabels: {}

image:
  # Build the Dockerfile, and push the image to a registry that your cluster can reach.
  repository: kerneltide
  # Empty means the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

kafka:
  # HOST:PORT, or several with commas between.
  bootstrap: kafka:9092
  # Starts the name of every topic and consumer group.
  prefix: kerneltide.
  # These apply to topics that do not exist yet. Partitions limit the useful replicas.
  partitions: 12
  # 0 takes three replicas, or as many as there are brokers.
  replication: 0
  # By topic, such as {raw: 7d, summaries: 90d} and {raw: 50GiB}.
  retention: {}
  retentionBytes: {}
  tls:
    # Naming either Secret also turns TLS on.
    enabled: false
    # Without a Secret, the image's public authorities are trusted.
    ca:
      secretName: ""
      key: ca.crt
    client:
      secretName: ""
      certKey: tls.crt
      keyKey: tls.key
      # For an encrypted private key.
      passwordKey: ""
  sasl:
    # Naming a Secret turns SASL on.
    secretName: ""
    # Or SCRAM-SHA-256, PLAIN or OAUTHBEARER.
    mechanism: SCRAM-SHA-512
    # Empty means that the name is in the Secret too.
    username: ""
    usernameKey: username
    passwordKey: password
    # For OAUTHBEARER. Keep the Secret fresh: the pods read it at each login.
    tokenKey: token
    # Sent with the token, such as {logicalCluster: lkc-1, identityPoolId: pool-1}.
    extensions: {}

# Tables of kerneltide.toml, such as {drift: {page_share: 0.02}, metrics: {top_kernels: 40}}.
config: {}
# TOML text to append to that file, for nested tables.
extraConfig: ""

logLevel: info
# "::" in an IPv6 cluster.
listenAddress: 0.0.0.0

linker:
  replicas: 2
  port: 9465
  # Memory for events. Keep it near half of the memory limit.
  stateLimit: 1GiB
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  # Needs KEDA, and keda.prometheusUrl below.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 12
    lagMessagesPerReplica: 500
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  # Empty prefers a different node for each replica.
  affinity: {}

simulator:
  replicas: 1
  port: 9464
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 4Gi}
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 12
    lagMessagesPerReplica: 200
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Who may open the web page and its API. /metrics and the probes stay open.
page:
  # Naming a Secret makes them ask for its token, which a browser takes as the password.
  token:
    secretName: ""
    key: token
  # The names by which a proxy reaches the page. If empty, any name will do.
  allowHosts: []

# Lets only these peers connect to the pods. Each is an entry of a NetworkPolicy's `from`.
networkPolicy:
  enabled: false
  # To all pods, such as [{namespaceSelector: {matchLabels: {team: monitoring}}}].
  prometheus: []
  # To the simulators, such as your ingress controller.
  page: []

# Ships the traces that profilers leave in a folder of each node, and ships for jobs.
agent:
  enabled: false
  port: 9466
  # The pods' user must be able to read the files in it.
  hostPath: /var/lib/kerneltide/traces
  # Takes workload and rank from a file's path, such as "{workload}/rank{rank}.*".
  pathTemplate: ""
  workload: ""
  # Deletes the files that are shipped. Otherwise the folder is mounted read-only.
  delete: false
  # Serves the pods that join as in examples/kubernetes.
  jobs:
    enabled: false
    # Those pods mount the same folder.
    hostPath: /var/lib/kerneltide/jobs
    # Lets the agent see which signal killed a process. Without it, most kills are "unknown".
    hostPID: true
  spool:
    # A folder of the node that the pods' user can write. If empty, the spool ends with the pod.
    hostPath: ""
    limit: 2GiB
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}

serviceAccount:
  create: true
  name: ""
  annotations: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# Where the links in alerts and dashboards lead.
links:
  # The simulator's web page, as the person on call reaches it. The default suits a port-forward.
  page: http://localhost:9464
  # Your copy of docs/alerts.md.
  runbooks: docs/alerts.md

serviceMonitor:
  enabled: false
  # kube-prometheus-stack selects on {release: <its release's name>}.
  labels: {}
  # A crash waits up to this long for Prometheus, of the minute in which it should alert.
  interval: 15s
  scrapeTimeout: 10s

# The recording rules, and the alerts unless Grafana has them.
prometheusRule:
  enabled: false
  labels: {}

# ConfigMaps for Grafana's sidecar.
grafana:
  # Empty means the release's namespace.
  namespace: ""
  dashboards:
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}
  alerts:
    # Takes the alerts out of the PrometheusRule, so that nobody is paged twice.
    enabled: false
    labels: {grafana_alert: "1"}
    datasourceUid: prometheus

keda:
  # The Prometheus that scrapes the ServiceMonitor.
  prometheusUrl: ""
