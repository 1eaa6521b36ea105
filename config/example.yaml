# yaml-language-server: $schema=../api/rules.schema.json
#
# Limits for an API with accounts and tokens. deploy/envoy and deploy/nginx send
# these descriptors. A call is charged to all of the limits it matches, or to none.
domain: api
help_url: https://example.com/docs/limits

costs:
  - {key: endpoint, value: "/v1/search*", cost: 5}

descriptors:
  # [account]: a key without a value counts each value on its own.
  - key: account
    rate_limit: {name: account, unit: minute, requests_per_unit: 1000, algorithm: sliding_window}
    descriptors:
      # [account, token]: one runaway token cannot use up its account.
      - key: token
        rate_limit: {name: token, unit: minute, requests_per_unit: 100, algorithm: sliding_window}

      # [account, access]: reads and writes have quotas of their own.
      - key: access
        value: read
        rate_limit: {name: reads, unit: day, requests_per_unit: 100000}
      - key: access
        value: write
        rate_limits:
          - {name: write-bursts, unit: second, requests_per_unit: 5, algorithm: token_bucket, burst: 20}
          - {name: writes, unit: day, requests_per_unit: 10000}

      # [account, endpoint]: all of the paths under /v1/exports share one counter.
      - key: endpoint
        value: "/v1/exports*"
        share_threshold: true
        rate_limit: {name: exports, unit: minute, requests_per_unit: 5, algorithm: sliding_log}

  # Callers with no account. [remote_address, user_agent] keeps the people behind
  # one address apart, and the wider limit on [remote_address] means that
  # changing the header gains nothing beyond it.
  - key: remote_address
    rate_limit: {name: address, unit: minute, requests_per_unit: 60, algorithm: sliding_window}
    descriptors:
      - key: user_agent
        rate_limit: {name: anonymous, unit: minute, requests_per_unit: 20, algorithm: sliding_window}

# How a request becomes those descriptors, for gateways that ask over HTTP and
# for `ratelimitd replay`. Envoy makes them itself.
http:
  trusted_proxies: [127.0.0.1, "::1"]
  descriptors:
    - entries: [&account {key: account, header: x-account-id}]
    - entries: [*account, {key: token, header: x-token-id}]
    - entries: [*account, {key: access, from: access}]
    - entries: [*account, {key: endpoint, from: path}]
    - entries: [&address {key: remote_address, from: address}]
      unless: account
    - entries: [*address, {key: user_agent, header: user-agent, default: none}]
      unless: account
