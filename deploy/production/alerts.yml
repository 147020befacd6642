groups:
  - name: turnlog
    rules:
      - alert: TurnlogWorkerDown
        expr: up{job="turnlog"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          runbook: Read the last lines of its log, and start it again. Events wait in Kafka until retention ends.
      - alert: TurnlogWorkerNotReady
        expr: turnlog_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          runbook: Its /readyz says what it waits for, which is usually Kafka, Postgres or the artifact store.
      - alert: TurnlogPartitionStopped
        expr: turnlog_stopped_partitions > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          runbook: Going on would lose or reorder events. Its /readyz and its log say what to do; see docs/failures.md.
      - alert: TurnlogChatSetAside
        expr: turnlog_chats_set_aside > 0
        labels: { severity: critical }
        annotations:
          runbook: Someone has inserted rows into the log. `turnlog mend` lists the chats; see docs/failures.md.
      - alert: TurnlogLagging
        expr: max by (stage) (turnlog_lag_seconds) > 120
        for: 5m
        labels: { severity: warning }
        annotations:
          runbook: Check the sink first, since the stamper waits for it. If the stage's workers are busy, add some.
      - alert: TurnlogLagUnknown
        expr: max(turnlog_lag_known) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          runbook: No server can reach both Kafka and Postgres. `turnlog status` says which is away.
      - alert: TurnlogNoIndexer
        expr: max(turnlog_lag_known) == 1 unless on () turnlog_lag_seconds{stage="indexer"}
        for: 5m
        labels: { severity: warning }
        annotations:
          runbook: Start `turnlog run indexer`. Until then a search finds nothing, and the indexer's queue grows.
      - alert: TurnlogDeadLetters
        expr: sum(increase(turnlog_events_total{outcome="dead_lettered"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          runbook: Find the tenant with `turnlog tenants`, and the reasons with `turnlog dead-letters`.
      - alert: TurnlogCheckpointsLate
        expr: turnlog_checkpoint_age_seconds > 60
        for: 2m
        labels: { severity: warning }
        annotations:
          runbook: New rows are not being anchored. Check that the checkpointer can write to the artifact store.
      - alert: TurnlogLakeBehind
        expr: min(turnlog_lake_lag_seconds) > 120
        for: 5m
        labels: { severity: warning }
        annotations:
          runbook: The lake lacks rows, and may keep erased ones. Unless it is new and being filled, read its /readyz.
      - alert: TurnlogServerErrors
        expr: sum(rate(turnlog_http_responses_total{status=~"5.."}[5m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          runbook: The server's log names what is away. Clients were told to send their events again.
      - alert: TurnlogWriterSpooling
        expr: turnlog_writer_spool_bytes > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          runbook: This application cannot reach Kafka. Keep its disk; `turnlog spool drain` sends what it leaves.
      - alert: TurnlogWriterLostEvents
        expr: increase(turnlog_writer_events_total{outcome="lost"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          runbook: Kafka was away and the spool was full or unwritable. The application's log has the ids, as error 4001.
