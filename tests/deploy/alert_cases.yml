# Cases for `promtool test rules`.
rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - name: scrapes fail
    interval: 1m
    input_series:
      - series: up{job="streamer"}
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: StreamerDown, eval_time: 14m, exp_alerts: []}
      - alertname: StreamerDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: streamer}
            exp_annotations:
              summary: The daemon does not answer.
              runbook: docs/monitoring.md#streamerdown

  - name: the target is gone
    interval: 1m
    input_series:
      - series: up{job="streamer"}
        values: 1x9 stale
    alert_rule_test:
      - {alertname: StreamerDown, eval_time: 14m, exp_alerts: []}
      - alertname: StreamerDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: streamer}
            exp_annotations:
              summary: The daemon does not answer.
              runbook: docs/monitoring.md#streamerdown

  - name: a third restart
    interval: 1m
    input_series:
      - series: process_start_time_seconds{job="streamer"}
        values: 0x4 300x4 600x4 900x4
    alert_rule_test:
      - {alertname: StreamerRestartLoop, eval_time: 14m, exp_alerts: []}
      - alertname: StreamerRestartLoop
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: streamer}
            exp_annotations:
              summary: The daemon has restarted three times in half an hour.
              runbook: docs/monitoring.md#streamerrestartloop

  - name: the loop stops
    interval: 1m
    input_series:
      - series: streamer_healthy
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: StreamerStuck, eval_time: 10m, exp_alerts: []}
      - alertname: StreamerStuck
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The daemon's loop has stopped turning.
              runbook: docs/monitoring.md#streamerstuck

  - name: the broker goes away
    interval: 1m
    input_series:
      - series: streamer_kafka_connected
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: StreamerDisconnected, eval_time: 14m, exp_alerts: []}
      - alertname: StreamerDisconnected
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The daemon cannot reach Kafka.
              runbook: docs/monitoring.md#streamerdisconnected

  - name: two partitions fall behind together
    interval: 1m
    input_series:
      - series: streamer_kafka_lag_records{topic="events",partition="0"}
        values: 0+300x40
      - series: streamer_kafka_lag_records{topic="events",partition="1"}
        values: 0+300x40
    alert_rule_test:
      - {alertname: StreamerLagGrowing, eval_time: 31m, exp_alerts: []}
      - alertname: StreamerLagGrowing
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Records arrive faster than they are learned.
              runbook: docs/monitoring.md#streamerlaggrowing

  - name: commits stop
    interval: 1m
    input_series:
      - series: streamer_commit_age_seconds
        values: 0+60x20
      - series: streamer_commit_interval_seconds
        values: 10x20
    alert_rule_test:
      - {alertname: StreamerCommitStale, eval_time: 6m, exp_alerts: []}
      - alertname: StreamerCommitStale
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: What was learned has not been committed.
              runbook: docs/monitoring.md#streamercommitstale

  - name: snapshots stop
    interval: 1m
    input_series:
      - series: streamer_snapshot_age_seconds
        values: 0+60x40
      - series: streamer_snapshot_interval_seconds
        values: 600x40
    alert_rule_test:
      - {alertname: StreamerSnapshotStale, eval_time: 26m, exp_alerts: []}
      - alertname: StreamerSnapshotStale
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The latest snapshot is more than two intervals old.
              runbook: docs/monitoring.md#streamersnapshotstale

  - name: one snapshot fails
    interval: 1m
    input_series:
      - series: streamer_snapshot_failures_total
        values: 0x9 1x10
    alert_rule_test:
      - {alertname: StreamerSnapshotFailing, eval_time: 9m, exp_alerts: []}
      - alertname: StreamerSnapshotFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A snapshot could not be written.
              runbook: docs/monitoring.md#streamersnapshotfailing

  - name: one record in fifty is rejected
    interval: 1m
    input_series:
      - series: streamer_records_total{outcome="learned"}
        values: 0+980x20
      - series: streamer_records_total{outcome="rejected"}
        values: 0+20x20
    alert_rule_test:
      - {alertname: StreamerManyRejects, eval_time: 15m, exp_alerts: []}
      - alertname: StreamerManyRejects
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: More than 1% of records are rejected.
              runbook: docs/monitoring.md#streamermanyrejects

  - name: the volume is nearly full
    interval: 1m
    input_series:
      - series: streamer_disk_free_bytes
        values: 900x20
      - series: streamer_disk_size_bytes
        values: 10000x20
    alert_rule_test:
      - {alertname: StreamerDiskFilling, eval_time: 14m, exp_alerts: []}
      - alertname: StreamerDiskFilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The state's volume is nearly full, or will be within a day.
              runbook: docs/monitoring.md#streamerdiskfilling

  - name: the volume fills within a day
    interval: 1m
    input_series:
      - series: streamer_disk_free_bytes
        values: 3000-5x20
      - series: streamer_disk_size_bytes
        values: 10000x20
    alert_rule_test:
      - {alertname: StreamerDiskFilling, eval_time: 15m, exp_alerts: []}
      - alertname: StreamerDiskFilling
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The state's volume is nearly full, or will be within a day.
              runbook: docs/monitoring.md#streamerdiskfilling

  - name: one step is skipped
    interval: 1m
    input_series:
      - series: streamer_skipped_steps_total
        values: 0x9 1x10
    alert_rule_test:
      - {alertname: StreamerSkippedSteps, eval_time: 9m, exp_alerts: []}
      - alertname: StreamerSkippedSteps
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Training steps gave values that are not finite.
              runbook: docs/monitoring.md#streamerskippedsteps

  - name: popularity ranks better
    interval: 1m
    input_series:
      - series: streamer_ranked_events_total{relation="buy"}
        values: 0+600x90
      - series: streamer_reciprocal_rank_total{relation="buy",ranker="model"}
        values: 0+300x90
      - series: streamer_reciprocal_rank_total{relation="buy",ranker="popularity"}
        values: 0+360x90
    alert_rule_test:
      - {alertname: StreamerNoBetterThanPopularity, eval_time: 1h, exp_alerts: []}
      - alertname: StreamerNoBetterThanPopularity
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The model ranks new events no better than popularity does.
              runbook: docs/monitoring.md#streamernobetterthanpopularity

  - name: a purge never ends
    interval: 1m
    input_series:
      - series: streamer_unpurged_age_seconds
        values: 0+60x130
      - series: streamer_purge_delay_seconds
        values: 3600x130
    alert_rule_test:
      - {alertname: StreamerPurgeOverdue, eval_time: 125m, exp_alerts: []}
      - alertname: StreamerPurgeOverdue
        eval_time: 126m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Erased nodes are still in the state's files.
              runbook: docs/monitoring.md#streamerpurgeoverdue

  - name: ids fill the relations, which are then dropped
    interval: 1m
    input_series:
      - series: streamer_relations
        values: 4 819 820 1023 1024 4
      - series: streamer_max_relations
        values: 1024x5
    alert_rule_test:
      - {alertname: StreamerRelationsFilling, eval_time: 1m, exp_alerts: []}
      - alertname: StreamerRelationsFilling
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The state has used 80% of its room for relations.
              runbook: docs/monitoring.md#streamerrelationsfilling
      - {alertname: StreamerRelationsFull, eval_time: 3m, exp_alerts: []}
      - {alertname: StreamerRelationsFilling, eval_time: 4m, exp_alerts: []}
      - alertname: StreamerRelationsFull
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The state has no room for another relation, and rejects the edges of new ones.
              runbook: docs/monitoring.md#streamerrelationsfull
      - {alertname: StreamerRelationsFull, eval_time: 5m, exp_alerts: []}

  - name: a healthy daemon, with one restart and a draining backlog
    interval: 1m
    input_series:
      - series: up{job="streamer"}
        values: 1x29 0 0 1x90
      - series: process_start_time_seconds{job="streamer"}
        values: 0x29 1800x90
      - series: streamer_healthy
        values: 1x120
      - series: streamer_kafka_connected
        values: 1x29 0 0 1x90
      - series: streamer_kafka_lag_records{topic="events",partition="0"}
        values: 9000000-50000x120
      - series: streamer_kafka_lag_records{topic="events",partition="1"}
        values: 0+10x120
      - series: streamer_commit_age_seconds
        values: 9x120
      - series: streamer_commit_interval_seconds
        values: 10x120
      - series: streamer_unpurged_age_seconds
        values: 0+60x80 0x39
      - series: streamer_purge_delay_seconds
        values: 3600x120
      - series: streamer_snapshot_age_seconds
        values: 610x120
      - series: streamer_snapshot_interval_seconds
        values: 600x120
      - series: streamer_snapshot_failures_total
        values: 1x120
      - series: streamer_records_total{outcome="learned"}
        values: 0+995x120
      - series: streamer_records_total{outcome="rejected"}
        values: 0+5x120
      - series: streamer_relations
        values: 4+1x120
      - series: streamer_max_relations
        values: 1024x120
      - series: streamer_disk_free_bytes
        values: 9000-10x120
      - series: streamer_disk_size_bytes
        values: 10000x120
      - series: streamer_skipped_steps_total
        values: 2x120
      - series: streamer_ranked_events_total{relation="buy"}
        values: 0+600x120
      - series: streamer_reciprocal_rank_total{relation="buy",ranker="model"}
        values: 0+420x120
      - series: streamer_reciprocal_rank_total{relation="buy",ranker="popularity"}
        values: 0+360x120
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[2h])
        eval_time: 2h
        exp_samples: []

  - name: an idle daemon
    interval: 1m
    input_series:
      - series: up{job="streamer"}
        values: 1x120
      - series: streamer_kafka_lag_records{topic="events",partition="0"}
        values: 0x120
      - series: streamer_records_total{outcome="learned"}
        values: 5000x120
      - series: streamer_records_total{outcome="rejected"}
        values: 500x120
      - series: streamer_ranked_events_total{relation="buy"}
        values: 5000x120
      - series: streamer_reciprocal_rank_total{relation="buy",ranker="model"}
        values: 3000x120
      - series: streamer_reciprocal_rank_total{relation="buy",ranker="popularity"}
        values: 2000x120
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[2h])
        eval_time: 2h
        exp_samples: []
