# Limits the Istio ingress gateway by address, with config/example.yaml and the
# Helm chart installed as "ratelimitd" in the gateway's namespace.
# For limits by account, add the actions from deploy/envoy/envoy.yaml.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: ratelimitd-filter, namespace: istio-system}
spec:
  workloadSelector:
    labels: {istio: ingressgateway}
  configPatches:
    - applyTo: CLUSTER
      patch:
        operation: ADD
        value:
          name: ratelimitd
          type: STRICT_DNS
          connect_timeout: 1s
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config: {http2_protocol_options: {}}
          load_assignment:
            cluster_name: ratelimitd
            endpoints:
              - lb_endpoints:
                  - endpoint: {address: {socket_address: {address: ratelimitd.istio-system.svc.cluster.local, port_value: 8081}}}
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: envoy.filters.http.router}
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: api
            rate_limit_service:
              transport_api_version: V3
              grpc_service: {envoy_grpc: {cluster_name: ratelimitd}}
---
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: ratelimitd-descriptors, namespace: istio-system}
spec:
  workloadSelector:
    labels: {istio: ingressgateway}
  configPatches:
    - applyTo: VIRTUAL_HOST
      match: {context: GATEWAY}
      patch:
        operation: MERGE
        value:
          rate_limits:
            # Behind a load balancer, set the gateway's numTrustedProxies, or this is the balancer's address.
            - actions:
                - remote_address: {}
            - actions:
                - remote_address: {}
                - request_headers: {header_name: user-agent, descriptor_key: user_agent}
