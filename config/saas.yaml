# yaml-language-server: $schema=../api/rules.schema.json
#
# SaaS tiers. Move an account with: ratelimitd plan set saas account=acme pro
domain: saas
default_plan: free

descriptors:
  - key: account
    plans:
      free:
        - {unit: day, requests_per_unit: 1000}
      pro:
        - {unit: second, requests_per_unit: 50, algorithm: token_bucket, burst: 200}
        - {unit: day, requests_per_unit: 100000}
      enterprise:
        - {unit: second, requests_per_unit: 500, algorithm: token_bucket, burst: 2000}
    descriptors:
      # A soft limit under the hard one: a busy token is told, and only its account stops it.
      - key: token
        rate_limit: {name: busy-token, unit: minute, requests_per_unit: 600, algorithm: sliding_window, on_exceed: warn}
      - key: endpoint
        value: /v1/reports
        plans:
          free: [{name: reports, unit: month, requests_per_unit: 3}]
          pro: [{name: reports, unit: month, requests_per_unit: 100}]
          enterprise: []
