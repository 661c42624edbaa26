# Alerts for gpenergyd. List this file under rule_files in prometheus.yml.
groups:
  - name: gpenergyd
    rules:
      - alert: GpenergydGone
        expr: last_over_time(gpenergyd_ticks_total[6h]) unless gpenergyd_ticks_total
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: gpenergyd on {{ $labels.instance }} has stopped reporting.
          description: It saves nothing while it is stopped. See systemctl status gpenergyd.

      # The textfile outlives a daemon that was killed, and the port answers while the loop hangs.
      - alert: GpenergydStalled
        expr: time() - gpenergyd_last_tick_timestamp_seconds > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: gpenergyd on {{ $labels.instance }} has not ticked for ten minutes.
          description: Cores may still be parked. systemctl restart gpenergyd gives them back.

      - alert: GpenergydRestarting
        expr: resets(gpenergyd_ticks_total[30m]) >= 3
        labels:
          severity: warning
        annotations:
          summary: gpenergyd on {{ $labels.instance }} keeps restarting.
          description: See journalctl -u gpenergyd.

      # With every CPU active, blocking is the machine's own and not the daemon's doing.
      - alert: GpenergydBlockingAboveLimit
        expr: |
          gpenergyd_blocking_ratio > 1.5 * gpenergyd_max_blocking_ratio
            and sum without (state) (gpenergyd_cpus{state!="active"}) > 0
            and ignoring (mode) gpenergyd_mode{mode="managing"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Work on {{ $labels.instance }} is waiting although cores are parked.
          description: gpenergyctl status says why, and gpenergyctl pause gives every core back.

      - alert: GpenergydFrequentBursts
        expr: rate(gpenergyd_bursts_total[30m]) * 60 > 2
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Bursts on {{ $labels.instance }} outrun the forecast more than twice a minute.
          description: Lower migrator.max_blocking or raise migrator.min_active.

      # A few awake cores are the price of a pinned program. With most awake, parking saves little.
      - alert: GpenergydParkedCoresAwake
        expr: gpenergyd_awake_parked_cpus > ignoring (state) 0.5 * gpenergyd_cpus{state="parked"}
        for: 45m
        labels:
          severity: info
        annotations:
          summary: Most parked cores on {{ $labels.instance }} do not sleep.
          description: gpenergyctl why names who wakes them, and the line that would fix it.

      - alert: GpenergydLeftPaused
        expr: gpenergyd_mode{mode=~"paused|held"} == 1
        for: 1d
        labels:
          severity: info
        annotations:
          summary: gpenergyd on {{ $labels.instance }} has been {{ $labels.mode }} for a day.
          description: gpenergyctl resume ends a pause. A hold ends with its command.
