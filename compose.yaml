# The whole stack for a laptop; docs/deploy.md has the commands.
# Nothing here asks for a password, so every port is published on loopback only.
name: kerneltide

services:
  kafka:
    image: apache/kafka:4.2.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  # The linker and the simulator in one process, fed by a simulated job whose kernel drifts.
  kerneltide:
    build: .
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      KERNELTIDE_KAFKA: kafka:19092
    depends_on:
      kafka: {condition: service_healthy}
    command: [run, --demo]
    ports: ["127.0.0.1:9464:9464"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./monitoring/compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/generated/prometheus:/etc/prometheus/rules:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:11.6.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/kerneltide-fleet.json
    volumes:
      - ./monitoring/compose/datasources.yaml:/etc/grafana/provisioning/datasources/kerneltide.yaml:ro
      - ./monitoring/compose/dashboards.yaml:/etc/grafana/provisioning/dashboards/kerneltide.yaml:ro
      - ./monitoring/generated/grafana/dashboards:/etc/dashboards:ro

volumes:
  kafka:
  prometheus:
