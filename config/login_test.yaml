rules: login.yaml
tests:
  - name: a ban outlasts the window, and doubles
    steps:
      - {call: &guess "remote_address=203.0.113.9,endpoint=/login", times: 20, expect: allowed}
      - {call: *guess, expect: banned, retry_after: 10m}
      - {call: "remote_address=::ffff:203.0.113.9,endpoint=/Login/?x=1", expect: banned}
      - {wait: 9m, call: *guess, expect: banned, retry_after: 1m}
      - {wait: 1m, call: *guess, times: 21, passes: 20, retry_after: 20m}
      - {wait: 2d, call: *guess, times: 21, passes: 20, retry_after: 10m}

  - name: the office is exempt, also when written as IPv6
    steps:
      - {call: "remote_address=192.0.2.7,endpoint=/login", times: 100, expect: allowed}
      - {call: "remote_address=::ffff:192.0.2.7,endpoint=/login", times: 100, expect: allowed}

  - name: an account that is guessed at is challenged, not locked
    steps:
      - {call: account=ada, times: 10, expect: allowed}
      - {call: account=ada, times: 50, expect: challenged}
      - {wait: 2h, call: account=ada, expect: allowed}
