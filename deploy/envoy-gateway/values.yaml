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
    # Either of these can pin another image, which would beat the one above. Envoy AI Gateway's
    # values do it with the patch. So this file must come last, and it clears both.
    provider:
      kubernetes:
        rateLimitDeployment:
          container:
            image: ""
          patch:
            type: StrategicMerge
            value:
              spec:
                template:
                  spec:
                    # Helm replaces a list whole. If `helm get values` shows
                    # containers in a patch of your own, repeat them here without the image.
                    containers:
                      - {name: envoy-ratelimit, imagePullPolicy: IfNotPresent}
    rateLimit:
      backend:
        type: Redis
        redis:
          url: redis.redis-system.svc.cluster.local:6379 # a cluster is found by itself
