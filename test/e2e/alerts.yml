# For `promtool test rules`. Each alert is quiet at first, and then fires for h2 alone.
rule_files: [../../tools/monitoring/alerts.yml]
evaluation_interval: 15s
tests:
  - name: BraidCutOff
    interval: 15s
    input_series:
      - {series: 'braid_longest_wait_seconds{instance="h2",rank="1",waiting_for="route"}', values: 0 1 16}
      - {series: 'braid_longest_wait_seconds{instance="h1",rank="0",waiting_for="data"}', values: 0 15 30}
    alert_rule_test:
      - {alertname: BraidCutOff, eval_time: 15s}
      - alertname: BraidCutOff
        eval_time: 30s
        exp_alerts:
          - exp_labels: {instance: h2, severity: critical}
            exp_annotations:
              summary: "h2 has no working route to a peer; `braid report` names the host"
  - name: BraidRankHalted
    interval: 15s
    input_series:
      - {series: 'braid_rank_halted{instance="h2",rank="1"}', values: 0 1 1 1}
      - {series: 'braid_rank_halted{instance="h1",rank="0"}', values: 0 1 0 0}
    alert_rule_test:
      - {alertname: BraidRankHalted, eval_time: 30s}
      - alertname: BraidRankHalted
        eval_time: 45s
        exp_alerts:
          - exp_labels: {instance: h2, rank: "1", severity: critical}
            exp_annotations:
              summary: "Rank 1 on h2 is stopped, stuck or dead"
  - name: BraidJobStalled
    interval: 15s
    input_series:
      - {series: 'braid_longest_wait_seconds{instance="h2",rank="1",waiting_for="data"}', values: 0+15x30}
      - {series: 'braid_longest_wait_seconds{instance="h1",rank="0",waiting_for="route"}', values: 0+15x30}
    alert_rule_test:
      - {alertname: BraidJobStalled, eval_time: 5m}
      - alertname: BraidJobStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: h2, severity: critical}
            exp_annotations:
              summary: "h2 has waited for a peer for over 5 minutes; `braid top` shows for whom"
  - name: BraidRailDown
    interval: 15s
    input_series:
      - {series: 'braid_rail_up{instance="h2",rail="ib0"}', values: 1 0 0 0}
      - {series: 'braid_rail_up{instance="h1",rail="ib0"}', values: 0 0 0 0}
    alert_rule_test:
      - {alertname: BraidRailDown, eval_time: 30s}
      - alertname: BraidRailDown
        eval_time: 45s
        exp_alerts:
          - exp_labels: {instance: h2, rail: ib0, severity: warning}
            exp_annotations:
              summary: "ib0 on h2 has lost its link"
  - name: BraidRailFlapping
    interval: 15s
    input_series:
      - {series: 'braid_rail_changes_total{instance="h2",rail="ib0"}', values: 0 2 2 4 6}
      - {series: 'braid_rail_changes_total{instance="h1",rail="ib0"}', values: 0 1 2 2 2}
    alert_rule_test:
      - {alertname: BraidRailFlapping, eval_time: 30s}
      - alertname: BraidRailFlapping
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: h2, rail: ib0, severity: warning}
            exp_annotations:
              summary: "The link of ib0 on h2 keeps coming and going"
  - name: BraidRailSlow
    interval: 15s
    input_series:
      - {series: 'braid_rail_slow{instance="h2",rail="ib0"}', values: 0 1 1 1}
      - {series: 'braid_rail_slow{instance="h1",rail="ib0"}', values: 0 0 0 0}
    alert_rule_test:
      - {alertname: BraidRailSlow, eval_time: 30s}
      - alertname: BraidRailSlow
        eval_time: 45s
        exp_alerts:
          - exp_labels: {instance: h2, rail: ib0, severity: warning}
            exp_annotations:
              summary: "ib0 on h2 is slow against its peers on other hosts"
  - name: BraidRoutesDown
    interval: 15s
    input_series:
      - {series: 'braid_routes{instance="h2",rail="ib0",state="down"}', values: 0 2+0x8}
      - {series: 'braid_failovers_total{instance="h2",rank="0"}', values: 0 2+0x8}
      - {series: 'braid_routes{instance="h1",rail="ib0",state="down"}', values: 1+0x9}
      - {series: 'braid_failovers_total{instance="h1",rank="0"}', values: 0+0x9}
    alert_rule_test:
      - {alertname: BraidRoutesDown, eval_time: 1m}
      - alertname: BraidRoutesDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: h2, rail: ib0, state: down, severity: warning}
            exp_annotations:
              summary: "Routes from ib0 on h2 have stayed down since a failover"
