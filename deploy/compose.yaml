# Three nodes behind nginx, on one machine, with one PostgreSQL and one etcd. See docs/operations.md.
name: seamreach
services:
  gateway:
    build: {context: .., dockerfile: deploy/Dockerfile}
    deploy: {replicas: 3}
    restart: unless-stopped
    stop_grace_period: 45s
    environment:
      DATABASE_URL: postgresql://seamreach:${POSTGRES_PASSWORD:?}@postgres/seamreach?sslmode=disable
      SEAMREACH_ADMIN_KEY: ${SEAMREACH_ADMIN_KEY:?}
      ASSISTANT_KEY: ${ASSISTANT_KEY:?}
    volumes: ["./seamreach.yaml:/etc/seamreach/seamreach.yaml:ro"]
    depends_on:
      postgres: {condition: service_healthy}
      etcd: {condition: service_started}

  nginx:
    image: nginx:1.28
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on:
      gateway: {condition: service_healthy}

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: seamreach
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=seamreach]
      interval: 2s
      retries: 30

  etcd:
    image: gcr.io/etcd-development/etcd:v3.6.0
    restart: unless-stopped
    command:
      - /usr/local/bin/etcd
      - --data-dir=/var/lib/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h
    volumes: ["etcd:/var/lib/etcd"]

volumes: {postgres: {}, etcd: {}}
