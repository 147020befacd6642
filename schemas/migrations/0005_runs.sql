-- JSON that says which values of the payload the writer moved to the artifact store.
ALTER TABLE harness_event_log ADD COLUMN offloaded text;

-- A cost report reads these rows and no others.
CREATE INDEX harness_event_log_model_calls ON harness_event_log (tenant_id, chat_id, sequence_number)
    WHERE event_type = 'harness.model.responded';
CREATE INDEX harness_event_log_run_status ON harness_event_log (tenant_id, chat_id, sequence_number)
    WHERE event_type IN ('RunStarted', 'RunRetried', 'RunForked', 'RunCompleted', 'RunFailed');

CREATE VIEW turnlog_manifests WITH (security_invoker) AS
    SELECT tenant_id, id AS manifest_hash, payload AS manifest, created_at
    FROM harness_event_log WHERE CASE WHEN chat_id IS NULL THEN '' ELSE chat_id END = '' AND event_type = 'turnlog.manifest';
