# Traefik 3.7 or later in front of ratelimitd, for config/example.yaml:
#
#   cd deploy/traefik && traefik --configFile traefik.yaml
#   curl -i -H 'Authorization: Bearer demo-1' localhost:10000/v1/things
#
# It fails open: a request passes if ratelimitd is down, or silent for 250ms.
# List Traefik, and any load balancers before it, in the rules' trusted_proxies.
global: {checkNewVersion: false, sendAnonymousUsage: false}

entryPoints:
  front:
    address: 127.0.0.1:10000
    asDefault: true
    forwardedHeaders:
      # List your load balancers here too, or all of their clients count as one.
      trustedIPs: []

  # Relays each check to ratelimitd. Keep it on loopback.
  relay:
    address: 127.0.0.1:10002
    forwardedHeaders: {trustedIPs: [127.0.0.1], notAppendXForwardedFor: true}
    # ratelimitd hangs up on headers over 1 MiB, which would look like an outage.
    http: {maxHeaderBytes: 65536}

  # Stands in for your service.
  service:
    address: 127.0.0.1:10001

# This provides ping@internal, which answers 200 to any request.
ping: {manualRouting: true}

providers:
  file: {filename: routes.yaml}
