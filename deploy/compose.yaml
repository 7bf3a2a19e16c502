# A trial on one machine: docker compose -f deploy/compose.yaml up --build
# Nothing here asks for a password, so every port is published on loopback only.
name: streamer

x-streamer: &streamer
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    target: cpu
    args:
      TORCH_INDEX: ${TORCH_INDEX:-}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    topic:
      condition: service_completed_successfully

services:
  kafka:
    image: &kafka apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:9092,HOST://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    # The topic must live as long as the state: the daemon stops at one that was made anew.
    volumes: ["kafka:/var/lib/kafka/data"]
    ports: ["127.0.0.1:9092:19092"]
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --list
      interval: 15s
      timeout: 30s
      start_period: 2m
    restart: unless-stopped

  topic:
    image: *kafka
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
      --create --if-not-exists --topic events --partitions 4
    depends_on:
      kafka:
        condition: service_healthy

  # Sends for about an hour, and ends. It has no restart policy, because each start sends the same
  # events again.
  generator:
    <<: *streamer
    entrypoint: [sh, -ec]
    command:
      - |
        streamer generate --events 2000000 --out shop.parquet
        exec streamer produce shop.parquet kafka://kafka:9092/events --rate 500
    working_dir: /tmp
    init: true # the first process of a container ignores a SIGTERM that it does not handle
    healthcheck:
      disable: true

  streamer:
    <<: *streamer
    command: >-
      run kafka://kafka:9092/events --state /data/state --export /data/export
      --listen 0.0.0.0:9464 --set snapshot.every=1m
    volumes: ["streamer:/data"]
    ports: ["127.0.0.1:9464:9464"]
    stop_grace_period: 10s
    # Bounded, because no restart mends a gap (exit code 3), and Compose cannot exempt one code.
    restart: on-failure:5

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamer.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  kafka:
  streamer:
  prometheus:
