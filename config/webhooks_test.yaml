rules: webhooks.yaml
tests:
  - name: a burst waits its turn, for up to two seconds
    steps:
      - {call: account=shop, times: 5, expect: allowed}
      - {call: account=shop, times: 20, expect: delayed}
      - {call: account=shop, expect: denied, retry_after: 1s}

  - name: the steady rate never waits
    steps:
      - {call: account=shop, times: 1000, every: 100ms, expect: allowed}
