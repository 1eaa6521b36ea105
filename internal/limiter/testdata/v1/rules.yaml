# The rules that the released version served when it wrote the files beside this one.
domain: golden
default_plan: free
descriptors:
  - key: account
    plans:
      free: [{unit: month, requests_per_unit: 100}]
      pro: [{unit: month, requests_per_unit: 1000}]
    descriptors:
      - key: token
        rate_limits:
          - {name: soft, unit: day, requests_per_unit: 40}
          - {name: hard, unit: day, requests_per_unit: 50, algorithm: sliding_window}
  - {key: sliding_window, rate_limit: {unit: day, requests_per_unit: 100, algorithm: sliding_window}}
  - {key: sliding_log, rate_limit: {unit: day, requests_per_unit: 100, algorithm: sliding_log}}
  - {key: token_bucket, rate_limit: {unit: year, requests_per_unit: 100, algorithm: token_bucket}}
  - {key: decaying_window, rate_limit: {unit: year, requests_per_unit: 100, algorithm: decaying_window}}
  - {key: adaptive, rate_limit: {unit: day, requests_per_unit: 100, adaptive: {min: 0.5, max: 2}}}
  - {key: remote_address, rate_limit: {unit: day, requests_per_unit: 1, penalty: {for: 7d, double_up_to: 30d}}}
  - key: job
    rate_limits:
      - {unit: day, requests_per_unit: 1000}
      - {algorithm: concurrency, max: 2, hold: 1h}
