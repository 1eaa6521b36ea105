# Values for Envoy Gateway's own chart. It goes on running /bin/ratelimit and
# sending it rules over xDS; only the image changes.
#
#   helm upgrade eg oci://docker.io/envoyproxy/gateway-helm -n envoy-gateway-system \
#     --reuse-values -f deploy/envoy-gateway/values.yaml
global:
  images:
    ratelimit:
      image: registry.example.com/ratelimitd:latest
config:
  envoyGateway:
    rateLimit:
      backend:
        type: Redis
        redis:
          url: redis.redis-system.svc.cluster.local:6379 # a cluster is found by itself
