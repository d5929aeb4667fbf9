# Needs a .env file with keys and passwords: see docs/how-to/deployment.md.
name: amortix

x-amortix: &amortix
  build: .
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["models:/var/lib/amortix"]
  logging: {driver: local}  # which rotates
  depends_on:
    redis: {condition: service_healthy}

x-environment: &environment
  AMORTIX_REDIS: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  AMORTIX_METRICS_HOST: 0.0.0.0

services:
  server:
    <<: *amortix
    command: [serve, --port, "8000", --metrics-port, "9100"]
    environment:
      <<: *environment
      AMORTIX_API_KEYS: ${AMORTIX_API_KEYS:?set it in .env}
      AMORTIX_TRAIN_KEYS: ${AMORTIX_TRAIN_KEYS:-}
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 70s

  worker:
    <<: *amortix
    command: [worker, --metrics-port, "9101"]
    environment: *environment
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9101/metrics', timeout=5)"]
      interval: 15s
      start_period: 60s

  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    # A job is on disk before it is acknowledged, and is never evicted.
    command:
      [redis-server, --dir, /data, --port, "6379", --requirepass, "${REDIS_PASSWORD:?set it in .env}",
       --appendonly, "yes", --appendfsync, always, --maxmemory, 512mb, --maxmemory-policy, noeviction]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s

  prometheus:
    image: prom/prometheus:v2.53.4
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=2GB
      - --web.listen-address=0.0.0.0:9090
      - --web.cors.origin=none
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 15s

  grafana:
    image: grafana/grafana:11.6.1
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/amortix.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 15s

volumes:
  models:
  redis:
  prometheus:
  grafana:
