# Envoy as istiod configures an ingress gateway, as far as deploy/istio depends on it: the
# connection manager's defaults, the order of the filters, the JWT filter that a
# RequestAuthentication becomes, and the cluster of a Service's gRPC port.
# The test fills in the words in capitals.
static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: FRONT_PORT}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: gateway
                use_remote_address: true
                xff_num_trusted_hops: 0 # numTrustedProxies
                normalize_path: true
                upgrade_configs: [{upgrade_type: websocket}]
                http_filters:
                  - name: envoy.filters.http.jwt_authn
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
                      providers:
                        origins-0:
                          issuer: ISSUER
                          local_jwks: {inline_string: '{"keys":[{"kty":"oct","alg":"HS256","k":"SIGNING_KEY"}]}'}
                          claim_to_headers: [CLAIM_TO_HEADERS]
                          forward: true
                          clear_route_cache: true
                      rules:
                        - match: {prefix: /}
                          requires: {requires_any: {requirements: [{provider_name: origins-0}, {allow_missing: {}}]}}
                      bypass_cors_preflight: true
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: "*:80"
                      domains: ["*"]
                      routes: [{match: {prefix: /}, route: {cluster: service}}]
  clusters:
    - name: service
      load_assignment:
        cluster_name: service
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: SERVICE_PORT}}}}]}]
    - name: outbound|8081||ratelimitd.istio-system.svc.cluster.local
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: ratelimitd
        endpoints: [{lb_endpoints: [DAEMON_ENDPOINTS]}]
