# Prometheus alert rules for slingshot-admin serve. Set metrics_listen in slingshot.conf, scrape
# it in a job named "slingshot", and add this file to rule_files.
groups:
  - name: slingshot
    rules:
      - alert: SlingshotDaemonDown
        expr: up{job="slingshot"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The daemon at {{ $labels.instance }} does not answer
          description: Unless another daemon is up, steps run without hardware collectives.

      - alert: SlingshotSweepStale
        expr: >-
          time() - slingshot_last_good_sweep_timestamp_seconds
          > 3 * slingshot_sweep_period_seconds
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The daemon at {{ $labels.instance }} has had no good sweep lately
          description: Ended jobs may keep their addresses. `slingshot-admin status` gives the cause.

      - alert: SlingshotGrantsFailing
        expr: >-
          sum without (outcome) (rate(slingshot_grants_total{
          outcome=~"fm_error|slurm_error|too_slow|busy|internal|impossible|stock_plugin"}[10m]))
          > 0.1 * sum without (outcome) (rate(slingshot_grants_total{outcome!="skipped"}[10m]))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over a tenth of the requests to {{ $labels.instance }} fail
          description: Run `slingshot-admin doctor` on that host.

      - alert: SlingshotGrantsSlow
        expr: histogram_quantile(0.9, rate(slingshot_grant_duration_seconds_bucket[10m])) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over a tenth of the grants at {{ $labels.instance }} take more than 1 s
          description: Slurm or the fabric manager is slow, and srun waits only for timeout_ms.

      - alert: SlingshotFabricManagerErrors
        expr: rate(slingshot_fm_errors_total{kind!~"pool_full|conflict"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The fabric manager keeps failing {{ $labels.instance }} ({{ $labels.kind }})
          description: Run `slingshot-admin doctor` on that host.

      - alert: SlingshotPoolFull
        expr: increase(slingshot_grants_total{outcome="pool_full"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Steps found the address pool full at {{ $labels.instance }}
          description: Lower hwcoll_addrs_per_job or raise hwcoll_num_nodes.

      # Other clusters on the fabric are not in this sum; `slingshot-admin status` shows them.
      - alert: SlingshotPoolNearlyFull
        expr: slingshot_addresses_reserved > 0.9 * slingshot_pool_addresses
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The cluster of {{ $labels.instance }} has reserved over 90% of the pool
          description: Lower hwcoll_addrs_per_job or raise hwcoll_num_nodes.

      - alert: SlingshotReleasesStuck
        expr: min_over_time(slingshot_queued_releases[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The release queue of {{ $labels.instance }} does not empty
          description: Later steps may find their job's quota used up.

      - alert: SlingshotCertificateExpiring
        expr: slingshot_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.certificate }} certificate of {{ $labels.instance }} needs renewing
          description: It has under 14 days left, or cannot be read. No restart is needed.
