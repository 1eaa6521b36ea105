# yaml-language-server: $schema=../api/rules.schema.json
#
# A budget of LLM tokens. A service calls Reserve with an estimate and Settle with
# the real count. Envoy instead sends a cost of 0 first and the count afterwards.
domain: llm

descriptors:
  - key: account
    rate_limits:
      - {name: tokens-a-minute, unit: minute, requests_per_unit: 100000, algorithm: token_bucket}
      - {name: tokens-a-month, unit: month, requests_per_unit: 30000000000}
      - {name: generations, algorithm: concurrency, max: 8, hold: 5m}
