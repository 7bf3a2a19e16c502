groups:
  - name: streamer
    rules:
      - alert: StreamerDown
        expr: up{job="streamer"} == 0 or absent(up{job="streamer"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer.
          runbook: docs/monitoring.md#streamerdown

      - alert: StreamerRestartLoop
        expr: changes(process_start_time_seconds{job="streamer"}[30m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: The daemon has restarted three times in half an hour.
          runbook: docs/monitoring.md#streamerrestartloop

      - alert: StreamerStuck
        expr: streamer_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The daemon's loop has stopped turning.
          runbook: docs/monitoring.md#streamerstuck

      - alert: StreamerDisconnected
        expr: streamer_kafka_connected == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The daemon cannot reach Kafka.
          runbook: docs/monitoring.md#streamerdisconnected

      # A backlog that is draining is no fault, however large.
      - alert: StreamerLagGrowing
        expr: >-
          sum without (topic, partition) (streamer_kafka_lag_records) > 10000
          and sum without (topic, partition) (deriv(streamer_kafka_lag_records[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Records arrive faster than they are learned.
          runbook: docs/monitoring.md#streamerlaggrowing

      - alert: StreamerCommitStale
        expr: streamer_commit_age_seconds > 3 * streamer_commit_interval_seconds + 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: What was learned has not been committed.
          runbook: docs/monitoring.md#streamercommitstale

      # The hour is for the rewriting itself.
      - alert: StreamerPurgeOverdue
        expr: streamer_unpurged_age_seconds > streamer_purge_delay_seconds + 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Erased nodes are still in the state's files.
          runbook: docs/monitoring.md#streamerpurgeoverdue

      - alert: StreamerSnapshotStale
        expr: streamer_snapshot_age_seconds > 2 * streamer_snapshot_interval_seconds + 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The latest snapshot is more than two intervals old.
          runbook: docs/monitoring.md#streamersnapshotstale

      - alert: StreamerSnapshotFailing
        expr: increase(streamer_snapshot_failures_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A snapshot could not be written.
          runbook: docs/monitoring.md#streamersnapshotfailing

      - alert: StreamerManyRejects
        expr: >-
          sum without (outcome) (rate(streamer_records_total{outcome="rejected"}[10m]))
          / sum without (outcome) (rate(streamer_records_total[10m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of records are rejected.
          runbook: docs/monitoring.md#streamermanyrejects

      - alert: StreamerRelationsFilling
        expr: streamer_relations >= 0.8 * streamer_max_relations < streamer_max_relations
        labels: {severity: warning}
        annotations:
          summary: The state has used 80% of its room for relations.
          runbook: docs/monitoring.md#streamerrelationsfilling

      - alert: StreamerRelationsFull
        expr: streamer_relations >= streamer_max_relations
        labels: {severity: critical}
        annotations:
          summary: The state has no room for another relation, and rejects the edges of new ones.
          runbook: docs/monitoring.md#streamerrelationsfull

      # Compaction makes free space a sawtooth, so the trend counts only on a fairly full volume.
      - alert: StreamerDiskFilling
        expr: >-
          streamer_disk_free_bytes / streamer_disk_size_bytes < 0.1
          or streamer_disk_free_bytes / streamer_disk_size_bytes < 0.4
          and predict_linear(streamer_disk_free_bytes[6h], 24 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The state's volume is nearly full, or will be within a day.
          runbook: docs/monitoring.md#streamerdiskfilling

      - alert: StreamerSkippedSteps
        expr: increase(streamer_skipped_steps_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Training steps gave values that are not finite.
          runbook: docs/monitoring.md#streamerskippedsteps

      # Over all relations, because on some, such as a new item's category, nothing beats popularity.
      - alert: StreamerNoBetterThanPopularity
        expr: >-
          sum without (relation, ranker) (rate(streamer_reciprocal_rank_total{ranker="model"}[1h]))
          <= sum without (relation, ranker) (rate(streamer_reciprocal_rank_total{ranker="popularity"}[1h]))
          and sum without (relation) (increase(streamer_ranked_events_total[1h])) > 1000
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The model ranks new events no better than popularity does.
          runbook: docs/monitoring.md#streamernobetterthanpopularity
