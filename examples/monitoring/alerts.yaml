# Prometheus alert rules for seamreach. The thresholds are starting points.
groups:
  - name: seamreach
    rules:
      - alert: SystemFailing
        expr: |
          sum by (system) (rate(seamreach_calls_total{blame="failed"}[5m]))
            / sum by (system) (rate(seamreach_calls_total[5m])) > 0.05
        for: 5m
        annotations:
          summary: Over 5% of the calls to {{ $labels.system }} fail. Callers' mistakes are not counted.
      - alert: BreakerOpen
        expr: max by (system) (seamreach_breaker_open) == 1
        for: 2m
        annotations:
          summary: Calls to {{ $labels.system }} are refused. The console shows who caused its load.
      - alert: SystemSlow
        expr: |
          histogram_quantile(0.95,
            sum by (system, le) (rate(seamreach_call_duration_seconds_bucket{kind="action"}[5m]))) > 5
        for: 10m
        annotations:
          summary: One call in twenty to {{ $labels.system }} takes over 5 s.
      - alert: AgentKeepsErring
        expr: sum by (agent) (rate(seamreach_calls_total{blame="mistake"}[5m])) > 1
        for: 10m
        annotations:
          summary: "{{ $labels.agent }} may be stuck in a loop of refused calls."
      - alert: SpendingFast
        expr: sum by (agent) (increase(seamreach_cost_dollars_total[1h])) > 50
        annotations:
          summary: "{{ $labels.agent }} spent over $50 in an hour."
      - alert: WriteNeedsSettling
        expr: max(seamreach_pending{kind="unknown"}) > 0
        for: 15m
        annotations:
          summary: A write may or may not have happened. See `seamreach pending`.
      - alert: StoreOutOfReach
        expr: seamreach_up == 0
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} cannot reach its {{ $labels.part }}."
      - alert: ConfigRejected
        expr: seamreach_config_rejected == 1
        for: 5m
        annotations:
          summary: The latest edit of the config is not in force. Run `seamreach check`.
