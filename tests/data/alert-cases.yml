# For `promtool test rules`. In each case the instance "bad" must fire, and "good" must not.
rule_files: [../../slurm-conf/slingshot-alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="slingshot",instance="bad"}', values: 0x30}
      - {series: 'up{job="slingshot",instance="good"}', values: 1x28 0 0}
      - {series: 'up{job="node",instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotDaemonDown",alertstate="firing"})
        eval_time: 30m
        exp_samples: &only_bad [{labels: '{instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'slingshot_last_good_sweep_timestamp_seconds{instance="bad"}', values: 0x30}
      - {series: 'slingshot_sweep_period_seconds{instance="bad"}', values: 30x30}
      - {series: 'slingshot_last_good_sweep_timestamp_seconds{instance="good"}', values: 0+60x30}
      - {series: 'slingshot_sweep_period_seconds{instance="good"}', values: 30x30}
      - {series: 'slingshot_last_good_sweep_timestamp_seconds{instance="hourly"}', values: 1x30}
      - {series: 'slingshot_sweep_period_seconds{instance="hourly"}', values: 3600x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotSweepStale",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_grants_total{instance="bad",outcome="granted"}', values: 0+10x30}
      - {series: 'slingshot_grants_total{instance="bad",outcome="skipped"}', values: 0+900x30}
      - {series: 'slingshot_grants_total{instance="bad",outcome="fm_error"}', values: 0+2x30}
      - {series: 'slingshot_grants_total{instance="good",outcome="granted"}', values: 0+100x30}
      - {series: 'slingshot_grants_total{instance="good",outcome="fm_error"}', values: 0+2x30}
      - {series: 'slingshot_grants_total{instance="good",outcome="not_owner"}', values: 0+90x30}
      - {series: 'slingshot_grants_total{instance="idle",outcome="fm_error"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotGrantsFailing",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_grant_duration_seconds_bucket{instance="bad",le="1"}', values: 0+8x30}
      - {series: 'slingshot_grant_duration_seconds_bucket{instance="bad",le="3"}', values: 0+10x30}
      - {series: 'slingshot_grant_duration_seconds_bucket{instance="bad",le="+Inf"}', values: 0+10x30}
      - {series: 'slingshot_grant_duration_seconds_bucket{instance="good",le="1"}', values: 0+19x30}
      - {series: 'slingshot_grant_duration_seconds_bucket{instance="good",le="3"}', values: 0+20x30}
      - {series: 'slingshot_grant_duration_seconds_bucket{instance="good",le="+Inf"}', values: 0+20x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotGrantsSlow",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_fm_errors_total{instance="bad",kind="tls"}', values: 0+2x30}
      - {series: 'slingshot_fm_errors_total{instance="good",kind="network"}', values: 0x26 9x4}
      - {series: 'slingshot_fm_errors_total{instance="good",kind="conflict"}', values: 0+2x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotFabricManagerErrors",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_grants_total{instance="bad",outcome="pool_full"}', values: 0x26 1x4}
      - {series: 'slingshot_grants_total{instance="good",outcome="pool_full"}', values: 0 5x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotPoolFull",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_addresses_reserved{instance="bad"}', values: 3700x30}
      - {series: 'slingshot_pool_addresses{instance="bad"}', values: 4086x30}
      - {series: 'slingshot_addresses_reserved{instance="good"}', values: 3600x30}
      - {series: 'slingshot_pool_addresses{instance="good"}', values: 4086x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotPoolNearlyFull",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_queued_releases{instance="bad"}', values: 1x30}
      - {series: 'slingshot_queued_releases{instance="good"}', values: 9x20 0 9x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotReleasesStuck",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series: # 13 and 15 days
      - {series: 'slingshot_certificate_expiry_timestamp_seconds{instance="bad"}', values: 1123200x30}
      - {series: 'slingshot_certificate_expiry_timestamp_seconds{instance="good"}', values: 1296000x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotCertificateExpiring",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad
