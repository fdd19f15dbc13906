# Prometheus alerts on the metrics of `braid top --prometheus`. docs/reference/watching.md describes them.
groups:
  - name: braid
    rules:
      - alert: BraidCutOff
        expr: max by (instance) (braid_longest_wait_seconds{waiting_for="route"}) > 5
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no working route to a peer; `braid report` names the host"
      - alert: BraidRankHalted
        expr: braid_rank_halted == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Rank {{ $labels.rank }} on {{ $labels.instance }} is stopped, stuck or dead"
      # Raise this above your longest checkpoint.
      - alert: BraidJobStalled
        expr: max by (instance) (braid_longest_wait_seconds{waiting_for!="route"}) > 300
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has waited for a peer for over 5 minutes; `braid top` shows for whom"
      # A rail that was never up may have no cable.
      - alert: BraidRailDown
        expr: braid_rail_up == 0 and max_over_time(braid_rail_up[1d]) == 1
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rail }} on {{ $labels.instance }} has lost its link"
      - alert: BraidRailFlapping
        expr: increase(braid_rail_changes_total[10m]) >= 5
        labels: {severity: warning}
        annotations:
          summary: "The link of {{ $labels.rail }} on {{ $labels.instance }} keeps coming and going"
      - alert: BraidRailSlow
        expr: braid_rail_slow == 1
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rail }} on {{ $labels.instance }} is slow against its peers on other hosts"
      - alert: BraidRoutesDown
        expr: braid_routes{state="down"} > 0 and on (instance) increase(braid_failovers_total[1h]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Routes from {{ $labels.rail }} on {{ $labels.instance }} have stayed down since a failover"
