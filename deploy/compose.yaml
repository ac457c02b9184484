# docker compose -f deploy/compose.yaml up -d --build
# Passwords come from deploy/.env, and none has a default: see docs/deployment.md.
name: fleet

x-service: &service
  restart: unless-stopped
  logging:
    driver: local

x-fleet: &fleet
  <<: *service
  image: scrapy-fleet
  # Only `worker` builds it: two builds of one tag can collide on the first `up`.
  pull_policy: never
  labels: {fleet.logs: json}
  read_only: true
  tmpfs: [/tmp]
  volumes: [fleet:/data]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # A download's 60 s, and the last scrape.
  stop_grace_period: 2m
  depends_on:
    redis: {condition: service_healthy}
    mongodb: {condition: service_healthy}
  environment: &settings
    REDIS_URL: redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis:6379/0
    FLEET_STORE: mongodb://fleet:${MONGODB_PASSWORD:?set it in deploy/.env}@mongodb/fleet?authSource=admin${MORE_STORES:+,}${MORE_STORES:-}
    FLEET_SEEDS: ${FLEET_SEEDS:-}
    FLEET_SECRET_KEY: ${FLEET_SECRET_KEY:?set it in deploy/.env}
    FLEET_PUBLIC_ONLY: "true"
    FLEET_LOG_FORMAT: json
    FLEET_METRICS_HOST: 0.0.0.0
    USER_AGENT: ${USER_AGENT:-}

services:
  worker:
    <<: *fleet
    build: {context: .., target: worker}
    command: [crawl, "${SPIDER:-pages}"]
    scale: ${WORKERS:-2}
    environment:
      <<: *settings
      FLEET_ROLE: work
      FLEET_POOLS: default
      FLEET_METRICS_LINGER: 15s

  browser:
    <<: *fleet
    image: scrapy-fleet-browser
    build: {context: .., target: browser}
    command: [crawl, "${SPIDER:-pages}"]
    shm_size: 1gb
    environment:
      <<: *settings
      FLEET_ROLE: work
      FLEET_POOLS: browser
      FLEET_METRICS_LINGER: 15s

  # For single commands: docker compose run --rm cli status pages
  cli:
    <<: *fleet
    profiles: [cli]
    restart: "no"
    labels: {}
    healthcheck: {disable: true}
    environment:
      <<: *settings
      FLEET_ROLE: plan
      FLEET_LOG_FORMAT: text

  serve:
    <<: *fleet
    command: [serve, "${SPIDER:-pages}", --host, 0.0.0.0]
    ports: ["127.0.0.1:9400:9400"]
    environment:
      <<: *settings
      FLEET_SERVE_TOKEN: ${FLEET_SERVE_TOKEN:?set it in deploy/.env}

  redis:
    <<: *service
    image: ${REDIS_IMAGE:-redis:8.8.0}
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    volumes: [redis:/data]
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 5s
      retries: 60

  mongodb:
    <<: *service
    # Later 8.0 images refuse to start on Linux 6.19 to 7.0.13: see docs/deployment.md.
    image: ${MONGODB_IMAGE:-mongo:8.0.20}
    environment:
      # Keeps its allocator from the per-CPU caches that crash on those kernels.
      GLIBC_TUNABLES: glibc.pthread.rseq=1
      MONGO_INITDB_ROOT_USERNAME: fleet
      MONGO_INITDB_ROOT_PASSWORD: ${MONGODB_PASSWORD:?}
    volumes: [mongodb:/data/db]
    healthcheck:
      # By name: while it creates its user, a passing server answers on localhost.
      test: [CMD, mongosh, --quiet, --host, mongodb, --eval, "db.adminCommand('ping')"]
      interval: 10s
      retries: 30

  postgresql:
    <<: *service
    profiles: [postgresql]
    image: ${POSTGRESQL_IMAGE:-postgres:18.6}
    environment:
      POSTGRES_USER: fleet
      POSTGRES_PASSWORD: ${POSTGRESQL_PASSWORD:?set it in deploy/.env}
    volumes: [postgresql:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, --host, postgresql]
      interval: 5s
      retries: 60

  rabbitmq:
    <<: *service
    profiles: [rabbitmq]
    image: ${RABBITMQ_IMAGE:-rabbitmq:4.2.5}
    # Its data is filed under this name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: fleet
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?set it in deploy/.env}
    volumes: [rabbitmq:/var/lib/rabbitmq]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    secrets: [serve_token]
    volumes: [./prometheus:/etc/prometheus:ro, prometheus:/prometheus]

  grafana:
    <<: *service
    image: grafana/grafana:12.2.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/fleet.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/fleet.yml:ro
      - ./grafana/fleet.json:/etc/grafana/dashboards/fleet.json:ro
      - grafana:/var/lib/grafana

  loki:
    <<: *service
    image: grafana/loki:3.5.8
    volumes: [loki:/loki]

  alloy:
    <<: *service
    image: grafana/alloy:v1.11.0
    command: [run, --storage.path=/var/lib/alloy/data, /etc/alloy/config.alloy]
    volumes:
      - ./alloy/config.alloy:/etc/alloy/config.alloy:ro
      # It reads the containers' logs through Docker, which gives it root's power on this machine.
      - /var/run/docker.sock:/var/run/docker.sock:ro
      - alloy:/var/lib/alloy/data

secrets:
  serve_token:
    environment: FLEET_SERVE_TOKEN

volumes:
  alloy:
  fleet:
  grafana:
  loki:
  mongodb:
  postgresql:
  prometheus:
  rabbitmq:
  redis:
