# Prometheus alert rules for slingshot-admin serve. Set metrics_listen in slingshot.conf, scrape
# it in a job named "slingshot", and add this file to rule_files. During `slingshot-admin pause`,
# the fabric manager's absence raises none of them.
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
          description: Unless another daemon is up, steps run without hardware collectives, or wait if they require them. Start it, or read its journal.

      - alert: SlingshotAuthDown
        expr: slingshot_check_failing{check="auth"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The daemon at {{ $labels.instance }} cannot verify credentials
          description: Start munged, or sackd under auth=slurm, on that host. /readyz gives the cause.

      - alert: SlingshotCredentialsRejected
        expr: >-
          rate(slingshot_credentials_rejected_total[10m])
          > 0.1 * sum without (outcome) (rate(slingshot_grants_total[10m]))
          unless on (job, instance) slingshot_check_failing{check="auth"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The daemon at {{ $labels.instance }} keeps rejecting credentials
          description: Some hosts have another key, time or auth= than the daemon. Its log gives the cause.

      - alert: SlingshotPluginStale
        expr: slingshot_check_failing{check="plugin"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The plugin on the host of {{ $labels.instance }} is for another Slurm release
          description: Steps run without collectives. Install a build for this release on every node.

      # srun asks the first daemon that answers, so every daemon of the cluster must agree. Lower
      # the 3 if fewer users run large jobs, and raise it if many use --hwcoll=off.
      - alert: SlingshotPluginSilent
        expr: >-
          min by (job, slurm_cluster) (slingshot_plugin_silent_users
          * on (job, instance) group_left (slurm_cluster) slingshot_cluster_info) >= 3
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Large steps run on {{ $labels.slurm_cluster }}, but none asks for collectives
          description: Unless they all use --hwcoll=off, srun lacks the plugin or cannot reach a daemon. Run `slingshot-admin verify` on a login node.

      - alert: SlingshotNamesake
        expr: slingshot_stranger_records > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The daemon at {{ $labels.instance }} sees records of another cluster with its ClusterName
          description: Some jobs get no collectives, and some records are not swept. `slingshot-admin doctor` gives the remedy.

      - alert: SlingshotNotReady
        expr: >-
          slingshot_check_failing{check!~"auth|plugin"} == 1
          unless on (job, instance) slingshot_enabled == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The daemon at {{ $labels.instance }} is not ready ({{ $labels.check }})
          description: Unless another daemon is ready, new jobs get no collectives. /readyz gives the reason.

      - alert: SlingshotSweepStale
        expr: >-
          time() - slingshot_last_good_sweep_timestamp_seconds
          > clamp_min(3 * slingshot_sweep_period_seconds, 5)
          unless on (job, instance) slingshot_paused == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The daemon at {{ $labels.instance }} has had no good sweep lately
          description: Ended jobs may keep their addresses. `slingshot-admin status` gives the cause.

      # A step that waits is counted in slingshot_grants_total only when its wait ends.
      - alert: SlingshotGrantsFailing
        expr: >-
          (sum without (outcome) (rate(slingshot_grants_total{
          outcome=~"fm_error|slurm_error|too_slow|busy|internal|impossible|namesake"}[10m]))
          > 0.1 * sum without (outcome) (rate(slingshot_grants_total{outcome!="skipped"}[10m]))
          or sum without (cause) (max_over_time(slingshot_waiting_steps{
          cause=~"fm_error|slurm_error|too_slow|busy"}[2m]))
          > 0.1 * sum without (outcome) (increase(slingshot_grants_total{outcome!="skipped"}[10m])))
          unless on (job, instance) slingshot_paused == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over a tenth of the requests to {{ $labels.instance }} fail or wait
          description: Run `slingshot-admin doctor` on that host.

      - alert: SlingshotGrantsSlow
        expr: >-
          histogram_quantile(0.9, rate(slingshot_grant_duration_seconds_bucket[10m])) > 1
          unless on (job, instance) slingshot_paused == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over a tenth of the grants at {{ $labels.instance }} take more than 1 s
          description: Slurm or the fabric manager is slow, and srun waits only for timeout_ms. `slingshot-admin doctor` times the fabric manager.

      - alert: SlingshotFabricManagerErrors
        expr: >-
          rate(slingshot_fm_errors_total{kind!~"pool_full|conflict"}[5m]) > 0
          unless on (job, instance) slingshot_paused == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The fabric manager keeps failing {{ $labels.instance }} ({{ $labels.kind }})
          description: Run `slingshot-admin doctor` on that host.

      - alert: SlingshotPoolFull
        expr: >-
          increase(slingshot_grants_total{outcome="pool_full"}[15m]) > 0
          or ignoring (outcome, cause) max_over_time(slingshot_waiting_steps{cause="pool_full"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Steps found the address pool full at {{ $labels.instance }}
          description: Run `slingshot-admin report --since 1h`, which names the limit that was met.

      - alert: SlingshotPoolNearlyFull
        expr: slingshot_addresses_reserved > 0.9 * slingshot_pool_addresses
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The cluster of {{ $labels.instance }} has reserved over 90% of the pool
          description: Lower hwcoll_addrs_per_job or raise hwcoll_num_nodes.

      - alert: SlingshotFabricNearlyFull
        expr: >-
          slingshot_fabric_addresses_reserved > 0.9 * slingshot_pool_addresses
          unless slingshot_addresses_reserved > 0.9 * slingshot_pool_addresses
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The clusters on the fabric of {{ $labels.instance }} have reserved over 90% of the pool
          description: See who holds the addresses with `slingshot-admin status`, and set pool_share there.

      - alert: SlingshotReleasesStuck
        expr: >-
          min_over_time(slingshot_queued_releases[5m]) > 0
          unless on (job, instance) slingshot_paused == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The release queue of {{ $labels.instance }} does not empty
          description: Later steps may find their job's quota used up. The daemon's log says why the releases fail.

      - alert: SlingshotCertificateExpiring
        expr: slingshot_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.certificate }} certificate of {{ $labels.instance }} needs renewing
          description: It has under 14 days left, or cannot be read. No restart is needed.

      - alert: SlingshotCertificateUnusable
        expr: slingshot_certificate_fallback == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The client certificate and key of {{ $labels.instance }} are not a pair
          description: The daemon uses the last good pair, and will have none after a restart. Install a certificate and key that match.

      - alert: SlingshotReloadFailed
        expr: slingshot_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The daemon at {{ $labels.instance }} refused its slingshot.conf
          description: It keeps its settings, but may not start again. Run `slingshot-admin config check`.

      - alert: SlingshotHistoryTrouble
        expr: slingshot_history_failing == 1 or increase(slingshot_history_files_damaged_total[1h]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The history of {{ $labels.instance }} cannot be written, or was damaged
          description: No grant is affected. The daemon's log gives the cause.

      - alert: SlingshotPausedInPart
        expr: >-
          count by (job, slurm_cluster) (slingshot_cluster_info and on (job, instance) slingshot_paused == 1)
          < count by (job, slurm_cluster) (slingshot_cluster_info)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Only some daemons of {{ $labels.slurm_cluster }} are paused
          description: One of them missed `slingshot-admin pause` or `resume`. Run that command again.

      - alert: SlingshotPausedLong
        expr: time() - (slingshot_paused_since_timestamp_seconds > 0) > 3 * 86400
        labels:
          severity: warning
        annotations:
          summary: The daemon at {{ $labels.instance }} has been paused for three days
          description: New jobs get no collectives, and licensed ones wait. Run `slingshot-admin resume`.
