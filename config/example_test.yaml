rules: example.yaml
tests:
  - name: a runaway token does not drain its account
    steps:
      - {call: [account=acme, "account=acme,token=t1"], times: 500, passes: 100}
      - {call: account=acme, remaining: 899}

  - name: writes run out and reads go on
    steps:
      - {call: "account=acme,access=write", times: 30, passes: 20, retry_after: 1s}
      - {call: "account=acme,access=read", times: 30, expect: allowed}

  - name: a search costs five
    steps:
      - {call: [account=acme, "account=acme,endpoint=/v1/search?q=x"], remaining: 995}
