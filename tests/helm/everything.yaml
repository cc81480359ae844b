# Turns on every optional part of the chart.
commonLabels: {team: gpu}
image: {repository: registry.example/kerneltide, tag: "1.0", pullSecrets: [pull]}
kafka:
  bootstrap: a.example:9093,b.example:9093
  replication: 3
  retention: {raw: 7d}
  tls:
    ca: {secretName: cluster-ca}
    client: {secretName: client, passwordKey: passphrase}
  sasl: {secretName: login}
config:
  drift: {page_share: 0.02}
linker:
  autoscaling: {enabled: true}
  disruptionBudget: {maxUnavailable: 25%}
  podAnnotations: {note: "true"}
  extraEnv: [{name: KERNELTIDE_WINDOW, value: 30s}]
  nodeSelector: {pool: cpu}
simulator:
  autoscaling: {enabled: true}
  podLabels: {tier: "1"}
  extraArgs: [--session-timeout=20s]
  tolerations: [{key: spot, operator: Exists}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: pool, operator: Exists}]
agent:
  enabled: true
  pathTemplate: "{workload}/rank{rank}.*"
  delete: true
  jobs: {enabled: true}
  spool: {hostPath: /var/lib/kerneltide/spool}
page: {token: {secretName: page-login, key: password}, allowHosts: [gpus.example]}
networkPolicy:
  enabled: true
  prometheus: [{namespaceSelector: {matchLabels: {team: monitoring}}}]
  page: [{ipBlock: {cidr: 192.0.2.0/24}}]
serviceAccount:
  annotations: {role: profiler}
links: {page: "https://gpus.example/", runbooks: "https://wiki.example/alerts?a=1&b=2"}
serviceMonitor: {enabled: true, labels: {release: stack}}
prometheusRule: {enabled: true, labels: {release: stack}}
grafana:
  dashboards: {enabled: true, annotations: {grafana_folder: kerneltide}}
  alerts: {enabled: true, datasourceUid: "0123"}
keda: {prometheusUrl: "http://prometheus.example:9090"}
