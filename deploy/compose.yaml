# OpenSearch, Valkey, workers, a watching indexer and the server. See docs/operations.md for the .env file.
name: scenefind

x-variables: &variables
  SCENEFIND_URL: http://opensearch:9200
  SCENEFIND_USERNAME: admin
  SCENEFIND_PASSWORD: ${OPENSEARCH_PASSWORD:?set it in .env}
  SCENEFIND_BROKER: redis://:${VALKEY_PASSWORD:?set it in .env}@valkey:6379/0

x-scenefind: &scenefind
  image: scenefind:0.3.0
  pull_policy: never
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *variables
  volumes:
    - cache:/cache
    - type: bind
      source: ${MEDIA:?set it to the media directory in .env}
      target: /media
      read_only: true
      bind: {create_host_path: false}
  depends_on:
    opensearch: {condition: service_healthy}
    valkey: {condition: service_healthy}

services:
  opensearch:
    image: opensearchproject/opensearch:3.5.0
    restart: unless-stopped
    # The image's demo accounts have public passwords. Delete all of them except `admin`.
    entrypoint:
      - bash
      - -ec
      - |
        sed -i -n -E '/^(_meta|admin):/,/^$$/p' config/opensearch-security/internal_users.yml
        exec ./opensearch-docker-entrypoint.sh opensearch
    environment:
      OPENSEARCH_INITIAL_ADMIN_PASSWORD: ${OPENSEARCH_PASSWORD:?set it in .env}
      OPENSEARCH_JAVA_OPTS: -Xms1g -Xmx1g
      discovery.type: single-node
      # The demo certificates are also public, so no reachable port may accept them.
      plugins.security.ssl.http.enabled: "false"
      transport.host: 127.0.0.1
    ulimits:
      nofile: 65536
    volumes:
      - opensearch:/usr/share/opensearch/data
    healthcheck:
      test:
        - CMD-SHELL
        - curl -fs -u "admin:$$OPENSEARCH_INITIAL_ADMIN_PASSWORD" "localhost:9200/_cluster/health?wait_for_status=yellow"
      interval: 10s
      start_period: 3m

  valkey:
    image: valkey/valkey:9-alpine
    restart: unless-stopped
    # Persistence is disabled: lost tasks are resubmitted from the state in OpenSearch.
    command: [valkey-server, --save, "", --requirepass, "${VALKEY_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]
      interval: 5s

  worker:
    <<: *scenefind
    command: [worker, --threads, "${WORKER_THREADS:-2}"]
    stop_grace_period: 2m
    deploy:
      replicas: ${WORKERS:-2}

  indexer:
    <<: *scenefind
    command: [index, /media, --watch, --json]

  server:
    <<: *scenefind
    command: [serve, --host, 0.0.0.0, --port, "9280"]
    environment:
      <<: *variables
      SCENEFIND_API_KEY: ${SCENEFIND_API_KEY:?set it in .env}
    ports:
      - 127.0.0.1:9280:9280

volumes:
  cache:
  opensearch:
