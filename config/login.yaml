# yaml-language-server: $schema=../api/rules.schema.json
#
# Login protection: ban an address that guesses, and challenge an account that is guessed at.
domain: login

exempt:
  - {key: remote_address, cidr: [192.0.2.0/24]} # your office

descriptors:
  - key: remote_address
    descriptors:
      - key: endpoint
        value: /login
        rate_limit:
          name: guesses
          unit: minute
          unit_multiplier: 5
          requests_per_unit: 20
          algorithm: sliding_log
          penalty: {action: ban, for: 10m, double_up_to: 24h}

  # Not a ban, or anyone could lock a user out by guessing at their account.
  - key: account
    rate_limit:
      name: guessed-at
      unit: hour
      requests_per_unit: 10
      algorithm: sliding_window
      penalty: {action: challenge, for: 1h}

http:
  trusted_proxies: [127.0.0.1, "::1"]
  descriptors:
    - entries: [{key: remote_address, from: address}, {key: endpoint, from: path}]
    - entries: [{key: account, header: x-account-id}]
