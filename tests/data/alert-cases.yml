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

  # Steps wait, and none has been refused.
  - interval: 1m
    input_series:
      - {series: 'slingshot_waiting_steps{instance="bad",cause="fm_error"}', values: 0x22 1 1 1 1 0 1 1 1}
      - {series: 'slingshot_grants_total{instance="bad",outcome="fm_error"}', values: 0x30}
      - {series: 'slingshot_waiting_steps{instance="one of many",cause="fm_error"}', values: 1x30}
      - {series: 'slingshot_grants_total{instance="one of many",outcome="granted"}', values: 0+10x30}
      - {series: 'slingshot_waiting_steps{instance="brief",cause="fm_error"}', values: 0x22 50 50 0x5}
      - {series: 'slingshot_grants_total{instance="brief",outcome="fm_error"}', values: 0x30}
      - {series: 'slingshot_waiting_steps{instance="paused",cause="fm_error"}', values: 9x30}
      - {series: 'slingshot_grants_total{instance="paused",outcome="fm_error"}', values: 0+1x30}
      - {series: 'slingshot_paused{instance="paused"}', values: 1x30}
      - {series: 'slingshot_waiting_steps{instance="full",cause="pool_full"}', values: 9x30}
      - {series: 'slingshot_grants_total{instance="full",outcome="fm_error"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotGrantsFailing",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_waiting_steps{instance="bad",cause="pool_full"}', values: 0x24 1 0x4}
      - {series: 'slingshot_grants_total{instance="bad",outcome="pool_full"}', values: 0x26 0 0 0 1}
      - {series: 'slingshot_waiting_steps{instance="good",cause="pool_full"}', values: 1 0x29}
      - {series: 'slingshot_waiting_steps{instance="good",cause="paused"}', values: 9x30}
    promql_expr_test:
      - expr: &pool_full count by (instance) (ALERTS{alertname="SlingshotPoolFull",alertstate="firing"})
        eval_time: 28m
        exp_samples: *only_bad
      - expr: *pool_full  # a refusal as well makes no second alert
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

  - interval: 1m
    input_series:
      - {series: 'slingshot_certificate_fallback{instance="bad"}', values: 1x30}
      - {series: 'slingshot_certificate_fallback{instance="good"}', values: 0x26 1x4}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotCertificateUnusable",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_config_last_reload_successful{instance="bad"}', values: 0x30}
      - {series: 'slingshot_config_last_reload_successful{instance="good"}', values: 0x28 1 1}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotReloadFailed",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_history_failing{instance="bad"}', values: 1x15 0x15}
      - {series: 'slingshot_history_failing{instance="good"}', values: 0x10 1 0x19}
      - {series: 'slingshot_history_files_damaged_total{instance="bad"}', values: 0x17 1x13}
      - {series: 'slingshot_history_files_damaged_total{instance="good"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotHistoryTrouble",alertstate="firing"})
        eval_time: 15m
        exp_samples: *only_bad
      - expr: count by (instance) (ALERTS{alertname="SlingshotHistoryTrouble",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_paused_since_timestamp_seconds{instance="bad"}', values: 1x4330}
      - {series: 'slingshot_paused_since_timestamp_seconds{instance="good"}', values: 0x30 1800x4300}
      - {series: 'slingshot_paused_since_timestamp_seconds{instance="never"}', values: 0x4330}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotPausedLong",alertstate="firing"})
        eval_time: 3d5m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_check_failing{instance="bad",check="auth"}', values: 1x30}
      - {series: 'slingshot_check_failing{instance="good",check="auth"}', values: 0x28 1 1}
      - {series: 'slingshot_check_failing{instance="good",check="slurm"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotAuthDown",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_credentials_rejected_total{instance="bad"}', values: 0+1x30}
      - {series: 'slingshot_grants_total{instance="bad",outcome="granted"}', values: 0x30}
      - {series: 'slingshot_credentials_rejected_total{instance="good"}', values: 0+1x30}
      - {series: 'slingshot_grants_total{instance="good",outcome="granted"}', values: 0+50x30}
      - {series: 'slingshot_credentials_rejected_total{instance="once"}', values: 0x20 5x10}
      - {series: 'slingshot_grants_total{instance="once",outcome="granted"}', values: 0x30}
      - {series: 'slingshot_credentials_rejected_total{instance="no-munged"}', values: 0+9x30}
      - {series: 'slingshot_grants_total{instance="no-munged",outcome="granted"}', values: 0x30}
      - {series: 'slingshot_check_failing{instance="no-munged",check="auth"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotCredentialsRejected",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_stranger_records{instance="bad"}', values: 3x30}
      - {series: 'slingshot_stranger_records{instance="good"}', values: 0x29 1}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotNamesake",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_check_failing{instance="bad",check="plugin"}', values: 1x30}
      - {series: 'slingshot_check_failing{instance="good",check="plugin"}', values: 0x26 1x4}
      - {series: 'slingshot_check_failing{instance="good",check="auth"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotPluginStale",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_plugin_silent_users{instance="bad1"}', values: 3x30}
      - {series: 'slingshot_cluster_info{instance="bad1",slurm_cluster="bad"}', values: 1x30}
      - {series: 'slingshot_plugin_silent_users{instance="bad2"}', values: 4x30}
      - {series: 'slingshot_cluster_info{instance="bad2",slurm_cluster="bad"}', values: 1x30}
      - {series: 'slingshot_plugin_silent_users{instance="busy"}', values: 0x30}
      - {series: 'slingshot_cluster_info{instance="busy",slurm_cluster="pair"}', values: 1x30}
      - {series: 'slingshot_plugin_silent_users{instance="idle"}', values: 9x30}
      - {series: 'slingshot_cluster_info{instance="idle",slurm_cluster="pair"}', values: 1x30}
      - {series: 'slingshot_plugin_silent_users{instance="opted-out"}', values: 2x30}
      - {series: 'slingshot_cluster_info{instance="opted-out",slurm_cluster="few"}', values: 1x30}
    promql_expr_test:
      - expr: count by (slurm_cluster) (ALERTS{alertname="SlingshotPluginSilent",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{slurm_cluster="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'slingshot_check_failing{instance="bad",check="slurm"}', values: 1x30}
      - {series: 'slingshot_enabled{instance="bad"}', values: 1x30}
      - {series: 'slingshot_check_failing{instance="good",check="slurm"}', values: 0x26 1x4}
      - {series: 'slingshot_check_failing{instance="good",check="auth"}', values: 1x30}
      - {series: 'slingshot_check_failing{instance="off",check="settings"}', values: 1x30}
      - {series: 'slingshot_enabled{instance="off"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotNotReady",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_fabric_addresses_reserved{instance="bad"}', values: 4080x30}
      - {series: 'slingshot_addresses_reserved{instance="bad"}', values: 0x30}
      - {series: 'slingshot_pool_addresses{instance="bad"}', values: 4086x30}
      - {series: 'slingshot_fabric_addresses_reserved{instance="good"}', values: 3600x30}
      - {series: 'slingshot_addresses_reserved{instance="good"}', values: 0x30}
      - {series: 'slingshot_pool_addresses{instance="good"}', values: 4086x30}
      - {series: 'slingshot_fabric_addresses_reserved{instance="ours"}', values: 4000x30}
      - {series: 'slingshot_addresses_reserved{instance="ours"}', values: 4000x30}
      - {series: 'slingshot_pool_addresses{instance="ours"}', values: 4086x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlingshotFabricNearlyFull",alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - interval: 1m
    input_series:
      - {series: 'slingshot_paused{instance="bad1"}', values: 1x30}
      - {series: 'slingshot_cluster_info{instance="bad1",slurm_cluster="bad"}', values: 1x30}
      - {series: 'slingshot_paused{instance="bad2"}', values: 0x30}
      - {series: 'slingshot_cluster_info{instance="bad2",slurm_cluster="bad"}', values: 1x30}
      - {series: 'slingshot_paused{instance="both1"}', values: 1x30}
      - {series: 'slingshot_cluster_info{instance="both1",slurm_cluster="both"}', values: 1x30}
      - {series: 'slingshot_paused{instance="both2"}', values: 1x30}
      - {series: 'slingshot_cluster_info{instance="both2",slurm_cluster="both"}', values: 1x30}
      - {series: 'slingshot_paused{instance="other"}', values: 0x30}
      - {series: 'slingshot_cluster_info{instance="other",slurm_cluster="other"}', values: 1x30}
    promql_expr_test:
      - expr: count by (slurm_cluster) (ALERTS{alertname="SlingshotPausedInPart",alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{slurm_cluster="bad"}', value: 1}]

  # The fabric manager is away for both, but only "good" is paused.
  - interval: 1m
    input_series:
      - {series: 'slingshot_paused{job="slingshot",instance="bad"}', values: 0x30}
      - {series: 'slingshot_paused{job="slingshot",instance="good"}', values: 1x30}
      - {series: 'slingshot_last_good_sweep_timestamp_seconds{job="slingshot",instance="bad"}', values: 0x30}
      - {series: 'slingshot_last_good_sweep_timestamp_seconds{job="slingshot",instance="good"}', values: 0x30}
      - {series: 'slingshot_sweep_period_seconds{job="slingshot",instance="bad"}', values: 30x30}
      - {series: 'slingshot_sweep_period_seconds{job="slingshot",instance="good"}', values: 30x30}
      - {series: 'slingshot_grants_total{job="slingshot",instance="bad",outcome="fm_error"}', values: 0+2x30}
      - {series: 'slingshot_grants_total{job="slingshot",instance="good",outcome="fm_error"}', values: 0+2x30}
      - {series: 'slingshot_grant_duration_seconds_bucket{job="slingshot",instance="bad",le="1"}', values: 0x30}
      - {series: 'slingshot_grant_duration_seconds_bucket{job="slingshot",instance="good",le="1"}', values: 0x30}
      - {series: 'slingshot_grant_duration_seconds_bucket{job="slingshot",instance="bad",le="3"}', values: 0+2x30}
      - {series: 'slingshot_grant_duration_seconds_bucket{job="slingshot",instance="good",le="3"}', values: 0+2x30}
      - {series: 'slingshot_grant_duration_seconds_bucket{job="slingshot",instance="bad",le="+Inf"}', values: 0+2x30}
      - {series: 'slingshot_grant_duration_seconds_bucket{job="slingshot",instance="good",le="+Inf"}', values: 0+2x30}
      - {series: 'slingshot_fm_errors_total{job="slingshot",instance="bad",kind="network"}', values: 0+2x30}
      - {series: 'slingshot_fm_errors_total{job="slingshot",instance="good",kind="network"}', values: 0+2x30}
      - {series: 'slingshot_queued_releases{job="slingshot",instance="bad"}', values: 1x30}
      - {series: 'slingshot_queued_releases{job="slingshot",instance="good"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="bad"}', value: 5}]
