# One machine. Only the API and Grafana are published, and only on loopback. See docs/deploying.md.
name: turnlog

x-environment: &environment
  TURNLOG_BOOTSTRAP_SERVERS: kafka:9092
  TURNLOG_DATABASE_URL: postgresql://turnlog@postgres/turnlog
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
  TURNLOG_PARTITIONS: 8
  TURNLOG_ARTIFACT_URL: /artifacts
  TURNLOG_LAKE_URL: /lake
  TURNLOG_SIGNING_KEY: /signing/key.pem
  TURNLOG_PUBLIC_KEYS: /trusted/keys.pem

x-image: &image
  image: turnlog
  pull_policy: never
  environment: *environment
  cap_drop: [ALL]
  volumes: ["artifacts:/artifacts", "trusted:/trusted:ro"]

x-worker: &worker
  <<: *image
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    set-up: { condition: service_completed_successfully }
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
    interval: 15s
    start_period: 60s

services:
  kafka:
    image: apache/kafka:4.2.0
    restart: unless-stopped
    stop_grace_period: 60s
    volumes: [kafka:/var/lib/kafka/data]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_RETENTION_MINUTES: 5256000
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # With no replica, only the disk keeps what has been acknowledged.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 30s
      start_period: 90s

  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [-c, shared_buffers=512MB, -c, max_wal_size=4GB, -c, random_page_cost=1.1, -c, jit=off]
    volumes: [postgres:/var/lib/postgresql/data]
    environment:
      POSTGRES_USER: turnlog
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=turnlog]
      interval: 5s

  set-up:
    <<: *image
    pull_policy: build
    build: ../..
    entrypoint: [sh, -c, "turnlog migrate && { test -f /signing/key.pem || turnlog checkpoints new-key; }"]
    volumes: [signing:/signing, trusted:/trusted]
    depends_on:
      kafka: { condition: service_healthy }
      postgres: { condition: service_healthy }

  stamper: { <<: *worker, command: [run, stamper] }
  sink: { <<: *worker, command: [run, sink] }
  projector: { <<: *worker, command: [run, projector], volumes: [projector:/data] }
  checkpointer:
    <<: *worker
    command: [run, checkpointer]
    volumes: [artifacts:/artifacts, trusted:/trusted:ro, signing:/signing:ro]
  indexer: { <<: *worker, command: [run, indexer], volumes: ["artifacts:/artifacts:ro"] }
  lake: { <<: *worker, command: [run, lake], volumes: [lake:/lake] }
  server: { <<: *worker, command: [run, server], ports: ["127.0.0.1:8080:8080"] }

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD}
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes: { kafka, postgres, artifacts, lake, projector, signing, trusted, prometheus, grafana }
