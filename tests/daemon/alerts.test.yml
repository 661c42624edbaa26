# Run by test_metrics.py, through promtool. Each alert has a machine that trips it and one that must not.
rule_files: [../../etc/prometheus/gpenergyd.rules.yml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - {series: 'gpenergyd_ticks_total{instance="well"}', values: 0+300x300}
      - {series: 'gpenergyd_ticks_total{instance="gone"}', values: 0+300x6 stale}
      - {series: 'gpenergyd_ticks_total{instance="crashing"}', values: 9 9 9 9 9 9 9 9 9 8 7 6 5 5+1x300}
      - {series: 'gpenergyd_last_tick_timestamp_seconds{instance="well"}', values: 0+300x300}
      - {series: 'gpenergyd_last_tick_timestamp_seconds{instance="hung"}', values: 0x20}
      - {series: 'gpenergyd_bursts_total{instance="well"}', values: 0+1x20}
      - {series: 'gpenergyd_bursts_total{instance="bursty"}', values: 0+50x20}
      - {series: 'gpenergyd_blocking_ratio{instance="starved"}', values: 0.5x20}
      - {series: 'gpenergyd_max_blocking_ratio{instance="starved"}', values: 0.1x20}
      - {series: 'gpenergyd_cpus{instance="starved",state="parked"}', values: 4x20}
      - {series: 'gpenergyd_mode{instance="starved",mode="managing"}', values: 1x20}
      - {series: 'gpenergyd_blocking_ratio{instance="full"}', values: 0.5x20}
      - {series: 'gpenergyd_max_blocking_ratio{instance="full"}', values: 0.1x20}
      - {series: 'gpenergyd_cpus{instance="full",state="parked"}', values: 0x20}
      - {series: 'gpenergyd_mode{instance="full",mode="managing"}', values: 1x20}
      - {series: 'gpenergyd_mode{instance="well",mode="paused"}', values: 0x300}
      - {series: 'gpenergyd_mode{instance="forgotten",mode="paused"}', values: 1x300}
      - {series: 'gpenergyd_awake_parked_cpus{instance="restless"}', values: 10x20}
      - {series: 'gpenergyd_cpus{instance="restless",state="parked"}', values: 12x20}
      - {series: 'gpenergyd_awake_parked_cpus{instance="well"}', values: 2x20}
      - {series: 'gpenergyd_cpus{instance="well",state="parked"}', values: 12x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GpenergydGone",instance="gone"}', value: 1}
          - {labels: '{alertname="GpenergydStalled",instance="hung"}', value: 1}
          - {labels: '{alertname="GpenergydRestarting",instance="crashing"}', value: 1}
          - {labels: '{alertname="GpenergydBlockingAboveLimit",instance="starved"}', value: 1}
          - {labels: '{alertname="GpenergydFrequentBursts",instance="bursty"}', value: 1}
          - {labels: '{alertname="GpenergydParkedCoresAwake",instance="restless"}', value: 1}
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1d30m
        exp_samples:
          - {labels: '{alertname="GpenergydLeftPaused",instance="forgotten"}', value: 1}
