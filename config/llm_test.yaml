rules: llm.yaml
tests:
  - name: a response that overdraws the budget is booked whole
    steps:
      - {call: account=acme, report: 0, expect: allowed, remaining: 100000}
      - {call: account=acme, report: 150000, remaining: 0}
      - {call: account=acme, report: 0, expect: denied, retry_after: 31s}

  - name: a cost that is known in advance is refused for free
    steps:
      - {call: account=acme, cost: 60000, times: 2, passes: 1}
      - {call: account=acme, cost: 40000, expect: allowed, remaining: 0}
