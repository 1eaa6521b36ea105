# yaml-language-server: $schema=../api/rules.schema.json
#
# Webhooks come in bursts and should not be lost, so each waits its turn.
# Give Envoy's rate limit filter a timeout above max_delay, such as 3s.
domain: webhooks

descriptors:
  - key: account
    rate_limit: {name: deliveries, unit: second, requests_per_unit: 10, algorithm: token_bucket, burst: 5, on_exceed: delay, max_delay: 2s}

http:
  descriptors:
    - entries: [{key: account, header: x-account-id}]
