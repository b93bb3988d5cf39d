# Runs Boostyard with Postgres, Redis and an S3 server on one machine.
# See docs/how-to/compose.md.
name: boostyard

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: boostyard
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in .env}

x-boostyard: &boostyard
  restart: unless-stopped
  environment: &settings
    <<: *s3-keys
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    BOOSTYARD_DATABASE_URL: postgresql://boostyard:${POSTGRES_PASSWORD:?set it in .env}@postgres/boostyard
    BOOSTYARD_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    BOOSTYARD_STORAGE_URL: s3://boostyard/store
    BOOSTYARD_DATA_ROOTS: s3://boostyard/data
  depends_on:
    migrate: { condition: service_completed_successfully }
    bucket: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-worker: &worker
  <<: *boostyard
  command: [worker]
  # This must be longer than BOOSTYARD_YIELD_TIMEOUT_SECONDS, which is how long a stopping worker
  # waits for its jobs to checkpoint.
  stop_grace_period: 2m

services:
  postgres:
    image: postgres:17.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: boostyard
      POSTGRES_DB: boostyard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    command: [postgres, -c, max_connections=300]
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, boostyard]
      interval: 2s
      retries: 30

  redis:
    image: redis:7.4.5
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    # Redis saves nothing to disk, because the scheduler resends any message that is lost.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
      retries: 30

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    environment: *s3-keys
    entrypoint: [weed]
    command:
      - server
      - -dir=/data
      - -ip=s3
      - -ip.bind=0.0.0.0
      - -master.telemetry=false
      - -master.peers=none
      - -master.volumeSizeLimitMB=1024
      - -volume.max=1000
      - -s3
      - -s3.port=8333
      - -s3.port.iceberg=0
    volumes: [s3:/data]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 2s
      retries: 60

  bucket:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [sh, -c]
    command:
      - >-
        printf 's3.bucket.create -name boostyard\ns3.bucket.list\n'
        | weed shell -master=s3:9333 -filer=s3:8888 | grep 'boostyard.*size'
    depends_on:
      s3: { condition: service_healthy }

  migrate:
    <<: *boostyard
    build: { context: ., target: api }
    command: [migrate]
    restart: "no"
    healthcheck: { disable: true }
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *boostyard
    build: { context: ., target: api }
    environment:
      <<: *settings
      BOOSTYARD_FIRST_KEY: ${BOOSTYARD_FIRST_KEY:?set it in .env}
      BOOSTYARD_WEBHOOK_HOSTS: ${BOOSTYARD_WEBHOOK_HOSTS:-}
    command: [api, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 15s

  worker:
    <<: *worker
    build: { context: ., target: worker-cpu }

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: { context: ., target: worker-gpu }
    # NCCL exchanges data through shared and pinned memory, so Docker's limits on both are raised.
    shm_size: 2gb
    ulimits: { memlock: -1 }
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

volumes:
  postgres:
  s3:
