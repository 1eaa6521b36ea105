# docker compose -f deploy/compose/compose.yaml up --build
# curl -i -H 'Authorization: Bearer demo-1' localhost:10000/v1/exports
name: ratelimitd
services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes: [redis:/data]

  ratelimitd:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    read_only: true
    cap_drop: [ALL]
    environment:
      RATELIMITD_RULES: /etc/ratelimitd/example.yaml
      RATELIMITD_REDIS: redis://redis:6379
    volumes:
      - ../../config:/etc/ratelimitd:ro
      - ratelimitd:/var/lib/ratelimitd # The embedded store writes here if RATELIMITD_REDIS is removed.
    ports: ["127.0.0.1:10000:10000"] # Envoy's, which shares this network

  envoy:
    image: envoyproxy/envoy:v1.40.0
    network_mode: service:ratelimitd
    volumes: [../envoy/envoy.yaml:/etc/envoy/envoy.yaml:ro]
    # The example listens on loopback, which a published port does not reach.
    command:
      - sh
      - -c
      - "sed 's/127.0.0.1, port_value: 10000/0.0.0.0, port_value: 10000/' /etc/envoy/envoy.yaml >/tmp/envoy.yaml && exec envoy -c /tmp/envoy.yaml"

volumes:
  ratelimitd:
  redis:
