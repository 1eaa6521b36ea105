# The benchmark's rules, in the format that other servers read too.
domain: bench
descriptors:
  - key: account
    rate_limit: {unit: day, requests_per_unit: 1000000000}
    descriptors:
      - key: token
        rate_limit: {unit: day, requests_per_unit: 1000000000}
      - key: endpoint
        rate_limit: {unit: day, requests_per_unit: 1000000000}
  - key: remote_address
    rate_limit: {unit: day, requests_per_unit: 10}
