# make .env && IMAGES=/path/to/photos docker compose up --detach --scale worker=8
# docs/deploy.md has the rest.
name: lookalike

x-environment: &environment
  LOOKALIKE_DATABASE_URL: postgresql://lookalike@postgres:5432/lookalike
  PGPASSWORD: ${POSTGRES_PASSWORD:?Run "make .env" to make the secrets}
  LOOKALIKE_BROKER_URL: redis://:${REDIS_PASSWORD:?Run "make .env" to make the secrets}@redis:6379/0
  # Only the worker services encode batches.
  LOOKALIKE_WORKERS: "0"
  # Only worker-gpu has CUDA, so only it receives your LOOKALIKE_DEVICE.
  LOOKALIKE_DEVICE: cpu
  # A name without a value is passed on from your shell or .env if it is set there, and otherwise stays unset.
  LOOKALIKE_LEASE_SECONDS:
  LOOKALIKE_DECODE_SECONDS:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:
  AWS_NO_SIGN_REQUEST:
  HF_ENDPOINT:
  HF_HUB_OFFLINE:
  HTTP_PROXY:
  HTTPS_PROXY:
  NO_PROXY:

x-lookalike: &lookalike
  image: lookalike:0.3.0-cpu
  pull_policy: never
  init: true
  restart: unless-stopped
  environment: *environment
  volumes:
    - weights:/cache
    - type: bind
      source: ${IMAGES:-./images}
      target: /images
      read_only: true
      bind:
        create_host_path: true
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

x-worker-health: &worker-health
  test: [CMD, lookalike, worker, --check]
  interval: 60s
  timeout: 20s
  start_period: 60s

services:
  postgres:
    image: pgvector/pgvector:0.8.7-pg18-bookworm
    restart: unless-stopped
    command:
      - postgres
      - --shared_buffers=${POSTGRES_CACHE:-2GB}
      - --max_connections=300
      - --max_wal_size=4GB
      - --random_page_cost=1.1
      - --work_mem=16MB
      - --jit=off
      - --hnsw.iterative_scan=strict_order
      - --hnsw.ef_search=400
      - --hnsw.max_scan_tuples=2000000000
      - --hnsw.scan_mem_multiplier=32
    # A parallel index build holds its graph here, and may take as much as shared_buffers. With less, it runs serially.
    shm_size: ${POSTGRES_SHM:-3gb}
    environment:
      POSTGRES_USER: lookalike
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Run "make .env" to make the secrets}
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - data:/var/lib/postgresql
    healthcheck:
      # Over TCP, since the server that sets up a new database listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=lookalike]
      interval: 5s
      retries: 24

  redis:
    image: redis:8.2.1-alpine
    restart: unless-stopped
    # It holds nothing that PostgreSQL doesn't know, so nothing is saved.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      retries: 12

  migrate:
    <<: *lookalike
    # The other services use this image. Several builds of one tag can fail with "already exists".
    build: .
    command: [migrate]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  coordinator:
    <<: *lookalike
    command: [worker, --workers, "0"]
    healthcheck: *worker-health

  # One process of one thread each: scale it to the number of cores that it may use.
  worker:
    <<: *lookalike
    command: [worker, --workers, "1"]
    stop_grace_period: 30s
    healthcheck: *worker-health

  worker-gpu:
    <<: *lookalike
    profiles: [gpu]
    build:
      context: .
      args:
        TORCH: cuda
    image: lookalike:0.3.0-cuda
    command: [worker]
    environment:
      <<: *environment
      LOOKALIKE_WORKERS:
      LOOKALIKE_DEVICE:
    stop_grace_period: 30s
    healthcheck: *worker-health
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  api:
    <<: *lookalike
    command: [serve, --host, 0.0.0.0, --port, "8000", --root, /images]
    environment:
      <<: *environment
      LOOKALIKE_TOKEN: ${LOOKALIKE_TOKEN:?Run "make .env" to make the secrets}
      LOOKALIKE_ALLOWED_HOSTS:
      LOOKALIKE_MAX_UPLOAD_BYTES:
      LOOKALIKE_MAX_REQUESTS:
    ports:
      - 127.0.0.1:${API_PORT:-8000}:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/health', timeout=5)
      interval: 15s
      start_period: 60s

  # docker compose run --rm cli index /images
  cli:
    <<: *lookalike
    profiles: [cli]
    command: [status]
    restart: "no"

volumes:
  data:
  weights:
