groups:
  - name: ratelimitd
    rules:
      - alert: RatelimitdShardDown
        expr: min by (shard) (ratelimitd_redis_shard_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis {{ $labels.shard }} is down, so on_store_failure decides its limits.
      - alert: RatelimitdDegraded
        expr: sum(rate(ratelimitd_decisions_total{outcome="degraded"}[5m])) > 0.01 * sum(rate(ratelimitd_calls_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of calls are decided without Redis.
      - alert: RatelimitdRulesRefused
        expr: ratelimitd_rules_current == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The latest rules are refused. Older ones serve, and a restart would fail.
      - alert: RatelimitdErrors
        expr: sum by (cause) (rate(ratelimitd_errors_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls get errors ({{ $labels.cause }}), which Envoy lets through by default.
      - alert: RatelimitdSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(ratelimitd_decision_duration_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One decision in a hundred takes over half of Envoy's 20 ms.
      - alert: RatelimitdUnknownPlan
        expr: sum by (domain) (rate(ratelimitd_unknown_plan_calls_total[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Accounts in {{ $labels.domain }} hold a plan that the rules lack; see ratelimitd plan list.
